//! Training and comparing tokenizers.

mod compare;
mod limits;
mod reference;
mod saving;
mod split_regex;
mod train;

use std::process::Command;

use serde_json::Value;

use crate::support::tokenloom;

/// `tokenloom tokenizer train`, with more flags that are parted by spaces.
fn train(input: &str, out: &str, flags: &str) -> Command {
    let mut command = tokenloom(["tokenizer", "train", input, "--out", out]);
    command.args(flags.split_whitespace());
    command
}

fn read_json(path: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn json_lines(documents: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    documents.into_iter().map(|text| format!("{}\n", serde_json::json!({"text": text.as_ref()}))).collect()
}
