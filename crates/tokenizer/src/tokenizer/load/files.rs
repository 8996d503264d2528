//! The files that a tokenizer is made of, held under their standard names.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fancy_regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokenloom_base::error::OnFile;
use tokenloom_base::files::read_text;
use tokenloom_base::{Result, ensure, error, huge_pages};
use tokenloom_location::Repository;

use super::{Declared, tekken, tiktoken, vocab_json, vocab_txt};

pub const JSON: &str = "tokenizer.json";
/// SentencePiece, or tiktoken's ranks, which Llama 3 keeps under this name.
pub const MODEL: &str = "tokenizer.model";
pub const CONFIG: &str = "tokenizer_config.json";
pub const SPECIAL_MAP: &str = "special_tokens_map.json";
pub const ADDED: &str = "added_tokens.json";
pub const MODEL_CONFIG: &str = "config.json";
pub const TEMPLATE: &str = "chat_template.jinja";
/// Where a processor keeps its template.
const PROCESSOR_TEMPLATE: &str = "chat_template.json";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
/// What a user has declared.
pub const DECLARED: &str = "tokenloom.json";

/// What a model calls its vocabulary, the preferred first.
const VOCABULARIES: [&str; 8] = [
    JSON,
    MODEL,
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
    "tekken.json",
    VOCAB_JSON,
    "vocab.txt",
];
/// How many of them are kept as they are.
const MODEL_FORMATS: usize = 5;
const VOCAB_JSON: &str = "vocab.json";
const MERGES: &str = "merges.txt";
const COMPANIONS: [&str; 6] = [CONFIG, SPECIAL_MAP, ADDED, MODEL_CONFIG, TEMPLATE, DECLARED];
const MAX_FILE_BYTES: u64 = 256 << 20;

