//! Tells the operators of mathematics and code from the same symbols as hyphens, bullets and markup.

use std::ops::Range;

use super::{continues_word, extend};

/// A longer run of symbols is a drawn line.
const MAX_SYMBOLS: usize = 3;

pub fn is_symbol(character: char) -> bool {
    match character {
        '+' | '-' | '*' | '/' | '=' | '<' | '>' | '%' | '^' | '&' | '|' | '!' => true,
        _ if character.is_ascii() => false,
        '×' | '÷' | '±' | '¬' | '\u{2200}'..='\u{22ff}' => true,
        // The wide `！` is only ever punctuation.
        _ => "＋－＊／＝＜＞％＾＆｜".contains(character),
    }
}

/// One hash for the operators in a gap between the tokens of `text`, if it has any.
pub fn hash(text: &str, gap: Range<usize>) -> Option<u64> {
    let (mut hash, mut at, mut starts_line) = (0, gap.start, gap.start == 0);
    while let Some(skipped) = text[at..gap.end].find(is_symbol) {
        starts_line |= text[at..at + skipped].contains('\n');
        let (before, rest) = text[..gap.end].split_at(at + skipped);
        at = gap.end - rest.trim_start_matches(is_symbol).len();
        let run = &text[before.len()..at];
        if run.chars().count() <= MAX_SYMBOLS && is_operator(run, before, &text[at..], starts_line) {
            hash = run.chars().flat_map(in_ascii).map(u64::from).fold(hash, extend);
        }
    }
    (hash != 0).then_some(hash)
}

fn is_operator(run: &str, before: &str, after: &str, starts_line: bool) -> bool {
    let [last, next] = [before.chars().next_back(), after.chars().next()].map(|side| side.unwrap_or('\n'));
    let is_operand = |side: char| continues_word(side) || "()[]".contains(side);
    match run {
        "-" | "−" if next.is_ascii_digit() => true,
        // Bullets, quotes and rules.
        "-" | "+" | "*" | "**" | "***" | "---" | "===" | ">" | ">>" | ">>>" | "|" if starts_line => false,
        // A hyphen, but for `a-b`.
        "-" if last.is_alphanumeric() && next.is_alphabetic() => {
            !before.chars().nth_back(1).is_some_and(char::is_alphabetic)
                && !after.chars().nth(1).is_some_and(char::is_alphabetic)
        }
        // A dash, but for `i--;`.
        "--" | "---" => matches!(next, ';' | ')'),
        // Emphasis has a word on one side only.
        "*" | "**" | "***" => {
            last.is_whitespace() && next.is_whitespace() || is_operand(last) && is_operand(next)
        }
        "!" | "!!" | "!!!" => (last.is_whitespace() || last == '(') && is_operand(next),
        _ => true,
    }
}

/// One spelling for each operator.
fn in_ascii(symbol: char) -> impl Iterator<Item = char> {
    let (first, second) = match symbol {
        '×' | '∗' | '⋅' => ('*', None),
        '÷' | '∕' => ('/', None),
        '−' => ('-', None),
        '≤' => ('<', Some('=')),
        '≥' => ('>', Some('=')),
        '≠' => ('!', Some('=')),
        '\u{ff01}'..='\u{ff5e}' => (char::from((u32::from(symbol) - 0xfee0) as u8), None),
        _ => (symbol, None),
    };
    std::iter::once(first).chain(second)
}
