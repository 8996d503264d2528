//! What `docs/curation.md` shows runs, and its pages leave no setting out.

use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};
use tokenloom::curate::{ClassifyConfig, CurateConfig};

use super::snapshot;
use crate::support::{Finish, ROOT, Scratch, assert_mentions, program};

const MANUAL: &str = include_str!("../../docs/curation.md");

fn blocks(language: &str) -> Vec<&str> {
    MANUAL.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn its_commands_run_and_one_file_takes_raw_pages_to_batches() {
    let scratch = Scratch::new();
    for (name, bytes) in snapshot(Path::new(ROOT).join("configs")) {
        scratch.write(&format!("configs/{}", name.display()), bytes);
    }
    let programs = Path::new(env!("CARGO_BIN_EXE_tokenloom")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
    let mut shell = program("sh", ["-ec", &blocks("sh").concat()]);
    let shown = shell.current_dir(scratch.root()).env("PATH", path).finish().exits(0).stdout;
    assert_mentions(&shown, &["the warp", "<EMAIL>", "<PHONE>", "历史"]);
    assert!(!shown.contains("Shop") && !shown.contains("cheap"), "{shown}");
    let report: Value =
        serde_json::from_slice(&fs::read(scratch.path("target/curated/report.json")).unwrap()).unwrap();
    let dropped_by = report["samples"].as_array().unwrap().iter().map(|sample| &sample["stage"]);
    assert_eq!(dropped_by.collect::<Vec<_>>(), ["quality", "fuzzy-dedup"]);
}

#[test]
fn its_settings_parse_and_it_names_every_key() {
    assert_eq!(CurateConfig::from_toml(blocks("toml")[0]).unwrap().language.keep, ["en", "zh"]);
    let pages = ["curation", "filters", "quality", "classifiers", "deduplication", "extraction"];
    let pages = pages.map(|page| fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap()).concat();
    let mut keys = json!(CurateConfig::default());
    keys["classify"] = json!(ClassifyConfig::default());
    for (key, value) in keys.as_object().unwrap() {
        let names = value.as_object().map_or(vec![key], |table| table.keys().collect());
        names.iter().for_each(|name| assert!(pages.contains(&format!("{name}`")), "{key}: {name}"));
    }
}
