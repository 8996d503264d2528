//! The commands that need no libtorch, as a user runs them.

mod accounts;
mod batches;
mod encode;
mod manual;
mod sampling;
mod steering;
mod usage;

use crate::support::{Finish, Finished, Scratch, tokenloom};

/// Runs `tokenloom` in `scratch`, with arguments that hold no spaces.
fn run(scratch: &Scratch, line: &str) -> Finished {
    tokenloom(line.split_whitespace()).current_dir(scratch.root()).finish()
}

/// A folder with `book.txt`, and `docs.jsonl`, whose records are its paragraphs.
fn with_texts() -> Scratch {
    let (scratch, text) = (Scratch::new(), tokenloom_data::SAMPLE_TEXT);
    scratch.write("book.txt", text);
    let records = text.split("\n\n").map(|paragraph| format!("{}\n", serde_json::json!({"text": paragraph})));
    scratch.write("docs.jsonl", records.collect::<String>());
    scratch
}
