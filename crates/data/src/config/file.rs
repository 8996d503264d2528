//! Reads a [`Config`] from TOML, and lays one over another.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value, json};
use tokenloom_base::error::suggestion;
use tokenloom_base::{Result, ensure, error, files};
use toml::Spanned;
use toml::de::DeTable;

use super::{Config, SourceConfig};

/// Curation reads this table itself, so that one file can serve it and the job that follows.
const CURATE_TABLE: &str = "curate";

pub(super) fn keys_of(settings: &impl Serialize) -> Result<Map<String, Value>> {
    match serde_json::to_value(settings) {
        Ok(Value::Object(keys)) => Ok(keys),
        _ => Err(error!(Settings, "settings must be a table of keys, and paths in them must be UTF-8")),
    }
}

fn from_keys(keys: Value) -> Result<Config> {
    serde_json::from_value(keys).map_err(|cause| {
        let message = cause
            .to_string()
            .replace("expected u64", "expected a whole number from 0")
            .replace("expected usize", "expected a whole number from 0");
        error!(Settings, "{message}")
    })
}

pub(super) fn check_known(key: &str, known: &Map<String, Value>) -> Result<()> {
    ensure!(
        known.contains_key(key),
        Settings,
        "there is no key `{key}`{}",
        suggestion(key, known.keys().map(String::as_str))
    );
    Ok(())
}

pub(super) fn line_at(text: &str, at: usize) -> String {
    format!("line {}", 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count())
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
        from_keys(json!({"sources": [table]})).map_err(|error| error.at(place))?;
    }
    Ok(())
}

impl Config {
    /// Reads a TOML file. Paths in it are relative to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let config = Self::from_toml(&files::read_text(path)?)
            .map_err(|error| error!(Settings, "{}, {error}", path.display()))?;
        ensure!(
            config != Self::default(),
            Settings,
            "{} sets nothing; it may have been saved empty",
            path.display()
        );
        Ok(config.relative_to(path))
    }

    pub(super) fn relative_to(self, file: &Path) -> Self {
        let (mut config, folder) = (self, file.parent().unwrap_or(Path::new("")));
        let Self { inputs, sources, resume, save_state, out, chat_template, .. } = &mut config;
        let listed = inputs.iter_mut().chain(sources.iter_mut().flat_map(|source| &mut source.inputs));
        for path in listed
            .chain([resume, save_state, out, chat_template].into_iter().flatten())
            .filter(|path| path.as_os_str() != "-")
        {
            *path = folder.join(&*path);
        }
        let is_path = |name: &&mut String| {
            !name.starts_with("hf:") && !tokenloom_tokenizer::Tokenizer::is_built_in(name)
        };
        if let Some(name) = config.tokenizer.as_mut().filter(is_path) {
            *name = folder.join(&*name).display().to_string();
        }
        config
    }

    /// Parses TOML. Keys may be written with `_` or `-`. An unknown one is an error.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::beside(text, &Map::new())
    }

    /// Parses the job's part of `text`, and passes over the tables that `others` names.
    pub(super) fn beside(text: &str, others: &Map<String, Value>) -> Result<Self> {
        let line_of = |at| line_at(text, at);
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|cause| {
            let at = text.floor_char_boundary(cause.span().map_or(0, |span| span.start));
            let line =
                text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
            // Escaped, the line shows what an editor hides, such as a no-break space.
            let shown = format!("{line:?}");
            error!(Settings, "this is not valid TOML ({}): {shown:.80}", cause.message().trim_end())
                .at(line_of(at))
        })?;
        let (known, mut keys) = (keys_of(&Self::default())?, Map::new());
        let is_own = |key: &String| key != CURATE_TABLE && !others.contains_key(key);
        for (spanned, mut value) in table.into_iter().filter(|(key, _)| is_own(key.get_ref())) {
            let key = spanned.get_ref().replace('-', "_");
            if key == "sources" {
                check_sources(text, &mut value)?;
            }
            let mut check = || {
                check_known(&key, &known).map_err(|error| match value.is_object() {
                    true if !others.is_empty() => {
                        let nearest = suggestion(&key, others.keys().map(String::as_str));
                        error!(Settings, "there is no table `[{key}]`{nearest}")
                    }
                    true => {
                        error!(Settings, "there is no table `[{key}]`; keys stand at the top of the file")
                    }
                    false => error,
                })?;
                ensure!(!keys.contains_key(&key), Settings, "`{key}` is given twice");
                // TOML's nan and inf arrive as null, which would pass for a key that is not set.
                ensure!(!value.is_null(), Settings, "`{key}` must be a finite number");
                if known[&key].is_array() && !value.is_array() {
                    value = json!([value]);
                }
                from_keys(json!({&key: value})).map_err(|error| error.at(format_args!("in `{key}`")))
            };
            check().map_err(|error| error.at(line_of(spanned.span().start)))?;
            keys.insert(key, value);
        }
        from_keys(keys.into())
    }

    /// These settings, with each that `later` sets in its place. `later` is a [`Config`], or anything
    /// that serializes to some of its keys. New inputs replace the old ones' weights and sources too,
    /// and another layout drops the settings that were the old one's alone.
    pub fn overlaid(&self, later: &impl Serialize) -> Result<Self> {
        let (mut keys, mut later) = (keys_of(self)?, keys_of(later)?);
        later.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
        later.keys().try_for_each(|key| check_known(key, &keys))?;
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
        if let Some(Value::Object(variables)) = later.get_mut("chat_variables") {
            *variables = self.chat_variables.clone().into_iter().chain(std::mem::take(variables)).collect();
        }
        if later.get("layout").is_some_and(|layout| *layout != json!(self.layout().kind())) {
            keys.retain(|key, _| {
                !["stride", "packing", "attend_across", "position_ids", "max_tokens"].contains(&key.as_str())
            });
        }
        keys.extend(later);
        from_keys(keys.into())
    }
}
