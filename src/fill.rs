//! A worker writes a batch straight into the memory of its tensors.
//!
//! `Tensor::from_slice` would zero its memory, copy into it, and start an OpenMP pool in each worker.
//! A copy to a GPU needs no wait before a block is used again: like libtorch, this trusts CUDA to stage pageable memory.

#![allow(unsafe_code)]

use std::sync::Arc;

use tch::Tensor;
use tokenloom_base::Result;
use tokenloom_data::fill::{Block, Buffers, Fill, Pool};

use crate::batch::Segments;
use crate::error::Doing;
use crate::ffi::memory::int64_tensor;
use crate::{Libtorch, TensorBatch};

pub(crate) fn fill(batch: &dyn Fill, pool: &Arc<Pool>) -> Result<TensorBatch> {
    Libtorch::loaded()?;
    let block = || pool.take(batch.rows() * batch.width());
    let (mut inputs, mut targets) = (block()?, block()?);
    let mut segments = if batch.has_segments() { Some((block()?, block()?)) } else { None };
    let buffers = Buffers::new(inputs.slots(), targets.slots());
    let info = batch.fill(match &mut segments {
        Some((positions, segments)) => buffers.with_segments(positions.slots(), segments.slots()),
        None => buffers,
    })?;

    let tensor = |mut block: Block| {
        let data = block.slots().as_mut_ptr().cast();
        // SAFETY: `fill` has written every slot of each block, and a block's slots do not move with it.
        unsafe { int64_tensor(data, [batch.rows(), batch.width()], block) }.doing("make a batch's tensor")
    };
    let segments = segments.map(|(positions, segments)| {
        let bounds = info.cu_seqlens.as_deref().unwrap_or_default();
        let cu_seqlens = Tensor::f_from_slice(bounds).doing("allocate a batch")?;
        Result::<_>::Ok(Segments {
            position_ids: tensor(positions)?,
            segment_ids: tensor(segments)?,
            cu_seqlens,
        })
    });
    let segments = segments.transpose()?;
    Ok(TensorBatch::new(tensor(inputs)?, tensor(targets)?, segments, info))
}
