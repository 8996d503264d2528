//! Stores and inputs through the real program: kills, limits, pipes, and other tools' readers and writers.

mod arrow;
mod commands;
mod interrupted;
#[cfg(target_os = "linux")]
mod jobs;
mod limits;
mod megatron;
mod parquet;
mod pipes;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finish, program, tokenloom};

/// Records of seeded words, each different from the others.
fn records(count: usize, words: usize) -> String {
    const WORDS: [&str; 8] = [" warp", " weft", " the", " loom's", ",", "\n", " 织布", " 1804"];
    let mut rng = fastrand::Rng::with_seed(1);
    let record = |index| {
        let text: String = (0..rng.usize(1..=words)).map(|_| rng.choice(WORDS).unwrap()).collect();
        format!("{}\n", json!({"text": format!("{index}{text}")}))
    };
    (0..count).map(record).collect()
}

/// Each entry of `folder`, with its bytes if it is a file.
fn snapshot(folder: &str) -> BTreeMap<String, Option<Vec<u8>>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).ok())).collect()
}

/// `tokenloom`, started by a shell after `setup`.
fn limited(setup: &str, args: &[&str]) -> Command {
    let script = format!("{setup} && exec \"$0\" \"$@\"");
    program("sh", ["-c", &script, env!("CARGO_BIN_EXE_tokenloom")].iter().chain(args))
}

/// What `tokenloom encode` gives for these arguments.
#[track_caller]
fn encode(args: &[&str]) -> Vec<Value> {
    tokenloom(["encode"]).args(args).finish().json_lines()
}

/// The ids of each document of a store.
#[track_caller]
fn stored_documents(store: &tokenloom::Store) -> Vec<Value> {
    (0..store.document_count()).map(|index| json!(store.document(index).unwrap())).collect()
}
