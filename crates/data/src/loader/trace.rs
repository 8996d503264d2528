//! From a step to the documents in it, and from a text or a document to the steps that serve it.
//!
//! Steps are planned again, for every rank, and no batch is filled.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use tokenloom_base::pipeline::Pipeline;
use tokenloom_base::{Result, ensure, error};

use super::exclude::{merge, overlapping};
use super::history::Start;
use super::sources::Sources;
use super::step::{LoaderSpec, MAX_RUN_STEPS, Run};
use super::{BatchPiece, Batches, Loader, State};
use crate::order::StepRanges;

/// A piece of a document, with the step that served it and the place that it was read from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TracedPiece {
    /// Counted from 0, from the run's first start.
    pub step: u64,
    /// The rank that had it.
    pub rank: u64,
    /// The row of that rank's batch.
    pub row: usize,
    /// Its source's name, or else path.
    pub source: String,
    /// The document's number in that source's whole store, unless the format has no boundaries.
    pub document: Option<u64>,
    /// The input that it was read from, if the store records that.
    pub file: Option<String>,
    /// Its line there, or its row in Parquet, from 1.
    pub line: Option<u64>,
    /// The fields of its record that `--keep` kept.
    pub fields: Map<String, Value>,
    /// The document's tokens before the piece.
    pub start: u64,
    /// The piece's length.
    pub tokens: u64,
    /// Its text, before any transform, if the tokenizer is known. Part of a character is written as its bytes.
    pub text: Option<String>,
}

/// The steps of a run, from its first start on, through every phase and change.
///
/// ```
/// # use tokenloom_data::{Layout, Loader, SAMPLE_TEXT, Store, Tokenizer};
/// let store = Store::from_text(SAMPLE_TEXT, &Tokenizer::gpt2())?;
/// let loader = Loader::builder(Layout::blocks(16)).build(store)?;
/// let trace = loader.trace(&loader.initial_state())?;
/// let text = trace.step(3)?[0].text.clone().unwrap();
/// assert_eq!(trace.find(&text)?.next().unwrap()?.step, 3);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Trace {
    loader: Loader<()>,
    state: State,
    epochs: Option<u64>,
    steps: Option<u64>,
}

/// For each source, the tokens to look for. With none, all are wanted.
type Wanted = Option<Arc<[Vec<Range<u64>>]>>;

impl<T> Loader<T> {
    /// Traces the run that `state` belongs to: back through its history, and on with this loader's settings.
    pub fn trace(&self, state: &State) -> Result<Trace> {
        let followed = self.with_stage(super::Stage::Workers(Arc::new(|_| Ok(())))).follow(state)?;
        Ok(Trace { loader: followed.loader, state: followed.state, epochs: None, steps: None })
    }
}

