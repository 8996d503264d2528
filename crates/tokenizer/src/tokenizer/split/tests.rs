//! Holds the splitters to their plain twins, the patterns as regexes.

use fastrand::Rng;

use super::{Classifier, Pattern, Portable, SplitterTwin, TIKTOKEN_SPELLINGS};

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

#[test]
fn words_are_those_of_the_regex_wherever_text_is_cut() {
    let spellings = patterns().map(|pattern| (pattern, pattern.regex()));
    for (pattern, regex) in
        spellings.chain(TIKTOKEN_SPELLINGS.map(|(pattern, regex)| (pattern, regex.into())))
    {
        let twin = SplitterTwin::spelled(pattern, &regex);
        let check = |text: &str| twin.assert_agrees(text);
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
