//! Tells the cache which shards of remote stores a pass reads now, and which it will read next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokenloom_base::Result;

use super::source::{DocumentOrder, Source};
use super::sources::{Held, SourceRow, Sources};
use super::step::{LoaderSpec, Run, Step};
use crate::order::{Chunking, Window};
use crate::rows::LayoutKind;
use crate::store::{Claim, Need, Prefetcher, ShardRange};

/// A rank fetches about this many shards before they are needed, as far as the cache has room.
const SHARDS_AHEAD: usize = 8;

/// How a source goes through its shards.
enum Access {
    Chunked(Chunking),
    InOrder(Vec<ShardRange>),
    /// Any row may be in any of so many.
    Anywhere(usize),
}

struct Remote {
    access: Access,
    /// The shards that each of this rank's lanes fetches before they enter its window.
    ahead: usize,
    /// By lane, each with the key of its epoch.
    windows: BTreeMap<u64, (u64, Window)>,
    prefetcher: Prefetcher,
    has_moved: bool,
}

pub(super) struct ReadAhead {
    /// One for each source that is remote.
    remotes: Vec<Option<Remote>>,
    held: Vec<Held>,
    /// Windows that have moved on while a worker may still read them: the run after which none does, their source, and
    /// their shards.
    leaving: VecDeque<(usize, usize, Vec<usize>)>,
    runs: usize,
    runs_in_flight: usize,
    epoch: u64,
    end_epoch: u64,
}

impl ReadAhead {
    /// Refuses a cache that is too small for this pass, beside the others that use it.
    pub fn new(sources: &Sources, spec: &LoaderSpec, runs_in_flight: usize, end_epoch: u64) -> Result<Self> {
        let remote = |source: &Arc<Source>| {
            source.store.is_remote().then(|| Remote::new(source, spec, runs_in_flight)).transpose()
        };
        let (remotes, held) = (sources.all.iter().map(remote), vec![Held::default(); sources.all.len()]);
        let (remotes, leaving) = (remotes.collect::<Result<Vec<_>>>()?, VecDeque::new());
        // Only now has every source made its claim, so that an error gives the size that all of them need.
        remotes.iter().flatten().try_for_each(|remote| remote.prefetcher.check_room(remote.advice()))?;
        Ok(Self { remotes, held, leaving, runs: 0, runs_in_flight, epoch: 0, end_epoch })
    }

    /// Hears of each run before a worker makes it.
    pub fn follow(&mut self, run: &Run) -> Result<()> {
        self.runs += 1;
        for step in &run.steps {
            // After a resume, a rank's lanes may be others in the next epoch.
            if std::mem::replace(&mut self.epoch, step.epoch) != step.epoch {
                for source in 0..self.remotes.len() {
                    let windows =
                        self.remotes[source].as_mut().map(|remote| std::mem::take(&mut remote.windows));
                    windows.into_iter().flatten().for_each(|(_, (_, window))| self.leave(source, window));
                }
            }
            let positions = step.rows.of_rank(run.spec.rank, run.sources.ranks_take_turns());
            for (position, _) in positions.filter(|(position, _)| *position < run.sources.end()) {
                self.follow_row(&run.sources, step, position)?;
            }
        }
        while let Some((_, source, _)) = self.leaving.pop_front_if(|(last, ..)| *last < self.runs) {
            self.remotes[source].iter_mut().for_each(|remote| remote.has_moved = true);
        }
        for (index, (remote, source)) in self.remotes.iter_mut().zip(&run.sources.all).enumerate() {
            let Some(remote) = remote.as_mut().filter(|remote| remote.has_moved) else { continue };
            let leaving = self.leaving.iter().filter(|own| own.1 == index).flat_map(|own| &own.2);
            let windows = || remote.windows.values().map(|(_, window)| window);
            let now = windows().flat_map(|window| &window.shards).chain(leaving).map(|&shard| (shard, 0));
            let next = windows().flat_map(|window| window.next.iter().copied().zip(1..));
            let reads_index = source.reads_index() || !run.spec.transforms.is_empty();
            let needs = &[Need::Ids, Need::Index][..1 + usize::from(reads_index)];
            remote.prefetcher.want(source.store.remote_files(now.chain(next), needs)?)?;
            remote.has_moved = false;
        }
        Ok(())
    }

    fn follow_row(&mut self, sources: &Sources, step: &Step, position: u64) -> Result<()> {
        let Some(row @ (index, key, within)) = sources.locate(step.key, position, &mut self.held)? else {
            return Ok(());
        };
        let (Some(remote), source) = (&self.remotes[index], &sources.all[index]) else { return Ok(()) };
        let (lane, ahead) = (position % remote.lanes(), remote.ahead);
        let serves = |(own, window): &(u64, Window)| *own == key && window.positions.contains(&within);
        if remote.windows.get(&lane).is_some_and(serves) {
            return Ok(());
        }
        let mut window = remote.window(source, key, within)?;
        if window.next.len() < ahead
            && let Some((_, key, first)) = self.next_epoch(sources, step, position, row)?
            && let Some(following) = source.window(key, first, 0)?
        {
            window.next.extend(following.shards);
        }
        let remote = self.remotes[index].as_mut().expect("it was a moment ago");
        remote.has_moved = true;
        if let Some((_, before)) = remote.windows.insert(lane, (key, window)) {
            self.leave(index, before);
        }
        Ok(())
    }

