//! From a name to files, and from files to a model.
//!
//! A model is a function of its files alone. What a user declares becomes one more file, so a store
//! that keeps them all gives the same tokenizer back.

mod byte_level_json;
mod companions;
pub(crate) mod export;
pub(crate) mod files;
mod json;
mod json_parts;
mod pieces_json;
mod tekken;
mod tiktoken;
mod vocab_json;
mod vocab_txt;

use std::path::{Path, PathBuf};
use std::thread;

pub use files::Files;
use files::{DECLARED, JSON, MODEL};
use serde::{Deserialize, Serialize};
pub(super) use tiktoken::canonical;
use tokenloom_base::error::suggestion;
use tokenloom_base::{Result, ensure, error};

use super::added::AddedToken;
use super::model::Model;
use super::{TokenId, Tokenizer, sentencepiece};

const MAX_ID: TokenId = (1 << 24) - 1;

/// A tokenizer's name, and what its files leave out.
///
/// ```
/// # use tokenloom_tokenizer::Tokenizer;
/// let chat = Tokenizer::builder("gpt2").special_token("<|turn|>").eos_token("<|turn|>").build()?;
/// assert_eq!((chat.vocab_size(), chat.eos_id()), (50_258, Some(50_257)));
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TokenizerBuilder {
    name: String,
    declared: Declared,
}

/// The contents of `tokenloom.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Declared {
    built_in: Option<String>,
    pattern: Option<String>,
    special_tokens: Vec<(String, Option<TokenId>)>,
    prefix: Option<Vec<String>>,
    eos_token: Option<String>,
}

impl Declared {
    /// What this declares, and for the rest what `earlier` does.
    fn over(self, earlier: Self) -> Self {
        Self {
            built_in: self.built_in.or(earlier.built_in),
            pattern: self.pattern.or(earlier.pattern),
            special_tokens: [earlier.special_tokens, self.special_tokens].concat(),
            prefix: self.prefix.or(earlier.prefix),
            eos_token: self.eos_token.or(earlier.eos_token),
        }
    }
}

impl TokenizerBuilder {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), declared: Declared::default() }
    }

    /// How a `.tiktoken` file's text is split: the name of a [`Pattern`](super::Pattern), or a regex.
    pub fn pattern(mut self, pattern: impl ToString) -> Self {
        self.declared.pattern = Some(pattern.to_string());
        self
    }

    /// Adds a special token after the largest id. One that the vocabulary has already keeps its id.
    pub fn special_token(mut self, spelling: &str) -> Self {
        self.declared.special_tokens.push((spelling.into(), None));
        self
    }

    /// Adds a special token with this id.
    pub fn special_token_at(mut self, spelling: &str, id: TokenId) -> Self {
        self.declared.special_tokens.push((spelling.into(), Some(id)));
        self
    }

    /// The tokens that go before a text when the model's special tokens are added.
    pub fn prefix(mut self, spellings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.declared.prefix = Some(spellings.into_iter().map(Into::into).collect());
        self
    }

    /// The token that ends a document.
    pub fn eos_token(mut self, spelling: impl Into<String>) -> Self {
        self.declared.eos_token = Some(spelling.into());
        self
    }

    /// Reads the files.
    pub fn build(self) -> Result<Tokenizer> {
        let Self { name, mut declared } = self;
        let (mut origin, is_plain) = (PathBuf::from(&name), declared == Declared::default());
        let (name, mut files) = if let Some(built_in) = tiktoken::canonical(&name) {
            declared.built_in = Some(built_in.into());
            (built_in.to_owned(), Files::default())
        } else if let Some(id) = name.strip_prefix("hf:") {
            (name.clone(), Files::on_hub(id)?)
        } else {
            let path = Path::new(&name);
            let hint = match suggestion(&name, tiktoken::NAMES) {
                _ if name.split('/').count() == 2 && path.extension().is_none() => {
                    format!("; for the hub, write hf:{name}")
                }
                hint => hint,
            };
            export::settle(path)?;
            let known = tiktoken::NAMES.join(", ");
            ensure!(
                path.exists(),
                Settings,
                "there is no tokenizer `{name}`: it is no file or folder, nor one of {known}{hint}"
            );
            origin = std::path::absolute(path).unwrap_or(origin);
            (origin.file_name().map_or(name.clone(), |last| last.to_string_lossy().into()), Files::at(path)?)
        };
        if declared != Declared::default() {
            files.declare(declared.over(files.parse(DECLARED)?));
        }
        Tokenizer::from_files(&name, files, is_plain.then_some(&origin))
    }
}

