//! BPE's loop: merge the most frequent pair, and mend the counts of its neighbours.
//!
//! A merge costs time in proportion to the places where it applies, and hashes nothing:
//!
//! - All words lie in one array of cells, one for each symbol. The first cell of a token holds the
//!   number of the pair that starts there, so the pairs that a merge destroys are found directly.
//! - Every pair that a merge creates holds the new token, so it is found by its other token's id.
//! - No two merges spell the same token, since a stretch of text that no token reaches out of is
//!   merged alike wherever it stands. So a pair is created in one step and can only lose places
//!   afterwards. Its list is written once, and a stale entry in the queue ranks too high, never too low.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use foldhash::HashMap;

use super::Ties;
use crate::TokenId;

/// Each symbol gives at most three places and three pairs, which are numbered in 32 bits.
pub(super) const MAX_SYMBOLS: usize = 1 << 30;
/// What a symbol takes at the end of training, on text with few repeated words.
pub(super) const BYTES_A_SYMBOL: u64 = 32;

const WARMED_PLACES: u32 = 128;

/// In the last token of a word.
const NO_PAIR: u32 = u32::MAX;
/// In each cell of a token but its first.
const INSIDE: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
struct Cell {
    pair: u32,
    /// In a token's first cell, the index of its word's count. In its last, the place of its first.
    link: u32,
}

struct Pair {
    tokens: [TokenId; 2],
    count: u64,
    /// Its part of the list of places, in ascending order. It may have left some of them since.
    start: u32,
    end: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    count: u64,
    tie: Reverse<u64>,
    pair: u32,
}

/// Takes the words, before any merge.
pub(super) struct MergerBuilder {
    merger: Merger,
    pair_numbers: HashMap<u64, u32>,
    weight_numbers: HashMap<u64, u32>,
}

/// Gives each merge in turn, as its two tokens and their count. New tokens take the next free ids.
pub(super) struct Merger {
    cells: Vec<Cell>,
    /// The distinct counts of words, which are few enough to stay in the cache.
    weights: Vec<u64>,
    pairs: Vec<Pair>,
    places: Vec<u32>,
    queue: BinaryHeap<Candidate>,
    /// For each token, its cells.
    lengths: Vec<u32>,
    /// For each token, the last pairs created that have it on the left, and on the right.
    latest: Vec<[u32; 2]>,
    /// The places that the current merge has given a new pair, in ascending order.
    touched: Vec<u32>,
    /// Rarer pairs stay out of the queue until it is empty. Most never enter it.
    bar: u64,
    ties: Ties,
    min_count: u64,
}

impl MergerBuilder {
    /// The ids of symbols are below `tokens`, and words have at most `symbols` of them in all.
    pub fn new(tokens: usize, symbols: usize, ties: Ties, min_count: u64) -> Self {
        let mut cells = Vec::with_capacity(symbols + 1);
        cells.push(Cell { pair: NO_PAIR, link: 0 });
        let merger = Merger {
            cells,
            weights: Vec::new(),
            pairs: Vec::new(),
            places: Vec::new(),
            queue: BinaryHeap::new(),
            lengths: vec![1; tokens],
            latest: vec![[NO_PAIR; 2]; tokens],
            touched: Vec::new(),
            bar: u64::MAX,
            ties,
            min_count: min_count.max(1),
        };
        Self { merger, pair_numbers: HashMap::default(), weight_numbers: HashMap::default() }
    }

    pub fn add_word(&mut self, mut symbols: impl Iterator<Item = TokenId>, count: u64) {
        let Merger { cells, weights, pairs, .. } = &mut self.merger;
        let Some(mut left) = symbols.next() else { return };
        let link = *self.weight_numbers.entry(count).or_insert_with(|| {
            weights.push(count);
            weights.len() as u32 - 1
        });
        for right in symbols {
            let pair = *self
                .pair_numbers
                .entry(packed([left, right]))
                .or_insert_with(|| create(pairs, [left, right]));
            pairs[pair as usize].count += count;
            pairs[pair as usize].end += 1;
            cells.push(Cell { pair, link });
            left = right;
        }
        cells.push(Cell { pair: NO_PAIR, link });
    }

    pub fn build(self) -> Merger {
        let mut merger = self.merger;
        merger.enlist(0, 0..merger.cells.len() as u32);
        merger
    }
}

fn packed([left, right]: [TokenId; 2]) -> u64 {
    u64::from(left) << 32 | u64::from(right)
}

/// Until the pair is enlisted, its `end` counts its places.
fn create(pairs: &mut Vec<Pair>, tokens: [TokenId; 2]) -> u32 {
    pairs.push(Pair { tokens, count: 0, start: 0, end: 0 });
    pairs.len() as u32 - 1
}

impl Merger {
    /// Lists and queues the pairs from number `first` on, which stand only at these places.
    fn enlist(&mut self, first: usize, places: impl Iterator<Item = u32>) {
        let mut listed = self.places.len() as u32;
        for pair in &mut self.pairs[first..] {
            let room = if pair.count >= self.min_count { pair.end } else { 0 };
            (pair.start, pair.end) = (listed, listed);
            listed += room;
        }
        self.places.resize(listed as usize, 0);
        for place in places {
            if let Some(pair) = self.pairs.get_mut(self.cells[place as usize].pair as usize)
                && pair.count >= self.min_count
            {
                self.places[pair.end as usize] = place;
                pair.end += 1;
            }
        }
        self.enqueue(first);
    }

