//! JSON as Python and JavaScript write it. Only a record that strict parsing has refused comes here.

const ESCAPE_BYTES: usize = r"\u0000".len();

/// `text` as strict JSON, if it has no other faults than those below.
#[doc(hidden)]
pub fn mended_json(text: &str) -> String {
    with_finite_numbers(&with_whole_characters(text))
}

/// Python's `json` writes `NaN` and `Infinity`, which JSON does not have. They become null, and so does a number that
/// Python reads as infinite, such as `1e999`.
pub(super) fn with_finite_numbers(text: &str) -> String {
    let (mut mended, mut rest, mut in_string, mut escaped) = (String::new(), text, false, false);
    while let Some(character) = rest.chars().next() {
        let is_in_word = |next: char| next.is_ascii_alphanumeric() || "+-.".contains(next);
        if !in_string && is_in_word(character) {
            let word;
            (word, rest) = rest.split_at(rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()));
            let overflows = word.ends_with(|last: char| last.is_ascii_digit())
                && word.parse().is_ok_and(f64::is_infinite);
            mended.push_str(if overflows || ["NaN", "Infinity", "-Infinity"].contains(&word) {
                "null"
            } else {
                word
            });
            continue;
        }
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        mended.push(character);
        rest = &rest[character.len_utf8()..];
    }
    mended
}

/// Cutting UTF-16 leaves half a surrogate pair. Its escape becomes that of U+FFFD, so no column moves.
pub(super) fn with_whole_characters(text: &str) -> String {
    with_halves_as(text, r"\ufffd")
}

pub(super) fn with_halves_as(text: &str, escape: &str) -> String {
    let (mut mended, mut done) = (String::new(), 0);
    for at in halves(text) {
        mended.extend([&text[done..at], escape]);
        done = at + ESCAPE_BYTES;
    }
    mended + &text[done..]
}

/// Where the escape of each half that stands alone starts.
pub(super) fn halves(text: &str) -> impl Iterator<Item = usize> {
    let unit =
        |at: usize| u16::from_str_radix(text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok();
    let mut next = 0;
    memchr::memchr_iter(b'\\', text.as_bytes()).filter(move |&at| {
        if at < next {
            return false;
        }
        let first = unit(at);
        let is_pair =
            matches!(first, Some(0xD800..0xDC00)) && matches!(unit(at + ESCAPE_BYTES), Some(0xDC00..0xE000));
        next = at + if is_pair { 2 * ESCAPE_BYTES } else { 2 };
        !is_pair && matches!(first, Some(0xD800..0xE000))
    })
}
