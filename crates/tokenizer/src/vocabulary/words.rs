//! The distinct words of a text, with 64-bit counts. Each worker fills a [`WordCounts`], and together
//! they become [`Words`], which do not depend on who counted what.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// A longer word is cut into pieces. BPE would otherwise learn tokens of megabytes from it.
pub(super) const MAX_WORD_BYTES: usize = 4096;
/// Such pieces seldom repeat, so only so many are kept: those with the smallest hashes.
const MAX_PIECES: usize = 1024;

/// A word of up to 15 bytes, zeros, and its length in the last byte.
type Key = [u64; 2];
const KEY_BYTES: usize = size_of::<Key>();
/// For each length, the bits of a key that hold text.
const MASKS: [Key; KEY_BYTES] = {
    let (mut masks, mut length) = ([[0; 2]; KEY_BYTES], 0);
    while length < KEY_BYTES {
        let mask = (1_u128 << (8 * length)) - 1;
        masks[length] = [mask as u64, (mask >> 64) as u64];
        length += 1;
    }
    masks
};
/// Words are looked up in runs, so that the waits for memory overlap.
const RUN_WORDS: usize = 256;

/// How often a word occurs, and where first.
#[derive(Clone, Copy)]
struct Seen {
    count: u64,
    first: u64,
}

impl Seen {
    #[inline]
    fn add(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, first: self.first.min(other.first) };
    }
}

#[derive(Default)]
pub(super) struct WordCounts {
    hasher: RandomState,
    /// Short words that are not yet in the table, with their places.
    run: Vec<(Key, u64)>,
    short: HashTable<(Key, Seen)>,
    long: HashTable<(Range<usize>, Seen)>,
    long_text: String,
    pieces: BTreeMap<(u64, String), Seen>,
    overlong_bytes: u64,
    /// The place in the corpus of the next word. Only the order of places matters.
    pub place: u64,
}

