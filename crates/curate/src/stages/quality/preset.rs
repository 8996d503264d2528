//! A language's limits and words. Those built in are FineWeb's for English, FineWeb 2's for Mandarin, and our own for
//! Markdown in both. The name of one carries a version, which goes up if its limits or its words ever change.

use super::words::{self, Split};
use crate::stage::{Name, Verdict};
use crate::{Rejection, Stage};

pub const OFF: f64 = f64::NAN;

/// Each rule, with its limits in `en`, `zh`, and `markdown` for English and for Chinese. The last three say what
/// other rules take for a short line, and what C4's rules remove a line for.
pub const RULES: [(&str, [f64; 4]); 36] = [
    ("low-language-score", [OFF; 4]),
    ("repeated-paragraphs", [0.3, OFF, 0.5, 0.5]),
    ("repeated-paragraph-chars", [0.2, OFF, 0.3, 0.3]),
    ("repeated-lines", [0.3, 0.287, 0.5, 0.5]),
    ("repeated-line-chars", [0.2, OFF, 0.3, 0.3]),
    ("top-2-gram", [0.2, 0.256, 0.2, 0.256]),
    ("top-3-gram", [0.18, 0.201, 0.2, 0.256]),
    ("top-4-gram", [0.16, 0.171, 0.2, 0.256]),
    ("repeated-5-grams", [0.15, 0.198, 0.5, 0.5]),
    ("repeated-6-grams", [0.14, 0.182, 0.48, 0.48]),
    ("repeated-7-grams", [0.13, 0.167, 0.46, 0.46]),
    ("repeated-8-grams", [0.12, 0.154, 0.44, 0.44]),
    ("repeated-9-grams", [0.11, 0.14, 0.42, 0.42]),
    ("repeated-10-grams", [0.1, 0.127, 0.4, 0.4]),
    ("few-words", [50.0, 50.0, 25.0, 25.0]),
    ("many-words", [100_000.0, 100_000.0, OFF, OFF]),
    ("short-words", [3.0, 1.0, 2.5, 1.0]),
    ("long-words", [10.0, 5.0, 12.0, 8.0]),
    ("hashes", [0.1, 0.1, 0.1, 0.1]),
    ("ellipses", [0.1, 0.1, 0.2, 0.2]),
    ("bullet-lines", [0.9, 0.9, OFF, OFF]),
    ("ellipsis-lines", [0.3, 0.3, 0.5, 0.5]),
    ("few-letter-words", [0.8, 0.735, 0.7, 0.7]),
    ("few-stop-words", [2.0, 2.0, 2.0, 2.0]),
    ("lorem-ipsum", [0.0, OFF, OFF, OFF]),
    ("curly-bracket", [0.0, OFF, OFF, OFF]),
    ("few-sentences", [5.0, OFF, OFF, OFF]),
    ("unpunctuated-lines", [0.12, 0.106, OFF, OFF]),
    ("short-lines", [0.67, OFF, OFF, OFF]),
    ("copied-line-chars", [0.01, 0.1, OFF, OFF]),
    ("list-like", [0.3, 0.178, OFF, OFF]),
    ("keyword-stuffing", [0.15, 0.15, 0.15, 0.15]),
    ("few-distinct-words", [0.25, 0.25, 0.25, 0.25]),
    ("short-line-chars", [30.0; 4]),
    ("min-line-words", [3.0, OFF, OFF, OFF]),
    ("max-word-chars", [1000.0, OFF, OFF, OFF]),
];

/// The limits that only C4's rules go by.
pub const C4_RULES: [&str; 5] =
    ["lorem-ipsum", "curly-bracket", "few-sentences", "min-line-words", "max-word-chars"];
const ENGLISH_STOP_WORDS: &str = "the be to of and that have with";
const CHINESE_STOP_WORDS: &str = "的 年 在 月 是 和 日 了 於 · 為 有 被 人 中 为 他 與 後 也 而 由";
/// A manual or a conversation may go on for long without most of those.
const MORE_ENGLISH_STOP_WORDS: &str = "a an is are was in for it this you I not";
const MORE_CHINESE_STOP_WORDS: &str = "我 你 吗 不 就 这 或 将 可以 一个";

