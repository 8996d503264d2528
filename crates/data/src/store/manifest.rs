//! `manifest.json`, version 1. It holds no absolute path, time or host, so equal jobs write equal bytes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokenloom_base::error::OnFile;
use tokenloom_base::job::Output;
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::ReadReport;
use tokenloom_tokenizer::{ChatSettings, Files, Loss, Special, TokenId, Tokenizer};

use super::column::Column;
use super::digest::Digest;
use super::ids::Dtype;

pub(super) const FILE_NAME: &str = "manifest.json";
const WORK_FOLDER: &str = ".unfinished";
const FORMAT: &str = "tokenloom-store";
const VERSION: u64 = 1;
/// What a store `requires` if its `chat` has [`Loss::Labels`], which 0.1.0 would take for damage.
const LABELS_FEATURE: &str = "loss-from-labels";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    #[serde(flatten)]
    preamble: Preamble,
    #[serde(flatten)]
    pub description: Description,
    /// A hash of the plan that made the store.
    pub plan: String,
    pub documents: u64,
    pub tokens: u64,
    pub shards: Vec<ShardEntry>,
    pub report: ReadReport,
}

/// The keys that every version has, and that say whether the rest can be read.
#[derive(Serialize, Deserialize)]
struct Preamble {
    format: String,
    version: u64,
    requires: Vec<String>,
}

/// What is known of a store before any of it is written.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Description {
    pub tokenizer: Option<TokenizerEntry>,
    pub dtype: Dtype,
    pub added: Added,
    pub special: Special,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatSettings>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<String>,
    pub inputs: Vec<InputEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TokenizerEntry {
    pub name: String,
    pub hash: String,
    pub vocab_size: u64,
    pub special_ids: serde_json::Map<String, serde_json::Value>,
    /// The hash of each of its files, which stand beside the manifest. A built-in one has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// What the files are written from, in a store that is being made.
    #[serde(skip)]
    source: Option<Tokenizer>,
}

/// The tokens that were put around each document.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Added {
    pub before: Vec<TokenId>,
    pub after: Vec<TokenId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct InputEntry {
    pub name: String,
    pub bytes: Option<u64>,
    /// What origins call it, where `name` would not tell it from another. It is no part of a plan's hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ShardEntry {
    pub name: String,
    pub documents: u64,
    pub tokens: u64,
    pub bin_bytes: u64,
    pub idx_bytes: u64,
    pub digest: String,
    /// The lines of its input that lie in earlier shards, which its origins are counted from.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lines_before: u64,
    pub xxh3_128: FileHashes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileHashes {
    pub bin: String,
    pub idx: String,
    /// By the columns' names. One that this release does not know is optional, and is passed over.
    #[serde(flatten)]
    pub columns: BTreeMap<String, String>,
}

impl FileHashes {
    pub fn has(&self, column: Column) -> bool {
        self.columns.contains_key(column.name())
    }

    pub fn known_columns(&self) -> impl Iterator<Item = Column> {
        Column::ALL.into_iter().filter(|&column| self.has(column))
    }

    pub fn by_extension(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let columns = self.known_columns().map(|column| (column.name(), &self.columns[column.name()]));
        [("bin", &self.bin), ("idx", &self.idx)].into_iter().chain(columns)
    }
}

impl ShardEntry {
    /// The extension and the size of each of the shard's files whose size is known.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let column = |column: Column| Some((column.name(), column.file_bytes(self.tokens, self.documents)?));
        [("bin", self.bin_bytes), ("idx", self.idx_bytes)]
            .into_iter()
            .chain(self.xxh3_128.known_columns().filter_map(column))
    }

    pub fn digest(&self) -> Option<Digest> {
        Some(Digest { value: u64::from_str_radix(&self.digest, 16).ok()?, documents: self.documents })
    }
}

impl TokenizerEntry {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        Self {
            name: tokenizer.name().into(),
            hash: tokenizer.hash().into(),
            vocab_size: tokenizer.vocab_size(),
            special_ids: tokenizer
                .special_tokens()
                .map(|(spelling, id)| (spelling.into(), id.into()))
                .collect(),
            files: tokenizer.files().map(file_hashes).unwrap_or_default(),
            source: Some(tokenizer.clone()),
        }
    }

    /// Takes the tokenizer that `other` was made of, if it has the same files.
    pub fn share_source(&mut self, other: Self) {
        self.source = other.source.filter(|_| (&self.name, &self.files) == (&other.name, &other.files));
    }

    /// The tokenizer of the store in `folder`.
    pub fn load(&self, folder: &Path) -> Result<Tokenizer> {
        let tokenizer = if self.files.is_empty() {
            let name = &self.name;
            ensure!(
                Tokenizer::is_built_in(name),
                Store,
                "this release has no tokenizer `{name}`; upgrade tokenloom"
            );
            Tokenizer::load(name)?
        } else if let Some(source) = &self.source {
            source.with_origin(std::path::absolute(folder).ok().as_deref())
        } else {
            let files = Files::listed(folder, self.files.keys().map(String::as_str))?;
            for (name, hash) in file_hashes(&files) {
                ensure!(
                    self.files.get(&name) == Some(&hash),
                    Store,
                    "its tokenizer's file {name} was altered"
                );
            }
            Tokenizer::from_files(&self.name, files, std::path::absolute(folder).ok().as_deref())?
        };
        ensure!(
            tokenizer.hash() == self.hash,
            Store,
            "it was made with another tokenizer than this {}: its hash is {}, and not {}",
            self.name,
            self.hash,
            tokenizer.hash()
        );
        Ok(tokenizer)
    }
}

