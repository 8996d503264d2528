//! Text as a run of tokens that ignores case, spacing and punctuation, in scripts with spaces or without.
//!
//! A token is a word, or one character of a script that puts no spaces between words. The hashes decide
//! which documents are compared, so changing them changes results.

pub fn is_han(character: char) -> bool {
    matches!(character, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

pub fn is_kana(character: char) -> bool {
    matches!(character, '\u{3041}'..='\u{30fa}')
}

/// Han, kana, Thai, Lao, Tibetan, Myanmar and Khmer.
pub fn is_unspaced(character: char) -> bool {
    is_han(character)
        || is_kana(character)
        || matches!(character, '\u{e01}'..='\u{109f}' | '\u{1780}'..='\u{17d3}')
}

/// Whether a word that touches this character would go on with it.
pub fn continues_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || !is_unspaced(character) && character.is_alphanumeric()
}

/// The finalizer of SplitMix64.
pub fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Extends the hash of a sequence by one item.
pub fn extend(hash: u64, item: u64) -> u64 {
    (hash.rotate_left(23) ^ item).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Calls `visit` with the hash of each token, and whether it is a character of an unspaced script.
pub fn for_each_token(text: &str, mut visit: impl FnMut(u64, bool)) {
    let mut word = 0;
    for character in text.chars() {
        if character.is_ascii_alphanumeric() {
            word = extend(word, u64::from(character) | 0x20);
            continue;
        }
        let unspaced = !character.is_ascii() && is_unspaced(character);
        if !unspaced && !character.is_ascii() && character.is_alphanumeric() {
            word = extend(word, fold(character).into());
            continue;
        }
        if word != 0 {
            visit(std::mem::take(&mut word), false);
        }
        if unspaced {
            visit(extend(0, character.into()), true);
        }
    }
    if word != 0 {
        visit(word, false);
    }
}

/// One form for a letter in any case and width. Going by way of the capital joins `σ` and `ς`.
fn fold(character: char) -> char {
    match character {
        '\u{ff10}'..='\u{ff5a}' => char::from((u32::from(character) - 0xfee0) as u8).to_ascii_lowercase(),
        _ => character.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(character),
    }
}

/// The host of a URL in lower case. A bare domain is its own host.
pub fn host_of(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '\\', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default().split(':').next().unwrap_or_default();
    host.trim().trim_start_matches("*.").trim_matches('.').to_lowercase()
}

/// A host and each domain above it: `a.b.org`, `b.org`, `org`.
pub fn domains_of(host: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(host), |host| Some(host.split_once('.')?.1))
}

/// At most `count` characters of `text`, with a mark where it was cut.
pub fn excerpt(text: &str, count: usize) -> String {
    text.char_indices().nth(count).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
