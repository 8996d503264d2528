//! A program's own tables, in the same file as its job.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokenloom_base::settings::{check_known, keys_of, line_at, relative_to};
use tokenloom_base::{Error, Result, error, files};
use toml::de::DeTable;

use super::Config;

impl Config {
    /// Reads a TOML file that has a job's keys at its top, and then the tables that are `T`'s fields.
    /// `T` and its tables should be `#[serde(default)]`. An unknown key in any of them is an error.
    pub fn load_with<T: Default + Serialize + DeserializeOwned>(path: impl AsRef<Path>) -> Result<(Self, T)> {
        let (path, text) = (path.as_ref(), files::read_text(path.as_ref())?);
        let read = || Ok((relative_to(Self::beside(&text, &keys_of(&T::default())?)?, path), tables(&text)?));
        read().map_err(|error: Error| error!(Settings, "{}, {error}", path.display()))
    }
}

fn tables<T: Default + Serialize + DeserializeOwned>(text: &str) -> Result<T> {
    let invalid = |cause: toml::de::Error| {
        let at = cause.span().map_or(0, |span| span.start);
        error!(Settings, "{}", cause.message().trim_end()).at(line_at(text, at))
    };
    let known = keys_of(&T::default())?;
    for (name, table) in DeTable::parse(text).map_err(invalid)?.get_ref() {
        let name = name.get_ref().as_ref();
        let Some((keys, table)) =
            known.get(name).and_then(|keys| keys.as_object()).zip(table.get_ref().as_table())
        else {
            continue;
        };
        for key in table.keys() {
            let place = format!("{}: in `[{name}]`", line_at(text, key.span().start));
            check_known(key.get_ref(), keys).map_err(|error| error.at(place))?;
        }
    }
    toml::from_str(text).map_err(invalid)
}
