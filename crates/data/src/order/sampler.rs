//! PyTorch's `Subset`, `RandomSampler` and `WeightedRandomSampler`, draw for draw.
//!
//! Each takes the same number of outputs from its generator in every epoch. So the offset of any position's draw is
//! arithmetic, an epoch is drawn a stretch at a time, and a saved state needs nothing of the generator.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure};

use super::seekable::SeekableGenerator;
use super::{ENDLESS, Order, Shuffle};
use crate::permute::TorchGenerator;

/// The positions that are drawn at a time, unless one permutation has more.
const STRETCH_POSITIONS: u64 = 1 << 16;

/// Which of a dataset's rows an epoch has. By default it has each once.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Sampling {
    pub subset: Option<Arc<[u64]>>,
    /// One for each row of the subset.
    pub row_weights: Option<Arc<[f64]>>,
    pub replacement: Option<bool>,
    pub num_samples: Option<u64>,
}

impl Sampling {
    /// By default weighted rows are drawn with replacement and others without, as in PyTorch.
    pub fn replaces(&self) -> bool {
        self.replacement.unwrap_or(self.row_weights.is_some())
    }

    /// The first setting that needs one of PyTorch's random samplers.
    fn drawing_setting(&self) -> Option<&'static str> {
        let weighted = self.row_weights.as_ref().map(|_| "row_weights");
        weighted.or(self.replaces().then_some("replacement")).or(self.num_samples.map(|_| "num_samples"))
    }

    /// The first setting that needs a [`Sampler`], where rows are shuffled in `order`.
    pub fn setting(&self, order: Option<Order>) -> Option<String> {
        let own = self.drawing_setting().or(self.subset.as_ref().map(|_| "subset")).map(String::from);
        own.or_else(|| {
            order.filter(|order| order.keeps_generator()).map(|order| format!("the {order} order"))
        })
    }

    /// Finds the faults that need no data.
    pub fn check(&self, order: Option<Order>) -> Result<()> {
        if let Some(setting) = self.drawing_setting() {
            ensure!(
                order.is_some_and(|order| order == Order::Torch || order.keeps_generator()),
                Settings,
                "{setting} needs shuffled rows, in the order torch, torch-generator or torch-sampler"
            );
        }
        if let Some(count) = self.num_samples {
            ensure!(
                (1..ENDLESS).contains(&count),
                Settings,
                "num_samples is {count}, and must be from 1 to 2^62 - 1"
            );
        }
        ensure!(self.subset.as_ref().is_none_or(|rows| !rows.is_empty()), Settings, "the subset has no row");
        if let Some(weights) = &self.row_weights {
            for (row, weight) in weights.iter().enumerate() {
                ensure!(
                    *weight >= 0.0,
                    Settings,
                    "row_weights has {weight} for row {row}, and each must be 0 or more"
                );
            }
            let sum: f64 = weights.iter().sum();
            ensure!(sum > 0.0 && sum.is_finite(), Settings, "row_weights must have a finite sum above 0");
        }
        Ok(())
    }
}

/// How an epoch's places in the subset are drawn.
enum Draw {
    /// Each once, as [`Shuffle`] has them.
    Shuffled,
    /// `randperm`, as often as it takes.
    Permutations,
    /// `randint`.
    Uniform,
    /// `multinomial` with replacement, from these cumulative probabilities.
    Weighted(Vec<f64>),
    /// `multinomial` without replacement or of one sample: those whose weight over an exponential draw is largest.
    LargestWeighted(Arc<[f64]>),
}

pub(crate) struct Sampler {
    /// The positions in an epoch.
    pub positions: u64,
    subset: Option<Vec<u32>>,
    /// The rows to draw from.
    size: u64,
    draw: Draw,
    order: Option<Order>,
    seed: u64,
    generator: Mutex<SeekableGenerator>,
}

impl Sampler {
    /// Over a dataset of so many `rows`. `sampling` has passed its check.
    pub fn new(sampling: &Sampling, rows: u64, order: Option<Order>, seed: u64) -> Result<Self> {
        let narrowed = |&row: &u64| {
            ensure!(row < rows, OutOfRange, "the subset has row {row}, and there are {rows}, counted from 0");
            ensure!(
                row <= u32::MAX.into(),
                Limit,
                "the subset has row {row}, and can have none past 2^32 - 1"
            );
            Ok(row as u32)
        };
        let subset: Option<Vec<_>> = sampling
            .subset
            .as_ref()
            .map(|rows| rows.iter().map(narrowed).collect::<Result<_>>())
            .transpose()?;
        let size = subset.as_ref().map_or(rows, |rows| rows.len() as u64);
        order.into_iter().try_for_each(|order| order.check_size(size))?;
        let positions = sampling.num_samples.unwrap_or(size);
        let draw = match &sampling.row_weights {
            Some(weights) => {
                let count = weights.len() as u64;
                ensure!(count == size, Settings, "there are {count} row_weights, for {size} rows");
                Self::weighted(weights, positions, sampling.replaces())?
            }
            None if sampling.replaces() => Draw::Uniform,
            None if positions != size || order.is_some_and(Order::keeps_generator) => Draw::Permutations,
            None => Draw::Shuffled,
        };
        let generator = Mutex::new(SeekableGenerator::new(seed));
        Ok(Self { positions, subset, size, draw, order, seed, generator })
    }

