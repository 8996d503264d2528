//! The plans of a source's shards, of which only those in the lanes' windows are kept.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokenloom_base::Result;
use tokenloom_base::pipeline::lock;

use super::source::Planned;
use crate::order::Chunking;
use crate::store::ShardRange;

/// A plan, and the key of its documents' order.
type Keyed = (u64, Arc<Planned>);

pub(super) struct ByShard {
    ranges: Vec<ShardRange>,
    /// The units in each shard.
    pub units: Vec<u64>,
    plans: Vec<Mutex<Option<Keyed>>>,
    /// The shards that have a plan, the oldest first.
    kept: Mutex<VecDeque<usize>>,
    most_kept: usize,
}

impl ByShard {
    pub fn new(ranges: Vec<ShardRange>, units: Vec<u64>, Chunking { lanes, window }: Chunking) -> Self {
        let (plans, most_kept) = (units.iter().map(|_| Mutex::default()).collect(), lanes * (window + 2));
        Self { ranges, units, plans, kept: Mutex::default(), most_kept: most_kept as usize }
    }

    /// The plan of `shard` for this `key`, which `plan` makes if it is not at hand.
    pub fn planned(
        &self,
        shard: usize,
        key: u64,
        plan: impl FnOnce(&ShardRange) -> Result<Planned>,
    ) -> Result<Arc<Planned>> {
        if let Some((_, planned)) = lock(&self.plans[shard]).as_ref().filter(|(own, _)| *own == key) {
            return Ok(Arc::clone(planned));
        }
        // No lock is held meanwhile, since this may wait for a download.
        let planned = Arc::new(plan(&self.ranges[shard])?);
        let mut kept = lock(&self.kept);
        if lock(&self.plans[shard]).replace((key, Arc::clone(&planned))).is_none() {
            kept.push_back(shard);
        }
        if kept.len() > self.most_kept
            && let Some(oldest) = kept.pop_front()
        {
            *lock(&self.plans[oldest]) = None;
        }
        Ok(planned)
    }
}
