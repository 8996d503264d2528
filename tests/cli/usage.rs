use super::{run, with_texts};
use crate::support::{Finish, ROOT, assert_mentions, tokenloom};

#[test]
fn bad_input_gets_one_message_and_exit_status_2() {
    let scratch = with_texts();
    scratch.write("empty.txt", "");
    scratch.write("latin.txt", b"fine\ncaf\xe9 au lait, s'il vous pla\xeet");
    scratch.write("bad.jsonl", "{\"text\": \"a\"}\n{\"text\": oops}\n");
    scratch.write("short.txt", "one two three");
    scratch.write("typo.toml", "bach_size = 2");
    let cases: [(&str, &[&str]); 12] = [
        ("missing.txt", &["missing.txt"]),
        ("empty.txt", &["empty.txt", "empty"]),
        ("latin.txt", &["latin.txt", "line 2", "--encoding"]),
        ("bad.jsonl", &["bad.jsonl", "line 2"]),
        ("short.txt", &["3 tokens", "257"]),
        ("book.txt --stride 0", &["stride is 0"]),
        ("--config typo.toml", &["typo.toml", "line 1", "`batch_size`"]),
        ("book.txt --tokenizer gpt3", &["gpt3"]),
        ("book.txt --workers 99999", &["99999"]),
        ("book.txt docs.jsonl --weights 1 --steps 1", &["2 inputs and 1 weights"]),
        ("book.txt --memory-limit 1K", &["prepare", "--stream"]),
        ("book.txt --stream --shuffle", &["stream", "shuffle"]),
    ];
    for (arguments, words) in cases {
        let finished = run(&scratch, &format!("batches {arguments}"));
        assert!(finished.stdout.is_empty() && finished.stderr.lines().count() == 1, "{finished:?}");
        finished.refuses(words);
    }
}

#[test]
fn no_output_replaces_an_input() {
    let scratch = with_texts();
    run(&scratch, "batches docs.jsonl --save-state docs.jsonl").refuses(&["no saved state"]);
    run(&scratch, "batches docs.jsonl --save-state nowhere/s.json").refuses(&["no folder nowhere"]);
    run(&scratch, "prepare docs.jsonl --out store").exits(0);
    run(&scratch, "export store --format raw --out store/00000 --overwrite").refuses(&["being exported"]);
    run(&scratch, "verify store").exits(0);
}

#[test]
fn a_setting_that_cannot_apply_is_not_passed_over() {
    let scratch = with_texts();
    scratch.write("mixed.toml", "[[sources]]\nname = 'a'\ninputs = 'book.txt'\nweight = 1");
    scratch.write("split.toml", "split = 'train'");
    run(&scratch, "inspect --config mixed.toml").refuses(&["mixture"]);
    run(&scratch, "prepare docs.jsonl --out store --config split.toml").refuses(&["`split`"]);
    run(&scratch, "encode book.txt --field body").refuses(&["plain text", "--input-format"]);
    run(&scratch, "prepare book.txt --out store").exits(0);
    run(&scratch, "export store --format raw --out raw --dtype uint32").refuses(&["uint16"]);
    assert_mentions(
        &run(&scratch, "batches store --layout packed --no-special-loss").stderr,
        &["leaves nothing out"],
    );
    assert_mentions(&run(&scratch, "batches book.txt --stream --stride 300").stderr, &["44 of every 300"]);
    run(&scratch, "batches store --save-state s.json").exits(0);
    assert_mentions(&run(&scratch, "batches store --resume s.json").stderr, &["--epochs 2"]);
}

#[test]
fn a_damaged_first_record_costs_only_itself() {
    let records = "{\"text\": \"a\"}\n".repeat(3);
    for first in ["xt\": \"cut\"}", "{\"text\": \"open\""] {
        let piped = tokenloom(["encode", "-", "--on-error", "skip"])
            .finish_with(format!("{first}\n{records}").as_bytes());
        assert_mentions(&piped.stderr, &["skipped: 1", "line 1"]);
        assert_eq!(piped.json_lines().len(), 3);
    }
}

#[test]
fn stores_are_found_by_glob_and_mix_with_other_kinds() {
    let scratch = with_texts();
    run(&scratch, "prepare docs.jsonl --out all/a").exits(0);
    run(&scratch, "prepare book.txt --out all/b").exits(0);
    let batches = |inputs: &str| run(&scratch, &format!("batches {inputs}")).json_lines();
    assert!(batches("all/*") == batches("all/a all/b") && batches("all") == batches("all/a all/b"));
    run(&scratch, "export all/a --format megatron --out pair").exits(0);
    assert_eq!(batches("pair all/a all/b book.txt --weights 1,1,1,1 --steps 3").len(), 3);
    std::fs::remove_file(scratch.path("all/b/manifest.json")).unwrap();
    run(&scratch, "batches all/b").refuses(&["no manifest.json"]);
}

#[test]
fn a_flag_beats_the_config_file() {
    let scratch = with_texts();
    scratch.write(
        "jobs/job.toml",
        "inputs = ['../book.txt']\nmax_length = 8\nshuffle = false\ndrop_last = true\nseed = 5",
    );
    let batches = |line: &str| run(&scratch, &format!("batches {line}")).json_lines();
    assert_eq!(
        batches("--config jobs/job.toml"),
        batches("book.txt --max-length 8 --no-shuffle --drop-last")
    );
    assert_eq!(
        batches("--config jobs/job.toml --shuffle --no-drop-last --max-length 6"),
        batches("book.txt --max-length 6 --seed 5")
    );
}

#[test]
fn the_ready_jobs_run() {
    for name in ["tutorial", "pretrain", "mixture"] {
        let stats =
            tokenloom(["batches", "--stats", "--json", "--config", &format!("{ROOT}/configs/{name}.toml")])
                .finish()
                .json();
        assert!(stats["loss_tokens"].as_u64() > Some(0), "{name}");
    }
}
