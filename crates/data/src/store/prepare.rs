//! A corpus to a store, on disk or in a bucket: plan, tasks, commit.
//!
//! The plan depends only on the sorted inputs and the settings. A task writes one shard and leaves a
//! receipt. So one thread, many threads and many machines write the same bytes.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokenloom_base::job::{Call, Job, Output, Runner, Stamps, Task};
use tokenloom_base::{Result, TaskReport, ensure, error, files};
use tokenloom_corpus::{Corpus, InputRange, ReadReport};
use tokenloom_location::{Destination, Existing, Location, Part, Uploadable, Version};
use xxhash_rust::xxh3::xxh3_128;

use super::manifest::{self, Description, InputEntry, Manifest, ShardEntry, TokenizerEntry};
use super::origin::input_names;
use super::tokenize::{TokenizeOptions, Tokenizing};
use super::{CacheOptions, Column, Store, shard::check_size, writer::ShardWriter};

pub(super) const DEFAULT_SHARD_BYTES: u64 = 256 << 20;

/// Tokenizes a corpus into a store. Killed at any moment it leaves no store, and run again it keeps
/// the tasks that it had finished.
///
/// ```no_run
/// # use tokenloom_data::*;
/// let corpus = Corpus::open(["pages/*.jsonl.zst"], &ReadOptions::default())?;
/// let store = Prepare::new(&corpus, &TokenizeOptions::default(), "pages.store").run()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Prepare {
    corpus: Corpus,
    options: TokenizeOptions,
    out: PathBuf,
    shard_bytes: u64,
    overwrite: bool,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    plan: String,
    shard: ShardEntry,
    report: ReadReport,
    /// Of the last input that the task read. 0.1.0 did not count them.
    line_breaks: Option<u64>,
    /// When each input was last changed, so that an edit that keeps its size is noticed.
    modified: Vec<Option<Version>>,
}

impl Prepare {
    /// A job that writes `corpus` to the folder `out`, which may be in a bucket: `s3://…`, `gs://…` or `az://…`.
    pub fn new(corpus: &Corpus, options: &TokenizeOptions, out: impl AsRef<Path>) -> Self {
        let out = out.as_ref().to_owned();
        Self {
            corpus: corpus.without(&out),
            options: options.clone(),
            out,
            shard_bytes: DEFAULT_SHARD_BYTES,
            overwrite: false,
        }
    }

    /// How much input, as stored, goes into one task and so one shard. The default is 256 MiB.
    pub fn shard_bytes(self, shard_bytes: u64) -> Self {
        Self { shard_bytes, ..self }
    }

    /// Allows replacing a store, or unfinished work of another job, in the folder.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Runs every task that is not finished, and commits.
    pub fn run(&self) -> Result<Store> {
        self.run_reporting().map(|(store, _)| store)
    }

    /// [`run`](Self::run), and how many tasks an earlier run had finished.
    pub fn run_reporting(&self) -> Result<(Store, TaskReport)> {
        self.call_and_open(Call::Run)
    }

    /// Runs share `index` of `shares`, counted from 0, and does not commit. Any number of processes
    /// that see the same folder or bucket may run shares at once, and running one twice is harmless.
    pub fn run_share(&self, index: u64, shares: u64) -> Result<TaskReport> {
        let (job, destination) = self.plan()?;
        destination.run(&Runner { job, overwrite: self.overwrite }, Call::Share { phase: 0, index, shares })
    }

    /// Commits the work of the shares. It runs no task, and says which are missing.
    pub fn commit(&self) -> Result<Store> {
        self.call_and_open(Call::Commit).map(|(store, _)| store)
    }

    fn call_and_open(&self, call: Call) -> Result<(Store, TaskReport)> {
        let (job, destination) = self.plan()?;
        let runner = Runner { job, overwrite: self.overwrite };
        let report = destination.run(&runner, call)?;
        Ok((
            Store::open_knowing(&self.out, &CacheOptions::default(), runner.job.description.tokenizer)?,
            report,
        ))
    }