    fn enqueue(&mut self, first: usize) {
        for number in first..self.pairs.len() {
            let candidate = self.candidate(number as u32);
            self.queue.extend(candidate);
        }
    }

    /// How a pair ranks now, unless it is below the bar.
    fn candidate(&mut self, number: u32) -> Option<Candidate> {
        let pair = Some(&mut self.pairs[number as usize]).filter(|pair| pair.count >= self.bar)?;
        let tie = match self.ties {
            Ties::Smallest => packed(pair.tokens),
            Ties::FirstSeen => {
                while self.cells[self.places[pair.start as usize] as usize].pair != number {
                    pair.start += 1;
                }
                self.places[pair.start as usize].into()
            }
        };
        Some(Candidate { count: pair.count, tie: Reverse(tie), pair: number })
    }

    fn merge(&mut self, number: u32) {
        let Pair { tokens, start, end, .. } = self.pairs[number as usize];
        let [left_cells, right_cells] = tokens.map(|token| self.lengths[token as usize]);
        let (token, first_new) = (self.lengths.len() as TokenId, self.pairs.len());
        self.lengths.push(left_cells + right_cells);
        self.latest.push([NO_PAIR; 2]);
        for index in start..end {
            if (index - start).is_multiple_of(WARMED_PLACES) {
                self.warm(index..end.min(index + WARMED_PLACES), left_cells);
            }
            let place = self.places[index as usize];
            let Cell { pair, link } = self.cells[place as usize];
            if pair != number {
                continue;
            }
            let weight = self.weights[link as usize];
            let before = self.token_before(place);
            let (on_the_left, second) = (self.cells[before as usize].pair, (place + left_cells) as usize);
            if on_the_left != NO_PAIR {
                let [neighbour, _] = self.leave(on_the_left, weight);
                self.enter(before, [neighbour, token], 0, weight);
            }
            match self.cells[second].pair {
                NO_PAIR => self.cells[place as usize].pair = NO_PAIR,
                on_the_right => {
                    let [_, neighbour] = self.leave(on_the_right, weight);
                    self.enter(place, [token, neighbour], 1, weight);
                }
            }
            self.cells[second].pair = INSIDE;
            self.cells[second + right_cells as usize - 1] = Cell { pair: INSIDE, link: place };
        }
        self.pairs[number as usize].count = 0;
        let mut touched = std::mem::take(&mut self.touched);
        // Between two merged neighbours, a place is given a pair twice.
        touched.dedup();
        self.enlist(first_new, touched.drain(..));
        self.touched = touched;
    }

    /// Reads what merging at these places of the list will need. With no branch on what it finds, the
    /// cache misses overlap, where the merge itself would wait for each in turn.
    fn warm(&self, listed: Range<u32>, left_cells: u32) {
        let places = &self.places[listed.start as usize..listed.end as usize];
        let neighbours = |&place: &u32| {
            let before = self.token_before(place);
            [before, place + left_cells].map(|at| self.cells[at as usize].pair)
        };
        let last = self.pairs.len() - 1;
        black_box(places.iter().fold(0, |seen, &place| seen | self.cells[place as usize].pair));
        let pairs = places.iter().flat_map(neighbours).map(|pair| &self.pairs[last.min(pair as usize)]);
        black_box(pairs.fold(0, |seen, pair| seen | pair.count));
    }

    #[inline(always)]
    fn token_before(&self, place: u32) -> u32 {
        let Cell { pair, link } = self.cells[place as usize - 1];
        // Only a stale place can lie inside a token, where the link is anything.
        select_unpredictable(pair == INSIDE && link < place, link, place - 1)
    }

    #[inline(always)]
    fn leave(&mut self, number: u32, weight: u64) -> [TokenId; 2] {
        let pair = &mut self.pairs[number as usize];
        pair.count -= weight;
        pair.tokens
    }

    /// Puts a pair at `place`. Its token on `side` is the neighbour, and the other is the new one.
    #[inline(always)]
    fn enter(&mut self, place: u32, tokens: [TokenId; 2], side: usize, weight: u64) {
        let latest = &mut self.latest[tokens[side] as usize][side];
        if self.pairs.get(*latest as usize).is_none_or(|pair| pair.tokens != tokens) {
            *latest = create(&mut self.pairs, tokens);
        }
        let pair = &mut self.pairs[*latest as usize];
        pair.count += weight;
        pair.end += 1;
        self.cells[place as usize].pair = *latest;
        self.touched.push(place);
    }

    /// Whether any word still has two tokens.
    pub fn has_pairs(&self) -> bool {
        self.pairs.iter().any(|pair| pair.count > 0)
    }
}

impl Iterator for Merger {
    type Item = ([TokenId; 2], u64);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(queued) = self.queue.pop() else {
                let highest = self.pairs.iter().map(|pair| pair.count).max();
                self.bar = (highest.filter(|&count| count >= self.min_count)? / 3).max(self.min_count);
                self.enqueue(0);
                continue;
            };
            match self.candidate(queued.pair) {
                Some(now) if now == queued => {
                    self.merge(now.pair);
                    return Some((self.pairs[now.pair as usize].tokens, now.count));
                }
                now => self.queue.extend(now),
            }
        }
    }
}
