//! Any `tokenizer.json`, through Hugging Face's `tokenizers` crate.
//!
//! Its stages are called one by one, so that a file's truncation, padding and template never apply.
//! They start no thread, and its caches are a thread's own or never wait, so workers share one tokenizer.

use std::fmt::Write;
use std::ops::Range;
use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::Value;
use tokenizers::normalizer::Range::Original;
use tokenizers::{
    AddedVocabulary, Model, ModelWrapper, Normalizer, NormalizerWrapper, OffsetReferential, OffsetType,
    PreTokenizedString, PreTokenizer, PreTokenizerWrapper, Token,
};
use tokenloom_base::error::catch_panic;
use tokenloom_base::{Result, ensure, error};

use super::added::{AddedToken, AddedTokens};
use super::encoder::Output;
use super::load::files::JSON;
use super::spelling::Spelling;
use super::token_bytes::TokenBytes;
use super::{Files, Id, Special, TokenId, cuts};

pub struct General {
    pub inner: tokenizers::Tokenizer,
    /// The added tokens again, set to leave the special ones as text.
    literal: AddedVocabulary,
    pub unknown: Option<TokenId>,
}

/// The same for a file that is on a tuned path, where only decoding and some offsets need it.
pub struct LazyGeneral {
    pub spelling: Spelling,
    piece_count: TokenId,
    /// The tokens that were added to the file's own.
    later: Vec<AddedToken>,
    built: OnceLock<Result<General>>,
}

/// Runs the crate's code, which panics on some damaged files.
pub fn guarded<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    let outcome = catch_panic(work).and_then(|outcome| outcome.map_err(|cause| cause.to_string()));
    outcome.map_err(|cause| error!(Input, "{cause}"))
}

impl LazyGeneral {
    pub fn new(spelling: Spelling, piece_count: TokenId) -> Self {
        Self { spelling, piece_count, later: Vec::new(), built: OnceLock::new() }
    }

    /// As [`General::add`], for a model with these tokens so far.
    pub fn add(&mut self, token: &AddedToken, added: &AddedTokens, spellings: &TokenBytes) -> Result<()> {
        let mut spelt = Vec::new();
        self.spelling.spell(&token.content, &mut spelt);
        let is_piece = |(_, piece): &(_, &[u8])| {
            *piece == spelt && !(self.spelling.marks_blanks && token.content.contains(' '))
        };
        let known = added.iter().find(|other| other.content == token.content).map(|other| other.id);
        let known = known.or_else(|| spellings.iter().filter(is_piece).last().map(|(id, _)| id));
        let next = added.iter().next_back().map_or(0, |last| last.id + 1).max(self.piece_count);
        self.later.push(token.clone());
        check_id(token, known.unwrap_or(next))
    }

