//! What a job's tasks are, and where each leaves its files.
//!
//! A stage that deduplicates ends a pass over the documents. Phases that match its keys follow, and the next
//! pass starts with their verdicts.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;
use tokenloom_base::files::read_text;
pub use tokenloom_base::job::Task;
use tokenloom_base::job::{Output, Stamps};
use tokenloom_base::machine::available_workers;
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::settings::keys_of;
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::{Corpus, Input, InputRange, ReadOptions, curated};
use tokenloom_location::{Destination, Location};
use xxhash_rust::xxh3::xxh3_128;

use super::Phase;
use crate::dedup::sort::Sorter;
use crate::report::{Scrubber, Stats};
use crate::stages::Step;
use crate::{CurateConfig, Extractor, Report, Stage, chat};

const DEFAULT_SHARD_BYTES: u64 = 256 << 20;
const DEFAULT_MEMORY_BYTES: u64 = 1_000_000_000;
/// Each of these tasks reads a slice of every pass's keys, so more would mostly seek.
const MAX_MATCH_TASKS: usize = 256;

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
        let stages = config.checked_stages()?;
        config.fuzzy_dedup.check()?;
        let corpus = corpus.map_or_else(|| Corpus::open(&config.inputs, &config.read_options()), Ok)?;
        let corpus = outside(&corpus, config, &out)?;
        let mut inputs = Stamps::default();
        let (hash, claim) = identity(config, &corpus, &mut inputs)?;
        let input_ranges = corpus.tasks(config.shard_size.map_or(DEFAULT_SHARD_BYTES, |size| size.0))?;

        let (mut passes, mut phases, tasks) = (Vec::new(), Vec::new(), input_ranges.len());
        let ends = stages.iter().copied().filter(|stage| stage.is_global()).map(Some).chain([None]);
        for (pass, (local, ends_in)) in stages.split(|stage| stage.is_global()).zip(ends).enumerate() {
            let steps = local.iter().map(|&stage| Step::new(stage, config)).collect::<Result<_>>()?;
            passes.push(Pass { phase: phases.len(), steps, ends_in });
            let mut add =
                |name: String, tasks: usize, work| phases.push((Phase { name, tasks: tasks as u64 }, work));
            let first = if pass == 0 { "read" } else { "drop copies" };
            add(
                [first]
                    .into_iter()
                    .chain(local.iter().map(|stage| stage.name()))
                    .collect::<Vec<_>>()
                    .join(", "),
                tasks,
                Work::Pass(pass),
            );
            if let Some(stage) = ends_in {
                add(format!("{stage}: match"), tasks.min(MAX_MATCH_TASKS), Work::Match(pass));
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

/// The plan's hash, and the claim on its work. That also covers when each file was last changed, so that work
/// on an older version is never resumed.
fn identity(config: &CurateConfig, corpus: &Corpus, inputs: &mut Stamps) -> Result<(String, String)> {
    let mut settings =
        CurateConfig { inputs: Vec::new(), out: None, workers: None, memory_limit: None, ..config.clone() };
    let CurateConfig { safety, decontaminate, .. } = &mut settings;
    let lists = [
        (Stage::Safety, &mut safety.word_files),
        (Stage::Safety, &mut safety.domain_files),
        (Stage::Decontaminate, &mut decontaminate.benchmarks),
    ];
    let mut corpora = vec![corpus.clone()];
    for (stage, paths) in lists.map(|(stage, paths)| (stage, std::mem::take(paths))) {
        if config.stages.contains(&stage) && !paths.is_empty() {
            corpora.push(Corpus::open(paths, &ReadOptions::default())?);
        }
    }
    corpora.iter().for_each(|corpus| corpus.stamp(inputs));
    let files = || corpora.iter().flat_map(Corpus::inputs);
    let sizes: Vec<_> = files().map(|input| (&input.relative_name, input.size_bytes)).collect();
    // A pipe is never the same twice.
    let version =
        |input: &Input| input.location().map_or(Some(SystemTime::now().into()), |file| file.version().ok());
    let times: Vec<_> = files().map(|input| version(input)).collect();
    let hash_of = |text: String| format!("{:032x}", xxh3_128(text.as_bytes()));
    let mut settings = keys_of(&settings)?;
    settings.retain(|key, _| key != "chat" || config.chat);
    settings.retain(|key, _| key != "extractor" || config.extractor != Extractor::default());
    let hash = hash_of(json!([settings, sizes]).to_string());
    let claim = hash_of(format!("{} {hash} {times:?}", env!("CARGO_PKG_VERSION")));
    Ok((hash, claim))
}
