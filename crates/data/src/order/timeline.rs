//! A mixture whose weights and sources change. Each source counts on from the row that it had reached.

use serde::{Deserialize, Serialize};

use super::interleave::Interleave;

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
    /// The rows that each of the run's sources has given before.
    taken: Vec<u64>,
}

pub(crate) struct Timeline(Vec<Period>);

impl Timeline {
    /// Of `count` sources, mixed anew from each of these positions. None unless the first is 0 and all fit together.
    pub fn new<'a>(count: usize, changes: impl IntoIterator<Item = (u64, &'a Mixing)>) -> Option<Self> {
        let mut timeline = Self(Vec::new());
        for (start, Mixing { sources, quotas }) in changes {
            for (from, quotas) in quotas {
                let from = start.max(*from);
                timeline.0.retain(|period| period.from < from);
                let taken = if from == 0 {
                    vec![0; count]
                } else {
                    timeline.0.first().map(|_| timeline.taken(from))?
                };
                if quotas.len() != sources.len() || sources.iter().any(|&source| source >= count) {
                    return None;
                }
                timeline.0.push(Period {
                    from,
                    sources: sources.clone(),
                    interleave: Interleave::new(quotas)?,
                    taken,
                });
            }
        }
        (!timeline.0.is_empty()).then_some(timeline)
    }

    #[inline]
    fn period(&self, position: u64) -> &Period {
        &self.0[self.0.partition_point(|period| period.from <= position) - 1]
    }

    /// The source at `position`, and how many rows it has given before.
    #[inline]
    pub fn locate(&self, position: u64) -> (usize, u64) {
        let period = self.period(position);
        let (index, count) = period.interleave.locate(position - period.from);
        (period.sources[index], period.taken[period.sources[index]] + count)
    }

    /// How many of the first `positions` are each source's.
    pub fn taken(&self, positions: u64) -> Vec<u64> {
        let Period { from, sources, interleave, taken } = self.period(positions);
        let mut taken = taken.clone();
        for (index, &source) in sources.iter().enumerate() {
            taken[source] += interleave.count(index, positions - from);
        }
        taken
    }

    /// The share of rows that `source` is to have at `position`.
    pub fn share(&self, source: usize, position: u64) -> f64 {
        let Period { sources, interleave, .. } = self.period(position);
        sources.iter().position(|&own| own == source).map_or(0.0, |index| interleave.share(index))
    }
}
