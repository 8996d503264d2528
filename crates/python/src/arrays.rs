//! Batches that workers write straight into the memory that numpy, and so PyTorch, will use.
//!
//! The memory comes back to its loader once the last array over it is gone. Fresh memory for each
//! batch would cost several times more in page faults than filling it does.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};

use numpy::ndarray::ArrayView2;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;
use tokenloom_base::{Result, error};
use tokenloom_data::fill::{BatchInBlock, Fill};

/// A pool keeps no more idle memory than this.
const MAX_IDLE_BYTES: usize = 128 << 20;
/// A block starts on a cache line, as PyTorch's own tensors do.
const LINE_SLOTS: usize = 8;

/// Idle memory. Nobody waits for its lock, whose holder a fork may have left behind.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Vec<i64>>>);

/// The memory of one batch. Only the vector's capacity is used.
#[pyclass(frozen, module = "tokenloom._native")]
struct Block {
    memory: Vec<i64>,
    pool: Weak<Pool>,
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && let Ok(mut idle) = pool.0.try_lock()
            && idle.len() * self.memory.capacity() * size_of::<i64>() < MAX_IDLE_BYTES
        {
            idle.push(std::mem::take(&mut self.memory));
        }
    }
}

/// A batch whose arrays are all written.
pub struct Filled {
    block: Block,
    /// Where the batch starts in the block.
    start: usize,
    pub written: BatchInBlock,
}

type Rows<'py> = Bound<'py, PyArray2<i64>>;
/// The positions, the segments and `cu_seqlens`.
type Segments<'py> = (Rows<'py>, Rows<'py>, Bound<'py, PyArray1<i32>>);

impl Filled {
    pub fn new(batch: &dyn Fill, pool: &Arc<Pool>) -> Result<Self> {
        let (rows, width) = (batch.rows(), batch.width());
        let mut memory = pool.0.try_lock().ok().and_then(|mut idle| idle.pop()).unwrap_or_default();
        let no_room =
            |_| error!(Limit, "there is no memory for a batch of {rows} × {width}; lower batch_size");
        let slots = BatchInBlock::slots_for(rows * width, batch.has_segments());
        memory.try_reserve_exact(slots + LINE_SLOTS).map_err(no_room)?;

        let start = memory.as_ptr().align_offset(LINE_SLOTS * size_of::<i64>()) % LINE_SLOTS;
        let written = BatchInBlock::write(batch, &mut memory.spare_capacity_mut()[start..])?;
        Ok(Self { block: Block { memory, pool: Arc::downgrade(pool) }, start, written })
    }

    /// The inputs, the targets, and any segments.
    pub fn into_arrays(self, py: Python<'_>) -> PyResult<(Rows<'_>, Rows<'_>, Option<Segments<'_>>)> {
        let Self { mut block, start, written: BatchInBlock { info, pitch, .. } } = self;
        let first = block.memory.as_mut_ptr();
        let owner = Bound::new(py, block)?.into_any();
        // SAFETY: `new` wrote two arrays, and two more if there are segments, at these places. Each
        // keeps `owner` alive, which neither moves nor touches the memory until it is dropped.
        let array = |index: usize| unsafe {
            let view = ArrayView2::from_shape_ptr((info.rows, info.width), first.add(start + index * pitch));
            PyArray2::borrow_from_array(&view, owner.clone())
        };
        let segments = info.cu_seqlens.map(|bounds| (array(2), array(3), PyArray1::from_vec(py, bounds)));
        Ok((array(0), array(1), segments))
    }
}
