//! The fast way to one top-level string of a JSON object: a single pass, with no allocation.
//!
//! It only ever says yes. Whatever it does not recognize goes to its plain twin, serde_json, which
//! then gives the verdict and the message.
#![allow(unsafe_code)]

const STRIDE: usize = 32;

/// The string under the key `field`, if `record` is a valid object that plainly has one.
pub fn top_level_string<'a>(record: &str, field: &str, scratch: &'a mut Vec<u8>) -> Option<&'a str> {
    let mut rest = after(record.as_bytes(), b'{')?;
    // Unescaping never lengthens a string, and a copy may run one stride past its end.
    if scratch.len() < record.len() + STRIDE {
        scratch.resize(record.len() + STRIDE, 0);
    }
    let mut found = None;
    loop {
        // Other strings are unescaped too, to check them, into the room after the one that counts.
        let spare = &mut scratch[found.unwrap_or(0)..];
        let (key_length, after_key) = unescape(after(rest, b'"')?, spare)?;
        let wanted = &spare[..key_length] == field.as_bytes();
        rest = after(after_key, b':')?;
        rest = match (after(rest, b'"'), wanted) {
            (Some(string), true) => {
                unescape(string, scratch).map(|(length, rest)| (found = Some(length), rest).1)?
            }
            (Some(string), false) => unescape(string, spare)?.1,
            (None, true) => return None,
            (None, false) => skip_value(rest)?,
        };
        match after(rest, b',') {
            Some(more) => rest = more,
            None => break,
        }
    }
    let text = &scratch[..found.filter(|_| after(rest, b'}').is_some_and(<[u8]>::is_empty))?];
    // SAFETY: `text` holds whole characters of `record`, which is a `str`, and encoded `char`s.
    Some(unsafe { std::str::from_utf8_unchecked(text) })
}

/// What follows `expected`, which may come after white space.
#[inline(always)]
fn after(bytes: &[u8], expected: u8) -> Option<&[u8]> {
    let start = bytes.iter().position(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n'))?;
    (bytes[start] == expected).then(|| &bytes[start + 1..])
}

fn skip_value(bytes: &[u8]) -> Option<&[u8]> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde_json::Value>();
    values.next()?.ok()?;
    let (value, rest) = bytes.split_at(values.byte_offset());
    // Alone, a value may nest one level deeper than it may inside its record.
    (memchr::memchr2_iter(b'[', b'{', value).count() < 100).then_some(rest)
}

/// Unescapes up to the closing quote. Returns the length written, and what follows the quote.
fn unescape<'a>(mut string: &'a [u8], out: &mut [u8]) -> Option<(usize, &'a [u8])> {
    let mut length = 0;
    loop {
        let plain = match string.first_chunk::<STRIDE>() {
            Some(stride) => {
                out[length..length + STRIDE].copy_from_slice(stride);
                // Stepping by a constant lets the next stride start before this one is judged.
                let Some(plain) = first_special(stride) else {
                    (string, length) = (&string[STRIDE..], length + STRIDE);
                    continue;
                };
                plain
            }
            None => {
                out[length..length + string.len()].copy_from_slice(string);
                string.iter().position(is_special)?
            }
        };
        length += plain;
        string = &string[plain..];
        loop {
            let (byte, rest) = match string {
                [b'"', rest @ ..] => return Some((length, rest)),
                [b'\\', b'n', rest @ ..] => (b'\n', rest),
                [b'\\', byte @ (b'"' | b'\\' | b'/'), rest @ ..] => (*byte, rest),
                [b'\\', b't', rest @ ..] => (b'\t', rest),
                [b'\\', b'r', rest @ ..] => (b'\r', rest),
                [b'\\', b'b', rest @ ..] => (0x08, rest),
                [b'\\', b'f', rest @ ..] => (0x0C, rest),
                _ => {
                    let (character, rest) = unicode_escape(string)?;
                    length += character.encode_utf8(&mut out[length..]).len();
                    string = rest;
                    // Python writes every character outside ASCII this way, so more are likely.
                    if string.starts_with(b"\\") { continue } else { break }
                }
            };
            out[length] = byte;
            (string, length) = (rest, length + 1);
            break;
        }
    }
}

