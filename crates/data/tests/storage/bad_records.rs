//! A bad record stops the job with its file and line, or is left out and counted.

use tokenloom_data::{Corpus, Documents, ErrorKind, OnError, Prepare, Store, TokenizeOptions};

use crate::support::*;

const LIMIT_BYTES: usize = 128 << 20;

#[test]
fn each_kind_of_bad_record_names_its_line_and_can_be_skipped() {
    let cases: [(&str, &[u8], &str, &str); 15] = [
        ("a.jsonl", b"{\"text\":\"a\"}\n\n{\"text\": oops}\n{\"text\":\"b\"}", "bad JSON", "ab"),
        ("a.jsonl", b"{\"text\":\"a\"}\r\n\r\n{\"body\":\"x\"}\r\n{\"text\":\"b\"}", "`body`", "ab"),
        ("a.jsonl", b"{\"text\":\"a\"}\n\n[1]\n{\"text\":\"b\"}", "an array", "ab"),
        ("a.jsonl", b"{\"text\":\"a\"}\n\n{\"text\":\"\\ud83\"}\n{\"text\":\"b\"}", "bad JSON", "ab"),
        ("a.jsonl", b"{\"text\":\"a\"}\n\n{\"text\":\"x\xFFy\"}\n{\"text\":\"b\"}", "0xFF", "ab"),
        ("a.jsonl", b"{\"text\":\"a\"}\n{\"text\":\"b\"}\n{\"text\":\"\xE7\xBB", "middle of a UTF-8", "ab"),
        ("a.json", b"[{\"text\":\"a\"},\n{\"text\":\n oops},\n{\"text\":\"b\"}]", "bad JSON", "ab"),
        ("a.json", b"[{\"text\":\"a\"},\n{\"text\":\"b\"},\n{\"text\":\"c", "cut short", "ab"),
        ("a.json", b"[\n{\"text\":\"a\"},\n{\"text\":\"b\"}", "never closes", "ab"),
        ("a.csv", b"id,text\n1,a\n2,one, two\n3,b", "expected 2 cells and found 3", "ab"),
        ("a.jsonl", b"{\"text\":\"a\"}\n\n// note\n{\"text\":\"b\"}", "a comment", "ab"),
        ("a.json", b"[{\"text\":\"a\"},\n{\"text\":\"b\"}]\n```\n", "Markdown code fence", "ab"),
        ("a.csv", b"id,text\n1,a\n```\n3,b", "Markdown code fence", "ab"),
        ("a.csv", b"id,text\r\n1,a\r\n2\r\n3,b", "expected 2 cells and found 1", "ab"),
        ("a.csv", b"id,text\n1,a\n2,\"open\n3,b", "quote never closes", "a"),
    ];
    for (name, contents, reason, kept) in cases {
        let place = format!("{name}, line 3: ");
        fails(read(name, contents, &options()), ErrorKind::Input, &[&place, reason]);
        let (texts, report) = read(name, contents, &skipping()).unwrap();
        assert_eq!((&*texts.concat(), report.skipped), (kept, 1), "{reason}");
        assert!(report.first_skipped[0].starts_with(&place), "{report:?}");
    }
}

