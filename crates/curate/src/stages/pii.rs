//! Replaces personal data and keys with a placeholder that names their kind.

use std::ops::Range;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tokenloom_base::Result;

use super::secrets::{Check, Found, RULES};
use super::width::Narrowed;
use crate::config::{check_names, owned};
use crate::stage::{Notes, Verdict};
use crate::{Document, Stage};

const KINDS: [&str; 7] = ["private-key", "api-key", "email", "chinese-id", "card", "ip", "phone"];
/// Searching a longer false candidate again from each of its words would take time in its square.
const MAX_RETRIED_BYTES: usize = 256;

/// The settings of the `pii` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PiiConfig {
    /// What is replaced. By default all of `private-key`, `api-key`, `email`, `chinese-id`, `card`, `ip`, `phone`.
    pub kinds: Vec<String>,
}

impl Default for PiiConfig {
    fn default() -> Self {
        Self { kinds: owned(&KINDS) }
    }
}

pub struct Pii {
    rules: Vec<(&'static str, Regex, Check)>,
}

impl Pii {
    pub fn new(config: &PiiConfig) -> Result<Self> {
        check_names("pii.kinds", &config.kinds, &KINDS)?;
        let wanted = RULES.iter().filter(|(kind, ..)| config.kinds.iter().any(|name| name == kind));
        let compile =
            |&(kind, pattern, check)| (kind, Regex::new(pattern).expect("the patterns are valid"), check);
        Ok(Self { rules: wanted.map(compile).collect() })
    }

    pub fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        document.edit_each(Stage::Pii, notes, |text, notes| self.replace(text, notes))
    }

    /// Where each rule finds something, with its kind.
    fn find(&self, text: &str) -> Vec<(Range<usize>, &'static str)> {
        let mut spans = Vec::new();
        for (kind, pattern, check) in &self.rules {
            let mut at = 0;
            while let Some(whole) = pattern.find_at(text, at) {
                let group =
                    (pattern.captures_len() > 1).then(|| pattern.captures_at(text, whole.start())?.get(1));
                let span = group.flatten().unwrap_or(whole).range();
                let found = Found {
                    before: &text[..span.start],
                    text: &text[span.clone()],
                    after: &text[span.end..],
                };
                if check(&found) {
                    at = span.end;
                    spans.push((span, *kind));
                } else if span.len() > MAX_RETRIED_BYTES {
                    at = span.end;
                } else {
                    // A true one may start inside a false one, though not in its first word.
                    let first_word = text[span.start..].bytes().take_while(u8::is_ascii_alphanumeric).count();
                    at = text.ceil_char_boundary(span.start + first_word.max(1));
                }
            }
        }
        spans
    }

    /// `text` with placeholders, if it holds anything to replace.
    pub fn replace(&self, text: &str, notes: &mut Notes) -> Option<String> {
        let mut spans = self.find(text);
        if let Some(narrowed) = Narrowed::of(text) {
            spans.extend(
                self.find(&narrowed.text).into_iter().map(|(span, kind)| (narrowed.in_original(span), kind)),
            );
        }
        // The sort is stable, so of two that are the same the earlier rule's comes first.
        spans.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
        let (mut replaced, mut done) = (String::new(), 0);
        for (span, kind) in &spans {
            if span.start >= done {
                replaced.extend([&text[done..span.start], "<", &kind.to_uppercase().replace('-', "_"), ">"]);
                notes.add(*kind, 1);
            }
            done = done.max(span.end);
        }
        (done > 0).then(|| replaced + &text[done..])
    }
}
