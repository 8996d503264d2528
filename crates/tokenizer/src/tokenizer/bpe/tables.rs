//! A byte-level vocabulary's merges, as flat tables. The build script makes those that are built in.
//!
//! Merging works on *symbols*: a byte is its own value, and the token that a merge makes is 256 plus
//! the merge's rank. So one number both names a token and orders it, whatever ids a vocabulary uses.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::prefetch::prefetch;

use super::merge::{LANE_BYTES, LANES, Lanes, merge};

/// An entry of the pair table is the left, the right and the merged symbol, in this many bits each.
const SYMBOL_BITS: u32 = 21;
const VACANT: u64 = u64::MAX;
/// Stands for the merged symbol of two that do not merge. It ranks after every other.
pub const NO_MERGE: u32 = (1 << SYMBOL_BITS) - 1;
/// The key of no pair.
pub const NO_PAIR: u64 = (NO_MERGE as u64) << SYMBOL_BITS;
pub const MAX_RANKS: usize = NO_MERGE as usize - 256;
/// The id of a byte that the vocabulary lacks.
const NO_ID: u32 = u32::MAX;
const SPAN_BITS: u32 = 21;

/// Which of the eight bytes around a place a token covers, if it has 1, 2 or more on either side.
const SPAN_SHAPES: [u64; 9] = {
    let mut shapes = [0; 9];
    let mut shape = 0;
    while shape < 9 {
        let (before, after) = (shape / 3 + 1, shape % 3 + 1);
        shapes[shape] = ((1 << (8 * (before + after))) - 1) << (8 * (4 - before));
        shape += 1;
    }
    shapes
};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Bucket(pub [u64; 8]);

pub struct Tables {
    /// The id of each symbol. With `first_merged_id`, only those of the bytes are needed.
    pub ids: Cow<'static, [u32]>,
    /// In most vocabularies a merged token's id is its rank plus this, which saves a cache miss.
    pub first_merged_id: Option<u32>,
    /// The merged symbol of two single bytes, which makes the first round of merging a plain look-up.
    pub byte_pairs: Cow<'static, [u32]>,
    /// A hash table whose buckets are cache lines. One that is full runs over into the next.
    pub pairs: Cow<'static, [Bucket]>,
    /// For two bytes, one bit for each of [`SPAN_SHAPES`] in which some token holds them side by side.
    pub shapes: Cow<'static, [u16]>,
    /// A hashed set of the bytes that tokens have around the start of a character outside ASCII.
    pub spans: Cow<'static, [u64]>,
    /// Tokens that no merge makes, but that a whole word becomes.
    pub whole_words: HashMap<Box<[u8]>, u32>,
    /// Whether some bytes have no token. They are dropped, and their neighbours meet.
    pub lacks_bytes: bool,
}

impl Tables {
    /// `rank_of(id, left, right)` is the rank, under `ranks`, of the merge that makes `id` of these two.
    /// With `whole_words`, a word that is a token needs no merge to become it.
    ///
    /// Merges inside a token do not depend on what stands around it, so every occurrence is made from
    /// the same two. Merging each token with the shorter ones finds them, and no other pair is kept.
    pub fn build(
        mut tokens: Vec<(u32, &[u8])>,
        ranks: usize,
        whole_words: bool,
        mut rank_of: impl FnMut(u32, u32, u32) -> Option<u32>,
    ) -> Self {
        let mut tables = Self {
            ids: vec![NO_ID; 256 + ranks].into(),
            first_merged_id: None,
            byte_pairs: vec![NO_MERGE; 1 << 16].into(),
            pairs: vec![Bucket([VACANT; 8]); (tokens.len() / 4 + 1).next_power_of_two()].into(),
            shapes: vec![0; 1 << 16].into(),
            spans: vec![0; 1 << (SPAN_BITS - 6)].into(),
            whole_words: HashMap::new(),
            lacks_bytes: false,
        };
        tokens.retain(|(_, token)| !token.is_empty());
        tokens.sort_by_key(|(_, token)| token.len());
        let (bytes, longer) = tokens.split_at(tokens.partition_point(|(_, token)| token.len() == 1));
        bytes.iter().for_each(|&(id, token)| tables.ids.to_mut()[usize::from(token[0])] = id);
        for lacking in 0..=255 {
            if tables.lacks(lacking) {
                tables.lacks_bytes = true;
                (0..=255).for_each(|other| tables.add_spans(&[other, lacking, other]));
            }
        }
        // Tokens of one length do not depend on each other.
        let (mut lanes, mut symbols) = (Lanes::default(), Vec::new());
        for group in
            longer.chunk_by(|one, next| one.1.len() == next.1.len()).flat_map(|same| same.chunks(LANES))
        {
            let is_short = group[0].1.len() <= LANE_BYTES;
            lanes.merge(&tables, group.iter().map(|&(_, token)| token).filter(|_| is_short));
            for (lane, &(id, token)) in group.iter().enumerate() {
                symbols.clear();
                match is_short {
                    true => symbols.extend(lanes.symbols(lane)),
                    false => merge(&tables, token, &mut symbols),
                }
                let halves = <[u32; 2]>::try_from(&symbols[..]).ok();
                let rank = halves.and_then(|[left, right]| rank_of(id, tables.id(left), tables.id(right)));
                match halves.zip(rank) {
                    Some(([left, right], rank)) => tables.add(token, id, pair_key(left, right), 256 + rank),
                    None if whole_words => _ = tables.whole_words.insert(token.into(), id),
                    None => {}
                }
            }
        }
        let mut shifts = (0..)
            .zip(&tables.ids[256..])
            .filter(|(_, id)| **id != NO_ID)
            .map(|(rank, id)| id.wrapping_sub(rank));
        tables.first_merged_id = shifts.next().filter(|&first| shifts.all(|shift| shift == first));
        tables
    }

