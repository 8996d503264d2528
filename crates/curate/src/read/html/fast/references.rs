//! Character references, such as `&amp;` and `&#233;`, by the standard's rules and html5ever's tables.

use std::borrow::Cow;

use html5ever::data::{C1_REPLACEMENTS, NAMED_ENTITIES};

/// `text` with its references replaced.
pub fn decode(text: &str, in_attribute: bool) -> Cow<'_, str> {
    let mut pieces = text.split('&');
    let first = pieces.next().unwrap_or_default();
    if first.len() == text.len() {
        return text.into();
    }
    let mut decoded = String::with_capacity(text.len());
    decoded.push_str(first);
    for piece in pieces {
        let found = piece.strip_prefix('#').map_or_else(|| named(piece, in_attribute), numeric);
        let (codes, rest) = found.unwrap_or((['&'.into(), 0], piece));
        decoded.extend(codes.into_iter().filter(|&code| code != 0).filter_map(char::from_u32));
        decoded.push_str(rest);
    }
    decoded.into()
}

/// The code points of the longest name that `text` starts with, and what follows it.
fn named(text: &str, in_attribute: bool) -> Option<([u32; 2], &str)> {
    // The table has each start of a name too, with no code point.
    let starts = (1..).map_while(|length| Some((length, NAMED_ENTITIES.get(text.get(..length)?)?)));
    let (length, &codes) = starts.filter(|(_, codes)| codes.0 != 0).last()?;
    let (name, rest) = text.split_at(length);
    // In `?a=1&copy=2` it is a key.
    let goes_on = rest.starts_with(|next: char| next == '=' || next.is_ascii_alphanumeric());
    (name.ends_with(';') || !(in_attribute && goes_on)).then_some((codes.into(), rest))
}

fn numeric(text: &str) -> Option<([u32; 2], &str)> {
    let (radix, text) = text.strip_prefix(['x', 'X']).map_or((10, text), |text| (16, text));
    let rest = text.trim_start_matches(|digit: char| digit.is_digit(radix));
    let digits = Some(&text[..text.len() - rest.len()]).filter(|digits| !digits.is_empty())?;
    let character = match u32::from_str_radix(digits, radix) {
        Ok(0) | Err(_) => None,
        Ok(code @ 0x80..=0x9F) => C1_REPLACEMENTS[code as usize - 0x80].or(char::from_u32(code)),
        Ok(code) => char::from_u32(code),
    };
    let code = character.unwrap_or(char::REPLACEMENT_CHARACTER).into();
    Some(([code, 0], rest.strip_prefix(';').unwrap_or(rest)))
}
