//! The tuned encoder for vocabularies of characters: BPE, WordPiece and Unigram, from a `tokenizer.json`, a
//! `vocab.txt` or a SentencePiece model. Its plain twin is the `tokenizers` crate, and for a SentencePiece model the
//! whole text encoded at once.
//!
//! Why it is fast:
//!
//! - Raw text is cut wherever that provably changes no id ([`boundaries`]), and the parts go to the word cache. Only
//!   a miss is normalized, split and given to the model ([`words`]).
//! - Cuts fall inside words too, so Chinese and code reach the cache a few characters at a time.
//! - Unigram's near ties depend on all the text before them. Those few words are cached as text, and divided anew
//!   each time.

mod bert;
mod boundaries;
mod bpe;
mod character_map;
mod encode;
mod ids;
mod memo;
mod neighbours;
mod normalizer;
mod pre_tokenizer;
mod queue;
#[cfg(test)]
mod tests;
mod trie;
mod unigram;
mod wordpiece;
mod words;

use std::sync::OnceLock;

use boundaries::Boundaries;
pub(super) use bpe::{Bpe, Rule};
pub(super) use character_map::CharacterMap;
pub(super) use encode::PieceCache;
pub(super) use ids::PieceIds;
use neighbours::Neighbours;
pub(super) use normalizer::Step;
use normalizer::normalize;
pub(super) use pre_tokenizer::PreTokenizer;
pub(super) use trie::Trie;
pub(super) use unigram::{Scores, Sums, Unigram};
pub(super) use wordpiece::WordPiece;

use super::added::{AddedToken, AddedTokens};
use super::general::LazyGeneral;
use super::sentencepiece::ModelNormalizer;
use super::{Engine, Special, TokenId};

/// How a blank is written in a piece.
pub const BLANK: char = '▁';
/// In place of an id, for text that no piece spells.
const UNKNOWN: TokenId = TokenId::MAX;

pub struct Pieces {
    steps: Vec<Step>,
    pre_tokenizer: PreTokenizer,
    method: Method,
    unknown: Unknown,
    source: Source,
    boundaries: Boundaries,
    minds_start: bool,
    minds_end: bool,
    finds_added: bool,
    /// The added tokens that are looked for after normalizing, as they are spelt there.
    normalized_tokens: OnceLock<AddedTokens>,
}

pub enum Method {
    Bpe(Bpe),
    WordPiece(WordPiece),
    Unigram(Unigram),
}

pub enum Source {
    SentencePiece { is_chatglm3: bool },
    Json(Box<LazyGeneral>),
}

/// What becomes of text that no piece spells.
pub struct Unknown {
    pub id: TokenId,
    /// The token of each byte, for a model that spells such text so.
    pub byte_ids: Option<Vec<TokenId>>,
    /// Whether a run of unknown characters is one token.
    pub is_fused: bool,
    /// The first and last characters of a piece that spells the unknown token. It fuses with unknown text too.
    pub edges: Vec<char>,
}

/// What some text follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// Nothing.
    Text,
    /// An added token.
    AfterToken,
    /// Other text, from which it was cut.
    Inside,
}

/// Where a part lies in the text between two added tokens.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: Start,
    pub is_last: bool,
}

#[derive(Clone, Copy)]
pub struct Token {
    id: TokenId,
    /// In bytes of its word.
    end: usize,
}

impl Place {
    const INSIDE: Self = Self { start: Start::Inside, is_last: false };
}

impl Unknown {
    fn fuses(&self) -> bool {
        self.is_fused && self.byte_ids.is_none()
    }
}

impl Method {
    #[inline(always)]
    fn neighbours(&self) -> Option<&Neighbours> {
        match self {
            Self::Bpe(Bpe { neighbours, .. }) | Self::Unigram(Unigram { neighbours, .. }) => Some(neighbours),
            Self::WordPiece(_) => None,
        }
    }
}

