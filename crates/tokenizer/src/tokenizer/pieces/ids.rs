//! The id of each piece, by its text.

use crate::TokenId;
use crate::tokenizer::bpe::TokenIndex;
use crate::tokenizer::token_bytes::TokenBytes;

/// It keeps the pieces end to end, since a look-up mostly waits for memory.
pub struct PieceIds {
    texts: TokenBytes,
    index: TokenIndex,
    ids: Vec<TokenId>,
}

impl PieceIds {
    /// Nothing, if two pieces are spelt alike, or there are too many.
    pub fn new<'a>(pieces: impl Iterator<Item = (&'a str, TokenId)>) -> Option<Self> {
        let (mut bytes, mut offsets, mut ids) = (Vec::new(), vec![0], Vec::new());
        for (text, id) in pieces {
            bytes.extend_from_slice(text.as_bytes());
            offsets.push(bytes.len() as u32);
            ids.push(id);
        }
        (ids.len() < TokenIndex::MAX_IDS).then_some(())?;
        let texts = TokenBytes { bytes: bytes.into(), offsets: offsets.into() };
        Some(Self { index: TokenIndex::new(&texts, 0..texts.count())?, texts, ids })
    }

    #[inline]
    pub fn get(&self, text: &str) -> Option<TokenId> {
        self.index.get(&self.texts, text.as_bytes(), 0..text.len()).map(|place| self.ids[place as usize])
    }
}
