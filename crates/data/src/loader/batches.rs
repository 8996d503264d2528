//! The iterator of batches, and the workers behind it.

use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_base::pipeline::{Pipeline, WorkerOptions, guarded};

use super::BatchPlan;
use super::step::Run;

/// Batches, in order. A worker's error or panic arrives as an `Err` in its batch's place, and is
/// the last item. Dropping the iterator joins the workers, unless they read from a pipe or a remote store.
#[must_use]
pub struct Batches<T>(Option<Box<dyn Iterator<Item = Result<T>> + Send>>);

impl<T> Batches<T> {
    pub(super) fn new(batches: impl Iterator<Item = Result<T>> + Send + 'static) -> Self {
        Self(Some(Box::new(batches)))
    }
}

impl<T: Send + 'static> Batches<T> {
    /// The batches, or their error as the only item.
    pub(super) fn or_error(started: Result<Self>) -> Self {
        started.unwrap_or_else(|error| Self::new(std::iter::once(Err(error))))
    }

    /// Starts when the first batch is asked for.
    pub(super) fn deferred(start: impl FnOnce() -> Result<Self> + Send + 'static) -> Self {
        Self::new(std::iter::once_with(start).flat_map(Self::or_error))
    }
}

impl<T: Send + 'static> Iterator for Batches<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let next = self.0.as_mut()?.next();
        if !matches!(next, Some(Ok(_))) {
            self.0 = None;
        }
        next
    }
}

impl<T> std::fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}

/// The steps of one pass, and who makes their batches.
pub(super) struct Work {
    pub worker_options: WorkerOptions,
    pub runs: Box<dyn Iterator<Item = Result<Run>> + Send>,
    /// False where choosing a step's rows draws from a generator that the caller draws from too.
    pub may_prefetch: bool,
}

type Make<T> = Arc<dyn Fn(&BatchPlan) -> Result<T> + Send + Sync>;

/// How steps become items, by the thread that touches an item last.
pub(super) enum Stage<T> {
    Workers(Make<T>),
    Consumer(Arc<dyn Fn(Work) -> Batches<T> + Send + Sync>),
}

impl<T> Clone for Stage<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Workers(make) => Self::Workers(Arc::clone(make)),
            Self::Consumer(start) => Self::Consumer(Arc::clone(start)),
        }
    }
}

impl<T: Send + 'static> Stage<T> {
    pub fn start(&self, work: Work) -> Batches<T> {
        let make = match self {
            Self::Workers(make) => make,
            Self::Consumer(start) => return start(work),
        };
        let pipeline = Pipeline::start(work.worker_options, work.runs, || {
            let make = Arc::clone(make);
            move |run: Run| {
                let (mut held, run) = (run.held(), Arc::new(run));
                let batch =
                    |index| guarded(|| make(&run.plan(index, run.spec.rank, &mut held)?.transformed()?));
                Ok((0..run.steps.len()).map(batch).collect::<Vec<_>>())
            }
        });
        let flattened = |runs: Pipeline<_>| runs.flat_map(|run| run.unwrap_or_else(|error| vec![Err(error)]));
        Batches::or_error(pipeline.map(flattened).map(Batches::new))
    }

    /// Adds `step` on the same thread.
    pub fn map<U>(self, step: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Stage<U> {
        if let Self::Workers(make) = self {
            return Stage::Workers(Arc::new(move |plan| step(make(plan)?)));
        }
        let step = Arc::new(step);
        Stage::Consumer(Arc::new(move |work| {
            let step = Arc::clone(&step);
            Batches::new(self.start(work).map(move |batch| guarded(|| step(batch?))))
        }))
    }

    /// Adds an iterator adapter on the consumer's thread, which is told whether it may prefetch.
    pub fn adapt<U: Send + 'static, I: Iterator<Item = Result<U>> + Send + 'static>(
        self,
        adapter: impl Fn(Batches<T>, bool) -> I + Send + Sync + 'static,
    ) -> Stage<U> {
        Stage::Consumer(Arc::new(move |work| {
            let may_prefetch = work.may_prefetch;
            Batches::new(adapter(self.start(work), may_prefetch))
        }))
    }
}
