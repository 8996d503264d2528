//! Parity with real PyTorch over a grid of jobs, and its failure when one side is changed.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tokenloom::{Config, Parity, ParityReport, SAMPLE_TEXT};

use super::global_generator;
use crate::support::{Finish, Scratch, assert_mentions, python, python_path, test_data, tokenloom};

fn job(settings: serde_json::Value) -> Config {
    Config::from_toml("dim = 3\nmax_length = 8").unwrap().overlaid(&settings).unwrap()
}

#[track_caller]
fn assert_equal(parity: &mut Parity, job: &Config, stages: usize) -> ParityReport {
    let _generator = global_generator();
    let report = parity.compare(job).unwrap();
    assert!(report.difference.is_none(), "{report}\n{job:?}");
    assert_eq!(report.equal.iter().filter(|stage| stage.values > 0).count(), stages, "{report}");
    report
}

#[test]
fn every_job_of_a_grid_is_equal() {
    let (mut parity, mut random) = (Parity::new(), fastrand::Rng::with_seed(5));
    for (max_length, stride) in [(1, 7), (4, 5), (16, 16), (64, 9), (256, 128)] {
        for (shuffle, drop_last) in [(true, true), (true, false), (false, true), (false, false)] {
            for workers in [0, 1, 3] {
                let seed =
                    random.choice([0, 123, 1 << 32, u64::MAX, fastrand::Rng::with_seed(stride).u64(..)]);
                let settings = json!({
                    "max_length": max_length, "stride": stride, "shuffle": shuffle, "drop_last": drop_last,
                    "workers": workers, "seed": seed, "batch_size": random.choice([1, 2, 3, 7]),
                    "dim": random.choice([1, 3, 17]), "epochs": 3,
                });
                assert_mentions(
                    &assert_equal(&mut parity, &job(settings), 7).to_string(),
                    &["in 3 epoch(s)"],
                );
            }
        }
    }
    for settings in [
        json!({"layout": "blocks", "vocab_size": 50_304}),
        json!({"max_length": 256, "steps": 25}),
        json!({"order": "torch-distributed", "epochs": 2}),
        json!({"order": "torch-distributed", "epochs": 2, "world_size": 7, "rank": 6}),
        json!({"order": "torch-distributed", "world_size": 7, "rank": 2, "tail": "drop"}),
        json!({"shuffle": false, "world_size": 5, "rank": 4, "drop_last": true}),
    ] {
        assert_equal(&mut parity, &job(settings), 7);
    }
    if let Some(text) = test_data("the-verdict.txt") {
        let report =
            assert_equal(&mut parity, &job(json!({"inputs": [text], "max_length": 256, "dim": 256})), 7);
        assert_eq!(report.equal[0].values, 5145);
    }
}

#[test]
fn padded_and_packed_rows_are_equal_with_each_kind_of_position() {
    let (mut parity, mut random, scratch) = (Parity::new(), fastrand::Rng::with_seed(6), Scratch::new());
    let words: Vec<_> = SAMPLE_TEXT.split(' ').collect();
    let record =
        |_| format!("{}\n", json!({"text": words[random.usize(..99)..][..random.usize(..30)].join(" ")}));
    let corpus = scratch.write("documents.jsonl", (0..150).map(record).collect::<String>());
    for (layout, packing) in
        [("windows", None), ("padded", None), ("packed", Some("cut")), ("packed", Some("best-fit"))]
    {
        for positions in ["learned", "sinusoidal", "rotary", "alibi"] {
            for overlong in ["split", "truncate", "drop"] {
                let (apart, packed) = (layout != "windows", layout == "packed");
                let settings = json!({
                    "inputs": [corpus], "layout": layout, "packing": packing, "positions": positions, "epochs": 2,
                    "max_length": random.choice([7, 24, 40]), "seed": random.u64(..), "eos": random.u8(..4) > 0,
                    "dim": if positions == "rotary" { 6 } else { random.u64(1..6) },
                    "overlong": apart.then_some(overlong), "special_loss": apart.then(|| random.bool()),
                    "pad_id": (apart && random.bool()).then_some(0), "attend_across": packed.then(|| random.bool()),
                    "position_ids": (packed && random.bool()).then_some("continue"),
                });
                assert_equal(&mut parity, &job(settings), 7);
            }
        }
    }
    let halves = json!({"inputs": [corpus], "layout": "packed", "split": "train", "special_loss": false});
    assert_equal(&mut parity, &job(halves), 6);
}

