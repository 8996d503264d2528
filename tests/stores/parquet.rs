//! Parquet, against pyarrow. Each file has a JSONL twin that holds what pyarrow reads from it.

use std::fs;

use serde_json::json;
use tokenloom::{Corpus, ReadOptions, Store};

use super::arrow::curated;
use super::{encode, stored_documents};
use crate::support::{Finish, Scratch, python, test_data, tokenloom};

const WRITE: &str = r#"
import json, pathlib, sys
import pyarrow as pa, pyarrow.parquet as pq

folder = sys.argv[1]
texts = [None if i % 50 == 7 else f"Row {i}: Größe 织布 🙂\n" + "loom " * (i % 90) for i in range(3000)]
with open(f"{folder}/twin.jsonl", "w") as twin:
    for i, text in enumerate(texts):
        print(json.dumps({"text": text, "meta": {"score": i % 10 / 10}, "lang": ["en", "de"][i % 2]}), file=twin)
table = pa.table({
    "id": range(3000),
    "text": texts,
    "large": pa.array(texts, pa.large_string()),
    "bytes": pa.array(texts, pa.binary()),
    "lang": pa.array(["en", "de"] * 1500).dictionary_encode(),
    "meta": pa.array(
        [{"score": i % 10 / 10, "seen": 0, "body": text} for i, text in enumerate(texts)],
        pa.struct([("score", pa.float32()), ("seen", pa.timestamp("ns")), ("body", pa.binary())]),
    ),
    "turns": [[{"say": "first"}, {"say": text}] for text in texts],
    "by_name": pa.array([[("body", text)] for text in texts], pa.map_(pa.string(), pa.string())),
})
for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]:
    pq.write_table(table, f"{folder}/{codec}.parquet", compression=codec, row_group_size=400)
pq.write_table(table, f"{folder}/v2.parquet", data_page_version="2.0", use_dictionary=False, data_page_size=2000)
pq.write_table(table.slice(0, 0), f"{folder}/empty.parquet")
short = pathlib.Path(folder, "short.parquet")
pq.write_table(pa.table({"text": ["a"] * 51}), short, row_group_size=50)
# The last 50 in the footer, in Thrift's encoding, is the first group's row count. It becomes 6.
short.write_bytes(b"\x16\x0c".join(short.read_bytes().rsplit(b"\x16\x64", 1)))
assert pq.ParquetFile(short).metadata.row_group(0).num_rows == 6
pq.write_table(pa.table({"text": [b"fine"] * 999 + [b"\xff"]}), f"{folder}/bad.parquet", row_group_size=100)
cells = pa.array([b"fine"] * 9 + [b"\xff"] + [b"fine"] * 990)
pq.write_table(pa.table({"text": cells.view(pa.string())}), f"{folder}/bad-string.parquet")
flipped = pathlib.Path(folder, "flipped.parquet")
pq.write_table(pa.table({"text": ["warp"]}), flipped, compression="none", write_page_checksum=True)
flipped.write_bytes(flipped.read_bytes().replace(b"warp", b"wasp", 1))
lost = pathlib.Path(folder, "lost.parquet")
pq.write_table(pa.table({"text": ["a" * 200, "b" * 200]}), lost, row_group_size=1, compression="none", use_dictionary=False, write_statistics=False)
# The second group's offset takes two bytes in Thrift's encoding. It becomes 8,191.
start = 2 * pq.ParquetFile(lost).metadata.row_group(1).column(0).data_page_offset
lost.write_bytes(lost.read_bytes().replace(bytes([0x26, start & 127 | 128, start >> 7]), b"\x26\xfe\x7f"))
assert pq.ParquetFile(lost).metadata.row_group(1).column(0).data_page_offset == 8191
"#;

fn written() -> Scratch {
    let scratch = Scratch::new();
    python(WRITE).arg(scratch.root()).finish().exits(0);
    scratch
}

