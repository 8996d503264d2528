//! Text as a run of tokens that ignores case, spacing and punctuation, in scripts with spaces or without.
//!
//! A token is a word, one character of a script that puts no spaces between words, or an operator. The hashes
//! decide which documents are compared, so changing them changes results.

mod operators;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    Word,
    /// One character of a script without spaces.
    Character,
    /// All the operators between two of the others.
    Operator,
    /// Between two words. It is most likely punctuation, and hashed as a minus in case it is not.
    Hyphen,
}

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

/// Calls `visit` with the hash of each token but operators, and whether it is a character of an unspaced script.
pub fn for_each_token(text: &str, mut visit: impl FnMut(u64, bool)) {
    tokenize::<false>(text, |hash, kind| visit(hash, kind == TokenKind::Character));
}

/// Calls `visit` with the hash and the kind of each token.
pub fn tokenize<const OPERATORS: bool>(text: &str, mut visit: impl FnMut(u64, TokenKind)) {
    // The gap is what lies between two tokens. Few hold a symbol, and only those are looked at again.
    let (mut word, mut gap_start, mut has_symbol) = (0, 0, false);
    // The space at the end closes the last word.
    for (at, character) in text.char_indices().chain([(text.len(), ' ')]) {
        let is_character = !character.is_ascii() && is_unspaced(character);
        let is_letter = !is_character && character.is_alphanumeric();
        if word != 0 && !is_letter {
            visit(std::mem::take(&mut word), TokenKind::Word);
            gap_start = at;
        }
        if has_symbol && (is_letter || is_character || at == text.len()) {
            match operators::hash(text, gap_start..at) {
                Some(hash) => visit(hash, TokenKind::Operator),
                None if gap_start > 0 && &text[gap_start..at] == "-" => {
                    visit(extend(0, '-'.into()), TokenKind::Hyphen)
                }
                None => {}
            }
            has_symbol = false;
        }
        if is_letter {
            word = extend(
                word,
                if character.is_ascii() { u64::from(character) | 0x20 } else { fold(character).into() },
            );
        } else if is_character {
            visit(extend(0, character.into()), TokenKind::Character);
            gap_start = at + character.len_utf8();
        } else {
            has_symbol |= OPERATORS && operators::is_symbol(character);
        }
    }
}

/// A word or a character, with the operator that comes before it or 0. One at the very end is before the word 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Operand {
    pub word: u64,
    operator: u64,
}

pub fn operands(text: &str) -> Vec<Operand> {
    let (mut operands, mut operator) = (Vec::with_capacity(text.len() / 4), 0);
    tokenize::<true>(text, |hash, kind| match kind {
        TokenKind::Operator | TokenKind::Hyphen => operator = hash,
        _ => operands.push(Operand { word: hash, operator: std::mem::take(&mut operator) }),
    });
    operands.extend((operator != 0).then_some(Operand { word: 0, operator }));
    operands
}

/// Whether one operator stands in another's place. A missing one may be punctuation that a copy has lost.
pub fn operators_conflict(ours: &[Operand], theirs: &[Operand]) -> bool {
    let mut pairs = ours.iter().zip(theirs).map(|(one, other)| (one.operator, other.operator));
    pairs.any(|(one, other)| one != other && one != 0 && other != 0)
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
