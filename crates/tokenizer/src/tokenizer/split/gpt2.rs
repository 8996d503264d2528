//! Finds where GPT-2's pattern starts a word, 64 bytes at a time and without a regex.
//!
//! The pattern is `'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`. So a word
//! starts:
//!
//! - where the class changes, unless a blank comes before, which then belongs to the word;
//! - at the last of a run of white space, if something follows the run;
//! - after a contraction, and never inside one.
//!
//! SmolLM2 first sets each digit apart, so there a digit starts a word and ends the text before it.

use super::block::{BLOCK_BYTES, Classifier, Masks};
use super::characters::{END, class_at, class_of, decode, fill_from};
use super::class::{KIND, LETTER, NUMBER, SPACE};
use super::{Block, Splitter};

pub struct Gpt2Splitter<'a, C> {
    text: &'a [u8],
    classifier: C,
    /// All ones if each digit stands alone.
    lone_digits: u64,
    offset: usize,
    /// The top bit of each mask of the block before, moved to bit 0.
    carry: Masks,
    /// Starts that a contraction at the end of the block before adds to this one, or takes from it.
    added: u64,
    removed: u64,
}

impl<C: Classifier> Splitter for Gpt2Splitter<'_, C> {
    #[inline(always)]
    fn next_block(&mut self) -> Option<Block> {
        let offset = self.offset;
        let rest = self.text.get(offset..).filter(|rest| !rest.is_empty())?;
        let mut masks = self.classifier.padded_masks(rest);
        let inside = u64::MAX >> (64 - rest.len().min(BLOCK_BYTES));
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
        let lone = digit & self.lone_digits;
        starts |= ascii_white & !((white | lone) >> 1 | u64::from(self.keeps_white(rest, BLOCK_BYTES)) << 63);
        starts |= lone & !masks.continuation;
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
        Some(Block {
            offset,
            starts: starts & inside,
            leads: masks.lead,
            blanks: blank & blank << 1 & inside,
        })
    }
}

impl<'a, C: Classifier> Gpt2Splitter<'a, C> {
    #[inline(always)]
    pub fn new(text: &'a str, lone_digits: bool, classifier: C) -> Self {
        let (text, lone_digits) = (text.as_bytes(), u64::from(lone_digits).wrapping_neg());
        Self { text, classifier, lone_digits, offset: 0, carry: Masks::default(), added: 1, removed: 0 }
    }

    /// Whether white space just before `at` stays with its run, since no word at `at` could take it.
    #[inline(always)]
    fn keeps_white(&self, text: &[u8], at: usize) -> bool {
        let mid_character = matches!(text.get(at), Some(0x80..0xC0));
        !mid_character && class_at(text, at).0 & (SPACE | END | NUMBER & self.lone_digits as u8) != 0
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
            let class = class_of(character) & KIND;
            letter |= bit * u64::from(class & LETTER);
            if class > LETTER {
                if class == NUMBER {
                    digit |= bit;
                } else {
                    white |= bit;
                    starts |= bit * u64::from(!self.keeps_white(rest, at + length));
                }
            }
        }
        let spread = |leads: u64, carry: u64| leads | fill_from(leads << 1 | carry, masks.continuation);
        masks.letter |= spread(letter, self.carry.letter);
        masks.digit |= spread(digit, self.carry.digit);
        masks.white |= spread(white, self.carry.white);
        starts
    }
}
