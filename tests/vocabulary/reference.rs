//! Python's `tokenizers` loads what we write, encodes as we do, and learns the same merges.

use serde_json::json;
use tokenloom_data::{Corpus, Engine, ReadOptions, SAMPLE_TEXT, Tokenizer};

use super::{json_lines, train};
use crate::support::{Finish, Scratch, python, test_data};

const UNSEEN: &str = "It's 12345 smørrebrød,\r\n\tdef f(x):  return 这是一个测试 龘🙂\n\n";

fn hold_to_python(cases: &[(&[String], &str)]) {
    let scratch = Scratch::new();
    let cases = cases.iter().enumerate().map(|(index, &(documents, flags))| {
        let corpus = scratch.write(&format!("{index}.jsonl"), json_lines(documents));
        let file = scratch.path(&format!("{index}.json"));
        let report = train(&corpus, &file, flags).arg("--json").finish().json();
        let tokenizer = Tokenizer::load(&file).unwrap();
        let text = documents[0].chars().take(3000).chain(UNSEEN.chars()).collect::<String>();
        let ids = tokenizer.encode(&text).unwrap();
        let decoded = tokenizer.decode(&ids).unwrap();
        if report["settings"]["alphabet"] == "bytes" {
            assert_eq!((tokenizer.engine(), &decoded), (Engine::TunedBpe, &text), "{flags}");
        } else {
            assert!(ids.contains(&tokenizer.unknown_id().unwrap()), "{flags}");
        }
        let name = format!("case {index}, {flags}");
        json!({"name": name, "corpus": corpus, "file": file, "report": report, "text": text, "ids": ids, "decoded": decoded})
    });
    let cases = serde_json::to_vec(&cases.collect::<Vec<_>>()).unwrap();
    assert_eq!(python(include_str!("reference.py")).finish_with(&cases).json(), json!([]));
}

#[test]
fn every_algorithm_on_the_sample() {
    let runs = ["aaaaaaaaa abababab aabaabaab", "      ....!!!!\n\n\n\n", "\0\0 é\u{301}\u{a0}字字字 I'LL"];
    let documents: Vec<_> = SAMPLE_TEXT.split_inclusive("\n\n").chain(runs).map(String::from).collect();
    let flags = [
        "--vocab-size 600",
        "--vocab-size 100",
        "--vocab-size 100000",
        "--vocab-size 100000 --min-count 3 --special-token <|endoftext|> --special-token <|填|>",
        "--vocab-size 600 --pattern cl100k",
        "--vocab-size 600 --pattern llama3",
        "--vocab-size 600 --pattern qwen",
        "--vocab-size 600 --pattern o200k",
        "--vocab-size 600 --pattern smollm2",
        "--vocab-size 300 --alphabet characters",
        "--vocab-size 300 --alphabet characters --pattern smollm2",
        "--vocab-size 300 --alphabet characters --pattern whitespace --unknown-token [UNK]",
        "--vocab-size 300 --algorithm wordpiece --special-token [SEP]",
        "--vocab-size 200 --algorithm unigram --special-token <|unk|> --special-token </s>",
        "--vocab-size 200 --algorithm unigram --pattern whitespace",
        "--algorithm word",
        "--algorithm word --pattern gpt2 --vocab-size 50",
        "--algorithm character",
    ];
    hold_to_python(&flags.map(|flags| (&documents[..], flags)));
}

/// About a megabyte, from all over a corpus.
fn some_of(name: &str, one_in: usize) -> Option<Vec<String>> {
    let corpus = Corpus::open([test_data(&format!("corpus/{name}.jsonl.zst"))?], &ReadOptions::default());
    let (mut documents, mut index) = (Vec::new(), 0_usize);
    let visit = |text: &str| {
        index += 1;
        documents
            .extend(index.is_multiple_of(one_in).then(|| text[..text.floor_char_boundary(8000)].to_owned()));
    };
    corpus.unwrap().for_each(visit).unwrap();
    Some(documents)
}

#[test]
fn bpe_on_english_chinese_and_code() {
    let (Some(en), Some(zh), Some(code)) = (some_of("en", 30), some_of("zh", 20), some_of("code", 12)) else {
        return;
    };
    hold_to_python(&[
        (&en, "--vocab-size 8000"),
        (&zh, "--vocab-size 8000"),
        (&code, "--vocab-size 8000"),
        (&en, "--vocab-size 8000 --pattern o200k --special-token <|endoftext|>"),
        (&zh, "--vocab-size 8000 --pattern qwen --min-count 5"),
        (&code, "--vocab-size 8000 --pattern cl100k"),
        (&code, "--vocab-size 4000 --pattern smollm2"),
        (&en, "--vocab-size 4000 --alphabet characters --pattern whitespace"),
        (&zh, "--vocab-size 6000 --alphabet characters"),
        (&code, "--vocab-size 4000 --alphabet characters --pattern llama3"),
    ]);
}
