//! Training gives the same bytes however it is run, and stays within bounds.

use std::fs;

use tokenloom_data::SAMPLE_TEXT;

use super::{json_lines, train};
use crate::support::{Finish, Scratch, assert_mentions, program};

/// Some megabytes in which new words keep coming, so that many pairs tie.
fn documents() -> Vec<String> {
    let (mut random, words) = (fastrand::Rng::with_seed(1), Vec::from_iter(SAMPLE_TEXT.split_inclusive(' ')));
    let mut word = || match random.u8(..200) {
        0 => (0..6).map(|_| random.char('а'..='я')).collect(),
        _ => words[random.usize(..words.len())].to_owned(),
    };
    (0..400).map(|_| (0..1000).map(|_| word()).collect()).collect()
}

#[test]
fn workers_and_pipes_never_change_a_byte() {
    let (scratch, text) = (Scratch::new(), documents().concat());
    let (input, out) = (scratch.write("one.txt", &text), scratch.path("out.json"));
    let record = scratch.write("one.jsonl", json_lines([&text]));
    for flags in [
        "--vocab-size 4000",
        "--vocab-size 4000 --ties first-seen --pattern o200k",
        "--vocab-size 1000 --algorithm wordpiece",
        "--algorithm character",
    ] {
        let written = |input: &str, workers: &str| {
            train(input, &out, flags).args(["--workers", workers]).finish_with(text.as_bytes()).exits(0);
            fs::read(&out).unwrap()
        };
        // A record is never cut into parts, as a text file is.
        let whole = written(&record, "0");
        for (input, workers) in [(&*input, "1"), (&input, "4"), ("-", "2")] {
            assert!(written(input, workers) == whole, "{flags}, {workers} workers");
        }
    }
}

#[test]
fn a_sample_depends_on_its_seed_alone() {
    let (scratch, documents) = (Scratch::new(), documents());
    let forwards = scratch.write("forwards.jsonl", json_lines(&documents));
    let backwards = scratch.write("backwards.jsonl", json_lines(documents.iter().rev()));
    let sampled = |input: &str, flags: &str| {
        let out = scratch.path("out.json");
        let report =
            train(input, &out, &format!("--vocab-size 2000 --sample 0.25 --json {flags}")).finish().json();
        let share =
            report["sampled_bytes"].as_f64().unwrap() / report["read"]["text_bytes"].as_f64().unwrap();
        assert!((0.17..0.33).contains(&share), "{share}");
        fs::read(out).unwrap()
    };
    let first = sampled(&forwards, "--seed 1 --workers 1");
    assert!(first == sampled(&backwards, "--seed 1 --workers 4"));
    assert!(first != sampled(&forwards, "--seed 2"));
}

#[test]
#[cfg(target_os = "linux")]
fn fifty_megabytes_with_no_spaces_take_bounded_memory() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(2));
    let letters: Vec<u8> = (0..50_000_000).map(|_| random.u8(b'a'..=b'z')).collect();
    for (text, all_kept) in [(vec![b'a'; letters.len()], true), (letters, false)] {
        let (input, out) = (scratch.write("solid.txt", text), scratch.path("out.json"));
        let training = train(&input, &out, "--vocab-size 2000 --workers 2 --json");
        let mut limited = program("sh", ["-c", "ulimit -d 400000 && exec \"$@\"", "sh"]);
        let finished = limited.arg(training.get_program()).args(training.get_args()).finish();
        assert_mentions(&finished.stderr, &["50,000,000 bytes are in words of over 4,096 bytes"]);
        assert_eq!(finished.json()["left_out_bytes"] == 0, all_kept);
        assert!(fs::metadata(out).unwrap().len() < 1 << 20);
    }
}

#[test]
fn past_the_memory_limit_it_refuses() {
    let scratch = Scratch::new();
    let (input, out) = (scratch.write("in.jsonl", json_lines(documents())), scratch.path("out.json"));
    // The first limit is passed while counting, and the second only by the tables for merging.
    for flags in ["--algorithm word --memory-limit 20K", "--vocab-size 300 --memory-limit 600K --workers 1"] {
        train(&input, &out, flags).finish().refuses(&["--sample", "--memory-limit"]);
    }
    train(&input, &out, "--algorithm word --memory-limit 600K --workers 1").finish().exits(0);
}
