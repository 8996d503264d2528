//! `tokenizer train`, as a user meets it.

use std::fs;

use serde_json::json;
use tokenloom_data::SAMPLE_TEXT;

use super::{json_lines, read_json, train};
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

#[test]
fn the_trace_follows_the_tie_rule() {
    let scratch = Scratch::new();
    let (input, out) = (scratch.write("toy.txt", "aaabdaaabac"), scratch.path("toy.json"));
    let printed =
        train(&input, &out, "--vocab-size 300 --min-count 2 --ties first-seen --trace").finish().exits(0);
    let steps = [r#"4  "a" + "a""#, r#"2  "aa" + "a""#, r#"2  "aaa" + "b""#];
    assert_mentions(&printed.stdout, &steps);
    let report = train(&input, &out, "--vocab-size 300 --min-count 2 --trace --json").finish().json();
    assert_eq!(
        report["trace"][1],
        json!({"id": 257, "left_id": 64, "right_id": 65, "left": "a", "right": "b", "count": 2})
    );
    assert_eq!(read_json(&out)["model"]["merges"], json!([["a", "a"], ["a", "b"], ["aa", "ab"]]));
}

#[test]
fn it_prints_both_sizes_and_why_they_differ() {
    let scratch = Scratch::new();
    let (input, out) = (scratch.write("toy.txt", "aaabdaaabac"), scratch.path("toy.json"));
    for (requested, flags, actual, reason) in [
        (258, "", 258, None),
        (128, "", 256, Some("smaller than the alphabet of 256 bytes")),
        (256, "--special-token <s> --special-token </s>", 258, Some("256 bytes plus 2 special tokens")),
        (500, "", 263, Some("every word is one token")),
        (500, "--min-count 2", 259, Some("occurs 2 times")),
        (3, "--alphabet characters", 5, Some("4 characters plus 1 special token")),
        (3, "--algorithm wordpiece", 9, Some("8 characters")),
        (10, "--algorithm wordpiece", 10, None),
        (3, "--algorithm unigram", 5, Some("4 characters")),
        (5, "--algorithm unigram", 5, None),
        (9, "--algorithm word", 3, Some("every word")),
        (4, "--algorithm character", 4, None),
        (9, "--algorithm character --min-count 2", 4, Some("no other character occurs 2 times")),
    ] {
        let printed =
            train(&input, &out, &format!("--vocab-size {requested} {flags}")).finish().exits(0).stdout;
        assert_mentions(
            &printed,
            &[&format!("requested   {requested}\nactual      {actual} "), reason.unwrap_or("")],
        );
        assert_eq!(printed.contains("because"), reason.is_some(), "{printed}");
    }
    assert_eq!(read_json(&out)["model"]["vocab"], json!({"a": 0, "b": 1, "<|endoftext|>": 2, "<|unk|>": 3}));
}

#[test]
fn what_is_trained_works_in_a_store() {
    let scratch = Scratch::new();
    let documents: Vec<_> = SAMPLE_TEXT.split("\n\n").collect();
    let input = scratch.write("in.jsonl", json_lines(&documents));
    for algorithm in ["bpe", "wordpiece", "unigram", "word", "character"] {
        let (file, store) = (scratch.path("out.json"), scratch.path(algorithm));
        let flags = format!("--algorithm {algorithm} --vocab-size 300 --special-token <|endoftext|>");
        train(&input, &file, &flags).finish().exits(0);
        let encoded = tokenloom(["encode", &input, "--eos", "--tokenizer", &file]).finish().json_lines();
        tokenloom(["prepare", &input, "--tokenizer", &file, "--out", &store]).finish().exits(0);
        let separator = read_json(&file)["added_tokens"][0]["id"].clone();
        fs::remove_file(&file).unwrap();
        assert_eq!(tokenloom(["encode", &store]).finish().json_lines(), encoded);
        assert_eq!(encoded.len(), documents.len());
        assert!(encoded.iter().all(|ids| ids.as_array().unwrap().last() == Some(&separator)), "{algorithm}");
    }
}

#[test]
fn the_reading_flags_apply() {
    let scratch = Scratch::new();
    let input = scratch.write("in.csv", "\u{feff}body,lang\r\nab ab,en\r\ncd cd cd,fr\r\n,en\r\n");
    let config = scratch.write("job.toml", "field = 'body'\nfilter = ['lang=fr']");
    let out = scratch.path("out.json");
    let finished =
        train(&input, &out, "--algorithm word --filter lang=en --config").arg(config).finish().exits(0);
    assert_mentions(&finished.stderr, &["1 kept, 1 empty, 1 filtered out"]);
    assert_eq!(read_json(&out)["model"]["vocab"], json!({"ab": 0, "<|endoftext|>": 1, "<|unk|>": 2}));
}

#[test]
fn bad_input_is_refused_and_loses_nothing() {
    let scratch = Scratch::new();
    let old = r#"{"model": {"vocab": {}}}"#;
    let (input, out) = (scratch.write("in.txt", "the end of the text"), scratch.write("out.json", old));
    train(&input, &out, "").finish().refuses(&["--vocab-size"]);
    for (flags, word) in [
        ("--vocab-size 0", "from 1 to"),
        ("--vocab-size 99999999999", "from 1 to"),
        ("--pattern gtp2", "gpt2"),
        ("--pattern whitespace", "--alphabet characters"),
        ("--unknown-token ?", "--unknown-token"),
        ("--algorithm unigram --min-count 2", "--min-count"),
        ("--algorithm wordpiece --ties first-seen", "--ties"),
        ("--sample 10", "at most 1"),
        ("--sample nan", "at most 1"),
        ("--sample 1e-12", "larger share"),
        ("--special-token <s> --special-token <s>", "twice"),
        ("--special-token=", "empty"),
        ("--special-token he", "ordinary token"),
        ("--special-token unseen --algorithm word", "ordinary token"),
        ("--unknown-token end --algorithm wordpiece", "ordinary token"),
        ("--trace --algorithm unigram", "--trace"),
    ] {
        train(&input, &out, &format!("--vocab-size 300 {flags}")).finish().refuses(&[word]);
    }
    for (name, contents, word) in [
        ("empty.txt", "", "empty"),
        ("blank.txt", " \n", "no words"),
        ("cut.jsonl", "{\"text\":\"a\"}\n{", "line 2"),
    ] {
        train(&scratch.write(name, contents), &out, "--algorithm word").finish().refuses(&[name, word]);
    }
    train(&input, &input, "--vocab-size 300").finish().refuses(&["among the inputs"]);
    train(&input, &scratch.path("gone/out.json"), "--vocab-size 300").finish().refuses(&["no folder"]);
    assert_eq!([&input, &out].map(|path| fs::read_to_string(path).unwrap()), ["the end of the text", old]);
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 5);
}

#[test]
fn an_input_takes_the_place_of_a_configs_mixture() {
    let scratch = Scratch::new();
    let config = scratch.write("job.toml", "inputs = ['a.txt', 'b.txt']\nweights = [1, 2]");
    let mut job =
        train(&scratch.write("text.txt", "abc"), &scratch.path("out.json"), "--algorithm word --json");
    assert_eq!(job.args(["--config", &config]).finish().json()["read"]["text_bytes"], 3);
}
