//! The tuned byte-level BPE encoder. Its plain twin is tiktoken-rs.
//!
//! Why it is fast:
//!
//! - Words are found from bit masks of 64 bytes, with no regex.
//! - A word is also cut between characters that no token spans. Chinese then reaches the cache a few
//!   characters at a time, where whole clauses would all be misses.
//! - Words go in runs. One pass makes their keys and prefetches their cache lines, and the last
//!   copies out their ids, 16 bytes every time, so that no branch depends on how many there are.
//! - The misses of a run are merged side by side ([`merge`]), so that their look-ups overlap.
#![allow(unsafe_code)]

mod cache;
mod merge;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(super) use cache::LongWords;
use cache::{KEY_BYTES, Key, Line, Packed, ShortWords};
use merge::{LANE_BYTES, LANES, Lanes};
use tables::prefetch;
pub(super) use tables::{MAX_RANKS, Tables};

use super::split::{BLOCK_BYTES, Block, BlockWork, Splitter};
use super::{Id, Pattern};

// SAFETY: a bucket is eight `u64`s with no padding, and any bits are a valid one.
unsafe impl bytemuck::Zeroable for tables::Bucket {}
// SAFETY: the same.
unsafe impl bytemuck::Pod for tables::Bucket {}

/// A run ends with the first block that takes it to this many words.
const RUN_WORDS: usize = 384;
const RUN_CAPACITY: usize = RUN_WORDS + BLOCK_BYTES + 1;

/// An encoder with its caches, which writes ids of type `T`.
pub(super) struct Bpe<T> {
    short: ShortWords,
    misses: Misses<T>,
    starts: [usize; RUN_CAPACITY],
    keys: [(Key, usize); RUN_CAPACITY],
    /// The words of the run that are in no line.
    absent: [usize; RUN_CAPACITY],
}

/// What is needed for the words that are not first in their cache line.
struct Misses<T> {
    tables: Arc<Tables>,
    long: LongWords<T>,
    merged: Vec<u32>,
    lanes: Lanes,
}

/// One call of [`Bpe::encode`].
struct Encoding<'a, T> {
    bpe: &'a mut Bpe<T>,
    text: &'a str,
    ids: &'a mut Vec<T>,
}

impl<T: Id> BlockWork for Encoding<'_, T> {
    #[inline(always)]
    fn run(self, splitter: impl Splitter) {
        self.bpe.encode_blocks(splitter, self.text.as_bytes(), self.ids);
    }
}

impl<T: Id> Bpe<T> {
    pub fn new(tables: Arc<Tables>) -> Box<Self> {
        let misses =
            Misses { tables, long: LongWords::default(), merged: Vec::new(), lanes: Lanes::default() };
        Box::new(Self { short: ShortWords::new(), misses, starts: [0; _], keys: [(0, 0); _], absent: [0; _] })
    }

    /// Appends the tokens of `text` to `ids`.
    pub fn encode(&mut self, pattern: Pattern, text: &str, ids: &mut Vec<T>) {
        pattern.split(text, Encoding { bpe: self, text, ids });
    }

    /// Appends the tokens of a word that was split by other means.
    pub fn encode_word(&mut self, word: &str, ids: &mut Vec<T>) {
        (self.starts[0], self.starts[1]) = (0, word.len());
        self.encode_run(word.as_bytes(), usize::from(!word.is_empty()), ids);
    }

    #[inline(always)]
    fn encode_blocks(&mut self, mut splitter: impl Splitter, text: &[u8], ids: &mut Vec<T>) {
        let mut count = 0;
        loop {
            let ended = loop {
                let Some(block) = splitter.next_block() else { break true };
                let starts = block.starts | self.free_cuts(text, &block);
                count += unpack(starts, block.offset, &mut self.starts[count..]);
                if count >= RUN_WORDS {
                    break false;
                }
            };
            if ended {
                self.starts[count] = text.len();
                count += 1;
            }
            self.encode_run(text, count - 1, ids);
            if ended {
                return;
            }
            // The last start ended the run's last word, and begins the next run's first.
            self.starts[0] = self.starts[count - 1];
            count = 1;
        }
    }

    /// The places inside words, before characters outside ASCII, that no token spans.
    #[inline(always)]
    fn free_cuts(&self, text: &[u8], block: &Block) -> u64 {
        let (tables, mut candidates, mut cuts) = (&*self.misses.tables, block.leads & !block.starts, 0);
        // Part of a word would be taken for a whole one.
        if candidates == 0 || !tables.whole_words.is_empty() {
            return 0;
        }
        while candidates != 0 {
            let bit = candidates.trailing_zeros();
            cuts |= u64::from(!tables.spanned(text, block.offset + bit as usize)) << bit;
            candidates &= candidates - 1;
        }
        cuts
    }

