//! Finds a text among stored ids, however it was cut into tokens, with no index.
//!
//! Wherever the text stands, some token covers a given byte of it, and few tokens can. So the scan is one look-up a
//! token, for the byte whose tokens are rarest, and only around a hit are bytes compared.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tokenloom_base::pipeline::{Pipeline, WorkerOptions};
use tokenloom_base::{Result, ensure, error};
use tokenloom_tokenizer::TokenId;

use super::{Cursor, Ids, Store, in_own_width};
use crate::token_text::TokenText;

const MAX_MATCHES: usize = 10_000_000;
/// The byte to look for is among this many at the text's start.
const ANCHOR_BYTES: usize = 48;
const SAMPLES: u64 = 64;
const SAMPLE_TOKENS: u64 = 1 << 13;
const JOB_TOKENS: u64 = 1 << 22;

struct Search {
    store: Store,
    /// Each token's text.
    spellings: Arc<[Vec<u8>]>,
    text: Vec<u8>,
    /// For each token that can cover the chosen byte: the places in the text at which it would start.
    starts: HashMap<TokenId, Vec<isize>>,
    /// The same tokens, as a table with a place for every `u16` and every id of the vocabulary.
    is_candidate: Vec<u8>,
}

impl Store {
    /// The tokens of each place where one document has `text`, or has what the tokenizer normalizes it to.
    pub(crate) fn find(&self, text: &str, options: WorkerOptions) -> Result<Vec<Range<u64>>> {
        ensure!(!text.is_empty(), Settings, "the text to find is empty");
        let unknown =
            || error!(Settings, "{} does not record its tokenizer; name it with --tokenizer", self.name());
        let (tokenizer, tokens) = (self.tokenizer().ok_or_else(unknown)?, self.token_count());
        let ids = tokenizer.encode(text).unwrap_or_default();
        let texts = TokenText::of(tokenizer);
        let normalized = texts.joined(&ids).unwrap_or_default();
        let spellings =
            (0..tokenizer.vocab_size() as TokenId).map(|id| texts.get(id).unwrap_or_default().into_owned());
        let spellings: Arc<[_]> = spellings.collect();
        let is_other = !normalized.trim_ascii().is_empty()
            && normalized.trim_ascii() != text.as_bytes().trim_ascii()
            && tokenizer.unknown_id().is_none_or(|unknown| !ids.contains(&unknown));
        let mut found = Vec::new();
        for text in [text.as_bytes()].into_iter().chain(is_other.then_some(normalized.trim_ascii())) {
            let search = Arc::new(Search::new(self, Arc::clone(&spellings), text)?);
            let jobs = (0..tokens)
                .step_by(JOB_TOKENS as usize)
                .map(move |start| Ok(start..tokens.min(start + JOB_TOKENS)));
            let worker = || {
                let search = Arc::clone(&search);
                move |tokens| search.scan(tokens)
            };
            for some in Pipeline::start(options, jobs, worker)? {
                found.extend(some?);
                ensure!(
                    found.len() <= MAX_MATCHES,
                    Limit,
                    "the text stands in over {MAX_MATCHES} places, which is the limit; give more of it"
                );
            }
        }
        Ok(found)
    }
}

