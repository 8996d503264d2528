//! Something that is slow to find out about a character, kept once it is known. Threads share it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The first two planes. The others are too rare to keep.
const KEPT: usize = 0x2_0000;
const KNOWN: u32 = 1 << 31;

pub struct Memo(Box<[AtomicU32]>);

impl Default for Memo {
    fn default() -> Self {
        Self((0..KEPT).map(|_| AtomicU32::new(0)).collect())
    }
}

impl Memo {
    /// What `find` gives for `character`, with the top bit set.
    #[inline(always)]
    pub fn get(&self, character: char, find: impl FnOnce() -> u32) -> u32 {
        match self.0.get(character as usize).map(|slot| slot.load(Relaxed)) {
            Some(known @ KNOWN..) => known,
            _ => self.learn(character, find),
        }
    }

    #[cold]
    fn learn(&self, character: char, find: impl FnOnce() -> u32) -> u32 {
        let found = find() | KNOWN;
        self.0.get(character as usize).inspect(|slot| slot.store(found, Relaxed));
        found
    }
}