    /// The tables of a tiktoken vocabulary, where a token's id is also its rank.
    pub fn ranked(tokens: Vec<(u32, &[u8])>) -> Self {
        let ranks = tokens.iter().map(|&(id, _)| id as usize + 1).max().unwrap_or(0);
        Self::build(tokens, ranks, true, |id, _, _| Some(id))
    }

    fn add(&mut self, token: &[u8], id: u32, key: u64, symbol: u32) {
        self.ids.to_mut()[symbol as usize] = id;
        if let [first, second] = *token {
            self.byte_pairs.to_mut()[byte_pair(first, second)] = symbol;
        }
        let pairs = self.pairs.to_mut();
        let home = home_bucket(key, pairs.len());
        let (before, after) = pairs.split_at_mut(home);
        if let Some(slot) =
            after.iter_mut().chain(before).flat_map(|bucket| &mut bucket.0).find(|slot| **slot == VACANT)
        {
            *slot = key << SYMBOL_BITS | u64::from(symbol);
        }
        self.add_spans(token);
    }

    fn add_spans(&mut self, token: &[u8]) {
        // Where bytes are dropped, the text shows only a token's nearest two for certain.
        let reach = if self.lacks_bytes { 1 } else { 3 };
        for at in 1..token.len() {
            let shape = (at.min(reach) - 1) * 3 + (token.len() - at).min(reach) - 1;
            self.shapes.to_mut()[byte_pair(token[at - 1], token[at])] |= 1 << shape;
            if token[at] >= 0xC0 {
                let bit = span_bit(around(token, at), shape);
                self.spans.to_mut()[bit / 64] |= 1 << (bit % 64);
            }
        }
    }

    #[inline(always)]
    pub fn id(&self, symbol: u32) -> u32 {
        let by_rank =
            self.first_merged_id.zip(symbol.checked_sub(256)).map(|(first, rank)| first.wrapping_add(rank));
        // Both are worked out, since which one applies cannot be predicted.
        let listed = self.ids[if by_rank.is_some() { 0 } else { symbol as usize }];
        by_rank.unwrap_or(listed)
    }

    pub fn lacks(&self, byte: u8) -> bool {
        self.id(byte.into()) == NO_ID
    }

    /// Whether merging its bytes, all of them, is what gives `word` its tokens.
    #[inline(always)]
    pub fn merges_plainly(&self, word: &[u8]) -> bool {
        !(self.lacks_bytes && word.iter().any(|&byte| self.lacks(byte))
            || self.whole_words.contains_key(word))
    }

    #[inline(always)]
    pub fn merged_bytes(&self, first: u8, second: u8) -> u32 {
        self.byte_pairs[byte_pair(first, second)]
    }

    #[inline(always)]
    pub fn prefetch(&self, key: u64) {
        prefetch(self.pairs.as_ptr().wrapping_add(home_bucket(key, self.pairs.len())));
    }

    /// The symbol that the pair with this key merges into, or [`NO_MERGE`].
    #[inline(always)]
    pub fn merged(&self, key: u64) -> u32 {
        let mut at = home_bucket(key, self.pairs.len());
        loop {
            // No branch depends on whether the pair is there, so that two look-ups can overlap.
            let Bucket(entries) = &self.pairs[at];
            let found = entries
                .iter()
                .fold(0, |found, &entry| found | if entry >> SYMBOL_BITS == key { !entry } else { 0 });
            if entries[7] == VACANT || found != 0 {
                return !found as u32 & NO_MERGE;
            }
            at = (at + 1) & (self.pairs.len() - 1);
        }
    }

    /// Whether any merge could join these two bytes. If not, a word may be cut between them.
    #[inline(always)]
    pub fn joinable(&self, first: u8, second: u8) -> bool {
        self.shapes[byte_pair(first, second)] != 0
    }

    /// The same, and more exactly, for the place `at` where a character outside ASCII starts.
    #[inline(always)]
    pub fn spanned(&self, text: &[u8], at: usize) -> bool {
        let window = around(text, at);
        let (mut shapes, mut found) = (self.shapes[usize::from((window >> 24) as u16)], 0);
        while shapes != 0 {
            let bit = span_bit(window, shapes.trailing_zeros() as usize);
            found |= self.spans[bit / 64] >> (bit % 64);
            shapes &= shapes - 1;
        }
        found & 1 != 0
    }
}

/// The four bytes before `at` and the four from it on, with zeros past either end.
#[inline(always)]
fn around(text: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(match text.get(at.wrapping_sub(4)..).and_then(<[u8]>::first_chunk) {
        Some(bytes) => *bytes,
        None => std::array::from_fn(|index| *text.get((at + index).wrapping_sub(4)).unwrap_or(&0)),
    })
}

#[inline(always)]
fn span_bit(window: u64, shape: usize) -> usize {
    ((window & SPAN_SHAPES[shape]).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SPAN_BITS)) as usize
}

#[inline(always)]
fn byte_pair(first: u8, second: u8) -> usize {
    usize::from(first) | usize::from(second) << 8
}

#[inline(always)]
pub fn pair_key(left: u32, right: u32) -> u64 {
    u64::from(left) << SYMBOL_BITS | u64::from(right)
}

/// Where the search for `key` starts, in a table whose size is a power of two.
#[inline(always)]
fn home_bucket(key: u64, buckets: usize) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize & (buckets - 1)
}
