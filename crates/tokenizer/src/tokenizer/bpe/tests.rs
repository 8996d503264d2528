//! Holds the tuned encoder to its plain twin, tiktoken-rs.

use fastrand::Rng;
use tiktoken_rs::CoreBPE;

use crate::tokenizer::split::tests::tricky_text;
use crate::tokenizer::{Encoder, Special, Tokenizer};

fn twins() -> [(Tokenizer, &'static CoreBPE); 4] {
    [
        ("gpt2", tiktoken_rs::r50k_base_singleton()),
        ("p50k", tiktoken_rs::p50k_base_singleton()),
        ("cl100k", tiktoken_rs::cl100k_base_singleton()),
        ("o200k", tiktoken_rs::o200k_base_singleton()),
    ]
    .map(|(name, twin)| (Tokenizer::load(name).unwrap(), twin))
}

#[test]
fn ids_equal_tiktokens_in_both_widths() {
    for (ours, twin) in twins() {
        let (mut narrow, mut rng) = (Encoder::<u16>::new(&ours), Rng::with_seed(3));
        for _ in 0..2000 {
            let text = tricky_text(&mut rng);
            let expected = twin.encode_ordinary(&text);
            assert_eq!(ours.encode(&text).unwrap(), expected, "{ours:?}: {text:?}");
            assert_eq!(
                ours.encode_with(&text, Special::Parse).unwrap(),
                twin.encode_with_special_tokens(&text)
            );
            if ours.vocab_size() <= 1 << 16 {
                let mut ids = Vec::new();
                narrow.encode(&text, Special::Text, &mut ids).unwrap();
                assert!(ids.into_iter().map(u32::from).eq(expected), "{ours:?}: {text:?}");
            }
        }
    }
}

#[test]
fn special_tokens_are_tiktokens() {
    for (ours, twin) in twins() {
        assert_eq!(ours.special_tokens().count(), twin.special_tokens().len());
        for (spelling, id) in ours.special_tokens() {
            assert_eq!(twin.encode_with_special_tokens(spelling), [id]);
        }
    }
}

#[test]
fn every_code_point_encodes_as_in_tiktoken() {
    // The planes that are left out have nothing assigned, or are for private use.
    let characters: Vec<char> = ('\0'..'\u{40000}').chain('\u{e0000}'..'\u{f0100}').collect();
    for (ours, twin) in twins() {
        for page in characters.chunks(4096) {
            // Whether `'s` is a contraction, and where the blanks go, shows the character's class.
            let text: String = page.iter().map(|c| format!("a{c}'s1{c}1  {c}A")).collect();
            assert!(
                ours.encode(&text).unwrap() == twin.encode_ordinary(&text),
                "{ours:?} from {:?}",
                page[0]
            );
        }
    }
}

#[test]
fn long_words_merge_as_in_tiktoken() {
    let mut rng = Rng::with_seed(4);
    for (ours, twin) in twins() {
        for alphabet in ["a", "ab", "etaoinsr", "=-", "01", " ", "的一是不了人我在有他这中", "абвгдеоит"]
        {
            let alphabet: Vec<char> = alphabet.chars().collect();
            for length in (1..140).chain([1000, 5000]) {
                let word: String = (0..length).map(|_| rng.choice(&alphabet).unwrap()).collect();
                assert_eq!(ours.encode(&word).unwrap(), twin.encode_ordinary(&word), "{ours:?}: {word}");
            }
        }
    }
}