#[test]
fn pytorch_reads_plain_files_itself_and_the_table_says_when_it_does_not() {
    let (mut parity, scratch) = (Parity::new(), Scratch::new());
    let text =
        scratch.write("a.txt", "\u{feff}Line one.\r\nLine\rtwo says <|endoftext|> in 中文 and 🙂.\r\n");
    let record = |text| format!("{}\r\n\n", json!({"body": text, "page": {"body": text}}));
    let records = scratch.write("b.jsonl", SAMPLE_TEXT.lines().take(30).map(record).collect::<String>());
    let folder = scratch.write("folder/only.txt", SAMPLE_TEXT).replace("/only.txt", "");
    for settings in [
        json!({"inputs": [text]}),
        json!({"inputs": [text], "eos": true, "special": "parse"}),
        json!({"inputs": [folder]}),
        json!({"inputs": [records, text], "field": "body"}),
        json!({"inputs": [records], "field": "body", "eos": false}),
    ] {
        assert_eq!(assert_equal(&mut parity, &job(settings), 7).notes, [""; 0]);
    }

    let gzip = "import gzip, sys; gzip.open(sys.argv[2], 'wb').write(open(sys.argv[1], 'rb').read())";
    python(gzip).args([&text, &scratch.path("a.txt.gz")]).finish().exits(0);
    for settings in [
        json!({"inputs": [scratch.path("a.txt.gz")]}),
        json!({"inputs": [records], "field": "page.body"}),
        json!({"inputs": [folder], "documents": "paragraph"}),
    ] {
        assert_mentions(&assert_equal(&mut parity, &job(settings), 7).to_string(), &["handed the documents"]);
    }

    tokenloom(["prepare", &folder, "--out", &scratch.path("store")]).finish().exits(0);
    for settings in [json!({"inputs": [scratch.path("store")]}), json!({"split": "train"})] {
        let table = assert_equal(&mut parity, &job(settings), 6).to_string();
        assert_mentions(&table, &["handed the ids", "tokens            not compared"]);
    }
}

