//! The `classify` stage beside fastText itself, on models that it trains.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tokenloom::curate::{ClassifyConfig, CurateConfig, Curator, Document, Report, Stage};

use super::{Curated, jsonl};
use crate::support::{Finish, Scratch, assert_mentions, python, tokenloom};

struct Trained {
    folder: PathBuf,
    texts: Vec<String>,
    /// By model, then by text, then by label.
    scores: Value,
}

static TRAINED: LazyLock<Trained> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fasttext");
    fs::create_dir_all(&folder).unwrap();
    let mut printed = python(include_str!("fasttext_models.py")).arg(&folder).finish().json();
    Trained {
        folder,
        texts: serde_json::from_value(printed["texts"].take()).unwrap(),
        scores: printed["scores"].take(),
    }
});

fn model(name: &str) -> String {
    TRAINED.folder.join(name).display().to_string()
}

/// fastText leaves out a label of hierarchical softmax that scores under 1e-5.
fn expected(model: &str, text: usize, label: &str) -> f64 {
    TRAINED.scores[model][text][format!("__label__{label}")].as_f64().unwrap_or(0.0)
}

#[test]
fn scores_are_fasttexts_for_every_loss_plain_and_quantized() {
    let models = TRAINED.scores.as_object().unwrap();
    assert_eq!(models.len(), 8);
    for (name, scores) in models {
        let mut config = CurateConfig::new([Stage::Classify]);
        config.classify = vec![ClassifyConfig::new(model(name)); 4];
        for (classifier, label) in config.classify.iter_mut().zip(["t0", "t1", "t2"]) {
            (classifier.name, classifier.labels) = (Some(label.into()), vec![label.into()]);
        }
        let curator = Curator::new(&config).unwrap();
        for (index, text) in TRAINED.texts.iter().enumerate() {
            let mut document = Document::new(text);
            assert_eq!(curator.judge(&mut document), None);
            let ours = |prefix: &str| document.field(&format!("{prefix}_score")).unwrap().as_f64().unwrap();
            let best =
                scores[index].as_object().unwrap().values().filter_map(Value::as_f64).fold(0.0, f64::max);
            let label = document.field("classify_label").unwrap();
            let pairs = ["t0", "t1", "t2"].map(|label| (ours(label), expected(name, index, label)));
            let top = [
                (ours("classify"), best),
                (ours("classify"), expected(name, index, label.as_str().unwrap())),
            ];
            for (ours, theirs) in pairs.into_iter().chain(top) {
                assert!((ours - theirs).abs() < 2e-5, "{name}, text {index}: {ours} and {theirs}");
            }
        }
    }
}

#[test]
fn classifiers_filter_in_their_places_and_leave_their_scores() {
    let scratch = Scratch::new();
    fs::copy(model("softmax.ftz"), scratch.path("first.ftz")).unwrap();
    let toml = "stages = ['classify', 'exact-dedup', 'classify']\n[classify]\nmodel = 'first.ftz'\nlabels = '__label__t0'";
    let (config, second) =
        (scratch.write("job.toml", toml), format!("classify.spam.model={}", model("ova.bin")));
    let settings =
        ["classify.min-score=0.02", &second, "classify.spam.labels=t1,t2", "classify.spam.max_score=0.3"];
    let flags = settings.iter().flat_map(|setting| ["--set", setting]).chain(["--config", &config]);
    let curated = Curated::of(&TRAINED.texts[..40], &Vec::from_iter(flags));
    for record in curated.kept.iter().chain(&curated.rejected) {
        let text = record["id"].as_u64().unwrap() as usize;
        let first = expected("softmax.ftz", text, "t0");
        let spam = expected("ova.bin", text, "t1").max(expected("ova.bin", text, "t2"));
        let account = match () {
            () if first < 0.02 => json!(["classify", "low-score"]),
            () if spam > 0.3 => json!(["classify:spam", "high-score"]),
            () => json!([null, null]),
        };
        assert_eq!(json!([record["curation"]["stage"], record["curation"]["reason"]]), account);
        assert!((record["classify_score"].as_f64().unwrap() - first).abs() < 2e-5);
        assert_eq!(record["spam_score"].is_number(), first >= 0.02);
    }
    let report: Report = serde_json::from_value(curated.report).unwrap();
    let stages: Vec<_> = report.stages.iter().map(|stage| (stage.stage, &stage.stage_name[..])).collect();
    assert_eq!(stages[2..], [(Stage::ExactDedup, "exact-dedup"), (Stage::Classify, "classify:spam")]);
    assert!(report.kept > 0 && report.stages[1].dropped > 0 && report.stages[3].dropped > 0);
}

