//! A copy of a text with its full-width characters as ASCII, to search in while the text keeps its width.

use std::ops::Range;

/// Each wide character takes three bytes.
const SAVED_BYTES: usize = 2;

pub struct Narrowed {
    pub text: String,
    /// Where each narrowed character lies in it.
    places: Vec<usize>,
}

/// Commas and the like stay, since they are no part of anything that is looked for.
fn narrow(character: char) -> Option<char> {
    match character {
        '，' | '；' | '！' | '？' => None,
        '！'..='～' => char::from_u32(u32::from(character) - 0xfee0),
        '\u{3000}' => Some(' '),
        // Input methods put these between wide digits.
        '\u{2010}' | '\u{2011}' | '\u{2212}' | '\u{fe63}' => Some('-'),
        '\u{fe6b}' => Some('@'),
        _ => None,
    }
}

impl Narrowed {
    /// Nothing, for a text whose only wide characters are the punctuation of its sentences.
    pub fn of(original: &str) -> Option<Self> {
        let matters = |(at, character): (usize, char)| match narrow(character) {
            Some(':' | '(' | ')' | ' ') => original[at + 3..].starts_with(|next: char| next.is_ascii_digit()),
            narrowed => narrowed.is_some(),
        };
        if original.is_ascii() || !original.char_indices().any(matters) {
            return None;
        }
        let (mut text, mut places) = (String::with_capacity(original.len()), Vec::new());
        for character in original.chars() {
            let narrowed = narrow(character).inspect(|_| places.push(text.len()));
            text.push(narrowed.unwrap_or(character));
        }
        Some(Self { text, places })
    }

    pub fn in_original(&self, span: Range<usize>) -> Range<usize> {
        let widened = |at| at + SAVED_BYTES * self.places.partition_point(|&place| place < at);
        widened(span.start)..widened(span.end)
    }
}
