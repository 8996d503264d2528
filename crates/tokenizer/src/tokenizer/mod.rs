//! Text to ids and back, for every kind of tokenizer.
//!
//! [`load`] turns a name or some files into a [`Model`], whose engine is our byte-level BPE ([`split`]
//! and [`bpe`]), our encoder for vocabularies of characters ([`pieces`]), or the `tokenizers` crate
//! ([`general`]). Each worker encodes with an [`Encoder`] of its own.

mod added;
mod batch;
mod bpe;
pub(crate) mod byte_level;
mod chat_templates;
mod cuts;
mod decode;
mod encoder;
mod general;
mod load;
mod model;
mod pieces;
mod sentencepiece;
mod spelling;
mod split;
mod token_bytes;
mod word_cache;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub use batch::{EncodeOptions, Encoding, Padding};
pub(crate) use chat_templates::ChatTemplates;
pub use encoder::{Encoder, Id};
pub use load::Files;
pub use load::TokenizerBuilder;
pub(crate) use load::{export, files};
use model::{Core, Model};
use serde_json::{Map, Value};
pub use split::{CompiledTwin, Pattern, SplitterTwin};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, choice};
use xxhash_rust::xxh3::Xxh3;

/// A token's number in its vocabulary.
pub type TokenId = u32;

/// A table that the build script wrote, as a slice of its numbers.
macro_rules! built {
    ($($name:expr),+) => {{
        #[repr(C, align(64))]
        struct Aligned<T: ?Sized>(T);
        static BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $($name),+)));
        bytemuck::cast_slice(&BYTES.0)
    }};
}
use built;

choice! {
    /// What becomes of text that spells a special token, such as `<|endoftext|>`.
    #[derive(Default)]
    pub enum Special {
        /// It is text like any other.
        #[default]
        Text = "text",
        /// It becomes that token. It is still no document boundary.
        Parse = "parse",
    }
}

choice! {
    /// The code that a tokenizer encodes with.
    pub enum Engine {
        /// Our encoder for byte-level BPE.
        TunedBpe = "tuned-bpe",
        /// Our encoder for SentencePiece models.
        SentencePiece = "sentencepiece",
        /// Hugging Face's `tokenizers` crate.
        Tokenizers = "tokenizers",
        /// Our encoder for a `tokenizer.json` with BPE on characters, such as Llama 2's.
        CharacterBpe = "character-bpe",
        /// Our encoder for WordPiece, such as BERT's.
        WordPiece = "wordpiece",
        /// Our encoder for a `tokenizer.json` with Unigram, such as T5's.
        Unigram = "unigram",
    }
}

/// A vocabulary and its rules. It is cheap to clone, and clones share their caches.
///
/// ```
/// # use tokenloom_tokenizer::Tokenizer;
/// let gpt2 = Tokenizer::gpt2();
/// let ids = gpt2.encode("Hello, world")?;
/// assert_eq!(ids, [15496, 11, 995]);
/// assert_eq!(gpt2.decode(&ids)?, "Hello, world");
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    model: Arc<Model>,
    origin: Option<Arc<str>>,
    /// Encoders that [`Tokenizer::encode`] has used, kept for their caches.
    idle: Arc<Mutex<Vec<Encoder<TokenId>>>>,
}

impl Tokenizer {
    /// GPT-2's byte-level BPE, with 50,257 tokens. It is built in, and ready at once.
    pub fn gpt2() -> Self {
        Self::load("gpt2").expect("the built-in vocabularies always load")
    }

    /// The tokenizer that `--tokenizer` would give for this name: `gpt2`, `p50k`, `cl100k` or `o200k`,
    /// a `tokenizer.json`, `.model` or `.tiktoken` file, a model's folder, or `hf:ID`.
    pub fn load(name: &str) -> Result<Self> {
        Self::builder(name).build()
    }

    /// The same, for a model whose files leave out its pattern, special tokens, prefix or EOS.
    pub fn builder(name: &str) -> TokenizerBuilder {
        TokenizerBuilder::new(name)
    }

    /// The tokenizer that the text of a `tokenizer.json` describes. Messages call it `name`.
    pub fn from_json(name: &str, json: &str) -> Result<Self> {
        Self::from_files(name, Files::of_json(json), None)
    }

    #[doc(hidden)]
    pub fn from_files(name: &str, files: Files, origin: Option<&Path>) -> Result<Self> {
        let model =
            load::assemble(name, files).map_err(|error| error.at(format_args!("tokenizer {name}")))?;
        let origin = origin.and_then(Path::to_str).map(Arc::from);
        Ok(Self { model: Arc::new(model), origin, idle: Arc::default() })
    }

