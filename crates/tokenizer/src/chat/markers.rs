//! The control tokens in a template's own text. A tokenizer may not have them, so a word that looks
//! like one serves too.

use std::ops::Range;

use aho_corasick::AhoCorasick;

const MAX_MARKER_BYTES: usize = 64;

/// A search for a tokenizer's special tokens.
pub(super) struct Markers(pub AhoCorasick);

impl Markers {
    /// The special tokens in `text`, and the words beside them such as `<|eot_id|>`, `</s>` and `[/INST]`.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut markers: Vec<_> = self.0.find_iter(text).map(|found| found.range()).collect();
        let is_apart =
            |word: &Range<usize>| markers.iter().all(|one| one.end <= word.start || word.end <= one.start);
        let words: Vec<_> = lookalikes(text).filter(is_apart).collect();
        markers.extend(words);
        markers.sort_unstable_by_key(|marker| marker.start);
        markers
    }

    pub fn spellings<'a>(&self, text: &'a str) -> Vec<&'a str> {
        self.find(text).into_iter().map(|marker| &text[marker]).collect()
    }

    pub fn has_special(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Where two texts part, moved back to the start of a marker of the first that it falls in.
    pub fn parting(&self, text: &str, other: &str) -> usize {
        let at = common_prefix(text, other);
        let from = text.floor_char_boundary(at.saturating_sub(MAX_MARKER_BYTES));
        let near = &text[from..text.floor_char_boundary(at + MAX_MARKER_BYTES)];
        let cut =
            self.find(near).into_iter().find(|marker| from + marker.start < at && at < from + marker.end);
        cut.map_or(at, |marker| from + marker.start)
    }

    /// The same place in each, where they may differ in white space until then. Many templates indent a
    /// prompt otherwise than a finished turn.
    pub fn loose_parting(&self, text: &str, other: &str) -> (usize, usize) {
        let (mut rests, mut resumed) = ((text, other), (text, other));
        loop {
            let shared = self.parting(resumed.0, resumed.1);
            if shared > 0 {
                rests = (&resumed.0[shared..], &resumed.1[shared..]);
            } else if resumed == (resumed.0.trim_start(), resumed.1.trim_start()) {
                return (text.len() - rests.0.len(), other.len() - rests.1.len());
            }
            resumed = (rests.0.trim_start(), rests.1.trim_start());
        }
    }
}

fn lookalikes(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(['<', '[']).filter_map(|(start, open)| {
        let close = if open == "<" { '>' } else { ']' };
        let length = text[start + 1..]
            .find(|character: char| character.is_whitespace() || "<>[]".contains(character))?;
        let is_marker =
            (1..MAX_MARKER_BYTES).contains(&length) && text[start + 1 + length..].starts_with(close);
        is_marker.then_some(start..start + length + 2)
    })
}

/// The length of what both texts start with.
pub(super) fn common_prefix(text: &str, other: &str) -> usize {
    text.floor_char_boundary(text.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count())
}

/// Digits that `text` does not have. They overlap with no shift of themselves.
pub(super) fn absent_from(text: &str) -> String {
    let mut candidates = (0..).map(|number: u64| format!("9{number:012o}"));
    candidates.find(|digits| !text.contains(digits)).expect("a text is finite")
}
