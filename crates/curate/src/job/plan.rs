//! What a job's tasks are, and where each leaves its files.
//!
//! A stage that deduplicates ends a pass over the documents. Phases that match its keys follow, and the next
//! pass starts with their verdicts.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use tokenloom_base::files::read_text;
pub use tokenloom_base::job::Task;
use tokenloom_base::job::{Output, Stamps};
use tokenloom_base::machine::available_workers;
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::{Corpus, InputRange, curated};
use tokenloom_location::{Destination, Location};

use super::Phase;
use super::identity::identity;
use crate::dedup::sort::Sorter;
use crate::report::{Scrubber, Stats};
use crate::stages::Step;
use crate::{CurateConfig, Report, Stage, chat};

const DEFAULT_SHARD_BYTES: u64 = 256 << 20;
const DEFAULT_MEMORY_BYTES: u64 = 1_000_000_000;
/// Each match task reads a slice of every task's keys, and every task a slice of each match task's finds. So
/// their number goes by the size of the inputs, within these bounds, and not by the number of tasks.
const MATCH_TASKS: RangeInclusive<usize> = 4..=256;

/// What a phase does, for the pass with this number.
#[derive(Clone, Copy)]
pub enum Work {
    Pass(usize),
    Match(usize),
    Verify(usize),
    Resolve(usize),
}

pub struct Pass {
    pub phase: usize,
    pub steps: Vec<Step>,
    /// The stage that this pass makes keys for. The last pass has none.
    pub ends_in: Option<Stage>,
}

pub struct Plan {
    pub config: CurateConfig,
    pub corpus: Corpus,
    pub input_ranges: Vec<Vec<InputRange>>,
    /// What reports call each input, by its name as typed.
    pub file_names: HashMap<String, String>,
    pub passes: Vec<Pass>,
    pub phases: Vec<(Phase, Work)>,
    pub scrubber: Scrubber,
    pub inputs: Stamps,
    pub destination: Destination,
    /// Where the job writes on this machine.
    pub output: Output,
    /// Of the settings, and of the inputs' names and sizes. It goes into the report.
    pub hash: String,
}

impl Plan {
    pub fn new(config: &CurateConfig, corpus: Option<Corpus>) -> Result<Self> {
        let out = config
            .out
            .clone()
            .ok_or_else(|| error!(Settings, "there is no folder to write; pass --out DIR"))?;
        config.checked_stages()?;
        config.fuzzy_dedup.check()?;
        let corpus = corpus.map_or_else(|| Corpus::open(&config.inputs, &config.read_options()), Ok)?;
        let corpus = outside(&corpus, config, &out)?;
        let mut inputs = Stamps::default();
        let (hash, mut claim) = identity(config, &corpus, &mut inputs)?;
        let input_ranges = corpus.tasks(config.shard_size.map_or(DEFAULT_SHARD_BYTES, |size| size.0))?;

        let (mut passes, mut phases, tasks) = (Vec::new(), Vec::new(), input_ranges.len());
        let match_tasks = match config.stages.iter().any(|stage| stage.is_global()) {
            true => match_tasks(&corpus, tasks, &out, &mut claim),
            false => 0,
        };
        for (pass, (steps, ends_in)) in Step::all(config)?.into_iter().enumerate() {
            let first = if pass == 0 { "read" } else { "drop copies" };
            let names: Vec<_> = [first].into_iter().chain(steps.iter().map(|step| &*step.name)).collect();
            let name = names.join(", ");
            passes.push(Pass { phase: phases.len(), steps, ends_in });
            let mut add =
                |name: String, tasks: usize, work| phases.push((Phase { name, tasks: tasks as u64 }, work));
            add(name, tasks, Work::Pass(pass));
            if let Some(stage) = ends_in {
                add(format!("{stage}: match"), match_tasks, Work::Match(pass));
            }
            if ends_in == Some(Stage::FuzzyDedup) {
                add("fuzzy-dedup: verify".into(), tasks, Work::Verify(pass));
                add("fuzzy-dedup: resolve".into(), 1, Work::Resolve(pass));
            }
        }
        // Deduplication looks documents up in every task's files, which so have to stay on a disk.
        let destination = match phases.len() {
            1 => Destination::by_task(&out, &claim)?,
            _ => Destination::at_the_end(&out, &claim)?,
        };
        Ok(Self {
            scrubber: Scrubber::new(config)?,
            file_names: file_names(&corpus),
            output: curated::output(destination.folder(), claim),
            destination,
            config: config.clone(),
            corpus,
            input_ranges,
            passes,
            phases,
            inputs,
            hash,
        })
    }

    /// What the report calls each stage, in order.
    pub fn stage_names(&self) -> Vec<&str> {
        let of_pass = self.passes.iter().flat_map(|pass| {
            pass.steps.iter().map(|step| &*step.name).chain(pass.ends_in.map(|stage| stage.name()))
        });
        [Stage::Reading.name()].into_iter().chain(of_pass).collect()
    }

