//! A worker writes a batch straight into the memory of its tensors.
//!
//! `Tensor::from_slice` would zero its memory, copy into it, and start an OpenMP pool in each worker.

use std::sync::Arc;

use tch::Tensor;
use tokenloom_data::Result;
use tokenloom_data::internal::{Buffers, Draft};

use crate::batch::Segments;
use crate::error::Doing;
use crate::pool::Pool;
use crate::{Libtorch, TensorBatch};

pub(crate) fn fill(draft: &Draft, pool: &Arc<Pool>) -> Result<TensorBatch> {
    Libtorch::loaded()?;
    let block = || pool.take(draft.rows(), draft.width());
    let (mut inputs, mut targets) = (block()?, block()?);
    let buffers = Buffers::new(inputs.slots(), targets.slots());
    let (info, segments) = if draft.has_segments() {
        let (mut positions, mut segments) = (block()?, block()?);
        let info = draft.fill(buffers.with_segments(positions.slots(), segments.slots()))?;
        let cu_seqlens =
            Tensor::f_from_slice(info.cu_seqlens.as_deref().unwrap_or_default()).doing("allocate a batch")?;
        (
            info,
            Some(Segments {
                position_ids: positions.into_tensor()?,
                segment_ids: segments.into_tensor()?,
                cu_seqlens,
            }),
        )
    } else {
        (draft.fill(buffers)?, None)
    };
    Ok(TensorBatch::new(inputs.into_tensor()?, targets.into_tensor()?, segments, info))
}
