//! Finds where GPT-2's pattern starts a word, 64 bytes at a time and without a regex.
//!
//! The pattern is `'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`. So a word
//! starts:
//!
//! - where the class changes, unless a blank comes before, which then belongs to the word;
//! - at the last of a run of white space, if something follows the run;
//! - after a contraction, and never inside one.

use super::block::{BLOCK_BYTES, Classifier, Masks};
use super::layout::{LETTER, NUMBER, SPACE};
use super::tables::class_of;

/// What one block of text holds. Bit i stands for the byte at `offset + i`.
pub struct Block {
    pub offset: usize,
    pub starts: u64,
    /// The first bytes of characters outside ASCII.
    pub leads: u64,
}

pub struct Splitter<'a, C> {
    text: &'a [u8],
    classifier: C,
    offset: usize,
    /// The top bit of each mask of the block before, moved to bit 0.
    carry: Masks,
    /// Starts that a contraction at the end of the block before adds to this one, or takes from it.
    added: u64,
    removed: u64,
}

impl<'a, C: Classifier> Splitter<'a, C> {
    #[inline(always)]
    pub fn new(text: &'a str, classifier: C) -> Self {
        Self { text: text.as_bytes(), classifier, offset: 0, carry: Masks::default(), added: 1, removed: 0 }
    }

    #[inline(always)]
    pub fn next_block(&mut self) -> Option<Block> {
        let offset = self.offset;
        let rest = self.text.get(offset..).filter(|rest| !rest.is_empty())?;
        let (mut masks, inside) = match rest.first_chunk() {
            Some(block) => (self.classifier.masks(block), u64::MAX),
            None => {
                // White space after the end keeps a last run of white space whole, as the pattern does.
                let mut padded = [b'\n'; BLOCK_BYTES];
                padded[..rest.len()].copy_from_slice(rest);
                (self.classifier.masks(&padded), (1 << rest.len()) - 1)
            }
        };
        let ascii_white = masks.white;
        let mut starts = self.added;
        if masks.lead | masks.continuation != 0 {
            starts |= self.classify_beyond_ascii(rest, &mut masks);
        }

        let Masks { letter, digit, white, blank, .. } = masks;
        let changed = |mask: u64, carry: u64| mask ^ (mask << 1 | carry);
        let class_changed = changed(letter, self.carry.letter)
            | changed(digit, self.carry.digit)
            | changed(white, self.carry.white);
        starts |= class_changed & !(blank << 1 | self.carry.blank);
        starts |= ascii_white & !(white >> 1 | u64::from(white_or_end(rest, BLOCK_BYTES)) << 63);
        starts &= !self.removed;

        (self.added, self.removed) = (0, 0);
        let mut apostrophes = masks.apostrophe & starts;
        while apostrophes != 0 {
            let at = apostrophes.trailing_zeros() as usize;
            apostrophes &= apostrophes - 1;
            let length = match rest[at + 1..] {
                [b's' | b'd' | b'm' | b't', ..] => 2,
                [b'l', b'l', ..] | [b'v' | b'r', b'e', ..] => 3,
                _ => continue,
            };
            let (within, after) = (2_u128 << at, 1_u128 << (at + length));
            starts = starts & !(within as u64) | after as u64;
            (self.added, self.removed) = ((after >> 64) as u64, (within >> 64) as u64);
        }

        self.carry = Masks {
            letter: letter >> 63,
            digit: digit >> 63,
            white: white >> 63,
            blank: blank >> 63,
            ..masks
        };
        self.offset += BLOCK_BYTES;
        Some(Block { offset, starts: starts & inside, leads: masks.lead })
    }

    /// Gives every byte of a longer character that character's class. Returns the starts that wide
    /// white space makes, which a shift by one byte cannot find.
    #[inline(always)]
    fn classify_beyond_ascii(&self, rest: &[u8], masks: &mut Masks) -> u64 {
        let (mut letter, mut digit, mut white, mut starts) = (0, 0, 0, 0);
        let mut leads = masks.lead;
        while leads != 0 {
            let at = leads.trailing_zeros() as usize;
            let bit = leads & leads.wrapping_neg();
            leads ^= bit;
            let (character, length) = decode(&rest[at..]);
            let class = class_of(character);
            letter |= bit * u64::from(class & LETTER);
            if class > LETTER {
                if class == NUMBER {
                    digit |= bit;
                } else {
                    white |= bit;
                    starts |= bit * u64::from(!white_or_end(rest, at + length));
                }
            }
        }
        // Adding a one below a run of continuation bytes carries through the run, and so marks it.
        let tails = masks.continuation;
        let spread =
            |leads: u64, carry: u64| leads | tails & !tails.wrapping_add((leads << 1 | carry) & tails);
        masks.letter |= spread(letter, self.carry.letter);
        masks.digit |= spread(digit, self.carry.digit);
        masks.white |= spread(white, self.carry.white);
        starts
    }
}

/// Whether the text ends before `at`, or a white-space character starts there.
#[inline(always)]
fn white_or_end(text: &[u8], at: usize) -> bool {
    match text.get(at) {
        None => true,
        Some(&byte @ ..0x80) => class_of(byte.into()) == SPACE,
        Some(..0xC0) => false,
        Some(_) => class_of(decode(&text[at..]).0) == SPACE,
    }
}

/// The code point and length of the character of two to four bytes that starts valid UTF-8.
#[inline(always)]
fn decode(bytes: &[u8]) -> (u32, usize) {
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

/// Whether text may be cut between these two characters, and each side encoded alone.
///
/// A word always ends where a letter or a number meets another class, and where anything else meets
/// white space. Since the left side then does not end in white space, it splits as it did before.
pub fn always_splits(before: char, after: char) -> bool {
    match (class_of(before.into()), class_of(after.into())) {
        (SPACE, _) => false,
        (LETTER, class) => class != LETTER,
        (NUMBER, class) => class != NUMBER,
        (_, class) => class == SPACE,
    }
}
