//! The tuned byte-level BPE encoder. Its plain twin is tiktoken-rs.
//!
//! Why it is fast, besides the [word cache](super::word_cache):
//!
//! - Words are found as bit masks of 64 bytes, with no regex engine.
//! - A word is also cut between characters that no token spans. Chinese then reaches the cache a few
//!   characters at a time, where whole clauses would all be misses.
//! - So is an indent, if each blank is a token as in GPT-2. Whole, its ids would not fit the cache.
//! - Words that the cache lacks are merged side by side ([`merge`]), so that their look-ups overlap.

mod merge;
mod merger;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use merger::Merger;
pub(super) use tables::{MAX_RANKS, Tables};
use tokenizers::NormalizedString;
use tokenloom_base::{Result, error};
use unicode_normalization_alignments::{IsNormalized, is_nfc_quick};

use super::encoder::Output;
use super::split::{Block, BlockWork, Splitter, Words};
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
    pub tables: Arc<Tables>,
    pub words: Words,
    /// Whether text is first put in Unicode's form C.
    pub composes: bool,
}

/// One worker's caches, for ids of type `T`.
pub(super) struct Bpe<T> {
    cache: Box<WordCache<T>>,
    merger: Merger,
}

impl ByteLevel {
    pub(super) fn new_caches<T: Id>(&self) -> Box<Bpe<T>> {
        Box::new(Bpe { cache: WordCache::new(), merger: Merger::new(Arc::clone(&self.tables)) })
    }

    /// Encodes text that is composed, and holds no added token.
    pub(super) fn encode<T: Id>(
        &self,
        text: &str,
        spellings: &TokenBytes,
        bpe: &mut Bpe<T>,
        out: &mut Output<T>,
    ) -> Result<()> {
        let (tables, first) = (&*self.tables, out.ids.len());
        match &self.words {
            Words::Known(pattern) => pattern.split(text, Encoding { bpe, tables, text, ids: out.ids }),
            Words::Regex(regex) => {
                for word in regex.find_iter(text) {
                    let word =
                        word.map_err(|cause| error!(Limit, "the split pattern fails on this text: {cause}"))?;
                    let whole = (word.end() > word.start()).then_some((0, 1)).into_iter();
                    bpe.cache.encode(word.as_str().as_bytes(), whole, &mut bpe.merger, out.ids);
                }
            }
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
        (self.composes && !text.is_ascii() && is_nfc_quick(text.chars()) != IsNormalized::Yes).then(|| {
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
struct Encoding<'a, T> {
    bpe: &'a mut Bpe<T>,
    tables: &'a Tables,
    text: &'a str,
    ids: &'a mut Vec<T>,
}

impl<T: Id> BlockWork for Encoding<'_, T> {
    #[inline(always)]
    fn run(self, splitter: impl Splitter) {
        let Self { bpe, tables, text, ids } = self;
        let indent_cuts =
            if tables.joinable(b' ', b' ') || !tables.whole_words.is_empty() { 0 } else { INDENT_CUTS };
        let text = text.as_bytes();
        bpe.cache.encode(text, Cuts { splitter, tables, text, indent_cuts }, &mut bpe.merger, ids);
    }
}

/// The starts of words, and the places inside them that no token spans.
struct Cuts<'a, S> {
    splitter: S,
    tables: &'a Tables,
    text: &'a [u8],
    indent_cuts: u64,
}

impl<S: Splitter> Iterator for Cuts<'_, S> {
    type Item = (usize, u64);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Block { offset, starts, leads, blanks } = self.splitter.next_block()?;
        let mut cuts = starts | blanks & self.indent_cuts;
        // Part of a word would be taken for a whole one.
        let mut candidates = if self.tables.whole_words.is_empty() { leads & !starts } else { 0 };
        while candidates != 0 {
            let bit = candidates.trailing_zeros();
            cuts |= u64::from(!self.tables.spanned(self.text, offset + bit as usize)) << bit;
            candidates &= candidates - 1;
        }
        Some((offset, cuts))
    }
}