    pub fn get(&self, files: &Files) -> Result<&General> {
        let build = || {
            let mut general =
                General::read(files.iter().find(|(name, _)| *name == JSON).map_or(&[], |(_, json)| json))?;
            self.later.iter().try_for_each(|token| general.add(token))?;
            Ok(general)
        };
        self.built.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

impl General {
    pub fn read(json: &[u8]) -> Result<Self> {
        let mut file: Value = serde_json::from_slice(json)
            .map_err(|cause| error!(Input, "it is damaged or cut short: {cause}"))?;
        let scored = file.pointer_mut("/model/vocab").and_then(Value::as_array_mut).into_iter().flatten();
        let mut digits = String::new();
        for score in scored.filter_map(|piece| piece.get_mut(1)) {
            *score = score.as_f64().map_or(score.take(), |exact| as_python_reads(exact, &mut digits).into());
        }
        let mut inner = guarded(|| Ok(tokenizers::Tokenizer::deserialize(&file)?)).map_err(|cause| {
            error!(Input, "it is no tokenizer.json that can be read: {}", in_plain_words(&cause.to_string()))
        })?;
        let unknown = match inner.get_model() {
            ModelWrapper::BPE(model) => model.unk_token.as_ref().and_then(|token| model.token_to_id(token)),
            ModelWrapper::WordPiece(model) => model.token_to_id(&model.unk_token),
            ModelWrapper::WordLevel(model) => model.token_to_id(&model.unk_token),
            ModelWrapper::Unigram(_) => file["model"]["unk_id"].as_u64().and_then(|id| id.try_into().ok()),
        };
        // Dropout would make a batch depend on more than its data, settings and seed.
        if let ModelWrapper::BPE(bpe) = inner.get_model()
            && bpe.dropout.is_some()
        {
            let mut bpe = bpe.clone();
            bpe.dropout = None;
            inner.with_model(bpe);
        }
        Ok(Self { literal: literal(&inner), inner, unknown })
    }

    pub fn add(&mut self, token: &AddedToken) -> Result<()> {
        let added = tokenizers::AddedToken::from(&token.content, token.special)
            .normalized(token.normalized)
            .lstrip(token.lstrip)
            .rstrip(token.rstrip)
            .single_word(token.single_word);
        guarded(|| self.inner.add_tokens([added]))?;
        check_id(token, self.inner.token_to_id(&token.content).unwrap_or_default())?;
        self.literal = literal(&self.inner);
        Ok(())
    }

    pub fn encode<T: Id>(&self, text: &str, special: Special, out: &mut Output<T>) -> Result<()> {
        cuts::check_uncut(text)?;
        let added = if special == Special::Parse { self.inner.get_added_vocabulary() } else { &self.literal };
        guarded(|| self.finish(added.extract_and_normalize(self.inner.get_normalizer(), text), out))
    }

    /// The crate finds either all special tokens or none, so it looks in a copy with the others blotted out.
    pub fn encode_aligned<T: Id>(
        &self,
        text: &str,
        added: &AddedTokens,
        parses: impl Fn(Range<usize>) -> bool,
        out: &mut Output<T>,
    ) -> Result<()> {
        cuts::check_uncut(text)?;
        let mut blotted = text.to_owned();
        for (range, token) in
            [added.split(false, text, |_| true)?, added.split(true, text, |_| true)?].concat()
        {
            if token.and_then(|id| added.get(id)).is_some_and(|token| token.special) && !parses(range.clone())
            {
                blotted.replace_range(range.clone(), &"x".repeat(range.len()));
            }
        }
        guarded(|| {
            let normalizer = self.inner.get_normalizer();
            let mut pieces = self.inner.get_added_vocabulary().extract_and_normalize(normalizer, &blotted);
            if blotted != text {
                let found = pieces.get_splits(OffsetReferential::Original, OffsetType::Byte);
                let tokens = found.into_iter().filter(|(_, _, tokens)| tokens.is_some());
                let mut stretches = Vec::new();
                let mut done = 0;
                for (_, (start, end), token) in tokens {
                    stretches.extend([(done..start, None), (start..end, token.clone())]);
                    done = end;
                }
                stretches.push((done..text.len(), None));
                pieces = text.into();
                pieces.split(|_, whole| {
                    let slice = |(range, token): &(Range<usize>, _)| {
                        Some((whole.slice(Original(range.clone()))?, Option::clone(token)))
                    };
                    Ok(stretches
                        .iter()
                        .filter(|(range, _)| !range.is_empty())
                        .filter_map(slice)
                        .collect::<Vec<_>>())
                })?;
                pieces
                    .normalize(|piece| normalizer.map_or(Ok(()), |normalizer| normalizer.normalize(piece)))?;
            }
            self.finish(pieces, out)
        })
    }

    fn finish<T: Id>(&self, mut pieces: PreTokenizedString, out: &mut Output<T>) -> tokenizers::Result<()> {
        self.inner.get_pre_tokenizer().map_or(Ok(()), |splitter| splitter.pre_tokenize(&mut pieces))?;
        pieces.tokenize(|word| self.tokenize(word.get()))?;
        let offsets = if out.ends.is_some() { OffsetType::Byte } else { OffsetType::None };
        let encoding = pieces.into_encoding(None, 0, offsets)?;
        encoding.get_ids().iter().zip(encoding.get_offsets()).for_each(|(&id, &(_, end))| out.push(id, end));
        Ok(())
    }

    /// A model that has a special token among its pieces would make it of plain text. That is cut in two.
    fn tokenize(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        let mut tokens = self.inner.get_model().tokenize(word)?;
        let is_spelt = |token: &Token| {
            self.literal.is_special_token(&token.value)
                && word.get(token.offsets.0..token.offsets.1) == Some(&token.value)
        };
        let second_character = |token: &Token| Some(token.offsets.0 + token.value.char_indices().nth(1)?.0);
        let cuts: Vec<usize> =
            tokens.iter().filter(|token| is_spelt(token)).filter_map(second_character).collect();
        if !cuts.is_empty() {
            tokens.clear();
            for (&start, &end) in [0].iter().chain(&cuts).zip(cuts.iter().chain([&word.len()])) {
                let moved = |token: Token| Token {
                    offsets: (start + token.offsets.0, start + token.offsets.1),
                    ..token
                };
                tokens.extend(self.tokenize(&word[start..end])?.into_iter().map(moved));
            }
        }
        Ok(tokens)
    }

    pub fn decode(&self, ids: &[TokenId]) -> Result<String> {
        guarded(|| self.inner.decode(ids, false))
    }

    /// Whether each run of text between white space is encoded as it would be alone.
    pub fn splits_at_white_space(&self) -> bool {
        // Such a token is found in other spellings than its own, so no cut is sure to miss it.
        let spans_words = |token: &tokenizers::AddedToken| {
            token.normalized && token.content.trim().contains(char::is_whitespace)
        };
        let mut added = self.literal.get_added_tokens_decoder().values();
        self.inner.get_normalizer().is_none_or(|normalizer| is_local(normalizer) && !added.any(spans_words))
            && self.inner.get_pre_tokenizer().is_some_and(drops_white_space)
    }
}

fn check_id(token: &AddedToken, id: TokenId) -> Result<()> {
    ensure!(id == token.id, Settings, "`{}` can only have id {id} here, and not {}", token.content, token.id);
    Ok(())
}

/// For a stage that it cannot read, the crate names only a type of its own.
fn in_plain_words(cause: &str) -> String {
    let stages = [
        ("enum Normalizer", "normalizer"),
        ("enum PreTokenizer", "pre_tokenizer"),
        ("enum Model", "model"),
        ("enum PostProcessor", "post_processor"),
        ("enum Decoder", "decoder"),
    ];
    stages.iter().find(|(name, _)| cause.contains(name)).map_or(cause.into(), |(_, key)| {
        format!("its `{key}` has an unknown type, or an option that is missing or wrong")
    })
}

/// Python's `tokenizers` reads a score as its digits over a power of ten, which may be off in the last
/// bit. That bit decides Unigram's ties, so the exact reading of this build has to be undone.
pub fn as_python_reads(score: f64, text: &mut String) -> f64 {
    text.clear();
    let _ = write!(text, "{}", score.abs());
    let inexact = || {
        let (whole, fraction) = text.split_once('.')?;
        let append = |digits: u64, digit: u8| digits.checked_mul(10)?.checked_add((digit - b'0').into());
        let digits = whole.bytes().chain(fraction.bytes()).try_fold(0, append)?;
        Some(digits as f64 / 10_u128.checked_pow(fraction.len() as u32)? as f64)
    };
    inexact().map_or(score, |size| size.copysign(score))
}

fn literal(tokenizer: &tokenizers::Tokenizer) -> AddedVocabulary {
    let mut added = tokenizer.get_added_vocabulary().clone();
    added.set_encode_special_tokens(true);
    added
}

fn is_local(normalizer: &NormalizerWrapper) -> bool {
    use NormalizerWrapper::*;
    match normalizer {
        Sequence(steps) => steps.as_ref().iter().all(is_local),
        BertNormalizer(_) | StripAccents(_) | NFC(_) | NFD(_) | NFKC(_) | NFKD(_) | Lowercase(_)
        | Precompiled(_) => true,
        _ => false,
    }
}

fn drops_white_space(splitter: &PreTokenizerWrapper) -> bool {
    use PreTokenizerWrapper::*;
    use tokenizers::pre_tokenizers::metaspace::PrependScheme::First;
    let knows_the_start = |step: &_| {
        matches!(step, Sequence(_)) || matches!(step, Metaspace(own) if own.get_prepend_scheme() == First)
    };
    match splitter {
        Sequence(steps) => {
            steps.as_ref().first().is_some_and(drops_white_space)
                && !steps.as_ref().iter().any(knows_the_start)
        }
        _ => matches!(splitter, BertPreTokenizer(_) | Whitespace(_) | WhitespaceSplit(_)),
    }
}
