//! One store under one layout: the unit at any position of any epoch.
//!
//! To shuffle documents in bounded memory, they are put into fixed seeded groups. A group has the
//! same number of units in every epoch, so a position names its group by arithmetic, and only that
//! group is planned. In the chunked order, each shard is planned by itself.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tokenloom_base::pipeline::lock;
use tokenloom_base::{Error, Result, ensure, error};

use super::by_shard::ByShard;
use super::{overlong, preference};
use crate::order::{Chunked, Chunking, Order, Sampler, Sampling, Shuffle, Window};
use crate::permute::{self, Feistel, mix};
use crate::rows::{Coverage, Documents, Layout, LayoutKind, Overlong, Plan, Rows};
use crate::store::{Column, Need, ShardRange, Span, Store};

/// A group is made of runs of this many documents, which keeps reading the index sequential.
const RUN_DOCUMENTS: u64 = 16;
const GROUP_RUNS: u64 = (1 << 18) / RUN_DOCUMENTS;
/// Workers run a little ahead of each other, and a tail goes back to the epoch's start.
const KEPT_STRETCHES: usize = 2;

/// Keeps the uses of one seed apart.
#[derive(Clone, Copy)]
enum Purpose {
    Grouping = 1,
    GroupOrder,
    Documents,
    Stirring,
}

