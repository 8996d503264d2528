//! Byte-pair merging of one word: always the lowest-ranked pair, and the leftmost of equals.

use std::{cmp::Reverse, collections::BinaryHeap, hint::select_unpredictable};

use super::tables::{NO_MERGE, NO_PAIR, Tables, pair_key};

/// The most words that [`Lanes`] takes, and the longest.
pub const LANES: usize = 16;
pub const LANE_BYTES: usize = 32;

const PLACE_BITS: u32 = 6;
const SPENT: u32 = NO_MERGE << PLACE_BITS;

/// Appends the symbols of `word`, which is not empty, to `symbols`.
#[inline(always)]
pub fn merge(tables: &Tables, word: &[u8], symbols: &mut Vec<u32>) {
    if word.len() > 64 {
        return by_heap(tables, word, symbols);
    }
    let mut scan = Scan::<64>::EMPTY;
    scan.start(tables, word);
    while scan.merge_best(tables) {
        scan.look_up(tables);
    }
    symbols.extend(scan.symbols());
}

/// Short words, merged side by side.
///
/// A merge mostly waits for its look-ups to come from memory. Taking turns, the words wait together.
pub struct Lanes([Scan<LANE_BYTES>; LANES]);

impl Default for Lanes {
    fn default() -> Self {
        Self([Scan::EMPTY; LANES])
    }
}

impl Lanes {
    /// Merges `words`, one in each lane.
    #[inline(always)]
    pub fn merge<'a>(&mut self, tables: &Tables, words: impl Iterator<Item = &'a [u8]>) {
        let (Self(lanes), mut busy) = (self, 0);
        for (lane, word) in lanes.iter_mut().zip(words) {
            lane.start(tables, word);
            busy = busy << 1 | 1;
        }
        while busy != 0 {
            for index in set_bits(busy) {
                busy ^= u64::from(!lanes[index % LANES].merge_best(tables)) << index;
            }
            for index in set_bits(busy) {
                lanes[index % LANES].look_up(tables);
            }
        }
    }

    /// The symbols of the word in a lane.
    #[inline(always)]
    pub fn symbols(&self, lane: usize) -> impl Iterator<Item = u32> {
        self.0[lane].symbols()
    }
}

#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    (0..bits.count_ones()).map(move |_| {
        let place = bits.trailing_zeros() as usize;
        bits &= bits.wrapping_sub(1);
        place
    })
}

/// A word of up to `N` bytes, part merged. Each round is one vector minimum over keys of (rank, place).
struct Scan<const N: usize> {
    tokens: [u32; N],
    keys: [u32; N],
    /// Bit i is set while a token starts at byte i.
    starts: u64,
    /// The two pairs that the last merge made, each with its place.
    unranked: [(u64, usize); 2],
}

impl<const N: usize> Scan<N> {
    const EMPTY: Self = Self { tokens: [0; N], keys: [SPENT; N], starts: 0, unranked: [(0, 0); 2] };

    #[inline(always)]
    fn start(&mut self, tables: &Tables, word: &[u8]) {
        self.keys = [SPENT; N];
        self.tokens[0] = word[0].into();
        for (place, pair) in word.windows(2).enumerate() {
            self.tokens[(place + 1) % N] = pair[1].into();
            self.keys[place % N] = tables.merged_bytes(pair[0], pair[1]) << PLACE_BITS | place as u32;
        }
        self.starts = u64::MAX >> (64 - word.len());
    }

    /// Makes the best merge, if there is one, and asks for the memory that `look_up` will read.
    #[inline(always)]
    fn merge_best(&mut self, tables: &Tables) -> bool {
        let best = self.keys.iter().fold(SPENT, |best, &key| best.min(key));
        if best >= SPENT {
            return false;
        }
        let (merged, left) = (best >> PLACE_BITS, best as usize % N);
        let later = self.starts & (!1 << left);
        let right = later.trailing_zeros() as usize % N;
        self.starts &= !(1 << right);
        self.tokens[left] = merged;
        self.keys[right] = SPENT;
        // A neighbour that is missing is one that merges with nothing, so that no branch is needed.
        let (earlier, later) = (self.starts & !(u64::MAX << left), later & (later - 1));
        let (before, after) = ((earlier | 1).ilog2() as usize % N, later.trailing_zeros() as usize % N);
        self.unranked = [
            (select_unpredictable(earlier == 0, NO_PAIR, pair_key(self.tokens[before], merged)), before),
            (select_unpredictable(later == 0, NO_PAIR, pair_key(merged, self.tokens[after])), left),
        ];
        self.unranked.iter().for_each(|&(pair, _)| tables.prefetch(pair));
        true
    }

    #[inline(always)]
    fn look_up(&mut self, tables: &Tables) {
        for (pair, place) in self.unranked {
            self.keys[place % N] = tables.merged(pair) << PLACE_BITS | place as u32;
        }
    }

    #[inline(always)]
    fn symbols(&self) -> impl Iterator<Item = u32> {
        set_bits(self.starts).map(|place| self.tokens[place % N])
    }
}

/// For words of any length, in O(n log n): a linked list, and a heap whose stale entries are skipped.
#[inline(never)]
fn by_heap(tables: &Tables, word: &[u8], symbols: &mut Vec<u32>) {
    const PLACE_BITS: u32 = 40;
    const ABSORBED: u32 = u32::MAX;
    let entry = |merged: u32, place: usize| {
        (merged != NO_MERGE).then_some(Reverse(u64::from(merged) << PLACE_BITS | place as u64))
    };

    let mut tokens: Vec<u32> = word.iter().map(|&byte| byte.into()).collect();
    // A token's length in bytes, kept at its first and its last byte: the list's links both ways.
    let mut lengths = vec![1_u32; word.len()];
    let pairs = word.windows(2).enumerate();
    let mut heap: BinaryHeap<_> =
        pairs.filter_map(|(place, pair)| entry(tables.merged_bytes(pair[0], pair[1]), place)).collect();
    while let Some(Reverse(best)) = heap.pop() {
        let (merged, left) = ((best >> PLACE_BITS) as u32, (best & ((1 << PLACE_BITS) - 1)) as usize);
        let right = left + lengths[left] as usize;
        if tokens[left] == ABSORBED
            || right >= word.len()
            || tables.merged(pair_key(tokens[left], tokens[right])) != merged
        {
            continue;
        }
        let end = right + lengths[right] as usize;
        (tokens[left], tokens[right]) = (merged, ABSORBED);
        (lengths[left], lengths[end - 1]) = ((end - left) as u32, (end - left) as u32);
        if end < word.len() {
            heap.extend(entry(tables.merged(pair_key(merged, tokens[end])), left));
        }
        if left > 0 {
            let before = left - lengths[left - 1] as usize;
            heap.extend(entry(tables.merged(pair_key(tokens[before], merged)), before));
        }
    }
    symbols.extend(tokens.into_iter().filter(|&token| token != ABSORBED));
}
