//! What the splitters ask of one character, in text that is valid UTF-8.

use crate::tokenizer::built;

/// The class of the place where the text ends.
pub const END: u8 = 32;

/// The bits of [`class`](super::class) that a code point has.
#[inline(always)]
pub fn class_of(character: u32) -> u8 {
    let classes: &[u8] = built!("classes");
    classes.get(character as usize).copied().unwrap_or(0)
}

/// The class of the character that starts at `at`, and where the next one starts.
#[inline(always)]
pub fn class_at(text: &[u8], at: usize) -> (u8, usize) {
    match text.get(at) {
        None => (END, at),
        Some(&byte @ ..0x80) => (class_of(byte.into()), at + 1),
        Some(_) => {
            let (character, length) = decode(&text[at..]);
            (class_of(character), at + length)
        }
    }
}

/// The code point and length of the character of two to four bytes that starts `bytes`.
#[inline(always)]
pub fn decode(bytes: &[u8]) -> (u32, usize) {
    let tail = |byte: u8| u32::from(byte & 0x3F);
    match *bytes {
        [a @ 0xE0..0xF0, b, c, ..] => (u32::from(a & 0x0F) << 12 | tail(b) << 6 | tail(c), 3),
        [a @ 0xF0..=0xFF, b, c, d, ..] => {
            (u32::from(a & 0x07) << 18 | tail(b) << 12 | tail(c) << 6 | tail(d), 4)
        }
        [a, b, ..] => (u32::from(a & 0x1F) << 6 | tail(b), 2),
        _ => (0, 1),
    }
}

/// The bits of `runs` from each seed to the end of its run. A sum carries through the run, and so marks it.
#[inline(always)]
pub fn fill_from(seeds: u64, runs: u64) -> u64 {
    let seeds = seeds & runs;
    runs & !runs.wrapping_add(seeds) | seeds
}
