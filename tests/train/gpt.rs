//! `examples/train_gpt` in short forms: beside its twin, killed and resumed, and on bad input.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tokenloom::TensorFile;

use super::{assert_bit_equal, example, python};
use crate::support::{Finish, ROOT, Scratch, assert_mentions, test_data};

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

fn assert_equals_its_twin(config: &str, steps: usize, tensors: usize) {
    let scratch = Scratch::new();
    let (ours, theirs, count) = (scratch.path("ours"), scratch.path("theirs"), steps.to_string());
    let shared = ["--device", "cpu", "--steps", &count, "--record"];
    let twin = python(&["examples/train_gpt/twin.py", config]).args(shared).arg(&theirs).finish().json();
    let run = train(config, &shared).args([&ours, "--json", "--out", &scratch.path("run")]).finish().json();
    assert_bit_equal(&ours, &theirs, tensors);
    assert_same_run(&run, &twin);
    assert!(run["losses"][steps - 1].as_f64() < run["losses"][0].as_f64());
    assert_mentions(&fs::read_to_string(scratch.path("run/loss.svg")).unwrap(), &["training", "validation"]);
}

#[test]
fn on_windows_it_equals_its_twin() {
    assert_equals_its_twin(&format!("{ROOT}/configs/train_gpt.toml"), 18, 3 * 18 + 29);
}

#[test]
fn on_packed_rows_it_equals_its_twin() {
    assert_equals_its_twin(&format!("{ROOT}/configs/train_gpt_packed.toml"), 12, 3 * 12 + 29);
}

/// Packed rows, and whatever else is off by default.
fn with_every_piece(scratch: &Scratch, autocast: &str, model: &str, optimizer: &str) -> String {
    let tables = format!(
        "[precision]\nautocast = '{autocast}'\ndeterministic = true\n\
         [optimizer]\nlearning_rate = 0.03\nwarmup_steps = 2\nmax_grad_norm = 0.5\nmicro_batches = 2\n{optimizer}\n\
         [model]\nbias = false\ntie_weights = true\ninit_std = 0.02\ncontext_length = 12\n{model}"
    );
    tiny(
        scratch,
        &[
            ("stride = 100", "layout = 'packed'\ndocuments = 'line'\nbatch_size = 2\nvocab_size = 50304"),
            ("[model]", &tables),
            ("every = 4", "every = 4\ninputs = ['text.txt']"),
            ("tokens = 12", "tokens = 6\ntop_k = 20"),
        ],
    )
}

#[test]
fn under_bf16_autocast_it_equals_its_twin() {
    let scratch = Scratch::new();
    let config = with_every_piece(&scratch, "bf16", "norm = 'rms'", "decay = 'cosine'\nfused = true");
    assert_equals_its_twin(&config, 10, 5 * 10 + 15);
}

#[test]
fn under_fp16_autocast_it_equals_its_twin_and_resumes_its_scale() {
    let scratch = Scratch::new();
    let config =
        with_every_piece(&scratch, "fp16", "activation = 'gelu_new'", "decay = 'linear'\ndecay_steps = 12");
    assert_equals_its_twin(&config, 10, 5 * 10 + 15);

    let unbroken =
        train(&config, &["--json", "--steps", "10", "--out", &scratch.path("unbroken")]).finish().json();
    train(&config, &["--steps", "6"]).finish().exits(0);
    let resumed = train(&config, &["--json", "--steps", "10", "--resume"]).finish().json();
    assert_eq!((&resumed["losses"], &resumed["sample"]), (&unbroken["losses"], &unbroken["sample"]));
    let [resumed, unbroken] = ["run", "unbroken"].map(|folder| {
        let checkpoint = TensorFile::open(scratch.path(&format!("{folder}/checkpoint.safetensors"))).unwrap();
        serde_json::from_str::<Value>(checkpoint.metadata("tokenloom.checkpoint").unwrap()).unwrap()["scaler"]
            .take()
    });
    assert!(resumed == unbroken && resumed["growth_tracker"].as_u64() > Some(4), "{resumed} and {unbroken}");
}

