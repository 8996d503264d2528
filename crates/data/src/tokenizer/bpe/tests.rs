//! Holds the tuned encoder to its plain twins: the split pattern as a regex, and tiktoken-rs.

use fastrand::Rng;

use super::block::{Classifier, Portable};
use super::{Bpe, Splitter, Tables, always_splits};

const PATTERN: &str = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s";

/// Something of every class and UTF-8 length, and every part of a contraction.
const FRAGMENTS: &[&str] = &[
    " ",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "\u{b}",
    "\u{1c}",
    "\u{85}",
    "\u{a0}",
    "\u{2003}",
    "\u{3000}",
    "'",
    "'",
    "'s",
    "'ll",
    "'ve",
    "'re",
    "'S",
    "s",
    "t",
    "l",
    "e",
    "the",
    " word",
    "Antidisestablishment",
    "é",
    "e\u{301}",
    "ß",
    "мир",
    "中",
    "中文的",
    "の",
    "ーン",
    "한",
    "𠮷",
    "0",
    "42",
    "²",
    "٣",
    "Ⅷ",
    "𝟘",
    ".",
    "...",
    "--------",
    "—",
    "’",
    "，",
    "🙂",
    "\0",
    "\u{feff}",
    "\u{10ffff}",
    "<|endoftext|>",
];

fn tricky_text(rng: &mut Rng) -> String {
    let mut text = String::new();
    for _ in 0..rng.usize(..120) {
        match rng.u8(..20) {
            0 => text.push(rng.char(..)),
            1 => text.push(rng.char(..'\u{3400}')),
            2 => text.push_str(&FRAGMENTS[rng.usize(..FRAGMENTS.len())].repeat(rng.usize(..40))),
            _ => text.push_str(FRAGMENTS[rng.usize(..FRAGMENTS.len())]),
        }
    }
    text
}

fn word_starts(text: &str, classifier: impl Classifier) -> Vec<usize> {
    let mut splitter = Splitter::new(text, classifier);
    let blocks = std::iter::from_fn(|| splitter.next_block());
    blocks
        .flat_map(|block| {
            (0..64).filter(move |bit| block.starts >> bit & 1 == 1).map(move |bit| block.offset + bit)
        })
        .collect()
}

fn encoded(bpe: &mut Bpe<u32>, text: &str) -> Vec<u32> {
    let mut ids = Vec::new();
    bpe.encode(text, &mut ids);
    ids
}

#[test]
fn words_start_where_the_regex_starts_them() {
    let regex = fancy_regex::Regex::new(PATTERN).unwrap();
    let check = |text: &str| {
        let expected: Vec<_> = regex.find_iter(text).map(|word| word.unwrap().start()).collect();
        assert_eq!(word_starts(text, Portable), expected, "{text:?}");
    };
    let mut rng = Rng::with_seed(1);
    (0..3000).for_each(|_| check(&tricky_text(&mut rng)));
    // Every two fragments meet at every place around the end of a block.
    for (first, second) in
        FRAGMENTS.iter().flat_map(|first| FRAGMENTS.iter().map(move |second| (first, second)))
    {
        for lead in 57..=64 {
            check(&format!("{}{first}{second}x", "x".repeat(lead)));
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn avx2_classifies_as_the_portable_code_does() {
    let Some(avx2) = super::block::Avx2::detect() else { return eprintln!("skipped: this CPU has no AVX2") };
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let block = std::array::from_fn(|_| rng.u8(..));
        assert_eq!(avx2.masks(&block), Portable.masks(&block));
    }
}

#[test]
fn ids_equal_tiktokens_in_both_widths_and_on_both_paths() {
    let twin = tiktoken_rs::r50k_base_singleton();
    let (mut wide, mut narrow) = (Bpe::<u32>::new(Tables::gpt2()), Bpe::<u16>::new(Tables::gpt2()));
    let mut rng = Rng::with_seed(3);
    for _ in 0..3000 {
        let text = tricky_text(&mut rng);
        let expected = twin.encode_ordinary(&text);
        assert_eq!(encoded(&mut wide, &text), expected, "{text:?}");
        let mut ids = Vec::new();
        narrow.encode_with(Portable, &text, &mut ids);
        assert!(ids.into_iter().map(u32::from).eq(expected), "{text:?}");
    }
}

#[test]
fn every_code_point_encodes_as_in_tiktoken() {
    let (twin, mut bpe) = (tiktoken_rs::r50k_base_singleton(), Bpe::new(Tables::gpt2()));
    let characters: Vec<char> = ('\0'..=char::MAX).collect();
    for page in characters.chunks(4096) {
        // Whether `'s` is a contraction, and where the blanks go, shows the character's class.
        let text: String = page.iter().map(|c| format!("a{c}'s1{c}1  {c}")).collect();
        assert!(encoded(&mut bpe, &text) == twin.encode_ordinary(&text), "from {:?}", page[0]);
    }
}

#[test]
fn long_words_merge_as_in_tiktoken() {
    let (twin, mut bpe) = (tiktoken_rs::r50k_base_singleton(), Bpe::new(Tables::gpt2()));
    let mut rng = Rng::with_seed(4);
    for alphabet in ["a", "ab", "etaoinsr", "=-", "01"] {
        for length in (1..140).chain([1000, 5000]) {
            let word: String =
                (0..length).map(|_| char::from(*rng.choice(alphabet.as_bytes()).unwrap())).collect();
            assert_eq!(encoded(&mut bpe, &word), twin.encode_ordinary(&word), "{word}");
        }
    }
}

#[test]
fn cutting_at_every_allowed_place_changes_no_id() {
    let (mut bpe, mut rng) = (Bpe::new(Tables::gpt2()), Rng::with_seed(5));
    for _ in 0..1000 {
        let text = tricky_text(&mut rng);
        let (mut pieces, mut from) = (Vec::new(), 0);
        for (before, (at, after)) in text.chars().zip(text.char_indices().skip(1)) {
            if always_splits(before, after) {
                bpe.encode(&text[std::mem::replace(&mut from, at)..at], &mut pieces);
            }
        }
        bpe.encode(&text[from..], &mut pieces);
        assert_eq!(pieces, encoded(&mut bpe, &text), "{text:?}");
    }
}
