//! Text between added tokens to ids: in batches through the cache, and past it where that would differ.

use tokenloom_base::Result;

use super::words::{Context, Scratch, WordEncoder, Words};
use super::{Method, Pieces, Place, Start, Step, Sums, normalizer};
use crate::tokenizer::added::{AddedToken, AddedTokens};
use crate::tokenizer::encoder::Output;
use crate::tokenizer::token_bytes::TokenBytes;
use crate::tokenizer::word_cache::WordCache;
use crate::tokenizer::{Id, Special, cuts};

/// About how much text goes to the cache at once.
const BATCH_BYTES: usize = 64 << 10;
/// The same for SentencePiece's Unigram, which does a batch again without the cache about once in 40 KB.
const SUMMED_BATCH_BYTES: usize = 1 << 10;

/// One worker's caches and buffers.
#[derive(Default)]
pub struct PieceCache<T> {
    /// The second is for words in which special tokens are parsed.
    words: [Option<Box<WordCache<T>>>; 2],
    scratch: Scratch,
    starts: Vec<u64>,
    closer: Vec<u64>,
    drafts: Vec<T>,
}

impl Pieces {
    /// Appends the ids of `text`. It holds no added token, unless this model [finds them](Pieces::finds_added).
    pub fn encode<T: Id>(
        &self,
        text: &str,
        (start, special): (Start, Special),
        added: &AddedTokens,
        cache: &mut PieceCache<T>,
        ids: &mut Vec<T>,
    ) -> Result<()> {
        let unigram = if let Method::Unigram(unigram) = &self.method { Some(unigram) } else { None };
        let sums = unigram.map(|unigram| unigram.scores.sums);
        let batch_bytes = if sums == Some(Sums::SentencePiece) { SUMMED_BATCH_BYTES } else { BATCH_BYTES };
        let next_cut =
            |from: usize| (from..text.len()).find(|&at| self.is_cut(text, at)).unwrap_or(text.len());
        // The parts at the ends go past the cache, if they differ from the same text elsewhere.
        let tail = match self.minds_end && !self.ends_solidly(text) {
            true => (0..text.len()).rfind(|&at| self.is_cut(text, at)).unwrap_or(0),
            false => text.len(),
        };

        let PieceCache { words: caches, scratch, starts, closer, drafts } = cache;
        let parses = self.finds_added && special == Special::Parse;
        if self.finds_added {
            added.matchers()?;
        }
        let cache = caches[usize::from(parses)].get_or_insert_with(WordCache::new);
        let mut words = Words { model: WordEncoder { pieces: self, added, parses }, scratch };
        let (mut context, mut done) = (Context::default(), 0);
        while done < text.len() {
            let is_head = done == 0 && start != Start::Inside && self.minds_start;
            let end = match done {
                _ if is_head => next_cut(1),
                _ if done >= tail => text.len(),
                _ => next_cut(done + batch_bytes).min(tail),
            };
            let part = &text[done..end];
            let place =
                Place { start: if done == 0 { start } else { Start::Inside }, is_last: end == text.len() };
            if unigram.is_some() {
                cuts::check_uncut(part)?;
            }
            if is_head || done >= tail {
                words.encode_raw(part, place, &mut context, ids);
            } else {
                self.mark_starts(part, starts, closer);
                let blocks = (0..).step_by(64).zip(starts.iter().copied());
                drafts.clear();
                cache.encode(
                    part.as_bytes(),
                    blocks,
                    &mut words,
                    if unigram.is_some() { drafts } else { ids },
                );
                let (count, before) = (ids.len(), context);
                if unigram.is_some_and(|unigram| !words.finish(unigram, drafts, &mut context, ids)) {
                    ids.truncate(count);
                    context = before;
                    words.encode_raw(part, place, &mut context, ids);
                }
            }
            done = end;
        }
        Ok(())
    }

    /// Whether some added token has to be looked for in normalized text, which is not the raw text.
    pub fn normalizes_added(&self, added: &AddedTokens, special: Special) -> bool {
        self.json().is_some() && !self.steps.is_empty() && added.has_normalized(special)
    }

