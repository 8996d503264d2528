//! Batches on their way to a GPU: one pinned block and one copy each, on a side stream, ahead of the step.
//!
//! The consumer's thread queues the copies, which takes microseconds. Its stream waits for each on an event, and the
//! thread does not. A loop that never reads a result could so run ahead of the GPU without end, with a batch in memory
//! for each step that it leads by. Hence [`MAX_LEAD_BATCHES`], at which the GPU has plenty of work queued.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tch::{Device, Kind, TchError, Tensor};
use tokenloom_base::Result;
use tokenloom_base::pipeline::lock;
use tokenloom_data::Batches;
use tokenloom_data::fill::{BatchInBlock, Fill};

use crate::TensorBatch;
use crate::batch::{Remembered, Segments};
use crate::bounds::Bounds;
use crate::device::device_name;
use crate::error::Doing;
use crate::ffi::memory::Pinned;
use crate::ffi::streams::{AsyncCopy, CudaEvent};

/// The batches that are copied before they are asked for.
const PREFETCHED_BATCHES: usize = 2;
/// The most batches that the consumer may take beyond the last one that the GPU has reached.
const MAX_LEAD_BATCHES: usize = 32;

/// A batch in one block `B`, which is pinned or is being copied.
pub(crate) struct Staged<B> {
    block: B,
    written: BatchInBlock,
    bounds: Remembered,
}

/// A worker's part. All of a loader's blocks have `block_slots`, so that the allocator can use each again.
pub(crate) fn pin(batch: &dyn Fill, block_slots: usize, device: Device) -> Result<Staged<Tensor>> {
    let count = batch.rows() * batch.width();
    let slots = block_slots.max(BatchInBlock::slots_for(count, batch.has_segments()));
    let mut block = Pinned::new(slots, device).doing(&format!(
        "pin {} bytes for a batch (fewer workers or a smaller prefetch need less)",
        8 * slots
    ))?;
    let written = BatchInBlock::write(batch, block.slots())?;
    #[allow(unsafe_code)]
    let mut bounds_of = |array: usize| {
        // SAFETY: `write` has written the inputs, and the positions if there are any.
        Bounds::of_slice(unsafe { block.slots()[array * written.pitch..][..count].assume_init_ref() })
    };
    let bounds = Remembered { inputs: bounds_of(0), positions: batch.has_segments().then(|| bounds_of(2)) };
    let block = block.into_tensor().f_narrow(0, 0, written.used_slots as i64).doing("pin a batch")?;
    Ok(Staged { block, written, bounds })
}

impl Staged<Tensor> {
    /// The batch, as tensors within the block.
    pub fn into_batch(self) -> Result<TensorBatch> {
        let Self { block, written: BatchInBlock { info, pitch, .. }, bounds } = self;
        let (shape, pitch) = ([info.rows as i64, info.width as i64], pitch as i64);
        // Plain views would share a version, and autograd would take a change to the targets for one to the inputs.
        let array = |index: i64| block.f_as_strided(shape, [shape[1], 1], index * pitch)?.f_data();
        let segments = |cu_seqlens: &Vec<i32>| {
            let rest = block.f_slice(0, 4 * pitch, None, 1)?.f_view_dtype(Kind::Int)?;
            let cu_seqlens = rest.f_narrow(0, 0, cu_seqlens.len() as i64)?.f_data()?;
            Ok::<_, TchError>(Segments { position_ids: array(2)?, segment_ids: array(3)?, cu_seqlens })
        };
        let tensors = || Ok((array(0)?, array(1)?, info.cu_seqlens.as_ref().map(segments).transpose()?));
        let (inputs, targets, segments) = tensors().doing("divide a batch's block")?;
        let batch = TensorBatch::new(inputs, targets, segments, info);
        // On the host a batch is cheap to look at again, and may have changed by then.
        Ok(if block.device().is_cuda() { batch.remembering(bounds) } else { batch })
    }
}

/// Where the consumer's stream stood as each of a loader's last batches was taken. It lasts from epoch to epoch.
pub(crate) type Taken = Arc<Mutex<VecDeque<CudaEvent>>>;

/// The consumer's part.
pub(crate) struct Feed {
    /// Until they end or fail.
    pinned: Option<Batches<Staged<Tensor>>>,
    copies: VecDeque<Result<Staged<AsyncCopy>>>,
    prefetched: usize,
    taken: Taken,
    device: Device,
    /// What a failure was an attempt at.
    action: String,
}

impl Feed {
    pub fn new(pinned: Batches<Staged<Tensor>>, may_prefetch: bool, taken: Taken, device: Device) -> Self {
        let prefetched = if may_prefetch { PREFETCHED_BATCHES } else { 0 };
        let action = format!("copy a batch to {}", device_name(device));
        Self { pinned: Some(pinned), copies: VecDeque::new(), prefetched, taken, device, action }
    }

    fn start_copy(&self, Staged { block, written, bounds }: Staged<Tensor>) -> Result<Staged<AsyncCopy>> {
        Ok(Staged { block: AsyncCopy::start(&block, self.device).doing(&self.action)?, written, bounds })
    }

    fn deliver(&self, Staged { block, written, bounds }: Staged<AsyncCopy>) -> Result<TensorBatch> {
        let block = block.into_tensor().doing(&self.action)?;
        self.limit_lead().doing(&self.action)?;
        Staged { block, written, bounds }.into_batch()
    }

    fn limit_lead(&self) -> Result<(), TchError> {
        let mut taken = lock(&self.taken);
        taken.push_back(CudaEvent::record(self.device, false)?);
        if taken.len() > MAX_LEAD_BATCHES
            && let Some(oldest) = taken.pop_front()
            && !oldest.query()?
        {
            oldest.synchronize()?;
        }
        Ok(())
    }
}

impl Iterator for Feed {
    type Item = Result<TensorBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.copies.len() <= self.prefetched
            && let Some(pinned) = &mut self.pinned
        {
            let copy = pinned.next().map(|batch| self.start_copy(batch?));
            if !matches!(copy, Some(Ok(_))) {
                self.pinned = None;
            }
            self.copies.extend(copy);
        }
        Some(self.copies.pop_front()?.and_then(|copy| self.deliver(copy)))
    }
}
