//! Memory for batches, which comes back to its loader when libtorch frees a tensor's storage.
//!
//! With `Tensor::empty`, malloc gives a batch's pages back to the system as the consumer drops it, and
//! a worker then faults them in again, which costs several times what filling them does. A block is
//! reused only once every view and every autograd record of it is gone, so batches stay independent.
//! A copy to a GPU needs no wait: like libtorch, this trusts CUDA to stage pageable memory before it returns.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use tch::{Device, TchError, Tensor};
use tokenloom_data::{Result, error};

/// A pool keeps no more idle memory than this.
const MAX_IDLE_BYTES: usize = 128 << 20;
const LINE_SLOTS: usize = 8;

/// Aligned as libtorch aligns its own tensors.
#[repr(C, align(64))]
struct Line([i64; LINE_SLOTS]);

unsafe extern "C" {
    fn tokenloom_int64_tensor(
        data: *mut c_void,
        rows: i64,
        width: i64,
        owner: *mut c_void,
        release: unsafe extern "C" fn(*mut c_void),
    ) -> *mut c_void;
    fn tokenloom_staged_copy(
        source: *const c_void,
        gpu: c_int,
        reason: *mut c_void,
        complain: unsafe extern "C" fn(*mut c_void, *const c_char),
    ) -> *mut c_void;
    fn tokenloom_is_pinned(tensor: *const c_void) -> bool;
}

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

    /// A tensor that owns the block. Its values are whatever [`slots`](Self::slots) was given.
    pub fn into_tensor(mut self) -> Result<Tensor> {
        unsafe extern "C" fn release(owner: *mut c_void) {
            // SAFETY: `owner` is the box that was leaked below, and libtorch releases it once.
            drop(unsafe { Box::from_raw(owner.cast::<Block>()) });
        }
        let (data, rows, width) = (self.memory.as_mut_ptr().cast(), self.rows as i64, self.width as i64);
        // SAFETY: `data` has `rows × width` slots, and lives until `release` drops the block.
        let tensor = unsafe {
            tokenloom_int64_tensor(data, rows, width, Box::into_raw(Box::new(self)).cast(), release)
        };
        if tensor.is_null() {
            return Err(error!(Torch, "libtorch cannot make a tensor of {rows} × {width}"));
        }
        // SAFETY: it is a new `at::Tensor` on the heap, which is what tch owns and deletes.
        Ok(unsafe { Tensor::from_ptr(tensor.cast()) })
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

/// A copy of `tensor` on its way to `device`, made by this thread alone. For a GPU it is pinned.
pub(crate) fn staged_copy(tensor: &Tensor, device: Device) -> Result<Tensor, TchError> {
    unsafe extern "C" fn complain(reason: *mut c_void, text: *const c_char) {
        // SAFETY: `reason` is the string below, and `text` is an exception's message, which is still alive.
        unsafe { *reason.cast::<String>() = CStr::from_ptr(text).to_string_lossy().into_owned() };
    }
    assert_eq!(tensor.device(), Device::Cpu);
    let (gpu, mut reason) =
        (if let Device::Cuda(index) = device { index as c_int } else { -1 }, String::new());
    // SAFETY: tch's pointer is to an `at::Tensor`, whose memory the host can read.
    let copy =
        unsafe { tokenloom_staged_copy(tensor.as_ptr().cast(), gpu, (&raw mut reason).cast(), complain) };
    // SAFETY: it is a new `at::Tensor` on the heap, which is what tch owns and deletes.
    (!copy.is_null()).then(|| unsafe { Tensor::from_ptr(copy.cast()) }).ok_or(TchError::Torch(reason))
}

pub(crate) fn is_pinned(tensor: &Tensor) -> bool {
    // SAFETY: tch's pointer is to an `at::Tensor`.
    unsafe { tokenloom_is_pinned(tensor.as_ptr().cast()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pool: &Arc<Pool>, value: i64) -> Tensor {
        let mut block = pool.take(2, 3).unwrap();
        block.slots().fill(MaybeUninit::new(value));
        block.into_tensor().unwrap()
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
    #[cfg(target_os = "linux")]
    fn staging_a_large_batch_starts_no_thread() {
        // A thread has the name of the one that started it.
        let namesakes = || {
            let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            threads
                .filter(|thread| {
                    std::fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"stager\n")
                })
                .count()
        };
        let batch = Tensor::arange(64 * 1024, tch::kind::INT64_CPU).view([64, 1024]);
        let view = batch.shallow_clone();
        let stage = move || (staged_copy(&view, Device::Cpu).unwrap(), namesakes());
        let (copy, threads) =
            std::thread::Builder::new().name("stager".into()).spawn(stage).unwrap().join().unwrap();
        assert!(copy.equal(&batch) && copy.data_ptr() != batch.data_ptr() && !is_pinned(&copy));
        assert_eq!(threads, 1);
    }

    #[test]
    fn staging_for_a_gpu_pins_or_says_why_it_cannot() {
        match staged_copy(&filled(&Arc::default(), 7), Device::Cuda(0)) {
            Ok(copy) => assert!(is_pinned(&copy) && copy.int64_value(&[1, 2]) == 7),
            Err(cause) => {
                let reason = crate::error::reason(&cause).to_lowercase();
                assert!(
                    !tch::Cuda::is_available() && (reason.contains("cuda") || reason.contains("nvidia")),
                    "{reason}"
                );
            }
        }
    }

    #[test]
    fn a_tensor_outlives_its_pool_and_can_grow() {
        let mut tensor = filled(&Arc::default(), 7);
        assert_eq!(tensor.resize_([100, 3]).int64_value(&[1, 2]), 7);
    }
}
