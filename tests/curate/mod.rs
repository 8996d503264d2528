//! Curation through the real program, and each stage through the library.

mod chat;
mod classify;
mod custom;
mod dedup;
mod jobs;
mod manual;
mod quality;
mod reading;
mod reports;
mod stages;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokenloom::curate::{CurateConfig, Curator, Document};

use crate::support::{Finish, Scratch, tokenloom};

const ENGLISH: &str = "A loom holds one set of threads under tension so that another can be passed between them. \
    The threads that are held are called the warp, and those that cross them are called the weft.\n\
    Before any cloth can be made, the weaver must measure every thread and draw it through a small eye. \
    This is slow work that often takes longer than the weaving itself. A single mistake will show along the whole fabric.";
const CHINESE: &str = "丝绸是用蚕丝织成的布料，在中国已经有几千年的历史。春天的时候，农民把桑叶切碎喂给幼蚕，大约一个月以后，蚕就开始吐丝结茧。\
    工人先把茧放在热水中浸泡，找到丝头，再把几根细丝合成一股，绕在木架上晾干。";

fn curator(toml: &str) -> Curator {
    Curator::new(&CurateConfig::from_toml(toml).unwrap()).unwrap()
}

/// The text as it is kept, or the reason why it is not.
fn outcome(curator: &Curator, text: &str) -> Result<String, &'static str> {
    let mut document = Document::new(text);
    curator.judge(&mut document).map_or_else(|| Ok(document.text().into()), |rejection| Err(rejection.reason))
}

/// Made-up words, of which no two seeds share a run.
fn words(seed: u64, count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let word = |_| (0..random.usize(3..8)).map(|_| random.lowercase()).collect::<String>();
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

/// JSONL in which each record's `id` is its index.
fn jsonl(texts: &[impl AsRef<str>]) -> String {
    texts
        .iter()
        .enumerate()
        .map(|(id, text)| format!("{}\n", json!({"id": id, "text": text.as_ref()})))
        .collect()
}

/// Every file under `folder`, by its path there.
fn snapshot(folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap).flat_map(|entry| {
        let name = PathBuf::from(entry.file_name());
        match fs::read(entry.path()) {
            Ok(bytes) => vec![(name, bytes)],
            Err(_) => {
                snapshot(entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)).collect()
            }
        }
    });
    files.collect()
}

struct Curated {
    kept: Vec<Value>,
    rejected: Vec<Value>,
    report: Value,
    page: String,
    stderr: String,
}

impl Curated {
    /// Runs `tokenloom curate`, and checks that its report counts what its files hold.
    #[track_caller]
    fn by(args: &[&str]) -> Self {
        let scratch = Scratch::new();
        let finished = tokenloom(["curate", "--out", &scratch.path("out")]).args(args).finish().exits(0);
        let files = snapshot(scratch.path("out"));
        let records = |folder| -> Vec<Value> {
            let files = files.iter().filter(|(path, _)| path.starts_with(folder));
            files
                .flat_map(|(_, bytes)| str::from_utf8(bytes).unwrap().lines())
                .map(|line| serde_json::from_str(line).unwrap())
                .collect()
        };
        let (kept, rejected) = (records("kept"), records("rejected"));
        let report: Value = serde_json::from_slice(&files[Path::new("report.json")]).unwrap();
        let counts = json!([report["input"], report["kept"], report["dropped"]]);
        assert_eq!(counts, json!([kept.len() + rejected.len(), kept.len(), rejected.len()]));
        let page = String::from_utf8(files[Path::new("report.html")].clone()).unwrap();
        Self { kept, rejected, report, page, stderr: finished.stderr }
    }

    #[track_caller]
    fn of(texts: &[impl AsRef<str>], args: &[&str]) -> Self {
        let scratch = Scratch::new();
        Self::by(&[&[&*scratch.write("a.jsonl", jsonl(texts))], args].concat())
    }

    fn texts(&self) -> Vec<&str> {
        self.kept.iter().map(|record| record["text"].as_str().unwrap()).collect()
    }

    /// One part of each reject's account, such as its `reason`.
    fn accounts(&self, key: &str) -> Vec<&str> {
        self.rejected.iter().map(|record| record["curation"][key].as_str().unwrap()).collect()
    }
}