/// A tokenizer's files in memory, by their standard names.
#[derive(Clone, Default)]
pub struct Files(BTreeMap<&'static str, Vec<u8>>);

impl Files {
    /// A `tokenizer.json` alone.
    pub fn of_json(json: &str) -> Self {
        Self(BTreeMap::from([(JSON, json.into())]))
    }

    /// A model's folder, or one file. A file with a standard name brings those beside it.
    pub(super) fn at(path: &Path) -> Result<Self> {
        let in_folder = |folder: &Path, name: &str| Ok(Some(folder.join(name)).filter(|path| path.is_file()));
        if path.is_dir() {
            // Ranks are saved with their pattern, and the tokenizer.json beside them is only for other libraries.
            let declared =
                Self::gather(None, |name| if name == DECLARED { in_folder(path, name) } else { Ok(None) })?;
            let has_ranks =
                declared.parse(DECLARED).is_ok_and(|declared: Declared| declared.pattern.is_some());
            let names = VOCABULARIES.iter().filter(|&&name| !(has_ranks && name == JSON));
            let vocabulary = match names.map(|name| path.join(name)).find(|path| path.is_file()) {
                Some(standard) => Some(standard),
                None => sole_vocabulary(path)?,
            };
            return Self::gather(vocabulary, |name| in_folder(path, name));
        }
        let path = if path.ends_with(MERGES) { &path.with_file_name(VOCAB_JSON) } else { path };
        let is_standard = VOCABULARIES.iter().any(|name| path.ends_with(name));
        Self::gather(Some(path.into()), |name| {
            if is_standard { in_folder(&path.with_file_name(""), name) } else { Ok(None) }
        })
    }

    pub(super) fn on_hub(id: &str) -> Result<Self> {
        let repository = Repository::new(id)?;
        let mut found = VOCABULARIES.iter().filter_map(|name| repository.file_if_there(name).transpose());
        let vocabulary = found.next().transpose()?;
        let vocabulary = vocabulary
            .ok_or_else(|| repository.not_found("tokenizer.json, SentencePiece model or other vocabulary"))?;
        Self::gather(Some(vocabulary), |name| match name {
            DECLARED => Ok(None),
            // Few models have these, and a cache that other programs filled must serve without a network.
            PROCESSOR_TEMPLATE | TOOL_TEMPLATE => Ok(repository.file_if_there(name).ok().flatten()),
            _ => repository.file_if_there(name),
        })
    }

    /// The files that a store lists.
    pub fn listed<'a>(folder: &Path, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let file = |name| {
            let name = standard(name)
                .ok_or_else(|| error!(Store, "`{name}` is no tokenizer file that this release knows"))?;
            Ok((name, read(&folder.join(name))?))
        };
        names.map(file).collect::<Result<_>>().map(Self)
    }

    /// Whether that is a standard name.
    pub fn knows(name: &str) -> bool {
        standard(name).is_some()
    }

    fn gather(vocabulary: Option<PathBuf>, find: impl Fn(&str) -> Result<Option<PathBuf>>) -> Result<Self> {
        let mut files = Self::default();
        for name in COMPANIONS {
            if let Some(path) = find(name)? {
                files.insert(name, as_utf8(read(&path)?));
            }
        }
        if let Some(path) = vocabulary {
            files
                .take_in_vocabulary(&path, as_utf8(read(&path)?), &find)
                .map_err(|error| error.at(path.display()))?;
        }
        files.take_in_templates(find)?;
        Ok(files)
    }

    /// Other formats become a `tokenizer.json` or ranks, so that a store has one of few.
    fn take_in_vocabulary(
        &mut self,
        path: &Path,
        bytes: Vec<u8>,
        find: impl Fn(&str) -> Result<Option<PathBuf>>,
    ) -> Result<()> {
        let is_json = bytes.trim_ascii_start().starts_with(b"{")
            || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        if path.ends_with(VOCAB_JSON) && !is_whole_tokenizer(&bytes) {
            let merges = find(MERGES)?.ok_or_else(|| error!(Input, "there is no {MERGES} beside it"))?;
            let json = vocab_json::to_json(&bytes, &as_utf8(read(&merges)?), self)?;
            self.insert(JSON, json.into_bytes());
        } else if is_json && tekken::is_tekken(&bytes) {
            let (ranks, declared) = tekken::convert(&bytes)?;
            self.insert(MODEL, ranks.into_bytes());
            self.declare(self.parse::<Declared>(DECLARED)?.over(declared));
        } else if path.extension().is_some_and(|end| end == "txt") && !is_json && !tiktoken::is_ranks(&bytes)
        {
            let settings = self.parse(MODEL_CONFIG).unwrap_or_default();
            self.insert(JSON, vocab_txt::to_json(&bytes, &self.parse(CONFIG)?, &settings)?.into_bytes());
        } else {
            self.insert(if is_json { JSON } else { MODEL }, bytes);
        }
        Ok(())
    }

    pub(super) fn declare(&mut self, declared: Declared) {
        self.insert(DECLARED, format!("{:#}\n", json!(declared)).into_bytes());
    }

    /// Moves the templates that lie elsewhere into the settings, where transformers reads them too. So a
    /// store needs no other file, and no folder.
    fn take_in_templates(&mut self, find: impl Fn(&str) -> Result<Option<PathBuf>>) -> Result<()> {
        let text = |name| find(name)?.map(|path| read_text(&path)).transpose();
        // Damage is reported when the settings are applied.
        let Ok(mut config) = self.parse::<Map<String, Value>>(CONFIG) else { return Ok(()) };
        let Ok(default) = self.get(TEMPLATE).map(str::from_utf8).transpose() else { return Ok(()) };
        if default.is_none() && config.get("chat_template").is_some_and(|templates| !templates.is_null()) {
            return Ok(());
        }
        let templates = if let Some(tool_use) = text(TOOL_TEMPLATE)? {
            let named =
                default.map(|default| ("default", default)).into_iter().chain([("tool_use", &*tool_use)]);
            named.map(|(name, template)| json!({"name": name, "template": template})).collect()
        } else if default.is_none()
            && let Some(json) = text(PROCESSOR_TEMPLATE)?
        {
            let file: Value = serde_json::from_str(&json)
                .map_err(|cause| error!(Input, "its {PROCESSOR_TEMPLATE} is damaged: {cause}"))?;
            file["chat_template"].clone()
        } else {
            return Ok(());
        };
        config.insert("chat_template".into(), templates);
        self.0.remove(TEMPLATE);
        self.insert(CONFIG, format!("{:#}\n", Value::from(config)).into_bytes());
        Ok(())
    }

    pub(crate) fn insert(&mut self, name: &'static str, bytes: Vec<u8>) {
        self.0.insert(name, bytes);
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// The contents of a JSON file, or their default if it is not there.
    pub(super) fn parse<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let parse = |bytes| {
            serde_json::from_slice(bytes).or_else(|cause| {
                without_infinities(bytes).map_or(Err(cause), |text| serde_json::from_str(&text))
            })
        };
        let parsed = self.get(name).map(parse).transpose();
        Ok(parsed.map_err(|cause| error!(Input, "its {name} is damaged: {cause}"))?.unwrap_or_default())
    }

    /// Each name, with its file's contents.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.0.iter().map(|(name, bytes)| (*name, bytes.as_slice()))
    }

    /// Writes them to `folder`, unless that would replace, or mix with, another model's files.
    pub fn write(&self, folder: &Path) -> Result<()> {
        self.write_over(folder, self)
    }

    /// The same, where the `original` files that they were made of may be replaced.
    pub(crate) fn write_over(&self, folder: &Path, original: &Self) -> Result<()> {
        // A tokenizer.json or a model is preferred to the formats that are converted.
        for name in VOCABULARIES.into_iter().take(MODEL_FORMATS).chain(COMPANIONS) {
            let is_ours = fs::read(folder.join(name))
                .map_or(true, |found| [self, original].iter().any(|files| files.get(name) == Some(&found)));
            ensure!(
                is_ours,
                Settings,
                "{} holds another {name}; choose an empty or a new folder",
                folder.display()
            );
        }
        fs::create_dir_all(folder).on("create", folder)?;
        self.iter()
            .try_for_each(|(name, bytes)| tokenloom_base::files::write_atomically(&folder.join(name), bytes))
    }
}

