//! A byte-level vocabulary's merges, as flat tables. The build script makes those that are built in.
//!
//! Merging works on *symbols*: a byte is its own value, and the token that a merge makes is 256 plus
//! the merge's rank. So one number both names a token and orders it, whatever ids a vocabulary uses.

use std::borrow::Cow;
use std::collections::HashMap;

use super::merge::merge;

/// An entry of the pair table is the left, the right and the merged symbol, in this many bits each.
const SYMBOL_BITS: u32 = 21;
const VACANT: u64 = u64::MAX;
/// Stands for the merged symbol of two that do not merge. It ranks after every other.
pub const NO_MERGE: u32 = (1 << SYMBOL_BITS) - 1;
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

pub struct Tables {
    /// The id of each symbol.
    pub ids: Cow<'static, [u32]>,
    /// The merged symbol of two single bytes, which makes the first round of merging a plain look-up.
    pub byte_pairs: Cow<'static, [u32]>,
    pub pairs: Cow<'static, [u64]>,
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
        rank_of: impl Fn(u32, u32, u32) -> Option<u32>,
    ) -> Self {
        let mut tables = Self {
            ids: vec![NO_ID; 256 + ranks].into(),
            byte_pairs: vec![NO_MERGE; 1 << 16].into(),
            pairs: vec![VACANT; (tokens.len() * 2 + 2).next_power_of_two()].into(),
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
        let mut symbols = Vec::new();
        for &(id, token) in longer {
            symbols.clear();
            merge(&tables, token, &mut symbols);
            let rank = match symbols[..] {
                [left, right] => rank_of(id, tables.id(left), tables.id(right)),
                _ => None,
            };
            match rank {
                Some(rank) => tables.add(token, id, pair_key(symbols[0], symbols[1]), 256 + rank),
                None if whole_words => _ = tables.whole_words.insert(token.into(), id),
                None => {}
            }
        }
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
        let mut slot = home_slot(key, pairs.len());
        while pairs[slot] != VACANT {
            slot = (slot + 1) % pairs.len();
        }
        pairs[slot] = key << SYMBOL_BITS | u64::from(symbol);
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
        self.ids[symbol as usize]
    }

    pub fn lacks(&self, byte: u8) -> bool {
        self.id(byte.into()) == NO_ID
    }

    #[inline(always)]
    pub fn merged_bytes(&self, first: u8, second: u8) -> u32 {
        self.byte_pairs[byte_pair(first, second)]
    }

    /// The symbol that `left` and `right` merge into, or [`NO_MERGE`].
    #[inline(always)]
    pub fn merged(&self, left: u32, right: u32) -> u32 {
        let key = pair_key(left, right);
        let mut slot = home_slot(key, self.pairs.len());
        loop {
            let entry = self.pairs[slot];
            if entry >> SYMBOL_BITS == key || entry == VACANT {
                return entry as u32 & NO_MERGE;
            }
            slot = (slot + 1) & (self.pairs.len() - 1);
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
fn pair_key(left: u32, right: u32) -> u64 {
    u64::from(left) << SYMBOL_BITS | u64::from(right)
}

/// Where linear probing for `key` starts, in a table whose size is a power of two.
#[inline(always)]
fn home_slot(key: u64, slots: usize) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize & (slots - 1)
}
