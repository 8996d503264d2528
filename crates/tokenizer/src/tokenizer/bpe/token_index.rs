//! Finds a token's id by its bytes.
//!
//! Loading looks up each half of each merge, and most of those are short. A short token is its own tag, so it is
//! found with no second read and no branch on its length.

use std::ops::Range;

use tokenloom_base::huge_pages;
use xxhash_rust::xxh3::xxh3_64;

use super::TokenBytes;
use crate::prefetch::prefetch;

const ID_BITS: u32 = 21;
const ID_MASK: u32 = (1 << ID_BITS) - 1;
/// How many slots are asked for before the first is filled.
const BATCH_TOKENS: usize = 64;
const SHORT_BYTES: usize = 5;
/// In place of a short token's length, in the tag of a longer one.
const LONG: u64 = 7;
const VACANT: u64 = 0;

/// It holds ids only, so each call is given the tokens that it was made of.
pub struct TokenIndex {
    /// A tag and an id each. One that is taken runs over into the next.
    slots: Vec<u64>,
}

impl TokenIndex {
    /// What every id is less than.
    pub const MAX_IDS: usize = 1 << ID_BITS;

    /// An index of these `ids`, unless two of them are spelt alike.
    pub fn new(tokens: &TokenBytes, ids: impl ExactSizeIterator<Item = u32>) -> Option<Self> {
        let mut index = Self { slots: huge_pages::filled(VACANT, 2 * ids.len() + 1) };
        let place = |id: u32| tokens.offsets[id as usize] as usize..tokens.offsets[id as usize + 1] as usize;
        let mut entries = ids
            .filter(|&id| tokens.get(id).is_some())
            .map(|id| tag(&tokens.bytes, place(id)) << ID_BITS | u64::from(id));
        let mut batch = Vec::with_capacity(BATCH_TOKENS);
        loop {
            batch.extend(entries.by_ref().take(BATCH_TOKENS));
            if batch.is_empty() {
                break;
            }
            batch.iter().for_each(|entry| prefetch(&index.slots[index.home_slot(entry >> ID_BITS)]));
            for entry in batch.drain(..) {
                let token = &tokens.bytes[place(entry as u32 & ID_MASK)];
                let slot = index.find(tokens, token, entry >> ID_BITS).err()?;
                index.slots[slot] = entry;
            }
        }
        Some(index)
    }

    /// The id of the token at `place` in `text`.
    #[inline(always)]
    pub fn get(&self, tokens: &TokenBytes, text: &[u8], place: Range<usize>) -> Option<u32> {
        if place.is_empty() { None } else { self.find(tokens, &text[place.clone()], tag(text, place)).ok() }
    }

    /// Its id, or else a vacant slot.
    #[inline(always)]
    fn find(&self, tokens: &TokenBytes, token: &[u8], tag: u64) -> Result<u32, usize> {
        let mut slot = self.home_slot(tag);
        loop {
            let (entry, id) = (self.slots[slot], self.slots[slot] as u32 & ID_MASK);
            if entry >> ID_BITS == tag && (token.len() <= SHORT_BYTES || tokens.get(id) == Some(token)) {
                return Ok(id);
            } else if entry == VACANT {
                return Err(slot);
            }
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
    }

    #[inline(always)]
    fn home_slot(&self, tag: u64) -> usize {
        (((tag.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) * self.slots.len() as u64) >> 32) as usize
    }
}

/// That of the token at `place` in `text`.
#[inline(always)]
fn tag(text: &[u8], place: Range<usize>) -> u64 {
    let token = &text[place.clone()];
    if token.len() > SHORT_BYTES {
        return xxh3_64(token) >> ID_BITS | LONG;
    }
    let padded = || std::array::from_fn(|at| token.get(at).copied().unwrap_or(0));
    let bytes = u64::from_le_bytes(text[place.start..].first_chunk().copied().unwrap_or_else(padded));
    (bytes & ((1 << (8 * token.len())) - 1)) << 3 | token.len() as u64
}