impl Pieces {
    pub fn new(
        steps: Vec<Step>,
        pre_tokenizer: PreTokenizer,
        method: Method,
        unknown: Unknown,
        source: Source,
    ) -> Box<Self> {
        let mut pieces = Box::new(Self {
            minds_start: steps.iter().any(Step::minds_start) || pre_tokenizer.writes_blanks(),
            minds_end: steps.iter().any(Step::minds_end),
            finds_added: false,
            steps,
            pre_tokenizer,
            method,
            unknown,
            source,
            boundaries: Boundaries::default(),
            normalized_tokens: OnceLock::new(),
        });
        Boundaries::find(&mut pieces);
        pieces
    }

    pub fn engine(&self) -> Engine {
        match (&self.source, &self.method) {
            (Source::SentencePiece { .. }, _) => Engine::SentencePiece,
            (_, Method::Bpe(_)) => Engine::CharacterBpe,
            (_, Method::WordPiece(_)) => Engine::WordPiece,
            (_, Method::Unigram(_)) => Engine::Unigram,
        }
    }

    pub fn json(&self) -> Option<&LazyGeneral> {
        if let Source::Json(json) = &self.source { Some(json) } else { None }
    }

    /// The same, to add a token to. Words may then be cut inside that token.
    pub fn json_to_extend(&mut self) -> Option<&mut LazyGeneral> {
        self.finds_added = false;
        if let Source::Json(json) = &mut self.source { Some(json) } else { None }
    }

    pub fn is_chatglm3(&self) -> bool {
        matches!(self.source, Source::SentencePiece { is_chatglm3: true })
    }

    fn model_normalizer(&self) -> Option<&ModelNormalizer> {
        if let [Step::SentencePiece(own)] = &self.steps[..] { Some(own) } else { None }
    }

    /// Whether it is a SentencePiece model that puts a blank before a text, which decoding has to take off.
    pub fn adds_blank(&self) -> bool {
        self.model_normalizer().is_some_and(|own| own.adds_blank)
    }

    /// For a SentencePiece model whose settings say `add_prefix_space: false`.
    pub fn add_no_blank(&mut self) {
        if let [Step::SentencePiece(own)] = &mut self.steps[..] {
            own.adds_blank = false;
        }
    }

    /// Lets the added tokens be found in words that miss the cache, and not in all the text, if that gives the same.
    /// Gemma's line breaks and indents are such tokens.
    pub fn take_in(&mut self, added: &AddedTokens) {
        let is_plain =
            |token: &AddedToken| !(token.normalized || token.lstrip || token.rstrip || token.single_word);
        let Method::Bpe(bpe) = &mut self.method else { return };
        self.finds_added = added.has_plain()
            && added.iter().all(is_plain)
            && self.pre_tokenizer == PreTokenizer::None
            && self.steps.iter().all(|step| step.is_context_free() && !step.minds_start());
        if self.finds_added {
            let mut buffers = Default::default();
            for token in added.iter() {
                bpe.neighbours.insert_all(normalize(
                    &self.steps,
                    &token.content,
                    Place::INSIDE,
                    &mut buffers,
                ));
            }
            Boundaries::find(self);
        }
    }

    /// Whether [`Pieces::encode`] finds the added tokens itself.
    pub fn finds_added(&self) -> bool {
        self.finds_added
    }

    /// Whether a document may be cut for another worker only before a blank. Nothing, if it cannot be cut at all.
    pub fn cuts_need_blank(&self, added: &AddedTokens, special: Special) -> Option<bool> {
        let mut needs_blank = match &self.method {
            Method::Unigram(unigram) if unigram.scores.sums != Sums::ByWord => return None,
            method => matches!(method, Method::Unigram(_)),
        };
        // Such a token is found in other spellings than its own, or by what precedes it. A blank keeps clear of it.
        let normalizes = self.normalizes_added(added, special);
        for token in added.found(special).filter(|token| token.single_word || token.normalized && normalizes)
        {
            let holds_blank = token.content.contains(|own: char| own.is_whitespace() || self.is_blank(own));
            if holds_blank || token.rstrip && !self.pre_tokenizer.drops_white_space() {
                return None;
            }
            needs_blank = true;
        }
        Some(needs_blank)
    }
}

fn sole_character(text: &str) -> Option<char> {
    let mut characters = text.chars();
    characters.next().filter(|_| characters.as_str().is_empty())
}
