//! Batches that workers write straight into the memory that numpy, and so PyTorch, will use.

#![allow(unsafe_code)]

use std::sync::Arc;

use numpy::ndarray::ArrayView2;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;
use tokenloom_base::Result;
use tokenloom_data::fill::{BatchInBlock, Block, Fill, Pool};

/// What a batch's arrays keep alive.
#[pyclass(frozen, module = "tokenloom._native")]
struct Owner {
    _block: Block,
}

/// A batch whose arrays are all written.
pub struct Filled {
    block: Block,
    pub written: BatchInBlock,
}

type Rows<'py> = Bound<'py, PyArray2<i64>>;
/// The positions, the segments and `cu_seqlens`.
type Segments<'py> = (Rows<'py>, Rows<'py>, Bound<'py, PyArray1<i32>>);

impl Filled {
    pub fn new(batch: &dyn Fill, pool: &Arc<Pool>) -> Result<Self> {
        let mut block =
            pool.take(BatchInBlock::slots_for(batch.rows() * batch.width(), batch.has_segments()))?;
        Ok(Self { written: BatchInBlock::write(batch, block.slots())?, block })
    }

    /// The inputs, the targets, and any segments.
    pub fn into_arrays(self, py: Python<'_>) -> PyResult<(Rows<'_>, Rows<'_>, Option<Segments<'_>>)> {
        let Self { mut block, written: BatchInBlock { info, pitch, .. } } = self;
        let first = block.slots().as_mut_ptr().cast::<i64>();
        let owner = Bound::new(py, Owner { _block: block })?.into_any();
        // SAFETY: `new` wrote two arrays, and two more if there are segments, at these places. Each
        // keeps `owner` alive, which neither moves nor touches the memory until it is dropped.
        let array = |index: usize| unsafe {
            let view = ArrayView2::from_shape_ptr((info.rows, info.width), first.add(index * pitch));
            PyArray2::borrow_from_array(&view, owner.clone())
        };
        let segments = info.cu_seqlens.map(|bounds| (array(2), array(3), PyArray1::from_vec(py, bounds)));
        Ok((array(0), array(1), segments))
    }
}
