//! Stages that users write, in a job and in a `Curator`.

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokenloom::curate::{Curate, CurateConfig, Curator, CustomStage, Decision, Document, Report, Stage};
use tokenloom::{ByteSize, Error, ErrorKind, Result};

use super::{jsonl, snapshot, words};
use crate::support::{Scratch, assert_mentions};

/// Drops a text that starts with `spam`, and makes the others lower case.
#[derive(Clone, Default)]
struct Lower {
    name: &'static str,
    version: Option<&'static str>,
    batch_size: usize,
    /// Whether it fails on `bad`, and panics on `worse`.
    is_broken: bool,
    batches: Arc<Mutex<Vec<usize>>>,
}

fn lower() -> Lower {
    Lower { name: "lower", version: Some("1"), batch_size: 1, ..Lower::default() }
}

impl CustomStage for Lower {
    fn name(&self) -> &str {
        self.name
    }

    fn version(&self) -> Option<String> {
        self.version.map(Into::into)
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn judge(&self, document: &mut Document) -> Result<Decision> {
        match document.text() {
            "bad" if self.is_broken => return Err(Error::new(ErrorKind::Input, "no good")),
            "worse" if self.is_broken => panic!("far worse"),
            text if text.starts_with("spam") => return Ok(Decision::drop("spam")),
            _ => {}
        }
        document.set_field("chars", document.text().chars().count())?;
        document.edit_texts(|text| Some(text.to_lowercase())).map(|()| Decision::Keep)
    }

    fn judge_batch(&self, documents: &mut [&mut Document]) -> Result<Vec<Decision>> {
        self.batches.lock().unwrap().push(documents.len());
        documents.iter_mut().map(|document| self.judge(document)).collect()
    }
}

fn job(scratch: &Scratch, out: &str, stage: &Lower) -> CurateConfig {
    let mut config = CurateConfig::new([Stage::Pii, Stage::Custom, Stage::ExactDedup]);
    (config.inputs, config.out) = (vec![scratch.path("in").into()], Some(scratch.path(out).into()));
    config.shard_size = Some(ByteSize(1024));
    config.add_stage(stage.clone());
    config
}

#[test]
fn a_stage_runs_in_its_place_and_is_reported_like_ours() {
    let scratch = Scratch::new();
    scratch
        .write("in/a.jsonl", jsonl(&["Warp", "WARP", "spam for ana@example.org", "to ana@example.org", "x"]));
    let mut config = job(&scratch, "out", &lower());
    config.add_stage(Lower { name: "again", ..lower() });
    let report = Curate::new(&config.with("workers=2").unwrap()).unwrap().run().unwrap();
    let funnel: Vec<_> = report.stages.iter().map(|stage| (&stage.stage_name[..], stage.kept)).collect();
    assert_eq!(funnel, [("reading", 5), ("pii", 5), ("lower", 4), ("exact-dedup", 3), ("again", 3)]);
    let expected = json!({"stage": "lower", "input": 5, "kept": 4, "dropped": 1, "input_bytes": 35, "kept_bytes": 19,
        "dropped_bytes": 16, "reasons": {"spam": 1}, "reason_bytes": {"spam": 16}, "counts": {"edited": 3}});
    assert_eq!((report.stages[2].stage, json!(report.stages[2])), (Stage::Custom, expected));
    assert_eq!(report.inputs["a.jsonl"].reasons["lower/spam"], 1);
    assert_eq!(report, Report::load(scratch.path("out/report.json")).unwrap());
    assert_mentions(&report.to_html(), &["after lower", "lower/spam"]);
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    assert_mentions(&read("out/kept/00000.jsonl"), &[r#"{"id":3,"text":"to <email>","chars":10}"#]);
    let reject: Value = serde_json::from_str(&read("out/rejected/00000-0.jsonl")).unwrap();
    assert_eq!(
        reject["curation"],
        json!({"stage": "lower", "reason": "spam", "detail": "", "source": "a.jsonl:3"})
    );
}

#[test]
fn batches_are_full_even_of_files_that_are_one_document_each() {
    let (scratch, stage) = (Scratch::new(), Lower { batch_size: 4, ..lower() });
    (0..10).for_each(|number| drop(scratch.write(&format!("in/{number}.txt"), words(number, 3))));
    Curate::new(&job(&scratch, "out", &stage).with("workers=0").unwrap()).unwrap().run().unwrap();
    assert_eq!(*stage.batches.lock().unwrap(), [4, 4, 2]);
}

#[test]
fn a_failure_names_its_place_and_the_job_resumes_only_under_the_same_version() {
    for (text, kind, message) in
        [("bad", ErrorKind::Input, "no good"), ("worse", ErrorKind::Worker, "far worse")]
    {
        let scratch = Scratch::new();
        let texts: Vec<_> = (0..60).map(|seed| words(seed, 9)).chain([text.into()]).collect();
        scratch.write("in/a.jsonl", jsonl(&texts));
        let run = |out, stage: &Lower| Curate::new(&job(&scratch, out, stage))?.run();
        let error = run("out", &Lower { is_broken: true, ..lower() }).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_mentions(&error.to_string(), &["`lower`", "a.jsonl:61", message]);
        assert_mentions(
            &run("out", &Lower { version: Some("2"), ..lower() }).unwrap_err().to_string(),
            &["overwrite"],
        );
        let (mended, whole) = (lower(), lower());
        run("out", &mended).and(run("whole", &whole)).unwrap();
        assert_eq!(snapshot(scratch.path("out")), snapshot(scratch.path("whole")));
        assert!(mended.batches.lock().unwrap().len() * 3 < whole.batches.lock().unwrap().len());

        let unversioned = Lower { version: None, ..lower() };
        run("anew", &Lower { version: None, is_broken: true, ..lower() }).unwrap_err();
        run("anew", &unversioned).unwrap();
        assert_eq!(unversioned.batches.lock().unwrap().len(), 61);
        let share = Curate::new(&job(&scratch, "shared", &unversioned)).unwrap().run_share(0, 0, 2);
        assert_mentions(&share.unwrap_err().to_string(), &["`lower`", "version"]);
    }
}

#[test]
fn a_curator_runs_them_on_texts_and_conversations() {
    let curator =
        Curator::new(CurateConfig::default().add_stage(Lower { is_broken: true, ..lower() })).unwrap();
    let mut chat = Document::from_chat(r#"{"messages":[{"role":"user","content":"Hi"}]}"#).unwrap();
    assert_eq!(curator.judge(&mut chat), None);
    assert_eq!(chat.to_json(), r#"{"messages":[{"role":"user","content":"hi"}],"chars":2}"#);
    assert!(chat.set_text("x").is_err() && chat.set_field("messages", 1).is_err() && chat.text() == "hi");
    assert!(Document::new("a").set_field("text", "b").is_err());
    assert_eq!(curator.judge(&mut Document::new("worse")).unwrap().reason, "failed");
    assert_mentions(
        &curator.try_judge(&mut Document::new("bad")).unwrap_err().to_string(),
        &["`lower`: no good"],
    );
}

#[test]
fn a_stage_needs_a_place_and_a_name_of_its_own() {
    let refusal = |config: &CurateConfig| Curator::new(config).unwrap_err().to_string();
    for (name, words) in
        [("pii", "built-in"), ("a/b", "cannot name"), ("", "cannot name"), ("lower", "two stages")]
    {
        assert_mentions(
            &refusal(CurateConfig::default().add_stage(lower()).add_stage(Lower { name, ..lower() })),
            &[words],
        );
    }
    assert_mentions(&refusal(&CurateConfig::new([Stage::Custom])), &["from Rust or Python"]);
}