/// An interpreter that runs `change` on the real libraries, and then the program that it was given.
fn changed_python(scratch: &Scratch, change: &str) -> String {
    let prelude = format!("import sys, tiktoken, torch\n{change}\nexec(sys.argv[2])\n");
    let script = format!(
        "#!/bin/sh\nexec '{}' '{}' \"$@\"\n",
        python_path().display(),
        scratch.write("changed.py", prelude)
    );
    let path = scratch.write("python", script);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

#[test]
fn a_change_to_one_stage_of_pytorch_is_found_in_that_stage() {
    // The seed picks the change, so that the cases need no more than one script.
    const CHANGES: &str = "
import json
case, loads = None, json.loads
def note_case(line):
    global case
    case = loads(line)['seed']
    return loads(line)
json.loads = note_case

def after(owner, name, number, change):
    real = getattr(owner, name)
    def changed(self, *args, **options):
        result = real(self, *args, **options)
        return change(self, result) if case == number else result
    setattr(owner, name, changed)

def flip(tensor, *index):
    tensor.data.view(torch.int32)[index] ^= 1
    return tensor

after(tiktoken.Encoding, 'encode_ordinary', 0, lambda _, ids: [*ids[:9], 7, *ids[10:]])
after(torch.utils.data.DataLoader, '__iter__', 1, lambda _, batches: iter(list(batches)[:-1]))
after(torch.nn.Embedding, 'reset_parameters', 2, lambda layer, _: flip(layer.weight, -1, 2))
after(torch.nn.Embedding, 'reset_parameters', 3, lambda layer, _: len(layer.weight) == 8 and flip(layer.weight, 5, 1))
after(torch.Tensor, '__add__', 4, lambda _, total: flip(total, 3, 7, 0))
after(torch.Tensor, 'mean', 5, lambda _, loss: loss * 1.0000002)
after(torch.optim.SGD, 'step', 6, lambda optimizer, _: flip(optimizer.param_groups[0]['params'][1], 0, 2))
";
    let scratch = Scratch::new();
    let mut parity = Parity::with_python(changed_python(&scratch, CHANGES));
    assert_equal(&mut parity, &job(json!({"seed": 99})), 7);
    let expected: [(&str, &str, Option<&[i64]>); 7] = [
        ("tokens", "tokens", Some(&[9])),
        ("batches", "inputs.", Some(&[])),
        ("token weights", "token_embedding.weight", Some(&[50_256, 2])),
        ("positions", "position_embedding.weight", Some(&[5, 1])),
        ("embeddings", "embeddings.0", Some(&[3, 7, 0])),
        ("gradients", "token_embedding.weight.grad", None),
        ("optimizer step", "position_embedding.weight", Some(&[0, 2])),
    ];
    for (case, (stage, tensor, index)) in expected.into_iter().enumerate() {
        let generator = global_generator();
        let report = parity.compare(&job(json!({"seed": case}))).unwrap();
        drop(generator);
        let found = report.difference.as_ref().unwrap_or_else(|| panic!("case {case} was missed"));
        assert_eq!((found.stage, report.equal.len()), (stage, case), "{report}");
        assert!(
            found.tensor.starts_with(tensor) && index.is_none_or(|index| index == found.index),
            "{report}"
        );
        assert_ne!(found.tokenloom, found.pytorch);
    }
}

#[test]
fn the_command_exits_0_when_equal_and_1_with_both_values_when_not() {
    let command = || tokenloom(["parity", "--dim", "4", "--epochs", "2"]);
    let table = command().finish().exits(0).stdout;
    assert_eq!(table.matches("  equal  ").count(), 7, "{table}");

    let scratch = Scratch::new();
    let other_order = "torch.randperm = lambda n, generator: torch.arange(n)";
    let mut changed = command();
    let report = changed
        .arg("--json")
        .env("TOKENLOOM_PYTHON", changed_python(&scratch, other_order))
        .finish()
        .exits(1);
    let difference = &serde_json::from_str::<serde_json::Value>(&report.stdout).unwrap()["difference"];
    let first_id = tokenloom::Tokenizer::gpt2().encode(SAMPLE_TEXT).unwrap()[0];
    assert_eq!((&difference["tensor"], &difference["index"]), (&json!("inputs.0"), &json!([0, 0])));
    assert_eq!(difference["pytorch"], first_id.to_string());
}

#[test]
fn a_python_that_cannot_serve_is_one_clear_error() {
    let scratch = Scratch::new();
    let with = |python: &str| tokenloom(["parity", "--dim", "2"]).env("TOKENLOOM_PYTHON", python).finish();
    with(&scratch.path("gone")).refuses(&["cannot start", "gone", "TOKENLOOM_PYTHON"]);
    with("false").refuses(&["stopped early"]);
    with(&changed_python(&scratch, "sys.modules['tiktoken'] = None"))
        .refuses(&["tiktoken", "TOKENLOOM_PYTHON"]);
    with(&changed_python(&scratch, "torch.cat = None"))
        .refuses(&["the PyTorch reference failed", "TypeError"]);
}

#[test]
fn a_job_that_pytorch_has_no_counterpart_of_is_refused() {
    for (settings, word) in [
        (json!({"layout": "random"}), "random"),
        (json!({"order": "feistel"}), "feistel"),
        (json!({"order": "chunked"}), "chunked"),
        (json!({"world_size": 2}), "torch-distributed"),
        (json!({"repack": true}), "repack"),
        (json!({"order": "torch-generator"}), "generator"),
        (json!({"replacement": true}), "sampler"),
        (json!({"steps": 0}), "no batch"),
    ] {
        assert_mentions(&Parity::new().compare(&job(settings)).unwrap_err().to_string(), &[word]);
    }
}
