//! Formats, compression, paths, fields and filters.

use std::io::Read;

use serde_json::json;
use tokenloom_data::{Corpus, Documents, ErrorKind, InputFormat, Warning, WarningKind};

use crate::support::*;

#[test]
fn every_format_gives_the_same_documents_under_every_compression() {
    let expected = awkward_documents(1, 300);
    let records: Vec<_> = expected.iter().map(|text| json!({"id": [1, {"a": "}"}], "text": text})).collect();
    let files = [
        ("a.jsonl", jsonl(&expected)),
        ("a.json", json!(records).to_string()),
        ("pretty.json", format!("{:#}", json!(records))),
        ("objects.json", records.iter().map(|record| format!("{record:#}\n")).collect()),
        ("a.csv", csv(&expected, ',')),
        ("a.tsv", csv(&expected, '\t')),
    ];
    for (name, contents) in files {
        assert_eq!(texts(name, &contents, &options()), expected, "{name}");
        for kind in COMPRESSIONS {
            let (front, back) = contents.as_bytes().split_at(contents.len() / 3);
            let members = [compress(kind, front), compress(kind, ""), compress(kind, back)].concat();
            assert_eq!(texts(&format!("{name}.{kind}"), &members, &options()), expected, "{name}.{kind}");
            assert_eq!(texts(name, compress(kind, &contents), &options()), expected, "{kind} named {name}");
        }
    }
}

#[test]
fn json_is_known_by_content_and_prose_is_not_taken_for_it() {
    let lines = jsonl(&["one", "two"]);
    let array = r#"[{"text": "one"}, {"text": "two"}]"#;
    for (name, contents) in [("part-0", &*lines), ("part-0", array), ("a.json", &lines), ("a.jsonl", array)] {
        assert_eq!(texts(name, contents, &options()), ["one", "two"], "{name}");
    }
    assert_eq!(texts("plain.jsonl.gz", &lines, &options()), ["one", "two"]);
    for prose in ["[1] A footnote.", "{braces} first", "BZh is how bzip2 starts", "PAR1 is Parquet's magic"] {
        assert_eq!(texts("notes", prose, &options()), [prose]);
    }
    assert_eq!(texts("a.txt", &lines, &options()), [&*lines]);
    assert_eq!(texts("a.txt", &lines, &options().input_format(InputFormat::JsonLines)), ["one", "two"]);
}

