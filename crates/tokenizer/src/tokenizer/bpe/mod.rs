//! The tuned byte-level BPE encoder. Its plain twin is tiktoken-rs.
//!
//! Why it is fast, besides the [word cache](super::word_cache):
//!
//! - Words are found as bit masks of 64 bytes, with no regex engine.
//! - A word is also cut between characters that no token spans. Chinese then reaches the cache a few
//!   characters at a time, where whole clauses would all be misses.
//! - So is an indent, if each blank is a token as in GPT-2. Whole, its ids would not fit the cache.
//! - Words that the cache lacks are merged side by side ([`merge`]), so that their look-ups overlap.

mod composed;
mod merge;
mod merger;
mod spans;
mod tables;
#[cfg(test)]
mod tests;
mod token_index;

use composed::is_surely_composed;
use merger::{Merger, Scratch};
pub(super) use spans::Spans;
pub(super) use tables::{MAX_RANKS, Tables};
pub(super) use token_index::TokenIndex;
use tokenizers::NormalizedString;
use tokenloom_base::{Result, error};

use super::encoder::Output;
use super::split::{Block, BlockWork, MarkedSplitter, Splitter, Words, with_widest};
use super::token_bytes::TokenBytes;
use super::word_cache::WordCache;
use super::{Id, cuts};

// SAFETY: a bucket is eight `u64`s with no padding, and any bits are a valid one.
#[allow(unsafe_code)]
unsafe impl bytemuck::Zeroable for tables::Bucket {}
// SAFETY: the same.
#[allow(unsafe_code)]
unsafe impl bytemuck::Pod for tables::Bucket {}

/// Every sixth place of a block.
const INDENT_CUTS: u64 = 0x2082_0820_8208_2082;

/// A byte-level vocabulary with its rules.
pub struct ByteLevel {
    pub tables: Tables,
    pub spans: Spans,
    /// Tokens that a word becomes when it is the whole of one, whatever merging would make of it.
    pub whole_words: Option<TokenIndex>,
    pub words: Words,
    /// Whether text is first put in Unicode's form C.
    pub composes: bool,
    /// Whether a space goes before a text that starts with none, and so after each added token.
    pub adds_space: bool,
}

/// One worker's caches, for ids of type `T`.
pub(super) struct Bpe<T> {
    cache: Box<WordCache<T>>,
    scratch: Scratch,
    /// For a compiled splitter.
    cells: Vec<u8>,
}

impl ByteLevel {
    pub(super) fn new_caches<T: Id>(&self) -> Box<Bpe<T>> {
        Box::new(Bpe { cache: WordCache::new(), scratch: Scratch::default(), cells: Vec::new() })
    }

    /// Encodes text that is composed, and holds no added token.
    pub(super) fn encode<T: Id>(
        &self,
        text: &str,
        spellings: &TokenBytes,
        bpe: &mut Bpe<T>,
        out: &mut Output<T>,
    ) -> Result<()> {
        let (tables, first, cuts_words) = (&self.tables, out.ids.len(), !bpe.scratch.has_met_whole_word);
        let (cache, merger) =
            (&mut *bpe.cache, &mut Merger { core: self, spellings, scratch: &mut bpe.scratch });
        match &self.words {
            Words::Known(pattern) => {
                pattern.split(text, Encoding { cache, merger, cuts_words, text, ids: out.ids })
            }
            Words::Compiled(compiled) => compiled.split(text, &mut bpe.cells, &mut |marked| {
                let encoding = Encoding { cache, merger, cuts_words, text: marked.text, ids: out.ids };
                with_widest!(|classifier| encoding.run(MarkedSplitter::new(marked, classifier)));
            }),
            Words::Regex(regex) => {
                for word in regex.find_iter(text) {
                    let word =
                        word.map_err(|cause| error!(Limit, "the split pattern fails on this text: {cause}"))?;
                    let whole = (word.end() > word.start()).then_some((0, 1)).into_iter();
                    cache.encode(word.as_str().as_bytes(), whole, merger, out.ids);
                }
            }
        }
        // That may have been only part of a word. Few vocabularies have such tokens, and this worker cuts no more words.
        if cuts_words && bpe.scratch.has_met_whole_word {
            out.ids.truncate(first);
            return self.encode(text, spellings, bpe, out);
        }
        if let Some(ends) = &mut out.ends {
            let mut kept = (1..).zip(text.bytes()).filter(|&(_, byte)| !tables.lacks(byte));
            let mut end = 0;
            ends.extend(out.ids[first..].iter().map(|&id| {
                let length = spellings.get(id.into()).map_or(1, <[u8]>::len);
                end = if tables.lacks_bytes {
                    kept.nth(length - 1).map_or(end, |(end, _)| end)
                } else {
                    end + length
                };
                end
            }));
        }
        Ok(())
    }

    /// `text` in Unicode's form C, if the model wants that and the text may not be in it. The tables are
    /// those of `tokenizers`, which are older than Unicode's current ones.
    pub(super) fn composed(&self, text: &str) -> Option<NormalizedString> {
        (self.composes && !is_surely_composed(text)).then(|| {
            let mut composed = NormalizedString::from(text);
            composed.nfc();
            composed
        })
    }

    /// Whether text may be cut between these two characters, and each side encoded alone.
    pub(super) fn always_splits(&self, before: char, after: char) -> bool {
        let keeps_form = |character: char| !self.composes || character.is_ascii() || cuts::is_han(character);
        self.words.always_splits(before, after) && keeps_form(before) && keeps_form(after)
    }
}

/// One text on its way through the cache.
struct Encoding<'a, 'b, T> {
    cache: &'a mut WordCache<T>,
    merger: &'a mut Merger<'b>,
    cuts_words: bool,
    text: &'a str,
    ids: &'a mut Vec<T>,
}

impl<T: Id> BlockWork for Encoding<'_, '_, T> {
    #[inline(always)]
    fn run(self, splitter: impl Splitter) {
        let Self { cache, merger, cuts_words, text, ids } = self;
        let (spans, text, wide_cuts) =
            (&merger.core.spans, text.as_bytes(), if cuts_words { u64::MAX } else { 0 });
        let indent_cuts = if spans.joinable(b' ', b' ') { 0 } else { INDENT_CUTS & wide_cuts };
        cache.encode(text, Cuts { splitter, spans, text, wide_cuts, indent_cuts }, merger, ids);
    }
}

/// The starts of words, and the places inside them that no token spans.
struct Cuts<'a, S> {
    splitter: S,
    spans: &'a Spans,
    text: &'a [u8],
    /// Where in a block a word may be cut before a character outside ASCII, and between blanks.
    wide_cuts: u64,
    indent_cuts: u64,
}

impl<S: Splitter> Iterator for Cuts<'_, S> {
    type Item = (usize, u64);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Block { offset, starts, leads, blanks } = self.splitter.next_block()?;
        let (mut cuts, mut candidates) =
            (starts | blanks & self.indent_cuts, leads & !starts & self.wide_cuts);
        while candidates != 0 {
            let bit = candidates.trailing_zeros();
            cuts |= u64::from(!self.spans.spanned(self.text, offset + bit as usize)) << bit;
            candidates &= candidates - 1;
        }
        Some((offset, cuts))
    }
}
