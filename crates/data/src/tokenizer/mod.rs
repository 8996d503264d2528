//! Text to ids and back.

mod bpe;
mod encoder;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use encoder::{Encoder, Id};
use xxhash_rust::xxh3::Xxh3;

use crate::choice::choice;
use crate::pipeline::lock;
use crate::{Result, error};

/// A token's number in its vocabulary.
pub type TokenId = u32;

const END_OF_TEXT: &str = "<|endoftext|>";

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

/// A vocabulary and its rules. It is cheap to clone, and clones share their caches.
///
/// ```
/// # use tokenloom_data::Tokenizer;
/// let gpt2 = Tokenizer::gpt2();
/// let ids = gpt2.encode("Hello, world")?;
/// assert_eq!(ids, [15496, 11, 995]);
/// assert_eq!(gpt2.decode(&ids)?, "Hello, world");
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer(Arc<Model>);

struct Model {
    name: String,
    tables: bpe::Tables,
    specials: Vec<(String, TokenId)>,
    eos: Option<TokenId>,
    hash: OnceLock<String>,
    /// Encoders that [`Tokenizer::encode`] has used, kept for their caches.
    idle: Mutex<Vec<Encoder<TokenId>>>,
}

impl Tokenizer {
    /// GPT-2's byte-level BPE, with 50,257 tokens. It is built in, and ready at once.
    pub fn gpt2() -> Self {
        let tables = bpe::Tables::gpt2();
        let eos = tables.token_count();
        Self(Arc::new(Model {
            name: "gpt2".into(),
            tables,
            specials: vec![(END_OF_TEXT.into(), eos)],
            eos: Some(eos),
            hash: OnceLock::new(),
            idle: Mutex::default(),
        }))
    }

    /// The tokenizer that `--tokenizer` would give for this name.
    pub fn load(name: &str) -> Result<Self> {
        match name {
            "gpt2" | "r50k" | "r50k_base" => Ok(Self::gpt2()),
            _ => Err(error!(Settings, "there is no tokenizer `{name}`; the built-in one is gpt2")),
        }
    }

    /// The name that this tokenizer is loaded by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The largest id plus one, special tokens included: the rows that an embedding table needs.
    pub fn vocab_size(&self) -> u64 {
        let past_specials = self.0.specials.iter().map(|(_, id)| id + 1);
        past_specials.fold(self.0.tables.token_count(), u32::max).into()
    }

    /// The token that ends a document.
    pub fn eos_id(&self) -> Option<TokenId> {
        self.0.eos
    }

    /// The special tokens, with their spellings.
    pub fn special_tokens(&self) -> impl Iterator<Item = (&str, TokenId)> {
        self.0.specials.iter().map(|(spelling, id)| (spelling.as_str(), *id))
    }

    /// A hash of the vocabulary, by which a store knows its tokenizer again.
    pub fn hash(&self) -> &str {
        self.0.hash.get_or_init(|| {
            let mut hash = Xxh3::new();
            for id in 0..self.vocab_size() as TokenId {
                let token = self.token_bytes(id).unwrap_or_default();
                hash.update(&(token.len() as u32).to_le_bytes());
                hash.update(token);
            }
            format!("{:032x}", hash.digest128())
        })
    }

    /// The ids of `text`. Nothing is added, and a special token's spelling stays text.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        self.encode_with(text, Special::Text)
    }

    /// The ids of `text`, with a choice of what a special token's spelling becomes.
    pub fn encode_with(&self, text: &str, special: Special) -> Result<Vec<TokenId>> {
        let idle = lock(&self.0.idle).pop();
        let mut encoder = idle.unwrap_or_else(|| Encoder::new(self));
        let mut ids = Vec::new();
        encoder.encode(text, special, &mut ids);
        lock(&self.0.idle).push(encoder);
        Ok(ids)
    }

    /// The bytes that one token stands for. They may be only part of a character.
    pub fn token_bytes(&self, id: TokenId) -> Result<&[u8]> {
        let special =
            || self.special_tokens().find(|special| special.1 == id).map(|special| special.0.as_bytes());
        self.0.tables.token(id).or_else(special).ok_or_else(|| {
            error!(
                OutOfRange,
                "id {id} is not in {}'s vocabulary of {} tokens",
                self.name(),
                self.vocab_size()
            )
        })
    }

    /// The bytes that `ids` stand for.
    pub fn decode_bytes(&self, ids: &[TokenId]) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(ids.len() * 4);
        for &id in ids {
            bytes.extend_from_slice(self.token_bytes(id)?);
        }
        Ok(bytes)
    }

    /// The text that `ids` stand for. Ids that begin or end inside a character are an error.
    pub fn decode(&self, ids: &[TokenId]) -> Result<String> {
        String::from_utf8(self.decode_bytes(ids)?).map_err(|cause| {
            let at = cause.utf8_error().valid_up_to();
            error!(Input, "these ids hold part of a character, at byte {at}; decode them lossily or as bytes")
        })
    }

    /// The text that `ids` stand for, with U+FFFD in place of each partial character.
    pub fn decode_lossy(&self, ids: &[TokenId]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.decode_bytes(ids)?).into_owned())
    }

    /// The last place where `text`, whatever follows it, can be cut with no change to any id.
    pub(crate) fn last_cut(&self, text: &str, special: Special) -> Option<usize> {
        let inside_special = |at: usize| {
            let (before, after) = text.as_bytes().split_at(at);
            self.special_tokens().any(|(spelling, _)| {
                (1..spelling.len()).map(|cut| spelling.as_bytes().split_at(cut)).any(|(head, tail)| {
                    before.ends_with(head) && (after.starts_with(tail) || tail.starts_with(after))
                })
            })
        };
        let neighbours = text.char_indices().rev().zip(text.chars().rev().skip(1));
        let mut cuts = neighbours.filter(|&((_, after), before)| bpe::always_splits(before, after));
        cuts.find(|&((at, _), _)| special == Special::Text || !inside_special(at)).map(|((at, _), _)| at)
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
