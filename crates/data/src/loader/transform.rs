//! A user's function on each row, between planning a batch and filling it.

use std::sync::Arc;

use tokenloom_base::{Result, ensure};

use super::step::LoaderSpec;
use super::{BatchPlan, Loader};
use crate::permute::{draw_below, mix};
use crate::store::Column;

/// Keeps a row's generator apart from the other uses of its epoch's key.
const PURPOSE: u64 = u64::MAX - 16;

/// One row, without its padding. A transform may change its ids and its length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The ids that the model reads.
    pub inputs: Vec<i64>,
    /// One for each input: the token after it, or [`IGNORE_INDEX`](super::IGNORE_INDEX).
    pub targets: Vec<i64>,
    /// Where each document's piece ends, the last at the row's end. In `padded` and `packed`, those become its segments.
    pub ends: Vec<usize>,
    /// The most inputs that it may have.
    pub max_length: usize,
    /// Its source's place among the job's, from 0.
    pub source: usize,
}

/// Random numbers that depend only on the seed, the epoch and the row. They are the same in every release.
#[derive(Clone, Debug)]
pub struct RowRng {
    key: u64,
    draws: u64,
}

impl RowRng {
    /// Any `u64`, such as the seed for a generator of your own.
    pub fn next_u64(&mut self) -> u64 {
        self.draws += 1;
        mix(self.key, self.draws)
    }

    /// A number from 0 up to, and without, `bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.draws += 1;
        draw_below(self.key, self.draws, bound)
    }

    /// A number from 0 up to, and without, 1.
    pub fn uniform(&mut self) -> f64 {
        self.below(1 << 53) as f64 / (1_u64 << 53) as f64
    }
}

/// Changes each row on the workers. A closure of the same arguments is one.
///
/// For a run to resume exactly, the result may depend only on the row and on `rng`.
pub trait RowTransform: Send + Sync {
    /// Changes `row`. An error arrives in its batch's place.
    fn transform(&self, row: &mut Row, rng: &mut RowRng) -> Result<()>;
}

impl<F: Fn(&mut Row, &mut RowRng) -> Result<()> + Send + Sync> RowTransform for F {
    fn transform(&self, row: &mut Row, rng: &mut RowRng) -> Result<()> {
        self(row, rng)
    }
}

impl<T> Loader<T> {
    /// The same loader, whose workers pass each row through `transform`, after any that it has already.
    ///
    /// ```
    /// # use tokenloom_data::{Layout, Loader, Row, RowRng, Store};
    /// let loader = Loader::builder(Layout::blocks(3)).build(Store::from_documents([[1, 2, 3, 4]]))?;
    /// let noisy = loader.transform(|row: &mut Row, rng: &mut RowRng| {
    ///     row.inputs[rng.below(3) as usize] = 0;
    ///     Ok(())
    /// });
    /// assert!(noisy.epoch(0).next().unwrap()?.inputs.contains(&0));
    /// # Ok::<(), tokenloom_data::Error>(())
    /// ```
    pub fn transform(&self, transform: impl RowTransform + 'static) -> Self {
        let mut spec = LoaderSpec::clone(&self.spec);
        spec.transforms.push(Arc::new(transform));
        Self { spec: Arc::new(spec), ..self.clone() }
    }
}

impl BatchPlan<'_> {
    /// Reads its rows, and has the loader's transforms change them.
    pub(super) fn transformed(self) -> Result<Self> {
        if self.spec.transforms.is_empty() {
            return Ok(self);
        }
        let rows = self.rows.iter().zip(&self.sources).map(|(pieces, from)| {
            let (source, max_length) = (from.source.unwrap_or(0), self.length as usize);
            let mut row = Row { max_length, source, ..Self::read_row(pieces, from.store)? };
            // Preference data names its segments by their numbers.
            let is_named = self.spec.layout.pairs || from.store.has_column(Column::Label);
            let (segments, key) = (row.ends.len(), from.key.into_iter().fold(PURPOSE, mix));
            for (number, transform) in (0..).zip(&self.spec.transforms).filter(|_| segments > 0) {
                transform.transform(&mut row, &mut RowRng { key: mix(key, number), draws: 0 })?;
                self.check(&row, is_named.then_some(segments))?;
            }
            Ok(row)
        });
        Ok(Self { transformed: Some(rows.collect::<Result<_>>()?), ..self })
    }

    fn check(&self, Row { inputs, targets, ends, .. }: &Row, segments: Option<usize>) -> Result<()> {
        let (count, most) = (inputs.len(), self.length);
        ensure!(
            targets.len() == count,
            Input,
            "a transform left {count} inputs and {} targets",
            targets.len()
        );
        ensure!(count as u64 <= most, Input, "a transform left {count} inputs, and a row has {most} slots");
        if self.spec.layout.has_segments() {
            let rises = ends.first() != Some(&0) && ends.is_sorted_by(|end, next| end < next);
            ensure!(
                rises && ends.last().copied().unwrap_or(0) == count,
                Input,
                "a transform left `ends` that do not rise to its {count} inputs"
            );
            ensure!(
                segments.is_none_or(|before| before == ends.len())
                    && self.spec.layout.max_segments.is_none_or(|most| ends.len() as u64 <= most),
                Input,
                "a transform left {} segments, which are more than max_segments, or not those of its preference data",
                ends.len()
            );
        }
        Ok(())
    }
}
