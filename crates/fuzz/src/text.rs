//! The fast routines on text, against their plain twins.

use std::sync::LazyLock;

use serde_json::Value;
use tokenloom_corpus::top_level_string;
use tokenloom_data::Pattern;
use tokenloom_tokenizer::SplitterTwin;

use crate::Target;

/// The splitters against their regexes. The first byte chooses the pattern.
pub const SPLITTER: Target = Target { check: split, seeds: texts };

/// The one-pass reader of a record's text against serde_json.
pub const JSONL: Target = Target { check: read_record, seeds: records };

fn split(input: &[u8]) -> bool {
    static TWINS: LazyLock<Vec<SplitterTwin>> = LazyLock::new(|| {
        Pattern::NAMES.iter().map(|name| SplitterTwin::new(name.parse().unwrap())).collect()
    });
    let Some((&choice, text)) = input.split_first() else { return false };
    TWINS[usize::from(choice) % TWINS.len()].assert_agrees(&String::from_utf8_lossy(text));
    true
}

fn texts() -> Vec<Vec<u8>> {
    let texts = [
        "It's 12345 o'clock, WE'LL see...\r\n\r\n    indented(x) /path/\n/ \t\n  HTTPServer's camelCase  ",
        "中文的句子，带有 English。\u{3000}é e\u{301} ǅx ٣Ⅷ² 'ſ\u{a0}\u{85}🙂 𠮷の мир МИР",
    ];
    let choices = 0..Pattern::NAMES.len() as u8;
    choices.flat_map(|choice| texts.map(|text| [&[choice], text.as_bytes()].concat())).collect()
}

fn read_record(input: &[u8]) -> bool {
    let (record, mut scratch) = (String::from_utf8_lossy(input), Vec::new());
    let Some(text) = top_level_string(&record, "text", &mut scratch) else { return false };
    assert!(std::str::from_utf8(text.as_bytes()).is_ok(), "{record}");
    let twin: Value = serde_json::from_str(&record).expect(&record);
    assert_eq!(twin["text"], text, "{record}");
    true
}

fn records() -> Vec<Vec<u8>> {
    let records = [
        r#"{"text": "plain words that fill more than one stride of the scanner, and then\n\t\"\\\/\b\f\r"}"#,
        r#"{"id":-2.5e3,"t\u0065xt":"é中 \u4E2D\ud83d\ude42\u0000","meta":{"text":[null,true,"]"]}}"#,
        r#" { "text" : "first" , "url" : "x" , "text" : "last" }"#,
    ];
    records.map(Vec::from).into()
}