    /// Encodes the `words` words between the first `words + 1` starts.
    #[inline(always)]
    fn encode_run(&mut self, text: &[u8], words: usize, ids: &mut Vec<T>) {
        let (starts, keys, lines) = (&self.starts[..=words], &mut self.keys[..words], self.short.lines());
        for (slot, word) in keys.iter_mut().zip(starts.windows(2)) {
            let bytes = match text.get(word[0]..word[0] + KEY_BYTES).and_then(<[u8]>::first_chunk) {
                Some(bytes) => *bytes,
                None => padded(&text[word[0]..]),
            };
            let key = cache::key_of(bytes, word[1] - word[0]);
            *slot = (key, cache::line_of(key));
            prefetch(&lines[slot.1]);
        }

        let mut count = 0;
        for (index, &(key, line)) in keys.iter().enumerate() {
            let line = &lines[line % lines.len()];
            self.absent[count] = index;
            count += usize::from((line[0] != key) & (line[2] != key));
        }
        let absent = self.absent[..count]
            .iter()
            .map(|&index| (keys[index].0, &text[starts[index]..starts[index + 1]]));
        self.misses.learn(absent, lines);

        // A token takes at least one byte of text, and the last word's store may reach past its ids.
        ids.reserve(starts[words] - starts[0] + size_of::<Packed>());
        let mut length = ids.len();
        let mut base = ids.as_mut_ptr();
        for (index, &(key, line)) in keys.iter().enumerate() {
            let line = &mut lines[line % lines.len()];
            if line[0] != key {
                std::hint::cold_path();
                // SAFETY: the first `length` ids have been written.
                unsafe { ids.set_len(length) };
                let cached = self.misses.resolve(line, key, &text[starts[index]..starts[index + 1]], ids);
                (length, base) = (ids.len(), ids.as_mut_ptr());
                if !cached {
                    continue;
                }
            }
            let packed: &Packed = bytemuck::cast_ref(&line[1]);
            // SAFETY: `length` has grown by at most the bytes of the words so far, so the reservation
            // leaves room for all of `packed`.
            unsafe { base.add(length).cast::<Packed>().write_unaligned(*packed) };
            length += usize::from(packed[15]);
        }
        // SAFETY: each word wrote at least as many ids as it added to `length`.
        unsafe { ids.set_len(length) };
    }
}

impl<T: Id> Misses<T> {
    /// Brings `word` to the front of its line and returns true, or appends its ids and returns false.
    #[inline(always)]
    fn resolve(&mut self, line: &mut Line, key: Key, word: &[u8], ids: &mut Vec<T>) -> bool {
        if line[2] == key {
            *line = [line[2], line[3], line[0], line[1]];
            return true;
        }
        if let Some(known) = self.long.get(word) {
            ids.extend_from_slice(known);
            return false;
        }
        self.merge(word);
        ids.extend(self.merged.iter().map(|&id| T::narrow(id)));
        remember(line, &mut self.long, key, word, &self.merged);
        false
    }

    /// Merges into the caches those of `words` that are short and ordinary.
    #[inline(always)]
    fn learn<'a>(&mut self, mut words: impl Iterator<Item = (Key, &'a [u8])>, lines: &mut [Line]) {
        let Self { tables, long, lanes, .. } = self;
        let mut group: [(Key, &[u8]); LANES] = [(0, &[]); LANES];
        loop {
            let mut count = 0;
            while count < LANES
                && let Some((key, word)) = words.next()
            {
                // Shorter words have too few bytes to overflow a line, so they are never among the long ones.
                let is_known =
                    || word.len() * size_of::<T>() >= size_of::<Packed>() && long.get(word).is_some();
                let line = &lines[cache::line_of(key)];
                if word.len() <= LANE_BYTES && line[0] != key && !is_known() && tables.merges_plainly(word) {
                    group[count] = (key, word);
                    count += 1;
                }
            }
            merge::merge_together(
                tables,
                group[..count].iter().map(|&(_, word)| word),
                lanes,
                |index, symbols| {
                    symbols.iter_mut().for_each(|symbol| *symbol = tables.id(*symbol));
                    let (key, word) = group[index];
                    remember(&mut lines[cache::line_of(key)], long, key, word, symbols);
                },
            );
            if count < LANES {
                return;
            }
        }
    }

    /// Leaves the ids of `word` in `merged`.
    #[inline(always)]
    fn merge(&mut self, word: &[u8]) {
        let tables = &*self.tables;
        self.merged.clear();
        if let Some(&id) = tables.whole_words.get(word) {
            return self.merged.push(id);
        }
        if tables.lacks_bytes {
            let kept: Vec<u8> = word.iter().copied().filter(|&byte| !tables.lacks(byte)).collect();
            merge::merge(tables, &kept, &mut self.merged);
        } else {
            merge::merge(tables, word, &mut self.merged);
        }
        self.merged.iter_mut().for_each(|symbol| *symbol = tables.id(*symbol));
    }
}

#[inline(always)]
fn remember<T: Id>(line: &mut Line, long: &mut LongWords<T>, key: Key, word: &[u8], ids: &[u32]) {
    match cache::pack::<T>(ids).filter(|_| word.len() < KEY_BYTES) {
        Some(packed) => *line = [key, packed, line[0], line[1]],
        None => long.insert(word, ids.iter().map(|&id| T::narrow(id))),
    }
}

/// Writes `offset` plus the place of each set bit, and returns how many there are. It writes in
/// fixed strides, past the count, because a loop over the bits would mispredict once a block.
#[inline(always)]
fn unpack(mut bits: u64, offset: usize, places: &mut [usize]) -> usize {
    let count = bits.count_ones() as usize;
    let mut write = |places: &mut [usize]| {
        for place in places {
            *place = offset + bits.trailing_zeros() as usize;
            bits &= bits.wrapping_sub(1);
        }
    };
    let places = &mut places[..BLOCK_BYTES];
    write(&mut places[..20]);
    if count > 20 {
        write(&mut places[20..32]);
        if count > 32 {
            write(&mut places[32..]);
        }
    }
    count
}

#[cold]
fn padded(tail: &[u8]) -> [u8; KEY_BYTES] {
    let mut bytes = [0; KEY_BYTES];
    bytes[..tail.len()].copy_from_slice(tail);
    bytes
}