#[test]
fn every_codec_and_kind_of_column_gives_the_documents_of_the_twin() {
    let scratch = written();
    let (twin, file) = (scratch.path("twin.jsonl"), scratch.path("zstd.parquet"));
    let expected = encode(&[&twin]);
    assert_eq!(expected.len(), 2940);
    for name in ["none", "snappy", "gzip", "brotli", "lz4", "zstd", "v2"] {
        let with_empty = [scratch.path("empty.parquet"), scratch.path(&format!("{name}.parquet"))];
        assert!(encode(&[&with_empty[0], &with_empty[1]]) == expected, "{name}");
    }
    for field in ["large", "bytes", "meta.body", "turns.1.say", "by_name.body"] {
        assert!(encode(&[&file, "--field", field]) == expected, "{field}");
    }
    let filtered = |path| encode(&[path, "--filter", "meta.score>=0.9", "--filter", "lang=de"]);
    assert!(filtered(&file).len() == 300 && filtered(&file) == filtered(&twin));
    assert!(tokenloom(["encode", "-"]).finish_with(&fs::read(&file).unwrap()).json_lines() == expected);

    tokenloom(["prepare", &file, "--out", &scratch.path("out"), "--shard-size", "20000"]).finish().exits(0);
    let store = Store::open(scratch.path("out")).unwrap();
    assert!(store.info().shards > 3 && stored_documents(&store) == encode(&[&twin, "--eos"]));
    assert_eq!(store.read_report().empty, 60);
}

