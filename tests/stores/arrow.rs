//! Arrow, against pyarrow, Polars and datasets. `arrow.py` writes each file, and a JSONL twin of it.

use std::fs;

use serde_json::{Value, json};
use tokenloom::{Corpus, OnError, ReadOptions, Store};

use super::{encode, stored_documents};
use crate::support::{Finish, Scratch, python, tokenloom};

fn written(what: &str) -> Scratch {
    let scratch = Scratch::new();
    let mut writer = python(include_str!("arrow.py"));
    writer.arg(what).arg(scratch.root()).env("HF_HUB_OFFLINE", "1").env("HF_HOME", scratch.path(".hub"));
    writer.finish().exits(0);
    scratch
}

fn texts(path: &str, options: &ReadOptions) -> tokenloom::Result<Vec<String>> {
    let mut texts = Vec::new();
    Corpus::open([path], options)?.for_each(|text| texts.push(text.to_owned()))?;
    Ok(texts)
}

fn field(name: &str) -> ReadOptions {
    ReadOptions::default().field(name)
}

/// The records that `curate` keeps of `input`.
pub(super) fn curated(scratch: &Scratch, input: &str) -> Vec<Value> {
    let out = scratch.path(&format!("{input}.curated"));
    tokenloom(["curate", &scratch.path(input), "--out", &out]).finish().exits(0);
    let kept = fs::read_to_string(format!("{out}/kept/00000.jsonl")).unwrap();
    kept.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_container_and_kind_of_string_gives_the_documents_of_the_twin() {
    let scratch = written("texts");
    let read = |name: &str, options: &ReadOptions| texts(&scratch.path(name), options).unwrap();
    let expected = read("twin.jsonl", &field("text"));
    assert_eq!(expected.len(), 2940);
    let filtered = field("text").filter("meta.score>=0.9").filter("lang=de");
    assert_eq!(read("twin.jsonl", &filtered).len(), 300);
    for name in
        ["stream.arrow", "one-batch.arrow", "file.arrow", "zstd-stream", "lz4.feather", "zstd.feather"]
    {
        for path in ["text", "view", "large", "bytes", "coded", "meta.body", "turns.1.say", "by_name.body"] {
            assert!(read(name, &field(path)) == expected, "{path} of {name}");
        }
        assert!(read(name, &filtered) == read("twin.jsonl", &filtered), "{name}");
    }
    for name in ["deltas.arrow", "replaced.arrow"] {
        assert!(read(name, &field("text")) == expected, "{name}");
    }
    assert!(read("empty.arrow", &field("text")).is_empty());

    let (twin, bytes) = (scratch.path("twin.jsonl"), |name| fs::read(scratch.path(name)).unwrap());
    let ids = encode(&[&twin]);
    for name in ["stream.arrow", "lz4.feather"] {
        assert!(tokenloom(["encode", "-"]).finish_with(&bytes(name)).json_lines() == ids, "{name}");
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut packed, &bytes(name)).unwrap();
        scratch.write("packed.gz", packed.finish().unwrap());
        assert!(read("packed.gz", &field("text")) == expected, "{name}");
    }
    scratch.write("joined", [bytes("stream.arrow"), bytes("empty.arrow"), bytes("deltas.arrow")].concat());
    assert!(read("joined", &field("text")) == [expected.clone(), expected].concat());

    let ids = encode(&[&twin, "--eos"]);
    for (name, size) in [("one-batch.arrow", "1M"), ("file.arrow", "1M"), ("zstd.feather", "100K")] {
        let out = scratch.path(&format!("{name}.store"));
        tokenloom(["prepare", &scratch.path(name), "--out", &out, "--shard-size", size]).finish().exits(0);
        let store = Store::open(&out).unwrap();
        assert!(store.info().shards > 3 && stored_documents(&store) == ids, "{name}");
        assert!(fs::metadata(format!("{out}/00002.bin")).unwrap().len() > 0, "{name} went to one task");
        assert_eq!((store.read_report().empty, store.origin(2939).unwrap().unwrap().line), (60, 3000));
    }
}

