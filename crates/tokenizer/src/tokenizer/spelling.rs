//! From a piece as its vocabulary writes it to the bytes that it stands for.

use super::TokenId;
use super::byte_level::{byte_of, fallback_byte};
use super::pieces::BLANK;
use super::token_bytes::TokenBytes;

#[derive(Clone, Copy)]
pub struct Spelling {
    /// Whether each character stands for a byte.
    pub by_bytes: bool,
    /// Whether `<0x0A>` and the like stand for bytes.
    pub falls_back: bool,
    /// Whether [`BLANK`] stands for a blank.
    pub marks_blanks: bool,
}

impl Spelling {
    /// That of a `tokenizer.json`, which only its decoder tells.
    pub fn of_decoder(decoder: Option<&tokenizers::DecoderWrapper>) -> Self {
        let json = serde_json::to_string(&decoder).unwrap_or_default();
        Self {
            by_bytes: json.contains("ByteLevel"),
            falls_back: json.contains("ByteFallback"),
            marks_blanks: json.contains(BLANK),
        }
    }

    /// Appends the bytes of `piece`.
    pub fn spell(self, piece: &str, bytes: &mut Vec<u8>) {
        match fallback_byte(piece).filter(|_| self.falls_back) {
            Some(byte) => bytes.push(byte),
            None if self.by_bytes && piece.chars().all(|own| byte_of(own).is_some()) => {
                bytes.extend(piece.chars().filter_map(byte_of));
            }
            None if self.marks_blanks && !self.by_bytes => {
                let mut rest = piece.as_bytes();
                while let Some(at) = rest.windows(3).position(|three| three == "▁".as_bytes()) {
                    bytes.extend_from_slice(&rest[..at]);
                    bytes.push(b' ');
                    rest = &rest[at + 3..];
                }
                bytes.extend_from_slice(rest);
            }
            None => bytes.extend_from_slice(piece.as_bytes()),
        }
    }
}

pub fn spell_all<'a>(pieces: impl Iterator<Item = (Spelling, &'a str, TokenId)>) -> TokenBytes {
    let (mut bytes, mut offsets, mut ids) = (Vec::new(), vec![0], Vec::new());
    for (spelling, piece, id) in pieces {
        spelling.spell(piece, &mut bytes);
        offsets.push(bytes.len() as u32);
        ids.push(id);
    }
    let in_order = TokenBytes { bytes: bytes.into(), offsets: offsets.into() };
    if ids.iter().zip(0..).all(|(&id, place)| id == place) {
        return in_order;
    }
    let tokens = ids.into_iter().zip(0..).map(|(id, place)| (id, in_order.get(place).unwrap_or_default()));
    TokenBytes::new(&tokens.collect::<Vec<_>>())
}