#[test]
fn messages_without_chat_name_the_flag() {
    let message = r#"{"role": "user", "content": "Hi"}"#;
    let advised = [
        ("a.jsonl", format!(r#"{{"id": 1, "messages": [{message}]}}"#), "text"),
        ("a.jsonl", format!(r#"{{"messages": [{message}]}}"#), "messages"),
        ("a.jsonl", format!(r#"{{"page": {{"turns": [{message}]}}}}"#), "page.turns"),
        ("a.jsonl", r#"{"chosen": {"from": "gpt", "value": "Hi"}}"#.into(), "chosen"),
        ("a.json", r#"[{"Conversations": []}]"#.into(), "text"),
        ("a.json", r#"[{"instruction": "a", "texts": "b"}]"#.into(), "text"),
        ("a.json", format!("[[{message}]]"), "text"),
        ("a.csv", "prompt,completion\na,b\n".into(), "text"),
    ];
    for (name, contents, field) in advised {
        let error = read(name, &contents, &options().field(field)).unwrap_err();
        assert!(error.to_string().contains("--chat") && error.settings().any(|key| key == "chat"), "{error}");
    }
    let others = [
        (r#"{"body": "a"}"#, options()),
        (r#"{"text": [1]}"#, options()),
        (r#"{"messages": []}"#, options().filter("lang=en")),
    ];
    for (record, options) in others {
        let error = read("a.jsonl", record, &options).unwrap_err();
        assert!(!error.to_string().contains("--chat"), "{error}");
    }
}

#[test]
fn only_a_reason_s_own_advice_names_settings() {
    let named = |name, contents: &[u8]| {
        let error = read(name, contents, &options()).unwrap_err();
        error.settings().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(named("a.jsonl", br#"{"body": "a"}"#), "field");
    assert_eq!(named("a.csv", b"id,text\n1,\"a\"b\n"), "literal_quotes");
    assert_eq!(named("a.txt", b"Caf\xE9 cr\xE8me, d\xE9j\xE0 vu"), "encoding");
    assert_eq!(named("a--loss.jsonl", br#"{"`; --encoding": "a"}"#), "field");
    // A front would respell the name along with the advice.
    assert_eq!(named("a--field.jsonl", br#"{"body": "a"}"#), "");
}

#[test]
fn random_damage_stops_the_job_exactly_when_it_would_be_skipped() {
    let (good, mut rng, scratch) = (awkward_documents(11, 4), fastrand::Rng::with_seed(11), Scratch::new());
    let array = format!("[{}]", jsonl(&good).replacen('\n', ",\n", 3));
    for (name, clean) in [("a.jsonl", jsonl(&good)), ("a.json", array), ("a.csv", csv(&good, ','))] {
        let mut stopped = 0;
        for _ in 0..3000 {
            let mut bytes = clean.clone().into_bytes();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..=bytes.len());
                let removed = rng.choice([0, 1, 1, 20, 5000]).unwrap();
                let stray =
                    rng.choice(["", "\"", "\\", ",", "\r", "\n", "{", "}", "[", "]", "\0", "\u{feff}", " "]);
                bytes.splice(at..bytes.len().min(at + removed), stray.unwrap().bytes());
            }
            let path = [scratch.write(name, &bytes)];
            let lenient = read_paths(&path, &skipping()).unwrap();
            match read_paths(&path, &options()) {
                Ok(strict) => assert_eq!(strict, lenient),
                Err(error) => {
                    assert!(error.to_string().ends_with(&lenient.1.first_skipped[0]), "{error}");
                    stopped += 1;
                }
            }
        }
        assert!((1000..3000).contains(&stopped), "{name}: {stopped}");
    }
}

#[test]
fn lines_are_counted_past_the_first_chunk() {
    let good = awkward_documents(2, 10_000);
    let array = format!("[{}", jsonl(&good).replace('\n', ",\n"));
    let prose = good.concat();
    let files = [("a.jsonl", jsonl(&good)), ("a.json", array), ("a.csv", csv(&good, ',')), ("a.txt", prose)];
    for (name, before) in files {
        let place =
            format!("{name}, line {}: ", before.matches('\n').count() + 1 + usize::from(name == "a.txt"));
        let bad: &[u8] = if name == "a.txt" { b"\n\xFF more" } else { b"{\"text\": \"\xFF\"}\n" };
        let contents = [before.as_bytes(), bad].concat();
        fails(read(name, &contents, &options()), ErrorKind::Input, &[&place]);
        fails(read(name, compress("zst", &contents), &options()), ErrorKind::Input, &[&place]);
    }
}

#[test]
fn the_first_bad_line_is_named_from_any_task_and_any_worker_count() {
    let mut lines: Vec<_> = jsonl(&awkward_documents(3, 10_000)).lines().map(str::to_owned).collect();
    let bad_lines = [7001, 7002, 7500, 8000, 9000, 9500, 10_000];
    bad_lines.iter().for_each(|line| lines[line - 1] = "{oops".into());
    let scratch = Scratch::new();
    let input = scratch.write("a.jsonl", lines.join("\n"));
    for (workers, shard_bytes) in [(0, 1 << 30), (8, 1 << 30), (2, 100_000)] {
        let run = |on_error| {
            let corpus = Corpus::open([&input], &options().on_error(on_error)).unwrap();
            let job =
                Prepare::new(&corpus, &TokenizeOptions::default().workers(workers), scratch.path("out"));
            job.shard_bytes(shard_bytes).overwrite(true).run()
        };
        fails(run(OnError::Stop), ErrorKind::Input, &["a.jsonl, line 7001: "]);
        let report = run(OnError::Skip).unwrap().read_report().clone();
        assert_eq!((report.documents, report.skipped, report.first_skipped.len()), (9993, 7, 5));
        for (message, line) in report.first_skipped.iter().zip(bad_lines) {
            assert!(message.starts_with(&format!("a.jsonl, line {line}: ")), "{message}");
        }
    }
}

#[test]
fn a_cut_compressed_file_is_never_taken_for_a_whole_one() {
    let good = awkward_documents(4, 5000);
    for kind in COMPRESSIONS {
        let packed = compress(kind, jsonl(&good));
        for length in [12, packed.len() * 2 / 3, packed.len() - 1] {
            let (texts, report) = read("a.jsonl", &packed[..length], &skipping()).unwrap();
            assert_eq!((&texts[..], report.skipped), (&good[..texts.len()], 1), "{kind} cut at {length}");
            assert!(length == 12 || texts.len() > 1000, "{kind} kept only {}", texts.len());
            let place = format!("a.jsonl, line {}: ", texts.len() + 1);
            fails(read("a.jsonl", &packed[..length], &options()), ErrorKind::Input, &[&place, "cut short"]);
        }
    }
}

#[test]
fn a_long_text_that_goes_bad_is_skipped_whole() {
    let scratch = Scratch::new();
    let long = "word ".repeat(200_000);
    let packed = compress("gz", &long);
    scratch.write("in/1.txt", [long.as_bytes(), b"\xFF"].concat());
    scratch.write("in/2.txt.gz", &packed[..packed.len() - 9]);
    scratch.write("in/3.txt", &long);
    let (texts, report) = read_paths(&[scratch.path("in")], &skipping()).unwrap();
    assert!(texts == [long] && report.skipped == 2, "{report:?}");
}

#[test]
fn a_corpus_with_nothing_left_says_why() {
    let scratch = Scratch::new();
    let input = scratch.write("a.jsonl", "{\"text\": \"\"}\n{\"body\": \"x\"}\n");
    let corpus = Corpus::open([input], &skipping()).unwrap();
    let parts = ["1 empty", "1 skipped", "`body`"];
    fails(Store::from_corpus(&corpus, &TokenizeOptions::default()), ErrorKind::Input, &parts);
    fails(
        Prepare::new(&corpus, &TokenizeOptions::default(), scratch.path("out")).run(),
        ErrorKind::Input,
        &parts,
    );
    assert!(!scratch.path("out").exists());
    fails(
        read_for_tokens("a.csv", b"id,text\n1,\n2,\n".into()),
        ErrorKind::Input,
        &["all 2 documents are empty"],
    );
}

#[test]
fn nesting_is_limited() {
    let nested = |levels: usize| {
        format!("{{\"text\": \"a\", \"x\": {}{}}}", "[".repeat(levels - 1), "]".repeat(levels - 1))
    };
    for (name, before, after) in [("a.jsonl", "", ""), ("a.json", "[", "]")] {
        let file = |levels| format!("{before}{}{after}", nested(levels));
        assert_eq!(texts(name, file(127), &options()), ["a"]);
        for levels in [128, 1_000_000] {
            fails(read(name, file(levels), &options()), ErrorKind::Input, &["line 1", "limit of 127 levels"]);
        }
    }
}

#[test]
fn a_record_s_size_is_limited() {
    // Members repeat, so a small file unpacks to a record of any size.
    let mebibyte = compress("zst", vec![b'a'; 1 << 20]);
    let file = |before: &str, bytes: usize, after: &str| {
        [compress("zst", before), mebibyte.repeat(bytes >> 20), compress("zst", after)].concat()
    };
    let over = LIMIT_BYTES + (1 << 20);
    for (name, before) in [("a.json", "[\n{\"text\": \""), ("a.csv", "text\n\""), ("a.txt", "a\nb ")] {
        fails(read_for_tokens(name, file(before, over, "")), ErrorKind::Input, &["line 2", "128 MiB"]);
    }
    let by_line = skipping().documents(Documents::Line);
    let (texts, report) = read("a.txt", file("one\n", over, "\ntwo\n"), &by_line).unwrap();
    assert_eq!((texts, report.skipped), (vec!["one".into(), "two".into()], 1));
    assert!(report.first_skipped[0].starts_with("a.txt, line 2: a record is over the limit of 128 MiB"));
    assert_eq!(
        read("a.txt", file("", LIMIT_BYTES, "\n"), &by_line).unwrap().1.text_bytes,
        LIMIT_BYTES as u64
    );
}

fn read_for_tokens(name: &str, contents: Vec<u8>) -> tokenloom_data::Result<Store> {
    Store::from_corpus(&corpus(&Scratch::new().write(name, contents)), &TokenizeOptions::default())
}
