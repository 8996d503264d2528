//! Pages, archives and records are read however they were saved, and what is broken costs only itself.

mod extractors;

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::json;

use super::{Curated, ENGLISH};
use crate::support::{Finish, Scratch, assert_mentions, test_data, tokenloom};

fn page(head: &str, body: &[u8]) -> Vec<u8> {
    let start =
        format!("<!doctype html><html><head>{head}</head><body><nav><a href=/>Menu</a></nav><article><p>");
    [start.as_bytes(), body, b"</p></article></body></html>"].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn warc_record(kind: &str, content_type: &str, block: &[u8]) -> Vec<u8> {
    let header = format!(
        "WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: https://example.org/a\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
        block.len()
    );
    [header.as_bytes(), block, b"\r\n\r\n"].concat()
}

fn response(head: &str, body: &[u8]) -> Vec<u8> {
    warc_record(
        "response",
        "application/http; msgtype=response",
        &[format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), body].concat(),
    )
}

#[test]
fn a_page_gives_its_main_text_in_lines_with_its_licence() {
    let scratch = Scratch::new();
    let (first, second) = ENGLISH.split_once('\n').unwrap();
    let body = format!(
        "{}</p><h2>Warping &amp; more</h2><p>{second}</p><script>var x;</script><p>",
        first.replace("warp,", "<b>warp</b>,\n")
    );
    let head = "<link rel=license href='https://creativecommons.org/licenses/by-sa/4.0/deed.en'>";
    let curated = Curated::by(&[&scratch.write("index", page(head, body.as_bytes()))]);
    let text = format!("{first}\nWarping & more\n{second}");
    assert_eq!(curated.kept, [json!({"text": text, "license": "CC-BY-SA-4.0", "id": "index"})]);
}

