//! The text that a token stands for where it follows others, for counting bytes and for searching.

use std::borrow::Cow;

use tokenloom_base::Result;
use tokenloom_tokenizer::{TokenId, Tokenizer};

#[derive(Clone)]
pub(crate) struct TokenText {
    tokenizer: Tokenizer,
    /// WordPiece and vocabularies of words have no token with a space: it is implied before each that lacks `##`.
    pub implies_spaces: bool,
}

impl TokenText {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        let mut text = Self { tokenizer: tokenizer.clone(), implies_spaces: false };
        let words = tokenizer.encode("a a").and_then(|ids| text.joined(&ids));
        text.implies_spaces = words.is_ok_and(|bytes| !bytes.contains(&b' '));
        text
    }

    pub fn get(&self, id: TokenId) -> Result<Cow<'_, [u8]>> {
        let bytes = self.tokenizer.token_bytes(id)?;
        Ok(match bytes.strip_prefix(b"##") {
            _ if !self.implies_spaces => bytes.into(),
            Some(continued @ [_, ..]) => continued.into(),
            _ => [b" ", bytes].concat().into(),
        })
    }

    pub fn joined(&self, ids: &[TokenId]) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4 * ids.len());
        ids.iter().try_for_each(|&id| self.get(id).map(|own| bytes.extend_from_slice(&own)))?;
        Ok(bytes)
    }
}
