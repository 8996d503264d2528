//! Files that are damaged, unsupported, or only saved in an unusual way.

use std::fs;

use tokenloom::{SAMPLE_TEXT, Special, Tokenizer};

use super::made;
use crate::support::{Finish, Scratch, tokenloom};

const WORDS: &str = r#"{"pre_tokenizer": {"type": "Whitespace"},
"model": {"type": "WordLevel", "vocab": {"?": 0, "the": 1, "férry": 2}, "unk_token": "?"}}"#;

#[test]
fn each_fault_has_its_reason() {
    let scratch = Scratch::new();
    let (model, ranks) = (fs::read(made("bpe.model")).unwrap(), made("r50k_base.tiktoken"));
    let cases: [(String, &[&str], &[&str]); 19] = [
        ("cl100".into(), &[], &["did you mean `cl100k`"]),
        ("owner/model".into(), &[], &["hf:owner/model"]),
        (scratch.write("empty/notes.txt", "").replace("notes.txt", ""), &[], &["no tokenizer.json"]),
        (scratch.write("cut.json", &WORDS[..60]), &[], &["cut.json", "cut short"]),
        (scratch.write("other.json", "{\"a\": 1}"), &[], &["no tokenizer.json that can be read"]),
        (
            scratch.write("odd.json", WORDS.replace("Whitespace", "Blank")),
            &[],
            &["`pre_tokenizer` has an unknown"],
        ),
        (scratch.write("nothing.tiktoken", ""), &["--pattern", "gpt2"], &["does not start with a token"]),
        (scratch.write("huge.json", WORDS.replace(": 2", ": 4000000000")), &[], &["past the limit"]),
        (scratch.write("cut.model", &model[..model.len() / 2]), &[], &["damaged"]),
        (scratch.write("nothing.model", ""), &[], &["cut short"]),
        (scratch.write("lfs.model", "version https://git-lfs.github.com/spec/v1\n"), &[], &["git lfs pull"]),
        (made("char.model"), &[], &["character model", "cannot encode exactly"]),
        (made("suffix.model"), &[], &["blanks after words"]),
        (ranks.clone(), &[], &["--pattern"]),
        (ranks.clone(), &["--pattern", "lama3"], &["did you mean `llama3`"]),
        (scratch.write("cut.tiktoken", "IQ== 0\nIg== 1\n"), &["--pattern", "gpt2"], &["not every byte"]),
        (scratch.write("bad.tiktoken", "IQ== 0\nIg==\n"), &["--pattern", "gpt2"], &["line 2"]),
        ("gpt2".into(), &["--special-token", "<a>=5"], &["cannot have id 5"]),
        ("gpt2".into(), &["--eos-token", "<stop>"], &["no token `<stop>`"]),
    ];
    for (name, flags, words) in cases {
        tokenloom(["encode", "--text", "hi", "--tokenizer", &name]).args(flags).finish().refuses(words);
    }
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let scratch = Scratch::new();
    let utf16 =
        |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let ranks = fs::read_to_string(made("r50k_base.tiktoken")).unwrap();
    for (text, pattern, expected) in
        [(WORDS, None, vec![1, 2]), (&ranks, Some("gpt2"), Tokenizer::gpt2().encode("the férry").unwrap())]
    {
        let windows = text.replace('\n', "\r\n");
        for bytes in [
            format!("\u{feff}{text}").into(),
            utf16(&windows),
            windows.into(),
            text.replace('\n', "\r").into(),
            format!("\n{}", text.trim_end()).into(),
        ] {
            let builder = pattern
                .into_iter()
                .fold(Tokenizer::builder(&scratch.write("VOCABULARY", bytes)), |builder, name| {
                    builder.pattern(name)
                });
            assert_eq!(builder.build().unwrap().encode("the férry").unwrap(), expected);
        }
    }
}

#[test]
fn settings_may_hold_the_numbers_that_only_python_writes() {
    let scratch = Scratch::new();
    let file = scratch.write("tokenizer.json", WORDS);
    let settings = r#"{"model_max_length": Infinity, "a": [NaN, -Infinity], "chat_template": "\" NaN"}"#;
    scratch.write("tokenizer_config.json", settings);
    assert_eq!(Tokenizer::load(&file).unwrap().chat_template(), Some("\" NaN"));
}

#[test]
fn altered_bytes_never_cause_a_panic() {
    let (scratch, mut rng, mut refused) = (Scratch::new(), fastrand::Rng::with_seed(7), 0);
    for original in
        [fs::read(made("bpe.model")).unwrap(), fs::read(made("unigram.model")).unwrap(), WORDS.into()]
    {
        for _ in 0..150 {
            let mut bytes = original.clone();
            // The pieces come first in a model, and most of the rest is its character map.
            let reach = if rng.bool() { bytes.len() } else { bytes.len().min(9000) };
            (0..rng.usize(1..4)).for_each(|_| bytes[rng.usize(..reach)] = rng.u8(..));
            let used = Tokenizer::load(&scratch.write("altered", bytes)).and_then(|ours| {
                ours.decode_lossy(&ours.encode_with(&format!("{SAMPLE_TEXT:.500}ﬁ①"), Special::Parse)?)
            });
            refused += usize::from(used.is_err());
        }
    }
    assert!((50..450).contains(&refused), "{refused}");
}