    fn plan(&self) -> Result<(Plan, Destination)> {
        ensure!(
            !self.corpus.inputs().is_empty(),
            Settings,
            "every input lies inside {}; choose another folder",
            Location::shown(&self.out)
        );
        let mut stamps = Stamps::default();
        self.corpus.stamp(&mut stamps);
        let job = self.options.settle(&self.corpus)?;
        let inputs = self.corpus.inputs().iter();
        let mut description = Description {
            tokenizer: job.known_tokenizer().map(TokenizerEntry::of),
            dtype: job.dtype,
            added: job.added.clone(),
            special: self.options.special,
            chat: job.chat_settings().cloned(),
            keep: self.options.keep.clone(),
            inputs: inputs
                .map(|input| InputEntry {
                    name: input.relative_name.clone(),
                    bytes: input.size_bytes,
                    path: None,
                })
                .collect(),
        };
        let mut identity = json!([description, self.corpus.options(), self.shard_bytes]).to_string();
        identity.extend(job.identity());
        let hash = format!("{:032x}", xxh3_128(identity.as_bytes()));
        for (input, path) in description.inputs.iter_mut().zip(input_names(&self.corpus)) {
            input.path = Some(path).filter(|path| *path != input.name);
        }
        let destination = Destination::by_task(&self.out, &hash)?;
        let plan = Plan {
            output: manifest::output(destination.folder(), hash.clone()),
            inputs: stamps,
            hash,
            tasks: job.corpus.tasks(self.shard_bytes)?,
            job,
            description,
        };
        Ok((plan, destination))
    }
}

struct Plan {
    job: Tokenizing,
    description: Description,
    hash: String,
    tasks: Vec<Vec<InputRange>>,
    inputs: Stamps,
    output: Output,
}

impl Plan {
    fn path(&self, task: usize, extension: &str) -> PathBuf {
        self.output.work().join(manifest::shard_name(task)).with_extension(extension)
    }

    fn modified(&self, task: usize) -> Vec<Option<Version>> {
        self.tasks[task].iter().map(|input_range| input_range.input.location()?.version().ok()).collect()
    }

    fn receipt(&self, task: usize) -> Result<Receipt> {
        let path = self.path(task, "receipt");
        serde_json::from_str(&files::read_text(&path)?)
            .map_err(|cause| error!(Store, "{} is damaged ({cause}); run the job again", path.display()))
    }

    /// The receipt that this plan's task left, if its inputs have not changed since.
    fn current_receipt(&self, task: usize) -> Option<Receipt> {
        let receipt = self.receipt(task).ok()?;
        let unchanged = receipt.modified == self.modified(task) && !receipt.modified.contains(&None);
        (receipt.plan == self.hash && unchanged).then_some(receipt)
    }
}

/// A change to an input makes only its own tasks stale, unless it changes the input's size and so the plan.
impl Job for Plan {
    const RESULT: &'static str = "a store";
    const MANIFEST: &'static str = manifest::FILE_NAME;

    fn output(&self) -> &Output {
        &self.output
    }

    fn inputs(&self) -> &Stamps {
        &self.inputs
    }

    fn holds_a_result(&self) -> bool {
        Manifest::is_at(&self.output.path(Self::MANIFEST))
    }

    fn is_committed(&self) -> bool {
        Manifest::of(&self.output).is_some_and(|manifest| manifest.plan == self.hash)
    }

    fn listed(&self) -> Result<Option<Vec<String>>> {
        Ok(Manifest::of(&self.output).map(|manifest| manifest.files()))
    }

    fn phases(&self) -> Vec<usize> {
        vec![self.tasks.len()]
    }

    fn task_name(&self, task: Task) -> String {
        manifest::shard_name(task.index)
    }

    fn is_finished(&self, Task { index, .. }: Task) -> bool {
        // A commit without a journal, which is 0.1.0's, may have moved the shard up already.
        let is_moving = || self.output.work().join(Self::MANIFEST).exists() && !self.holds_a_result();
        self.current_receipt(index).is_some_and(|Receipt { shard, .. }| {
            shard.files().all(|(extension, size)| {
                let has =
                    |folder: &Path| check_size(&folder.join(&shard.name).with_extension(extension), size);
                has(self.output.work()).is_ok()
                    || is_moving()
                        && !self.path(index, extension).exists()
                        && has(self.output.folder()).is_ok()
            })
        })
    }

