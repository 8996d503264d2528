//! Finds the end of one word under the patterns of cl100k's family, a character at a time.

use super::Pattern;
use super::characters::{END, class_at};
use super::class::{KIND, LETTER, LOWER, NUMBER, SPACE, UPPER};

/// Where the word that starts at `at` ends. The pattern's alternatives are tried in their order.
#[inline(always)]
pub fn word_end(pattern: Pattern, text: &[u8], at: usize) -> usize {
    let (class, second) = class_at(text, at);
    let may_lead = class & NUMBER == 0 && !is_newline(text[at]);
    if pattern == Pattern::O200k {
        let from = if class & (UPPER | LOWER) == 0 && may_lead { second } else { at };
        let end = cased_end(text, from);
        if end > from {
            return end + contraction_length(&text[end..]);
        }
    } else if let length @ 1.. = contraction_length(&text[at..]) {
        return at + length;
    } else if may_lead {
        let end = skip(text, second, |class| class & LETTER != 0);
        if end > second || class & LETTER != 0 {
            return end;
        }
    }
    if class & NUMBER != 0 {
        let more = if pattern == Pattern::Qwen { 0 } else { 2 };
        return (0..more).fold(second, |end, _| match class_at(text, end) {
            (NUMBER, next) => next,
            _ => end,
        });
    }
    let from = if text[at] == b' ' { second } else { at };
    let end = skip(text, from, |class| class & (KIND | END) == 0);
    if end > from {
        let trails = |&&byte: &&u8| is_newline(byte) || byte == b'/' && pattern == Pattern::O200k;
        return end + text[end..].iter().take_while(trails).count();
    }
    white_end(pattern, text, at)
}

/// The length of the contraction, in any case, that starts `text`, or 0.
#[inline(always)]
pub fn contraction_length(text: &[u8]) -> usize {
    match *text {
        [b'\'', b's' | b'd' | b'm' | b't' | b'S' | b'D' | b'M' | b'T', ..] => 2,
        [b'\'', b'l' | b'L', b'l' | b'L', ..] | [b'\'', b'v' | b'r' | b'V' | b'R', b'e' | b'E', ..] => 3,
        // The long s is a case of s.
        [b'\'', 0xC5, 0xBF, ..] => 3,
        _ => 0,
    }
}

/// Upper case and then lower case, or failing that, upper case alone.
#[inline(always)]
fn cased_end(text: &[u8], from: usize) -> usize {
    let (mut at, mut after_caseless) = (from, None);
    loop {
        match class_at(text, at) {
            (class, next) if class & UPPER != 0 => {
                at = next;
                after_caseless = if class & LOWER != 0 { Some(next) } else { after_caseless };
            }
            (class, next) if class & LOWER != 0 => return skip(text, next, |class| class & LOWER != 0),
            // The regex backs up to the last character that can count as lower case.
            _ => return after_caseless.unwrap_or(at),
        }
    }
}

/// White space goes up to its last line break, or else leaves its last character to the next word.
#[inline(always)]
fn white_end(pattern: Pattern, text: &[u8], from: usize) -> usize {
    let (mut end, mut last, mut after_newline) = (from, from, None);
    while let (SPACE, next) = class_at(text, end) {
        after_newline = if is_newline(text[end]) { Some(next) } else { after_newline };
        (last, end) = (end, next);
    }
    match after_newline {
        _ if end == text.len() && pattern == Pattern::Cl100k => end,
        Some(after) => after,
        None if end == text.len() || last == from => end,
        None => last,
    }
}

#[inline(always)]
fn skip(text: &[u8], mut at: usize, takes: impl Fn(u8) -> bool) -> usize {
    loop {
        match class_at(text, at) {
            (class, next) if takes(class) => at = next,
            _ => return at,
        }
    }
}

#[inline(always)]
fn is_newline(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}
