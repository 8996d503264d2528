//! Ids back to text: as bytes, strictly or lossily.

use tokenloom_base::{Result, error};

use super::model::Core;
use super::{TokenId, Tokenizer};

impl Tokenizer {
    /// The bytes that one token stands for. They may be only part of a character.
    pub fn token_bytes(&self, id: TokenId) -> Result<&[u8]> {
        self.model.bytes(id).ok_or_else(|| {
            error!(
                OutOfRange,
                "id {id} is not in {}'s vocabulary of {} tokens",
                self.name(),
                self.vocab_size()
            )
        })
    }

    /// The bytes that `ids` stand for. Special tokens are spelt out.
    pub fn decode_bytes(&self, ids: &[TokenId]) -> Result<Vec<u8>> {
        let adds_blank = matches!(&self.model.core, Core::Pieces(pieces) if pieces.adds_blank());
        let (mut bytes, mut starts_text) = (Vec::with_capacity(ids.len() * 4), adds_blank);
        for &id in ids {
            let token = self.token_bytes(id)?;
            bytes.extend_from_slice(token.strip_prefix(b" ").filter(|_| starts_text).unwrap_or(token));
            starts_text = adds_blank
                && !self.model.adds_blank_once
                && self.model.added.get(id).is_some()
                && Some(id) != self.unknown_id();
        }
        match self.model.general()? {
            // The crate's decoders give text only, so part of a character is left as the tokens have it.
            Some(general) if str::from_utf8(&bytes).is_ok() => general.decode(ids).map(String::into_bytes),
            _ => Ok(bytes),
        }
    }

    /// The text that `ids` stand for. Ids that begin or end inside a character are an error.
    pub fn decode(&self, ids: &[TokenId]) -> Result<String> {
        String::from_utf8(self.decode_bytes(ids)?).map_err(|cause| {
            let at = cause.utf8_error().valid_up_to();
            error!(Input, "these ids hold part of a character, at byte {at}; decode them lossily or as bytes")
        })
    }

    /// The text that `ids` stand for, with U+FFFD in place of each partial character.
    pub fn decode_lossy(&self, ids: &[TokenId]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.decode_bytes(ids)?).into_owned())
    }

    /// The text that `ids` stand for, to show to a reader: part of a character is written as its bytes, such as
    /// `\xe7\xbb`. The result never has U+FFFD, since one that the text itself holds is written as bytes too.
    pub fn decode_escaped(&self, ids: &[TokenId]) -> Result<String> {
        let bytes = self.decode_bytes(ids)?;
        let parts =
            bytes.utf8_chunks().map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii()));
        Ok(parts.collect::<String>().replace(char::REPLACEMENT_CHARACTER, r"\xef\xbf\xbd"))
    }
}