#[test]
fn a_bad_row_a_missing_column_and_a_damaged_file_are_named() {
    let scratch = written("texts");
    let (bad, file) = (scratch.path("bad.arrow"), scratch.path("stream.arrow"));
    let in_tasks = ["prepare", &bad, "--out", &scratch.path("out"), "--shard-size", "2000"];
    tokenloom(in_tasks).finish().refuses(&["bad.arrow, row 999", "not UTF-8"]);
    assert_eq!(encode(&[&bad, "--on-error", "skip"]).len(), 999);
    tokenloom(["encode", &file, "--field", "body"]).finish().refuses(&["`text`, `large`"]);
    tokenloom(["encode", &file, "--field", "union"]).finish().refuses(&["`union`", "Union"]);
    tokenloom(["encode", &file, "--field", "meta"]).finish().refuses(&["row 1", "should be a string"]);
    tokenloom(["encode", &scratch.path("v1.feather")]).finish().refuses(&["Feather version 1"]);
    tokenloom(["encode", &scratch.write("a.arrow", "plain words")]).finish().refuses(&["not Arrow"]);

    // Only one task counts the damage.
    let whole = fs::read(&bad).unwrap();
    let (cut, out) = (scratch.write("cut.arrow", &whole[..whole.len() / 2]), scratch.path("cut"));
    tokenloom(["prepare", &cut, "--out", &out, "--shard-size", "200", "--on-error", "skip"])
        .finish()
        .exits(0);
    let report = Store::open(out).unwrap().read_report().clone();
    assert_eq!((report.documents, report.skipped), (400, 1));

    // Arrow has no checksums, so changed bytes may pass unseen. They must never crash the reader.
    let mut rng = fastrand::Rng::with_seed(5);
    for name in ["small.arrow", "small.feather"] {
        let (whole, mut refused) = (fs::read(scratch.path(name)).unwrap(), 0);
        for length in (8..whole.len()).step_by(8) {
            let error = texts(&scratch.write("short", &whole[..length]), &field("text")).unwrap_err();
            assert!(error.to_string().contains("cut short"), "{name} cut at {length}: {error}");
        }
        for _ in 0..1500 {
            let mut bytes = whole.clone();
            for _ in 0..3 {
                bytes[rng.usize(8..whole.len())] = rng.choice([0, 1, 0x10, 0x7F, 0xFF]).unwrap();
            }
            let path = rng.choice(["text", "view", "coded", "meta.body", "turns.1.say", "by_name.body"]);
            if let Err(error) = texts(&scratch.write("damaged", bytes), &field(path.unwrap())) {
                assert!(error.to_string().contains("damaged, row"), "{error}");
                refused += 1;
            }
        }
        assert!(refused > 300, "{name}: {refused}");
    }
}

#[test]
fn a_batch_that_is_too_large_to_hold_is_read_in_parts() {
    let scratch = written("long");
    let expected = Vec::from_iter((0..3000).map(|row| format!("{row} {}", "loom ".repeat(row))));
    for (name, path) in [("plain.arrow", "view"), ("packed.feather", "text"), ("packed.feather", "view")] {
        assert!(texts(&scratch.path(name), &field(path)).unwrap() == expected, "{path} of {name}");
    }
    let only_the_last = ["encode", "-", "--filter", "view>=2999 l", "--filter", "view<3 l"];
    let piped = tokenloom(only_the_last).finish_with(&fs::read(scratch.path("plain.arrow")).unwrap());
    assert_eq!(piped.json_lines(), encode(&["--text", &expected[2999]]));

    let over = scratch.path("over.arrow");
    tokenloom(["encode", &over]).finish().refuses(&["row 2", "128 MiB"]);
    assert_eq!(texts(&over, &field("text").on_error(OnError::Skip)).unwrap(), ["one", "two"]);
}

#[test]
fn every_kind_of_column_is_kept_as_parquet_s_is() {
    let scratch = written("kinds");
    let mut expected = [
        json!({
            "text": "a", "flag": true, "small": -128, "wide": u64::MAX, "half": 0.5, "single": 0.9, "price": "-0.05",
            "day": "1969-12-31", "at": "1969-12-31 23:59:58.250 +00:00", "far": i64::MAX, "far_day": i32::MAX,
            "time": "23:59:58.250000", "blob": [255, 0], "input_ids": [1, 70_000], "pair": [1, null], "keyed": {"1": "x"},
            "labels": [-100, null], "mask": [true], "wide_ids": [u32::MAX],
        }),
        json!({
            "text": "b", "flag": null, "small": 127, "wide": 0, "half": null, "single": -1.0, "price": "12.30",
            "day": null, "at": null, "far": "1970-01-01 00:00:00.000000 +00:00", "far_day": "1970-01-01",
            "time": null, "blob": "ok", "input_ids": [], "pair": [3, 4], "keyed": null,
            "labels": null, "mask": [false, true], "wide_ids": [null],
        }),
    ];
    assert_eq!(curated(&scratch, "kinds.parquet"), expected);
    (expected[0]["viewed"], expected[0]["span"]) =
        (json!([9]), json!({"months": 1, "days": -2, "nanoseconds": 3}));
    (expected[1]["viewed"], expected[1]["span"]) = (json!([7, 8]), Value::Null);
    assert_eq!(curated(&scratch, "kinds.arrow"), expected);

    let (input, out) = (scratch.path("kinds.arrow"), scratch.path("out"));
    tokenloom(["prepare", &input, "--out", &out, "--keep", "price", "--filter", "small>0"]).finish().exits(0);
    let origin = Store::open(out).unwrap().origin(0).unwrap().unwrap();
    assert_eq!((origin.line, Value::from(origin.fields)), (2, json!({"price": "12.30"})));
}

