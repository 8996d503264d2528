//! Gives ids to the words that the cache lacks.

use std::sync::Arc;

use super::merge::{self, LANE_BYTES, LANES, Lanes};
use super::tables::Tables;
use crate::tokenizer::Id;
use crate::tokenizer::word_cache::{GROUP_WORDS, WordModel};

const _: () = assert!(GROUP_WORDS <= LANES);

pub struct Merger {
    tables: Arc<Tables>,
    lanes: Lanes,
    symbols: Vec<u32>,
}

impl Merger {
    pub fn new(tables: Arc<Tables>) -> Self {
        Self { tables, lanes: Lanes::default(), symbols: Vec::new() }
    }
}

impl<T: Id> WordModel<T> for Merger {
    #[inline(always)]
    fn encode(&mut self, word: &[u8], ids: &mut Vec<T>) {
        let Self { tables, symbols, .. } = self;
        if let Some(&id) = tables.whole_words.get(word) {
            return ids.push(T::narrow(id));
        }
        if tables.lacks_bytes {
            let kept: Vec<u8> = word.iter().copied().filter(|&byte| !tables.lacks(byte)).collect();
            merge::merge(tables, &kept, symbols);
        } else {
            merge::merge(tables, word, symbols);
        }
        ids.extend(symbols.drain(..).map(|symbol| T::narrow(tables.id(symbol))));
    }

    #[inline(always)]
    fn encode_group(&mut self, words: &[&[u8]], ids: &mut Vec<T>, ends: &mut [usize]) {
        let mut in_lane = [false; LANES];
        for (fits, word) in in_lane.iter_mut().zip(words) {
            *fits = word.len() <= LANE_BYTES && self.tables.merges_plainly(word);
        }
        let short = words.iter().zip(in_lane).filter_map(|(word, fits)| fits.then_some(*word));
        self.lanes.merge(&self.tables, short);
        let mut lane = 0;
        for ((word, fits), end) in words.iter().zip(in_lane).zip(ends) {
            if fits {
                ids.extend(self.lanes.symbols(lane).map(|symbol| T::narrow(self.tables.id(symbol))));
                lane += 1;
            } else {
                self.encode(word, ids);
            }
            *end = ids.len();
        }
    }
}
