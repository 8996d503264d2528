//! A worker writes a batch straight into new tensors.
//!
//! `Tensor::from_slice` would zero its memory, copy into it, and start an OpenMP pool in each worker.
//! `Tensor::empty` does none of that.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use tch::{Tensor, kind::INT64_CPU};
use tokenloom_data::{Buffers, Draft, Result};

use crate::batch::Segments;
use crate::error::Doing;
use crate::{Libtorch, TensorBatch};

/// An int64 tensor on the CPU that holds nothing yet, and whose memory nothing else refers to.
struct Blank {
    tensor: Tensor,
    slots: usize,
}

impl Blank {
    fn new(draft: &Draft) -> Result<Self> {
        let (rows, width) = (draft.rows(), draft.width());
        let tensor = Tensor::f_empty([rows as i64, width as i64], INT64_CPU).doing("allocate a batch")?;
        Ok(Self { tensor, slots: rows * width })
    }

    fn slots(&mut self) -> &mut [MaybeUninit<i64>] {
        if self.slots == 0 {
            return &mut [];
        }
        // SAFETY: `empty` made one aligned block of `slots` int64 values, which is not null as it is
        // not empty. The tensor keeps it alive, and `&mut self` is the only way to it.
        unsafe { std::slice::from_raw_parts_mut(self.tensor.data_ptr().cast(), self.slots) }
    }
}

pub(crate) fn fill(draft: &Draft) -> Result<TensorBatch> {
    Libtorch::loaded()?;
    let (mut inputs, mut targets) = (Blank::new(draft)?, Blank::new(draft)?);
    let buffers = Buffers::new(inputs.slots(), targets.slots());
    if !draft.has_segments() {
        let info = draft.fill(buffers)?;
        return Ok(TensorBatch::new(inputs.tensor, targets.tensor, None, info));
    }
    let (mut positions, mut segments) = (Blank::new(draft)?, Blank::new(draft)?);
    let info = draft.fill(buffers.with_segments(positions.slots(), segments.slots()))?;
    let segments = Segments {
        position_ids: positions.tensor,
        segment_ids: segments.tensor,
        cu_seqlens: Tensor::f_from_slice(info.cu_seqlens.as_deref().unwrap_or_default())
            .doing("allocate a batch")?,
    };
    Ok(TensorBatch::new(inputs.tensor, targets.tensor, Some(segments), info))
}
