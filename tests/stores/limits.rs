//! Many shards under few open files, and large inputs under little memory.

use std::fs::File;
use std::io::Write;

use super::{limited, records};
use crate::support::{Finish, Scratch, tokenloom};

#[test]
fn two_thousand_shards_run_a_whole_epoch_with_64_open_files() {
    let scratch = Scratch::new();
    for (index, record) in records(2000, 20).lines().enumerate() {
        scratch.write(&format!("in/{index:04}.jsonl"), format!("{record:300}"));
    }
    let (input, store) = (scratch.path("in"), scratch.path("store"));
    let run = |args: &[&str]| limited("ulimit -n 64", args).finish();
    run(&["prepare", &input, "--out", &store, "--shard-size", "400", "--workers", "0"]).exits(0);
    assert_eq!(run(&["inspect", &store, "--json"]).json()["shards"], 2000);
    run(&["verify", &store]).exits(0);
    for layout in ["windows", "packed"] {
        let epoch =
            |source| run(&["batches", source, "--layout", layout, "--max-length", "32", "--workers", "8"]);
        let batches = epoch(&store).json_lines();
        assert!(batches.len() > 300 && batches == epoch(&input).json_lines(), "{layout}");
    }
}

/// The limit counts all private memory that is reserved, thread stacks included.
const MEMORY_LIMIT: &str = "ulimit -d 100000";

fn write_repeated(path: &str, piece: &str, times: usize) {
    let (mut file, block) = (File::create(path).unwrap(), piece.repeat(10_000));
    (0..times / 10_000).for_each(|_| file.write_all(block.as_bytes()).unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn inputs_whose_tokens_outgrow_memory_are_refused_and_can_be_prepared() {
    // The offsets and ids of the first take 120 MB, and the ids of the second 100 MB.
    let cases = [("line", "word\n", 10_000_000, 20_000_000), ("file", "a,", 25_000_000, 50_000_000)];
    for (documents, piece, times, tokens) in cases {
        let scratch = Scratch::new();
        let (input, store) = (scratch.path("a.txt"), scratch.path("store"));
        write_repeated(&input, piece, times);
        let run = |args: &[&str]| limited(MEMORY_LIMIT, args).args(["--workers", "2"]).finish();
        run(&["batches", &input, "--documents", documents]).refuses(&["prepare", "--stream"]);
        run(&["prepare", &input, "--documents", documents, "--out", &store]).exits(0);
        assert_eq!(tokenloom(["inspect", &store, "--json"]).finish().json()["tokens"], tokens);
        let epoch = run(&["batches", &store, "--layout", "blocks", "--stats", "--json"]).json();
        assert_eq!(epoch["tokens"], (tokens - 1) / 256 * 256);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_cap_on_address_space_is_an_error_and_no_abort() {
    let scratch = Scratch::new();
    // A record is held whole, so this one needs more than the cap, in a job that otherwise needs far less.
    let input = scratch.write("a.jsonl", format!("{{\"text\": \"{}\"}}\n", "weft ".repeat(12_000_000)));
    let out = scratch.path("out");
    let jobs: [&[&str]; 3] = [&["prepare"], &["curate"], &["tokenizer", "train", "--vocab-size", "300"]];
    for (number, job) in jobs.into_iter().enumerate() {
        limited("ulimit -v 100000", job)
            .args([&input, "--out", &format!("{out}{number}"), "--workers", "1"])
            .finish()
            .refuses(&["out of memory", "ulimit -v"]);
    }
}
