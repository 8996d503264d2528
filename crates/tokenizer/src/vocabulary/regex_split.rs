//! Words as the course makes them: text is cut before and after each match of a regex, and white space is dropped.

use serde_json::{Value, json};
use tokenizers::utils::SysRegex;
use tokenloom_base::{Result, error};

/// The white space at either end of a piece. Looking behind keeps a long run in its middle from being tried many times.
const OUTER_SPACE: &str = r"\A\s+|(?<!\s)\s+\z";

pub(super) struct RegexSplit {
    source: String,
    regex: SysRegex,
    /// A model of words finds a token by its spelling, so a word that spells one of these is cut once more.
    special_tokens: Vec<String>,
}

impl RegexSplit {
    pub fn new(source: &str, special_tokens: &[String]) -> Result<Self> {
        let regex = SysRegex::new(source)
            .map_err(|cause| error!(Settings, "--split-regex `{source}` is no valid regex: {cause}"))?;
        Ok(Self { source: source.into(), regex, special_tokens: special_tokens.to_vec() })
    }

    /// Calls `visit` with each word, which is a slice of `text`.
    pub fn for_each_word(&self, text: &str, mut visit: impl FnMut(&str)) {
        let mut done = 0;
        for cut in self.regex.find_iter(text).flat_map(<[usize; 2]>::from).chain([text.len()]) {
            let word = text[std::mem::replace(&mut done, cut)..cut].trim();
            let is_special = self.special_tokens.iter().any(|token| token == word);
            let (head, rest) = word.split_at(if is_special { word.ceil_char_boundary(1) } else { 0 });
            [head, rest].into_iter().filter(|part| !part.is_empty()).for_each(&mut visit);
        }
    }

    /// The same, as a `tokenizer.json` says it.
    pub fn pre_tokenizer(&self) -> Value {
        let literal = |token: &String| -> String {
            token.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character))).collect()
        };
        let specials = self.special_tokens.iter().map(literal).collect::<Vec<_>>().join("|");
        let first_of_special = format!(r"\A(?=(?:{specials})\z).");
        let steps = [(&*self.source, "Isolated"), (OUTER_SPACE, "Removed"), (&first_of_special, "Isolated")];
        let steps = steps.map(|(regex, behavior)| {
            json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": false})
        });
        json!({"type": "Sequence", "pretokenizers": steps})
    }
}
