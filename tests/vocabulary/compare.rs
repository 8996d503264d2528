//! `tokenizer compare`.

use std::process::Command;

use serde_json::{Value, json};
use tokenloom_data::{Corpus, ReadOptions};

use super::{read_json, train};
use crate::support::{Finish, Scratch, assert_mentions, python, test_data, tokenloom};

fn compare(args: &[&str]) -> Command {
    tokenloom(["tokenizer", "compare"].iter().chain(args))
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap().iter()
}

#[test]
fn every_figure_is_what_counting_by_hand_gives() {
    let scratch = Scratch::new();
    let words = scratch.path("words.json");
    train(&scratch.write("a.txt", "one two three four"), &words, "--algorithm word").finish().exits(0);
    let corpus = scratch.write("b.txt", "one one two five six");
    let args =
        [&words, "cl100k", "--corpus", &corpus, "--text", "two  nine", "--dim", "10", "--rare-below", "2"];
    let report = compare(&args).arg("--json").finish().json();
    let (words, cl100k) = (&report["tokenizers"][0], &report["tokenizers"][1]);
    let figures = json!({
        "requested_size": null, "actual_size": 6, "dtype": "uint16", "embedding_parameters": 60,
        "corpus_tokens": 5, "bytes_per_token": 4.0, "unknowns": 2, "rare_share": 0.75,
        "samples": [{
            "name": "text 1", "text": "two  nine", "tokens": 2, "bytes_per_token": 4.5, "unknowns": 1,
            "decoded": "two <|unk|>", "round_trips": false, "ids": [3, 5], "pieces": ["two", "<|unk|>"],
        }],
    });
    figures.as_object().unwrap().iter().for_each(|(key, figure)| assert_eq!(&words[key], figure, "{key}"));
    assert_eq!([&cl100k["dtype"], &cl100k["samples"][0]["round_trips"]], [&json!("uint32"), &json!(true)]);

    let printed = compare(&args).finish().exits(0).stdout;
    let cells = |line: &str| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = printed.lines().filter(|line| line.contains("words.json")).map(cells).collect();
    assert_eq!(
        [&rows[0], &rows[2]],
        ["- 6 5 4.00 2 75.0% uint16 60", "2 4.50 1 no \"two <|unk|>\""],
        "{printed}"
    );
}

#[test]
fn sizes_give_the_tutorials_values() {
    let (Some(values), Some(verdict), Some(chinese)) =
        (test_data("tutorial_values.json"), test_data("the-verdict.txt"), test_data("corpus/zh.jsonl.zst"))
    else {
        return;
    };
    let (scratch, values, mut documents) = (Scratch::new(), &read_json(values)["bpe_sizes"], Vec::new());
    Corpus::open([chinese], &ReadOptions::default())
        .unwrap()
        .for_each(|text| documents.push(text.to_owned()))
        .unwrap();
    let chinese = scratch.write("zh.txt", documents[..10].concat().chars().take(20_000).collect::<String>());
    for (corpus, path) in [("verdict", verdict.to_str().unwrap()), ("zh_first_20000_chars", &chinese)] {
        for (mode, flags) in
            [("byte_full", ""), ("char_whitespace", "--alphabet characters --pattern whitespace")]
        {
            let runs: Vec<_> =
                items(&values["runs"]).filter(|run| run["corpus"] == corpus && run["mode"] == mode).collect();
            let sizes: Vec<_> = runs.iter().map(|run| run["requested"].to_string()).collect();
            let args = ["--corpus", path, "--vocab-size", &sizes.join(","), "--json"];
            let report = compare(&args).args(flags.split_whitespace()).finish().json();
            assert_eq!(items(&report["tokenizers"]).len(), runs.len());
            for (ours, run) in items(&report["tokenizers"]).zip(runs) {
                assert_eq!(
                    [&ours["actual_size"], &ours["corpus_tokens"]],
                    [&run["actual"], &run["corpus_tokens"]],
                    "{run}"
                );
                for (sample, key) in items(&ours["samples"]).zip(["zh", "en", "code", "rare"]) {
                    assert_eq!(
                        [&sample["text"], &sample["tokens"]],
                        [&values["samples"][key], &run["tokens"][key]],
                        "{run}"
                    );
                    assert_eq!(
                        sample["round_trips"],
                        items(&run["round_trip"]).any(|name| name == key),
                        "{run}"
                    );
                }
            }
        }
    }
}

const PARSE_PAGE: &str = r#"
import html.parser, json, sys
tags, texts = set(), []
class Page(html.parser.HTMLParser):
    def handle_starttag(self, tag, attributes): tags.update([tag, *(name for name, _ in attributes)])
    def handle_data(self, text): texts.append(text)
Page().feed(open(sys.argv[1], encoding="utf-8").read())
print(json.dumps({"tags": sorted(tags), "text": "".join(texts)}))
"#;

#[test]
fn users_text_stays_text_in_the_page_and_on_the_terminal() {
    let scratch = Scratch::new();
    let text = "</pre><script>alert('&amp;')</script><img src=x onerror=\"y\">";
    let (file, page) =
        (scratch.write("<b>\u{1b}.txt", format!("\u{1b}[2J{text}")), scratch.path("page.html"));
    let args = ["gpt2", "--corpus", &file, "--text", text, "--text-file", &file, "--html", &page];
    let training = ["--vocab-size", "40,80", "--alphabet", "characters", "--unknown-token", "<marquee>"];
    assert!(!compare(&args).args(training).finish().exits(0).stdout.contains('\u{1b}'));
    let parsed = python(PARSE_PAGE).arg(&page).finish().json();
    let has = |name: &str| items(&parsed["tags"]).any(|tag| tag == name);
    assert!(["svg", "polyline", "span", "table"].into_iter().all(has));
    assert!(!["script", "img", "onerror", "b", "marquee"].into_iter().any(has), "{}", parsed["tags"]);
    assert_mentions(parsed["text"].as_str().unwrap(), &[text, "<marquee>", "<b>\\u{1b}.txt"]);
}

#[test]
fn bad_usage_is_refused() {
    let scratch = Scratch::new();
    let long = scratch.write("long.txt", "a ".repeat(40_000));
    compare(&["gpt2", "--text-file", &long]).finish().refuses(&["64 KiB", "--corpus"]);
    compare(&["gpt2", "--corpus", &long, "--html", &long]).finish().refuses(&["among the inputs"]);
    compare(&["gpt2", "--corpus", "-"]).finish_with(b"text").refuses(&["pipe"]);
    compare(&["gpt2", "--min-count", "2"]).finish().refuses(&["--vocab-size"]);
    compare(&["gpt2", "--dim", "0"]).finish().refuses(&["dim"]);
    compare(&["gone.json"]).finish().refuses(&["gone.json"]);
}
