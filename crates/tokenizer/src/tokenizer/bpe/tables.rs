//! A byte-level vocabulary's merges, as flat tables. The build script makes those that are built in.
//!
//! Merging works on *symbols*: a byte is its own value, and the token that a merge makes is 256 plus
//! the merge's rank. So one number both names a token and orders it, whatever ids a vocabulary uses.

use std::borrow::Cow;
use std::collections::HashMap;

use super::TokenBytes;
use super::merge::{LANE_BYTES, LANES, Lanes, merge};
use crate::prefetch::prefetch;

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
/// How many merges before its turn a bucket is asked for.
const INSERTS_AHEAD: usize = 16;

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
    /// Whether some bytes have no token. They are dropped, and their neighbours meet.
    pub lacks_bytes: bool,
}

impl Tables {
    /// With no merge yet, and room for `pairs` that make `ranks` tokens. `tokens` need only hold the single bytes.
    fn empty<'a>(tokens: impl Iterator<Item = (u32, &'a [u8])>, ranks: usize, pairs: usize) -> Self {
        let mut ids = vec![NO_ID; 256 + ranks];
        tokens.filter(|(_, token)| token.len() == 1).for_each(|(id, byte)| ids[usize::from(byte[0])] = id);
        Self {
            lacks_bytes: ids[..256].contains(&NO_ID),
            ids: ids.into(),
            first_merged_id: None,
            byte_pairs: vec![NO_MERGE; 1 << 16].into(),
            pairs: vec![Bucket([VACANT; 8]); pairs / 3 + 1].into(),
        }
    }

    /// The tables of a list of merges, each the ids of the left, the right and the merged token.
    ///
    /// Merges inside a token do not depend on what stands around it, so every occurrence is made from the same
    /// two, and of several merges that make one token no other ever comes up. If those stand together in the list,
    /// as they nearly always do, it does not matter which it is.
    pub fn of_merges(tokens: &TokenBytes, merges: &[[u32; 3]]) -> Self {
        let made = || merges.chunk_by(|one, next| one[2] == next[2]).map(|same| same[0][2]);
        let mut tables = Self::empty(tokens.iter(), made().count(), merges.len());
        let mut symbols = vec![NO_MERGE; tokens.count() as usize];
        for (byte, &id) in (0..256).zip(&*tables.ids).filter(|(_, id)| **id != NO_ID) {
            symbols[id as usize] = byte;
        }
        for (symbol, id) in (256..).zip(made()) {
            if std::mem::replace(&mut symbols[id as usize], symbol) != NO_MERGE {
                // Of a merge that is listed twice, `tokenizers` too keeps the later rank.
                let ranks: HashMap<_, _> =
                    merges.iter().map(|&[left, right, _]| (left, right)).zip(0..).collect();
                return Self::by_trial(tokens, merges.len(), |_, left, right| {
                    ranks.get(&(left, right)).copied()
                })
                .0;
            }
        }
        let symbols_of = |merge: &[u32; 3]| merge.map(|id| symbols[id as usize]);
        for (index, merge) in merges.iter().enumerate() {
            if let Some([left, right, _]) = merges.get(index + INSERTS_AHEAD).map(symbols_of) {
                tables.prefetch(pair_key(left, right));
            }
            if let [left @ ..NO_MERGE, right @ ..NO_MERGE, merged] = symbols_of(merge) {
                tables.add(left, right, merged, merge[2]);
            }
        }
        tables.finished()
    }

    /// The tables of a tiktoken vocabulary, where a token's id is also its rank, and the tokens that no merge makes.
    pub fn of_ranks(tokens: &TokenBytes) -> (Self, Vec<u32>) {
        Self::by_trial(tokens, tokens.count() as usize, |id, _, _| Some(id))
    }

    /// Finds the two that each token is made from, by merging it with the shorter ones.
    /// `rank_of(id, left, right)` is the rank, under `ranks`, of the merge that makes `id` of these two.
    fn by_trial(
        tokens: &TokenBytes,
        ranks: usize,
        rank_of: impl Fn(u32, u32, u32) -> Option<u32>,
    ) -> (Self, Vec<u32>) {
        let mut longer: Vec<_> = tokens.iter().filter(|(_, token)| token.len() > 1).collect();
        longer.sort_by_key(|(_, token)| token.len());
        let mut tables = Self::empty(tokens.iter(), ranks, longer.len());
        // Tokens of one length do not depend on each other.
        let (mut lanes, mut symbols, mut unmade) = (Lanes::default(), Vec::new(), Vec::new());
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
                    Some(([left, right], rank)) => tables.add(left, right, 256 + rank, id),
                    None => unmade.push(id),
                }
            }
        }
        (tables.finished(), unmade)
    }

    fn add(&mut self, left: u32, right: u32, merged: u32, id: u32) {
        self.ids.to_mut()[merged as usize] = id;
        if let (Ok(first), Ok(second)) = (left.try_into(), right.try_into()) {
            self.byte_pairs.to_mut()[byte_pair(first, second)] = merged;
        }
        let (key, pairs) = (pair_key(left, right), self.pairs.to_mut());
        let mut at = home_bucket(key, pairs.len());
        while pairs[at].0[7] != VACANT {
            at = (at + 1) % pairs.len();
        }
        let taken = pairs[at].0.iter().filter(|&&entry| entry != VACANT).count();
        pairs[at].0[taken] = key << SYMBOL_BITS | u64::from(merged);
    }

    fn finished(mut self) -> Self {
        let mut shifts = (0..)
            .zip(&self.ids[256..])
            .filter(|(_, id)| **id != NO_ID)
            .map(|(rank, id)| id.wrapping_sub(rank));
        self.first_merged_id = shifts.next().filter(|&first| shifts.all(|shift| shift == first));
        self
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
            at = (at + 1) % self.pairs.len();
        }
    }
}

#[inline(always)]
pub fn byte_pair(first: u8, second: u8) -> usize {
    usize::from(first) | usize::from(second) << 8
}

#[inline(always)]
pub fn pair_key(left: u32, right: u32) -> u64 {
    u64::from(left) << SYMBOL_BITS | u64::from(right)
}

/// Where the search for `key` starts.
#[inline(always)]
fn home_bucket(key: u64, buckets: usize) -> usize {
    (((key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) * buckets as u64) >> 32) as usize
}
