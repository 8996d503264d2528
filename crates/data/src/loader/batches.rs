//! The iterator of batches, and the workers behind it.

use std::sync::Arc;

use super::Make;
use super::step::{Recipe, Run};
use crate::Result;
use crate::pipeline::{Crew, Pipeline, guarded};

type Started<T> = Result<Pipeline<Vec<Result<T>>>>;

/// Batches, in order. A worker's error or panic arrives as an `Err` in its batch's place, and is
/// the last item. Dropping the iterator joins the workers, unless they read from a pipe.
#[must_use]
pub struct Batches<T> {
    stage: Stage<T>,
    run: std::vec::IntoIter<Result<T>>,
}

enum Stage<T> {
    Deferred(Box<dyn FnOnce() -> Started<T> + Send>),
    Running(Pipeline<Vec<Result<T>>>),
    Over,
}

impl<T: Send + 'static> Batches<T> {
    pub(super) fn now(started: Started<T>) -> Self {
        match started {
            Ok(pipeline) => Self { stage: Stage::Running(pipeline), run: Default::default() },
            Err(error) => Self { stage: Stage::Over, run: vec![Err(error)].into_iter() },
        }
    }

    /// Starts when the first batch is asked for.
    pub(super) fn deferred(start: impl FnOnce() -> Started<T> + Send + 'static) -> Self {
        Self { stage: Stage::Deferred(Box::new(start)), run: Default::default() }
    }
}

pub(super) fn start<T: Send + 'static>(
    crew: Crew,
    recipe: &Arc<Recipe>,
    make: &Make<T>,
    runs: impl Iterator<Item = Result<Run>> + Send + 'static,
) -> Started<T> {
    Pipeline::start(crew, runs, || {
        let (recipe, make) = (Arc::clone(recipe), Arc::clone(make));
        move |run: Run| {
            let mut held = vec![None; run.supply.sources.len()];
            Ok(run.steps.iter().map(|step| guarded(|| make(&recipe.draft(&run, step, &mut held)?))).collect())
        }
    })
}

impl<T: Send + 'static> Iterator for Batches<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        loop {
            if let Some(batch) = self.run.next() {
                if batch.is_err() {
                    (self.stage, self.run) = (Stage::Over, Default::default());
                }
                return Some(batch);
            }
            match std::mem::replace(&mut self.stage, Stage::Over) {
                Stage::Over => return None,
                Stage::Deferred(start) => *self = Self::now(start()),
                Stage::Running(mut pipeline) => {
                    self.run = pipeline.next()?.unwrap_or_else(|error| vec![Err(error)]).into_iter();
                    self.stage = Stage::Running(pipeline);
                }
            }
        }
    }
}

impl<T> std::fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}
