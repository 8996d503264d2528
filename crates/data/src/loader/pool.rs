//! Memory for batches, which comes back to its loader once libtorch or numpy has dropped the last view of it.
//!
//! Otherwise malloc gives a batch's pages back to the system as the consumer drops it, and a worker then faults them
//! in again, which costs several times what filling them does.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::ThreadId;

use tokenloom_base::{Result, error};

/// A pool keeps no more idle memory than this.
const MAX_IDLE_BYTES: usize = 128 << 20;
/// Tensors start on a cache line, as PyTorch's own do.
pub(super) const LINE_SLOTS: usize = 8;

/// Idle memory, each part with the thread that last wrote it, and the most recently returned last.
#[derive(Default)]
pub struct Pool(Mutex<Idle>);

type Idle = Vec<(ThreadId, Vec<i64>)>;

/// Slots that stay where they are until it is dropped.
pub struct Block {
    /// Only its capacity is used.
    memory: Vec<i64>,
    slots: usize,
    writer: ThreadId,
    pool: Weak<Pool>,
}

impl Pool {
    /// A block of this many int64 slots.
    pub fn take(self: &Arc<Self>, slots: usize) -> Result<Block> {
        let writer = std::thread::current().id();
        let mut memory = self.warmest_for(writer).unwrap_or_default();
        let no_room =
            |_| error!(Limit, "there is no memory for a batch of {} bytes; lower --batch-size", 8 * slots);
        tokenloom_base::allocator::fallible(|| memory.try_reserve_exact(slots + LINE_SLOTS))
            .map_err(no_room)?;
        Ok(Block { memory, slots, writer, pool: Arc::downgrade(self) })
    }

    /// It waits only for a moment, since a fork may have left the lock's holder behind.
    fn idle(&self) -> Option<MutexGuard<'_, Idle>> {
        const TRIES: usize = 200;
        (0..TRIES).find_map(|_| self.0.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
    }

    /// What `writer` wrote last is likeliest to be in its core's cache, and the oldest block in no other's.
    fn warmest_for(&self, writer: ThreadId) -> Option<Vec<i64>> {
        let mut idle = self.idle().filter(|idle| !idle.is_empty())?;
        let chosen = idle.iter().rposition(|(thread, _)| *thread == writer).unwrap_or(0);
        Some(idle.remove(chosen).1)
    }
}

impl Block {
    /// They hold anything until they are written.
    pub fn slots(&mut self) -> &mut [MaybeUninit<i64>] {
        let start = self.memory.as_ptr().align_offset(LINE_SLOTS * size_of::<i64>()) % LINE_SLOTS;
        &mut self.memory.spare_capacity_mut()[start..][..self.slots]
    }
}

/// libtorch calls this on whichever thread drops the last view, so it must not panic.
impl Drop for Block {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && let Some(mut idle) = pool.idle()
            && idle.len() * self.memory.capacity() * size_of::<i64>() < MAX_IDLE_BYTES
        {
            idle.push((self.writer, std::mem::take(&mut self.memory)));
        }
    }
}
