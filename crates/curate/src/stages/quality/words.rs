//! Words as the published limits count them, punctuation included: spaCy's for English, jieba's for Chinese.
//!
//! The English splitter follows spaCy's rules for prefixes, suffixes and infixes, and its commonest
//! exceptions. It is near enough that verdicts rarely differ, and is not meant to be equal.

use std::sync::LazyLock;

use foldhash::{HashMap, HashMapExt};
use jieba_rs::Jieba;

pub type Split = for<'a> fn(&'a str, &mut dyn FnMut(&'a str));

/// A text's words, each as its number among the distinct ones.
pub struct Words<'a> {
    pub ids: Vec<u32>,
    pub distinct: Vec<Word<'a>>,
}

pub struct Word<'a> {
    pub text: &'a str,
    pub chars: usize,
    pub count: usize,
    pub has_letter: bool,
}

impl<'a> Words<'a> {
    pub fn of(text: &'a str, split: Split) -> Self {
        let (mut ids, mut distinct) = (Vec::with_capacity(text.len() / 4), Vec::<Word>::new());
        let mut known = HashMap::with_capacity((text.len() / 16).min(1 << 14));
        split(text, &mut |text| {
            let id = *known.entry(text).or_insert_with(|| {
                let (chars, has_letter) = (text.chars().count(), text.contains(char::is_alphabetic));
                distinct.push(Word { text, chars, count: 0, has_letter });
                distinct.len() as u32 - 1
            });
            distinct[id as usize].count += 1;
            ids.push(id);
        });
        Self { ids, distinct }
    }

    pub fn count(text: &str, split: Split) -> usize {
        let mut count = 0;
        split(text, &mut |_| count += 1);
        count
    }
}

pub fn chinese<'a>(text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    static JIEBA: LazyLock<Jieba> = LazyLock::new(Jieba::new);
    let words = text.lines().flat_map(|line| JIEBA.cut(line, true));
    words.map(|token| token.word.trim()).filter(|word| !word.is_empty()).for_each(emit);
}

pub fn english<'a>(text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    let mut suffixes = Vec::new();
    for mut rest in text.split_whitespace() {
        while !rest.bytes().all(|byte| byte.is_ascii_alphabetic()) && !is_abbreviation(rest) {
            let start = prefix_length(rest);
            let end = rest.len() - suffix_length(&rest[start..]);
            if start > 0 {
                emit(&rest[..start]);
            }
            if end < rest.len() {
                suffixes.push(&rest[end..]);
            }
            if end - start == rest.len() {
                rest = split_inside(rest, emit);
                break;
            }
            rest = &rest[start..end];
        }
        if matches!(rest, "cannot" | "Cannot") {
            emit(&rest[..3]);
            rest = &rest[3..];
        }
        suffixes.extend(Some(rest).filter(|rest| !rest.is_empty()));
        suffixes.drain(..).rev().for_each(&mut *emit);
    }
}

/// The same for other languages that put spaces between words, with the punctuation of their scripts.
pub fn spaced<'a>(text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    const MARKS: [char; 12] = ['،', '؛', '؟', '۔', '।', '॥', '։', '፡', '።', '፣', '፤', '፧'];
    for part in text.split_inclusive(MARKS) {
        let (words, mark) = part.split_at(part.strip_suffix(MARKS).map_or(part.len(), str::len));
        english(words, emit);
        if !mark.is_empty() {
            emit(mark);
        }
    }
}

/// The same for those such as French, in which `l'eau` is two words.
pub fn elided<'a>(text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    spaced(text, &mut |word| match word.split_once(['\'', '’']) {
        Some((before, after))
            if before.ends_with(char::is_alphabetic) && after.starts_with(char::is_alphabetic) =>
        {
            emit(&word[..word.len() - after.len()]);
            emit(after);
        }
        _ => emit(word),
    });
}

/// The same for those such as German, in which `Jacquard-Webstuhl` is one word.
pub fn hyphenated<'a>(text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    for run in text.split_whitespace() {
        let mut start = 0;
        let joins = |at: usize| {
            let after = run[at..].strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
            after && run[..at].ends_with(char::is_alphanumeric)
        };
        spaced(run, &mut |word| {
            let end = word.as_ptr().addr() - run.as_ptr().addr() + word.len();
            if !(joins(end) || word == "-" && joins(end - 1)) {
                emit(&run[std::mem::replace(&mut start, end)..end]);
            }
        });
    }
}

/// What `split` finds, less the punctuation.
pub fn only_words<'a>(split: Split, text: &'a str, emit: &mut dyn FnMut(&'a str)) {
    split(text, &mut |word| {
        if word.contains(char::is_alphanumeric) {
            emit(word);
        }
    });
}

fn is_abbreviation(word: &str) -> bool {
    let Some(stem) = word.strip_suffix('.') else { return false };
    matches!(stem.as_bytes(), [b'a'..=b'z'])
        || matches!(
            stem,
            "Mr" | "Mrs" | "Ms" | "Dr" | "St" | "Prof" | "Messrs" | "Rev" | "Gen" | "Jr" | "Mt" | "Co"
        )
        || matches!(stem, "Inc" | "Ltd" | "Corp" | "vs" | "e.g" | "i.e" | "E.g" | "I.e" | "a.m" | "p.m")
}

fn is_quote(character: char) -> bool {
    matches!(
        character,
        '\'' | '"' | '`' | ',' | '”' | '“' | '‘' | '´' | '’' | '‚' | '„' | '»' | '«' | '〈'
            ..='】' | '（' | '）'
    )
}