    /// Writes its files to `folder`, from which [`Tokenizer::load`] and transformers' `AutoTokenizer` give it back.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        export::completed(self)?.write_over(folder.as_ref(), &self.model.files)
    }

    /// The files that it was made of, unless its name alone brings it back.
    #[doc(hidden)]
    pub fn files(&self) -> Option<&Files> {
        Some(&self.model.files).filter(|_| !self.model.is_built_in)
    }

    /// What [`Tokenizer::load`] takes, from any working folder, to give this tokenizer again.
    #[doc(hidden)]
    pub fn origin(&self) -> Option<&str> {
        self.origin.as_deref()
    }

    /// Whether [`Tokenizer::load`] takes `name` for a built-in vocabulary, and so for no path.
    #[doc(hidden)]
    pub fn is_built_in(name: &str) -> bool {
        load::canonical(name).is_some()
    }

    /// Its built-in name, its `hf:ID`, or the name of its file or folder.
    pub fn name(&self) -> &str {
        &self.model.name
    }

    /// The code that it encodes with.
    pub fn engine(&self) -> Engine {
        match &self.model.core {
            Core::Bytes(_) => Engine::TunedBpe,
            Core::Pieces(pieces) => pieces.engine(),
            Core::General(_) => Engine::Tokenizers,
        }
    }

    /// Why it encodes several times more slowly than most tokenizers, if it does.
    pub fn fallback_cause(&self) -> Option<&str> {
        self.model.fallback.as_deref()
    }

    /// The largest id plus one, added tokens included: the rows that an embedding table needs.
    pub fn vocab_size(&self) -> u64 {
        self.model.vocab_size().into()
    }

    /// The token that begins a text.
    pub fn bos_id(&self) -> Option<TokenId> {
        self.model.roles.bos
    }

    /// The token that ends a document. For a model that has only a separator, such as BERT, it is that.
    pub fn eos_id(&self) -> Option<TokenId> {
        self.model.roles.eos
    }

    /// The token that the model pads with.
    pub fn pad_id(&self) -> Option<TokenId> {
        self.model.roles.pad
    }

    /// The token for text that the vocabulary cannot spell.
    pub fn unknown_id(&self) -> Option<TokenId> {
        self.model.roles.unknown
    }

    /// The ids that the model's own tokenizer puts before a text.
    pub fn prefix(&self) -> &[TokenId] {
        &self.model.prefix
    }

    /// The ids that the model's own tokenizer puts after a text.
    pub fn suffix(&self) -> &[TokenId] {
        &self.model.suffix
    }

    /// The special tokens, with their spellings, by id.
    pub fn special_tokens(&self) -> impl Iterator<Item = (&str, TokenId)> {
        self.model.added.iter().filter(|token| token.special).map(|token| (token.content.as_str(), token.id))
    }

    /// The tokens that have a role, by the names that chat templates use, such as `eos_token`.
    pub fn named_tokens(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.model
            .roles
            .named()
            .filter_map(|(role, id)| Some((role, str::from_utf8(self.model.bytes(id)?).ok()?)))
    }

    /// The variables in which a chat template gets tokens: those with a role, and any that the settings name.
    pub(crate) fn template_tokens(&self) -> Map<String, Value> {
        let mut tokens: Map<_, _> =
            self.named_tokens().map(|(role, spelling)| (role.into(), spelling.into())).collect();
        tokens.extend(self.model.named_in_settings.clone());
        tokens.retain(|_, spelling| !spelling.is_null());
        tokens
    }

    /// The Jinja template that came with it. Of several, it is the one named `default`.
    pub fn chat_template(&self) -> Option<&str> {
        self.model.chat_templates.default.as_deref()
    }

    pub(crate) fn chat_templates(&self) -> &ChatTemplates {
        &self.model.chat_templates
    }

    pub(crate) fn adds_blank_once(&self) -> bool {
        self.model.adds_blank_once
    }

    pub(crate) fn is_chatglm3(&self) -> bool {
        matches!(&self.model.core, Core::Pieces(pieces) if pieces.is_chatglm3())
    }

    /// The one token that is spelt so. Ordinary tokens are searched one by one.
    pub fn token_id(&self, spelling: &str) -> Option<TokenId> {
        self.model.token_id(spelling)
    }

    /// A hash of what each id stands for, by which a store knows its tokenizer again.
    pub fn hash(&self) -> &str {
        self.model.hash.get_or_init(|| {
            let (mut hash, mut pending) = (Xxh3::new(), Vec::new());
            for id in 0..self.model.vocab_size() {
                let token = self.model.bytes(id).unwrap_or_default();
                pending.extend((token.len() as u32).to_le_bytes());
                pending.extend(token);
                // An update costs more than a token's bytes do.
                if pending.len() >= 1 << 14 {
                    hash.update(&pending);
                    pending.clear();
                }
            }
            hash.update(&pending);
            format!("{:032x}", hash.digest128())
        })
    }

    /// The ids of `text`. Nothing is added, and a special token's spelling stays text.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        self.encode_with(text, Special::Text)
    }

    /// The ids of `text`, with a choice of what a special token's spelling becomes.
    pub fn encode_with(&self, text: &str, special: Special) -> Result<Vec<TokenId>> {
        let mut ids = Vec::new();
        self.with_encoder(|encoder| encoder.encode(text, special, &mut ids))?;
        Ok(ids)
    }

    pub(crate) fn with_encoder<R>(&self, work: impl FnOnce(&mut Encoder<TokenId>) -> R) -> R {
        let idle = lock(&self.idle).pop();
        let mut encoder = idle.unwrap_or_else(|| Encoder::new(self));
        let outcome = work(&mut encoder);
        lock(&self.idle).push(encoder);
        outcome
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("name", &self.name())
            .field("vocab_size", &self.vocab_size())
            .finish()
    }
}
