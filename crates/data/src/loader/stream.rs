//! Rows from a corpus as it is read, in flat memory.
//!
//! The tokens at hand become a small store, which is planned like any other. The steps that later
//! tokens cannot change go out, and the rest is carried over. So the batches are those of an
//! unshuffled loader by construction.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::ReadReport;

use super::source::{Shuffling, Source};
use super::sources::Sources;
use super::step::{LoaderSpec, Run};
use crate::order::{Place, Progress, Schedule};
use crate::permute::mix;
use crate::rows::{Coverage, Layout, LayoutKind, Overlong, Rows};
use crate::store::{Ids, MemoryStore, Part, Runs, Tokenizing};

pub(super) struct Stream {
    pub job: Tokenizing,
    seed: u64,
    /// What has become of the records of the latest pass so far.
    pub report: Mutex<ReadReport>,
    /// Where the tokens went, once a pass has reached the end.
    pub coverage: Mutex<Option<Coverage>>,
}

impl Stream {
    pub fn new(job: Tokenizing, seed: u64) -> Self {
        Self { job, seed, report: Mutex::default(), coverage: Mutex::default() }
    }
}

/// One reading of the corpus.
struct Pass {
    stream: Arc<Stream>,
    spec: Arc<LoaderSpec>,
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
    first_sources: Option<Arc<Sources>>,
    ready: VecDeque<Run>,
    account: Account,
}

/// The coverage of a pass, kept as its documents go by.
#[derive(Default)]
struct Account {
    coverage: Coverage,
    /// The tokens so far of the document that has not ended.
    length: u64,
}

impl Account {
    /// Counts `part`, and says whether it goes into rows. A conversation comes whole, so it can be dropped.
    fn admits(&mut self, part: Part, layout: &Layout, added_after: u64) -> bool {
        if layout.pairs {
            let mut sides = part.sequences().map(|side| {
                let (within, beyond) = loss_tokens(side.loss.unwrap_or_default(), layout);
                (side.ids.len() as u64, within, beyond)
            });
            return self.coverage.add_pair(layout, std::array::from_fn(|_| sides.next().unwrap_or_default()));
        }
        self.length += part.ids.len() as u64;
        let (coverage, length) = (&mut self.coverage, self.length);
        let overlong = layout.has_segments() && length > layout.length;
        let dropped = overlong && layout.overlong_policy() == Overlong::Drop;
        if let Some(marks) = part.loss {
            let (loss, (within, beyond)) =
                (coverage.loss.get_or_insert_default(), loss_tokens(marks, layout));
            loss.loss_tokens += within + beyond;
            if overlong {
                loss.add_overlong(layout.overlong_policy(), within, beyond);
            }
        }
        if part.ends {
            coverage.add_document(layout, added_after, length, if dropped { 0 } else { length });
            self.length = 0;
        }
        !dropped
    }

    fn finish(&self, layout: &Layout) -> Coverage {
        let Coverage { rows, tokens, loss, .. } = self.coverage;
        match layout.has_segments() {
            true => self.coverage.in_rows(rows, rows * layout.length),
            false => Coverage { loss, ..Coverage::of_windows(tokens, rows, layout.length, layout.stride) },
        }
    }
}

/// The loss tokens within a row's reach, and beyond it.
fn loss_tokens(marks: &[bool], layout: &Layout) -> (u64, u64) {
    let count = |marks: &[bool]| marks.iter().filter(|&&counts| counts).count() as u64;
    let (within, beyond) = marks.split_at(marks.len().min(layout.length as usize + 1));
    (count(within), count(beyond))
}

pub(super) fn runs(
    stream: &Arc<Stream>,
    spec: &Arc<LoaderSpec>,
    epochs: Range<u64>,
) -> impl Iterator<Item = Result<Run>> + use<> {
    let (stream, spec) = (Arc::clone(stream), Arc::clone(spec));
    let runs = epochs.flat_map(move |epoch| {
        let mut pass = Pass::start(&stream, &spec, epoch);
        std::iter::from_fn(move || {
            pass.as_mut().map_err(|error| error.clone()).and_then(Pass::next_run).transpose()
        })
    });
    let mut numbers = 0..;
    runs.map(move |mut run| {
        run.iter_mut()
            .flat_map(|run| &mut run.steps)
            .zip(&mut numbers)
            .for_each(|(step, own)| step.number = own);
        run
    })
}

