//! Gives ids to the words that the cache lacks.

use super::merge::{self, LANE_BYTES, LANES, Lanes};
use super::{ByteLevel, TokenBytes};
use crate::tokenizer::Id;
use crate::tokenizer::split::with_widest;
use crate::tokenizer::word_cache::{GROUP_WORDS, WordModel};

const _: () = assert!(GROUP_WORDS <= LANES);

/// What a worker keeps from one text to the next.
#[derive(Default)]
pub struct Scratch {
    lanes: Lanes,
    symbols: Vec<u32>,
    /// Whether a word has been a token that merging did not make.
    pub has_met_whole_word: bool,
}

pub struct Merger<'a> {
    pub core: &'a ByteLevel,
    pub spellings: &'a TokenBytes,
    pub scratch: &'a mut Scratch,
}

impl Merger<'_> {
    #[inline(always)]
    fn merge_alone<T: Id>(&mut self, word: &[u8], ids: &mut Vec<T>) {
        let (ByteLevel { tables, spans, .. }, symbols) = (self.core, &mut self.scratch.symbols);
        let kept: Option<Vec<u8>> =
            tables.lacks_bytes.then(|| word.iter().copied().filter(|&byte| !tables.lacks(byte)).collect());
        for part in kept.as_deref().unwrap_or(word).chunk_by(|&first, &second| spans.joinable(first, second))
        {
            merge::merge(tables, part, symbols);
        }
        ids.extend(symbols.drain(..).map(|symbol| T::narrow(tables.id(symbol))));
    }

    #[inline(always)]
    fn merge_side_by_side<T: Id>(&mut self, words: &[&[u8]], ids: &mut Vec<T>, ends: &mut [usize]) {
        let (tables, mut in_lane) = (&self.core.tables, [false; LANES]);
        for (fits, word) in in_lane.iter_mut().zip(words) {
            *fits = word.len() <= LANE_BYTES
                && !(tables.lacks_bytes && word.iter().any(|&byte| tables.lacks(byte)));
        }
        let short = words.iter().zip(in_lane).filter_map(|(word, fits)| fits.then_some(*word));
        self.scratch.lanes.merge(tables, short);
        let mut lane = 0;
        for ((word, fits), end) in words.iter().zip(in_lane).zip(ends) {
            let start = ids.len();
            if fits {
                ids.extend(self.scratch.lanes.symbols(lane).map(|symbol| T::narrow(tables.id(symbol))));
                lane += 1;
            } else {
                self.merge_alone(word, ids);
            }
            if let Some(whole_words) = &self.core.whole_words
                && (ids.len() - start != 1 || tables.lacks_bytes)
                && let Some(id) = whole_words.get(self.spellings, word, 0..word.len())
                && ids[start..].iter().map(|&id| id.into()).ne([id])
            {
                ids.truncate(start);
                ids.push(T::narrow(id));
                self.scratch.has_met_whole_word = true;
            }
            *end = ids.len();
        }
    }
}

impl<T: Id> WordModel<T> for Merger<'_> {
    fn encode(&mut self, word: &[u8], ids: &mut Vec<T>) {
        self.encode_group(&[word], ids, &mut [0]);
    }

    #[inline(never)]
    fn encode_group(&mut self, words: &[&[u8]], ids: &mut Vec<T>, ends: &mut [usize]) {
        with_widest!(|_| self.merge_side_by_side(words, ids, ends));
    }
}
