//! From a part of the text to its ids, with no cache: normalizing, splitting into words, and the model.

use super::bpe::Merge;
use super::normalizer::normalize;
use super::unigram::{Lattice, Unigram};
use super::{Method, Pieces, Place, Start, Token, UNKNOWN, Unknown};
use crate::TokenId;
use crate::tokenizer::Id;
use crate::tokenizer::added::AddedTokens;
use crate::tokenizer::word_cache::WordModel;

/// Ends the text in a draft. No byte has this value.
const END_OF_TEXT: TokenId = 256;
/// A word with more bytes is not cached, so it is not worth a first try.
const LONGEST_DRAFTED_BYTES: usize = 256;

/// Memory that is kept from word to word.
#[derive(Default)]
pub struct Scratch {
    normal: [String; 2],
    word: String,
    division: Division,
}

#[derive(Default)]
struct Division {
    tokens: Vec<Token>,
    merges: Vec<Merge>,
    lattice: Lattice,
}

/// What the tokens so far mean for the next.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// Of Unigram's scores.
    pub sum: f64,
    after_unknown: bool,
}

/// Gives *drafts*, which depend on a word alone. They are its ids, but for Unigram's unknown id. That is followed by
/// some text's bytes and [`END_OF_TEXT`], and stands for that text, which [`Words::finish`] divides in its context.
/// With no bytes it is one unknown character.
pub struct Words<'a> {
    pub model: WordEncoder<'a>,
    pub scratch: &'a mut Scratch,
}

#[derive(Clone, Copy)]
pub struct WordEncoder<'a> {
    pub pieces: &'a Pieces,
    pub added: &'a AddedTokens,
    /// Whether special tokens are among the added ones that it finds.
    pub parses: bool,
}

impl<T: Id> WordModel<T> for Words<'_> {
    fn encode(&mut self, word: &[u8], drafts: &mut Vec<T>) {
        let word = str::from_utf8(word).expect("text is cut between characters");
        let (model, Scratch { normal, word: buffer, division }) = (self.model, &mut *self.scratch);
        let mut draft = |text: &str, drafts: &mut Vec<T>| {
            let normal = normalize(&model.pieces.steps, text, Place::INSIDE, normal);
            model.pieces.pre_tokenizer.for_each_word(normal, Start::Inside, buffer, |word| {
                model.draft(word, division, drafts);
            });
        };
        if !model.pieces.finds_added {
            return draft(word, drafts);
        }
        // The search was built before any word came, so it cannot fail now.
        for (range, token) in model.added.split(false, word, |_| model.parses).unwrap_or_default() {
            match token {
                Some(id) => drafts.push(T::narrow(id)),
                None => draft(&word[range], drafts),
            }
        }
    }
}

impl Words<'_> {
    /// Appends the ids of raw `text`.
    pub fn encode_raw<T: Id>(&mut self, text: &str, place: Place, context: &mut Context, ids: &mut Vec<T>) {
        let mut buffers = std::mem::take(&mut self.scratch.normal);
        let normal = normalize(&self.model.pieces.steps, text, place, &mut buffers);
        self.encode_normal(normal, place.start, context, |id, _| ids.push(T::narrow(id)));
        self.scratch.normal = buffers;
    }

    /// Calls `emit` with each token of normalized `text`, and where it ends in its word.
    pub fn encode_normal(
        &mut self,
        text: &str,
        start: Start,
        context: &mut Context,
        mut emit: impl FnMut(TokenId, usize),
    ) {
        let (model, Scratch { word, division, .. }) = (self.model, &mut *self.scratch);
        model.pieces.pre_tokenizer.for_each_word(text, start, word, |word| {
            // Unigram's words may be parts of one, and its blank is never unknown.
            context.after_unknown &= matches!(model.pieces.method, Method::Unigram(_));
            model.encode(word, context, division, &mut emit);
        });
    }

    /// Appends the ids that Unigram's `drafts` stand for. If that fails, because the reference may have brought its
    /// sums back to zero among them, `context` and `ids` are spoilt.
    #[must_use]
    pub fn finish<T: Id>(
        &mut self,
        unigram: &Unigram,
        drafts: &[T],
        context: &mut Context,
        ids: &mut Vec<T>,
    ) -> bool {
        let (unknown, scores, mut rest) = (self.model.pieces.unknown.id, &unigram.scores, drafts);
        let mut text = Vec::new();
        loop {
            let (sure, later) = rest.split_at(position(rest, unknown));
            if !sure.is_empty() {
                ids.extend_from_slice(sure);
                *context = Context { sum: scores.after(context.sum, sure), after_unknown: false };
            }
            if scores.is_near_reset(context.sum) {
                return false;
            }
            let [_, later @ ..] = later else { return true };
            let length = later.iter().take_while(|&&id| id.into() != END_OF_TEXT).count();
            if length == 0 {
                ids.extend((!context.after_unknown).then(|| T::narrow(unknown)));
                *context = Context { sum: scores.add(context.sum, scores.unknown), after_unknown: true };
            } else {
                text.clear();
                text.extend(later[..length].iter().map(|&byte| byte.into() as u8));
                let word = str::from_utf8(&text).expect("a draft holds a whole word");
                self.model
                    .encode(word, context, &mut self.scratch.division, &mut |id, _| ids.push(T::narrow(id)));
            }
            rest = &later[length + 1..];
        }
    }
}