impl Trace {
    /// Searches up to the start of this epoch. By default a search ends with the epoch that the state stands in.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs: Some(epochs), ..self }
    }

    /// Searches up to this many batches past the state. By default a mixture is searched as far as the state.
    pub fn steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Every piece of step `number`, rank by rank and row by row. A skipped step is told as if it were served.
    pub fn step(&self, number: u64) -> Result<Vec<TracedPiece>> {
        self.pieces(number..number.saturating_add(1), None, StepRanges::default()).collect()
    }

    /// How many sources the run has had that the job no longer lists. A search passes over their rows.
    pub fn removed_sources(&self) -> usize {
        self.state.history.sources.len().saturating_sub(self.sources().all.len())
    }

    /// Each piece that holds any of `text`, however that was cut into tokens, in order of step.
    pub fn find(&self, text: &str) -> Result<Batches<TracedPiece>> {
        let end = self.end()?;
        let found = self.sources().all.iter().map(|source| {
            let mut tokens = source.kept.find(text, self.loader.worker_options)?;
            merge(&mut tokens);
            Ok(tokens)
        });
        Ok(self.search(end, found.collect::<Result<_>>()?))
    }

    /// Each piece of document `number` of `source`, or of every source that has so many, in order of step.
    pub fn document(&self, source: Option<&str>, number: u64) -> Result<Batches<TracedPiece>> {
        let sources = self.sources();
        let chosen =
            source.map_or_else(|| Ok((0..sources.all.len()).collect()), |name| sources.named(name))?;
        let found: Vec<_> =
            chosen.iter().map(|&index| sources.all[index].kept.kept_of_document(number)).collect();
        if found.iter().all(Result::is_err) {
            found[0].clone()?;
        }
        let mut wanted = vec![Vec::new(); sources.all.len()];
        chosen.into_iter().zip(found).for_each(|(index, tokens)| wanted[index].extend(tokens));
        wanted.iter_mut().for_each(merge);
        Ok(self.search(self.end()?, wanted))
    }

    /// The step at which a search ends.
    pub fn end(&self) -> Result<u64> {
        let (spec, taken) = (&self.loader.spec, self.state.steps().unwrap_or(0));
        let by_steps = self.steps.map(|steps| spec.skipped.after_others(taken, steps));
        if self.sources().mixture.is_some() {
            let endless =
                || error!(Settings, "a mixture never ends, so it needs --steps, or a state to --resume");
            return by_steps.or((taken > 0).then_some(taken)).ok_or_else(endless);
        }
        let own_epoch = self.state.epoch() + u64::from(self.state.epoch() == 0 || self.state.mark().1 > 0);
        let epochs = self.epochs.or(by_steps.is_none().then_some(own_epoch));
        let by_epochs = epochs.and_then(|epoch| self.state.at_mark((epoch, 0)).steps());
        Ok(by_steps.into_iter().chain(by_epochs).min().unwrap_or(0))
    }

    fn sources(&self) -> &Arc<Sources> {
        self.loader.sources().expect("only stored sources are followed")
    }

    fn search(&self, end: u64, wanted: Vec<Vec<Range<u64>>>) -> Batches<TracedPiece> {
        let end = if wanted.iter().all(Vec::is_empty) { 0 } else { end };
        Batches::new(self.pieces(0..end, Some(wanted.into()), self.loader.spec.skipped.clone()))
    }

    fn pieces(
        &self,
        steps: Range<u64>,
        wanted: Wanted,
        skipped: StepRanges,
    ) -> impl Iterator<Item = Result<TracedPiece>> + use<> {
        let starts = &self.state.history.starts;
        let ends = starts.iter().skip(1).map(|next| next.at.steps).chain([u64::MAX]);
        let stretches: Vec<_> = (starts.iter().cloned().zip(ends))
            .map(|(start, end)| (start.at.steps.max(steps.start)..end.min(steps.end), start))
            .filter(|(steps, _)| !steps.is_empty())
            .collect();
        let trace = self.clone();
        stretches.into_iter().flat_map(move |(steps, start)| {
            Batches::or_error(trace.pieces_since(&start, steps, wanted.clone(), skipped.clone()))
        })
    }

    /// Those of `steps`, which all ran with the settings of `start`.
    fn pieces_since(
        &self,
        start: &Start,
        steps: Range<u64>,
        mut wanted: Wanted,
        skipped: StepRanges,
    ) -> Result<Batches<TracedPiece>> {
        let (mut sources, schedule) = (Arc::clone(self.sources()), start.schedule.clone());
        let mut spec = LoaderSpec {
            schedule,
            skipped,
            batch_slots: 1,
            max_run_steps: MAX_RUN_STEPS,
            ..LoaderSpec::clone(&self.loader.spec)
        };
        spec.sampler = spec.schedule.sampler(&spec.schedule.shapes[0]);
        if let Some(mixture) = sources.mixture.as_ref().filter(|_| start.mixing.is_none()) {
            // The run's first source was alone then.
            let Some(index) = mixture.places[0] else {
                return if wanted.is_some() { Ok(Batches::new(std::iter::empty())) } else { Err(removed()) };
            };
            spec.excluded = spec.excluded.get(index).cloned().into_iter().collect();
            wanted = wanted.map(|wanted| [wanted[index].clone()].into());
            sources = Sources::lone(Arc::clone(&sources.all[index]), &sources.names[index]);
        }
        let is_fit = spec.schedule.row_slots == spec.layout.unit_slots()
            && spec.schedule.epoch_rows.is_none_or(|rows| rows == sources.end());
        ensure!(is_fit, State, "the state is damaged: its `history` has other rows");
        let (spec, from) = (Arc::new(spec), start.schedule.seek(start.at, |at| at.steps >= steps.start));
        let own = self.loader.keyed_steps(&spec, from, if start.mixing.is_some() { 1 } else { u64::MAX })?;
        let runs = spec.in_runs(
            own.take_while(move |step| step.as_ref().map_or(true, |step| steps.contains(&step.number))),
            &sources,
        );
        let worker = || {
            let wanted = wanted.clone();
            move |run: Run| pieces_of(&Arc::new(run), &wanted)
        };
        let found = Pipeline::start(self.loader.worker_options, runs, worker)?;
        Ok(Batches::new(found.flat_map(|run| {
            run.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())
        })))
    }
}

fn removed() -> tokenloom_base::Error {
    error!(
        Settings,
        "the step has rows of a source that was removed; list that too, with a weight of 0 and --allow-change"
    )
}

fn pieces_of(run: &Arc<Run>, wanted: &Wanted) -> Result<Vec<TracedPiece>> {
    let (mut held, mut pieces) = (run.held(), Vec::new());
    let is_wanted = |source: usize, tokens| {
        wanted.as_ref().is_none_or(|all| overlapping(&all[source], tokens).next().is_some())
    };
    for (index, step) in run.steps.iter().map(|step| step.number).enumerate() {
        for rank in 0..run.spec.schedule.world_size {
            let plan = run.plan(index, rank, &mut held)?;
            if wanted.is_none()
                && run.sources.mixture.is_some()
                && plan.sources.iter().any(|row| row.source.is_none())
            {
                return Err(removed());
            }
            plan.for_each_piece(
                is_wanted,
                |BatchPiece { row, source, document, start, tokens, .. }, index, range| {
                    let store = &run.sources.all[index].kept;
                    let text = run
                        .spec
                        .tokenizer
                        .as_ref()
                        .map(|own| own.decode_escaped(&store.tokens(range)?))
                        .transpose()?;
                    let origin = document.map(|number| store.origin(number)).transpose()?.flatten();
                    let (file, line, fields) = origin
                        .map_or_else(Default::default, |own| (Some(own.file), Some(own.line), own.fields));
                    pieces.push(TracedPiece {
                        step,
                        rank,
                        row,
                        source,
                        document,
                        file,
                        line,
                        fields,
                        start,
                        tokens,
                        text,
                    });
                    Ok(())
                },
            )?;
        }
    }
    Ok(pieces)
}