impl WordCounts {
    /// Counts `word`, which is a slice of `text`.
    #[inline(always)]
    pub fn count(&mut self, text: &str, word: &str) {
        let first = self.place;
        self.place += 1;
        let Some(&[low, high]) = MASKS.get(word.len()) else {
            return self.count_long(word, Seen { count: 1, first });
        };
        // Copying 16 bytes and masking is several times as fast as a copy of unknown length.
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let bytes = text.as_bytes()[start..].first_chunk().copied().unwrap_or_else(|| padded(word));
        let bytes = u128::from_le_bytes(bytes);
        self.run.push(([bytes as u64 & low, (bytes >> 64) as u64 & high | (word.len() as u64) << 56], first));
        if self.run.len() == RUN_WORDS {
            self.flush();
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        let mut run = std::mem::take(&mut self.run);
        run.drain(..).for_each(|(key, first)| self.add_short(key, Seen { count: 1, first }));
        self.run = run;
    }

    #[inline(always)]
    fn add_short(&mut self, key: Key, seen: Seen) {
        let hash_of = |key: Key| self.hasher.hash_one(u128::from(key[0]) | u128::from(key[1]) << 64);
        let hash = hash_of(key);
        match self.short.find_mut(hash, |entry| (entry.0[0] ^ key[0]) | (entry.0[1] ^ key[1]) == 0) {
            Some(entry) => entry.1.add(seen),
            None => _ = self.short.insert_unique(hash, (key, seen), |entry| hash_of(entry.0)),
        }
    }

    #[inline(never)]
    fn count_long(&mut self, mut word: &str, seen: Seen) {
        if word.len() <= MAX_WORD_BYTES {
            return self.add_long(word, seen);
        }
        self.overlong_bytes += word.len() as u64;
        while !word.is_empty() {
            let piece;
            (piece, word) = word.split_at(word.floor_char_boundary(MAX_WORD_BYTES));
            self.add_piece((xxh3_64(piece.as_bytes()), piece.into()), Seen { count: 1, first: self.place });
            self.place += 1;
        }
    }

    fn add_long(&mut self, word: &str, seen: Seen) {
        let Self { hasher, long, long_text, .. } = self;
        let hash = hasher.hash_one(word.as_bytes());
        match long.find_mut(hash, |entry| &long_text.as_bytes()[entry.0.clone()] == word.as_bytes()) {
            Some(entry) => entry.1.add(seen),
            None => {
                let range = long_text.len()..long_text.len() + word.len();
                long_text.push_str(word);
                long.insert_unique(hash, (range, seen), |entry| {
                    hasher.hash_one(&long_text.as_bytes()[entry.0.clone()])
                });
            }
        }
    }

    /// A piece that is among the smallest of all is so in every table, so its count is exact.
    fn add_piece(&mut self, piece: (u64, String), seen: Seen) {
        self.pieces.entry(piece).and_modify(|known| known.add(seen)).or_insert(seen);
        if self.pieces.len() > MAX_PIECES {
            self.pieces.pop_last();
        }
    }

    pub fn held_bytes(&self) -> u64 {
        (self.short.allocation_size() + self.long.allocation_size() + self.long_text.len()) as u64
    }

    pub fn absorb(mut self, mut other: Self) -> Self {
        other.flush();
        other.short.into_iter().for_each(|(key, seen)| self.add_short(key, seen));
        other.long.into_iter().for_each(|(range, seen)| self.add_long(&other.long_text[range], seen));
        other.pieces.into_iter().for_each(|(piece, seen)| self.add_piece(piece, seen));
        self.overlong_bytes += other.overlong_bytes;
        self
    }

    pub fn into_words(mut self) -> Words {
        self.flush();
        let (mut text, mut list) = (self.long_text, Vec::from_iter(self.long));
        list.reserve_exact(self.short.len() + self.pieces.len());
        let mut push = |word: &str, seen| {
            list.push((text.len()..text.len() + word.len(), seen));
            text.push_str(word);
        };
        for (key, seen) in self.short {
            let bytes = key.map(u64::to_le_bytes);
            let bytes = bytes.as_flattened();
            let word =
                str::from_utf8(&bytes[..bytes[KEY_BYTES - 1].into()]).expect("keys are made from text");
            push(word, seen);
        }
        let mut kept_bytes = 0;
        for ((_, piece), seen) in self.pieces {
            kept_bytes += piece.len() as u64 * seen.count;
            push(&piece, seen);
        }
        list.sort_unstable_by_key(|entry| entry.1.first);
        let overlong_bytes = self.overlong_bytes;
        Words { text, list, overlong_bytes, left_out_bytes: overlong_bytes - kept_bytes }
    }
}

#[cold]
fn padded(word: &str) -> [u8; KEY_BYTES] {
    let mut bytes = [0; KEY_BYTES];
    bytes[..word.len()].copy_from_slice(word.as_bytes());
    bytes
}

/// Words and their counts, in the order of their first appearance. A piece of an overlong word may
/// also be listed as a word.
#[derive(Default)]
pub(super) struct Words {
    text: String,
    list: Vec<(Range<usize>, Seen)>,
    /// The text in words of over [`MAX_WORD_BYTES`].
    pub overlong_bytes: u64,
    /// The part of that text that is not listed.
    pub left_out_bytes: u64,
}

impl Words {
    #[cfg(test)]
    pub fn from_counts<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> Self {
        let mut table = WordCounts::default();
        (0..).zip(counts).for_each(|(first, (word, count))| table.add_long(word, Seen { count, first }));
        table.into_words()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.list.iter().map(|(range, seen)| (&self.text[range.clone()], seen.count))
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// The size of all distinct words together.
    pub fn size_bytes(&self) -> usize {
        self.text.len()
    }

    /// The characters that occur, in order.
    pub fn characters(&self) -> Vec<char> {
        let mut occurs = vec![false; char::MAX as usize + 1];
        self.text.chars().for_each(|character| occurs[character as usize] = true);
        ('\0'..=char::MAX).filter(|&character| occurs[character as usize]).collect()
    }
}