impl Tokenizer {
    /// The same tokenizer, whose files are now at `origin` too.
    #[doc(hidden)]
    pub fn with_origin(&self, origin: Option<&Path>) -> Self {
        Self { origin: origin.and_then(Path::to_str).map(Into::into), ..self.clone() }
    }
}

pub(super) fn assemble(name: &str, files: Files) -> Result<Model> {
    let declared: Declared = files.parse(DECLARED)?;
    let ranks = files.get(MODEL).filter(|bytes| tiktoken::is_ranks(bytes));
    ensure!(
        ranks.is_some() || declared.pattern.is_none(),
        Settings,
        "it does not start with a token in base64 and its rank, and --pattern is only for such a .tiktoken file"
    );
    let mut model = match (&declared.built_in, files.get(JSON), ranks, files.get(MODEL)) {
        (Some(name), ..) => tiktoken::built_in(name)?,
        (_, Some(bytes), ..) => json::load(bytes)?,
        (_, _, Some(bytes), _) => tiktoken::load(bytes, declared.pattern.as_deref())?,
        (.., Some(bytes)) => sentencepiece::load(bytes)?,
        _ => {
            return Err(error!(
                Input,
                "the folder has no tokenizer.json, tekken.json, vocab.json or vocab.txt, and no .model or .tiktoken file"
            ));
        }
    };
    for (spelling, id) in &declared.special_tokens {
        let added = || model.added.iter().find(|token| token.content == *spelling).map(|token| token.id);
        let known = if id.is_some() { added() } else { model.token_id(spelling) };
        if let Some((known, id)) = known.zip(*id) {
            ensure!(known == id, Settings, "`{spelling}` has id {known} already, and cannot have {id}");
        }
        let token = AddedToken::special(spelling, id.or(known).unwrap_or(model.vocab_size()));
        add_token(&mut model, token)?;
    }
    companions::apply(&files, &mut model)?;

    let id = |spelling: &String| {
        let missing = || error!(Settings, "it has no token `{spelling}`; declare it with --special-token");
        model.token_id(spelling).ok_or_else(missing)
    };
    let prefix = declared.prefix.as_ref().map(|spellings| spellings.iter().map(id).collect()).transpose()?;
    model.roles.eos = declared.eos_token.as_ref().map(id).transpose()?.or(model.roles.eos);
    if declared.eos_token.is_some() {
        model.named_in_settings.shift_remove("eos_token");
    }
    model.prefix = prefix.unwrap_or(model.prefix);
    let is_built_in = declared == Declared { built_in: Some(name.into()), ..Declared::default() }
        && files.iter().count() == 1;
    Ok(Model { name: name.into(), files, is_built_in, ..model })
}

/// The results of both, of which the first is worked out on another thread if one can be had.
pub(super) fn both<A: Send, B>(first: impl Fn() -> A + Sync, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (helper, second) = (thread::Builder::new().spawn_scoped(scope, &first), second());
        let joined =
            helper.map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (joined.unwrap_or_else(|_| first()), second)
    })
}

fn add_token(model: &mut Model, token: AddedToken) -> Result<()> {
    let AddedToken { id, content, .. } = &token;
    ensure!(!content.is_empty(), Settings, "an added token has no spelling");
    ensure!(*id <= MAX_ID, Limit, "`{content}` has id {id}, past the limit of {MAX_ID}");
    if let Some(other) = model.bytes(*id).map(String::from_utf8_lossy) {
        ensure!(
            other == content.replace('▁', " ") || other == *content,
            Settings,
            "`{content}` cannot have id {id}, which is `{other}`"
        );
    }
    model.add(token)
}
