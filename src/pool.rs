//! Memory for batches, which comes back to its loader when libtorch frees a tensor's storage.
//!
//! With `Tensor::empty`, malloc gives a batch's pages back to the system as the consumer drops it, and
//! a worker then faults them in again, which costs several times what filling them does. A block is
//! reused only once every view and every autograd record of it is gone, so batches stay independent.
//! A copy to a GPU needs no wait: like libtorch, this trusts CUDA to stage pageable memory before it returns.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use tch::Tensor;
use tokenloom_base::{Result, error};

use crate::error::Doing;
use crate::ffi::memory::int64_tensor;

/// A pool keeps no more idle memory than this.
const MAX_IDLE_BYTES: usize = 128 << 20;
const LINE_SLOTS: usize = 8;

/// Aligned as libtorch aligns its own tensors.
#[repr(C, align(64))]
struct Line([i64; LINE_SLOTS]);

#[derive(Default)]
pub(crate) struct Pool {
    /// Each with the thread that last wrote it. The most recently returned is last.
    idle: Mutex<Vec<(ThreadId, Vec<Line>)>>,
}

/// Memory for one int64 tensor of `[rows, width]`.
pub(crate) struct Block {
    /// Only its capacity is used.
    memory: Vec<Line>,
    rows: usize,
    width: usize,
    writer: ThreadId,
    pool: Weak<Pool>,
}

impl Pool {
    pub fn take(self: &Arc<Self>, rows: usize, width: usize) -> Result<Block> {
        let lines = (rows * width).div_ceil(LINE_SLOTS);
        let writer = std::thread::current().id();
        let mut memory = self.warmest_for(writer).unwrap_or_default();
        let too_large =
            |_| error!(Limit, "there is no memory for a batch of {rows} × {width}; lower the batch size");
        memory.try_reserve_exact(lines).map_err(too_large)?;
        Ok(Block { memory, rows, width, writer, pool: Arc::downgrade(self) })
    }

    /// What `writer` wrote last is likeliest to be in its core's cache, and the oldest block in no other's.
    fn warmest_for(&self, writer: ThreadId) -> Option<Vec<Line>> {
        let mut idle = self.idle.lock().ok().filter(|idle| !idle.is_empty())?;
        let chosen = idle.iter().rposition(|(thread, _)| *thread == writer).unwrap_or(0);
        Some(idle.remove(chosen).1)
    }
}

impl Block {
    pub fn slots(&mut self) -> &mut [MaybeUninit<i64>] {
        // SAFETY: `take` reserved this many slots, a line is nothing but slots, and `&mut self` is the
        // only way to them.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), self.rows * self.width) }
    }

    /// A tensor that owns the block.
    ///
    /// # Safety
    /// All of its [`slots`](Self::slots) must have been written.
    pub unsafe fn into_tensor(mut self) -> Result<Tensor> {
        let (data, shape) = (self.memory.as_mut_ptr().cast(), [self.rows, self.width]);
        // SAFETY: the block's memory has that many slots, and does not move with it.
        unsafe { int64_tensor(data, shape, self) }.doing("make a batch's tensor")
    }
}

/// libtorch calls this on whichever thread drops the last view, so it must not panic.
impl Drop for Block {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && let Ok(mut idle) = pool.idle.lock()
            && idle.len() * self.memory.capacity() * size_of::<Line>() < MAX_IDLE_BYTES
        {
            idle.push((self.writer, std::mem::take(&mut self.memory)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pool: &Arc<Pool>, value: i64) -> Tensor {
        let mut block = pool.take(2, 3).unwrap();
        block.slots().fill(MaybeUninit::new(value));
        // SAFETY: it has just been filled.
        unsafe { block.into_tensor() }.unwrap()
    }

    #[test]
    fn a_block_comes_back_only_when_its_last_view_is_gone() {
        let pool = Arc::default();
        let row = filled(&pool, 1).get(1);
        let address = row.data_ptr().wrapping_byte_sub(3 * 8);
        let second = filled(&pool, 2);
        assert_eq!(Vec::<i64>::try_from(&row).unwrap(), [1, 1, 1]);
        drop(row);
        assert_eq!(filled(&pool, 3).data_ptr(), address);
        assert_ne!(second.data_ptr(), address);
    }

    #[test]
    fn a_tensor_outlives_its_pool_and_can_grow() {
        let mut tensor = filled(&Arc::default(), 7);
        assert_eq!(tensor.resize_([100, 3]).int64_value(&[1, 2]), 7);
    }
}
