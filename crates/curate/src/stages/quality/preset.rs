//! The published limits: FineWeb's for English, and FineWeb 2's for Mandarin. A preset's name carries a
//! version, which goes up if its limits or its words ever change.

use super::words::{self, Split};

const OFF: f64 = f64::NAN;

/// Each rule, with its limits for English and for Chinese.
pub const RULES: [(&str, [f64; 2]); 32] = [
    ("repeated-paragraphs", [0.3, OFF]),
    ("repeated-paragraph-chars", [0.2, OFF]),
    ("repeated-lines", [0.3, 0.287]),
    ("repeated-line-chars", [0.2, OFF]),
    ("top-2-gram", [0.2, 0.256]),
    ("top-3-gram", [0.18, 0.201]),
    ("top-4-gram", [0.16, 0.171]),
    ("repeated-5-grams", [0.15, 0.198]),
    ("repeated-6-grams", [0.14, 0.182]),
    ("repeated-7-grams", [0.13, 0.167]),
    ("repeated-8-grams", [0.12, 0.154]),
    ("repeated-9-grams", [0.11, 0.14]),
    ("repeated-10-grams", [0.1, 0.127]),
    ("few-words", [50.0, 50.0]),
    ("many-words", [100_000.0, 100_000.0]),
    ("short-words", [3.0, 1.0]),
    ("long-words", [10.0, 5.0]),
    ("hashes", [0.1, 0.1]),
    ("ellipses", [0.1, 0.1]),
    ("bullet-lines", [0.9, 0.9]),
    ("ellipsis-lines", [0.3, 0.3]),
    ("few-letter-words", [0.8, 0.735]),
    ("few-stop-words", [2.0, 2.0]),
    ("lorem-ipsum", [0.0, OFF]),
    ("curly-bracket", [0.0, OFF]),
    ("few-sentences", [5.0, OFF]),
    ("unpunctuated-lines", [0.12, 0.106]),
    ("short-lines", [0.67, OFF]),
    ("copied-line-chars", [0.01, 0.1]),
    ("list-like", [0.3, 0.178]),
    ("keyword-stuffing", [0.15, 0.15]),
    ("few-distinct-words", [0.25, 0.25]),
];

pub struct Preset {
    pub name: &'static str,
    pub language: &'static str,
    pub split: Split,
    pub stop_words: &'static [&'static str],
    /// C4's rules for lines assume spaces between words, and English.
    pub has_c4: bool,
    column: usize,
}

pub static PRESETS: [Preset; 2] = [
    Preset {
        name: "judged-by-en-v1",
        language: "en",
        split: words::english,
        stop_words: &["the", "be", "to", "of", "and", "that", "have", "with"],
        has_c4: true,
        column: 0,
    },
    Preset {
        name: "judged-by-zh-v1",
        language: "zh",
        split: words::chinese,
        stop_words: &[
            "的", "年", "在", "月", "是", "和", "日", "了", "於", "·", "為", "有", "被", "人", "中", "为",
            "他", "與", "後", "也", "而", "由",
        ],
        has_c4: false,
        column: 1,
    },
];

impl Preset {
    pub fn limit(&self, rule: &str) -> Option<f64> {
        let (_, limits) = RULES.iter().find(|known| known.0 == rule).expect("each rule has its limits");
        Some(limits[self.column]).filter(|limit| !limit.is_nan())
    }
}