#[test]
fn a_language_model_chooses_the_preset_and_the_reports_language() {
    // Labels are spelt out in a model, and a change of their length moves nothing that has a place.
    let (scratch, bytes) = (Scratch::new(), fs::read(model("softmax.bin")).unwrap());
    let at = bytes.windows(12).position(|found| found == b"__label__t0\0").unwrap();
    let renamed = scratch.write("lid.bin", [&bytes[..at], b"__label__eng_Latn", &bytes[at + 11..]].concat());
    let flags = ["--stages", "classify,quality", "--classifier", &renamed, "--set", "classify.language=true"];
    let curated = Curated::of(
        &TRAINED.texts[..40],
        &[&flags[..], &["--set", "quality.limits.low-language-score=1"]].concat(),
    );
    let is_english = |&text: &usize| {
        ["t1", "t2"]
            .iter()
            .all(|other| expected("softmax.bin", text, other) < expected("softmax.bin", text, "t0"))
    };
    assert_eq!(curated.report["languages"]["eng_Latn"]["dropped"], (0..40).filter(is_english).count());
    assert_eq!(curated.report["stages"][2]["counts"]["unjudged"], curated.kept.len());
    assert!(curated.accounts("reason").contains(&"low-language-score"));
    assert!(curated.rejected.iter().all(|record| record["language"] == "eng_Latn"));
}

#[test]
fn work_with_one_model_is_not_resumed_with_another() {
    let scratch = Scratch::new();
    let (input, copy) = (scratch.write("a.jsonl", jsonl(&TRAINED.texts[..40])), scratch.path("model.bin"));
    let job = [
        "curate",
        &input,
        "--stages",
        "classify",
        "--classifier",
        &copy,
        "--shard-size",
        "1K",
        "--out",
        &scratch.path("out"),
    ];
    let mut bytes = fs::read(model("softmax.bin")).unwrap();
    fs::write(&copy, &bytes).unwrap();
    tokenloom(job).args(["--task", "0/2"]).finish().exits(0);
    *bytes.last_mut().unwrap() ^= 0x80;
    fs::write(&copy, &bytes).unwrap();
    tokenloom(job).finish().refuses(&["--overwrite"]);
}

#[test]
fn a_damaged_model_or_a_wrong_setting_is_refused_before_any_work() {
    let scratch = Scratch::new();
    let (input, sound) = (scratch.write("a.txt", "text"), fs::read(model("softmax.bin")).unwrap());
    let changed = |at: usize, bytes: [u8; 4]| [&sound[..at], &bytes, &sound[at + 4..]].concat();
    let cases = [
        (Vec::new(), "classify.name=a", "no fastText model"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "classify.name=a", "Git LFS"),
        (sound[..sound.len() - 1].into(), "classify.name=a", "cut short"),
        ([&sound[..], b"\n"].concat(), "classify.name=a", "follow its end"),
        (changed(36, 2_i32.to_le_bytes()), "classify.name=a", "word vectors"),
        (changed(8, 11_i32.to_le_bytes()), "classify.name=a", "damaged"),
        (changed(sound.len() - 4, f32::NAN.to_le_bytes()), "classify.name=a", "no number"),
        (sound.clone(), "classify.labels=hq", "`hq` is not one of t0, t1, t2"),
        (sound.clone(), "classify.min_score=65", "from 0 to 1"),
        (sound.clone(), "classify.label=t0", "did you mean `labels`"),
        (sound.clone(), "classify.other.labels=t0", "`classify.other.model` is not set"),
    ];
    for (bytes, setting, words) in cases {
        let model = format!("classify.model={}", scratch.write("model.bin", bytes));
        let flags =
            ["--stages", "classify", "--set", &model, "--set", setting, "--out", &scratch.path("out")];
        tokenloom(["curate", &input]).args(flags).finish().refuses(&[words]);
        assert!(!scratch.root().join("out").exists());
    }
    let refusal = Curator::new(&CurateConfig::new([Stage::Classify])).unwrap_err();
    assert_mentions(&refusal.to_string(), &["`classify.model`"]);
}
