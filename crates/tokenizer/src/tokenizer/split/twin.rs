//! The splitters' plain twin: a pattern run as a regex.

use fancy_regex::Regex;

use super::{EachWord, Pattern, Portable};

/// Holds a pattern's splitters to its regex, for the property tests and the fuzzer.
pub struct SplitterTwin {
    pattern: Pattern,
    regex: Regex,
}

impl SplitterTwin {
    /// The twin of `pattern`.
    pub fn new(pattern: Pattern) -> Self {
        Self::spelled(pattern, &pattern.regex())
    }

    pub(super) fn spelled(pattern: Pattern, regex: &str) -> Self {
        Self { pattern, regex: Regex::new(regex).expect("the known patterns are valid") }
    }

    /// Panics unless the vector and the portable splitter give the regex's words, and give them also when
    /// `text` is first cut at every place where workers may cut it.
    pub fn assert_agrees(&self, text: &str) {
        let (pattern, expected) = (self.pattern, self.words(text));
        let mut words = Vec::new();
        pattern.split_with(Portable, text, EachWord { text, visit: |word| words.push(word) });
        assert_eq!(words, expected, "{pattern}, portable: {text:?}");

        words.clear();
        pattern.for_each_word(text, |word| words.push(word));
        assert_eq!(words, expected, "{pattern}: {text:?}");

        words.clear();
        let mut from = 0;
        for (before, (at, after)) in text.chars().zip(text.char_indices().skip(1)) {
            if pattern.always_splits(before, after) {
                pattern.for_each_word(&text[std::mem::replace(&mut from, at)..at], |word| words.push(word));
            }
        }
        pattern.for_each_word(&text[from..], |word| words.push(word));
        assert_eq!(words, expected, "{pattern}, in pieces: {text:?}");
    }

    fn words<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let stands_alone = |character: char| self.pattern == Pattern::Smollm2 && character.is_numeric();
        let pieces = text.split_inclusive(stands_alone).flat_map(|piece| {
            let (before, digit) = piece.split_at(piece.trim_end_matches(stands_alone).len());
            [before, digit]
        });
        let words = pieces.flat_map(|piece| self.regex.find_iter(piece));
        words.map(|word| word.expect("the text is too short for the regex's limits").as_str()).collect()
    }
}