impl WordEncoder<'_> {
    fn draft<T: Id>(self, word: &str, division: &mut Division, drafts: &mut Vec<T>) {
        let mut push = |id, _| drafts.push(T::narrow(id));
        if !matches!(self.pieces.method, Method::Unigram(_)) {
            return self.encode(word, &mut Context::default(), division, &mut push);
        }
        let Unknown { id: unknown, byte_ids, .. } = &self.pieces.unknown;
        let is_sure = word.len() <= LONGEST_DRAFTED_BYTES
            && self.tokenize(word, &mut 0.0, division)
            && self.cuts_in_specials(word, &division.tokens).next().is_none()
            && (byte_ids.is_none() || division.tokens.iter().all(|token| token.id != UNKNOWN));
        if !is_sure {
            let text = word.bytes().map(TokenId::from);
            return drafts.extend([*unknown].into_iter().chain(text).chain([END_OF_TEXT]).map(T::narrow));
        }
        for token in &division.tokens {
            match token.id {
                UNKNOWN => drafts.extend([*unknown, END_OF_TEXT].map(T::narrow)),
                id => drafts.push(T::narrow(id)),
            }
        }
    }

    /// Leaves the tokens of `word` in `division`, and returns whether any `sum` would give the same.
    fn tokenize(self, word: &str, sum: &mut f64, division: &mut Division) -> bool {
        let Division { tokens, merges, lattice } = division;
        tokens.clear();
        match &self.pieces.method {
            Method::Bpe(bpe) => bpe.tokenize(word, merges, tokens),
            Method::WordPiece(word_piece) => word_piece.tokenize(word, tokens),
            Method::Unigram(unigram) => {
                let is_sure = unigram.tokenize(word, sum, lattice, tokens);
                return !fuse_spelt(self.pieces.unknown.id, tokens) && is_sure;
            }
        }
        true
    }

    /// A `tokenizer.json` that has a special token among its pieces would make it of plain text. So the word is cut
    /// after such a token's first character.
    fn cuts_in_specials(self, word: &str, tokens: &[Token]) -> impl Iterator<Item = usize> {
        let tokens = if self.pieces.json().is_some() { tokens } else { &[] };
        let starts = [0].into_iter().chain(tokens.iter().map(|token| token.end));
        tokens.iter().zip(starts).filter_map(move |(token, start)| {
            let special = self.added.get(token.id).filter(|added| added.special)?;
            let (second, _) = special.content.char_indices().nth(1)?;
            (word[start..token.end] == special.content).then_some(start + second)
        })
    }

    fn encode(
        self,
        word: &str,
        context: &mut Context,
        division: &mut Division,
        emit: &mut impl FnMut(TokenId, usize),
    ) {
        let sum_before = context.sum;
        self.tokenize(word, &mut context.sum, division);
        let cuts: Vec<_> = self.cuts_in_specials(word, &division.tokens).collect();
        if !cuts.is_empty() {
            context.sum = sum_before;
            self.encode(&word[..cuts[0]], context, division, emit);
            for (&start, &end) in cuts.iter().zip(cuts[1..].iter().chain([&word.len()])) {
                *context = Context::default();
                self.encode(&word[start..end], context, division, emit);
            }
            return;
        }
        let (unknown, mut start) = (&self.pieces.unknown, 0);
        for &Token { id, end } in &division.tokens {
            match (id, &unknown.byte_ids) {
                (UNKNOWN, Some(byte_ids)) => {
                    word[start..end].bytes().for_each(|byte| emit(byte_ids[usize::from(byte)], end))
                }
                (UNKNOWN, None) if context.after_unknown && unknown.fuses() => {}
                (UNKNOWN, None) => emit(unknown.id, end),
                _ => emit(id, end),
            }
            (context.after_unknown, start) = (id == UNKNOWN, end);
        }
    }
}

/// Where a piece spells the `unknown` token beside more unknown text, `tokenizers` takes all of it for unknown.
/// Returns whether there was such a place.
fn fuse_spelt(unknown: TokenId, tokens: &mut [Token]) -> bool {
    let mut found = false;
    for second in 1..tokens.len() {
        let pair = &mut tokens[second - 1..=second];
        if pair.iter().any(|token| token.id == unknown)
            && pair.iter().all(|token| token.id == unknown || token.id == UNKNOWN)
        {
            pair.iter_mut().for_each(|token| token.id = UNKNOWN);
            found = true;
        }
    }
    found
}

/// Where `wanted` first is in `ids`, or their length.
#[inline]
fn position<T: Id>(ids: &[T], wanted: TokenId) -> usize {
    let is_wanted = |&id: &T| id.into() == wanted;
    if ids.first().is_some_and(is_wanted) {
        return 0;
    }
    // Without a branch for each id, a chunk is compared as a vector.
    let holds = |chunk: &[T; 16]| chunk.iter().fold(false, |any, id| any | is_wanted(id));
    let clear = 16 * ids.as_chunks().0.iter().take_while(|chunk| !holds(chunk)).count();
    clear + ids[clear..].iter().take_while(|id| !is_wanted(id)).count()
}
