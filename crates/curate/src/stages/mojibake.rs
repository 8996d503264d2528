//! Mends UTF-8 that was once read as Windows-1252, Latin-1 or GBK.
//!
//! Sound text can look like such damage by chance, as `É”` does. So a text is touched only if some part of
//! it could hardly be anything else.

use encoding_rs::{GB18030, WINDOWS_1252};

use crate::text::is_han;

/// The text as it was meant, if it was damaged.
pub fn mend(text: &str) -> Option<String> {
    if text.is_ascii() {
        return None;
    }
    // Text that was misread twice takes two rounds.
    let western = std::iter::successors(from_western(text), |text| from_western(text)).take(3).last();
    western.or_else(|| from_gbk(text))
}

fn byte_of(character: char) -> Option<u8> {
    const BEYOND_LATIN_1: &str = "€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ";
    u8::try_from(character).ok().or_else(|| {
        let fits = character <= '™' && BEYOND_LATIN_1.contains(character);
        fits.then(|| WINDOWS_1252.encode(character.encode_utf8(&mut [0; 4])).0[0])
    })
}

/// The character whose UTF-8 bytes the start of `text` spells, and the length of that start.
fn misread_at(text: &str) -> Option<(char, usize)> {
    let (mut bytes, mut length) = ([0; 4], 0);
    let count = byte_of(text.chars().next()?)?.leading_ones() as usize;
    for (byte, character) in bytes.iter_mut().zip(text.chars().take(count)) {
        (*byte, length) = (byte_of(character)?, length + character.len_utf8());
    }
    Some((std::str::from_utf8(bytes.get(..count)?).ok()?.chars().next()?, length))
}

fn from_western(text: &str) -> Option<String> {
    let (mut mended, mut done, mut certain) = (String::new(), 0, false);
    // Each letter that stands for a first byte of UTF-8, from Â to ô, itself starts with this byte.
    for at in memchr::memchr_iter(0xC3, text.as_bytes()) {
        let Some((character, length)) = (at >= done).then(|| misread_at(&text[at..])).flatten() else {
            continue;
        };
        let (follows_another, before) = (at == done && done > 0, text[..at].chars().next_back());
        // A word in capitals may end in Ã or Â before a closing quote.
        let may_be_sound = before.is_some_and(char::is_uppercase)
            && text[at + 2..].starts_with(['”', '»', '…', '’', '\u{a0}']);
        certain |= follows_another
            || text[at..].starts_with(['Ã', 'Â', 'â', 'ð']) && !may_be_sound
            || text[at..].starts_with(['Å', 'Ä']) && before.is_some_and(char::is_lowercase)
            || character == '\u{feff}';
        mended.push_str(&text[done..at]);
        mended.push(character);
        done = at + length;
    }
    certain.then(|| mended + &text[done..])
}

/// Goes line by line, since an odd byte at a line's end was often lost for good.
fn from_gbk(text: &str) -> Option<String> {
    let meant = |line: &str| {
        // The first six characters are four when read rightly, and settle it for nearly every sound line.
        let start: String = line.chars().filter(|character| !character.is_ascii()).take(6).collect();
        let reread = |text: &str| String::from_utf8(GB18030.encode(text).0.into_owned()).ok();
        reread(&start)
            .filter(|start| start.chars().filter(|&c| is_han(c)).count() >= 3)
            .and_then(|_| reread(line))
    };
    text.lines()
        .any(|line| !line.is_ascii() && meant(line).is_some())
        .then(|| text.split_inclusive('\n').map(|line| meant(line).unwrap_or_else(|| line.into())).collect())
}
