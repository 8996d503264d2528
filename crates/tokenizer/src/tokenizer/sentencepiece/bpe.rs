//! SentencePiece's BPE: of all neighbours that spell a piece, the best-scored join, and the leftmost of equals.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use crate::TokenId;

const PAIR_BITS: u32 = 22;

/// An id, and a rank that orders pieces by score, the best first.
type Piece = (TokenId, u32);

pub struct Merges {
    /// Most pieces are short enough to be their own key, which saves a look-up a visit to memory.
    short: HashMap<[u64; 2], Piece>,
    long: HashMap<Box<str>, Piece>,
    /// A hashed set of the characters that stand side by side in some piece.
    neighbours: Vec<u64>,
}

impl Merges {
    pub fn new<'a>(pieces: impl Iterator<Item = (&'a str, TokenId, f32)>) -> Self {
        let mut neighbours = vec![0; 1 << (PAIR_BITS - 6)];
        let mut short =
            HashMap::with_capacity_and_hasher(pieces.size_hint().1.unwrap_or(0), Default::default());
        let mut long = HashMap::default();
        for (text, id, score) in pieces {
            for (first, second) in text.chars().zip(text.chars().skip(1)) {
                let bit = pair_bit(first, second);
                neighbours[bit / 64] |= 1 << (bit % 64);
            }
            // Adding zero makes the two zeros one, and a float's bits order as it does, but for the sign.
            let bits = (score + 0.0).to_bits();
            let piece = (id, if bits >> 31 == 1 { bits } else { !bits & !(1 << 31) });
            match short_key(text) {
                Some(key) => short.insert(key, piece),
                None => long.insert(text.into(), piece),
            };
        }
        Self { short, long, neighbours }
    }

    #[inline]
    fn piece(&self, text: &str) -> Option<Piece> {
        short_key(text).map_or_else(|| self.long.get(text), |key| self.short.get(&key)).copied()
    }

    pub fn id(&self, text: &str) -> Option<TokenId> {
        self.piece(text).map(|(id, _)| id)
    }

    /// Whether a piece may hold these two side by side. If not, text can be cut between them.
    #[inline]
    pub fn joinable(&self, first: char, second: char) -> bool {
        let bit = pair_bit(first, second);
        self.neighbours[bit / 64] >> (bit % 64) & 1 != 0
    }

    /// Calls `visit` with each run of `text` that no piece reaches out of.
    #[inline]
    pub fn for_each_word<'a>(&self, text: &'a str, mut visit: impl FnMut(&'a str)) {
        let mut characters = text.char_indices();
        let Some((mut from, mut before)) = characters.next() else { return };
        for (at, after) in characters {
            if !self.joinable(std::mem::replace(&mut before, after), after) {
                visit(&text[std::mem::replace(&mut from, at)..at]);
            }
        }
        visit(&text[from..]);
    }

    /// Calls `visit` with the text of each token of `word`, and its id unless it is unknown.
    pub fn merge<'a>(&self, word: &'a str, mut visit: impl FnMut(&'a str, Option<TokenId>)) {
        // A symbol's length in bytes, at its first byte, and where it starts, at its last.
        let (mut lengths, mut starts) = (vec![0_u32; word.len()], vec![0_u32; word.len()]);
        for (at, character) in word.char_indices() {
            lengths[at] = character.len_utf8() as u32;
            starts[at + character.len_utf8() - 1] = at as u32;
        }
        let pair_end = |lengths: &[u32], left: usize| {
            let right = left + lengths[left] as usize;
            lengths.get(right).filter(|_| right > left).map(|&length| right + length as usize)
        };
        let candidate = |lengths: &[u32], left: usize| {
            let end = pair_end(lengths, left)?;
            Some(Reverse((self.piece(&word[left..end])?.1, left as u32, end as u32)))
        };
        let mut heap: BinaryHeap<_> =
            word.char_indices().filter_map(|(at, _)| candidate(&lengths, at)).collect();
        while let Some(Reverse((_, left, end))) = heap.pop() {
            let (left, end) = (left as usize, end as usize);
            if pair_end(&lengths, left) != Some(end) {
                continue;
            }
            let right = left + lengths[left] as usize;
            (lengths[left], lengths[right], starts[end - 1]) = ((end - left) as u32, 0, left as u32);
            heap.extend(candidate(&lengths, left));
            heap.extend(left.checked_sub(1).and_then(|last| candidate(&lengths, starts[last] as usize)));
        }
        let mut at = 0;
        while let Some(&length) = lengths.get(at) {
            let text = &word[at..at + length as usize];
            visit(text, self.id(text));
            at += length as usize;
        }
    }
}

/// Up to 15 bytes, after their count.
#[inline]
fn short_key(text: &str) -> Option<[u64; 2]> {
    let packed = || text.bytes().fold(text.len() as u128, |key, byte| key << 8 | u128::from(byte));
    (text.len() < 16).then(packed).map(|key| [key as u64, (key >> 64) as u64])
}

#[inline]
fn pair_bit(first: char, second: char) -> usize {
    ((u64::from(first) << 32 | u64::from(second)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - PAIR_BITS))
        as usize
}