#[derive(Clone)]
pub struct Preset {
    /// What settings call it.
    pub key: String,
    /// What reports count its documents as.
    pub note: Name,
    /// Our code for its language, if we can identify that.
    pub code: Option<&'static str>,
    /// Nothing, for a language whose words only a dictionary could find.
    pub split: Option<Split>,
    pub stop_words: Vec<String>,
    pub ends_sentence: fn(&str) -> bool,
    /// C4's rules for lines assume spaces between words, and English.
    pub has_c4: bool,
    /// Whether code, tables and markup are left out of what is measured.
    pub is_markdown: bool,
    limits: [f64; RULES.len()],
}

/// The commoner of the marks that end a sentence, in many scripts.
fn ends_sentence(line: &str) -> bool {
    line.ends_with(['.', '!', '?', '。', '！', '？', '．', '｡', '‼', '⁇', '؟', '۔', '।', '։'])
}

fn place_of(rule: &str) -> usize {
    RULES.iter().position(|known| known.0 == rule).expect("each rule has its limits")
}

impl Preset {
    pub const NAMES: [&str; 3] = ["en", "zh", "markdown"];

    /// Those that are built in under `key`, one for each language.
    pub fn built_in(key: &str) -> Vec<Self> {
        let new = |column: usize, note: &'static str, code, split: Split, stop_words: &[&str]| Self {
            key: key.into(),
            note: note.into(),
            code: Some(code),
            split: Some(split),
            stop_words: stop_words.iter().flat_map(|words| words.split(' ')).map(Into::into).collect(),
            ends_sentence,
            has_c4: key == "en",
            is_markdown: key == "markdown",
            limits: RULES.map(|(_, limits)| limits[column]),
        };
        let (english, chinese) =
            ([ENGLISH_STOP_WORDS, MORE_ENGLISH_STOP_WORDS], [CHINESE_STOP_WORDS, MORE_CHINESE_STOP_WORDS]);
        match key {
            "en" => vec![new(0, "judged-by-en-v1", "en", words::english, &english[..1])],
            "zh" => vec![new(1, "judged-by-zh-v1", "zh", words::chinese, &chinese[..1])],
            "markdown" => vec![
                new(
                    2,
                    "judged-by-markdown-en-v1",
                    "en",
                    |text, emit| words::only_words(words::english, text, emit),
                    &english,
                ),
                new(
                    3,
                    "judged-by-markdown-zh-v1",
                    "zh",
                    |text, emit| words::only_words(words::chinese, text, emit),
                    &chinese,
                ),
            ],
            _ => Vec::new(),
        }
    }

    /// Our code for its language, or else FineWeb 2's.
    pub fn language(&self) -> &str {
        self.code.unwrap_or(&self.key)
    }

    pub fn limit(&self, rule: &str) -> Option<f64> {
        Some(self.limits[place_of(rule)]).filter(|limit| !limit.is_nan())
    }

    pub fn set(&mut self, rule: &str, limit: f64) {
        self.limits[place_of(rule)] = limit;
    }

    fn check(&self, rule: &'static str, value: f64, fails: fn(&f64, &f64) -> bool) -> Verdict {
        match self.limit(rule).filter(|limit| fails(&value, limit)) {
            Some(limit) => {
                let detail = format!("{}; the limit is {limit}", (value * 1000.0).round() / 1000.0);
                Err(Rejection::new(Stage::Quality, rule, detail))
            }
            None => Ok(()),
        }
    }

    pub fn at_most(&self, rule: &'static str, value: f64) -> Verdict {
        self.check(rule, value, f64::gt)
    }

    pub fn at_least(&self, rule: &'static str, value: f64) -> Verdict {
        self.check(rule, value, f64::lt)
    }
}
