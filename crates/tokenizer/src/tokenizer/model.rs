//! Everything that is known of a tokenizer once it has loaded.

use std::sync::OnceLock;

use serde_json::{Map, Value};
use tokenloom_base::{Result, ensure};

use super::added::{AddedToken, AddedTokens};
use super::bpe::ByteLevel;
use super::general::General;
use super::pieces::Pieces;
use super::token_bytes::TokenBytes;
use super::{ChatTemplates, Files, TokenId};

pub struct Model {
    pub name: String,
    pub files: Files,
    pub is_built_in: bool,
    pub core: Core,
    pub spellings: TokenBytes,
    pub added: AddedTokens,
    pub roles: Roles,
    pub prefix: Vec<TokenId>,
    pub suffix: Vec<TokenId>,
    pub chat_templates: ChatTemplates,
    /// The spelling of each token that the settings name, such as `sep_token`, or null where they say there is none.
    pub named_in_settings: Map<String, Value>,
    /// Whether SentencePiece's blank goes only before the whole text, and not after each added token.
    pub adds_blank_once: bool,
    /// Why it is on no tuned path, as a clause such as "its normalizer is NFKC".
    pub fallback: Option<String>,
    pub hash: OnceLock<String>,
}

/// What encodes the text between added tokens.
pub enum Core {
    Bytes(Box<ByteLevel>),
    Pieces(Box<Pieces>),
    General(Box<General>),
}

#[derive(Clone, Copy, Default)]
pub struct Roles {
    pub bos: Option<TokenId>,
    pub eos: Option<TokenId>,
    pub pad: Option<TokenId>,
    pub unknown: Option<TokenId>,
}

impl Roles {
    pub fn named(self) -> impl Iterator<Item = (&'static str, TokenId)> {
        [
            ("bos_token", self.bos),
            ("eos_token", self.eos),
            ("pad_token", self.pad),
            ("unk_token", self.unknown),
        ]
        .into_iter()
        .filter_map(|(role, id)| Some((role, id?)))
    }
}

impl Model {
    pub fn new(core: Core, spellings: TokenBytes, added: AddedTokens) -> Self {
        Self {
            name: String::new(),
            files: Files::default(),
            is_built_in: false,
            core,
            spellings,
            added,
            roles: Roles::default(),
            prefix: Vec::new(),
            suffix: Vec::new(),
            chat_templates: ChatTemplates::default(),
            named_in_settings: Map::new(),
            adds_blank_once: false,
            fallback: None,
            hash: OnceLock::new(),
        }
    }

    /// The `tokenizers` crate's reading of it, if it is a `tokenizer.json` of characters or on no tuned path.
    pub fn general(&self) -> Result<Option<&General>> {
        match &self.core {
            Core::Bytes(_) => Ok(None),
            Core::Pieces(pieces) => pieces.json().map(|json| json.get(&self.files)).transpose(),
            Core::General(general) => Ok(Some(general)),
        }
    }

    /// Adds a token to those of its own file.
    pub fn add(&mut self, token: AddedToken) -> Result<()> {
        let json = if let Core::Pieces(pieces) = &mut self.core { pieces.json_to_extend() } else { None };
        if let Some(json) = json {
            json.add(&token, &self.added, &self.spellings)?;
        } else if let Core::General(general) = &mut self.core {
            general.add(&token)?;
        } else {
            let AddedToken { content, single_word, .. } = &token;
            ensure!(
                !single_word,
                Input,
                "`{content}` counts only as a whole word, which needs a tokenizer.json"
            );
        }
        self.added.insert(token);
        Ok(())
    }

    pub fn vocab_size(&self) -> u32 {
        self.spellings.count().max(self.added.iter().next_back().map_or(0, |token| token.id + 1))
    }

    pub fn bytes(&self, id: TokenId) -> Option<&[u8]> {
        self.added.get(id).map(|token| token.content.as_bytes()).or_else(|| self.spellings.get(id))
    }

    pub fn token_id(&self, spelling: &str) -> Option<TokenId> {
        let added = self.added.iter().find(|token| token.content == spelling).map(|token| token.id);
        // A piece comes after the byte that it could fall back on.
        let ordinary = || self.spellings.iter().filter(|(_, token)| *token == spelling.as_bytes()).last();
        added.or_else(|| ordinary().map(|(id, _)| id))
    }
}
