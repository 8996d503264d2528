//! C4's rules, which remove lines and then judge the page. As in FineWeb, a line may end in anything.

use std::borrow::Cow;

use regex::Regex;

use super::preset::Preset;
use crate::stage::Verdict;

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
    pub fn judge(&self, text: &str, preset: &Preset) -> Verdict<String> {
        let (mut kept, mut sentences) = (String::with_capacity(text.len()), 0);
        let max_word_chars = preset.limit("max-word-chars").map_or(usize::MAX, |limit| limit as usize);
        // More sentences than the limit change no verdict.
        let [min_line_words, enough_sentences] =
            ["min-line-words", "few-sentences"].map(|rule| preset.limit(rule).unwrap_or(0.0).ceil() as usize);
        let has_suspect = self.suspect.is_match(text);
        for line in text.lines().map(str::trim) {
            let is_overlong =
                |word: &str| word.len() > max_word_chars && word.chars().count() > max_word_chars;
            if line.split_whitespace().take(min_line_words).count() < min_line_words
                || line.len() > max_word_chars && line.split_whitespace().any(is_overlong)
            {
                continue;
            }
            let line = if line.contains('[') { self.citation.replace_all(line, "") } else { Cow::from(line) };
            if has_suspect && self.suspect.is_match(&line) {
                let lower = line.to_ascii_lowercase();
                preset.at_most("lorem-ipsum", lower.matches("lorem ipsum").count() as f64)?;
                if lower.contains("javascript") {
                    continue;
                }
                preset.at_most("curly-bracket", lower.matches('{').count() as f64)?;
                if POLICY.iter().any(|phrase| lower.contains(phrase)) {
                    continue;
                }
            }
            if sentences < enough_sentences {
                sentences += 1 + self.sentence_end.find_iter(&line).take(enough_sentences).count();
            }
            kept.extend([&*line, "\n"]);
        }
        preset.at_least("few-sentences", sentences as f64)?;
        Ok(kept.trim().into())
    }
}
