//! The Gopher, C4 and FineWeb rules for web prose, in FineWeb's order. The first that fails is the reason.
//!
//! The measures follow datatrove's, quirks included, since the published limits were tuned on them.

mod c4;
mod config;
mod fineweb2;
mod markdown;
mod preset;
mod repetition;
mod rules;
mod words;

use std::borrow::Cow;

use tokenloom_base::{Result, error};

pub use self::config::{QualityConfig, preset_files};
use self::preset::Preset;
use self::words::Words;
use super::language::{code_of, identify};
use crate::Document;
use crate::config::check_names;
use crate::stage::{Notes, Verdict};

pub struct Quality {
    config: QualityConfig,
    presets: Vec<Preset>,
    phrases: c4::Phrases,
    /// Whether `language_score` is a model's. whatlang's is on another scale.
    has_language_model: bool,
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

impl Quality {
    pub fn new(config: &QualityConfig, has_language_model: bool) -> Result<Self> {
        let presets = config.load()?;
        let of_files = presets.iter().filter(|preset| !Preset::NAMES.contains(&&preset.key[..]));
        let mut languages = vec!["en", "zh"];
        languages.extend(of_files.flat_map(|preset| preset.code.into_iter().chain([&preset.key[..]])));
        check_names("quality.language", &config.language, &languages)?;
        let unknown = presets.iter().find(|preset| preset.code.is_none());
        if let Some(Preset { key, .. }) = unknown.filter(|_| config.language.is_none() && !has_language_model)
        {
            return Err(error!(
                Settings,
                "`{key}` is no language that tokenloom can identify, so its preset would judge nothing; \
                 set `quality.language={key}` if every document is in it, or first run a classifier with `language = true`"
            ));
        }
        Ok(Self { config: config.clone(), presets, phrases: c4::Phrases::new(), has_language_model })
    }

    pub fn warning(&self) -> Option<String> {
        let keys: Vec<_> = self
            .presets
            .iter()
            .filter(|preset| preset.split.is_none())
            .map(|preset| &preset.key[..])
            .collect();
        (!keys.is_empty()).then(|| {
            format!("words cannot be told apart in {}, so only the rules on lines ran there", keys.join(", "))
        })
    }

    pub fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        let Some(preset) = self.preset_for(document) else {
            notes.add("unjudged", 1);
            return Ok(());
        };
        notes.add(preset.note.clone(), 1);
        if self.has_language_model
            && let Some(score) = document.field("language_score").and_then(|score| score.as_f64())
        {
            preset.at_least("low-language-score", score)?;
        }
        let text: Cow<_> = if preset.is_markdown {
            markdown::prose_of(&document.text).into()
        } else {
            document.text().into()
        };
        if let Some(edited) = self.measure(&text, preset)? {
            document.edit(edited, notes);
        }
        Ok(())
    }

    fn preset_for(&self, document: &mut Document) -> Option<&Preset> {
        if document.conversation().is_some() {
            return None;
        }
        let language = match &self.config.language {
            Some(language) => language,
            None => document.language.get_or_insert_with(|| identify(&document.text).0.into()),
        };
        let language = code_of(language).unwrap_or(language);
        self.presets.iter().find(|preset| preset.language() == language)
    }

    /// The text as C4's rules leave it, if they run.
    fn measure(&self, text: &str, preset: &Preset) -> Verdict<Option<String>> {
        let runs = |set| self.config.rules.iter().any(|name| name == set);
        if runs("repetition") {
            repetition::judge_lines(text, preset)?;
        }
        let Some(split) = preset.split else {
            runs("gopher").then(|| rules::gopher_lines(text, preset)).transpose()?;
            runs("fineweb").then(|| rules::fineweb_lines(text, preset)).transpose()?;
            return Ok(None);
        };
        let words = Words::of(text, split);
        if runs("repetition") {
            repetition::judge_ngrams(text, &words, preset)?;
        }
        if runs("gopher") {
            rules::gopher(text, &words, preset)?;
        }
        let edited = (runs("c4") && preset.has_c4).then(|| self.phrases.judge(text, preset)).transpose()?;
        if runs("fineweb") {
            match &edited {
                Some(edited) if edited != text => {
                    rules::fineweb(edited, || Words::count(edited, split), preset)?
                }
                _ => rules::fineweb(text, || words.ids.len(), preset)?,
            }
        }
        if runs("spam") {
            rules::spam(&words, preset)?;
        }
        Ok(edited)
    }
}
