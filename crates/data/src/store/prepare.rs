//! A corpus to a store on disk: plan, tasks, commit.
//!
//! The plan depends only on the sorted inputs and the settings. A task writes one shard and leaves a
//! receipt. So one thread, many threads and many machines write the same bytes.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokenloom_base::{Result, TaskReport, ensure, error, files};
use tokenloom_corpus::{Corpus, InputRange, ReadReport};
use xxhash_rust::xxh3::xxh3_128;

use super::manifest::{self, Description, InputEntry, Manifest, ShardEntry, TokenizerEntry};
use super::staging::Staging;
use super::tokenize::{TokenizeOptions, Tokenizing};
use super::{Store, shard::check_size, writer::ShardWriter};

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
    /// When each input was last changed, so that an edit that keeps its size is noticed.
    modified: Vec<Option<SystemTime>>,
}

impl Prepare {
    /// A job that writes `corpus` to the folder `out`.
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
        let plan = self.plan()?;
        let mut report = TaskReport::new(plan.tasks.len(), 0);
        if plan.resume_commit(self.overwrite)? {
            return Ok((Store::open(&self.out)?, TaskReport::new(plan.tasks.len(), plan.tasks.len())));
        }
        plan.staging.begin(self.overwrite)?;
        let receipts: Result<_> =
            (0..plan.tasks.len()).map(|task| plan.run_task(task, &mut report)).collect();
        Ok((plan.commit(receipts.inspect_err(|_| plan.staging.release_if_unused())?)?, report))
    }

    /// Runs share `index` of `shares`, counted from 0, and does not commit. Any number of processes
    /// that see the same folder may run shares at once, and running one twice is harmless.
    pub fn run_share(&self, index: u64, shares: u64) -> Result<TaskReport> {
        ensure!(index < shares, Settings, "there is no share {index} of {shares}; shares are counted from 0");
        ensure!(
            self.corpus.size_bytes().is_some(),
            Settings,
            "a pipe cannot be shared between tasks; save it to a file"
        );
        let plan = self.plan()?;
        let mut report = TaskReport::new(plan.tasks.len(), 0);
        let mine = (0..plan.tasks.len()).filter(|&task| task as u64 % shares == index);
        if !self.overwrite && plan.staging.is_committed() {
            return Ok(TaskReport::new(plan.tasks.len(), mine.count()));
        }
        plan.staging.begin(self.overwrite)?;
        for task in mine {
            plan.run_task(task, &mut report)?;
        }
        Ok(report)
    }

    /// Commits the work of the shares. It runs no task, and says which are missing.
    pub fn commit(&self) -> Result<Store> {
        let plan = self.plan()?;
        if plan.resume_commit(self.overwrite)? || !plan.staging.work.exists() && plan.staging.is_committed() {
            return Store::open(&self.out);
        }
        plan.staging.check_room(self.overwrite)?;
        ensure!(
            !plan.staging.is_claimed_by_another(),
            Settings,
            "{} holds unfinished work from other inputs or settings; give --commit the same ones as the tasks",
            self.out.display()
        );
        let receipts: Vec<_> = (0..plan.tasks.len()).map(|task| plan.receipt(task)).collect();
        let missing: Vec<_> = (0..receipts.len()).filter(|&task| receipts[task].is_none()).collect();
        ensure!(
            missing.is_empty(),
            Store,
            "{} of {} tasks are not finished, first {:?}; task t belongs to share t mod N, so run those shares, or leave out --commit",
            missing.len(),
            receipts.len(),
            &missing[..missing.len().min(10)]
        );
        plan.commit(receipts.into_iter().flatten().collect())
    }

    fn plan(&self) -> Result<Plan> {
        ensure!(
            !self.corpus.inputs().is_empty(),
            Settings,
            "every input lies inside {}; choose another folder",
            self.out.display()
        );
        let job = self.options.settle(&self.corpus)?;
        let inputs = self.corpus.inputs().iter();
        let description = Description {
            tokenizer: Some(TokenizerEntry::of(job.tokenizer())),
            dtype: job.dtype,
            added: job.added.clone(),
            special: self.options.special,
            chat: job.chat().map(|chat| chat.settings().clone()),
            inputs: inputs
                .map(|input| InputEntry { name: input.relative_name.clone(), bytes: input.size_bytes })
                .collect(),
        };
        let mut identity = json!([description, self.corpus.options(), self.shard_bytes]).to_string();
        identity.extend(job.chat().map(|chat| chat.identity().to_string()));
        let hash = format!("{:032x}", xxh3_128(identity.as_bytes()));
        Ok(Plan {
            staging: Staging::new(&self.out, hash.clone()),
            hash,
            tasks: job.corpus.tasks(self.shard_bytes)?,
            job,
            description,
        })
    }
}

