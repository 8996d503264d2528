//! The reports count everything, warn of heavy rules, and give nothing away.

use std::fs;

use serde_json::{Value, json};
use tokenloom::curate::Report;

use super::{CHINESE, Curated, ENGLISH, jsonl, snapshot, words};
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

#[test]
fn removal_is_counted_by_stage_rule_language_and_input() {
    let scratch = Scratch::new();
    let german = "Der Webstuhl hält die Fäden gespannt, damit das Schiffchen zwischen ihnen hindurch kann.";
    scratch.write("in/good.jsonl", jsonl(&[ENGLISH, CHINESE, german, "太短了"]));
    scratch.write("in/poor.jsonl", jsonl(&["很短", "也短", ENGLISH]));
    let Curated { report, stderr, page, .. } = Curated::by(&[
        &scratch.path("in"),
        "--stages",
        "language,length,quality,exact-dedup",
        "--set",
        "length.min_chars=20",
    ]);
    let funnel =
        report["stages"].as_array().unwrap().iter().map(|stage| json!([stage["input"], stage["kept"]]));
    assert_eq!(json!(funnel.collect::<Vec<_>>()), json!([[7, 7], [7, 7], [7, 4], [4, 4], [4, 3]]));
    assert_eq!(
        report["stages"][3]["counts"],
        json!({"judged-by-en-v1": 2, "judged-by-zh-v1": 1, "unjudged": 1})
    );
    assert_eq!(
        report["languages"]["zh"],
        json!({"input": 4, "kept": 1, "dropped": 3, "input_bytes": CHINESE.len() + 21, "kept_bytes": CHINESE.len(),
            "dropped_bytes": 21, "reasons": {"length/too-short": 3}})
    );
    assert_eq!(
        report["inputs"]["poor.jsonl"]["reasons"],
        json!({"exact-dedup/duplicate": 1, "length/too-short": 2})
    );
    assert_eq!(report["lengths"][0], json!({"min_chars": 2, "max_chars": 3, "input": 3, "kept": 0}));
    for told in [&stderr, &page] {
        assert_mentions(told, &["length/too-short removed over half of poor.jsonl: 2 of 3"]);
        assert!(!told.contains("half of good.jsonl"));
    }
}

#[test]
fn bytes_are_counted_as_read_even_across_passes_and_edits() {
    let scratch = Scratch::new();
    let input = scratch
        .write("a.jsonl", jsonl(&["给ana@example.org", "给bob@example.org", "a", "给ana@example.org"]));
    let job = [&input, "--stages", "pii,fuzzy-dedup,length", "--set", "length.min_chars=2"];
    let Curated { report, page, .. } = Curated::by(&job);
    let sizes = |part: &Value| json!([part["input_bytes"], part["kept_bytes"], part["dropped_bytes"]]);
    for whole in [&report, &report["inputs"]["a.jsonl"], &report["languages"]["unidentified"]] {
        assert_eq!(sizes(whole), json!([55, 10, 21]));
    }
    let funnel: Vec<_> = report["stages"].as_array().unwrap().iter().map(sizes).collect();
    assert_eq!(json!(funnel), json!([[55, 55, 0], [55, 31, 0], [31, 11, 20], [11, 10, 1]]));
    assert_mentions(&page, &["Of 55 bytes of text, 10 were kept (18.2%) and 21 dropped"]);
    let printed = tokenloom(["curate", "--out", &scratch.path("out")]).args(job).finish().exits(0).stdout;
    assert_mentions(
        &printed,
        &["55 in, 10 kept, 21 dropped, 24 edited out (18.2% kept)", "2 dropped (20 bytes)"],
    );
}

/// Its receipts have a bare count for each end, and it has a match task for each task.
#[test]
fn the_first_releases_unfinished_work_goes_on_and_its_report_opens() {
    let scratch = Scratch::new();
    let input = scratch.write("a.jsonl", jsonl(&Vec::from_iter((0..100).map(|seed| words(seed % 70, 9)))));
    let job = |out| {
        tokenloom([
            "curate",
            &input,
            "--stages",
            "exact-dedup",
            "--shard-size",
            "1K",
            "--out",
            &scratch.path(out),
        ])
    };
    job("old").args(["--task", "0/2"]).finish().exits(0);
    for (name, bytes) in snapshot(scratch.path("old")) {
        let path = scratch.root().join("old").join(&name);
        if name.ends_with("plan") {
            fs::write(path, &bytes[..32]).unwrap();
        } else if name.extension().is_some_and(|extension| extension == "receipt") {
            let mut receipt: Value = serde_json::from_slice(&bytes).unwrap();
            receipt["ends"] = json!([[{"group": "a.jsonl", "language": null, "dropped_by": null}, 0]]);
            fs::write(path, receipt.to_string()).unwrap();
        }
    }
    let [old, new] =
        ["old", "new"].map(|out| job(out).args(["--plan", "--json"]).finish().json()["phases"].take());
    assert!(old[1]["tasks"] == old[0]["tasks"] && new[1]["tasks"] != old[1]["tasks"]);
    let [old, _] = ["old", "new"].map(|out| job(out).arg("--json").finish().json());
    assert_eq!(snapshot(scratch.path("old/kept")), snapshot(scratch.path("new/kept")));
    assert_eq!(json!([old["kept"], old["input_bytes"]]), json!([70, null]));

    let released = scratch.write("report.json", old.to_string().replace(r#""reason_bytes":{},"#, ""));
    assert_mentions(&Report::load(released).unwrap().to_html(), &["70 were kept"]);
}

#[test]
fn no_report_shows_a_secret_even_from_a_document_that_pii_never_saw() {
    let scratch = Scratch::new();
    let line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";
    let key = format!("-----BEGIN PRIVATE {0}-----\n{line}\n-----END PRIVATE {0}-----", "KEY");
    // The excerpt ends in the middle of this address.
    let straddling = format!("{} hidden.person@example.org", "x".repeat(285));
    let texts = [
        "call 13800138000",
        &straddling,
        &straddling,
        &format!("{ENGLISH}\n{key}"),
        &format!("{CHINESE}\n{key}"),
    ];
    let records = texts.map(|text| format!("{}\n", json!({"id": "owner@example.org", "text": text})));
    let input = scratch.write("a.jsonl", records.concat());
    let curated = Curated::by(&[&input, "--stages", "length,exact-dedup,paragraph-dedup,pii"]);
    for report in [&curated.report.to_string(), &curated.page] {
        assert_mentions(report, &["PHONE", "EMAIL", "PRIVATE_KEY"]);
        for secret in ["13800138000", "hidden.", "owner@", &line[..20]] {
            assert!(!report.contains(secret), "{secret}");
        }
    }
}

#[test]
fn users_text_stays_text_in_the_page() {
    let scratch = Scratch::new();
    let markup = "</pre><script>alert(1)</script><img src=x>";
    let record = format!("{}\n", json!({"id": markup, "text": markup}));
    let input = scratch.write("<img src=y>.jsonl", record.repeat(2));
    let page = Curated::by(&[&input, "--stages", "exact-dedup,length"]).page;
    assert_mentions(&page, &["&lt;script&gt;alert(1)", "&lt;img src=y&gt;.jsonl"]);
    assert!(["<script", "<img", "<link", "://"].iter().all(|tag| !page.contains(tag)), "{page}");
}