    /// In the chunked order: the first row that the lane of `position` has in its source's next epoch, if that is served.
    fn next_epoch(
        &mut self,
        sources: &Sources,
        step: &Step,
        position: u64,
        (index, _, within): SourceRow,
    ) -> Result<Option<SourceRow>> {
        let Source { shuffling, units, .. } = &*sources.all[index];
        let Some(Chunking { lanes, .. }) = shuffling.chunked() else { return Ok(None) };
        if sources.mixture.is_some() {
            let ahead = (units - within).next_multiple_of(lanes);
            return sources.locate_ahead(step.key, position, ahead, &mut self.held);
        }
        let mut keys =
            (step.epoch + 1 < self.end_epoch).then(|| shuffling.keys(step.epoch + 1)).transpose()?;
        Ok(keys.as_mut().and_then(Iterator::next).map(|key| (index, key, within % lanes)))
    }

    fn leave(&mut self, source: usize, window: Window) {
        self.leaving.push_back((self.runs + self.runs_in_flight, source, window.shards));
    }
}

impl Remote {
    fn new(source: &Source, spec: &LoaderSpec, runs_in_flight: usize) -> Result<Self> {
        let Source { layout, shuffling, store, .. } = source;
        let (mut sizes, world_size) = (store.remote_bytes(), spec.schedule.world_size);
        let is_in_order = shuffling.rows.is_none()
            && !source.is_sampled()
            && shuffling.documents == DocumentOrder::Stored
            && layout.kind != LayoutKind::Random
            && !layout.fits_whole()
            && layout.max_tokens.is_none();
        // The shards in a lane's window, and this rank's lanes.
        let (access, window, lanes): (_, _, Vec<_>) = match shuffling.chunked() {
            Some(chunking @ Chunking { lanes, window }) => {
                // The parts of a row that a phase has cut go to different ranks.
                let cuts_rows =
                    spec.schedule.shapes.iter().any(|shape| shape.length < spec.schedule.row_slots);
                let divides = |&step: &u64| lanes.is_multiple_of(step) && world_size.is_multiple_of(step);
                let step = (1..=lanes).rfind(divides).filter(|_| !cuts_rows).unwrap_or(1);
                let own = (spec.rank % step..lanes).step_by(step as usize).collect();
                (Access::Chunked(chunking), window as usize, own)
            }
            None if is_in_order => (Access::InOrder(source.kept.shard_ranges()), 2, vec![0]),
            None => (Access::Anywhere(sizes.len()), sizes.len(), vec![0]),
        };
        // Windows move on while workers still make earlier batches, by one shard unless those are small.
        let in_flight = spec.batch_slots.saturating_mul((runs_in_flight * spec.run_steps()) as u64);
        let shard_slots = source.units.saturating_mul(layout.unit_slots()).div_ceil(sizes.len() as u64);
        let shards = window + in_flight.div_ceil(shard_slots.saturating_mul(lanes.len() as u64)) as usize;
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let ahead = SHARDS_AHEAD.div_ceil(lanes.len()).max(2);
        let claim = Claim {
            order: format!("{:016x}-{}-{shards}", store.digest(), shuffling.seed),
            lanes,
            lane_bytes: sizes.iter().take(shards).sum(),
            store_bytes: sizes.iter().sum(),
        };
        let prefetcher = store.prefetcher(claim)?.expect("the store is remote");
        Ok(Self { access, ahead, windows: BTreeMap::new(), prefetcher, has_moved: false })
    }

    fn advice(&self) -> &'static str {
        match self.access {
            Access::Chunked(_) => "lower --shuffle-window or --lanes, or prepare with a smaller --shard-size",
            Access::InOrder(_) => "prepare with a smaller --shard-size",
            Access::Anywhere(_) => "shuffle with --order chunked, which needs few shards at a time",
        }
    }

    fn lanes(&self) -> u64 {
        if let Access::Chunked(chunking) = self.access { chunking.lanes } else { 1 }
    }

    fn window(&self, source: &Source, key: u64, position: u64) -> Result<Window> {
        Ok(match &self.access {
            Access::Chunked(_) => source.window(key, position, self.ahead)?.expect("its order is chunked"),
            Access::Anywhere(shards) => {
                Window { positions: 0..u64::MAX, shards: (0..*shards).collect(), next: Vec::new() }
            }
            // Rows are taken to be spread evenly over the tokens. Where they are not, a shard is fetched as it is read.
            Access::InOrder(ranges) => {
                let rows_before = |token: u64| {
                    (u128::from(token) * u128::from(source.units) / u128::from(source.kept.token_count()))
                        as u64
                };
                let shard = ranges.partition_point(|range| rows_before(range.tokens.end) <= position);
                let (tokens, mut later) = (&ranges[shard].tokens, shard..ranges.len());
                Window {
                    positions: rows_before(tokens.start)..rows_before(tokens.end),
                    shards: later.by_ref().take(2).collect(),
                    next: later.take(self.ahead).collect(),
                }
            }
        })
    }
}
