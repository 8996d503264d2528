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
use lines::{KEY_BYTES, Key, Lines, ShortWords};
use lookup::AHEAD;

use super::Id;
use super::split::BLOCK_BYTES;

/// The most words that a model is given at once.
pub(super) const GROUP_WORDS: usize = 16;
/// A run ends with the first block that takes it to this many words.
const RUN_WORDS: usize = 1024;
const RUN_CAPACITY: usize = RUN_WORDS + BLOCK_BYTES + AHEAD + 1;
const TOO_LONG: &str = "a run of words is shorter than 2 GiB";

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
    starts: [u32; RUN_CAPACITY],
    passed_over: [(usize, usize); RUN_CAPACITY],
    /// A text's last run with zeros after it, so that each of its words can be read as a whole key.
    padded: Vec<u8>,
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
        Box::new(Self { short, misses, starts: [0; _], passed_over: [(0, 0); _], padded: Vec::new() })
    }

    /// Appends the ids of `text`, which is UTF-8, from its first word on. A block is an offset, and a mask whose bit i
    /// is set if a word starts at that offset plus i. The starts must rise, and lie inside the text.
    #[inline(always)]
    pub fn encode(
        &mut self,
        text: &[u8],
        blocks: impl Iterator<Item = (usize, u64)>,
        model: &mut impl WordModel<T>,
        ids: &mut Vec<T>,
    ) {
        // A run's starts are counted from `origin`.
        let (mut count, mut origin) = (0, 0);
        let near =
            |distance: usize| u32::try_from(distance).ok().filter(|&near| near < 1 << 31).expect(TOO_LONG);
        for (offset, starts) in blocks {
            count += unpack(starts, near(offset - origin), &mut self.starts[count..]);
            if count >= RUN_WORDS {
                self.encode_run(&text[origin..], count - 1, model, ids);
                // The last start ended the run's last word, and begins the next run's first.
                self.starts[0] = self.starts[count - 1] - near(offset - origin);
                (count, origin) = (1, offset);
            }
        }
        self.starts[count] = near(text.len() - origin);
        self.encode_run(&text[origin..], count, model, ids);
    }

    /// Encodes the words between the first `words + 1` starts.
    #[inline(never)]
    fn encode_run(&mut self, text: &[u8], words: usize, model: &mut impl WordModel<T>, ids: &mut Vec<T>) {
        let Self { short, misses, starts, passed_over, padded } = self;
        // Empty words follow the last, so that looking ahead needs no test.
        let last = starts[words];
        starts[words + 1..][..AHEAD].fill(last);
        let starts = &starts[..=words + AHEAD];
        let end = starts.iter().fold(0, |end, &start| end.max(start)) as usize;
        let readable = text.get(..end + KEY_BYTES).unwrap_or_else(|| {
            padded.clear();
            padded.extend_from_slice(&text[..end]);
            padded.extend([0; KEY_BYTES]);
            padded
        });
        // SAFETY: `readable` goes on for a key's length after the greatest start.
        #[allow(unsafe_code)]
        let count = unsafe { lookup::copy_cached(readable, starts, short.lines(), ids, passed_over) };
        if count > 0 {
            misses.absent.extend(passed_over[..count].iter().map(|&(index, place)| {
                let word = starts[index] as usize..starts[index + 1] as usize;
                let bytes = readable[word.start..].first_chunk().copied().unwrap_or_default();
                Absent { key: lines::key_of(bytes, word.len()), word, place, ids: 0..0 }
            }));
            misses.learn(text, model, short.lines());
            misses.put_in(ids);
        }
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
            if let [first, packed, ..] = &lines[lines::line_of(key)]
                && *first == key
            {
                learnt.extend_from_slice(lines::unpack(packed));
            } else if let Some(known) = long.get(word) {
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

/// The places of the set bits of each byte, and then zeros.
const PLACES: [[u8; 8]; 256] = {
    let (mut places, mut byte) = ([[0; 8]; 256], 0);
    while byte < 256 {
        let (mut bits, mut count) = (byte as u8, 0);
        while bits != 0 {
            places[byte][count] = bits.trailing_zeros() as u8;
            (bits, count) = (bits & (bits - 1), count + 1);
        }
        byte += 1;
    }
    places
};

/// Writes `offset` plus the place of each set bit, and returns how many there are. It writes eight for each byte,
/// past the count, because a loop over the bits would mispredict once a block.
#[inline(always)]
fn unpack(bits: u64, offset: u32, places: &mut [u32]) -> usize {
    let (places, mut count) = (&mut places[..BLOCK_BYTES], 0);
    for (first, byte) in (0..8).map(|index| offset + 8 * index).zip(bits.to_le_bytes()) {
        places[count..][..8]
            .copy_from_slice(&PLACES[usize::from(byte)].map(|place| first + u32::from(place)));
        count += byte.count_ones() as usize;
    }
    count
}