/// Python writes `NaN` and `Infinity` into settings, though JSON has neither. They become null.
fn without_infinities(json: &[u8]) -> Option<String> {
    let string_or_number = Regex::new(r#""(?:[^"\\]|\\.)*"|-?Infinity|NaN"#).ok()?;
    let (json, mut plain, mut done) = (str::from_utf8(json).ok()?, String::new(), 0);
    for number in string_or_number.find_iter(json).flatten().filter(|found| !found.as_str().starts_with('"'))
    {
        plain.extend([&json[done..number.start()], "null"]);
        done = number.end();
    }
    Some(plain + &json[done..])
}

/// A `tokenizer.json` may be saved under any name, and only it has a model.
fn is_whole_tokenizer(json: &[u8]) -> bool {
    serde_json::from_slice::<Value>(json).is_ok_and(|file| file["model"].is_object())
}

fn standard(name: &str) -> Option<&'static str> {
    [JSON, MODEL].into_iter().chain(COMPANIONS).find(|known| *known == name)
}

fn sole_vocabulary(folder: &Path) -> Result<Option<PathBuf>> {
    let paths = fs::read_dir(folder).on("read", folder)?.flatten().map(|entry| entry.path());
    let paths: Vec<_> = paths.collect();
    let ending_in = |ends: &[&str]| -> Vec<_> {
        paths
            .iter()
            .filter(|path| path.extension().is_some_and(|end| ends.iter().any(|own| end == *own)))
            .cloned()
            .collect()
    };
    let mut found = ending_in(&["model", "tiktoken"]);
    if found.is_empty() {
        // Reading it says why it will not do.
        return Ok(ending_in(&["gguf"]).pop());
    }
    ensure!(found.len() < 2, Input, "{} holds {} vocabularies; name the file", folder.display(), found.len());
    Ok(found.pop())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    use std::io::Read;
    let (file, mut bytes) = (fs::File::open(path).on("read", path)?, Vec::new());
    let size = file.metadata().on("read", path)?.len();
    (&file).take(4).read_to_end(&mut bytes).on("read", path)?;
    ensure!(
        bytes != b"GGUF",
        Input,
        "{} is a GGUF file, whose tokenizer is not read; name the model's tokenizer.json, or hf:ID of its original",
        path.display()
    );
    if size <= MAX_FILE_BYTES {
        huge_pages::reserve(&mut bytes, size as usize);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).on("read", path)?;
    }
    let (limit_mib, path) = (MAX_FILE_BYTES >> 20, path.display());
    ensure!(
        size.max(bytes.len() as u64) <= MAX_FILE_BYTES,
        Limit,
        "{path} is larger than the {limit_mib} MiB that a tokenizer's file may be"
    );
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        Input,
        "{path} is only a Git LFS pointer; run `git lfs pull` to get the file"
    );
    Ok(bytes)
}

/// Text that was saved with a byte-order mark, as plain UTF-8. Anything else is left as it is.
fn as_utf8(bytes: Vec<u8>) -> Vec<u8> {
    let decoded = encoding_rs::Encoding::for_bom(&bytes).and_then(|(encoding, skip)| {
        encoding.decode_without_bom_handling_and_without_replacement(&bytes[skip..])
    });
    decoded.map(|text| text.into_owned().into_bytes()).unwrap_or(bytes)
}
