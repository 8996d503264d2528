use super::{run, with_texts};
use crate::support::{Finish, ROOT, tokenloom};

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