    fn weighted(weights: &Arc<[f64]>, positions: u64, replaces: bool) -> Result<Draw> {
        if replaces && positions > 1 {
            let running = weights.iter().scan(0.0, |sum, weight| {
                *sum += weight;
                Some(*sum)
            });
            let total: f64 = weights.iter().sum();
            return Ok(Draw::Weighted(running.map(|sum| sum / total).collect()));
        }
        // PyTorch would fill up with rows of weight 0, in whatever order its sort leaves them.
        let drawable = weights.iter().filter(|&&weight| weight > 0.0).count() as u64;
        ensure!(
            positions <= drawable,
            Settings,
            "{positions} rows cannot be drawn without replacement, since {drawable} have a weight above 0; lower --num-samples"
        );
        Ok(Draw::LargestWeighted(Arc::clone(weights)))
    }

    /// Some positions around `position` of the epoch with this `key`, and the row at each.
    pub fn stretch(&self, key: u64, position: u64) -> Result<(Range<u64>, Vec<u32>)> {
        let span = match self.draw {
            Draw::Shuffled | Draw::LargestWeighted(_) => self.positions,
            Draw::Permutations => STRETCH_POSITIONS.next_multiple_of(self.size),
            Draw::Uniform | Draw::Weighted(_) => STRETCH_POSITIONS,
        };
        let start = position - position % span;
        let count = span.min(self.positions - start);
        let mut rows = self.places(key, start, count as usize)?;
        if let Some(subset) = &self.subset {
            rows.iter_mut().for_each(|row| *row = subset[*row as usize]);
        }
        Ok((start..start + count, rows))
    }

    fn places(&self, key: u64, start: u64, count: usize) -> Result<Vec<u32>> {
        let (size, positions) = (self.size, self.positions);
        Ok(match &self.draw {
            Draw::Shuffled => {
                let shuffle = Shuffle::new(self.order, key, size);
                (0..size).map(|position| shuffle.get(position) as u32).collect()
            }
            Draw::Permutations => {
                // After the whole permutations it draws one for the rest, even if there is no rest.
                let [before, in_epoch] = [start / size, positions / size + 1].map(|count| count * (size - 1));
                let mut generator = self.generator(key, before, in_epoch)?;
                std::iter::repeat_with(|| generator.randperm(size as u32)).flatten().take(count).collect()
            }
            Draw::Uniform => {
                let mut generator = self.generator(key, start, positions)?;
                (0..count).map(|_| generator.randint(size as u32)).collect()
            }
            Draw::Weighted(cumulative) => {
                let mut generator = self.generator(key, 2 * start, 2 * positions)?;
                let place = |drawn| cumulative.partition_point(|&below| below < drawn) as u32;
                (0..count).map(|_| place(generator.rand())).collect()
            }
            Draw::LargestWeighted(weights) => {
                let mut generator = self.generator(key, 0, 2 * size)?;
                let scores: Vec<_> =
                    weights.iter().map(|weight| weight / -(-generator.rand()).ln_1p()).collect();
                let mut places: Vec<_> =
                    (0..size as u32).filter(|&place| weights[place as usize] > 0.0).collect();
                places.sort_by(|&a, &b| scores[b as usize].total_cmp(&scores[a as usize]));
                places.truncate(count);
                places
            }
        })
    }

    /// The generator of the epoch with this `key`, after the first outputs of the `in_epoch` that the sampler takes.
    fn generator(&self, key: u64, before: u64, in_epoch: u64) -> Result<TorchGenerator> {
        let (seed, offset) = match self.order {
            Some(order) if order.keeps_generator() => {
                // A DataLoader begins each epoch by drawing a seed for its workers.
                let workers_seed = if order == Order::TorchGenerator { 2 } else { 0 };
                let earlier = key.wrapping_sub(self.seed).saturating_mul(workers_seed + in_epoch);
                (self.seed, earlier.saturating_add(workers_seed + before))
            }
            _ => (key, before),
        };
        let mut generator = lock(&self.generator);
        if generator.seed != seed {
            *generator = SeekableGenerator::new(seed);
        }
        generator.at(offset)
    }
}
