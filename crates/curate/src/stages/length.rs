//! Drops what is too short, and drops or trims what is too long.

use serde::{Deserialize, Serialize};
use tokenloom_base::{Result, ensure};

use crate::stage::{Notes, Verdict};
use crate::{Document, Rejection, Stage};

/// The settings of the `length` stage. Lengths are in Unicode code points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LengthConfig {
    /// The shortest text that is kept. The default is 100.
    pub min_chars: usize,
    /// The longest. The default is 1,000,000.
    pub max_chars: usize,
    /// Whether a longer text is cut, at the end of a line, sentence or word, and not dropped.
    pub trim: bool,
}

impl Default for LengthConfig {
    fn default() -> Self {
        Self { min_chars: 100, max_chars: 1_000_000, trim: false }
    }
}

impl LengthConfig {
    pub(super) fn checked(&self) -> Result<Self> {
        let Self { min_chars, max_chars, .. } = *self;
        ensure!(
            min_chars.max(1) <= max_chars,
            Settings,
            "`length.max_chars` is {max_chars}, and should be above 0 and at least `min_chars`, which is {min_chars}"
        );
        Ok(self.clone())
    }

    pub(super) fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        let (text, length) = (&document.text, document.text.chars().count());
        let reject = |reason, limit| {
            Err(Rejection::new(Stage::Length, reason, format!("{length} characters; the limit is {limit}")))
        };
        if length < self.min_chars {
            return reject("too-short", self.min_chars);
        } else if length <= self.max_chars {
            return Ok(());
        } else if !self.trim || document.conversation().is_some() {
            return reject("too-long", self.max_chars);
        }
        let offset = |count| text.char_indices().nth(count).map_or(text.len(), |(at, _)| at);
        // A good place to cut is worth a fifth of the text at most.
        let (start, end) =
            (offset((self.max_chars - self.max_chars / 5).max(self.min_chars)), offset(self.max_chars));
        let last = |mark: &str| text[start..end].rfind(mark).map(|at| start + at + mark.trim_end().len());
        let sentence = || [". ", "! ", "? ", "。", "！", "？"].into_iter().filter_map(last).max();
        let cut = last("\n").or_else(sentence).or_else(|| last(" ")).unwrap_or(end);
        document.edit(text[..cut].into(), notes);
        Ok(())
    }
}
