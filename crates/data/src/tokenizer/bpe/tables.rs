//! A byte-level vocabulary and its merges, as flat tables. A token's id is also its merge rank.

use super::layout::{self, ID_BITS, NO_MERGE, VACANT};

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

macro_rules! built {
    ($name:literal) => {{
        static BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name)));
        bytemuck::cast_slice(&BYTES.0)
    }};
}

/// The class of a character, as the split pattern sees it.
#[inline(always)]
pub fn class_of(character: u32) -> u8 {
    let classes: &[u8] = built!("classes");
    classes.get(character as usize).copied().unwrap_or(layout::OTHER)
}

#[derive(Clone, Copy)]
pub struct Tables {
    /// The bytes of all tokens, in id order, and where each token starts in them.
    bytes: &'static [u8],
    offsets: &'static [u32],
    byte_ids: &'static [u32],
    /// The merged id of two single bytes, which makes the first round of merging a plain look-up.
    byte_pairs: &'static [u32],
    pairs: &'static [u64],
    /// Non-zero for two bytes that stand side by side in some token.
    joinable: &'static [u8],
}

impl Tables {
    pub fn gpt2() -> Self {
        Self {
            bytes: built!("gpt2.bytes"),
            offsets: built!("gpt2.offsets"),
            byte_ids: built!("gpt2.byte_ids"),
            byte_pairs: built!("gpt2.byte_pairs"),
            pairs: built!("gpt2.pairs"),
            joinable: built!("gpt2.joinable"),
        }
    }

    pub fn token_count(&self) -> u32 {
        self.offsets.len() as u32 - 1
    }

    pub fn token(&self, id: u32) -> Option<&[u8]> {
        let &[start, end] = self.offsets.get(id as usize..)?.first_chunk()?;
        Some(&self.bytes[start as usize..end as usize])
    }

    #[inline(always)]
    pub fn byte_id(&self, byte: u8) -> u32 {
        self.byte_ids[usize::from(byte)]
    }

    #[inline(always)]
    pub fn merged_bytes(&self, first: u8, second: u8) -> u32 {
        self.byte_pairs[layout::byte_pair(first, second)]
    }

    /// The token that `left` and `right` merge into, or [`NO_MERGE`].
    #[inline(always)]
    pub fn merged(&self, left: u32, right: u32) -> u32 {
        let key = layout::pair_key(left, right);
        let mut slot = layout::home_slot(key, self.pairs.len());
        loop {
            let entry = self.pairs[slot];
            if entry >> ID_BITS == key || entry == VACANT {
                return entry as u32 & NO_MERGE;
            }
            slot = (slot + 1) & (self.pairs.len() - 1);
        }
    }

    /// Whether any merge could join these two bytes. If not, a word may be cut between them.
    #[inline(always)]
    pub fn joinable(&self, first: u8, second: u8) -> bool {
        self.joinable[layout::byte_pair(first, second)] != 0
    }
}
