//! JSON as Python and JavaScript write it. Only a record that strict parsing has refused comes here.

/// `text` as strict JSON, if it has no other faults than those below.
#[doc(hidden)]
pub fn mended_json(text: &str) -> String {
    with_finite_numbers(&with_whole_characters(text))
}

/// Python's `json` writes `NaN` and `Infinity`, which JSON does not have. They become null.
pub(super) fn with_finite_numbers(text: &str) -> String {
    let (mut mended, mut rest, mut in_string, mut escaped) = (String::new(), text, false, false);
    while let Some(character) = rest.chars().next() {
        if !in_string
            && let Some(after) =
                ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word))
        {
            mended.push_str("null");
            rest = after;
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
    const ESCAPE_BYTES: usize = r"\u0000".len();
    let unit =
        |at: usize| u16::from_str_radix(text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok();
    let (mut mended, mut done, mut next) = (String::new(), 0, 0);
    for (at, _) in text.match_indices('\\') {
        if at < next {
            continue;
        }
        next = match unit(at) {
            Some(0xD800..0xDC00) if matches!(unit(at + ESCAPE_BYTES), Some(0xDC00..0xE000)) => {
                at + 2 * ESCAPE_BYTES
            }
            Some(0xD800..0xE000) => {
                mended.extend([&text[done..at], r"\ufffd"]);
                done = at + ESCAPE_BYTES;
                done
            }
            _ => at + 2,
        };
    }
    mended + &text[done..]
}
