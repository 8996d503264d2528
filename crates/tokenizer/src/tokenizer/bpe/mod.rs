//! The tuned byte-level BPE encoder. Its plain twin is tiktoken-rs.
//!
//! Why it is fast:
//!
//! - Words are found from bit masks of 64 bytes, with no regex.
//! - A word is also cut between characters that no token spans. Chinese then reaches the cache a few
//!   characters at a time, where whole clauses would all be misses.
//! - So is an indent, if each blank is a token as in GPT-2. Whole, its ids would not fit the cache.
//! - A word's cache line is prefetched some words before its turn ([`lookup`]). Its ids are copied out as 16 bytes,
//!   so that no branch depends on how many there are.
//! - Words go in runs. The misses of a run are merged side by side ([`merge`]), so that their look-ups
//!   overlap, and their ids are put in afterwards.
#![allow(unsafe_code)]

mod cache;
mod lookup;
mod merge;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

pub(super) use cache::LongWords;
use cache::{KEY_BYTES, Key, Lines, Packed, ShortWords};
use lookup::{AHEAD, Keys};
use merge::{LANE_BYTES, LANES, Lanes};
pub(super) use tables::{MAX_RANKS, Tables};

use super::split::{BLOCK_BYTES, Block, BlockWork, Splitter};
use super::{Id, Pattern};

// SAFETY: a bucket is eight `u64`s with no padding, and any bits are a valid one.
unsafe impl bytemuck::Zeroable for tables::Bucket {}
// SAFETY: the same.
unsafe impl bytemuck::Pod for tables::Bucket {}

/// A run ends with the first block that takes it to this many words.
const RUN_WORDS: usize = 1024;
const RUN_CAPACITY: usize = RUN_WORDS + BLOCK_BYTES + AHEAD + 1;
/// Every sixth place of a block.
const INDENT_CUTS: u64 = 0x2082_0820_8208_2082;

/// An encoder with its caches, which writes ids of type `T`.
pub(super) struct Bpe<T> {
    short: ShortWords,
    misses: Misses<T>,
    starts: [usize; RUN_CAPACITY],
    passed_over: [(usize, usize); RUN_CAPACITY],
    absent: Vec<Absent>,
}

/// A word that is in no line.
struct Absent {
    key: Key,
    /// Its bytes in the text.
    word: Range<usize>,
    /// Where in the output its ids belong.
    place: usize,
    /// Its ids in [`Misses::learnt`].
    ids: Range<usize>,
}

/// What is needed for the words that are in no line.
struct Misses<T> {
    tables: Arc<Tables>,
    long: LongWords<T>,
    learnt: Vec<T>,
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
        let (long, learnt, merged, lanes) = Default::default();
        let misses = Misses { tables, long, learnt, merged, lanes };
        Box::new(Self {
            short: ShortWords::new(),
            misses,
            starts: [0; _],
            passed_over: [(0, 0); _],
            absent: Vec::new(),
        })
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
        let (tables, mut count) = (&self.misses.tables, 0);
        let indent_cuts =
            if tables.joinable(b' ', b' ') || !tables.whole_words.is_empty() { 0 } else { INDENT_CUTS };
        loop {
            let ended = loop {
                let Some(block) = splitter.next_block() else { break true };
                let starts = block.starts | block.blanks & indent_cuts | self.free_cuts(text, &block);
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
        self.copy_cached(text, words, ids);
        self.misses.learn(text, &mut self.absent, self.short.lines());
        let (learnt, mut end) = (&self.misses.learnt, ids.len());
        let mut shift = learnt.len();
        ids.resize(end + shift, T::default());
        for Absent { place, ids: range, .. } in self.absent.drain(..).rev() {
            ids.copy_within(place..end, place + shift);
            shift -= range.len();
            ids[place + shift..][..range.len()].copy_from_slice(&learnt[range]);
            end = place;
        }
    }

    /// Appends the ids of the words that are in a line, and lists the others.
    #[inline(always)]
    fn copy_cached(&mut self, text: &[u8], words: usize, ids: &mut Vec<T>) {
        // Empty words follow the last, so that looking ahead needs no test.
        let end = self.starts[words];
        self.starts[words + 1..][..AHEAD].fill(end);
        let (keys, starts) = (Keys::new(text), &self.starts[..=words + AHEAD]);
        // SAFETY: the starts are the splitter's, in order, and an entry holds the ids that its word was merged into.
        #[allow(unsafe_code)]
        let count =
            unsafe { lookup::copy_cached(&keys, starts, self.short.lines(), ids, &mut self.passed_over) };
        self.absent.extend(self.passed_over[..count].iter().map(|&(index, place)| {
            let word = starts[index]..starts[index + 1];
            Absent { key: keys.of(word.start, word.end), word, place, ids: 0..0 }
        }));
    }
}

impl<T: Id> Misses<T> {
    /// Finds or merges the ids of each word, and remembers them.
    #[inline(always)]
    fn learn(&mut self, text: &[u8], absent: &mut [Absent], lines: &mut Lines) {
        self.learnt.clear();
        let (mut group, mut count) = ([0; LANES], 0);
        for index in 0..absent.len() {
            let (key, word, start) =
                (absent[index].key, &text[absent[index].word.clone()], self.learnt.len());
            // Shorter words have too few bytes to overflow a line, so they are never among the long ones.
            let may_be_long = word.len() * size_of::<T>() >= size_of::<Packed>();
            if let [first, packed, ..] = &lines[cache::line_of(key)]
                && *first == key
            {
                self.learnt.extend_from_slice(cache::unpack(packed));
            } else if may_be_long && let Some(known) = self.long.get(word) {
                self.learnt.extend_from_slice(known);
            } else if word.len() <= LANE_BYTES && self.tables.merges_plainly(word) {
                group[count] = index;
                count += 1;
            } else {
                self.merge(word);
                self.learnt.extend(self.merged.iter().map(|&id| T::narrow(id)));
                remember(lines, &mut self.long, key, word, &self.learnt[start..]);
            }
            absent[index].ids = start..self.learnt.len();
            if count == LANES || index + 1 == absent.len() {
                self.merge_group(text, absent, &group[..std::mem::take(&mut count)], lines);
            }
        }
    }

    /// Merges the words at these indices of `absent` side by side.
    #[inline(always)]
    fn merge_group(&mut self, text: &[u8], absent: &mut [Absent], group: &[usize], lines: &mut Lines) {
        let Self { tables, long, learnt, lanes, .. } = self;
        lanes.merge(tables, group.iter().map(|&index| &text[absent[index].word.clone()]));
        for (lane, &index) in group.iter().enumerate() {
            let (Absent { key, word, ids, .. }, start) = (&mut absent[index], learnt.len());
            learnt.extend(lanes.symbols(lane).map(|symbol| T::narrow(tables.id(symbol))));
            remember(lines, long, *key, &text[word.clone()], &learnt[start..]);
            *ids = start..learnt.len();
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
fn remember<T: Id>(lines: &mut Lines, long: &mut LongWords<T>, key: Key, word: &[u8], ids: &[T]) {
    let line = &mut lines[cache::line_of(key)];
    match cache::pack(ids).filter(|_| word.len() < KEY_BYTES) {
        Some(packed) => *line = [key, packed, line[0], line[1]],
        None => long.insert(word, ids.iter().copied()),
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
