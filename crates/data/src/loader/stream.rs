//! Rows from a corpus as it is read, in flat memory.
//!
//! The tokens at hand become a small store, which is planned like any other. The steps that later
//! tokens cannot change go out, and the rest is carried over. So the batches are those of an
//! unshuffled loader by construction.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::source::{Shuffling, Source};
use super::step::{Recipe, Run, Supply};
use crate::corpus::ReadReport;
use crate::pipeline::lock;
use crate::rows::{LayoutKind, Rows};
use crate::store::{MemoryStore, Runs, Tokenizing};
use crate::{Result, ensure};

pub(super) struct Stream {
    pub job: Tokenizing,
    /// What has become of the records of the latest pass so far.
    pub report: Mutex<ReadReport>,
}

/// One reading of the corpus.
struct Pass {
    stream: Arc<Stream>,
    recipe: Arc<Recipe>,
    epoch: u64,
    runs: Option<Runs>,
    held: MemoryStore,
    held_tokens: u64,
    held_ends: u64,
    last_document_ended: bool,
    /// Tokens still to come that lie between two windows.
    to_skip: u64,
    /// The position of the first row of what is held.
    position: u64,
    first_supply: Option<Arc<Supply>>,
    ready: VecDeque<Run>,
}

pub(super) fn runs(
    stream: &Arc<Stream>,
    recipe: &Arc<Recipe>,
    epochs: Range<u64>,
) -> impl Iterator<Item = Result<Run>> + use<> {
    let (stream, recipe) = (Arc::clone(stream), Arc::clone(recipe));
    epochs.flat_map(move |epoch| {
        let mut pass = Pass::start(&stream, &recipe, epoch);
        std::iter::from_fn(move || {
            pass.as_mut().map_err(|error| error.clone()).and_then(Pass::next_run).transpose()
        })
    })
}

impl Pass {
    fn start(stream: &Arc<Stream>, recipe: &Arc<Recipe>, epoch: u64) -> Result<Self> {
        Ok(Self {
            stream: Arc::clone(stream),
            recipe: Arc::clone(recipe),
            epoch,
            runs: Some(stream.job.start(stream.job.corpus.whole())?),
            held: MemoryStore::new(stream.job.dtype),
            held_tokens: 0,
            held_ends: 0,
            last_document_ended: true,
            to_skip: 0,
            position: 0,
            first_supply: None,
            ready: VecDeque::new(),
        })
    }

    fn next_run(&mut self) -> Result<Option<Run>> {
        while self.ready.is_empty()
            && let Some(runs) = &mut self.runs
        {
            let run = runs.next().transpose()?;
            lock(&self.stream.report).clone_from(&runs.report);
            let Some(run) = run else {
                runs.finish()?;
                self.runs = None;
                self.release()?;
                break;
            };
            for (ids, ends) in run.stretches() {
                let skipped = self.to_skip.min(ids.len() as u64);
                self.held.push(ids.slice(skipped as usize..ids.len()), ends);
                self.to_skip -= skipped;
                self.held_tokens += ids.len() as u64 - skipped;
                self.held_ends += u64::from(ends);
                self.last_document_ended = ends;
            }
            let layout = &self.recipe.layout;
            let padded_rows = if layout.kind == LayoutKind::Padded { self.held_ends } else { 0 };
            if self.held_tokens / layout.stride + padded_rows + 1 >= self.recipe.dealer.stride() {
                self.release()?;
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Queues the steps that are certain, and keeps the tokens that they do not use up.
    fn release(&mut self) -> Result<()> {
        let (Recipe { layout, dealer, .. }, job, ended) =
            (&*self.recipe, &self.stream.job, self.runs.is_none());
        let store = std::mem::replace(&mut self.held, MemoryStore::new(job.dtype))
            .finish_as(job, ReadReport::default());
        let supply = Supply::of(Source::new(store, *layout, Shuffling::NONE)?);
        let source = &supply.sources[0];
        // The last row may yet grow, and whether the row before it trains on its end is not known.
        let certain = source.units.saturating_sub(if layout.has_segments() { 2 } else { 0 });
        let end = if ended { source.units } else { certain - certain % dealer.stride() };
        if ended && self.first_supply.is_none() {
            ensure!(end > 0, Input, "{}", source.no_rows());
            super::builder::check_has_batches(dealer, end)?;
        }

        let mut steps = self.recipe.steps(self.epoch, 0, 0, end).peekable();
        while steps.peek().is_some() {
            let mut steps: Vec<_> = steps.by_ref().take(self.recipe.run_steps()).collect();
            for step in &mut steps {
                self.position += dealer.stride();
                step.after = self.recipe.state(self.epoch, self.position);
            }
            let first_supply = Arc::clone(self.first_supply.get_or_insert_with(|| Arc::clone(&supply)));
            self.ready.push_back(Run { steps, supply: Arc::clone(&supply), first_supply });
        }
        if ended { Ok(()) } else { self.carry_over(source, end) }
    }

    /// Keeps the tokens from where row `first` of `source` starts.
    fn carry_over(&mut self, source: &Source, first: u64) -> Result<()> {
        let (store, mut rows) = (&source.store, Rows::default());
        let mut from = first.saturating_mul(self.recipe.layout.stride);
        if self.recipe.layout.has_segments() && first > 0 {
            source.push(0, first, &mut None, &mut rows)?;
            from = rows.iter().flatten().next().map_or(from, |piece| piece.start);
        }
        let tokens = store.token_count();
        self.to_skip += from.saturating_sub(tokens);
        (self.held_tokens, self.held_ends) = (tokens.saturating_sub(from), 0);
        let mut kept = Vec::new();
        store
            .cursor()
            .each_span(0..store.document_count(), |span| kept.extend((span.end() > from).then_some(span)))?;
        for span in kept {
            let (start, ends) = (span.start.max(from), span.end() < tokens || self.last_document_ended);
            store.cursor().read(start, span.end() - start, |ids| self.held.push(ids, ends))?;
            self.held_ends += u64::from(ends);
        }
        Ok(())
    }
}
