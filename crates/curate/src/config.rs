//! A whole curation job as plain settings, which TOML, JSON and the command line spell alike.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenloom_base::choice::unknown_name;
use tokenloom_base::settings::{self, Keys, Settings, from_keys, keys_of, nested};
use tokenloom_base::{ByteSize, Result, ensure, error};
use tokenloom_corpus::{Documents, InputFormat, OnError, ReadOptions};

use crate::{
    DecontaminateConfig, Extractor, FuzzyDedupConfig, LanguageConfig, LengthConfig, LicenceConfig,
    NormalizeConfig, ParagraphDedupConfig, PiiConfig, QualityConfig, SafetyConfig, Stage,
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

    /// Whether records are conversations or preference pairs, which keep their shape.
    pub chat: bool,
    /// The field or column that holds a record's text, or with `chat` its messages. The default is `text`.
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
    /// What finds a page's main text. The default is [`Extractor::Trafilatura`].
    pub extractor: Extractor,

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
        settings::load(path.as_ref(), Self::from_toml)
    }

    /// Parses TOML as [`load`](Self::load) does. Without `stages`, the stages that have a table run.
    pub fn from_toml(text: &str) -> Result<Self> {
        let mut keys: Keys = settings::parse_toml(text)?;
        if let Some(Value::Object(table)) = keys.remove("curate") {
            keys = table;
        }
        if !keys.contains_key("stages") {
            let has_table =
                |name: &&&str| keys.keys().any(|key| Self::field_name(key) == Self::field_name(name));
            keys.insert("stages".into(), Stage::NAMES.iter().filter(has_table).copied().collect());
        }
        Self::default().overlaid(&keys)
    }

    /// Parses a JSON object of the same keys. One that is null takes its default.
    pub fn from_json(text: &str) -> Result<Self> {
        let mut keys: Keys = serde_json::from_str(text)
            .map_err(|cause| error!(Settings, "the settings are no JSON object: {cause}"))?;
        keys.retain(|_, value| !value.is_null());
        Self::default().overlaid(&keys)
    }

    /// These settings, with each key of `later` in its place. An unknown key is an error.
    pub fn overlaid(&self, later: &impl Serialize) -> Result<Self> {
        let (mut keys, mut later) = (keys_of(self)?, keys_of(later)?);
        // That stage has no settings, but its table can name it.
        later.retain(|key, table| Self::field_name(key) != "exact_dedup" || *table != json!({}));
        settings::overlay::<Self>(&mut keys, later)?;
        from_keys(keys.into())
    }

    /// These settings with one changed, which is written as `length.min_chars=200`. The value is TOML, or
    /// else text, and commas part the items of a list.
    pub fn with(&self, setting: &str) -> Result<Self> {
        let (path, text) = setting.split_once('=').ok_or_else(|| {
            error!(Settings, "`{setting}` should be KEY=VALUE, such as length.min_chars=200")
        })?;
        let (path, text) = (Self::field_name(path.trim()), text.trim());
        let is_list = json!(Self::default())
            .pointer(&format!("/{}", path.replace('.', "/")))
            .is_some_and(Value::is_array);
        let value = match toml::from_str::<Value>(&format!("value = {text}")) {
            Ok(mut table) if !is_list || table["value"].is_array() => table["value"].take(),
            _ if is_list => text.split(',').map(str::trim).collect(),
            _ => text.into(),
        };
        self.overlaid(&nested(&path, value))
    }

    #[doc(hidden)]
    pub fn read_options(&self) -> ReadOptions {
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
        if self.chat {
            stages.iter().try_for_each(|&stage| self.check_takes_chat(stage))?;
        }
        match (0..stages.len()).find(|&index| stages[..index].contains(&stages[index])) {
            Some(index) => Err(error!(Settings, "the stage `{}` is named twice", stages[index])),
            None => Ok(stages),
        }
    }

    /// Refuses what would drop good conversations, or leave holes in them.
    fn check_takes_chat(&self, stage: Stage) -> Result<()> {
        let (name, reason) = match stage {
            Stage::Quality => ("quality", "has rules for web prose"),
            Stage::ParagraphDedup => ("paragraph-dedup", "would cut paragraphs out of messages"),
            Stage::Length if self.length.trim => ("length.trim", "would cut off answers"),
            Stage::Normalize if !self.normalize.drop_lines.is_empty() => {
                ("normalize.drop_lines", "would cut lines out of messages")
            }
            _ => return Ok(()),
        };
        Err(error!(Settings, "`{name}` {reason}, so it does not go with --chat; leave it out"))
    }
}

impl Settings for CurateConfig {
    fn field_name(key: &str) -> String {
        key.replace('-', "_").replace("license", "licence")
    }

    fn paths(&mut self, _: &Path) -> Vec<&mut PathBuf> {
        let Self { inputs, out, safety, decontaminate, .. } = self;
        let lists = [inputs, &mut safety.word_files, &mut safety.domain_files, &mut decontaminate.benchmarks];
        lists.into_iter().flatten().chain(out).collect()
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
