//! A mixture whose weights and sources change. Each source counts on from the row that it had reached.
//!
//! In the chunked order every lane is a mixture by itself, and takes only that lane's rows of each source. So a rank
//! keeps to its own shards. Any other order has one lane.

use serde::{Deserialize, Serialize};

use super::interleave::Interleave;
use crate::permute::draw_below;

/// Keys the places at which lanes enter the pattern of sources. It and their bound may never change.
const STAGGER: (u64, u64) = (0x6C61_6E65, 1 << 20);

/// The weights that a job gives its sources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mixing {
    /// For each of the job's sources, its number among all that the run has had.
    pub sources: Vec<usize>,
    /// From each of these positions on, the sources' quotas. The first is 0.
    pub quotas: Vec<(u64, Vec<u64>)>,
}

/// The positions from `from` on, up to the next period.
struct Period {
    from: u64,
    sources: Vec<usize>,
    interleave: Interleave,
    lanes: Vec<Lane>,
}

/// One lane in one period.
struct Lane {
    /// Its positions before the period.
    before: u64,
    /// Where it enters the pattern of sources, so that lanes do not all take the same source at once.
    entry: u64,
    /// The rows that each of the run's sources has given it before, less those of the pattern before `entry`.
    taken: Vec<u64>,
}

pub(crate) struct Timeline {
    periods: Vec<Period>,
    lanes: u64,
}

impl Timeline {
    /// Of `count` sources, mixed anew from each of these positions. None unless the first is 0 and all fit together.
    pub fn new<'a>(
        count: usize,
        lanes: u64,
        changes: impl IntoIterator<Item = (u64, &'a Mixing)>,
    ) -> Option<Self> {
        let mut timeline = Self { periods: Vec::new(), lanes };
        for (start, Mixing { sources, quotas }) in changes {
            for (from, quotas) in quotas {
                let (from, interleave) = (start.max(*from), Interleave::new(quotas)?);
                timeline.periods.retain(|period| period.from < from);
                let is_fit = quotas.len() == sources.len() && sources.iter().all(|&source| source < count);
                if !is_fit || from > 0 && timeline.periods.is_empty() {
                    return None;
                }
                let lane = |lane: u64| {
                    let entry = if lane == 0 { 0 } else { draw_below(STAGGER.0, lane, STAGGER.1) };
                    let mut taken = if from == 0 { vec![0; count] } else { timeline.taken_by(lane, from) };
                    for (index, &source) in sources.iter().enumerate() {
                        taken[source] = taken[source].wrapping_sub(interleave.count(index, entry));
                    }
                    Lane { before: timeline.rounds(lane, from), entry, taken }
                };
                let lanes = (0..lanes).map(lane).collect();
                timeline.periods.push(Period { from, sources: sources.clone(), interleave, lanes });
            }
        }
        (!timeline.periods.is_empty()).then_some(timeline)
    }

    #[inline]
    fn period(&self, position: u64) -> &Period {
        &self.periods[self.periods.partition_point(|period| period.from <= position) - 1]
    }

    /// How many of the first `positions` are `lane`'s.
    fn rounds(&self, lane: u64, positions: u64) -> u64 {
        positions.saturating_sub(lane).div_ceil(self.lanes)
    }

    /// The source at `position`, and the number of its row, counted over all of its epochs.
    #[inline]
    pub fn locate(&self, position: u64) -> (usize, u64) {
        let (period, lane) = (self.period(position), position % self.lanes);
        let Lane { before, entry, taken } = &period.lanes[lane as usize];
        let (index, count) = period.interleave.locate(position / self.lanes - before + entry);
        let source = period.sources[index];
        (source, taken[source].wrapping_add(count) * self.lanes + lane)
    }

    /// How many of `lane`'s among the first `positions` are each source's.
    fn taken_by(&self, lane: u64, positions: u64) -> Vec<u64> {
        let Period { sources, interleave, lanes, .. } = self.period(positions);
        let Lane { before, entry, taken } = &lanes[lane as usize];
        let (mut taken, end) =
            (taken.clone(), (self.rounds(lane, positions) - before).saturating_add(*entry));
        for (index, &source) in sources.iter().enumerate() {
            taken[source] = taken[source].wrapping_add(interleave.count(index, end));
        }
        taken
    }

    /// How many of the first `positions` are each source's.
    pub fn taken(&self, positions: u64) -> Vec<u64> {
        let mut taken = self.taken_by(0, positions);
        for lane in 1..self.lanes {
            taken.iter_mut().zip(self.taken_by(lane, positions)).for_each(|(sum, own)| *sum += own);
        }
        taken
    }

    /// The share of rows that `source` is to have at `position`.
    pub fn share(&self, source: usize, position: u64) -> f64 {
        let Period { sources, interleave, .. } = self.period(position);
        sources.iter().position(|&own| own == source).map_or(0.0, |index| interleave.share(index))
    }
}
