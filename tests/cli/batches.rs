use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::{run, with_texts};
use crate::support::{Finish, assert_mentions, tokenloom};

#[test]
fn a_packed_line_has_every_field() {
    let scratch = with_texts();
    scratch.write("two.jsonl", "{\"text\": \"a b\"}\n{\"text\": \"c\"}\n");
    let expected = json!({
        "inputs": [[64, 275, 50256, 66, 50256, 50256]],
        "targets": [[275, 50256, -100, 50256, -100, -100]],
        "position_ids": [[0, 1, 2, 0, 1, 0]],
        "segment_ids": [[1, 1, 1, 2, 2, 0]],
        "cu_seqlens": [0, 3, 5, 6],
        "max_seqlen": 3,
        "loss_tokens": 3,
    });
    assert_eq!(run(&scratch, "batches two.jsonl --layout packed --max-length 6").json(), expected);
    let shown = run(&scratch, "batches two.jsonl --layout packed --max-length 6 --show").exits(0).stdout;
    assert_mentions(&shown, &["⟦a⟧ b<|endoftext|> ‖ ⟦c⟧<|endoftext|> ‖ padding × 1"]);
}

#[test]
fn shown_text_cannot_drive_the_terminal() {
    let scratch = with_texts();
    scratch.write("loud.txt", "\x1b[2Jone\ntwo three four five six");
    let shown = run(&scratch, "batches loud.txt --max-length 8 --no-shuffle --show").exits(0).stdout;
    assert!(!shown.contains('\x1b') && shown.contains(r"one\ntwo"), "{shown}");
}

#[test]
fn chinese_is_shown_as_whole_characters_and_a_part_of_one_as_bytes() {
    let scratch = with_texts();
    scratch.write("zh.txt", "织布的人坐在窗前，\u{fffd}把经线一根一根地穿好。".repeat(20));
    let shown = |line: &str| run(&scratch, line).exits(0).stdout;
    let rows = shown("batches zh.txt --max-length 10 --stride 1 --no-shuffle --show");
    assert_mentions(&rows, &[r"   0  ⟦织⟧布的人坐 →\xe5\x9c", r"   1  ⟦\xbb⟧\x87布的人坐\xe5\x9c →\xa8"]);
    let traced = shown("trace zh.txt --max-length 9 --stride 1 --step 0");
    for printed in [rows, traced, shown("inspect zh.txt")] {
        assert!(printed.contains(r"\x") && !printed.contains(char::REPLACEMENT_CHARACTER), "{printed}");
    }
}

#[test]
fn eos_follows_documents_unless_the_sole_argument_is_one_text() {
    let scratch = with_texts();
    scratch.write("one/book.txt", tokenloom_data::SAMPLE_TEXT);
    let tokens = |inputs: &str| {
        run(&scratch, &format!("batches {inputs} --stats --json")).json()["data"]["tokens"].as_u64().unwrap()
    };
    let plain = tokens("book.txt");
    assert_eq!(
        ["one", "book.txt --eos", "one --no-eos", "book.txt book.txt"].map(tokens),
        [plain + 1, plain + 1, plain, 2 * plain + 2]
    );
}

#[test]
fn steps_run_on_across_epochs_unless_epochs_stop_them() {
    let scratch = with_texts();
    let count = |flags: &str| run(&scratch, &format!("batches book.txt {flags}")).json_lines().len();
    let epoch = count("");
    assert_eq!(
        ["--epochs 3", "--steps 50", "--steps 50 --epochs 2", "--steps 1 --epochs 2"].map(count),
        [3 * epoch, 50, 2 * epoch, 1]
    );
}