struct Plan {
    job: Tokenizing,
    description: Description,
    hash: String,
    tasks: Vec<Vec<InputRange>>,
    staging: Staging,
}

impl Plan {
    fn path(&self, task: usize, extension: &str) -> PathBuf {
        self.staging.work.join(manifest::shard_name(task)).with_extension(extension)
    }

    fn modified(&self, task: usize) -> Vec<Option<SystemTime>> {
        self.tasks[task]
            .iter()
            .map(|input_range| input_range.input.path()?.metadata().ok()?.modified().ok())
            .collect()
    }

    /// The receipt that this plan's task left, if its inputs have not changed since.
    fn current_receipt(&self, task: usize) -> Option<Receipt> {
        let receipt: Receipt =
            serde_json::from_str(&files::read_text(&self.path(task, "receipt")).ok()?).ok()?;
        let unchanged = receipt.modified == self.modified(task) && !receipt.modified.contains(&None);
        (receipt.plan == self.hash && unchanged).then_some(receipt)
    }

    /// The same, if its shard is whole too.
    fn receipt(&self, task: usize) -> Option<Receipt> {
        let receipt = self.current_receipt(task)?;
        let whole = receipt
            .shard
            .files()
            .all(|(extension, size)| check_size(&self.path(task, extension), size).is_ok());
        whole.then_some(receipt)
    }

    fn resume_commit(&self, overwrite: bool) -> Result<bool> {
        self.staging
            .review_commit(|| (0..self.tasks.len()).all(|task| self.current_receipt(task).is_some()))?;
        self.staging.resume_commit(overwrite)
    }

    fn run_task(&self, task: usize, report: &mut TaskReport) -> Result<Receipt> {
        let (name, input_ranges) = (manifest::shard_name(task), &self.tasks[task]);
        let _lock = self.staging.lock_shard(&name)?;
        if let Some(receipt) = self.receipt(task) {
            let size = |input_range: &InputRange| {
                input_range
                    .range
                    .as_ref()
                    .map(|range| range.end - range.start)
                    .or(input_range.input.size_bytes)
            };
            self.job.advance_progress(input_ranges.iter().filter_map(size).sum());
            report.kept += 1;
            return Ok(receipt);
        }
        let modified = self.modified(task);
        let mut runs = self.job.start(input_ranges.clone())?;
        let mut writer =
            ShardWriter::create(&self.staging.work, name, self.job.dtype, self.job.chat().is_some())?;
        runs.try_for_each(|run| run.and_then(|run| writer.write(run.tokens(), &run.ends)))?;
        let receipt =
            Receipt { plan: self.hash.clone(), shard: writer.finish()?, report: runs.report, modified };
        let text =
            serde_json::to_vec(&receipt).map_err(|cause| error!(Io, "cannot record task {task}: {cause}"))?;
        files::write_atomically(&self.path(task, "receipt"), &text)?;
        report.ran += 1;
        Ok(receipt)
    }

    fn commit(&self, receipts: Vec<Receipt>) -> Result<Store> {
        let (mut shards, mut report) = (Vec::new(), ReadReport::default());
        for receipt in receipts {
            shards.push(receipt.shard);
            report.add(receipt.report);
        }
        if report.documents == 0 {
            self.staging.discard();
            return Err(self.job.corpus.nothing_found(&report));
        }
        self.staging.commit(&Manifest::new(self.description.clone(), self.hash.clone(), shards, report))?;
        Store::open(&self.staging.out)
    }
}
