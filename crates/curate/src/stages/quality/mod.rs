//! The Gopher, C4 and FineWeb rules for web prose, in FineWeb's order. The first that fails is the reason.
//!
//! The measures follow datatrove's, quirks included, since the published limits were tuned on them.

mod c4;
mod preset;
mod repetition;
mod rules;
mod words;

use serde::{Deserialize, Serialize};
use tokenloom_base::{Result, ensure};

use self::preset::{PRESETS, Preset, RULES};
use self::words::Words;
use super::language::identify;
use crate::config::{check_names, owned};
use crate::stage::{Notes, Verdict};
use crate::{Document, Rejection, Stage};

const SETS: [&str; 5] = ["repetition", "gopher", "c4", "fineweb", "spam"];

/// The settings of the `quality` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QualityConfig {
    /// The languages that are judged, each by its own preset. By default `en` and `zh`.
    pub presets: Vec<String>,
    /// Takes every document to be in this language, and identifies none.
    pub language: Option<String>,
    /// The sets of rules that run. By default all of `repetition`, `gopher`, `c4`, `fineweb` and `spam`.
    pub rules: Vec<String>,
    /// Single rules that do not run, by the names that reports give them.
    pub skip: Vec<String>,
}

impl Default for QualityConfig {
    fn default() -> Self {
        Self { presets: owned(&["en", "zh"]), language: None, rules: owned(&SETS), skip: Vec::new() }
    }
}

pub struct Quality {
    config: QualityConfig,
    phrases: c4::Phrases,
}

/// One preset's limits, less the rules that are skipped.
struct Limits<'a> {
    preset: &'static Preset,
    skip: &'a [String],
}

impl Limits<'_> {
    fn runs(&self, rule: &str) -> bool {
        !self.skip.iter().any(|skipped| skipped == rule)
    }

    fn check(&self, rule: &'static str, value: f64, fails: fn(&f64, &f64) -> bool) -> Verdict {
        match self.preset.limit(rule).filter(|limit| fails(&value, limit) && self.runs(rule)) {
            Some(limit) => {
                let detail = format!("{}; the limit is {limit}", (value * 1000.0).round() / 1000.0);
                Err(Rejection::new(Stage::Quality, rule, detail))
            }
            None => Ok(()),
        }
    }

    fn at_most(&self, rule: &'static str, value: f64) -> Verdict {
        self.check(rule, value, f64::gt)
    }

    fn at_least(&self, rule: &'static str, value: f64) -> Verdict {
        self.check(rule, value, f64::lt)
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

impl Quality {
    pub fn new(config: &QualityConfig) -> Result<Self> {
        let languages = PRESETS.each_ref().map(|preset| preset.language);
        check_names("quality.presets", &config.presets, &languages)?;
        check_names("quality.language", &config.language, &languages)?;
        check_names("quality.rules", &config.rules, &SETS)?;
        check_names("quality.skip", &config.skip, &RULES.map(|rule| rule.0))?;
        ensure!(
            !config.presets.is_empty() && !config.rules.is_empty(),
            Settings,
            "`quality` needs a preset and rules"
        );
        Ok(Self { config: config.clone(), phrases: c4::Phrases::new() })
    }

    pub fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        let Self { config, phrases } = self;
        if document.conversation().is_some() {
            notes.add("unjudged", 1);
            return Ok(());
        }
        let language = match &config.language {
            Some(language) => language,
            None => document.language.get_or_insert_with(|| identify(&document.text).0.into()),
        };
        let Some(preset) =
            PRESETS.iter().find(|preset| preset.language == language && config.presets.contains(language))
        else {
            notes.add("unjudged", 1);
            return Ok(());
        };
        notes.add(preset.name, 1);
        let (limits, text) = (Limits { preset, skip: &config.skip }, &document.text);
        let runs = |set| config.rules.iter().any(|name| name == set);
        if runs("repetition") {
            repetition::judge_lines(text, &limits)?;
        }
        let words = Words::of(text, preset.split);
        if runs("repetition") {
            repetition::judge_ngrams(text, &words, &limits)?;
        }
        if runs("gopher") {
            rules::gopher(text, &words, &limits)?;
        }
        let edited = (runs("c4") && preset.has_c4).then(|| phrases.judge(text, &limits)).transpose()?;
        if runs("fineweb") {
            let count_words = |text: &str| Words::count(text, preset.split);
            match &edited {
                Some(edited) if edited != text => rules::fineweb(edited, || count_words(edited), &limits)?,
                _ => rules::fineweb(text, || words.ids.len(), &limits)?,
            }
        }
        if runs("spam") {
            rules::spam(&words, &limits)?;
        }
        if let Some(edited) = edited {
            document.edit(edited, notes);
        }
        Ok(())
    }
}
