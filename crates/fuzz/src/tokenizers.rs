//! Compiled splitters and tuned engines, against the `tokenizers` crate.

use serde_json::{Value, json};
use tokenloom_tokenizer::{CompiledTwin, Encoder, Engine, Special, Tokenizer};

use crate::{Target, accepted};

/// Any regexes against Oniguruma. A text comes first, and then each split after a NUL and a byte for its options.
pub const REGEX: Target = Target { check: split, seeds: splits };

/// Any `tokenizer.json` that takes a tuned engine against its plain twin. A text comes first, and the file after a NUL.
pub const TOKENIZER: Target = Target { check: encode, seeds: files };

const TEXT: &str = "It's 12345 abab,  the BAB\r\n\r\n  é e\u{301} 中文的，ﬁ<s> ▁a🙂 ";
/// Oniguruma backtracks, and gives up on a search that takes too long.
const MAX_TEXT_CHARACTERS: usize = 16;

fn split(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let mut parts = input.split('\0');
    let text: String = parts.next().unwrap_or_default().chars().take(MAX_TEXT_CHARACTERS).collect();
    let splits = parts.take(3).filter_map(|part| Some((part.get(1..)?, part.as_bytes()[0])));
    CompiledTwin::of_splits(splits).inspect(|twin| twin.assert_agrees(&text)).is_some()
}

fn splits() -> Vec<Vec<u8>> {
    let splits: [&[&str]; 3] = [
        &[
            r"2(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ],
        &[r"2\d{1,3}(?=(?:\d{3})*(?!\d))", "6[一-龥]+", r"5\S++|\s+$"],
        &[r"8^ +?|(?<=a)b|(?>a|ab)c", r":\p{Han}{2}|\x{41}\z"],
    ];
    splits.map(|splits| format!("It's 1234\n  ab 中文\0{}", splits.join("\0")).into_bytes()).into()
}

fn encode(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let Some((text, json)) = input.split_once('\0') else { return false };
    let Some(ours) = accepted(Tokenizer::from_json("ours", json)) else { return false };
    let mut expected = Vec::<u32>::new();
    let outcome = match ours.engine() {
        Engine::Tokenizers => return false,
        // Our own reader finds this key only as it is usually spelt, so the crate gets the file.
        Engine::TunedBpe => Tokenizer::from_json("twin", &json.replace(r#""vocab""#, r#""\u0076ocab""#))
            .and_then(|twin| {
                assert_eq!(twin.engine(), Engine::Tokenizers);
                Encoder::new(&twin).encode(text, Special::Parse, &mut expected)
            }),
        _ => Encoder::new(&ours).encode_plainly(text, Special::Parse, &mut expected),
    };
    // The crate refuses some damage that changes no id.
    outcome
        .inspect(|()| assert_eq!(ours.encode_with(text, Special::Parse).unwrap(), expected, "{input}"))
        .is_ok()
}

fn files() -> Vec<Vec<u8>> {
    let numbered = |tokens: &[&str]| tokens.iter().copied().zip(0..).collect::<Value>();
    let metaspace =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let on_characters = |fallback: &[String]| {
        let mut vocab = vec!["<s>", "?", "a", "b", "▁", "ab", "▁ab", "▁▁", "b▁"];
        vocab.extend(fallback.iter().map(String::as_str));
        json!({"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}, "model": {
            "type": "BPE", "unk_token": "?", "fuse_unk": true, "byte_fallback": !fallback.is_empty(),
            "vocab": numbered(&vocab), "merges": ["a b", "▁ ab", "▁ ▁", "b ▁"],
        }})
    };
    let fallback: Vec<_> = (0..=255).map(|byte| format!("<0x{byte:02X}>")).collect();
    let files = [
        json!({"normalizer": {"type": "NFC"}, "pre_tokenizer": bytes, "decoder": bytes, "model": {
            "type": "BPE", "ignore_merges": true,
            "vocab": numbered(&["<s>", "a", "b", "Ġ", "Ċ", "Ã", "©", "\"", "ab", "Ġa", "Ġab", "abab", "Ã©", "the"]),
            "merges": [["a", "b"], ["Ġ", "a"], ["Ġ", "ab"], ["Ġa", "b"], ["ab", "ab"], ["Ã", "©"]],
        }}),
        on_characters(&[]),
        on_characters(&fallback),
        json!({"pre_tokenizer": {"type": "BertPreTokenizer"}, "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true,
        }, "model": {
            "type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
            "vocab": numbered(&["<s>", "?", "a", "b", "e", "##a", "##b", "##ab", "the", "中", ","]),
        }}),
        json!({"pre_tokenizer": metaspace, "decoder": metaspace, "model": {
            "type": "Unigram", "unk_id": 0,
            "vocab": [["<s>", 0.0], ["?", 0.0], ["▁", -2.0], ["a", -3.0], ["b", -3.5], ["ab", -4.0], ["▁ab", -6.0]],
        }}),
    ];
    let seed = |mut file: Value| {
        file["added_tokens"] = json!([{"id": 0, "content": "<s>", "special": true, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false}]);
        format!("{TEXT}\0{file}").into_bytes()
    };
    files.map(seed).into()
}
