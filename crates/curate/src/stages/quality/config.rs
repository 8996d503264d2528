//! The stage's settings, and the presets that they come to.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use tokenloom_base::choice::unknown_name;
use tokenloom_base::{Result, ensure, error};

use super::fineweb2;
use super::preset::{C4_RULES, OFF, Preset, RULES};
use crate::config::{check_names, check_share, owned};

const SETS: [&str; 5] = ["repetition", "gopher", "c4", "fineweb", "spam"];

/// The settings of the `quality` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QualityConfig {
    /// Each judges its own language: `en` and `zh` (the default), `markdown`, or the path of one of FineWeb 2's files.
    pub presets: Vec<String>,
    /// Takes every document to be in this language, and identifies none.
    pub language: Option<String>,
    /// The sets of rules that run. By default all of `repetition`, `gopher`, `c4`, `fineweb` and `spam`.
    pub rules: Vec<String>,
    /// Single rules that do not run, by the names that reports give them.
    pub skip: Vec<String>,
    /// Limits in the place of the presets' own: `few-words` for all of them, or `zh.few-words` for one.
    #[serde(deserialize_with = "flattened")]
    pub limits: BTreeMap<String, f64>,
    /// The words that `few-stop-words` counts, in the place of the presets' own.
    pub stop_words: Vec<String>,
}

impl Default for QualityConfig {
    fn default() -> Self {
        Self {
            presets: owned(&["en", "zh"]),
            language: None,
            rules: owned(&SETS),
            skip: Vec::new(),
            limits: BTreeMap::new(),
            stop_words: Vec::new(),
        }
    }
}

/// To TOML, `zh.few-words` is a table. However a key is spelt, the last word on it counts.
fn flattened<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, f64>, D::Error> {
    let mut limits = BTreeMap::new();
    for (key, value) in Map::deserialize(deserializer)? {
        let entries = match value {
            Value::Object(table) => {
                table.into_iter().map(|(rule, limit)| (format!("{key}.{rule}"), limit)).collect()
            }
            limit => vec![(key, limit)],
        };
        for (key, limit) in entries {
            let refusal =
                || D::Error::custom(format!("`quality.limits.{key}` is {limit}, and should be a number"));
            limits.insert(key.replace('_', "-"), limit.as_f64().ok_or_else(refusal)?);
        }
    }
    Ok(limits)
}

fn is_file(preset: &str) -> bool {
    preset.contains(['.', '/'])
}

/// The presets that are paths.
pub fn preset_files(config: &mut QualityConfig) -> impl Iterator<Item = &mut String> {
    config.presets.iter_mut().filter(|preset| is_file(preset))
}

/// Refuses a limit that no text could meet, such as a percentage in the place of a share.
pub fn check_limit(key: &str, rule: &str, limit: f64) -> Result<()> {
    ensure!(limit >= 0.0, Settings, "`{key}` is {limit}, and should be 0 or more");
    let is_least_share =
        ["low-language-score", "few-letter-words", "unpunctuated-lines", "few-distinct-words"];
    if is_least_share.contains(&rule) { check_share(key, limit) } else { Ok(()) }
}

impl QualityConfig {
    /// Reads and checks the presets, and sets their limits.
    pub(super) fn load(&self) -> Result<Vec<Preset>> {
        let rules = RULES.map(|rule| rule.0);
        check_names("quality.rules", &self.rules, &SETS)?;
        check_names("quality.skip", &self.skip, &rules)?;
        ensure!(
            !self.presets.is_empty() && !self.rules.is_empty(),
            Settings,
            "`quality` needs a preset and rules"
        );
        let mut presets = Vec::<Preset>::new();
        for (at, name) in self.presets.iter().enumerate() {
            let new =
                if is_file(name) { vec![fineweb2::load(name.as_ref())?] } else { Preset::built_in(name) };
            if new.is_empty() {
                let known = [&Preset::NAMES[..], &["or the path of a file such as fra_Latn.yml"]].concat();
                return Err(unknown_name(name, &known).at("in `quality.presets`"));
            }
            for preset in new.into_iter().filter(|_| !self.presets[..at].contains(name)) {
                let is_rival = |other: &&Preset| other.language() == preset.language();
                if let Some(Preset { key, .. }) = presets.iter().find(is_rival) {
                    let (other, language) = (&preset.key, preset.language());
                    return Err(error!(
                        Settings,
                        "the presets `{key}` and `{other}` are both for {language}; choose one"
                    ));
                }
                presets.push(preset);
            }
        }
        // A limit for one preset counts over one for all.
        let (narrow, broad): (Vec<_>, Vec<_>) = self.limits.iter().partition(|(key, _)| key.contains('.'));
        broad.into_iter().chain(narrow).try_for_each(|(key, &limit)| set_limit(&mut presets, key, limit))?;
        for preset in &mut presets {
            self.skip.iter().for_each(|rule| preset.set(rule, OFF));
            if !self.stop_words.is_empty() {
                preset.stop_words.clone_from(&self.stop_words);
            }
        }
        Ok(presets)
    }
}

fn set_limit(presets: &mut [Preset], key: &str, limit: f64) -> Result<()> {
    let (spelt, key) = (key.replace('_', "-"), format!("quality.limits.{key}"));
    let (name, rule) = spelt.rsplit_once('.').map_or((None, &spelt[..]), |(name, rule)| (Some(name), rule));
    check_names("quality.limits", [&rule.to_owned()], &RULES.map(|rule| rule.0))?;
    check_limit(&key, rule, limit)?;
    let is_named = |preset: &Preset, name| preset.key.replace('_', "-") == name || preset.code == Some(name);
    let mut chosen: Vec<_> =
        presets.iter_mut().filter(|preset| name.is_none_or(|name| is_named(preset, name))).collect();
    ensure!(!chosen.is_empty(), Settings, "`{key}` is for a preset that is not among `quality.presets`");
    chosen.retain(|preset| preset.has_c4 || !C4_RULES.contains(&rule));
    ensure!(!chosen.is_empty(), Settings, "`{key}` is one of C4's rules, which only the preset `en` has");
    chosen.into_iter().for_each(|preset| preset.set(rule, limit));
    Ok(())
}
