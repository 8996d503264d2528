//! Batches that workers write straight into pinned tensors of PyTorch's, for one copy to a GPU.
//!
//! This module links no libtorch, and its workers never take the GIL, so Python allocates for them. It gives as
//! many blocks as can be in flight, and then one for each batch that it takes. No worker ever waits for a block.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard};

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tokenloom_base::{Result, error};
use tokenloom_data::fill::{BatchInBlock, Fill};

/// An int64 tensor that nothing but this refers to.
struct Block {
    tensor: Py<PyAny>,
    address: usize,
    slots: usize,
}

/// Blocks that are not written yet.
#[derive(Default)]
pub struct Blocks(Mutex<Vec<Block>>);

impl Blocks {
    /// Takes a tensor, which the caller must not touch until it comes back with a batch.
    pub fn give(&self, tensor: Bound<PyAny>) -> PyResult<()> {
        let mut array = tensor.call_method0("numpy")?.cast_into::<PyArray1<i64>>()?.try_readwrite()?;
        let slots = array.as_slice_mut()?;
        let (address, slots) = (slots.as_mut_ptr().expose_provenance(), slots.len());
        self.free().push(Block { tensor: tensor.unbind(), address, slots });
        Ok(())
    }

    fn free(&self) -> MutexGuard<'_, Vec<Block>> {
        tokenloom_base::pipeline::lock(&self.0)
    }
}

/// A block that is in use. Unless Python takes it, it goes back to the free ones, as when a fork stops the workers.
struct Taken(Option<Block>, Arc<Blocks>);

impl Drop for Taken {
    fn drop(&mut self) {
        self.1.free().extend(self.0.take());
    }
}

pub struct Pinned {
    block: Taken,
    pub written: BatchInBlock,
}

/// The part of the tensor that holds the batch, in slots; the rows, the width and the pitch; and the
/// length of any `cu_seqlens`.
type Shape = (usize, usize, usize, usize, Option<usize>);

impl Pinned {
    pub fn new(batch: &dyn Fill, blocks: &Arc<Blocks>) -> Result<Self> {
        let block = blocks.free().pop().ok_or_else(|| error!(Worker, "a worker has no pinned block"))?;
        let start = std::ptr::with_exposed_provenance_mut::<MaybeUninit<i64>>(block.address);
        // SAFETY: the block keeps its tensor alive, `numpy()` has fixed the tensor's size, and Python leaves it alone.
        let slots = unsafe { std::slice::from_raw_parts_mut(start, block.slots) };
        let block = Taken(Some(block), Arc::clone(blocks));
        Ok(Self { written: BatchInBlock::write(batch, slots)?, block })
    }

    pub fn into_tensor(mut self) -> (Option<Py<PyAny>>, Shape) {
        let BatchInBlock { info, pitch, used_slots } = &self.written;
        let shape = (*used_slots, info.rows, info.width, *pitch, info.cu_seqlens.as_ref().map(Vec::len));
        (self.block.0.take().map(|block| block.tensor), shape)
    }
}
