//! A whole curation job as plain settings, which TOML, JSON and the command line spell alike.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenloom_base::choice::unknown_name;
use tokenloom_base::files::read_text;
use tokenloom_base::{ByteSize, Result, ensure, error};
use tokenloom_corpus::{Documents, InputFormat, OnError, ReadOptions};

use crate::{
    DecontaminateConfig, FuzzyDedupConfig, LanguageConfig, LengthConfig, LicenceConfig, NormalizeConfig,
    ParagraphDedupConfig, PiiConfig, QualityConfig, SafetyConfig, Stage,
};

/// Every setting of curation. A stage's settings count only if it is among `stages`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CurateConfig {
    /// Files, folders, globs or `-`: HTML, WARC and WET, and every format that a corpus may have.
    pub inputs: Vec<PathBuf>,
    /// The folder to write.
    pub out: Option<PathBuf>,
    /// The stages, in the order in which they run.
    pub stages: Vec<Stage>,

    /// The field or column that holds a record's text. The default is `text`.
    pub field: Option<String>,
    /// Conditions that a record must meet, such as `lang=en`.
    pub filter: Vec<String>,
    /// What one document is, in plain text.
    pub documents: Option<Documents>,
    /// The inputs' format, where their names and contents do not show it.
    pub input_format: Option<InputFormat>,
    /// The encoding of files that are not UTF-8. Pages need none.
    pub encoding: Option<String>,
    /// Whether `"` in CSV and TSV is an ordinary character.
    pub literal_quotes: Option<bool>,
    /// What a bad record does to the job. A broken page or WARC record is always skipped.
    pub on_error: Option<OnError>,

    /// How much input, as stored, goes into one task. The default is 256 MiB.
    pub shard_size: Option<ByteSize>,
    /// The memory within which deduplication works. The default is 1 GB.
    pub memory_limit: Option<ByteSize>,
    /// The number of threads. The default is one a core.
    pub workers: Option<usize>,

    /// The settings of [`Stage::Licence`].
    pub licence: LicenceConfig,
    /// The settings of [`Stage::Normalize`].
    pub normalize: NormalizeConfig,
    /// The settings of [`Stage::Language`].
    pub language: LanguageConfig,
    /// The settings of [`Stage::Length`].
    pub length: LengthConfig,
    /// The settings of [`Stage::Quality`].
    pub quality: QualityConfig,
    /// The settings of [`Stage::ParagraphDedup`].
    pub paragraph_dedup: ParagraphDedupConfig,
    /// The settings of [`Stage::FuzzyDedup`].
    pub fuzzy_dedup: FuzzyDedupConfig,
    /// The settings of [`Stage::Pii`].
    pub pii: PiiConfig,
    /// The settings of [`Stage::Safety`].
    pub safety: SafetyConfig,
    /// The settings of [`Stage::Decontaminate`].
    pub decontaminate: DecontaminateConfig,
}

impl CurateConfig {
    /// These stages, with every setting at its default.
    pub fn new(stages: impl IntoIterator<Item = Stage>) -> Self {
        Self { stages: stages.into_iter().collect(), ..Self::default() }
    }

