//! The order for data that is costly to reach, in which a rank needs few shards at a time.
//!
//! The shards are shuffled, and so are the rows of each. That sequence is cut into lanes of equal length, and positions
//! go round the lanes. A lane has a window of shards, which moves on by one shard at a time. At each stop it gives, in
//! a shuffled order, an equal part of every shard in the window.
//!
//! Saved states rest on this order, so it may never change.

use std::ops::Range;

use tokenloom_base::{Result, ensure};

use crate::permute::{self, Feistel, mix};

/// The settings of the chunked order.
#[derive(Clone, Copy)]
pub(crate) struct Chunking {
    pub lanes: u64,
    /// In shards.
    pub window: u64,
}

impl Chunking {
    pub const DEFAULT: Self = Self { lanes: 8, window: 4 };
    pub const MAX_LANES: u64 = 1 << 16;
    const MAX_WINDOW: u64 = 256;

    pub fn check(self) -> Result<()> {
        for (name, value, most) in
            [("lanes", self.lanes, Self::MAX_LANES), ("shuffle_window", self.window, Self::MAX_WINDOW)]
        {
            ensure!((1..=most).contains(&value), Settings, "{name} is {value}, and must be from 1 to {most}");
        }
        Ok(())
    }
}

/// One epoch in that order.
pub(crate) struct Chunked {
    lanes: Vec<Lane>,
    /// The order of each shard's rows.
    within: Vec<Feistel>,
}

struct Lane {
    key: u64,
    /// Each of its shards, with the places in that shard's order that are this lane's.
    shards: Vec<(usize, Range<u64>)>,
    window: usize,
    /// The lane's rows before each stop of the window, and then all of them.
    starts: Vec<u64>,
}

/// One stop of a lane's window.
pub(crate) struct Window {
    /// The lane's positions that lie in this range are served from it.
    pub positions: Range<u64>,
    pub shards: Vec<usize>,
    /// Some of the shards that enter it next, in order.
    pub next: Vec<usize>,
}

impl Chunked {
    /// `rows` has the number of rows in each shard.
    pub fn new(rows: &[u64], Chunking { lanes, window }: Chunking, key: u64) -> Self {
        let [shards_key, rows_key, lanes_key] = [0, 1, 2].map(|purpose| mix(key, purpose));
        let mut order: Vec<_> = (0..rows.len()).filter(|&shard| rows[shard] > 0).collect();
        permute::shuffle(&mut order, shards_key);
        let (total, mut next, mut taken) = (rows.iter().sum::<u64>(), 0, 0);
        let lane = |lane: u64| {
            let (mut shards, mut left) = (Vec::new(), (total - lane).div_ceil(lanes));
            while left > 0 {
                let shard = order[next];
                let count = left.min(rows[shard] - taken);
                shards.push((shard, taken..taken + count));
                left -= count;
                (next, taken) =
                    if taken + count == rows[shard] { (next + 1, 0) } else { (next, taken + count) };
            }
            Lane::new(shards, window as usize, mix(lanes_key, lane))
        };
        Self {
            lanes: (0..lanes.min(total)).map(lane).collect(),
            within: (0..).zip(rows).map(|(shard, &rows)| Feistel::new(rows, mix(rows_key, shard))).collect(),
        }
    }

    /// The lane of `position`, the stop that serves it, and its number among that stop's rows.
    #[inline]
    fn find(&self, position: u64) -> (&Lane, usize, u64) {
        let count = self.lanes.len() as u64;
        let (lane, round) = (&self.lanes[(position % count) as usize], position / count);
        let stop = lane.starts.partition_point(|&start| start <= round) - 1;
        (lane, stop, round - lane.starts[stop])
    }

    /// The shard that has the row at `position`, and the row's number there.
    pub fn get(&self, position: u64) -> (usize, u64) {
        let (lane, stop, number) = self.find(position);
        let size = lane.starts[stop + 1] - lane.starts[stop];
        let mut number = Feistel::new(size, mix(lane.key, stop as u64)).get(number);
        for (shard, places) in lane.parts(stop) {
            match number.checked_sub(places.end - places.start) {
                Some(later) => number = later,
                None => return (shard, self.within[shard].get(places.start + number)),
            }
        }
        unreachable!("a stop's parts add up to its size")
    }

    /// The window that serves `position`, with up to `ahead` of the shards that follow.
    pub fn window(&self, position: u64, ahead: usize) -> Window {
        let ((lane, stop, _), count) = (self.find(position), self.lanes.len() as u64);
        let mut shards = lane.shards[stop..].iter().map(|(shard, _)| *shard);
        Window {
            positions: lane.starts[stop] * count..lane.starts[stop + 1] * count,
            shards: shards.by_ref().take(lane.window).collect(),
            next: shards.take(ahead).collect(),
        }
    }
}

impl Lane {
    fn new(shards: Vec<(usize, Range<u64>)>, window: usize, key: u64) -> Self {
        let mut lane = Self { key, window: window.min(shards.len()), shards, starts: vec![0] };
        for stop in 0..=lane.shards.len() - lane.window {
            let size: u64 = lane.parts(stop).map(|(_, places)| places.end - places.start).sum();
            lane.starts.push(lane.starts[stop] + size);
        }
        lane
    }

    /// What each shard in the window gives at `stop`. Near the lane's ends a shard is there for fewer stops.
    #[inline]
    fn parts(&self, stop: usize) -> impl Iterator<Item = (usize, Range<u64>)> {
        (stop..stop + self.window).map(move |index| {
            let (shard, places) = &self.shards[index];
            let (first, last) =
                (index.saturating_sub(self.window - 1), index.min(self.shards.len() - self.window));
            let (rows, stops) = (places.end - places.start, (last - first + 1) as u64);
            let before = |stop: usize| places.start + rows.saturating_mul((stop - first) as u64) / stops;
            (*shard, before(stop)..before(stop + 1))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::{Chunked, Chunking};

    #[test]
    fn every_row_comes_once_and_from_its_window() {
        let mut rng = fastrand::Rng::with_seed(3);
        for key in 0..300 {
            let most = [2, 9, 60][rng.usize(..3)];
            let rows: Vec<_> = (0..rng.usize(1..30)).map(|_| rng.u64(..most)).collect();
            let chunking = Chunking { lanes: rng.u64(1..10), window: rng.u64(1..6) };
            let (order, mut seen) = (Chunked::new(&rows, chunking, key), HashSet::new());
            for position in 0..rows.iter().sum() {
                let ((shard, row), window) = (order.get(position), order.window(position, 2));
                assert!(row < rows[shard] && seen.insert((shard, row)));
                assert!(window.positions.contains(&position) && window.shards.contains(&shard));
                assert!(window.shards.len() as u64 <= chunking.window);
            }
        }
    }
}