fn is_mark(character: char) -> bool {
    is_quote(character)
        || matches!(
            character,
            ':' | ';' | '!' | '?' | '(' | ')' | '[' | ']' | '{' | '}' | '<' | '>' | '_' | '#' | '*' | '&'
        )
        || matches!(character, '…' | '¿' | '¡' | '。' | '？' | '！' | '，' | '、' | '；' | '：' | '～' | '·')
}

fn is_icon(character: char) -> bool {
    matches!(character, '©' | '®' | '°' | '™' | '\u{2500}'..='\u{27bf}' | '\u{1f300}'..='\u{1faff}')
}

fn prefix_length(word: &str) -> usize {
    let mut characters = word.chars();
    match (characters.next(), characters.next()) {
        (Some('.'), Some('.')) => word.len() - word.trim_start_matches('.').len(),
        (Some('+'), next) => usize::from(!next.is_some_and(|next| next.is_ascii_digit())),
        (Some(first @ ('§' | '%' | '=' | '—' | '–' | '$' | '£' | '€' | '¥')), _) => first.len_utf8(),
        (Some(first), _) if is_mark(first) || is_icon(first) => first.len_utf8(),
        _ => 0,
    }
}

fn suffix_length(word: &str) -> usize {
    let mut characters = word.chars().rev();
    let (Some(last), before) = (characters.next(), characters.next().unwrap_or(' ')) else { return 0 };
    match last {
        '.' if before == '.' => word.len() - word.trim_end_matches('.').len(),
        '.' if before.is_uppercase() => usize::from(characters.next().is_some_and(char::is_uppercase)),
        '.' => usize::from(before.is_alphanumeric() || is_mark(before) || "%-+|".contains(before)),
        's' | 'S' if matches!(before, '\'' | '’') => 1 + before.len_utf8(),
        '+' | '%' | '$' | '£' | '€' if before.is_ascii_digit() => last.len_utf8(),
        _ if is_mark(last) || is_icon(last) || matches!(last, '—' | '–') => last.len_utf8(),
        _ => 0,
    }
}

/// Emits the parts of a word that has marks inside, but for the last, which it returns.
fn split_inside<'a>(word: &'a str, emit: &mut dyn FnMut(&'a str)) -> &'a str {
    let endings = ["n't", "n’t", "'ll", "’ll", "'re", "’re", "'ve", "’ve", "'d", "’d", "'m", "’m"];
    let stem = endings.iter().find_map(|ending| word.strip_suffix(ending));
    if let Some(stem) =
        stem.filter(|stem| (1..7).contains(&stem.len()) && stem.chars().all(char::is_alphabetic))
    {
        emit(stem);
        return &word[stem.len()..];
    }
    if is_address(word) {
        return word;
    }
    let (mut start, mut before) = (0, ' ');
    for (at, character) in word.char_indices() {
        if at >= start && !character.is_alphanumeric() {
            let length = infix_length(before, &word[at..]);
            if length > 0 && at > 0 {
                [&word[start..at], &word[at..at + length]]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .for_each(&mut *emit);
                start = at + length;
            }
        }
        before = character;
    }
    &word[start..]
}

/// spaCy takes anything like `os.path` for a host.
fn is_address(word: &str) -> bool {
    let host = word
        .split_once("://")
        .map_or(word, |(_, rest)| rest)
        .split(['/', '?', '#', ':'])
        .next()
        .unwrap_or_default();
    host.rsplit_once('.').is_some_and(|(name, ending)| {
        name.ends_with(char::is_alphanumeric)
            && name.chars().all(|character| character.is_alphanumeric() || ".-_@".contains(character))
            && ending.len() >= 2
            && ending.chars().all(char::is_lowercase)
    })
}

fn infix_length(before: char, rest: &str) -> usize {
    let follows =
        |length: usize, fits: fn(char) -> bool| if rest[length..].starts_with(fits) { length } else { 0 };
    let first = rest.chars().next().unwrap_or(' ');
    match first {
        '.' if rest.starts_with("..") => rest.len() - rest.trim_start_matches('.').len(),
        '.' if before.is_lowercase() || is_quote(before) => {
            follows(1, |next| next.is_uppercase() || is_quote(next))
        }
        ',' if before.is_alphabetic() => follows(1, char::is_alphabetic),
        '+' | '-' | '*' | '^'
            if before.is_ascii_digit() && follows(1, |next| next.is_ascii_digit() || next == '-') > 0 =>
        {
            1
        }
        '-' | '–' | '—' | '~' if before.is_alphanumeric() => follows(
            rest.chars().take(3).take_while(|&next| next == first).count() * first.len_utf8(),
            char::is_alphabetic,
        ),
        ':' | '<' | '>' | '=' | '/' if before.is_alphanumeric() => follows(1, char::is_alphabetic),
        _ if first == '…' || is_icon(first) => first.len_utf8(),
        _ => 0,
    }
}

#[test]
fn other_languages_split_at_their_own_marks() {
    let cases: [(Split, &str, &str); 3] = [
        (hyphenated, "(Jacquard-Webstuhl), 3-fach - so", "( Jacquard-Webstuhl ) , 3-fach - so"),
        (elided, "L'eau, jusqu’au 'soir'", "L' eau , jusqu’ au ' soir '"),
        (spaced, "यह है। نعم، لا", "यह है । نعم ، لا"),
    ];
    for (split, text, expected) in cases {
        let mut words = Vec::new();
        split(text, &mut |word| words.push(word));
        assert_eq!(words.join(" "), expected);
    }
}
