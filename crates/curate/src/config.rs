//! A whole curation job as plain settings, which TOML, JSON and the command line spell alike.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenloom_base::choice::unknown_name;
use tokenloom_base::settings::{self, Keys, Settings, from_keys, keys_of, nested};
use tokenloom_base::{ByteSize, Result, ensure, error};
use tokenloom_corpus::{Documents, InputFormat, OnError, ReadOptions};
use tokenloom_location::Location;

use crate::custom::Custom;
use crate::stages::{lay_classifiers, preset_files};
use crate::{
    ClassifyConfig, CustomStage, DecontaminateConfig, Extractor, FuzzyDedupConfig, LanguageConfig,
    LengthConfig, LicenceConfig, NormalizeConfig, ParagraphDedupConfig, PiiConfig, QualityConfig,
    SafetyConfig, Stage,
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
    /// The classifiers. Each [`Stage::Classify`] runs the next, and the last runs all that are left.
    pub classify: Vec<ClassifyConfig>,

    /// One for each [`Stage::Custom`].
    #[serde(skip)]
    pub(crate) custom: Vec<Custom>,
}

impl CurateConfig {
    /// These stages, with every setting at its default.
    pub fn new(stages: impl IntoIterator<Item = Stage>) -> Self {
        Self { stages: stages.into_iter().collect(), ..Self::default() }
    }

    /// Adds a stage of your own, at the first [`Stage::Custom`] in `stages` that has none yet, or else at the end.
    pub fn add_stage(&mut self, stage: impl CustomStage) -> &mut Self {
        self.custom.push(Custom::new(stage));
        if self.places_of(Stage::Custom) < self.custom.len() {
            self.stages.push(Stage::Custom);
        }
        self
    }

    /// Reads a TOML file's `[curate]` table, or the whole file if it has none. Paths are relative to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut config = settings::load(path.as_ref(), Self::from_toml)?;
        let folder = path.as_ref().parent().unwrap_or(Path::new(""));
        for file in preset_files(&mut config.quality).filter(|file| !Location::is_url(file.as_ref())) {
            *file = folder.join(&file).display().to_string();
        }
        Ok(config)
    }

    /// Parses TOML as [`load`](Self::load) does. Without `stages`, the stages that have a table run.
    pub fn from_toml(text: &str) -> Result<Self> {
        let mut keys: Keys = settings::parse_toml(text)?;
        if let Some(Value::Object(table)) = keys.remove("curate") {
            keys = table;
        }
        if !keys.contains_key("stages") {
            let has_table =
                |name: &&str| keys.keys().any(|key| Self::field_name(key) == Self::field_name(name));
            keys.insert("stages".into(), Stage::built_in().map(Stage::name).filter(has_table).collect());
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
        let classify = match later.shift_remove("classify") {
            Some(later) => lay_classifiers(self.classify.clone(), later)?,
            None => self.classify.clone(),
        };
        settings::overlay::<Self>(&mut keys, later)?;
        Ok(Self { classify, custom: self.custom.clone(), ..from_keys(keys.into())? })
    }

    /// These settings with one changed, which is written as `length.min_chars=200`. The value is TOML, or
    /// else text, and commas part the items of a list.
    pub fn with(&self, setting: &str) -> Result<Self> {
        let (path, text) = setting.split_once('=').ok_or_else(|| {
            error!(Settings, "`{setting}` should be KEY=VALUE, such as length.min_chars=200")
        })?;
        let (path, text) = (Self::field_name(path.trim()), text.trim());
        let (defaults, key) = match path.strip_prefix("classify.") {
            Some(rest) => (json!(ClassifyConfig::default()), rest.rsplit('.').next().unwrap_or_default()),
            None => (json!(Self::default()), &path[..]),
        };
        let is_list = defaults.pointer(&format!("/{}", key.replace('.', "/"))).is_some_and(Value::is_array);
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
        let (places, given) = (self.places_of(Stage::Custom), self.custom.len());
        ensure!(
            places == given,
            Settings,
            "`stages` has `custom` {places} times, for {given} stages of your own; add one for each, from Rust or Python"
        );
        let (places, given) = (self.places_of(Stage::Classify), self.classify.len());
        ensure!(
            places == 0 || given > 0,
            Settings,
            "`classify` needs a fastText model; set `classify.model`"
        );
        ensure!(places <= given, Settings, "`classify` is named {places} times, and has only {given} models");
        let may_repeat = |stage| matches!(stage, Stage::Classify | Stage::Custom);
        match stages.iter().find(|&&stage| !may_repeat(stage) && self.places_of(stage) > 1) {
            Some(stage) => Err(error!(Settings, "the stage `{stage}` is named twice")),
            None => Ok(stages),
        }
    }

    pub(crate) fn places_of(&self, stage: Stage) -> usize {
        self.stages.iter().filter(|&&other| other == stage).count()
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
        let Self { inputs, out, safety, decontaminate, classify, .. } = self;
        let lists = [inputs, &mut safety.word_files, &mut safety.domain_files, &mut decontaminate.benchmarks];
        let models = classify.iter_mut().map(|classifier| &mut classifier.model);
        lists
            .into_iter()
            .flatten()
            .chain(out)
            .chain(models.filter(|model| !model.as_os_str().is_empty()))
            .collect()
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
