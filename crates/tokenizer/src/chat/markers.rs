//! The control tokens in a template's own text. A tokenizer may not have them, so a word that looks
//! like one serves too.

use std::ops::Range;

use aho_corasick::AhoCorasick;

const MAX_MARKER_BYTES: usize = 64;

/// The `specials` in `text`, and the words beside them such as `<|eot_id|>`, `</s>` and `[/INST]`, in order.
pub(super) fn find(specials: &AhoCorasick, text: &str) -> Vec<Range<usize>> {
    let mut markers: Vec<_> = specials.find_iter(text).map(|found| found.range()).collect();
    let is_apart = |word: &Range<usize>| markers.iter().all(|one| one.end <= word.start || word.end <= one.start);
    let words: Vec<_> = lookalikes(text).filter(is_apart).collect();
    markers.extend(words);
    markers.sort_unstable_by_key(|marker| marker.start);
    markers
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

/// Where two texts part, moved back to the start of a marker of the first that it falls in.
pub(super) fn parting(specials: &AhoCorasick, text: &str, other: &str) -> usize {
    let at = common_prefix(text, other);
    let from = text.floor_char_boundary(at.saturating_sub(MAX_MARKER_BYTES));
    let near = &text[from..text.floor_char_boundary(at + MAX_MARKER_BYTES)];
    let cut = find(specials, near).into_iter().find(|marker| from + marker.start < at && at < from + marker.end);
    cut.map_or(at, |marker| from + marker.start)
}

/// Digits that `text` does not have. They overlap with no shift of themselves.
pub(super) fn absent_from(text: &str) -> String {
    let mut candidates = (0..).map(|number: u64| format!("9{number:012o}"));
    candidates.find(|digits| !text.contains(digits)).expect("a text is finite")
}