fn file_hashes(files: &Files) -> BTreeMap<String, String> {
    files
        .iter()
        .map(|(name, bytes)| (name.into(), format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))))
        .collect()
}

impl Manifest {
    /// The store in `output`, if its manifest can be read.
    pub fn of(output: &Output) -> Option<Self> {
        Self::read(&output.path(FILE_NAME)).ok()
    }

    /// The names of the store's other files.
    pub fn files(&self) -> Vec<String> {
        let shards = self.shards.iter().flat_map(|shard| {
            shard.xxh3_128.by_extension().map(move |(extension, _)| format!("{}.{extension}", shard.name))
        });
        let tokenizer = self.description.tokenizer.iter().flat_map(|entry| entry.files.keys());
        shards.chain(tokenizer.filter(|name| Files::knows(name)).cloned()).collect()
    }

    /// Writes it and the tokenizer's files into the work folder, and returns what a commit has to move.
    pub fn stage(&self, output: &Output) -> Result<Vec<(String, String)>> {
        let tokenizer = self.description.tokenizer.as_ref().and_then(|entry| entry.source.as_ref());
        tokenizer.and_then(Tokenizer::files).map_or(Ok(()), |files| files.write(output.work()))?;
        let path = output.work().join(FILE_NAME);
        let text = serde_json::to_string_pretty(self).map_err(std::io::Error::from).on("write", &path)?;
        tokenloom_base::files::write_atomically(&path, format!("{text}\n").as_bytes())?;
        Ok(self.files().into_iter().map(|name| (name.clone(), name)).collect())
    }

    /// Shards with no tokens are left out.
    pub fn new(
        description: Description,
        plan: String,
        mut shards: Vec<ShardEntry>,
        report: ReadReport,
    ) -> Self {
        shards.retain(|shard| shard.tokens > 0);
        let required =
            Column::REQUIRED.iter().filter(|column| column.is_implied_by(description.chat.as_ref()));
        let has_labels = description.chat.as_ref().is_some_and(|chat| chat.loss == Loss::Labels);
        let features = required.map(|column| column.name()).chain(has_labels.then_some(LABELS_FEATURE));
        let requires = features.map(String::from).collect();
        Self {
            preamble: Preamble { format: FORMAT.into(), version: VERSION, requires },
            description,
            plan,
            documents: shards.iter().map(|shard| shard.documents).sum(),
            tokens: shards.iter().map(|shard| shard.tokens).sum(),
            shards,
            report,
        }
    }

    /// Whether the file at `path` is a store's manifest of any version, whole or damaged.
    pub fn is_at(path: &Path) -> bool {
        use std::io::Read;
        let mut head = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut head));
        read.is_ok() && memchr::memmem::find(&head, FORMAT.as_bytes()).is_some()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = tokenloom_base::files::read_text(path)?;
        Self::parse(&text).map_err(|error| error.at(path.display()))
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let damaged = |cause| error!(Store, "the manifest is damaged: {cause}");
        let Preamble { format, version, requires } = serde_json::from_str(text).map_err(damaged)?;
        ensure!(format == FORMAT, Store, "expected the format `{FORMAT}`, and found `{format}`");
        ensure!(
            version == VERSION,
            Store,
            "the store has version {version}, and this release reads {VERSION}; upgrade tokenloom"
        );
        let known = [&Column::REQUIRED.map(Column::name)[..], &[LABELS_FEATURE]].concat();
        if let Some(feature) = requires.iter().find(|feature| !known.contains(&feature.as_str())) {
            return Err(error!(
                Store,
                "the store requires `{feature}`, which this release does not know; upgrade tokenloom"
            ));
        }
        let manifest: Self = serde_json::from_str(text).map_err(damaged)?;
        let total =
            |count: fn(&ShardEntry) -> u64| manifest.shards.iter().map(count).try_fold(0, u64::checked_add);
        let adds_up = total(|shard| shard.tokens) == Some(manifest.tokens)
            && total(|shard| shard.documents) == Some(manifest.documents);
        ensure!(adds_up, Store, "the manifest is damaged: its shards do not add up to its totals");
        let implied = |column: Column| column.is_implied_by(manifest.description.chat.as_ref());
        for column in Column::REQUIRED {
            ensure!(
                requires.iter().any(|feature| feature == column.name()) == implied(column),
                Store,
                "the manifest is damaged: `requires` and `chat` disagree on whether there are {}",
                if column == Column::Loss { "loss bits" } else { column.name() }
            );
        }
        for shard in &manifest.shards {
            let sound = is_shard_name(&shard.name) && shard.digest().is_some() && shard.documents > 0;
            let has = |column| shard.xxh3_128.has(column);
            let sound =
                sound && has(Column::Keys) && Column::REQUIRED.iter().all(|&own| has(own) == implied(own));
            ensure!(sound, Store, "the manifest is damaged, in the entry of shard `{}`", shard.name);
        }
        Ok(manifest)
    }
}

/// A store's folder as the output of the plan with this hash.
pub(super) fn output(folder: &Path, plan: String) -> Output {
    Output::in_folder(folder, WORK_FOLDER, plan)
}

pub(super) fn shard_name(index: usize) -> String {
    format!("{index:05}")
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn is_shard_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit())
}
