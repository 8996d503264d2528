//! BERT's normalizer and its splitting into words, with the Unicode tables that `tokenizers` has.

use std::sync::LazyLock;

use serde::Deserialize;
use unicode_categories::UnicodeCategories;
use unicode_normalization_alignments::UnicodeNormalization;

use super::memo::Memo;

const REMOVED: u32 = 1;
const ACCENT: u32 = 2;
const PUNCTUATION: u32 = 4;

#[derive(Clone, Copy, Deserialize)]
pub struct BertNormalizer {
    clean_text: bool,
    handle_chinese_chars: bool,
    strip_accents: Option<bool>,
    lowercase: bool,
}

impl BertNormalizer {
    /// Appends the normal form of `text`.
    pub fn rewrite(self, text: &str, out: &mut String) {
        let kept = text.chars().filter(|&character| !(self.clean_text && is(REMOVED, character)));
        let cleaned = kept.map(|own| if self.clean_text && own.is_whitespace() { ' ' } else { own });
        if text.is_ascii() {
            return out
                .extend(cleaned.map(|own| if self.lowercase { own.to_ascii_lowercase() } else { own }));
        }
        let padded = cleaned.flat_map(|character| {
            let blank = self.pads(character).then_some(' ');
            blank.into_iter().chain([character]).chain(blank)
        });
        let write = |own: char| if self.lowercase { out.extend(own.to_lowercase()) } else { out.push(own) };
        if self.strip_accents.unwrap_or(self.lowercase) {
            padded.nfd().map(|(own, _)| own).filter(|&own| !is(ACCENT, own)).for_each(write);
        } else {
            padded.for_each(write);
        }
    }

    /// Whether it puts a blank on each side of `character`.
    pub fn pads(self, character: char) -> bool {
        self.handle_chinese_chars
            && matches!(
                u32::from(character),
                0x3400..=0x4DBF
                    | 0x4E00..=0x9FFF
                    | 0xF900..=0xFAFF
                    | 0x2_0000..=0x2_A6DF
                    | 0x2_A700..=0x2_B81F
                    | 0x2_B920..=0x2_CEAF
                    | 0x2_F800..=0x2_FA1F
            )
    }
}

/// Calls `visit` with each mark of punctuation, and each run of other characters between white space.
pub fn for_each_word(text: &str, mut visit: impl FnMut(&str)) {
    let mut start = 0;
    for (at, character) in text.char_indices() {
        let is_white = character.is_whitespace();
        if is_white || is_punctuation(character) {
            if start < at {
                visit(&text[start..at]);
            }
            start = at + character.len_utf8();
            if !is_white {
                visit(&text[at..start]);
            }
        }
    }
    if start < text.len() {
        visit(&text[start..]);
    }
}

#[inline]
pub fn is_punctuation(character: char) -> bool {
    if character.is_ascii() { character.is_ascii_punctuation() } else { is(PUNCTUATION, character) }
}

#[inline]
fn is(category: u32, character: char) -> bool {
    static CATEGORIES: LazyLock<Memo> = LazyLock::new(Memo::default);
    let find = || {
        let is_control = character.is_other() && !matches!(character, '\t' | '\n' | '\r');
        let removed = is_control || character == char::REPLACEMENT_CHARACTER;
        (u32::from(removed) * REMOVED)
            | (u32::from(character.is_mark_nonspacing()) * ACCENT)
            | (u32::from(character.is_punctuation()) * PUNCTUATION)
    };
    CATEGORIES.get(character, find) & category != 0
}
