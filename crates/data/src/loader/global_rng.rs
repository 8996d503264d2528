//! Epochs whose rows come from PyTorch's global generator, when and as a PyTorch script draws them.
//!
//! A shuffled epoch follows from one draw, which its states keep, so the rest of it can be served again without
//! drawing. Random windows are drawn batch by batch, and resume with the generator's own state.

use std::sync::Arc;

use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{Result, ensure, error};

use super::batches::Work;
use super::history::History;
use super::sources::Sources;
use super::step::{LoaderSpec, Step};
use super::{Batches, Loader, State};
use crate::order::{Order, Place, Progress};
use crate::rows::LayoutKind;

/// What a state's fingerprint has in the place of the seed.
const DRAWN: &str = "drawn from PyTorch's generator";
const SAMPLER_SEED: &str = "sampler_seed";

/// The draws of a generator that this crate cannot reach.
#[derive(Clone, Copy)]
pub struct GlobalRng {
    /// `torch.empty((), dtype=torch.int64).random_()`.
    pub random: fn() -> Result<i64>,
    /// `torch.randint(high, (count,))`.
    pub randint: fn(high: u64, count: u64) -> Result<Vec<i64>>,
}

impl State {
    /// Whether it comes from an epoch that followed the global generator.
    #[doc(hidden)]
    pub fn follows_global_rng(&self) -> bool {
        self.history.fingerprint.get("seed").is_some_and(|seed| seed == DRAWN)
    }
}

impl<T: Send + 'static> Loader<T> {
    /// An epoch that draws as a `DataLoader` with no workers does: once now, and if rows are shuffled once more
    /// when the first batch is asked for. Random windows draw as nanoGPT does, for each batch as it is asked for.
    #[doc(hidden)]
    pub fn epoch_from(&self, rng: GlobalRng) -> Batches<T> {
        let start = || {
            let (loader, sources) = (self.clone(), self.sources_to_draw_from()?);
            if self.layout().kind != LayoutKind::Random {
                (rng.random)()?;
            }
            Ok(Batches::deferred(move || {
                let sampler_seed = loader.shuffling.rows.map(|_| (rng.random)()).transpose()?;
                Ok(loader.drawn_from(0, sampler_seed.map(|seed| seed as u64), sources, rng))
            }))
        };
        Batches::or_error(start())
    }

    /// The rest of the epoch that `state` stands in, and then new ones, up to the start of `end_epoch`.
    #[doc(hidden)]
    pub fn resume_from(&self, state: &State, end_epoch: u64, rng: GlobalRng) -> Result<Batches<T>> {
        let sources = self.sources_to_draw_from()?;
        let sampler_seed = state.history.fingerprint.get(SAMPLER_SEED).and_then(|seed| seed.as_u64());
        Self { spec: self.drawn_spec(sampler_seed), ..self.clone() }.check_job(&state.history)?;
        self.check_place(&self.spec.schedule, state.place)?;
        ensure!(
            state.position() == 0 || self.shuffling.rows.is_none() || sampler_seed.is_some(),
            State,
            "the state does not hold its epoch's order, as an earlier release saved it; start a new epoch"
        );
        if state.epoch() >= end_epoch {
            return Ok(Batches::new(std::iter::empty()));
        }
        let first = match state.position() {
            0 => self.epoch_from(rng),
            position => self.drawn_from(position, sampler_seed, sources, rng),
        };
        let loader = self.clone();
        Ok(Batches::new(
            first.chain((state.epoch() + 1..end_epoch).flat_map(move |_| loader.epoch_from(rng))),
        ))
    }

    fn sources_to_draw_from(&self) -> Result<Arc<Sources>> {
        let is_fit = self.batches_per_epoch().is_some()
            && self.shuffling.rows.is_none_or(|order| order == Order::Torch);
        self.sources().filter(|_| is_fit).cloned().ok_or_else(|| {
            error!(Settings, "only a loader of one store in the torch order, with no row weights, phase or skipped step, can follow PyTorch's generator")
        })
    }

    fn drawn_spec(&self, sampler_seed: Option<u64>) -> Arc<LoaderSpec> {
        let mut fingerprint = self.spec.history.fingerprint.clone();
        fingerprint.insert("seed".into(), DRAWN.into());
        fingerprint.extend(sampler_seed.map(|seed| (SAMPLER_SEED.to_owned(), seed.into())));
        let history = Arc::new(History { fingerprint, ..History::clone(&self.spec.history) });
        Arc::new(LoaderSpec { history, allow_change: false, ..(*self.spec).clone() })
    }

    fn drawn_from(
        &self,
        position: u64,
        sampler_seed: Option<u64>,
        sources: Arc<Sources>,
        rng: GlobalRng,
    ) -> Batches<T> {
        let spec = self.drawn_spec(sampler_seed);
        let (place, key) =
            (Place { position, ..Place::default() }, sampler_seed.unwrap_or(self.shuffling.seed));
        let at = Progress { place, ..spec.history.progress_at(place).unwrap_or_default() };
        let steps = spec.steps(at, 1).map(move |step| Step { key, ..step });
        if spec.layout.kind != LayoutKind::Random {
            let runs = self.reading_ahead(spec.in_runs(steps.map(Ok), &sources), &sources, 1);
            return Batches::or_error(runs.map(|runs| self.start(runs)));
        }
        let high = sources.all[0].kept.token_count() - spec.layout.length;
        let batch_size = spec.sampler.batch_size;
        let runs = steps.map(move |mut step| {
            step.window_starts = Some((rng.randint)(high, batch_size)?);
            Ok(spec.run(vec![step], &sources))
        });
        let worker_options = WorkerOptions { workers: 0, ..self.worker_options };
        self.stage.start(Work { worker_options, runs: Box::new(runs), may_prefetch: false })
    }
}