/// `\uXXXX`, or two of them that are a surrogate pair.
#[inline(always)]
fn unicode_escape(string: &[u8]) -> Option<(char, &[u8])> {
    fn unit(string: &[u8]) -> Option<(u32, &[u8])> {
        let (digits, rest) = string.strip_prefix(b"\\u")?.split_first_chunk::<4>()?;
        Some((
            digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))?,
            rest,
        ))
    }
    match unit(string)? {
        (high @ 0xD800..0xDC00, rest) => match unit(rest)? {
            (low @ 0xDC00..0xE000, rest) => {
                Some((char::from_u32(0x10000 + ((high & 0x3FF) << 10 | low & 0x3FF))?, rest))
            }
            _ => None,
        },
        (single, rest) => Some((char::from_u32(single)?, rest)),
    }
}

fn is_special(&byte: &u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < 0x20
}

#[cfg(not(target_arch = "x86_64"))]
fn first_special(stride: &[u8; STRIDE]) -> Option<usize> {
    let any = stride.iter().fold(false, |any, byte| any | is_special(byte));
    any.then(|| stride.iter().position(is_special))?
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn first_special(stride: &[u8; STRIDE]) -> Option<usize> {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 CPU has SSE2, and these calls touch no memory.
    let [low, high] = bytemuck::cast::<_, [__m128i; 2]>(*stride).map(|half| unsafe {
        let equal = |byte: u8| _mm_cmpeq_epi8(half, _mm_set1_epi8(byte as i8));
        let control = _mm_cmpeq_epi8(_mm_min_epu8(half, _mm_set1_epi8(0x1F)), half);
        _mm_movemask_epi8(_mm_or_si128(control, _mm_or_si128(equal(b'"'), equal(b'\\')))) as u32
    });
    let mask = low | high << 16;
    (mask != 0).then(|| mask.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use super::top_level_string;

    #[test]
    fn whatever_it_accepts_serde_json_reads_the_same() {
        const STRINGS: &[&str] = &[
            "a",
            "plain words that fill more than one stride",
            "é中🙂",
            r"\n",
            r"\\",
            r#"\""#,
            r"\/",
            r"\b\f\r\t",
            r"\u00e9",
            r"\u4E2D",
            r"\ud83d\ude42",
            r"\u0000",
        ];
        const DAMAGE: &[&str] = &[
            "\"", "\\", r"\ud83d", r"\ude42", r"\u12", r"\x", "\n", "\u{1}", "\u{c}", ",", "}", "{", ":",
            " ", "1",
        ];
        const VALUES: &[&str] =
            &["1", "-2.5e3", "null", "true", "[1, \"]\"]", r#"{"text": "inner"}"#, "1e999"];
        let (mut rng, mut scratch, mut accepted) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        for _ in 0..30_000 {
            let mut members = Vec::new();
            for _ in 0..rng.usize(1..4) {
                let string: String = (0..rng.usize(..8)).map(|_| *rng.choice(STRINGS).unwrap()).collect();
                let value = if rng.u8(..4) == 0 {
                    (*rng.choice(VALUES).unwrap()).into()
                } else {
                    format!("\"{string}\"")
                };
                members.push(format!(
                    "\"{}\" : {value}",
                    rng.choice(["text", "id", r"t\u0065xt", "Text"]).unwrap()
                ));
            }
            let mut record = format!("{{{}}}", members.join(", "));
            if rng.bool() {
                record.insert_str(
                    record.floor_char_boundary(rng.usize(..=record.len())),
                    rng.choice(DAMAGE).unwrap(),
                );
            }
            if let Some(text) = top_level_string(&record, "text", &mut scratch) {
                let twin: serde_json::Value = serde_json::from_str(&record).expect(&record);
                assert_eq!(twin["text"], text, "{record}");
                accepted += 1;
            }
        }
        assert!(accepted > 8000, "the fast path took only {accepted} records");
    }
}