    /// Reads a TOML file's `[curate]` table, or the whole file if it has none. Paths are relative to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, folder) = (path.as_ref(), path.as_ref().parent().unwrap_or(Path::new("")));
        let mut config = Self::from_toml(&read_text(path)?).map_err(|error| error.at(path.display()))?;
        ensure!(
            config != Self::default(),
            Settings,
            "{} sets nothing; it may have been saved empty",
            path.display()
        );
        let Self { inputs, out, safety, decontaminate, .. } = &mut config;
        let lists = [inputs, &mut safety.word_files, &mut safety.domain_files, &mut decontaminate.benchmarks];
        for path in lists.into_iter().flatten().chain(out).filter(|path| path.as_os_str() != "-") {
            *path = folder.join(&*path);
        }
        Ok(config)
    }

    /// Parses TOML as [`load`](Self::load) does. Without `stages`, the stages that have a table run.
    pub fn from_toml(text: &str) -> Result<Self> {
        let mut keys: Map<String, Value> = toml::from_str(text).map_err(|cause| {
            let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            error!(Settings, "line {line} is not valid TOML ({})", cause.message().trim_end())
        })?;
        if let Some(Value::Object(table)) = keys.remove("curate") {
            keys = table;
        }
        if !keys.contains_key("stages") {
            let has_table = |name: &&&str| keys.keys().any(|key| spelling(key) == spelling(name));
            keys.insert("stages".into(), Stage::NAMES.iter().filter(has_table).copied().collect());
        }
        Self::default().overlaid(&keys)
    }

    /// Parses a JSON object of the same keys. One that is null takes its default.
    pub fn from_json(text: &str) -> Result<Self> {
        let mut keys: Map<String, Value> = serde_json::from_str(text)
            .map_err(|cause| error!(Settings, "the settings are no JSON object: {cause}"))?;
        keys.retain(|_, value| !value.is_null());
        Self::default().overlaid(&keys)
    }

    /// These settings, with each key of `later` in its place. An unknown key is an error.
    pub fn overlaid(&self, later: &impl Serialize) -> Result<Self> {
        let not_utf8 = |_| error!(Settings, "paths must be UTF-8");
        let mut keys = serde_json::to_value(self).map_err(not_utf8)?;
        lay(&mut keys, serde_json::to_value(later).map_err(not_utf8)?, "")?;
        serde_json::from_value(keys).map_err(|cause| error!(Settings, "{cause}"))
    }

    /// These settings with one changed, which is written as `length.min_chars=200`. The value is TOML, or
    /// else text, and commas part the items of a list.
    pub fn with(&self, setting: &str) -> Result<Self> {
        let (path, text) = setting.split_once('=').ok_or_else(|| {
            error!(Settings, "`{setting}` should be KEY=VALUE, such as length.min_chars=200")
        })?;
        let (path, text) = (spelling(path.trim()), text.trim());
        let is_list = json!(Self::default()).pointer(&pointer(&path)).is_some_and(Value::is_array);
        let value = match toml::from_str::<Value>(&format!("value = {text}")) {
            Ok(mut table) if !is_list || table["value"].is_array() => table["value"].take(),
            _ if is_list => text.split(',').map(str::trim).collect(),
            _ => text.into(),
        };
        self.overlaid(&nested(&path, value))
    }

    pub(crate) fn read_options(&self) -> ReadOptions {
        let options = ReadOptions::default()
            .field(self.field())
            .documents(self.documents.unwrap_or_default())
            .literal_quotes(self.literal_quotes.unwrap_or_default())
            .on_error(self.on_error.unwrap_or_default());
        let options = self.filter.iter().fold(options, ReadOptions::filter);
        let options = self.encoding.iter().fold(options, ReadOptions::encoding);
        self.input_format.into_iter().fold(options, ReadOptions::input_format)
    }

    pub(crate) fn field(&self) -> &str {
        self.field.as_deref().unwrap_or("text")
    }

    /// The stages after reading.
    pub(crate) fn checked_stages(&self) -> Result<Vec<Stage>> {
        let stages: Vec<_> = self.stages.iter().copied().filter(|&stage| stage != Stage::Reading).collect();
        match (0..stages.len()).find(|&index| stages[..index].contains(&stages[index])) {
            Some(index) => Err(error!(Settings, "the stage `{}` is named twice", stages[index])),
            None => Ok(stages),
        }
    }
}

fn spelling(key: &str) -> String {
    key.replace('-', "_").replace("license", "licence")
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

fn nested(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |value, key| json!({ key: value }))
}

/// Lays `later` over the value at `path`, and checks each key alone so that an error can name it.
fn lay(value: &mut Value, later: Value, path: &str) -> Result<()> {
    let place = format!("in `{}`", path.trim_end_matches('.'));
    match (value, later) {
        (Value::Object(keys), Value::Object(later)) => later.into_iter().try_for_each(|(key, later)| {
            let key = spelling(&key);
            if key == "exact_dedup" && later == json!({}) {
                return Ok(());
            }
            let names: Vec<_> = keys.keys().map(String::as_str).collect();
            let unknown = error!(Settings, "there is no key `{path}{key}`: {}", unknown_name(&key, &names));
            lay(keys.get_mut(&key).ok_or(unknown)?, later, &format!("{path}{key}."))
        }),
        (Value::Object(_), _) => Err(error!(Settings, "{place}: expected a table of settings")),
        (value, later) => {
            *value = if value.is_array() && !later.is_array() { json!([later]) } else { later };
            let alone =
                serde_json::from_value::<CurateConfig>(nested(path.trim_end_matches('.'), value.clone()));
            alone.map(drop).map_err(|cause| {
                let message = cause.to_string().replace("f64", "a number");
                error!(
                    Settings,
                    "{place}: {}",
                    message.replace("usize", "u64").replace("u64", "a whole number from 0")
                )
            })
        }
    }
}

/// Refuses a name that is not among `known`.
pub(crate) fn check_names<'a>(
    key: &str,
    names: impl IntoIterator<Item = &'a String>,
    known: &[&str],
) -> Result<()> {
    match names.into_iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(unknown_name(name, known).at(format_args!("in `{key}`"))),
        None => Ok(()),
    }
}

pub(crate) fn check_share(key: &str, share: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&share), Settings, "`{key}` is {share}, and should be from 0 to 1");
    Ok(())
}

pub(crate) fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}