    /// As [`Pieces::encode`], for text that may hold such tokens. If it does, it goes past the cache.
    pub fn encode_with_normalized<T: Id>(
        &self,
        text: &str,
        (start, special): (Start, Special),
        added: &AddedTokens,
        cache: &mut PieceCache<T>,
        ids: &mut Vec<T>,
    ) -> Result<()> {
        let normalize = |text: &str, start| {
            let place = Place { start, is_last: true };
            normalizer::normalize(&self.steps, text, place, &mut Default::default()).to_owned()
        };
        let tokens = self.normalized_tokens.get_or_init(|| {
            let respelt = |token: &AddedToken| AddedToken {
                content: normalize(&token.content, Start::Text),
                ..token.clone()
            };
            added.iter().filter(|token| token.normalized).map(respelt).collect()
        });
        let normal = normalize(text, start);
        let stretches = tokens.split(true, &normal, |_| special == Special::Parse)?;
        if stretches.iter().all(|(_, token)| token.is_none()) {
            return self.encode(text, (start, special), added, cache, ids);
        }
        cuts::check_uncut(text)?;
        let mut words =
            Words { model: WordEncoder { pieces: self, added, parses: false }, scratch: &mut cache.scratch };
        for (range, token) in stretches {
            let start = if range.start == 0 { start } else { Start::AfterToken };
            let mut push = |id, _| ids.push(T::narrow(id));
            match token {
                Some(id) => push(id, 0),
                None => words.encode_normal(&normal[range], start, &mut Context::default(), push),
            }
        }
        Ok(())
    }

    /// Whether [`Pieces::encode_aligned`] knows where its tokens end. Otherwise the `tokenizers` crate has to say.
    pub fn aligns(&self, added: &AddedTokens) -> bool {
        self.json().is_none_or(|json| {
            let keeps_characters =
                self.steps.iter().all(Step::is_context_free) && !self.pre_tokenizer.drops_white_space();
            let spells_all = matches!(self.method, Method::Bpe(_)) && self.unknown.byte_ids.is_some();
            keeps_characters
                && spells_all
                && json.spelling.falls_back
                && !self.normalizes_added(added, Special::Parse)
        })
    }

    /// As [`Pieces::encode`], with the offset at which each token ends.
    pub fn encode_aligned<T: Id>(
        &self,
        text: &str,
        start: Start,
        (added, spellings): (&AddedTokens, &TokenBytes),
        cache: &mut PieceCache<T>,
        out: &mut Output<T>,
    ) -> Result<()> {
        if let Some(normalizer) = self.model_normalizer() {
            if matches!(self.method, Method::Unigram(_)) {
                cuts::check_uncut(text)?;
            }
            let (mut normal, mut origins) = (String::new(), Vec::new());
            normalizer.normalize(text, Place { start, is_last: true }, &mut normal, Some(&mut origins));
            let mut words = Words {
                model: WordEncoder { pieces: self, added, parses: false },
                scratch: &mut cache.scratch,
            };
            words.encode_normal(&normal, start, &mut Context::default(), |id, end| {
                out.push(id, origins.get(end).copied().unwrap_or(text.len()));
            });
            return Ok(());
        }
        // Each character is one of the tokens', after any that were put before the text. Those count as its first.
        let first = out.ids.len();
        self.encode(text, (start, Special::Text), added, cache, out.ids)?;
        let characters = |&id: &T| {
            spellings.get(id.into()).unwrap_or_default().iter().filter(|&&byte| byte & 0xC0 != 0x80).count()
        };
        let (counts, mut end) = (out.ids[first..].iter().map(characters), 0);
        let mut prepended = counts.clone().sum::<usize>().saturating_sub(text.chars().count());
        let ends = counts.map(|count| {
            let own = count.saturating_sub(prepended);
            prepended -= count - own;
            end += text[end..].chars().take(own).map(char::len_utf8).sum::<usize>();
            end.max(text.ceil_char_boundary(1))
        });
        out.ends.iter_mut().zip([ends]).for_each(|(all, ends)| all.extend(ends));
        Ok(())
    }
}