#[test]
fn a_bad_row_a_missing_column_and_a_damaged_file_are_named() {
    let scratch = written();
    let (bad, file) = (scratch.path("bad.parquet"), scratch.path("snappy.parquet"));
    let in_tasks = ["prepare", &bad, "--out", &scratch.path("out"), "--shard-size", "300"];
    tokenloom(in_tasks).finish().refuses(&["bad.parquet, row 1000", "not UTF-8"]);
    assert_eq!(encode(&[&bad, "--on-error", "skip"]).len(), 999);
    let marked_as_text = scratch.path("bad-string.parquet");
    tokenloom(["encode", &marked_as_text]).finish().refuses(&["row 10", "not UTF-8"]);
    assert_eq!(encode(&[&marked_as_text, "--on-error", "skip"]).len(), 999);
    tokenloom(["encode", &file, "--field", "body"]).finish().refuses(&["`id`, `text`, `large`"]);

    tokenloom(["encode", &scratch.path("short.parquet")]).finish().refuses(&["should have 51 rows"]);
    tokenloom(["encode", &scratch.path("flipped.parquet")]).finish().refuses(&["checksum"]);
    let in_tasks =
        ["prepare", &scratch.path("lost.parquet"), "--out", &scratch.path("lost"), "--shard-size", "300"];
    tokenloom(in_tasks).finish().refuses(&["lost.parquet", "past its end"]);
    let whole = fs::read(&file).unwrap();
    tokenloom(["encode", &scratch.write("cut.parquet", &whole[..whole.len() - 1])])
        .finish()
        .refuses(&["cut.parquet", "cut short"]);
    // Parquet need hold no checksum, so damage may pass unseen. It must never crash the reader.
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(3), 0);
    for round in 0..200 {
        let mut bytes = whole.clone();
        let start =
            if round % 2 == 0 { rng.usize(..whole.len() - 8) } else { whole.len() - rng.usize(8..8000) };
        rng.fill(&mut bytes[start..start + 8]);
        let corpus = Corpus::open([scratch.write("damaged.parquet", bytes)], &ReadOptions::default());
        if let Err(error) = corpus.unwrap().for_each(|_| ()) {
            assert!(error.to_string().contains("damaged.parquet"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 20, "{refused}");
}

const WRITE_CHATS: &str = r#"
import json, sys
import pyarrow as pa, pyarrow.parquet as pq

def record(name, arguments, **more):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    properties = {key: {"type": "string"} for key in arguments}
    return {
        "messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "", "tool_calls": [call]}],
        "tools": [{"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}],
        **more,
    }

def as_json(values):
    return pa.array(map(json.dumps, values), pa.string()).cast(pa.json_())

def write(name, records, **columns):
    pq.write_table(pa.table({key: [one[key] for one in records] for key in records[0]} | columns), f"{sys.argv[1]}/{name}.parquet")
    with open(f"{sys.argv[1]}/{name}.jsonl", "w") as twin:
        twin.writelines(json.dumps(one) + "\n" for one in records)

write("structs", [record("weave", {"yarn": "silk"}, meta={"by": "ana"}), record("dye", {"shade": "red"}, meta={"at": 1})])

# A null that was written in JSON is no padding.
records = [record("weave", {"yarn": None}, meta={"by": "ana"}, note="a\n"), record("dye", {"vats": 2}, meta={"by": "bo"}, note=None)]
columns = {key: as_json(one[key] for one in records) for key in records[0]}
write("columns", records, **columns)
lists = {
    key: pa.ListArray.from_arrays([0, size, 2 * size], as_json(item for one in records for item in one[key]))
    for key, size in [("messages", 2), ("tools", 1)]
}
write("lists", records, **lists)
functions = as_json(one["tools"][0]["function"] for one in records)
tools = pa.StructArray.from_arrays([pa.array(["function"] * 2), functions], ["type", "function"])
write("nested", records, messages=lists["messages"], tools=pa.ListArray.from_arrays([0, 1, 2], tools))
"#;

#[test]
fn conversations_have_no_padding_and_json_columns_are_their_values() {
    const TEMPLATE: &str = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}\
        {% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|endoftext|>{% endfor %}";
    let scratch = Scratch::new();
    python(WRITE_CHATS).arg(scratch.root()).finish().exits(0);
    let template = scratch.write("chat.jinja", TEMPLATE);
    let render = |name: &str, more: &[&str]| {
        let args = ["encode", &scratch.path(name), "--chat", "--render", "--chat-template", &template];
        tokenloom(args).args(more).finish().json_lines()
    };
    for name in ["structs", "columns", "lists", "nested"] {
        let (file, expected) = (format!("{name}.parquet"), render(&format!("{name}.jsonl"), &[]));
        assert_eq!(expected[0].to_string().contains("null"), name != "structs", "{expected:?}");
        assert_eq!(render(&file, &[]), expected, "{name}");
        assert_eq!(render(&file, &["--field", "messages"]), expected, "{name}");
        assert_eq!(render(&file, &["--filter", "meta.by!=ana"]), expected[1..], "{name}");
        tokenloom(["curate", &scratch.path(&file), "--chat", "--out", &scratch.path(name)]).finish().exits(0);
        assert_eq!(render(name, &[]), expected, "{name}");
        tokenloom(["encode", &scratch.path(&file)]).finish().refuses(&["--chat"]);
    }
    tokenloom(["encode", &scratch.path("lists.parquet"), "--field", "messages"])
        .finish()
        .refuses(&["--chat"]);

    let texts = |name: &str, field: &str| {
        let (corpus, mut texts) =
            (Corpus::open([scratch.path(name)], &ReadOptions::default().field(field)), vec![]);
        corpus.unwrap().for_each(|text| texts.push(text.to_owned())).unwrap();
        texts
    };
    assert_eq!(texts("structs.parquet", "meta.by"), ["ana"]);
    assert_eq!(texts("columns.parquet", "meta.by"), ["ana", "bo"]);
    assert_eq!(texts("columns.parquet", "note"), ["a\n"]);
    let as_written = [r#"{"by": "ana"}"#, r#"{"by": "bo"}"#];
    assert_eq!(texts("columns.parquet", "meta"), as_written);
    assert_eq!(texts("lists.parquet", "messages.0")[0], r#"{"role": "user", "content": "Go."}"#);
    let as_text =
        ["curate", &scratch.path("columns.parquet"), "--field", "meta", "--out", &scratch.path("text")];
    tokenloom(as_text).finish().exits(0);
    assert_eq!(texts("text", "meta"), as_written);
}

#[test]
fn an_interval_and_an_infinite_time_are_kept_beside_the_text() {
    const WRITE: &str = r#"
import duckdb, sys
columns = "'a' AS text, INTERVAL '14 months 3 days 2 seconds' AS span, [INTERVAL 0 day] AS spans, 'infinity'::TIMESTAMP AS until"
duckdb.sql(f"COPY (SELECT {columns}) TO '{sys.argv[1]}'")"#;
    let scratch = Scratch::new();
    python(WRITE).arg(scratch.path("a.parquet")).finish().exits(0);
    let span =
        |months, days, milliseconds| json!({"months": months, "days": days, "milliseconds": milliseconds});
    let expected =
        json!({"text": "a", "span": span(14, 3, 2000), "spans": [span(0, 0, 0)], "until": i64::MAX});
    assert_eq!(curated(&scratch, "a.parquet"), [expected]);
}

#[test]
fn files_from_other_writers_give_what_pyarrow_reads() {
    const TO_JSONL: &str = "
import json, sys, pyarrow.parquet as pq
for text in pq.read_table(sys.argv[1])[sys.argv[2]].to_pylist():
    print(json.dumps({'text': text}))";
    let Some(folder) = test_data("web/parquet") else { return };
    for (name, field) in
        [("text_snappy", "text"), ("text_zstd", "text"), ("delta_length_byte_array", "FRUIT")]
    {
        let file = format!("{}/{name}.parquet", folder.display());
        let twin = python(TO_JSONL).args([&file, field]).finish().exits(0).stdout;
        let expected = tokenloom(["encode", "-"]).finish_with(twin.as_bytes()).json_lines();
        assert!(expected.len() >= 200 && encode(&[&file, "--field", field]) == expected, "{name}");
    }
}