fn key_for(purpose: Purpose, key: u64) -> u64 {
    mix(key, u64::MAX - purpose as u64)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DocumentOrder {
    Stored,
    ShuffledOnce,
    ShuffledEachEpoch,
}

#[derive(Clone, Copy)]
pub(super) struct Shuffling {
    pub seed: u64,
    pub rows: Option<Order>,
    pub documents: DocumentOrder,
    pub chunking: Chunking,
}

impl Shuffling {
    pub const NONE: Self =
        Self { seed: 0, rows: None, documents: DocumentOrder::Stored, chunking: Chunking::DEFAULT };
}

pub(super) struct Source {
    pub store: Store,
    /// The part of it that rows are cut from: all but the conversations that have no loss token left, and the pairs
    /// that are too long.
    pub kept: Store,
    pub layout: Layout,
    pub shuffling: Shuffling,
    arrangement: Arrangement,
    /// Those of an epoch.
    pub units: u64,
    pub coverage: Coverage,
    recent: Mutex<VecDeque<Arc<Stretch>>>,
}

enum Arrangement {
    Whole(Arc<Planned>),
    Sampled(Arc<Planned>, Box<Sampler>),
    /// The units in each group.
    Grouped(Vec<u64>),
    ByShard(ByShard),
}

/// A plan, and its documents unless they are the store's in their own order.
pub(super) struct Planned {
    plan: Plan,
    listed: Option<Vec<Span>>,
}

/// The positions of one epoch that are shuffled together.
pub(super) struct Stretch {
    key: u64,
    positions: Range<u64>,
    units: Units,
}

enum Units {
    OfOnePlan(Arc<Planned>, Shuffle),
    OfShards(Chunked),
}

impl Source {
    pub fn new(store: Store, layout: Layout, mut shuffling: Shuffling) -> Result<Self> {
        let layout = layout.settled(store.chat());
        layout.check()?;
        if layout.has_segments() {
            store.require_boundaries(&format!("the {} layout", layout.kind))?;
        }
        if layout.kind == LayoutKind::Random {
            shuffling.rows = None;
        }
        let _fetching = (layout.has_segments()
            || shuffling.documents != DocumentOrder::Stored
            || store.has_column(Column::Loss))
        .then(|| store.prefetch(&[Need::Index, Need::Loss]))
        .transpose()?;
        let (mut coverage, mut kept) = (Coverage::default(), store.clone());
        if layout.pairs {
            let (surveyed, dropped) = preference::survey(&store, &layout)?;
            (coverage, kept) = (surveyed, store.without(&dropped));
        } else if store.has_column(Column::Loss) {
            let (loss, emptied) = overlong::survey(&store, &layout)?;
            coverage.loss = Some(loss);
            emptied.iter().for_each(|(_, span)| coverage.add_document(&layout, 0, span.length, 0));
            if !emptied.is_empty() {
                kept = store.without(&emptied);
            }
        }
        let arrangement = Arrangement::Grouped(Vec::new());
        let mut source = Self {
            store,
            kept,
            layout,
            shuffling,
            arrangement,
            units: 0,
            coverage,
            recent: Mutex::default(),
        };
        let mut group_units = Vec::new();
        if shuffling.documents != DocumentOrder::Stored {
            source.store.require_boundaries("shuffling documents")?;
            // How many rows that makes would depend on the documents' order.
            ensure!(
                layout.max_documents().is_none() || layout.fits_whole(),
                Settings,
                "with --max-segments, shuffled documents need --packing best-fit"
            );
        }
        if let Some(chunking) = shuffling.chunked() {
            let ranges = source.kept.shard_ranges();
            for range in &ranges {
                let plan = source.plan(Some(&source.documents_in(range)?), None)?;
                source.coverage.add(&plan.coverage);
                group_units.push(plan.units);
            }
            source.units = group_units.iter().sum();
            source.arrangement = Arrangement::ByShard(ByShard::new(ranges, group_units.clone(), chunking));
        } else if shuffling.documents == DocumentOrder::Stored {
            let plan = source.plan(None, None)?;
            source.units = plan.units;
            source.coverage.add(&plan.coverage);
            source.arrangement = Arrangement::Whole(Arc::new(Planned { plan, listed: None }));
        } else {
            for group in 0..source.runs().div_ceil(GROUP_RUNS) {
                let plan = source.plan(Some(&source.group(group)?), None)?;
                source.coverage.add(&plan.coverage);
                group_units.push(plan.units);
            }
            source.units = group_units.iter().sum();
            source.arrangement = Arrangement::Grouped(group_units.clone());
        }
        if layout.pairs {
            let rows = source.units * layout.rows_per_unit();
            source.coverage = coverage.in_rows(rows, rows * layout.length);
        }
        if let Some(order) = shuffling.rows {
            order.check_size(group_units.into_iter().max().unwrap_or(source.units))?;
        }
        Ok(source)
    }

    /// The same, where having no row is an error.
    pub fn with_rows(store: Store, layout: Layout, shuffling: Shuffling) -> Result<Self> {
        let source = Self::new(store, layout, shuffling)?;
        if source.units > 0 { Ok(source) } else { Err(source.no_rows()) }
    }

    /// The same, of the rows that `sampling` chooses. Its documents are in their own order, and are not chunked.
    pub fn sampled(store: Store, layout: Layout, shuffling: Shuffling, sampling: &Sampling) -> Result<Self> {
        let source = Self::with_rows(store, layout, Shuffling { rows: None, ..shuffling })?;
        let Arrangement::Whole(planned) = source.arrangement else {
            unreachable!("the builder refuses others")
        };
        let sampler = Box::new(Sampler::new(sampling, source.units, shuffling.rows, shuffling.seed)?);
        Ok(Self {
            shuffling,
            units: sampler.positions,
            arrangement: Arrangement::Sampled(planned, sampler),
            ..source
        })
    }

    pub fn is_sampled(&self) -> bool {
        matches!(self.arrangement, Arrangement::Sampled(..))
    }

    /// The number that a [`Dataset`](super::Dataset) has for the unit at `position` of the epoch with this `key`.
    pub fn index(&self, key: u64, position: u64) -> Result<u64> {
        let stretch = self.stretch(key, position)?;
        match &stretch.units {
            Units::OfOnePlan(planned, shuffle)
                if planned.listed.is_none() && self.layout.kind != LayoutKind::Random =>
            {
                Ok(shuffle.get(position - stretch.positions.start))
            }
            _ => Err(error!(
                Settings,
                "rows have no fixed numbers in the random layout, in the chunked order or where documents are shuffled; a batch's pieces say what they hold"
            )),
        }
    }

    pub fn no_rows(&self) -> Error {
        let (name, tokens, length) = (self.store.name(), self.store.token_count(), self.layout.length);
        match self.layout.has_segments() {
            _ if tokens == 0 && self.store.split_taken().is_some() => {
                error!(Input, "{name} is empty; change --validation-share")
            }
            true if tokens == 0 => error!(Input, "{name} is empty"),
            true if self.layout.pairs => {
                error!(Input, "every pair of {name} is too long for max_length {length}; raise it")
            }
            true if self.layout.overlong_policy() == Overlong::Truncate => error!(
                Input,
                "no conversation of {name} has a loss token within max_length {length}; raise it"
            ),
            true => error!(
                Input,
                "every document of {name} is longer than max_length {length}; raise it, or choose another --overlong"
            ),
            false if tokens > length => error!(
                Input,
                "no shard of {name} has the {} tokens of a window, and in the chunked order none crosses a shard's end; raise --shard-size",
                length + 1
            ),
            false => error!(
                Input,
                "{name} has {tokens} tokens, and a window of max_length {length} needs {}; add text or lower --max-length",
                length + 1
            ),
        }
    }

    fn documents<'a>(&'a self, listed: Option<&'a [Span]>) -> Documents<'a> {
        let store = &self.kept;
        let stored = || Documents::Stored {
            cursor: store.cursor(),
            count: store.document_count(),
            tokens: store.token_count(),
        };
        listed.map_or_else(stored, Documents::Listed)
    }

    fn plan(&self, listed: Option<&[Span]>, stir: Option<u64>) -> Result<Plan> {
        // A padded pair is one unit whatever its length, since each side gets a row of its own later.
        let layout = if self.layout.pairs { self.layout.overlong(Overlong::Truncate) } else { self.layout };
        Plan::new(&layout, &mut self.documents(listed), self.store.added().after.len() as u64, stir)
    }

    fn runs(&self) -> u64 {
        self.kept.document_count().div_ceil(RUN_DOCUMENTS)
    }

    /// The documents of a group, in the store's order. Groups are as even as runs allow.
    fn group(&self, group: u64) -> Result<Vec<Span>> {
        let (runs, groups) = (self.runs(), self.runs().div_ceil(GROUP_RUNS));
        let assignment = Feistel::new(runs, key_for(Purpose::Grouping, self.shuffling.seed));
        let mut own: Vec<u64> =
            (group..runs).step_by(groups as usize).map(|place| assignment.get(place)).collect();
        own.sort_unstable();
        let (mut spans, mut cursor) =
            (Vec::with_capacity(own.len() * RUN_DOCUMENTS as usize), self.kept.cursor());
        for first in own.into_iter().map(|run| run * RUN_DOCUMENTS) {
            cursor.each_span(first..self.kept.document_count().min(first + RUN_DOCUMENTS), |span| {
                spans.push(span)
            })?;
        }
        Ok(spans)
    }

    /// What one shard's rows are cut from. Windows need no document's length, and so no index of a remote shard.
    fn documents_in(&self, ShardRange { documents, tokens }: &ShardRange) -> Result<Vec<Span>> {
        if !self.reads_index() {
            return Ok(vec![Span { start: tokens.start, length: tokens.end - tokens.start }]);
        }
        let mut spans = Vec::with_capacity((documents.end - documents.start) as usize);
        self.kept.cursor().each_span(documents.clone(), |span| spans.push(span))?;
        Ok(spans)
    }

    /// Whether its rows depend on where documents end.
    pub fn reads_index(&self) -> bool {
        self.layout.has_segments() || self.shuffling.documents != DocumentOrder::Stored
    }

    /// In the chunked order: the window that serves `position` of the epoch with this `key`.
    pub fn window(&self, key: u64, position: u64, ahead: usize) -> Result<Option<Window>> {
        Ok(match &self.stretch(key, position)?.units {
            Units::OfShards(order) => Some(order.window(position, ahead)),
            Units::OfOnePlan(..) => None,
        })
    }

    /// Appends the rows at `position` of the epoch with this `key`. `held` saves a caller that comes
    /// again from taking the lock.
    #[inline]
    pub fn push(
        &self,
        key: u64,
        position: u64,
        held: &mut Option<Arc<Stretch>>,
        rows: &mut Rows,
    ) -> Result<()> {
        let stretch = match held.take().filter(|stretch| stretch.serves(key, position)) {
            Some(stretch) => held.insert(stretch),
            None => held.insert(self.stretch(key, position)?),
        };
        let of_shard;
        let (Planned { plan, listed }, unit) = match &stretch.units {
            Units::OfOnePlan(planned, shuffle) => {
                (&**planned, shuffle.get(position - stretch.positions.start))
            }
            Units::OfShards(order) => {
                let (shard, unit) = order.get(position);
                of_shard = self.plan_shard(key, shard)?;
                (&*of_shard, unit)
            }
        };
        plan.push(unit, key, &mut self.documents(listed.as_deref()), rows)
    }

    /// What keys the documents' order in the epoch with this `key`.
    fn documents_key(&self, key: u64) -> u64 {
        if self.shuffling.documents == DocumentOrder::ShuffledEachEpoch { key } else { self.shuffling.seed }
    }

    fn plan_shard(&self, key: u64, shard: usize) -> Result<Arc<Planned>> {
        let Arrangement::ByShard(shards) = &self.arrangement else { unreachable!("only they are chunked") };
        let key = self.documents_key(key);
        shards
            .planned(shard, key, |range| self.plan_listed(self.documents_in(range)?, mix(key, shard as u64)))
    }

    /// Plans `spans`, which are shuffled by `key` if documents are.
    fn plan_listed(&self, mut spans: Vec<Span>, key: u64) -> Result<Planned> {
        let key = (self.shuffling.documents != DocumentOrder::Stored).then_some(key);
        key.into_iter().for_each(|key| permute::shuffle(&mut spans, key_for(Purpose::Documents, key)));
        let plan = self.plan(Some(&spans), key.map(|key| key_for(Purpose::Stirring, key)))?;
        Ok(Planned { plan, listed: Some(spans) })
    }

    fn stretch(&self, key: u64, position: u64) -> Result<Arc<Stretch>> {
        // The lock is held while planning, so that workers wait for one plan and do not each make it.
        let mut recent = lock(&self.recent);
        if let Some(stretch) = recent.iter().find(|stretch| stretch.serves(key, position)) {
            return Ok(Arc::clone(stretch));
        }
        recent.truncate(KEPT_STRETCHES - 1);
        let stretch = Arc::new(match &self.arrangement {
            Arrangement::Whole(planned) => {
                let shuffle = Shuffle::new(self.shuffling.rows, key, self.units);
                Stretch {
                    key,
                    positions: 0..self.units,
                    units: Units::OfOnePlan(Arc::clone(planned), shuffle),
                }
            }
            Arrangement::Sampled(planned, sampler) => {
                let (positions, units) = sampler.stretch(key, position)?;
                Stretch {
                    key,
                    positions,
                    units: Units::OfOnePlan(Arc::clone(planned), Shuffle::Listed(units)),
                }
            }
            Arrangement::ByShard(shards) => {
                let units = Units::OfShards(Chunked::new(&shards.units, self.shuffling.chunking, key));
                Stretch { key, positions: 0..self.units, units }
            }
            Arrangement::Grouped(units) => self.plan_group(units, key, position)?,
        });
        recent.push_front(Arc::clone(&stretch));
        Ok(stretch)
    }

    fn plan_group(&self, units: &[u64], key: u64, position: u64) -> Result<Stretch> {
        let (rows, documents_key) = (self.shuffling.rows, self.documents_key(key));
        let mut groups: Vec<usize> = (0..units.len()).collect();
        permute::shuffle(
            &mut groups,
            key_for(Purpose::GroupOrder, if rows.is_some() { key } else { documents_key }),
        );
        let (mut groups, mut group, mut positions) = (groups.into_iter(), 0, 0..0);
        while positions.end <= position
            && let Some(next) = groups.next()
        {
            (group, positions) = (next as u64, positions.end..positions.end + units[next]);
        }
        let planned = self.plan_listed(self.group(group)?, mix(documents_key, group))?;
        let shuffle =
            Shuffle::new(rows, if units.len() == 1 { key } else { mix(key, group) }, planned.plan.units);
        Ok(Stretch { key, positions, units: Units::OfOnePlan(Arc::new(planned), shuffle) })
    }
}

impl Stretch {
    #[inline]
    fn serves(&self, key: u64, position: u64) -> bool {
        self.key == key && self.positions.contains(&position)
    }
}
