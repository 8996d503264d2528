//! Reads the vocabulary and the merges of a byte-level `tokenizer.json` straight to bytes.
//!
//! They are nearly all of a file, and loading is much of a short job. Anything that is not as `tokenizers` writes
//! it gives `None`.

use std::ops::Range;

use crate::tokenizer::TokenId;
use crate::tokenizer::byte_level::byte_of;
use crate::tokenizer::load::json_parts::value_start;
use crate::tokenizer::token_bytes::TokenBytes;

/// The byte that each character of one or two bytes stands for. It is [`STOP`] for a quote, a backslash and the rest.
const BYTES: [u16; 1 << 11] = {
    let (mut bytes, mut code) = ([STOP; 1 << 11], 0);
    while code < bytes.len() {
        if let Some(character) = char::from_u32(code as u32)
            && !matches!(character, '"' | '\\')
            && let Some(byte) = byte_of(character)
        {
            bytes[code] = byte as u16;
        }
        code += 1;
    }
    bytes
};
const STOP: u16 = 256;

pub struct Vocab {
    /// In the file's order, in which a token that is not spelt in bytes is empty.
    pub tokens: TokenBytes,
    pub ids: Vec<TokenId>,
    pub not_in_bytes: Vec<(String, TokenId)>,
}

/// The object under the key `vocab`, and where it is.
pub fn vocab(json: &str) -> Option<(Vocab, Range<usize>)> {
    let (mut scanner, mut ids, mut not_in_bytes) =
        (Scanner::at_key(json, "vocab", '{')?, Vec::new(), Vec::new());
    let place = scanner.list(b'}', |scanner| {
        let (start, done) = (scanner.expect(b'"')?, scanner.length);
        let mut text = None;
        if scanner.token() != Some(b'"') || scanner.length == done {
            let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
            text = Some(strings.next()?.ok()?);
            (scanner.at, scanner.length) = (start + strings.byte_offset(), done);
        }
        scanner.end_token();
        scanner.expect(b':')?;
        let id = scanner.number()?;
        not_in_bytes.extend(text.map(|text| (text, id)));
        ids.push(id);
        Some(())
    })?;
    Some((Vocab { tokens: scanner.finish(), ids, not_in_bytes }, place))
}

/// The list under the key `merges`, as each left token and then its right one, and where it is.
pub fn merges(json: &str) -> Option<(TokenBytes, Range<usize>)> {
    let mut scanner = Scanner::at_key(json, "merges", '[')?;
    let place = scanner.list(b']', |scanner| {
        let token = |scanner: &mut Scanner, end| (scanner.token()? == end).then(|| scanner.end_token());
        // Older files write one string with a blank between.
        if scanner.expect(b'"').is_some() {
            return token(scanner, b' ').and_then(|()| token(scanner, b'"'));
        }
        for before in [b'[', b','] {
            scanner.expect(before).and_then(|_| scanner.expect(b'"')).and_then(|_| token(scanner, b'"'))?;
        }
        scanner.expect(b']').map(drop)
    })?;
    Some((scanner.finish(), place))
}

struct Scanner<'a> {
    json: &'a [u8],
    at: usize,
    /// The first `length` are the tokens so far. The rest is room, whose pages are never touched.
    bytes: Vec<u8>,
    length: usize,
    offsets: Vec<u32>,
}

impl<'a> Scanner<'a> {
    /// Just inside the first value of that key that starts with `opening`.
    fn at_key(json: &'a str, key: &str, opening: char) -> Option<Self> {
        let at = value_start(json, key, &[opening])? + 1;
        Some(Self { json: json.as_bytes(), at, bytes: vec![0; json.len()], length: 0, offsets: vec![0] })
    }

    /// Reads entries up to `closing`, and returns the place of all of them with their brackets.
    #[inline(always)]
    fn list(&mut self, closing: u8, mut entry: impl FnMut(&mut Self) -> Option<()>) -> Option<Range<usize>> {
        let start = self.at - 1;
        if self.expect(closing).is_none() {
            entry(self)?;
            while self.expect(b',').is_some() {
                entry(self)?;
            }
            self.expect(closing)?;
        }
        Some(start..self.at)
    }

    #[inline(always)]
    fn skip_white_space(&mut self) -> Option<u8> {
        loop {
            match *self.json.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
            // Indents are half of a file.
            let eight = self.json[self.at..].first_chunk().map_or(0, |&eight| u64::from_le_bytes(eight));
            self.at += (eight ^ u64::from_le_bytes([b' '; 8])).trailing_zeros() as usize / 8;
        }
    }

    /// Passes `byte` if it comes next, and returns where it was.
    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<usize> {
        (self.skip_white_space()? == byte).then(|| {
            self.at += 1;
            self.at - 1
        })
    }

    #[inline(always)]
    fn number(&mut self) -> Option<TokenId> {
        self.skip_white_space().filter(u8::is_ascii_digit)?;
        let mut number: TokenId = 0;
        while let digit @ ..10 = self.json.get(self.at)?.wrapping_sub(b'0') {
            (number, self.at) = (number.checked_mul(10)?.checked_add(digit.into())?, self.at + 1);
        }
        Some(number)
    }

    /// Takes in characters as long as they stand for bytes, and passes and returns the first byte of the next.
    #[inline(always)]
    fn token(&mut self) -> Option<u8> {
        let (json, bytes, mut at, mut length) = (self.json, &mut self.bytes[..], self.at, self.length);
        loop {
            // A branch on the character's length could not be predicted.
            let &[first, second] = json.get(at..)?.first_chunk()?;
            let wide = usize::from(first & 0x1F) << 6 | usize::from(second & 0x3F);
            let code = std::hint::select_unpredictable(first < 0x80, usize::from(first), wide);
            let (mut byte, mut width) = (BYTES[code], 1 + usize::from(first >> 7));
            if byte == STOP || first >= 0xE0 {
                if first != b'\\' {
                    (self.at, self.length) = (at + 1, length);
                    return Some(first);
                }
                let hex = || u32::from_str_radix(str::from_utf8(json.get(at + 2..at + 6)?).ok()?, 16).ok();
                (byte, width) = match second {
                    b'"' | b'\\' | b'/' => (second.into(), 2),
                    b'u' => (byte_of(char::from_u32(hex()?)?)?.into(), 6),
                    _ => return None,
                };
            }
            bytes[length] = byte as u8;
            (at, length) = (at + width, length + 1);
        }
    }

    #[inline(always)]
    fn end_token(&mut self) {
        self.offsets.push(self.length as u32);
    }

    fn finish(mut self) -> TokenBytes {
        self.bytes.truncate(self.length);
        self.bytes.shrink_to_fit();
        TokenBytes { bytes: self.bytes.into(), offsets: self.offsets.into() }
    }
}
