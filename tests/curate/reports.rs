//! The reports count everything, warn of heavy rules, and give nothing away.

use serde_json::json;

use super::{CHINESE, Curated, ENGLISH, jsonl};
use crate::support::{Scratch, assert_mentions};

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
        json!({"input": 4, "kept": 1, "dropped": 3, "reasons": {"length/too-short": 3}})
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
