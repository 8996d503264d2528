//! Finds where the patterns of cl100k's family start a word, up to 64 bytes at a time.
//!
//! None of them looks behind, so each block begins where a word does and needs nothing from the one
//! before. It ends at the last start that its own bytes settle. What masks do not express (long words,
//! rare classes, text that is mostly outside ASCII) goes to [`scan`](super::scan).

use super::block::{BLOCK_BYTES, Classifier, Masks};
use super::characters::{class_of, decode, fill_from};
use super::class::{KIND, LETTER, LOWER, UPPER};
use super::scan::{contraction_length, word_end};
use super::{Block, Pattern, Splitter};

/// With more characters outside ASCII than this in a block, scanning is as quick.
const MOST_WIDE_CHARACTERS: u32 = 12;

pub struct Cl100kSplitter<'a, C> {
    text: &'a [u8],
    pattern: Pattern,
    classifier: C,
    offset: usize,
    /// The first start of a word at or after `offset`.
    next_start: usize,
}

impl<C: Classifier> Splitter for Cl100kSplitter<'_, C> {
    #[inline(always)]
    fn next_block(&mut self) -> Option<Block> {
        let offset = self.offset;
        let rest = self.text.get(offset..).filter(|rest| !rest.is_empty())?;
        let masks = self.classifier.padded_masks(rest);
        let by_masks = self.next_start == offset && masks.lead.count_ones() <= MOST_WIDE_CHARACTERS;
        if by_masks && let Some((starts, length)) = self.settled_starts(rest, masks) {
            let inside = (1 << length) - 1;
            (self.offset, self.next_start) = (offset + length, offset + length);
            return Some(Block { offset, starts: starts & inside, leads: masks.lead & inside, blanks: 0 });
        }
        // The block ends at its last start, if it has one, so that the next may go by masks again.
        let (end, mut starts) = (offset + rest.len().min(BLOCK_BYTES), 0);
        while self.next_start < end {
            starts |= 1 << (self.next_start - offset);
            self.next_start = word_end(self.pattern, self.text, self.next_start);
            if self.next_start > offset + BLOCK_BYTES * 3 / 4 {
                break;
            }
        }
        self.offset = end.min(self.next_start);
        Some(Block {
            offset,
            starts,
            leads: masks.lead & u64::MAX >> (64 - (self.offset - offset)),
            blanks: 0,
        })
    }
}

impl<'a, C: Classifier> Cl100kSplitter<'a, C> {
    #[inline(always)]
    pub fn new(text: &'a str, pattern: Pattern, classifier: C) -> Self {
        Self { text: text.as_bytes(), pattern, classifier, offset: 0, next_start: 0 }
    }

    /// The starts of words in `rest`, and the last of them that is certain, if that is not the first.
    #[inline(always)]
    fn settled_starts(&self, rest: &[u8], mut masks: Masks) -> Option<(u64, usize)> {
        let cased = self.pattern == Pattern::O200k;
        let mut known = u64::MAX >> (64 - rest.len().min(BLOCK_BYTES));
        if masks.lead != 0 {
            known &= classify_beyond_ascii(rest, &mut masks, cased);
        }
        let Masks { letter, upper, digit, white, blank, newline, continuation, .. } = masks;
        let first_of = |mask: u64| mask & !(mask << 1);

        // Punctuation takes a blank before it, and the line breaks after it.
        let other = !(letter | digit | white);
        let trailing = fill_from(other << 1 & newline, newline | if cased { masks.slash } else { 0 });
        let punctuation = first_of(other & !trailing) & !(blank << 1);

        // White space breaks after its last line break, and before its last character.
        let across = white & !newline;
        let mut indents = across & (newline & !trailing) << 1;
        let before_newline = across & newline >> 1;
        if before_newline != 0 {
            indents &= !fill_from(before_newline.reverse_bits(), across.reverse_bits()).reverse_bits();
        }
        let last_white = across & !(white >> 1);

        // Letters take one character before them, if it starts a word and is no digit or line break.
        let led = continuation.wrapping_add(punctuation << 1) & !continuation | across << 1;
        let mut starts = punctuation | first_of(white & !trailing) | indents | last_white;
        starts |= first_of(letter) & !led;

        let mut digits = if self.pattern == Pattern::Qwen { digit } else { first_of(digit) };
        starts |= digits;
        while digits != 0 {
            digits = digits << 3 & digit & digit << 1 & digit << 2 & !starts;
            starts |= digits;
        }

        if cased {
            starts |= upper & !continuation & (letter & !upper) << 1;
        }
        // In o200k a contraction ends the word before it. In the others it is a word.
        let mut apostrophes = masks.apostrophe & if cased { letter << 1 } else { punctuation };
        while apostrophes != 0 {
            let at = apostrophes.trailing_zeros();
            apostrophes &= apostrophes - 1;
            if let length @ 1.. = contraction_length(&rest[at as usize..]) {
                let (within, after) = (((1 << length) - 1) << at, ((1_u128 << length) << at) as u64);
                if cased {
                    starts &= !within;
                    apostrophes &= !after;
                }
                starts |= after;
            }
        }

        let settled = starts & (!white & known | last_white & known >> 1) & !1;
        settled.checked_ilog2().map(|last| (starts, last as usize))
    }
}

/// Adds the longer letters to `masks`. Returns the bytes before the first character that masks cannot take.
#[inline(always)]
fn classify_beyond_ascii(rest: &[u8], masks: &mut Masks, cased: bool) -> u64 {
    let (mut letter, mut upper, mut known, mut leads) = (0, 0, u64::MAX, masks.lead);
    while leads != 0 {
        let bit = leads & leads.wrapping_neg();
        let class = class_of(decode(&rest[leads.trailing_zeros() as usize..]).0);
        leads ^= bit;
        if class & KIND > LETTER || cased && class & (UPPER | LOWER) == UPPER | LOWER {
            known = bit - 1;
            break;
        }
        letter |= bit * u64::from(class & LETTER);
        upper |= bit * u64::from(class & UPPER != 0);
    }
    masks.letter |= letter | fill_from(letter << 1, masks.continuation);
    masks.upper |= upper | fill_from(upper << 1, masks.continuation);
    known
}