#[test]
fn a_charset_may_be_declared_missing_or_wrong() {
    let scratch = Scratch::new();
    let chinese = "这是一个中文网页，我们用它来测试。".repeat(4);
    let gbk = b"\xd5\xe2\xca\xc7\xd2\xbb\xb8\xf6\xd6\xd0\xce\xc4\xcd\xf8\xd2\xb3\xa3\xac\xce\xd2\xc3\xc7\xd3\xc3\xcb\xfc\xc0\xb4\xb2\xe2\xca\xd4\xa1\xa3".repeat(4);
    let utf16 = String::from_utf8(page("", chinese.as_bytes())).unwrap();
    let pages = [
        page("<meta charset=gb2312>", &gbk),
        page("", &gbk),
        page("<meta charset=utf-8>", &gbk),
        page("<meta charset=iso-8859-1>", &gbk),
        page("<meta charset=gbk>", chinese.as_bytes()),
        gzip(&page("", &gbk)),
        format!("\u{feff}{utf16}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        page("<meta charset=iso-8859-1>", b"Un caf\xe9 \x96 na\xefve"),
    ];
    (0..)
        .zip(pages)
        .for_each(|(number, page): (u32, _)| _ = scratch.write(&format!("pages/{number}.HTML"), page));
    assert_eq!(
        Curated::by(&[&scratch.path("pages")]).texts(),
        [[&*chinese; 7].as_slice(), &["Un café – naïve"]].concat()
    );
}

#[test]
fn pages_past_a_limit_are_refused_and_sloppy_ones_are_not() {
    let scratch = Scratch::new();
    let attributes: String = (0..200_000).map(|number| format!(" a{number}")).collect();
    let reopened: String = (0..20_000).map(|number| format!("<p><b id={number}>x")).collect();
    let bodies = [
        "<div>".repeat(500_000),
        "word ".repeat(2 << 20),
        format!("<p{attributes}>"),
        "a<!---->".repeat(500_000),
        reopened,
        "\0\0\x01".repeat(500),
        format!("{}{ENGLISH}", "<div>".repeat(380)),
        format!("{ENGLISH}<table>{}", "<tr><td><span>cell<td><a href=x>link".repeat(500)),
    ];
    (0..).zip(bodies).for_each(|(number, body): (u32, _)| {
        _ = scratch.write(&format!("pages/{number}.html"), page("", body.as_bytes()))
    });
    let curated = Curated::by(&[&scratch.path("pages")]);
    assert_eq!(
        curated.accounts("reason"),
        ["too-deep", "too-large", "too-large", "too-large", "too-deep", "not-text"]
    );
    assert!(curated.texts().iter().all(|text| text.contains("the warp")));
}

#[test]
fn a_broken_warc_record_costs_only_itself() {
    let scratch = Scratch::new();
    let good = |text: &str| response("200 OK\r\nContent-Type: text/html", &page("", text.as_bytes()));
    let packed = gzip(&page("", b"Second."));
    let chunked = [format!("{:x}\r\n", packed.len()).as_bytes(), &packed, b"\r\n0\r\n\r\n"].concat();
    let too_long = String::from_utf8(good("Lost.")).unwrap().replace("Content-Length: ", "Content-Length: 1");
    let records = [
        warc_record("warcinfo", "application/warc-fields", b"software: none"),
        good("First."),
        too_long.into_bytes(),
        response(
            "200 OK\r\nContent-Type: text/html\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked",
            &chunked,
        ),
        b"rubbish\r\n".to_vec(),
        response("404 Not Found", b"gone"),
        response("200 OK\r\nContent-Type: image/png", b"\x89PNG"),
        warc_record("conversion", "text/plain", "第三。".as_bytes()),
        good("Cut short.")[..200].to_vec(),
    ];
    let reasons = ["broken-record", "broken-record", "http-status", "not-text", "broken-record"];
    let members = records.each_ref().map(|record| gzip(record));
    for (name, bytes) in
        [("a.warc", records.concat()), ("b", members.concat()), ("c.gz", gzip(&records.concat()))]
    {
        let curated = Curated::by(&[&scratch.write(name, bytes)]);
        assert_eq!(curated.texts(), ["First.", "Second.", "第三。"]);
        assert_eq!(curated.accounts("reason"), reasons);
        assert_eq!(curated.kept[0]["url"], "https://example.org/a");
    }

    let mut members = ["One.", "Two.", "Three.", "Four."].map(|text| gzip(&good(text)));
    members[1][60] ^= 0xFF;
    members[3].truncate(70);
    let curated = Curated::by(&[&scratch.write("d.warc.gz", members.concat())]);
    assert_eq!((curated.texts(), curated.accounts("reason")), (vec!["One.", "Three."], vec!["damaged"; 2]));
    tokenloom(["encode", &scratch.path("a.warc")]).finish().refuses(&["tokenloom curate"]);
}

#[test]
fn real_archives_give_their_pages() {
    let Some(folder) = test_data("web/warc") else { return };
    let curated = Curated::by(&[folder.to_str().unwrap()]);
    let about = |url: &str| -> Vec<_> {
        curated.kept.iter().filter(|record| record["url"].as_str().unwrap().contains(url)).collect()
    };
    assert_eq!(about("wikipedia.org/wiki/Escopete").len(), 4);
    assert_mentions(about("Escopete")[0]["text"].as_str().unwrap(), &["Guadalachara"]);
    assert_eq!(about("Escopete")[0]["license"], "CC-BY-SA-4.0");
    assert_mentions(about("example.com")[0]["text"].as_str().unwrap(), &["illustrative examples"]);
    assert_mentions(about("iana.org")[0]["text"].as_str().unwrap(), &["DNS Root"]);
    assert!(!curated.accounts("reason").iter().any(|reason| ["broken-record", "damaged"].contains(reason)));
}

#[test]
fn records_keep_their_other_fields_in_every_format() {
    let scratch = Scratch::new();
    let expected = [json!({"n": "1", "text": "a \"b\"\n<EMAIL>", "tag": "é"})];
    let files = [
        ("a.jsonl", r#"{"n":"1","text":"a \"b\"\nx@example.org","tag":"\u00e9"}"#),
        (
            "a.json",
            "[\r\n {\"n\": \"1\",\r\n  \"text\": \"a \\\"b\\\"\\nx@example.org\", \"tag\": \"é\"}\r\n]",
        ),
        ("a.csv", "Export\n\nn;text;tag;\n1;\"a \"\"b\"\"\nx@example.org\";é;\n"),
    ];
    for (name, contents) in files {
        assert_eq!(
            Curated::by(&[&scratch.write(name, contents), "--stages", "exact-dedup,pii"]).kept,
            expected,
            "{name}"
        );
    }
    let Some(parquet) = test_data("web/parquet/text_zstd.parquet") else { return };
    let curated = Curated::by(&[parquet.to_str().unwrap()]);
    assert!(curated.kept.len() == 200 && curated.kept.iter().all(|record| record["id"].is_string()));
}

#[test]
fn what_reading_leaves_out_is_written_too() {
    let scratch = Scratch::new();
    let input = scratch.write(
        "a.jsonl",
        "{\"text\":\"a\",\"n\":1}\n{\"text\":\"b\",\"n\":2}\n{oops\n{\"text\":null,\"n\":1}\n",
    );
    tokenloom(["curate", &input, "--out", &scratch.path("out")]).finish().refuses(&["a.jsonl, line 3"]);
    let curated = Curated::by(&[&input, "--filter", "n=1", "--on-error", "skip"]);
    assert_eq!(curated.accounts("reason"), ["filtered", "bad-record", "empty"]);
    assert_eq!(json!([curated.rejected[0]["n"], curated.rejected[1]["text"]]), json!([2, "{oops"]));
}

#[test]
fn zeros_after_an_archive_are_no_damage() {
    let member = gzip(&warc_record("conversion", "text/plain", ENGLISH.as_bytes()));
    let scratch = Scratch::new();
    let curated = Curated::by(&[&scratch.write("a.wet.gz", [member, vec![0; 512]].concat())]);
    assert_eq!((curated.texts(), curated.rejected.len()), (vec![ENGLISH], 0));
}

#[test]
fn what_python_writes_in_other_fields_stays_and_mended_texts_are_counted() {
    let scratch = Scratch::new();
    let records = r#"{"text":"cut \ud83d", "x": NaN}
{"text":"whole", "title": "cut \ud83d", "x": 1e999}"#;
    let out = scratch.path("out");
    let report =
        tokenloom(["curate", &scratch.write("a.jsonl", records), "--out", &out, "--json"]).finish().json();
    assert_mentions(&report.to_string(), &[r#""half-surrogates":1"#]);
    let kept = std::fs::read_to_string(format!("{out}/kept/00000.jsonl")).unwrap();
    assert_eq!(kept, records.replacen(r"\ud83d", "\u{fffd}", 1).replace("NaN", "null") + "\n");
}

#[test]
fn terminal_escapes_in_names_are_printed_spelt_out() {
    let scratch = Scratch::new();
    scratch.write("a.jsonl", super::jsonl(&[ENGLISH]));
    let job = "steps = 1\nmax_length = 8\n[[sources]]\nname = \"\\u001b[31m\\u009bred\"\ninputs = ['a.jsonl']\nweight = 1";
    let job = scratch.write("job.toml", job);
    let loud = scratch.write("\x1b[31m\u{9b}red.jsonl", super::jsonl(&["\x1b[31m\u{9b}red"]));
    let commands: [&[&str]; 5] = [
        &["batches", "--config", &job, "--stats"],
        &["batches", "--config", &job, "--stats", "--json"],
        &["inspect", &loud, "--json"],
        &["curate", &loud, "--stages", "length", "--out", &scratch.path("\x1b[31m\u{9b}red")],
        &["encode", &loud, "--field", "\x1b[31m"],
    ];
    for command in commands {
        let finished = tokenloom(command).finish();
        let printed = finished.stdout + &finished.stderr;
        assert!(printed.contains("[31m") && !printed.contains(['\x1b', '\u{9b}']), "{command:?}: {printed}");
    }
}