    fn is_current(&self) -> bool {
        (0..self.tasks.len()).all(|task| self.current_receipt(task).is_some())
    }

    fn passed(&self, task: Option<Task>) {
        let size = |InputRange { input, range }: &InputRange| {
            range.as_ref().map(|range| range.end - range.start).or(input.size_bytes)
        };
        self.job
            .advance_progress(task.iter().flat_map(|task| &self.tasks[task.index]).filter_map(size).sum());
    }

    fn run_task(&self, task: Task) -> Result<()> {
        let (name, task) = (self.task_name(task), task.index);
        let (input_ranges, modified) = (&self.tasks[task], self.modified(task));
        let mut runs = self.job.start(input_ranges.clone())?;
        let mut writer = ShardWriter::create(self.output.work(), name, self.job.dtype)?;
        runs.try_for_each(|run| run.and_then(|run| writer.write_run(&run)))?;
        self.inputs.check_only(input_ranges.iter().filter_map(|input_range| input_range.input.path()))?;
        let receipt = Receipt {
            plan: self.hash.clone(),
            shard: writer.finish()?,
            report: runs.report,
            line_breaks: Some(runs.line_breaks),
            modified,
        };
        let text =
            serde_json::to_vec(&receipt).map_err(|cause| error!(Io, "cannot record task {task}: {cause}"))?;
        files::write_atomically(&self.path(task, "receipt"), &text)
    }

    fn stage(&self) -> Result<Vec<(String, String)>> {
        let (mut shards, mut report) = (Vec::new(), ReadReport::default());
        let mut lines = Some(0);
        for (task, input_ranges) in self.tasks.iter().enumerate() {
            let mut receipt = self.receipt(task)?;
            let goes_on = input_ranges[0].range.as_ref().is_some_and(|range| range.start > 0);
            lines = if goes_on { lines } else { Some(0) };
            match lines {
                Some(lines) => receipt.shard.lines_before = lines,
                None => _ = receipt.shard.xxh3_128.columns.remove(Column::Origins.name()),
            }
            lines = lines.zip(receipt.line_breaks).map(|(before, own)| before + own);
            shards.push(receipt.shard);
            report.add(receipt.report);
        }
        if report.documents == 0 {
            return Err(self.job.corpus.nothing_found(&report));
        }
        Manifest::new(self.description.clone(), self.hash.clone(), shards, report).stage(&self.output)
    }
}

impl Uploadable for Plan {
    fn existing(&self, manifest: &Path) -> Option<Existing> {
        existing_store(manifest, &self.hash)
    }

    fn is_part(name: &str) -> bool {
        is_shard_file(name)
    }

    fn has_current_receipt(&self, task: Task) -> bool {
        self.current_receipt(task.index).is_some()
    }

    fn parts(&self, task: Task) -> Result<Vec<Part>> {
        let shard = self.receipt(task.index)?.shard;
        let part = |(extension, _)| {
            let name = format!("{}.{extension}", shard.name);
            let size_bytes = shard.files().find(|file| file.0 == extension).map(|file| file.1);
            Part { work_name: name.clone(), name, size_bytes }
        };
        Ok(shard.xxh3_128.by_extension().map(part).collect())
    }
}

/// The store whose manifest is at `path`, as the plan with this hash finds it.
pub(super) fn existing_store(path: &Path, plan: &str) -> Option<Existing> {
    let manifest = Manifest::is_at(path).then(|| Manifest::read(path).ok())?;
    let is_same_plan = manifest.as_ref().is_some_and(|manifest| manifest.plan == plan);
    Some(Existing { is_same_plan, files: manifest.map(|manifest| manifest.files()).unwrap_or_default() })
}

pub(super) fn is_shard_file(name: &str) -> bool {
    name.split_once('.').is_some_and(|(stem, extension)| {
        stem.parse().is_ok_and(|index| manifest::shard_name(index) == stem)
            && ["bin", "idx"].into_iter().chain(Column::ALL.map(Column::name)).any(|own| own == extension)
    })
}
