//! C4's rules, which remove lines and then judge the page. As in FineWeb, a line may end in anything.

use std::borrow::Cow;

use regex::Regex;

use super::Limits;
use crate::stage::Verdict;

const MAX_WORD_CHARS: usize = 1000;
const MIN_LINE_WORDS: usize = 3;
/// More sentences than this change no verdict.
const ENOUGH_SENTENCES: usize = 5;
const POLICY: [&str; 6] =
    ["terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"];

pub struct Phrases {
    citation: Regex,
    /// Any phrase that a rule looks for. Few lines have one.
    suspect: Regex,
    sentence_end: Regex,
}

impl Phrases {
    pub fn new() -> Self {
        let compile = |pattern: &str| Regex::new(pattern).expect("the patterns are valid");
        Self {
            citation: compile(r"\[[0-9]*]|\[edit]|\[citation needed]"),
            suspect: compile(&format!(r"(?i-u)lorem ipsum|javascript|\{{|{}", POLICY.join("|"))),
            sentence_end: compile(r#"[.!?]["')\]”’]*\s+\S"#),
        }
    }

    /// The lines that stay.
    pub fn judge(&self, text: &str, limits: &Limits) -> Verdict<String> {
        let (mut kept, mut sentences) = (String::with_capacity(text.len()), 0);
        let has_suspect = self.suspect.is_match(text);
        for line in text.lines().map(str::trim) {
            let is_overlong =
                |word: &str| word.len() > MAX_WORD_CHARS && word.chars().count() > MAX_WORD_CHARS;
            if line.split_whitespace().nth(MIN_LINE_WORDS - 1).is_none()
                || line.len() > MAX_WORD_CHARS && line.split_whitespace().any(is_overlong)
            {
                continue;
            }
            let line = if line.contains('[') { self.citation.replace_all(line, "") } else { Cow::from(line) };
            if has_suspect && self.suspect.is_match(&line) {
                let lower = line.to_ascii_lowercase();
                limits.at_most("lorem-ipsum", lower.matches("lorem ipsum").count() as f64)?;
                if lower.contains("javascript") {
                    continue;
                }
                limits.at_most("curly-bracket", lower.matches('{').count() as f64)?;
                if POLICY.iter().any(|phrase| lower.contains(phrase)) {
                    continue;
                }
            }
            if sentences < ENOUGH_SENTENCES {
                sentences += 1 + self.sentence_end.find_iter(&line).take(ENOUGH_SENTENCES).count();
            }
            kept.extend([&*line, "\n"]);
        }
        limits.at_least("few-sentences", sentences as f64)?;
        Ok(kept.trim().into())
    }
}
