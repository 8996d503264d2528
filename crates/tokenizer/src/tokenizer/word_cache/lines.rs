//! Where the cache keeps its words.
//!
//! A word of up to 15 bytes is one 128-bit key, and its ids and their count are 16
//! more bytes. Two such entries fill a cache line, the more recently used first. Longer words, and
//! those with many tokens, go to a hash map. Together they stay near 20 MB, whatever the text.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use memmap2::MmapMut;
use tokenloom_base::huge_pages::HUGE_PAGE_BYTES;

use super::Id;

/// A word's bytes and then 0xFF, which UTF-8 never has. No entry has the key of a long word.
pub type Key = u128;
/// Ids in the output's width, with their count in the last byte.
pub type Packed = [u8; 16];

pub const KEY_BYTES: usize = 16;
const LINE_BITS: u32 = 17;
const LINES: usize = 1 << LINE_BITS;
const LONGEST_CACHED_BYTES: usize = 256;
const LONG_WORDS_BYTES: usize = 8 << 20;

/// Key, ids, key, ids.
pub type Line = [u128; 4];
pub type Lines = [Line; LINES];

/// For each length, ones in the bytes of a key that are past the word.
const PADDINGS: [Key; KEY_BYTES + 1] = {
    let (mut paddings, mut length) = ([0; KEY_BYTES + 1], 0);
    while length < KEY_BYTES {
        paddings[length] = Key::MAX << (8 * length);
        length += 1;
    }
    paddings
};

/// The key of the word that takes the first `length` of these bytes.
#[inline(always)]
pub fn key_of(bytes: [u8; KEY_BYTES], length: usize) -> Key {
    Key::from_le_bytes(bytes) | PADDINGS[length.min(KEY_BYTES)]
}

#[inline(always)]
pub fn line_of(key: Key) -> usize {
    let mixed = (key as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        ^ ((key >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (mixed >> (64 - LINE_BITS)) as usize
}

/// Packs `ids` for a line, if they fit.
#[inline(always)]
pub fn pack<T: Id>(ids: &[T]) -> Option<u128> {
    let push = |packed: u128, &id: &T| packed << (8 * size_of::<T>()) | u128::from(id.into());
    (size_of_val(ids) < size_of::<Packed>()).then(|| ids.iter().rfold(0, push) | (ids.len() as u128) << 120)
}

#[inline(always)]
pub fn unpack<T: Id>(packed: &u128) -> &[T] {
    &bytemuck::cast_slice(std::slice::from_ref(packed))[..(packed >> 120) as usize]
}

/// The table of short words. Pages are mapped, so a short text pays only for those it touches.
pub struct ShortWords {
    memory: MmapMut,
    start: usize,
}

impl ShortWords {
    pub fn new() -> Self {
        let bytes = LINES * size_of::<Line>();
        let memory = MmapMut::map_anon(bytes + HUGE_PAGE_BYTES).unwrap_or_else(|_| {
            tokenloom_base::allocator::exhausted(std::alloc::Layout::new::<[Line; LINES]>())
        });
        // Look-ups land all over the table, so with small pages most of them would miss the TLB.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        let mut words = Self { start: memory.as_ptr().align_offset(HUGE_PAGE_BYTES), memory };
        // A long word of zeros would take a vacant entry for its own.
        words.lines()[line_of(0)] = [Key::MAX, 0, Key::MAX, 0];
        words
    }

    #[inline(always)]
    pub fn lines(&mut self) -> &mut Lines {
        let lines: &mut [Line] = bytemuck::cast_slice_mut(&mut self.memory[self.start..]);
        lines.first_chunk_mut().expect("the mapping has room for every line")
    }
}

/// The words that do not fit a line. It starts afresh when it is full.
#[derive(Default)]
pub struct LongWords<T> {
    /// Where each word's entry starts in `arena`.
    entries: HashTable<u32>,
    /// An entry is the word's length in bytes, the number of its ids, its ids, and then its bytes.
    arena: Vec<T>,
    hasher: RandomState,
    /// The length of the shortest word. Most that are asked for are shorter, and need no hash.
    shortest: Option<usize>,
}

impl<T: Id> LongWords<T> {
    #[inline(always)]
    pub fn get(&self, word: &[u8]) -> Option<&[T]> {
        self.shortest.filter(|&shortest| word.len() >= shortest)?;
        let at = self.entries.find(self.hasher.hash_one(word), |&at| entry(&self.arena, at).0 == word)?;
        Some(entry(&self.arena, *at).1)
    }

    pub fn insert(&mut self, word: &[u8], ids: impl ExactSizeIterator<Item = T>) {
        if word.len().max(ids.len() / 4) > LONGEST_CACHED_BYTES {
            return;
        }
        let Self { entries, arena, hasher, shortest } = self;
        *shortest = Some(shortest.map_or(word.len(), |shortest| shortest.min(word.len())));
        if size_of_val(&arena[..]) > LONG_WORDS_BYTES {
            entries.clear();
            arena.clear();
        }
        let at = arena.len() as u32;
        arena.extend([word.len(), ids.len()].map(|count| T::narrow(count as u32)));
        arena.extend(ids);
        let text = arena.len();
        arena.resize(text + word.len().div_ceil(size_of::<T>()), T::default());
        bytemuck::cast_slice_mut(&mut arena[text..])[..word.len()].copy_from_slice(word);
        entries.insert_unique(hasher.hash_one(word), at, |&at| hasher.hash_one(entry(arena, at).0));
    }
}

#[inline(always)]
fn entry<T: Id>(arena: &[T], at: u32) -> (&[u8], &[T]) {
    let entry = &arena[at as usize..];
    let [length, count] = [entry[0], entry[1]].map(|number| number.into() as usize);
    let (ids, text) = entry[2..].split_at(count);
    (&bytemuck::cast_slice(text)[..length], ids)
}
