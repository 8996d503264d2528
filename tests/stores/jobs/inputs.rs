//! Inputs that change under a job, and a curated folder as input.

use std::sync::Once;

use tokenloom::{Algorithm, Corpus, ReadOptions, TokenizerTrainer};

use super::*;
use crate::support::assert_mentions;

fn cut(path: &str) {
    fs::File::options().write(true).open(path).unwrap().set_len(100).unwrap();
}

/// With a file of the same size and time.
fn replace(path: &str) {
    let other = format!("{path}.other");
    fs::write(&other, fs::read(path).unwrap()).unwrap();
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    fs::File::options().write(true).open(&other).unwrap().set_modified(modified).unwrap();
    fs::rename(other, path).unwrap();
}

#[test]
fn an_input_that_changes_is_named_and_nothing_is_committed() {
    let bench = Bench::new();
    let (text, ids) = ("new.jsonl", "new.store/00000.bin");
    for (job, input) in [(PREPARE, text), (CURATE, text), (IMPORT, ids), (LLMC, ids), (MEGATRON, ids)] {
        let [old, new] = ["old", "new"].map(|input| bench.result(job, input));
        let contents = fs::read(bench.0.path(input)).unwrap();
        for change in [cut, replace] {
            for step in 0.. {
                bench.reset(&old);
                let paused = bench.paused(&format!("{job} --overwrite"), step).unwrap();
                change(&bench.0.path(input));
                let run = resumed(paused);
                bench.0.write(input, &contents);
                if run.status == Some(0) {
                    // All was read and checked before the change.
                    assert!(step > 4 && bench.found() == new, "step {step} of {job}");
                    break;
                }
                run.refuses(&[input, "changed while"]);
                assert!(bench.visible() == old, "step {step} of {job}");
            }
        }
    }
}

#[test]
fn an_input_that_changes_under_a_commit_costs_only_its_own_tasks() {
    let bench = Bench::new();
    let job = "prepare old.jsonl new.jsonl --out out --shard-size 900 --tokenizer old.json --json";
    bench.run(&format!("{job} --task 0/1"), "").exits(0);
    let paused = bench.paused(&format!("{job} --commit"), 1).unwrap();
    bench.0.write("new.jsonl", fs::read(bench.0.path("new.jsonl")).unwrap());
    resumed(paused).refuses(&["new.jsonl changed"]);
    let tasks = &bench.run(job, "").json()["tasks"];
    assert!(tasks["kept"] != 0 && tasks["ran"] != 0, "{tasks}");
}

#[test]
fn no_tokenizer_is_trained_on_an_input_that_changes() {
    for change in [cut, replace] {
        let scratch = Scratch::new();
        let (path, once) = (scratch.write("a.jsonl", records(5000, 40)), Once::new());
        let corpus = Corpus::open([&path], &ReadOptions::default()).unwrap();
        let trainer =
            TokenizerTrainer::new(Algorithm::Word).progress(move |_| once.call_once(|| change(&path)));
        assert_mentions(&trainer.train(&corpus).unwrap_err().to_string(), &["a.jsonl changed"]);
    }
}

#[test]
fn of_a_curated_folder_only_the_kept_documents_are_read() {
    let bench = Bench::new();
    assert!(bench.result(CURATE, "old").contains_key(Path::new("rejected/00000-0.jsonl")));
    fs::create_dir(bench.0.path("all")).unwrap();
    fs::rename(bench.0.path("out"), bench.0.path("all/clean")).unwrap();
    let jobs = ["prepare @ --out out --tokenizer old.json", "curate @ --out out --stages pii", TRAIN];
    for job in jobs.map(|job| job.replace("@.jsonl", "@")) {
        let expected = bench.result(&job, "all/clean/kept");
        bench.reset(&Files::new());
        assert_mentions(&bench.run(&job, "all/clean").exits(0).stderr, &["reading all/clean/kept/"]);
        assert!(bench.found() == expected, "{job}");
    }
    let job = "prepare @ --out out --tokenizer old.json";
    let [kept, above] = ["all/clean/kept", "all"].map(|input| bench.result(job, input));
    assert_eq!(kept[Path::new("00000.bin")], above[Path::new("00000.bin")]);
}
