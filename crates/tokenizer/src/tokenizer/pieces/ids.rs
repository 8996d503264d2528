//! The id of each piece, by its text.

use foldhash::{HashMap, HashMapExt};

use crate::TokenId;

pub struct PieceIds<'a> {
    /// Most pieces are short enough to be their own key, which saves a look-up a visit to memory.
    short: HashMap<[u32; 4], TokenId>,
    long: HashMap<&'a [u8], TokenId>,
}

impl<'a> PieceIds<'a> {
    /// Of two pieces that are spelt alike, the later counts.
    pub fn new(pieces: &[(&'a str, TokenId)]) -> Self {
        let (mut short, mut long) = (HashMap::with_capacity(pieces.len()), HashMap::new());
        for &(text, id) in pieces {
            match short_key(text.as_bytes()) {
                Some(key) => short.insert(key, id),
                None => long.insert(text.as_bytes(), id),
            };
        }
        Self { short, long }
    }

    pub fn count(&self) -> usize {
        self.short.len() + self.long.len()
    }

    #[inline]
    pub fn get(&self, text: &str) -> Option<TokenId> {
        let text = text.as_bytes();
        short_key(text).map_or_else(|| self.long.get(text), |key| self.short.get(&key)).copied()
    }
}

/// Up to 15 bytes and their count. It is read in a few overlapping parts, since a copy would be a call.
#[inline]
fn short_key(text: &[u8]) -> Option<[u32; 4]> {
    let length = text.len();
    let four = |at: usize| text[at..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
    let count = (length as u32) << 24;
    match length {
        0 => Some([0; 4]),
        1..4 => Some([text[0].into(), text[length / 2].into(), text[length - 1].into(), count]),
        4..16 => {
            let last = length - 4;
            Some([four(0), four(last.min(4)), four(last.min(8)), four(last) >> 8 | count])
        }
        _ => None,
    }
}
