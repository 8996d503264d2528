//! Holds the splitters to their plain twins, the patterns as regexes.

use fancy_regex::Regex;
use fastrand::Rng;

use super::{Classifier, EachWord, Pattern, Portable, TIKTOKEN_SPELLINGS};

/// Something of every class, case and UTF-8 length, and every part of a contraction.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    " ", " ", "  ", "\n", "\r\n", " \n", "\t", "\u{b}", "\u{1c}", "\u{85}", "\u{a0}", "\u{2003}", "\u{3000}",
    "'", "'", "'s", "'ll", "'ve", "'re", "'S", "'lL", "'ſ", "s", "t", "l", "e", "the", " word", "A", "HTTP",
    "Antidisestablishment", "é", "É", "ǅ", "e\u{301}", "\u{301}", "ß", "мир", "中", "中文的", "の", "ーン", "한",
    "𠮷", "0", "42", "12345", "²", "٣", "Ⅷ", "𝟘", ".", "...", "/", ".\n/", "--------", "—", "’", "，", "🙂",
    "\0", "\u{feff}", "\u{10ffff}", "<|endoftext|>",
];

pub fn tricky_text(rng: &mut Rng) -> String {
    let mut text = String::new();
    // Text that is nearly all ASCII takes another path than text that is not.
    let wide_share = *rng.choice(&[0.0, 0.1, 1.0]).unwrap();
    for _ in 0..rng.usize(..120) {
        let before = text.len();
        match rng.u8(..20) {
            0 => text.push(rng.char(..)),
            1 => text.push(rng.char(..'\u{3400}')),
            2 => text.push_str(&FRAGMENTS[rng.usize(..FRAGMENTS.len())].repeat(rng.usize(..40))),
            _ => text.push_str(FRAGMENTS[rng.usize(..FRAGMENTS.len())]),
        }
        if !text[before..].is_ascii() && rng.f32() >= wide_share {
            text.truncate(before);
        }
    }
    text
}

fn patterns() -> impl Iterator<Item = Pattern> {
    Pattern::NAMES.iter().map(|name| name.parse().unwrap())
}

fn words(pattern: Pattern, text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    pattern.split_with(Portable, text, EachWord { text, visit: |word| words.push(word) });
    words
}

fn regex_words<'a>(pattern: Pattern, regex: &Regex, text: &'a str) -> Vec<&'a str> {
    let stands_alone = |character: char| pattern == Pattern::Smollm2 && character.is_numeric();
    let pieces = text.split_inclusive(stands_alone).flat_map(|piece| {
        let (before, digit) = piece.split_at(piece.trim_end_matches(stands_alone).len());
        [before, digit]
    });
    pieces.flat_map(|piece| regex.find_iter(piece).map(|word| word.unwrap().as_str())).collect()
}

#[test]
fn words_are_those_of_the_regex() {
    let spellings = patterns().map(|pattern| (pattern, pattern.regex()));
    for (pattern, regex) in
        spellings.chain(TIKTOKEN_SPELLINGS.map(|(pattern, regex)| (pattern, regex.into())))
    {
        let regex = Regex::new(&regex).unwrap();
        let check = |text: &str| {
            assert_eq!(words(pattern, text), regex_words(pattern, &regex, text), "{pattern}: {text:?}");
        };
        let mut rng = Rng::with_seed(1);
        (0..3000).for_each(|_| check(&tricky_text(&mut rng)));
        // Every two fragments meet at every place around the end of a block.
        for (first, second) in
            FRAGMENTS.iter().flat_map(|first| FRAGMENTS.iter().map(move |second| (first, second)))
        {
            (57..=64).for_each(|lead| check(&format!("x {}{first}{second}x", "x".repeat(lead - 2))));
        }
    }
}

#[test]
fn cutting_at_every_allowed_place_changes_no_word() {
    let mut rng = Rng::with_seed(5);
    for pattern in patterns() {
        for _ in 0..1000 {
            let text = tricky_text(&mut rng);
            let (mut pieces, mut from) = (Vec::new(), 0);
            for (before, (at, after)) in text.chars().zip(text.char_indices().skip(1)) {
                if pattern.always_splits(before, after) {
                    pieces.extend(words(pattern, &text[std::mem::replace(&mut from, at)..at]));
                }
            }
            pieces.extend(words(pattern, &text[from..]));
            assert_eq!(pieces, words(pattern, &text), "{pattern}: {text:?}");
        }
    }
}

#[test]
fn published_spellings_are_known() {
    let llama = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    assert_eq!(Pattern::of_regex(llama), Some(Pattern::Llama3));
    assert_eq!(Pattern::of_regex(&llama.replace("{1,3}", "")), Some(Pattern::Qwen));
    assert_eq!(Pattern::of_regex(tiktoken_rs::O200K_BASE_PAT_STR), Some(Pattern::O200k));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn avx2_classifies_as_the_portable_code_does() {
    let Some(avx2) = super::Avx2::detect() else { return eprintln!("skipped: this CPU has no AVX2") };
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let block = std::array::from_fn(|_| rng.u8(..));
        assert_eq!(avx2.masks(&block), Portable.masks(&block));
    }
}
