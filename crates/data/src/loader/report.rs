//! A loader's account of its input.

use std::sync::Arc;

use serde::Serialize;
use tokenloom_base::pipeline::lock;
use tokenloom_corpus::ReadReport;

use super::sources::Sources;
use super::{Feed, Loader, State};
use crate::Coverage;
use crate::order::{ENDLESS, Tail};

/// How much of one source of a mixture has been used. Under a token budget, a row here is a batch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SourceReport {
    /// Its name in the job's settings, or else what its store is called.
    pub name: String,
    /// The share of rows that its weight asks for.
    pub weight: f64,
    /// The rows that it has given, to all ranks together.
    pub rows: u64,
    /// Their share of all rows so far.
    pub share: f64,
    /// How many times it has been gone through.
    pub passes: f64,
}

/// What making the last step even does to an epoch, over all ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TailReport {
    /// Rows that are left out.
    pub dropped_rows: u64,
    /// Rows that come a second time.
    pub repeated_rows: u64,
    /// Rows of padding.
    pub filler_rows: u64,
}

impl<T> Loader<T> {
    /// Where the tokens go in one epoch, or in one pass over each source of a mixture. A stream has
    /// no plan, and so no such account until it has read its corpus through. It is of every row once, whatever a
    /// subset or a sampler serves.
    pub fn coverage(&self) -> Option<Coverage> {
        if let Feed::Stream(stream) = &self.feed {
            return *lock(&stream.coverage);
        }
        let mut coverage = Coverage::default();
        self.sources()?.all.iter().for_each(|source| coverage.add(&source.coverage));
        Some(coverage)
    }

    /// The rows that an epoch serves over all ranks, if a subset or a sampler chooses them.
    pub fn sampled_rows(&self) -> Option<u64> {
        self.sources()?.all.iter().find(|source| source.is_sampled()).map(|source| source.units)
    }

    /// The documents in its stores, or in the sides of a split that it serves, unless a format does not record them.
    /// For a stream, it is those of the latest pass so far.
    pub fn document_count(&self) -> Option<u64> {
        match &self.feed {
            Feed::Stream(_) => Some(self.read_report().documents),
            Feed::Stored(_) => self.stores().map(|store| store.info().documents).sum(),
        }
    }

    /// The sources that exclusions name and the job does not have.
    pub(crate) fn absent_sources(&self) -> impl Iterator<Item = &String> {
        self.spec.absent_sources.iter()
    }

    /// What `drop_last` and the tail do to each epoch, as they are before any phase.
    pub fn tail_report(&self) -> TailReport {
        let Some(sources) = self.sources().filter(|sources| sources.mixture.is_none()) else {
            return TailReport::default();
        };
        let (sampler, rows) = (self.spec.sampler, sources.end());
        let (dropped_rows, added) = (
            rows.saturating_sub(sampler.positions_taken(rows)),
            sampler.positions_taken(rows).saturating_sub(rows),
        );
        let (repeated_rows, filler_rows) = if sampler.tail == Tail::Mask { (0, added) } else { (added, 0) };
        TailReport { dropped_rows, repeated_rows, filler_rows }
    }

    /// What became of the records that were read. For a stream, it covers the latest pass so far.
    pub fn read_report(&self) -> ReadReport {
        let mut report = match &self.feed {
            Feed::Stream(stream) => lock(&stream.report).clone(),
            Feed::Stored(_) => ReadReport::default(),
        };
        self.stores().for_each(|store| report.add(store.read_report().clone()));
        report
    }

    /// The real shares and passes of a mixture's sources, up to `state`. Other loaders report none.
    pub fn mixture_report(&self, state: &State) -> Vec<SourceReport> {
        let followed = self.follow(state).ok();
        let (loader, state) = followed.as_ref().map_or((self, state), |own| (&own.loader, &own.state));
        let Some(Sources { all, names, mixture: Some(mixture), .. }) = loader.sources().map(Arc::as_ref)
        else {
            return Vec::new();
        };
        let position = state.position().min(ENDLESS);
        let taken = mixture.timeline.taken(position);
        let reports = all.iter().zip(names).enumerate().filter_map(|(index, (source, name))| {
            let number = mixture.places.iter().position(|&place| place == Some(index))?;
            let (rows, weight) = (taken[number], mixture.timeline.share(number, position));
            let (share, passes) = (rows as f64 / position.max(1) as f64, rows as f64 / source.units as f64);
            Some(SourceReport { name: name.clone(), weight, rows, share, passes })
        });
        reports.collect()
    }
}
