//! Remembers the ids of words, so that nearly all words skip their model. Each worker has one.
//!
//! Why it is fast:
//!
//! - Words come as bit masks, a bit for each byte that starts one.
//! - A word's cache line is prefetched some words before its turn ([`lookup`]). Its ids are copied out as 16 bytes,
//!   so that no branch depends on how many there are.
//! - Words go in runs. The misses of a run go to the model in groups, so that it can overlap their look-ups,
//!   and their ids are put in afterwards.

mod lines;
mod lookup;

use std::ops::Range;

pub(super) use lines::LongWords;
use lines::{KEY_BYTES, Key, Lines, Packed, ShortWords};
use lookup::{AHEAD, Keys};

use super::Id;
use super::split::BLOCK_BYTES;

/// The most words that a model is given at once.
pub(super) const GROUP_WORDS: usize = 16;
/// A run ends with the first block that takes it to this many words.
const RUN_WORDS: usize = 1024;
const RUN_CAPACITY: usize = RUN_WORDS + BLOCK_BYTES + AHEAD + 1;

/// What gives a word its ids. They may be none or many, and must depend on the word's bytes alone.
pub(super) trait WordModel<T> {
    /// Appends the ids of `word`.
    fn encode(&mut self, word: &[u8], ids: &mut Vec<T>);

    /// The same for up to [`GROUP_WORDS`] words, in order. `ends` gets the length of `ids` after each.
    #[inline(always)]
    fn encode_group(&mut self, words: &[&[u8]], ids: &mut Vec<T>, ends: &mut [usize]) {
        for (word, end) in words.iter().zip(ends) {
            self.encode(word, ids);
            *end = ids.len();
        }
    }
}

/// The words that one model has encoded, with ids of type `T`.
pub(super) struct WordCache<T> {
    short: ShortWords,
    misses: Misses<T>,
    starts: [usize; RUN_CAPACITY],
    passed_over: [(usize, usize); RUN_CAPACITY],
}

/// The words of a run that are in no line.
#[derive(Default)]
struct Misses<T> {
    absent: Vec<Absent>,
    learnt: Vec<T>,
    long: LongWords<T>,
}

struct Absent {
    key: Key,
    /// Its bytes in the text.
    word: Range<usize>,
    /// Where in the output its ids belong.
    place: usize,
    /// Its ids in [`Misses::learnt`].
    ids: Range<usize>,
}

impl<T: Id> WordCache<T> {
    pub fn new() -> Box<Self> {
        let (short, misses) = (ShortWords::new(), Misses::default());
        Box::new(Self { short, misses, starts: [0; _], passed_over: [(0, 0); _] })
    }

    /// Appends the ids of `text` from its first word on. A block is an offset, and a mask whose bit i is set if a
    /// word starts at that offset plus i. The starts must rise, and lie inside the text.
    #[inline(always)]
    pub fn encode(
        &mut self,
        text: &[u8],
        mut blocks: impl Iterator<Item = (usize, u64)>,
        model: &mut impl WordModel<T>,
        ids: &mut Vec<T>,
    ) {
        let mut count = 0;
        loop {
            let ended = loop {
                let Some((offset, starts)) = blocks.next() else { break true };
                count += unpack(starts, offset, &mut self.starts[count..]);
                if count >= RUN_WORDS {
                    break false;
                }
            };
            if ended {
                self.starts[count] = text.len();
                count += 1;
            }
            self.copy_cached(text, count - 1, ids);
            self.misses.learn(text, model, self.short.lines());
            self.misses.put_in(ids);
            if ended {
                return;
            }
            // The last start ended the run's last word, and begins the next run's first.
            self.starts[0] = self.starts[count - 1];
            count = 1;
        }
    }

    /// Appends the ids of those of the first `words` words that are in a line, and lists the others.
    #[inline(always)]
    fn copy_cached(&mut self, text: &[u8], words: usize, ids: &mut Vec<T>) {
        // Empty words follow the last, so that looking ahead needs no test.
        let end = self.starts[words];
        self.starts[words + 1..][..AHEAD].fill(end);
        let (keys, starts) = (Keys::new(text), &self.starts[..=words + AHEAD]);
        let count = lookup::copy_cached(&keys, starts, self.short.lines(), ids, &mut self.passed_over);
        self.misses.absent.extend(self.passed_over[..count].iter().map(|&(index, place)| {
            let word = starts[index]..starts[index + 1];
            Absent { key: keys.of(word.start, word.end), word, place, ids: 0..0 }
        }));
    }
}

impl<T: Id> Misses<T> {
    /// Finds the ids of each word, or asks `model` and remembers them.
    #[inline(always)]
    fn learn(&mut self, text: &[u8], model: &mut impl WordModel<T>, lines: &mut Lines) {
        let Self { absent, learnt, long } = self;
        learnt.clear();
        let (mut group, mut words, mut count) = ([0; GROUP_WORDS], [&text[..0]; GROUP_WORDS], 0);
        for index in 0..absent.len() {
            let (key, word, start) = (absent[index].key, &text[absent[index].word.clone()], learnt.len());
            // Shorter words hardly ever have enough ids to overflow a line.
            let may_be_long = (word.len() + 1) * size_of::<T>() >= size_of::<Packed>();
            if let [first, packed, ..] = &lines[lines::line_of(key)]
                && *first == key
            {
                learnt.extend_from_slice(lines::unpack(packed));
            } else if may_be_long && let Some(known) = long.get(word) {
                learnt.extend_from_slice(known);
            } else {
                (group[count], words[count]) = (index, word);
                count += 1;
            }
            absent[index].ids = start..learnt.len();
            if count == GROUP_WORDS || count > 0 && index + 1 == absent.len() {
                let (mut start, mut ends) = (learnt.len(), [0; GROUP_WORDS]);
                model.encode_group(&words[..count], learnt, &mut ends[..count]);
                for ((&index, word), end) in group[..std::mem::take(&mut count)].iter().zip(words).zip(ends) {
                    remember(lines, long, absent[index].key, word, &learnt[start..end]);
                    (absent[index].ids, start) = (start..end, end);
                }
            }
        }
    }

    /// Puts the ids that were learnt in their places among `ids`.
    #[inline(always)]
    fn put_in(&mut self, ids: &mut Vec<T>) {
        let (mut shift, mut end) = (self.learnt.len(), ids.len());
        ids.resize(end + shift, T::default());
        for Absent { place, ids: range, .. } in self.absent.drain(..).rev() {
            ids.copy_within(place..end, place + shift);
            shift -= range.len();
            ids[place + shift..][..range.len()].copy_from_slice(&self.learnt[range]);
            end = place;
        }
    }
}

#[inline(always)]
fn remember<T: Id>(lines: &mut Lines, long: &mut LongWords<T>, key: Key, word: &[u8], ids: &[T]) {
    let line = &mut lines[lines::line_of(key)];
    match lines::pack(ids).filter(|_| word.len() < KEY_BYTES) {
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