impl Pass {
    fn start(stream: &Arc<Stream>, spec: &Arc<LoaderSpec>, epoch: u64) -> Result<Self> {
        Ok(Self {
            stream: Arc::clone(stream),
            spec: Arc::clone(spec),
            epoch,
            runs: Some(stream.job.start(stream.job.corpus.whole())?),
            held: MemoryStore::new(stream.job.dtype),
            held_tokens: 0,
            held_ends: 0,
            last_document_ended: true,
            to_skip: 0,
            position: 0,
            first_sources: None,
            ready: VecDeque::new(),
            account: Account::default(),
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
            for part @ Part { ids, ends, .. } in run.parts() {
                if !self.account.admits(part, &self.spec.layout, self.stream.job.added.after.len() as u64) {
                    continue;
                }
                let skipped = self.to_skip.min(ids.len() as u64);
                self.held.push(part.slice(skipped as usize..ids.len(), ends));
                self.to_skip -= skipped;
                self.held_tokens += ids.len() as u64 - skipped;
                self.held_ends += u64::from(ends);
                self.last_document_ended = ends;
            }
            let layout = &self.spec.layout;
            let padded_rows = if layout.kind == LayoutKind::Padded { self.held_ends } else { 0 };
            if self.held_tokens / layout.stride + padded_rows + 1 >= self.spec.sampler.stride() {
                self.release()?;
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Queues the steps that are certain, and keeps the tokens that they do not use up.
    fn release(&mut self) -> Result<()> {
        let (LoaderSpec { layout, sampler, .. }, job, ended) =
            (&*self.spec, &self.stream.job, self.runs.is_none());
        let store = std::mem::replace(&mut self.held, MemoryStore::new(job.dtype))
            .finish_as(job, ReadReport::default());
        let sources = Sources::lone(Arc::new(Source::new(store, *layout, Shuffling::NONE)?), "");
        let source = &sources.all[0];
        // The last row may yet grow, and whether the row before it trains on its end is not known.
        let certain = source.units.saturating_sub(if layout.has_segments() { 2 } else { 0 });
        let end = if ended { source.units } else { certain - certain % sampler.stride() };
        self.account.coverage.rows += end * layout.rows_per_unit();
        if ended && self.first_sources.is_none() {
            ensure!(
                end > 0 || self.account.coverage.lost_tokens == 0,
                Input,
                "every conversation is longer than max_length {}; raise it, or choose another --overlong",
                layout.length
            );
            ensure!(end > 0, Input, "{}", source.no_rows());
            super::builder::check_has_batches(sampler, end)?;
        }

        if ended {
            *lock(&self.stream.coverage) = Some(self.account.finish(layout));
        }

        let schedule = Schedule::new(*sampler, layout.unit_slots(), Some(end), &[]);
        let spec = Arc::new(LoaderSpec { schedule, ..LoaderSpec::clone(&self.spec) });
        let mut steps = spec.steps(Progress::default(), 1).peekable();
        while steps.peek().is_some() {
            let mut steps: Vec<_> = steps.by_ref().take(self.spec.run_steps()).collect();
            for step in &mut steps {
                // Rows are numbered anew in each stretch that is held, so the position keys their generators.
                (step.epoch, step.key) = (self.epoch, mix(mix(self.stream.seed, self.epoch), self.position));
                self.position += sampler.stride();
                step.after = Place { epoch: self.epoch, position: self.position, offset: 0 };
            }
            let first_sources = Arc::clone(self.first_sources.get_or_insert_with(|| Arc::clone(&sources)));
            self.ready.push_back(Run { first_sources, ..spec.run(steps, &sources) });
        }
        if ended { Ok(()) } else { self.carry_over(source, end) }
    }

    /// Keeps the tokens from where row `first` of `source` starts.
    fn carry_over(&mut self, source: &Source, first: u64) -> Result<()> {
        let (store, mut rows) = (&source.store, Rows::default());
        let mut from = first.saturating_mul(self.spec.layout.stride);
        if self.spec.layout.has_segments() && first > 0 {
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
            let (loss, preference) =
                (store.loss_mask(start..span.end())?, store.cursor().locate(start)?.preference);
            // What is held is one shard, so a document comes in one part.
            let keep = |ids: Ids| self.held.push(Part { ids, loss: loss.as_deref(), preference, ends });
            store.cursor().read(start, span.end() - start, keep)?;
            self.held_ends += u64::from(ends);
        }
        Ok(())
    }
}
