//! Curation: each stage on a small dirty corpus.
//!
//! The corpus has two sound documents, and one with each fault that a stage looks for. Every record
//! comes out again, in `kept/` or in `rejected/` with its reason.

use std::fs;

use serde_json::{Value, json};
use tokenloom::curate::{Curate, CurateConfig, Stage};

const LOOM: &str = "A loom holds one set of threads under tension so that another can be passed between them. \
    The threads that are held are called the warp, and those that cross them are called the weft.\n\
    Before any cloth can be made, the weaver must measure every thread and draw it through a small eye. \
    This is slow work that often takes longer than the weaving itself. A single mistake will show along the whole fabric.";
const DYE: &str = "Indigo does not dissolve in water, so the dyer has to ferment it for several days in a warm vat. \
    Cloth comes out of the liquid looking yellow and turns blue only when it meets the air. \
    Deeper shades are built up with repeated dips. Each layer needs time to dry before the next. \
    The finished piece is rinsed in a stream until nothing more washes out.";
const SILK: &str = "丝绸是用蚕丝织成的布料，在中国已经有几千年的历史。春天的时候，农民把桑叶切碎喂给幼蚕，大约一个月以后，蚕就开始吐丝结茧。\
    工人先把茧放在热水中浸泡，找到丝头，再把几根细丝合成一股，绕在木架上晾干。想参观作坊请拨打13800138000预约。";
const QUESTION: &str = "A weaver makes 3 metres of cloth a day and sells each metre for 12 coins. How much does she earn in a week?";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let second_paragraph = LOOM.lines().nth(1).unwrap_or_default();
    let records = [
        json!({"id": "loom", "text": format!("Skip to content\n{LOOM} Thatâ€™s all, says ana@example.org.")}),
        json!({"id": "silk", "text": SILK}),
        json!({"id": "closed", "license": "CC-BY-NC-4.0", "text": DYE}),
        json!({"id": "german", "text": "Der Webstuhl hält die Fäden gespannt, damit das Schiffchen hindurch kann."}),
        json!({"id": "short", "text": "The rest of this page is missing, and that is a pity."}),
        json!({"id": "spam", "text": "Buy the best yarn and save with the code. ".repeat(20)}),
        json!({"id": "copy", "text": SILK}),
        json!({"id": "near copy", "text": SILK.replace("晾干", "晒干")}),
        json!({"id": "quoting", "text": format!("{DYE}\n{second_paragraph} That’s all, says ana@example.org.")}),
        json!({"id": "listed", "text": format!("Visit our casino now. {}", LOOM.replace('\n', " ").replace("thread", "cord"))}),
        json!({"id": "leak", "text": format!("{} {}", DYE.replace("the", "our").replace(" a ", " the "), QUESTION.to_lowercase())}),
    ];
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    fs::write(path("dirty.jsonl"), records.map(|record| format!("{record}\n")).concat())?;
    fs::write(path("benchmark.txt"), QUESTION)?;

    let mut config = CurateConfig::new(Stage::ALL.iter().copied());
    (config.inputs, config.out) = (vec![path("dirty.jsonl")], Some(path("clean")));
    config.licence.deny = vec!["CC-BY-NC*".into()];
    config.language.keep = vec!["en".into(), "zh".into()];
    config.safety.words = vec!["casino".into()];
    config.decontaminate.benchmarks = vec![path("benchmark.txt")];
    let report = Curate::new(&config)?.run()?;

    for stage in &report.stages {
        println!("{:<16}{:>2} in, {:>2} out  {:?}", stage.stage, stage.input, stage.kept, stage.counts);
    }
    println!();
    for sample in &report.samples {
        let first = sample.duplicate_of.as_ref().map(|first| format!(", of {first}")).unwrap_or_default();
        println!("dropped {}: {} ({}){first}", sample.source, sample.reason, sample.detail);
    }
    for line in fs::read_to_string(path("clean/kept/00000.jsonl"))?.lines() {
        let record: Value = serde_json::from_str(line)?;
        println!(
            "\nkept {}, in {}:\n{}",
            record["id"],
            record["language"],
            record["text"].as_str().unwrap_or_default()
        );
    }
    Ok(())
}