#[test]
fn a_state_from_text_resumes_on_its_store_and_on_other_ranks() {
    let scratch = with_texts();
    let job = "--layout packed --packing best-fit --repack --max-length 32 --epochs 2";
    let unbroken = run(&scratch, &format!("batches docs.jsonl {job}")).json_lines();
    run(
        &scratch,
        &format!(
            "batches docs.jsonl {job} --batch-size 2 --rank 1 --world-size 2 --steps 3 --save-state s.json"
        ),
    )
    .exits(0);
    run(&scratch, "prepare docs.jsonl --out store --shard-size 1K").exits(0);
    assert_eq!(run(&scratch, &format!("batches store {job} --resume s.json")).json_lines(), unbroken[3..]);
    run(&scratch, &format!("batches store {job} --resume s.json --seed 9"))
        .refuses(&["s.json", "`seed`", "123", "9"]);
    run(&scratch, &format!("batches docs.jsonl {job} --resume s.json --no-eos")).refuses(&["`eos`"]);
    run(&scratch, &format!("batches store {job} --resume book.txt"))
        .refuses(&["book.txt", "no saved loader state"]);
}

#[test]
fn the_rank_comes_from_flags_and_else_from_the_environment() {
    let scratch = with_texts();
    let launched = |flags: &[&str]| {
        tokenloom([&["batches", &scratch.path("book.txt")], flags].concat())
            .envs([("RANK", "1"), ("WORLD_SIZE", "2")])
            .finish()
    };
    assert_mentions(&launched(&[]).stderr, &["rank 1 of 2"]);
    assert_eq!(
        launched(&[]).json_lines(),
        run(&scratch, "batches book.txt --rank 1 --world-size 2").json_lines()
    );
    assert_eq!(
        launched(&["--rank", "0", "--world-size", "1"]).json_lines(),
        run(&scratch, "batches book.txt").json_lines()
    );
}

#[test]
fn what_is_lost_is_told() {
    let scratch = with_texts();
    assert_mentions(
        &run(&scratch, "batches book.txt --max-length 4 --stride 5").stderr,
        &["warning", "never trained"],
    );
    let truncated = run(
        &scratch,
        "batches docs.jsonl --layout padded --max-length 32 --overlong truncate --stats --json",
    );
    assert_mentions(&truncated.stderr, &["warning", "--overlong truncate loses"]);
    let stats = truncated.json();
    let count = |value: &serde_json::Value| value.as_u64().unwrap();
    assert_eq!(
        count(&stats["tokens"]) + count(&stats["epoch"]["lost_tokens"]),
        count(&stats["data"]["tokens"])
    );
    assert!(stats["padding_share"].as_f64() > Some(0.0) && stats["lost_share"].as_f64() > Some(0.0));
}

#[test]
fn mixtures_and_splits_are_reported() {
    let scratch = with_texts();
    run(&scratch, "prepare docs.jsonl --out store").exits(0);
    let mixture = "batches store book.txt --weights 0.75,0.25 --max-length 16";
    run(&scratch, mixture).refuses(&["--steps"]);
    let stats = run(&scratch, &format!("{mixture} --steps 10 --stats --json")).json();
    assert_eq!([0, 1].map(|source| stats["sources"][source]["rows"].clone()), [30, 10]);
    assert_eq!(stats["sources"][1]["name"], "book.txt");

    let data = |flags: &str| {
        run(&scratch, &format!("batches {flags} --max-length 8 --stats --json")).json()["data"].clone()
    };
    let [whole, train, validation] =
        ["", "--split train --validation-share 0.3", "--split validation --validation-share 0.3"];
    for count in ["documents", "tokens"] {
        let [whole, train, validation] =
            [whole, train, validation].map(|flags| data(&format!("store {flags}"))[count].as_u64().unwrap());
        assert!(train + validation == whole && train > validation);
    }
    assert_eq!(data(&format!("docs.jsonl {validation}")), data(&format!("store {validation}")));
}

#[test]
fn a_stream_answers_while_its_pipe_is_open_and_does_not_wait_for_its_end() {
    let job = ["batches", "-", "--stream", "--max-length", "8", "--steps", "2"];
    let mut child = tokenloom(job).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(tokenloom_data::SAMPLE_TEXT.as_bytes()).unwrap();
    let lines: Vec<_> = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap).collect();
    assert!(child.wait().unwrap().success());
    let stored = run(&with_texts(), "batches book.txt --no-shuffle --max-length 8 --steps 2").exits(0).stdout;
    assert!(lines.len() == 2 && stored.lines().eq(&lines));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut child = tokenloom(["batches", "--steps", "100000000"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ended = child.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty());
}
