//! A batch as tensors, and its way to a device.

use tch::{Device, Kind, TchError, Tensor};
use tokenloom_base::Result;
use tokenloom_data::{BatchInfo, State};

use crate::bounds::Bounds;
use crate::device::device_name;
use crate::error::Doing;
use crate::mask::{additive_mask, block_diagonal_mask, causal_mask};

/// One batch, as int64 tensors of `[rows, width]`. It shares no memory with another batch, so it may be kept or
/// changed. One that is pinned, or was fed to a GPU, has all its tensors in one storage, and they must not be resized.
#[derive(Debug)]
pub struct TensorBatch {
    inputs: Tensor,
    targets: Tensor,
    segments: Option<Segments>,
    info: BatchInfo,
    /// Read as the batch left the CPU, so that checking it later does not wait for a GPU.
    remembered: Option<Remembered>,
}

/// What `padded` and `packed` add.
#[derive(Debug)]
pub(crate) struct Segments {
    pub position_ids: Tensor,
    pub segment_ids: Tensor,
    pub cu_seqlens: Tensor,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Remembered {
    pub inputs: Bounds,
    pub positions: Option<Bounds>,
}

impl TensorBatch {
    pub(crate) fn new(inputs: Tensor, targets: Tensor, segments: Option<Segments>, info: BatchInfo) -> Self {
        Self { inputs, targets, segments, info, remembered: None }
    }

    pub(crate) fn remembering(self, bounds: Remembered) -> Self {
        Self { remembered: Some(bounds), ..self }
    }

    /// The ids that the model reads.
    pub fn inputs(&self) -> &Tensor {
        &self.inputs
    }

    /// The token after each input, or -100 where no loss counts. They are already shifted.
    pub fn targets(&self) -> &Tensor {
        &self.targets
    }

    /// The inputs and the targets, as a `DataLoader` gives them.
    pub fn into_pair(self) -> (Tensor, Tensor) {
        (self.inputs, self.targets)
    }

    /// For `padded` and `packed`: each slot's position.
    pub fn position_ids(&self) -> Option<&Tensor> {
        self.segments.as_ref().map(|segments| &segments.position_ids)
    }

    /// For `padded` and `packed`: 0 for padding, then 1, 2, … within a row.
    pub fn segment_ids(&self) -> Option<&Tensor> {
        self.segments.as_ref().map(|segments| &segments.segment_ids)
    }

    /// For `padded` and `packed`: the int32 bounds of the segments in the flattened batch, for
    /// variable-length attention kernels. The longest is `info().max_seqlen`.
    pub fn cu_seqlens(&self) -> Option<&Tensor> {
        self.segments.as_ref().map(|segments| &segments.cu_seqlens)
    }

    /// Each tensor that it has, under the name of its method.
    pub fn named_tensors(&self) -> impl Iterator<Item = (&'static str, &Tensor)> {
        let segments = self.segments.iter().flat_map(|Segments { position_ids, segment_ids, cu_seqlens }| {
            [("position_ids", position_ids), ("segment_ids", segment_ids), ("cu_seqlens", cu_seqlens)]
        });
        [("inputs", &self.inputs), ("targets", &self.targets)].into_iter().chain(segments)
    }

    /// Its shape and its counts, which stay on the host.
    pub fn info(&self) -> &BatchInfo {
        &self.info
    }

    /// The state to resume from, to get the batch after this one.
    pub fn state(&self) -> &State {
        &self.info.state
    }

    /// The device that its tensors are on.
    pub fn device(&self) -> Device {
        self.inputs.device()
    }

    /// Whether it is in page-locked host memory, as [`Loader::tensors_for`](crate::Loader::tensors_for)
    /// makes it for a GPU.
    pub fn is_pinned(&self) -> bool {
        crate::ffi::memory::is_pinned(&self.inputs)
    }

    /// The batch on `device`. If it is there already, the two share their storage.
    ///
    /// A copy to a GPU does not block. A pinned batch may be dropped at once, but must not be written
    /// to until the copy is done. [`Loader::tensors_on`](crate::Loader::tensors_on) copies during the step before.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        let remembered = if device == Device::Cpu { None } else { Some(self.bounds()?) };
        // A copy to the host has to block, or it could be read before it has arrived.
        let moved = self.map(|tensor| tensor.f_to_device_(device, tensor.f_kind()?, device.is_cuda(), false));
        match moved {
            Ok(moved) => Ok(Self { remembered, ..moved }),
            failed => failed.doing(&format!("move a batch to {}", device_name(device))),
        }
    }

    /// `[rows, 1, width, width]` booleans on the batch's device, true where a slot may attend: to itself
    /// and what comes before it, and in `padded` and `packed` only within its own segment.
    pub fn attention_mask(&self) -> Result<Tensor> {
        let Some(segment_ids) = self.segment_ids() else {
            let (rows, width) = (self.info.rows as i64, self.info.width as i64);
            let causal = causal_mask(width as u64, self.device())?;
            return causal.f_expand([rows, 1, width, width], false).doing("make a causal mask");
        };
        block_diagonal_mask(segment_ids)
    }

    /// The same mask as 0 and minus infinity, to add to attention scores of this `kind`.
    pub fn additive_attention_mask(&self, kind: Kind) -> Result<Tensor> {
        additive_mask(&self.attention_mask()?, kind)
    }

    /// Its own positions, or else `[1, width]` counted from 0.
    pub(crate) fn positions(&self) -> Result<Tensor> {
        let counted =
            || Tensor::f_arange(self.info.width as i64, (Kind::Int64, self.device()))?.f_unsqueeze(0);
        self.position_ids().map_or_else(counted, |own| Ok(own.shallow_clone())).doing("count positions")
    }

    pub(crate) fn input_bounds(&self) -> Result<Bounds> {
        self.remembered.map_or_else(|| Bounds::of(&self.inputs), |remembered| Ok(remembered.inputs))
    }

    pub(crate) fn positions_and_bounds(&self) -> Result<Option<(&Tensor, Bounds)>> {
        let Some(positions) = self.position_ids() else { return Ok(None) };
        let remembered = self.remembered.and_then(|remembered| remembered.positions);
        Ok(Some((positions, remembered.map_or_else(|| Bounds::of(positions), Ok)?)))
    }

    fn bounds(&self) -> Result<Remembered> {
        let positions = self.positions_and_bounds()?.map(|(_, bounds)| bounds);
        Ok(Remembered { inputs: self.input_bounds()?, positions })
    }

    fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor, TchError>) -> Result<Self, TchError> {
        let segments = self.segments.as_ref().map(|segments| {
            Ok::<_, TchError>(Segments {
                position_ids: change(&segments.position_ids)?,
                segment_ids: change(&segments.segment_ids)?,
                cu_seqlens: change(&segments.cu_seqlens)?,
            })
        });
        Ok(Self::new(change(&self.inputs)?, change(&self.targets)?, segments.transpose()?, self.info.clone()))
    }
}
