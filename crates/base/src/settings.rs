//! Settings as plain structs that TOML, JSON, flags and keywords all fill, with errors that name the key.
//!
//! A struct's keys are those that its default serializes to, so adding a field is all it takes to add a key.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::suggestion;
use crate::{Error, Result, ensure, error, files};

/// Keys and their values.
pub type Keys = Map<String, Value>;

/// A struct of settings, in which a key that is left out takes its default.
pub trait Settings: Default + PartialEq + Serialize + DeserializeOwned {
    /// The field that a key stands for, however it is spelt.
    fn field_name(key: &str) -> String {
        key.replace('-', "_")
    }

    /// Its paths, which in a file are relative to that file's `folder`.
    fn paths(&mut self, folder: &Path) -> Vec<&mut PathBuf>;
}

/// The keys of anything that serializes to some.
pub fn keys_of(settings: &impl Serialize) -> Result<Keys> {
    match serde_json::to_value(settings) {
        Ok(Value::Object(keys)) => Ok(keys),
        _ => Err(error!(Settings, "settings must be a table of keys, and paths in them must be UTF-8")),
    }
}

/// The struct that has these keys.
pub fn from_keys<T: DeserializeOwned>(keys: Value) -> Result<T> {
    serde_json::from_value(keys).map_err(|cause| {
        let message = cause
            .to_string()
            .replace("expected f64", "expected a number")
            .replace("expected usize", "expected u64");
        error!(Settings, "{}", message.replace("expected u64", "expected a whole number from 0"))
    })
}

/// Refuses a key that is not `known`, and names the nearest, or else all of a small table's.
pub fn check_known(key: &str, known: &Keys) -> Result<()> {
    let (names, name) = (known.keys().map(String::as_str), key.rsplit('.').next().unwrap_or(key));
    if known.contains_key(name) {
        return Ok(());
    }
    let advice = match suggestion(name, names.clone()) {
        nearest if nearest.is_empty() && known.len() <= 32 => {
            format!("; there are {}", Vec::from_iter(names).join(", "))
        }
        nearest => nearest,
    };
    Err(error!(Settings, "there is no key `{key}`{advice}"))
}

/// Lays `later` over `keys`, table by table. Each key is checked alone, so that an error can name it. A lone value
/// becomes a list where one is expected. A table that is empty by default takes any key.
pub fn overlay<T: Settings>(keys: &mut Keys, later: Keys) -> Result<()> {
    lay::<T>(keys, &keys_of(&T::default())?, later, "")
}

fn lay<T: Settings>(keys: &mut Keys, known: &Keys, later: Keys, table: &str) -> Result<()> {
    for (key, mut value) in later {
        let key = T::field_name(&key);
        let path = format!("{table}{key}");
        check_known(&path, known)?;
        let in_key = |error: Error| error.at(format_args!("in `{path}`"));
        match (&known[&key], keys.entry(key).or_insert_with(|| json!({})), value.is_array()) {
            (Value::Object(known), Value::Object(keys), _) => {
                let Value::Object(later) = value else {
                    return Err(in_key(error!(Settings, "expected a table of settings")));
                };
                if known.is_empty() {
                    keys.extend(later)
                } else {
                    lay::<T>(keys, known, later, &format!("{path}."))?
                }
            }
            (default, place, is_list) => {
                if default.is_array() && !is_list {
                    value = json!([value]);
                }
                from_keys::<T>(nested(&path, value.clone())).map_err(in_key)?;
                *place = value;
            }
        }
    }
    Ok(())
}

/// The tables that lead to `value` along a path such as `length.min_chars`.
pub fn nested(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |value, key| json!({ key: value }))
}

/// "line 3", of the byte `at` in `text`.
pub fn line_at(text: &str, at: usize) -> String {
    format!("line {}", 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count())
}

/// Parses TOML, and shows the line at fault.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let at = text.floor_char_boundary(cause.span().map_or(0, |span| span.start));
        let line = text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
        // Escaped, the line shows what an editor hides, such as a no-break space.
        let shown = format!("{line:?}");
        error!(Settings, "this is not valid TOML ({}): {shown:.80}", cause.message().trim_end())
            .at(line_at(text, at))
    })
}

/// Reads a file with `parse`, and makes its paths relative to it.
pub fn load<T: Settings>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let settings =
        parse(&files::read_text(path)?).map_err(|error| error!(Settings, "{}, {error}", path.display()))?;
    ensure!(
        settings != T::default(),
        Settings,
        "{} sets nothing; it may have been saved empty",
        path.display()
    );
    Ok(relative_to(settings, path))
}

/// The settings of `file`, with their paths as they are from here.
pub fn relative_to<T: Settings>(mut settings: T, file: &Path) -> T {
    let folder = file.parent().unwrap_or(Path::new(""));
    let is_local = |path: &&mut PathBuf| path.as_os_str() != "-" && files::split_url(path).is_none();
    for path in settings.paths(folder).into_iter().filter(is_local) {
        *path = folder.join(&*path);
    }
    settings
}
