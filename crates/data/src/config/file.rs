//! Reads a [`Config`] from TOML, and lays one over another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use tokenloom_base::error::suggestion;
use tokenloom_base::settings::{self, Keys, Settings, check_known, from_keys, keys_of, line_at};
use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::Tokenizer;
use toml::Spanned;
use toml::de::DeTable;

use super::{Config, SourceConfig};

/// Curation reads this table itself, so that one file can serve it and the job that follows.
const CURATE_TABLE: &str = "curate";

impl Settings for Config {
    fn paths(&mut self, folder: &Path) -> Vec<&mut PathBuf> {
        let Self {
            inputs,
            sources,
            resume,
            save_state,
            out,
            chat_template,
            tokenizer,
            exclude,
            cache_dir,
            ..
        } = self;
        if let Some(name) =
            tokenizer.as_mut().filter(|name| !name.starts_with("hf:") && !Tokenizer::is_built_in(name))
        {
            *name = folder.join(&*name).display().to_string();
        }
        let listed = inputs.iter_mut().chain(sources.iter_mut().flat_map(|source| &mut source.inputs));
        listed
            .chain(exclude)
            .chain([resume, save_state, out, chat_template, cache_dir].into_iter().flatten())
            .collect()
    }
}

/// Checks each `[[sources]]` table on its own, so that a fault names its own line. A lone string
/// becomes a list where one is expected.
fn check_sources(text: &str, sources: &mut Value) -> Result<()> {
    let (known, parsed) = (keys_of(&SourceConfig::default())?, DeTable::parse(text).ok());
    let Some(places) = parsed.as_ref().and_then(|parsed| parsed.get_ref().get("sources")) else {
        return Ok(());
    };
    let places = places.get_ref().as_array().map_or(std::slice::from_ref(places), |tables| tables);
    let tables = match sources {
        Value::Array(tables) => tables,
        one => std::slice::from_mut(one),
    };
    for (table, place) in tables.iter_mut().zip(places) {
        for key in place.get_ref().as_table().into_iter().flat_map(|table| table.keys()) {
            let name = key.get_ref().as_ref();
            check_known(name, &known).map_err(|error| error.at(line_at(text, key.span().start)))?;
            if known[name].is_array() && table[name].is_string() {
                table[name] = json!([table[name]]);
            }
        }
        let place = format!("{}: in `sources`", line_at(text, place.span().start));
        from_keys::<Config>(json!({"sources": [table]})).map_err(|error| error.at(place))?;
    }
    Ok(())
}

impl Config {
    /// Reads a TOML file. Paths in it are relative to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        settings::load(path.as_ref(), Self::from_toml)
    }

    /// Parses TOML. Keys may be written with `_` or `-`. An unknown one is an error.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::beside(text, &Keys::new())
    }

    /// Parses the job's part of `text`, and passes over the tables that `others` names.
    pub(super) fn beside(text: &str, others: &Keys) -> Result<Self> {
        let table: BTreeMap<Spanned<String>, Value> = settings::parse_toml(text)?;
        let (known, mut keys) = (keys_of(&Self::default())?, Keys::new());
        let is_own = |key: &String| key != CURATE_TABLE && !others.contains_key(key);
        for (spanned, mut value) in table.into_iter().filter(|(key, _)| is_own(key.get_ref())) {
            let key = Self::field_name(spanned.get_ref());
            if key == "sources" {
                check_sources(text, &mut value)?;
            }
            let set = || {
                let advice = match others.is_empty() {
                    true => "; keys stand at the top of the file".into(),
                    false => suggestion(&key, others.keys().map(String::as_str)),
                };
                ensure!(
                    known.contains_key(&key) || !value.is_object(),
                    Settings,
                    "there is no table `[{key}]`{advice}"
                );
                ensure!(!keys.contains_key(&key), Settings, "`{key}` is given twice");
                // TOML's nan and inf arrive as null, which would pass for a key that is not set.
                ensure!(!value.is_null(), Settings, "`{key}` must be a finite number");
                settings::overlay::<Self>(&mut keys, Keys::from_iter([(key, value)]))
            };
            set().map_err(|error| error.at(line_at(text, spanned.span().start)))?;
        }
        from_keys(keys.into())
    }

    /// These settings, with each that `later` sets in its place. `later` is a [`Config`], or anything
    /// that serializes to some of its keys. New inputs replace the old ones' weights and sources too,
    /// and another layout drops the settings that were the old one's alone.
    pub fn overlaid(&self, later: &impl Serialize) -> Result<Self> {
        let (mut keys, mut later) = (keys_of(self)?, keys_of(later)?);
        // An empty list is a key that is not set only where that is its default. An empty subset is not all rows.
        let defaults = keys_of(&Self::default())?;
        let is_unset =
            |key: &str, value: &Value| *value == json!([]) && defaults.get(key) != Some(&Value::Null);
        later.retain(|key, value| !value.is_null() && !is_unset(key, value));
        for (key, replaced) in [
            ("inputs", "weights"),
            ("inputs", "sources"),
            ("max_tokens", "batch_size"),
            ("batch_size", "max_tokens"),
        ] {
            if later.contains_key(key) {
                keys.remove(replaced);
            }
        }
        if later.get("layout").is_some_and(|layout| *layout != json!(self.layout().kind())) {
            keys.retain(|key, _| {
                !["stride", "packing", "attend_across", "position_ids", "max_tokens"].contains(&key.as_str())
            });
        }
        settings::overlay::<Self>(&mut keys, later)?;
        from_keys(keys.into())
    }
}
