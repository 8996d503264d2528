//! The merges that wait in a long word: the lowest rank first, and the leftmost of equals.
//!
//! A long word has few ranks and many places. One heap of them all would visit memory at random, so each rank's places
//! are a list, which is sorted when its turn comes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

#[derive(Default)]
pub struct MergeQueue {
    /// The rank whose turn it is, and its places from the right.
    rank: Option<u32>,
    places: Vec<u32>,
    /// Those that came too late for their rank's list.
    late: BinaryHeap<Reverse<(u32, u32)>>,
    later: BTreeMap<u32, Vec<u32>>,
}

impl MergeQueue {
    pub fn push(&mut self, rank: u32, place: u32) {
        if Some(rank) <= self.rank {
            self.late.push(Reverse((rank, place)));
        } else {
            self.later.entry(rank).or_default().push(place);
        }
    }

    /// A rank and a place.
    pub fn pop(&mut self) -> Option<(u32, u32)> {
        if self.places.is_empty() && self.late.is_empty() {
            let (rank, places) = self.later.pop_first()?;
            (self.rank, self.places) = (Some(rank), places);
            self.places.sort_unstable_by_key(|&place| Reverse(place));
        }
        let listed = self.rank.zip(self.places.last().copied());
        match listed.filter(|&listed| self.late.peek().is_none_or(|late| listed <= late.0)) {
            Some(_) => self.rank.zip(self.places.pop()),
            None => self.late.pop().map(|late| late.0),
        }
    }
}
