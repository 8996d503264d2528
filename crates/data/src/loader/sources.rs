//! The rows that a loader's positions refer to: those of one source, or of a mixture.

use std::sync::Arc;

use tokenloom_base::{Result, error};

use super::history::History;
use super::source::{DocumentOrder, Shuffling, Source, Stretch};
use crate::order::{Chunking, ENDLESS, Mixing, Order, Timeline};
use crate::permute::mix;

pub(super) struct Sources {
    pub all: Vec<Arc<Source>>,
    /// What reports call each.
    pub names: Vec<String>,
    /// The names that the user gave, by which a state knows them.
    pub given_names: Vec<Option<String>>,
    /// The job's weights from each of these positions on, if it has any.
    pub quotas: Option<Vec<(u64, Vec<u64>)>>,
    pub mixture: Option<Mixture>,
}

pub(super) struct Mixture {
    pub timeline: Timeline,
    /// For each source that the run has had, its place among the job's, unless it has been removed.
    pub places: Vec<Option<usize>>,
    /// What keys the order of each of the job's sources.
    orders: Vec<Option<u64>>,
    shuffling: Shuffling,
}

/// What a worker keeps of one source between rows.
#[derive(Clone, Default)]
pub(super) struct Held {
    pub stretch: Option<Arc<Stretch>>,
    /// An epoch of a source that began alone, and its key.
    epoch: Option<(u64, u64)>,
}

/// One of the job's sources, the key of the epoch that it is in, and a position there.
pub(super) type SourceRow = (usize, u64, u64);

impl Shuffling {
    /// That of the source whose order has this key.
    pub fn of_source(self, order: Option<u64>) -> Self {
        Self { seed: order.map_or(self.seed, |order| mix(self.seed, order)), ..self }
    }

    /// The settings of the chunked order, if rows are in it.
    pub fn chunked(self) -> Option<Chunking> {
        (self.rows == Some(Order::Chunked)).then_some(self.chunking)
    }

    /// The key of each epoch from `first` on.
    pub fn keys(self, first: u64) -> Result<impl Iterator<Item = u64> + Send + use<>> {
        self.rows.unwrap_or(Order::Feistel).keys(self.seed, first)
    }
}

impl Mixture {
    /// That of the run with this `history`, unless it has one source and epochs.
    pub fn of(history: &History, shuffling: Shuffling) -> Result<Option<Self>> {
        let damaged = || error!(State, "the state is damaged: its `history` is no run's");
        let timeline = history.timeline().ok_or_else(damaged)?;
        Ok(history.last().mixing.as_ref().map(|Mixing { sources, .. }| Self {
            timeline,
            places: (0..history.sources.len())
                .map(|number| sources.iter().position(|&own| own == number))
                .collect(),
            orders: sources.iter().map(|&number| history.sources[number].order).collect(),
            shuffling,
        }))
    }
}

impl Sources {
    pub fn lone(source: Arc<Source>, name: &str) -> Arc<Self> {
        let (names, given_names) = (vec![name.into()], vec![None]);
        Arc::new(Self { all: vec![source], names, given_names, quotas: None, mixture: None })
    }

    /// The same job's sources as `all`, and mixed so.
    pub fn mixed(&self, all: Vec<Arc<Source>>, mixture: Option<Mixture>) -> Self {
        let (names, given_names, quotas) =
            (self.names.clone(), self.given_names.clone(), self.quotas.clone());
        Self { all, names, given_names, quotas, mixture }
    }

    /// Its sources, planned again where another of `orders` would group their documents in another way.
    pub fn in_orders(&self, orders: &[Option<u64>], shuffling: Shuffling) -> Result<Vec<Arc<Source>>> {
        let in_order = |(source, &order): (&Arc<Source>, _)| {
            let own = shuffling.of_source(order);
            match own.documents == DocumentOrder::Stored || own.seed == source.shuffling.seed {
                true => Ok(Arc::clone(source)),
                false => Source::with_rows(source.store.clone(), source.layout, own).map(Arc::new),
            }
        };
        self.all.iter().zip(orders).map(in_order).collect()
    }

    pub fn end(&self) -> u64 {
        if self.mixture.is_some() { ENDLESS } else { self.all[0].units }
    }

    /// In the chunked order they need not, since each lane is a mixture.
    pub fn ranks_take_turns(&self) -> bool {
        self.mixture.as_ref().is_some_and(|mixture| mixture.shuffling.chunked().is_none())
    }

    /// The row at `position` of the epoch with this `key`, unless its source has been removed.
    #[inline]
    pub fn locate(&self, key: u64, position: u64, held: &mut [Held]) -> Result<Option<SourceRow>> {
        self.locate_ahead(key, position, 0, held)
    }

    /// The row of the same source that comes `ahead` rows after that one. A mixture's may be in a later epoch.
    #[inline]
    pub fn locate_ahead(
        &self,
        key: u64,
        position: u64,
        ahead: u64,
        held: &mut [Held],
    ) -> Result<Option<SourceRow>> {
        let Some(mixture) = &self.mixture else { return Ok(Some((0, key, position + ahead))) };
        let (number, count) = mixture.timeline.locate(position);
        let (Some(source), count) = (mixture.places[number], count + ahead) else { return Ok(None) };
        let (epoch, position) = (count / self.all[source].units, count % self.all[source].units);
        let key = match (mixture.orders[source], held[source].epoch) {
            (Some(order), _) => mix(mix(key, order), epoch),
            (None, Some((known, key))) if known == epoch => key,
            (None, _) => {
                held[source].epoch.insert((epoch, mixture.shuffling.keys(epoch)?.next().unwrap_or(0))).1
            }
        };
        Ok(Some((source, key, position)))
    }
}
