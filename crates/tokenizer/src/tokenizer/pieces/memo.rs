//! Something that is slow to find out about a character, kept once it is known. Threads share it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The first two planes.
const COMMON: usize = 0x2_0000;
const KNOWN: u32 = 1 << 31;

pub struct Memo {
    common: Box<[AtomicU32]>,
    rare: OnceLock<Box<[AtomicU32]>>,
}

impl Default for Memo {
    fn default() -> Self {
        Self { common: slots(COMMON), rare: OnceLock::new() }
    }
}

impl Memo {
    /// What `find` gives for `character`, with the top bit set.
    #[inline(always)]
    pub fn get(&self, character: char, find: impl FnOnce() -> u32) -> u32 {
        match self.common.get(character as usize).map(|slot| slot.load(Relaxed)) {
            Some(known @ KNOWN..) => known,
            _ => self.get_slowly(character as usize, find),
        }
    }

    #[cold]
    fn get_slowly(&self, code: usize, find: impl FnOnce() -> u32) -> u32 {
        let rare = || &self.rare.get_or_init(|| slots(char::MAX as usize + 1 - COMMON))[code - COMMON];
        let slot = self.common.get(code).unwrap_or_else(rare);
        if slot.load(Relaxed) < KNOWN {
            slot.store(find() | KNOWN, Relaxed);
        }
        slot.load(Relaxed)
    }
}

fn slots(count: usize) -> Box<[AtomicU32]> {
    (0..count).map(|_| AtomicU32::new(0)).collect()
}
