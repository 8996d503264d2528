//! `examples/train_gpt` in short forms: beside its twin, killed and resumed, and on bad input.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use super::{assert_bit_equal, example, python};
use crate::support::{Finish, ROOT, Scratch, assert_mentions};

/// Ten windows make three batches, the last of them short, so a few steps cross several epochs.
const TINY: &str = r#"inputs = ["text.txt"]
max_length = 8
stride = 100
steps = 20
dim = 8
out = "run"
device = "cpu"

[model]
heads = 2

[validation]
every = 4

[checkpoint]
every = 2

[sample]
tokens = 12
"#;

fn tiny(scratch: &Scratch, changes: &[(&str, &str)]) -> String {
    scratch.write("text.txt", tokenloom::SAMPLE_TEXT);
    let change = |config: String, (old, new): &(&str, &str)| {
        assert!(config.contains(old), "{old}");
        config.replacen(old, new, 1)
    };
    scratch.write("tiny.toml", changes.iter().fold(TINY.to_owned(), change))
}

fn train(config: &str, args: &[&str]) -> Command {
    example("train_gpt", &[&[config], args].concat())
}

#[track_caller]
fn assert_same_run(a: &Value, b: &Value) {
    for key in ["losses", "validation_losses", "sample"] {
        assert!(!a[key].is_null(), "no {key}");
        assert_eq!(a[key], b[key], "{key}");
    }
}

fn assert_equals_its_twin(config: &str, steps: usize) {
    let scratch = Scratch::new();
    let (ours, theirs, count) = (scratch.path("ours"), scratch.path("theirs"), steps.to_string());
    let shared = ["--device", "cpu", "--steps", &count, "--record"];
    let twin = python(&["examples/train_gpt/twin.py", config]).args(shared).arg(&theirs).finish().json();
    let run = train(config, &shared).args([&ours, "--json", "--out", &scratch.path("run")]).finish().json();
    assert_bit_equal(&ours, &theirs, 3 * steps + 29);
    assert_same_run(&run, &twin);
    assert!(run["losses"][steps - 1].as_f64() < run["losses"][0].as_f64());
    assert_mentions(&fs::read_to_string(scratch.path("run/loss.svg")).unwrap(), &["training", "validation"]);
}

#[test]
fn on_windows_it_equals_its_twin() {
    assert_equals_its_twin(&format!("{ROOT}/configs/train_gpt.toml"), 18);
}

#[test]
fn on_packed_rows_it_equals_its_twin() {
    assert_equals_its_twin(&format!("{ROOT}/configs/train_gpt_packed.toml"), 12);
}

#[test]
fn killed_and_resumed_it_gives_the_unbroken_losses() {
    let scratch = Scratch::new();
    let config = tiny(&scratch, &[]);
    let unbroken = train(&config, &["--json", "--out", &scratch.path("unbroken")]).finish().json();

    // Each life is killed once it has saved a checkpoint and begun to write another.
    let (folder, checkpoint) = (scratch.path("run"), scratch.path("run/checkpoint.safetensors"));
    let written = || fs::metadata(&checkpoint).and_then(|found| found.modified()).ok();
    let unfinished = || {
        let names = fs::read_dir(&folder).unwrap().flatten().map(|entry| entry.file_name());
        names.filter(|name| name.to_string_lossy().ends_with(".tmp")).count()
    };
    for args in [&[][..], &["--resume"]] {
        let before = written();
        let mut life = train(&config, args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while written() == before || unfinished() == 0 {
            assert_eq!(life.try_wait().unwrap(), None, "it ended before it was killed");
            thread::sleep(Duration::from_millis(1));
        }
        life.kill().unwrap();
        life.wait().unwrap();
    }
    let resumed = train(&config, &["--resume", "--json"]).finish();
    assert!(
        resumed.stderr.contains("resuming after step") && !resumed.stderr.contains("step 20"),
        "{resumed:?}"
    );
    assert_same_run(&resumed.json(), &unbroken);
    assert_bit_equal(&checkpoint, &scratch.path("unbroken/checkpoint.safetensors"), 3 * 29);
    assert_eq!(unfinished(), 0);
}

#[test]
fn a_run_that_cannot_go_on_leaves_the_checkpoint_whole() {
    let scratch = Scratch::new();
    train(&tiny(&scratch, &[]), &["--resume"]).finish().refuses(&["cannot read", "checkpoint.safetensors"]);
    let summary = train(&tiny(&scratch, &[]), &["--steps", "2"]).finish().exits(0).stdout;
    assert_mentions(
        &summary,
        &["in 2 steps", "validation", "tokens a second", "loss.svg", "sample      \"The"],
    );
    let checkpoint = scratch.path("run/checkpoint.safetensors");
    let saved = fs::read(&checkpoint).unwrap();

    train(&tiny(&scratch, &[]), &[]).finish().refuses(&["exists", "--resume", "--overwrite"]);
    let cases: [(_, &[&str]); 4] = [
        (
            ("dim = 8", "dim = 16"),
            &["`blocks.0.attention_norm.bias`", "[8] in the file", "[16] in the model"],
        ),
        (("heads = 2", "heads = 4"), &["2 heads", "has 4"]),
        (("stride = 100", "stride = 50"), &["stride", "100", "50"]),
        (("[model]", "[optimizer]\nlearning_rate = 1e30\n[model]"), &["diverged", "learning_rate"]),
    ];
    for (change, words) in cases {
        train(&tiny(&scratch, &[change]), &["--resume"]).finish().refuses(words);
    }
    assert!(fs::read(&checkpoint).unwrap() == saved);
    train(&tiny(&scratch, &[]), &["--overwrite", "--steps", "1"]).finish().exits(0);
    assert!(fs::read(&checkpoint).unwrap() != saved);
}

#[test]
fn a_bad_config_is_refused_with_its_line() {
    let scratch = Scratch::new();
    let cases: [(_, &[&str]); 8] = [
        (("stride", "strid"), &["tiny.toml, line 3", "did you mean `stride`"]),
        (("heads", "haeds"), &["tiny.toml, line 10", "[model]", "did you mean `heads`"]),
        (("[sample]", "[sampel]"), &["line 18", "did you mean `sample`"]),
        (("heads = 2", "heads = \"two\""), &["line 10", "two"]),
        (("heads = 2", "heads = 3"), &["3 heads", "dim of 8"]),
        (("heads = 2", "dropout = nan"), &["dropout"]),
        (("dim = 8", "positions = \"rotary\""), &["positions", "learned"]),
        (("steps = 20", "epochs = 2"), &["`epochs`"]),
    ];
    for (change, words) in cases {
        train(&tiny(&scratch, &[change]), &[]).finish().refuses(words);
    }
}