#[test]
fn from_the_hubs_gpt2_it_has_the_logits_of_transformers() {
    const LOGITS: &str = "
import sys, tiktoken, torch
from safetensors.torch import load_file
from transformers import GPT2LMHeadModel
ids = torch.tensor([tiktoken.get_encoding('r50k_base').encode(sys.argv[2])])
theirs = GPT2LMHeadModel.from_pretrained('openai-community/gpt2').eval()(ids).logits[0]
print((load_file(sys.argv[1])['prompt_logits'] - theirs).abs().max().item())
";
    let Some(story) = test_data("the-verdict.txt") else { return };
    let (scratch, prompt) = (Scratch::new(), fs::read_to_string(&story).unwrap()[..600].to_owned());
    let config = fs::read_to_string(format!("{ROOT}/configs/finetune_gpt2.toml")).unwrap();
    let (start, _) = config.split_once("prompt = ").unwrap();
    let config = scratch.write("gpt2.toml", format!("{start}tokens = 1\nprompt = {}", Value::from(&*prompt)));
    let (record, out) = (scratch.path("record"), scratch.path("run"));
    let flags = ["--device", "cpu", "--steps", "0", "--record", &record, "--out", &out];
    train(&config, &flags).arg(story).finish().exits(0);
    let apart = python(&["-c", LOGITS, &record, &prompt]).finish().json();
    assert!(apart.as_f64().unwrap() <= 1e-4, "{apart}");
}

#[test]
fn it_starts_from_shards_in_the_hubs_cache_as_its_twin_does() {
    const SAVE: &str = "
import sys
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_head=2, n_embd=8, n_positions=8))
model.save_pretrained(sys.argv[1], max_shard_size='2KB')
";
    let scratch = Scratch::new();
    scratch.write("hub/models--some--gpt2/refs/main", "0123");
    let folder = scratch.path("hub/models--some--gpt2/snapshots/0123");
    python(&["-c", SAVE, &folder]).finish().exits(0);
    assert!(fs::exists(format!("{folder}/model.safetensors.index.json")).unwrap());
    let starting_from = |model: &str, layers: u32| {
        let keys =
            format!("[optimizer]\nlearning_rate = 0.05\n[model]\ntie_weights = true\nlayers = {layers}");
        tiny(&scratch, &[("[model]", &format!("{keys}\npretrained = '{model}'"))])
    };
    assert_equals_its_twin(&starting_from(&folder, 2), 6, 1 + 3 * 6 + 28);

    let from_folder = train(&starting_from(&folder, 2), &["--steps", "2", "--json"]).finish().json();
    let from_hub = |layers| {
        let mut command =
            train(&starting_from("hf:some/gpt2", layers), &["--steps", "2", "--json", "--overwrite"]);
        command.env("HF_HUB_CACHE", scratch.path("hub")).env("HF_HUB_OFFLINE", "1").finish()
    };
    assert_same_run(&from_hub(2).json(), &from_folder);
    for model in [&folder, &scratch.path("run/checkpoint.safetensors")] {
        let config = fs::read_to_string(starting_from(model, 2)).unwrap().replace("heads = 2", "heads = 4");
        train(&scratch.write("tiny.toml", config), &["--overwrite"]).finish().refuses(&["2 heads", "has 4"]);
    }
    from_hub(3).refuses(&[
        "12 tensor(s)",
        "`blocks.2.attention_norm.bias` is missing",
        "`blocks.2.up.weight`",
    ]);
}

/// The fixture is that release's `train_gpt job.toml --steps 2`.
#[test]
fn a_checkpoint_of_the_first_release_resumes() {
    let (scratch, fixture) = (Scratch::new(), format!("{ROOT}/tests/train/checkpoint-v1"));
    scratch
        .write("run/checkpoint.safetensors", fs::read(format!("{fixture}/checkpoint.safetensors")).unwrap());
    let losses = |args: &[&str]| -> Vec<f64> {
        let summary = train(&format!("{fixture}/job.toml"), args).arg("--json").finish().json();
        serde_json::from_value(summary["losses"].clone()).unwrap()
    };
    let resumed = losses(&["--out", &scratch.path("run"), "--resume"]);
    // That release's own losses, unbroken. Another CPU may round a little differently.
    let expected = [2.516636, 2.448313, 2.617364, 2.589854, 2.431555];
    assert_eq!(resumed.len(), expected.len());
    assert!(resumed.iter().zip(expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4), "{resumed:?}");
}

#[test]
fn another_norm_with_the_same_tensors_does_not_resume() {
    let scratch = Scratch::new();
    train(&tiny(&scratch, &[("[model]", "[model]\nbias = false")]), &["--steps", "1"]).finish().exits(0);
    let other = tiny(&scratch, &[("[model]", "[model]\nbias = false\nnorm = 'rms'")]);
    train(&other, &["--resume"]).finish().refuses(&["\"layer\"", "\"rms\""]);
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
    let cases: [(_, &[&str]); 11] = [
        (("heads = 2", "norm = 'batch'"), &["line 10", "`layer` or `rms`"]),
        (("heads = 2", "context_length = 4"), &["context_length is 4"]),
        (("[model]", "[optimizer]\nmicro_batches = 0\n[model]"), &["micro_batches"]),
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