#[test]
fn lists_of_ids_come_whole_across_pages_and_batches() {
    let scratch = written("ids");
    let records = |name: &str| {
        let corpus = Corpus::open([scratch.path(name)], &ReadOptions::default()).unwrap();
        let (mut all, first) = (Vec::new(), corpus.first_record().unwrap());
        let parse = |record: &str| Ok(serde_json::from_str::<Value>(record).unwrap());
        let keep = |record| -> tokenloom::Result<()> {
            all.push(record);
            Ok(())
        };
        corpus.whole_records(&["input_ids"]).unwrap().for_each_record(parse, keep).unwrap();
        assert_eq!((first, all.len()), (Some(json!({"input_ids": [1]})), 599), "{name}");
        all
    };
    assert!(records("ids.parquet") == records("ids.jsonl") && records("ids.arrow") == records("ids.jsonl"));
}

#[test]
fn saved_datasets_give_their_records_in_their_own_order() {
    const TEMPLATE: &str = "{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}\
        {{ call.function | tojson }}{% endfor %}<|endoftext|>{% endfor %}";
    let scratch = written("saved");
    let template = scratch.write("chat.jinja", TEMPLATE);
    let chat = |name: &str, more: &[&str]| {
        tokenloom(["encode", &scratch.path(name), "--chat", "--chat-template", &template])
            .args(more)
            .finish()
            .json_lines()
    };
    for name in ["structs", "json"] {
        let expected = chat(&format!("{name}.jsonl"), &["--render"]);
        assert_eq!(expected[0].to_string().contains("null"), name == "json", "{expected:?}");
        assert_eq!(chat(name, &["--render"]), expected);
        assert_eq!(chat(name, &["--render", "--filter", "meta.by!=weave"]), expected[1..]);
        tokenloom(["curate", &scratch.path(name), "--chat", "--out", &scratch.path(&format!("{name}.out"))])
            .finish()
            .exits(0);
        assert_eq!(chat(&format!("{name}.out"), &["--render"]), expected);
        tokenloom(["encode", &scratch.path(name), "--field", "messages"]).finish().refuses(&["--chat"]);
    }
    assert_eq!(chat("pairs", &["--pairs", "--mask"]), chat("pairs.jsonl", &["--pairs", "--mask"]));
    let read = |name: &str, path: &str| texts(&scratch.path(name), &field(path)).unwrap();
    assert_eq!(read("polars.ipc", "messages.0.content"), read("structs.jsonl", "messages.0.content"));
    assert_eq!(read("json", "meta.by"), ["weave", "dye"]);
    assert_eq!(read("json", "meta")[1], r#"{"by":"dye"}"#);

    assert_eq!(
        (read("both/train", "text").concat(), read("one", "text").concat()),
        ("012345".into(), "012345".into())
    );
    assert_eq!(read("both/t*", "text").concat(), "5012345");
    tokenloom(["encode", &scratch.path("both")]).finish().refuses(&["train, test", "both/train"]);
    let state = fs::read_to_string(scratch.path("both/train/state.json")).unwrap();
    let swapped = state.replace("00000-of", "@").replace("00002-of", "00000-of").replace('@', "00002-of");
    scratch.write("both/train/state.json", swapped);
    assert_eq!(read("both/train", "text").concat(), "452301");
    fs::remove_file(scratch.path("both/train/data-00001-of-00003.arrow")).unwrap();
    tokenloom(["encode", &scratch.path("both/train")])
        .finish()
        .refuses(&["state.json", "data-00001-of-00003.arrow"]);
}