    /// The largest batch that a custom stage of the pass takes.
    pub fn custom_batch_size(&self, pass: usize) -> Option<usize> {
        self.passes[pass].steps.iter().filter(|step| step.stage == Stage::Custom).map(Step::batch_size).max()
    }

    pub fn tasks(&self, phase: usize) -> impl Iterator<Item = Task> + use<> {
        (0..self.phases[phase].0.tasks as usize).map(move |index| Task { phase, index })
    }

    /// A file that `task` writes.
    pub fn path(&self, task: Task, kind: &str) -> PathBuf {
        self.output.work().join(task.to_string()).with_extension(kind)
    }

    /// How much a phase has to read.
    pub fn bytes_of(&self, phase: usize) -> Option<u64> {
        let (before, kind) = match self.phases[phase].1 {
            Work::Pass(0) => return self.corpus.size_bytes(),
            Work::Pass(pass) => (self.passes[pass - 1].phase, "spool"),
            _ => (phase - 1, "entries"),
        };
        self.tasks(before).map(|task| Some(self.path(task, kind).metadata().ok()?.len())).sum()
    }

    /// At most two sorters are full at once. The other half of the memory is for documents and dictionaries.
    pub fn sorter(&self) -> Sorter {
        Sorter::new(
            self.output.work(),
            self.config.memory_limit.map_or(DEFAULT_MEMORY_BYTES, |limit| limit.0) / 4,
        )
    }

    pub fn worker_options(&self) -> WorkerOptions {
        let workers = self.config.workers.unwrap_or_else(available_workers);
        WorkerOptions { name: "curate", workers, prefetch: 4, may_block: self.corpus.size_bytes().is_none() }
    }

    pub fn report(&self) -> Result<Report> {
        let file = self.destination.location().join(curated::REPORT_FILE);
        serde_json::from_str(&file.read_text()?)
            .map_err(|cause| error!(Input, "{file} is no curation report: {cause}"))
    }

    pub fn receipt(&self, task: Task) -> Result<Stats> {
        let path = self.path(task, "receipt");
        serde_json::from_str(&read_text(&path)?).map_err(|cause| self.damaged(&path, &cause))
    }

    pub fn damaged(&self, path: &Path, cause: &dyn std::fmt::Display) -> tokenloom_base::Error {
        error!(
            Store,
            "{} is damaged ({cause}); remove {} and run the job again",
            path.display(),
            self.output.work().display()
        )
    }
}

/// The first release had one for each task, and work that it began in `out` goes on so. Any other number is part of
/// the `claim`.
fn match_tasks(corpus: &Corpus, tasks: usize, out: &Path, claim: &mut String) -> usize {
    let full_shards = corpus.size_bytes().unwrap_or(0).div_ceil(DEFAULT_SHARD_BYTES) as usize;
    let (first, now) = (
        tasks.min(*MATCH_TASKS.end()),
        tasks.min(full_shards.clamp(*MATCH_TASKS.start(), *MATCH_TASKS.end())),
    );
    if now == first || read_text(&out.join(".curating/plan")).is_ok_and(|claimant| claimant == *claim) {
        return first;
    }
    *claim += &format!("-{now}");
    now
}

/// The inputs, less what an earlier run wrote into one of their folders.
fn outside(corpus: &Corpus, config: &CurateConfig, out: &Path) -> Result<Corpus> {
    let corpus = corpus.without(out);
    let out = Location::parse(out)?;
    // A glob is judged by the folder that it starts from.
    let is_inside = |input: &PathBuf| match Location::is_url(input) {
        true => Location::parse(input).is_ok_and(|input| input.is_within(&out)),
        false => input
            .ancestors()
            .find(|path| path.exists())
            .is_some_and(|path| Location::local(path).is_within(&out)),
    };
    ensure!(
        !corpus.inputs().is_empty() && !config.inputs.iter().any(is_inside),
        Settings,
        "an input lies inside {out}, and inputs are never changed; choose another folder"
    );
    match config.chat {
        true => corpus
            .whole_records(&config.field.as_deref().into_iter().chain(chat::COLUMNS).collect::<Vec<_>>()),
        false => corpus.whole_records(&[config.field()]),
    }
}

/// A file goes by its path below the argument that found it, and by its place among the inputs too if that
/// is taken. So names are the same wherever the inputs lie.
fn file_names(corpus: &Corpus) -> HashMap<String, String> {
    let (mut taken, mut names) = (HashSet::new(), HashMap::new());
    for (number, input) in (1..).zip(corpus.inputs()) {
        let name = &input.relative_name;
        names.entry(input.name.clone()).or_insert_with(|| match taken.insert(name) {
            true => name.clone(),
            false => format!("{name} (input {number})"),
        });
    }
    names
}
