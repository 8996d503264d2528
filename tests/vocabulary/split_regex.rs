//! Words that are cut at a user's regex, beside Python's `re.split`.

use serde_json::json;
use tokenloom_data::{Algorithm, SAMPLE_TEXT, Special, TokenizerTrainer};

use super::train;
use crate::support::{Finish, Scratch, python};

const COURSE: &str = r#"([,.:;?_!"()\']|--|\s)"#;

fn words(regex: &str) -> TokenizerTrainer {
    TokenizerTrainer::new(Algorithm::Word).split_regex(regex)
}

#[test]
fn the_ids_are_those_of_the_courses_lines() {
    const SPLIT: &str = "
import json, re, sys
for line in sys.stdin:
    regex, text = json.loads(line)
    words = [word.strip() for word in re.split(regex, text) if word.strip()]
    ids = {word: number for number, word in enumerate(sorted(set(words)))}
    print(json.dumps([len(ids) + 2, [ids[word] for word in words]]))";
    let odd = "a--b---c  d_e\u{3000}织布，的人。\r\n it's (so) \t".to_owned();
    let mut cases = Vec::new();
    for regex in [COURSE, "([.,])", "([一-鿿]|\\s)", "(e?)", r"(\s+the\s+)"] {
        cases.extend([(regex, odd.clone()), (regex, SAMPLE_TEXT[..2000].into())]);
    }
    // It is longer than a chunk, and words hold spaces.
    cases.push(("([.,])", SAMPLE_TEXT.repeat(1 + (300 << 10) / SAMPLE_TEXT.len())));
    let lines: String = cases.iter().map(|case| format!("{}\n", json!(case))).collect();
    let theirs = python(SPLIT).finish_with(lines.as_bytes()).json_lines();
    assert_eq!(theirs.len(), cases.len());
    for ((regex, text), theirs) in cases.iter().zip(theirs) {
        let tokenizer = words(regex).train_on_text(text).unwrap().tokenizer().unwrap();
        assert!(
            json!([tokenizer.vocab_size(), tokenizer.encode(text).unwrap()]) == theirs,
            "{regex} on {text:.40}"
        );
    }
}

#[test]
fn a_word_that_spells_a_special_token_stays_text() {
    let text = "tea? <|endoftext|> the <|unk|>";
    let tokenizer = words(COURSE).train_on_text(text).unwrap().tokenizer().unwrap();
    assert_eq!(
        tokenizer.decode(&tokenizer.encode(text).unwrap()).unwrap(),
        "tea ? < |endoftext|> the < |unk|>"
    );
    assert_eq!(tokenizer.encode_with(text, Special::Parse).unwrap().get(2).copied(), tokenizer.eos_id());
}

#[test]
fn the_flag_is_for_words_alone_and_takes_a_valid_regex() {
    let scratch = Scratch::new();
    let (input, out) = (scratch.write("toy.txt", "a-b c-a"), scratch.path("toy.json"));
    assert_eq!(
        train(&input, &out, "--algorithm word --split-regex - --json").finish().json()["actual_size"],
        5
    );
    for (flags, words) in [
        ("--algorithm word --split-regex (", "no valid regex"),
        ("--algorithm word --split-regex - --pattern gpt2", "leave out --pattern or --split-regex"),
        ("--vocab-size 300 --split-regex -", "which is for `word`"),
    ] {
        train(&input, &out, flags).finish().refuses(&[words]);
    }
}
