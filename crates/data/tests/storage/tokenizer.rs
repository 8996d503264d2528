//! Inputs that other tokenizers are known to trip over.

use tokenloom_data::{Corpus, ErrorKind, Special, Store, TokenizeOptions, Tokenizer};

use crate::support::*;

#[test]
fn a_million_of_one_character_round_trips() {
    let gpt2 = Tokenizer::gpt2();
    for repeated in ["a", "!", "\u{301}", " ", "\n", "7", "织"] {
        let text = repeated.repeat(1_000_000) + "x";
        let ids = gpt2.encode(&text).unwrap();
        assert!(gpt2.decode(&ids).unwrap() == text, "{repeated:?}");
        assert!(all_tokens(&Store::from_text(&text, &gpt2).unwrap()) == ids, "{repeated:?}");
    }
}

#[test]
fn part_of_an_emoji_decodes_as_bytes_or_lossily_and_not_strictly() {
    let gpt2 = Tokenizer::gpt2();
    let ids = gpt2.encode("🙂").unwrap();
    assert_eq!(ids, [8582, 25081]);
    assert_eq!(gpt2.decode_bytes(&ids[..1]).unwrap(), b"\xF0\x9F");
    assert_eq!(gpt2.decode_lossy(&ids[..1]).unwrap(), "\u{fffd}");
    fails(gpt2.decode(&ids[..1]), ErrorKind::Input, &["part of a character"]);
}

#[test]
fn an_unknown_id_is_an_error_in_every_decoding() {
    let gpt2 = Tokenizer::gpt2();
    fails(gpt2.decode(&[0, 50_257]), ErrorKind::OutOfRange, &["id 50257"]);
    fails(gpt2.decode_lossy(&[100_256]), ErrorKind::OutOfRange, &["id 100256", "50257"]);
    fails(gpt2.decode_bytes(&[u32::MAX]), ErrorKind::OutOfRange, &["id 4294967295"]);
}

#[test]
fn a_quoted_end_of_text_marker_is_text_and_never_a_boundary() {
    let corpus = Corpus::from_text("a<|endoftext|>b", &options()).unwrap();
    let read = |special| {
        documents(&Store::from_corpus(&corpus, &TokenizeOptions::default().special(special)).unwrap())
    };
    assert_eq!(read(Special::Text), [[64, 27, 91, 437, 1659, 5239, 91, 29, 65]]);
    assert_eq!(read(Special::Parse), [[64, EOS, 65]]);
}