#[test]
fn half_a_surrogate_pair_is_the_replacement_character() {
    let cases = [
        (r"cut \ud83d here", "cut \u{fffd} here"),
        (r"\uDE42\ud83d", "\u{fffd}\u{fffd}"),
        (r"\ud83d\ud83d\ude42\ude42", "\u{fffd}🙂\u{fffd}"),
        (r"\ud83d\u0041\ud83d\n", "\u{fffd}A\u{fffd}\n"),
        (r"\\ud83d \\\ud83d中文", "\\ud83d \\\u{fffd}中文"),
    ];
    for (written, expected) in cases {
        let record = format!(r#"{{"\udc00": ["\ud800", NaN], "text": "{written}"}}"#);
        for (name, contents) in [("a.jsonl", &record), ("part-0", &format!(r#"{{"text": "{written}"}}"#))] {
            assert_eq!(texts(name, contents, &options()), [expected]);
        }
        assert_eq!(texts("a.json", format!("[{record}]"), &options()), [expected]);
    }
    let also_broken = read("a.jsonl", r#"{"text": "\ud83d", oops}"#, &options());
    fails(also_broken, ErrorKind::Input, &["column 20", "key must be a string"]);
}

#[test]
fn mended_texts_are_counted_and_other_fields_never_matter() {
    let long_integer = "9".repeat(400);
    let lines = [
        r#"{"x": NaN, "text": "a\ud83d\ud83d"}"#.into(),
        r#"{"title": "\ud83d", "text": "b\ufffd"}"#.into(),
        format!(r#"{{"x": [1e999, -1.5E+400, {long_integer}], "text": "c 1e999"}}"#),
    ];
    for name in ["a.jsonl", "part-0"] {
        let (texts, report) = read(name, lines.join("\n"), &options()).unwrap();
        assert_eq!((&*texts.concat(), report.mended), ("a\u{fffd}\u{fffd}b\u{fffd}c 1e999", 1), "{name}");
        assert_eq!(Warning::of_reading(&report)[0].kind, WarningKind::MendedText);
    }
    assert_eq!(texts("part-0", &lines[0], &options()), ["a\u{fffd}\u{fffd}"]);
    fails(read("a.jsonl", r#"{"x": 1e999e, "text": "a"}"#, &options()), ErrorKind::Input, &["bad JSON"]);
}

#[test]
fn zeros_after_a_member_are_padding_and_anything_else_is_damage() {
    for kind in COMPRESSIONS {
        let member = compress(kind, jsonl(&["one"]));
        let padded = [&member[..], &[0; 3], &member, &[0; 100_001]].concat();
        assert_eq!(texts("a.jsonl", &padded, &options()), ["one", "one"], "{kind}");
        fails(read("a.jsonl", [&padded[..], b"more"].concat(), &options()), ErrorKind::Input, &["damaged"]);
    }
}

#[test]
fn lz4_and_lzma_are_read_and_never_taken_for_whole_when_cut() {
    let record = jsonl(&["one"]);
    // A frame of one block that is stored as it is.
    let lz4 =
        [b"\x04\x22\x4D\x18\x60\x40\x82", &[record.len() as u8, 0, 0, 0x80][..], record.as_bytes(), &[0; 4]];
    let settings = liblzma::stream::LzmaOptions::new_preset(0).unwrap();
    let stream = liblzma::stream::Stream::new_lzma_encoder(&settings).unwrap();
    let mut lzma = Vec::new();
    liblzma::read::XzEncoder::new_stream(record.as_bytes(), stream).read_to_end(&mut lzma).unwrap();
    for (name, packed) in [("a.jsonl.lz4", lz4.concat()), ("a.jsonl.lzma", lzma)] {
        assert_eq!(texts(name, packed.repeat(2), &options()), ["one", "one"], "{name}");
        for length in 13..packed.len() {
            fails(read(name, &packed[..length], &options()), ErrorKind::Input, &["cut short"]);
        }
    }
}

#[test]
fn a_link_to_nothing_in_a_folder_is_named_with_its_errno() {
    let scratch = Scratch::new();
    scratch.write("in/a.txt", "a");
    std::os::unix::fs::symlink("gone", scratch.path("in/b.txt")).unwrap();
    let error = Corpus::open([scratch.path("in")], &options()).unwrap_err();
    assert!(error.to_string().contains("in/b.txt") && error.raw_os_error() == Some(2), "{error}");
}

#[test]
fn a_text_file_is_kept_byte_for_byte_less_its_mark() {
    let text = "  One\r\n\r\ntwo\rthree \u{feff}\0\n\n";
    assert_eq!(texts("a.txt", format!("\u{feff}{text}"), &options()), [text]);
    let in_memory = Corpus::from_text(&format!("\u{feff}{text}"), &options()).unwrap();
    assert_eq!(in_memory.for_each(|found| assert_eq!(found, text)).unwrap().documents, 1);
}

#[test]
fn lines_and_paragraphs_do_not_depend_on_line_endings() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = "\n one\ntwo \n \t\n\nthree".replace('\n', ending);
        let by = |documents| texts("a.txt", &text, &options().documents(documents));
        assert_eq!(by(Documents::Line), [" one", "two ", "three"]);
        assert_eq!(by(Documents::Paragraph), [" one\ntwo ", "three"]);
    }
}

#[test]
fn folders_and_globs_are_sorted_by_bytes_and_arguments_keep_their_order() {
    let scratch = Scratch::new();
    for name in ["b/1.txt", "a/z.txt", "a.txt", "a-b.txt", "Z.txt", "10.txt", "9.md", ".hidden", ".git/x.txt"]
    {
        scratch.write(&format!("[in]/{name}"), name);
    }
    let names = |paths: &[&str]| {
        let paths: Vec<_> = paths.iter().map(|path| scratch.path(&format!("[in]/{path}"))).collect();
        read_paths(&paths, &options()).map(|(texts, _)| texts)
    };
    assert_eq!(names(&[""]).unwrap(), ["10.txt", "9.md", "Z.txt", "a-b.txt", "a.txt", "a/z.txt", "b/1.txt"]);
    assert_eq!(names(&["*.txt"]).unwrap(), ["10.txt", "Z.txt", "a-b.txt", "a.txt"]);
    assert_eq!(names(&["**/?.txt"]).unwrap(), ["Z.txt", "a.txt", "a/z.txt", "b/1.txt"]);
    assert_eq!(names(&["b", "a.txt", ".hidden"]).unwrap(), ["b/1.txt", "a.txt", ".hidden"]);
    fails(names(&["*.csv"]), ErrorKind::Input, &["no files", "*.csv"]);
    fails(read_paths(&[scratch.path("absent.txt")], &options()), ErrorKind::Io, &["absent.txt"]);
}

#[test]
fn fields_may_be_nested() {
    let record = r#"{"page": {"body": "deep"}, "turns": [{"say": "first"}], "a.b": "dotted", "n": 1}"#;
    let field = |path: &str| read("a.jsonl", record, &options().field(path)).map(|(texts, _)| texts);
    assert_eq!(field("page.body").unwrap(), ["deep"]);
    assert_eq!(field("turns.0.say").unwrap(), ["first"]);
    assert_eq!(field("a.b").unwrap(), ["dotted"]);
    fails(field("text"), ErrorKind::Input, &["a.jsonl, line 1", "`text`", "`page`, `turns`, `a.b`, `n`"]);
    fails(field("page.bdy"), ErrorKind::Input, &["in `page`", "did you mean `body`"]);
    fails(field("turns.1.say"), ErrorKind::Input, &["`turns` is an array"]);
    fails(field("n"), ErrorKind::Input, &["should be a string", "a number"]);
    fails(read("a.csv", "id;body\n1;x\n", &options()), ErrorKind::Input, &["`id`, `body`", "--field"]);
}

#[test]
fn filters_compare_text_numbers_and_booleans_and_count_what_they_drop() {
    let lines = r#"{"text": "a", "lang": "en", "score": 9, "ok": true, "id": 9007199254740993}
{"text": "b", "lang": "de", "score": 10.5, "ok": false, "id": 9007199254740992}
{"text": "c", "lang": "en", "score": null, "ok": true, "id": 1}"#;
    let table =
        "text,lang,score,ok,id\na,en,9,TRUE,9007199254740993\nb,de,10.5,FALSE,9007199254740992\nc,en,,TRUE,1";
    let cases: [(&[&str], &str); 7] = [
        (&["lang=en"], "ac"),
        (&["lang != en"], "b"),
        (&["score>9"], "b"),
        (&["score<=10"], "a"),
        (&["ok=true"], "ac"),
        (&["id=9007199254740993"], "a"),
        (&["lang==en", "score>=9.0"], "a"),
    ];
    for (name, contents) in [("a.jsonl", lines), ("a.csv", table)] {
        for (filters, kept) in cases {
            let options = filters.iter().fold(options(), |options, &filter| options.filter(filter));
            let (texts, report) = read(name, contents, &options).unwrap();
            assert_eq!((&*texts.concat(), report.filtered), (kept, 3 - kept.len() as u64), "{filters:?}");
        }
        fails(
            read(name, contents, &options().filter("zzz=1")),
            ErrorKind::Input,
            &["filter `zzz=1`", "`lang`"],
        );
    }
    fails(read("a.jsonl", lines, &options().filter("lang")), ErrorKind::Settings, &["`lang`"]);
}

#[test]
fn a_decimal_comma_is_not_silently_filtered_out() {
    let outcome = read("a.csv", "text;score\na;1\nb;0,7\n", &options().filter("score>0.5"));
    fails(outcome, ErrorKind::Input, &["line 3", "`score>0.5`", "`0,7`"]);
}

#[test]
fn a_filter_on_plain_text_is_refused_and_not_ignored() {
    fails(read("a.txt", "words", &options().filter("lang=en")), ErrorKind::Settings, &["a.txt", "no fields"]);
}

#[test]
fn empty_documents_are_dropped_and_counted() {
    let lines = "{\"text\": \"\"}\n{\"text\": null}\n{\"text\": \" \", \"loss\": NaN}\n";
    for (name, contents) in [("a.jsonl", lines), ("a.csv", "id,text\n1,\n2,\"\"\n3,\" \"\n")] {
        let (texts, report) = read(name, contents, &options()).unwrap();
        assert_eq!((texts, report.documents, report.empty, report.text_bytes), (vec![" ".into()], 1, 2, 1));
    }
    for name in ["a.txt", "a.jsonl", "a.json", "a.csv"] {
        assert!(texts(name, "", &options()).is_empty(), "{name}");
    }
}

#[test]
fn files_that_are_not_text_say_what_they_are() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\n";
    for (contents, advice) in [("PK\u{3}\u{4}....", "zip"), ("%PDF-1.7", "PDF"), (pointer, "git lfs pull")] {
        fails(read("a.jsonl", contents, &options()), ErrorKind::Input, &["a.jsonl", advice]);
    }
    let binary: [(&[u8], &str); 4] = [
        (b"\x02\x21\x4C\x18....", "LZ4"),
        (b"LZIP\x01....", "lzip"),
        (b"\x93NUMPY\x01\0", "NumPy"),
        (b"\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0", "control bytes"),
    ];
    for (contents, advice) in binary {
        fails(read("a", contents, &options()), ErrorKind::Input, &[advice]);
    }
    fails(read("a.parquet", "plain words", &options()), ErrorKind::Input, &["a.parquet", "not Parquet"]);
}