impl Search {
    fn new(store: &Store, spellings: Arc<[Vec<u8>]>, text: &[u8]) -> Result<Self> {
        let size = spellings.len().max(1 << 16);
        let (mut counts, mut sample, tokens) = (vec![0_u64; size], Vec::new(), store.token_count());
        for start in (0..tokens).step_by((tokens / SAMPLES).max(SAMPLE_TOKENS) as usize) {
            store
                .cursor()
                .read(start, SAMPLE_TOKENS.min(tokens - start), |ids| ids.append_to(&mut sample))?;
        }
        sample.iter().filter(|&&id| (id as usize) < size).for_each(|&id| counts[id as usize] += 1);

        let (mut fitting, mut costs) = (Vec::new(), vec![0; text.len().min(ANCHOR_BYTES)]);
        for (id, token) in (0..).zip(spellings.iter()) {
            for start in 1 - token.len() as isize..costs.len() as isize {
                let (from, overlap) = (start.max(0) as usize, &token[start.min(0).unsigned_abs()..]);
                if !token.is_empty() && overlap.iter().zip(&text[from..]).all(|(own, other)| own == other) {
                    costs[from..]
                        .iter_mut()
                        .take(overlap.len())
                        .for_each(|cost| *cost += counts[id as usize]);
                    fitting.push((id, start, from..from + overlap.len()));
                }
            }
        }
        let anchor = (0..costs.len()).min_by_key(|&at| costs[at]).unwrap_or(0);
        let (mut starts, mut is_candidate) = (HashMap::<_, Vec<_>>::new(), vec![0; size]);
        for (id, start, _) in fitting.into_iter().filter(|(.., covered)| covered.contains(&anchor)) {
            starts.entry(id).or_default().push(start);
            is_candidate[id as usize] = 1;
        }
        Ok(Self { store: store.clone(), spellings, text: text.into(), starts, is_candidate })
    }

    fn scan(&self, tokens: Range<u64>) -> Result<Vec<Range<u64>>> {
        let (mut cursor, mut hits, mut at) = (self.store.cursor(), Vec::new(), tokens.start);
        cursor.read(tokens.start, tokens.end - tokens.start, |ids| {
            in_own_width!(Ids, ids, ids => self.add_hits(ids, at, &mut hits));
            at += ids.len() as u64;
        })?;
        let mut found = Vec::new();
        for (at, id) in hits {
            for &start in &self.starts[&id] {
                found.extend(self.match_around(&mut cursor, at, id, start)?);
            }
        }
        Ok(found)
    }

    fn add_hits<T: Copy + Into<TokenId>>(&self, ids: &[T], first: u64, hits: &mut Vec<(u64, TokenId)>) {
        const GROUP: usize = 16;
        // With this known, a `u16` needs no check of its bounds.
        assert!(self.is_candidate.len() >= 1 << 16);
        let look_up = |id: T| self.is_candidate.get(id.into() as usize).copied().unwrap_or(0);
        let mut add = |group: &[T], index: usize| {
            let places = (first + (index * GROUP) as u64..).zip(group);
            hits.extend(places.filter(|&(_, &id)| look_up(id) != 0).map(|(at, &id)| (at, id.into())));
        };
        let (groups, rest) = ids.as_chunks::<GROUP>();
        for (index, group) in groups.iter().enumerate() {
            if group.iter().fold(0, |any, &id| any | look_up(id)) != 0 {
                add(group, index);
            }
        }
        add(rest, groups.len());
    }

    /// The tokens that hold the text, if it goes on to both sides of the token at `at`, which has it from `start`.
    fn match_around(
        &self,
        cursor: &mut Cursor,
        at: u64,
        id: TokenId,
        start: isize,
    ) -> Result<Option<Range<u64>>> {
        let end = start + self.spellings[id as usize].len() as isize;
        let (mut before, mut after) =
            (&self.text[..start.max(0) as usize], self.text.get(end as usize..).unwrap_or_default());
        let mut bytes_at = |place: u64| -> Result<_> {
            let mut id = None;
            cursor.read(place, u64::from(place < self.store.token_count()), |ids| id = ids.max())?;
            Ok(id.and_then(|id| self.spellings.get(id as usize)).filter(|token| !token.is_empty()))
        };
        let mut tokens = at..at + 1;
        while !after.is_empty() {
            let Some(token) = bytes_at(tokens.end)? else { return Ok(None) };
            let Some(rest) = after.strip_prefix(&token[..token.len().min(after.len())]) else {
                return Ok(None);
            };
            (after, tokens.end) = (rest, tokens.end + 1);
        }
        while !before.is_empty() {
            let Some(token) = bytes_at(tokens.start.wrapping_sub(1))? else { return Ok(None) };
            let Some(rest) = before.strip_suffix(&token[token.len().saturating_sub(before.len())..]) else {
                return Ok(None);
            };
            (before, tokens.start) = (rest, tokens.start - 1);
        }
        Ok((cursor.locate(tokens.start)?.remaining >= tokens.end - tokens.start).then_some(tokens))
    }
}
