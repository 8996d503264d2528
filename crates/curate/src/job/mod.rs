//! A curation job: plan, tasks, commit.
//!
//! The plan depends only on the sorted inputs and the settings. It is a list of phases, each of tasks that
//! read only what earlier phases wrote, and leave a receipt. So one thread, many threads and many machines
//! write the same bytes.

mod identity;
mod matching;
mod pass;
mod plan;
mod run;
mod spool;
mod worker;

use std::sync::Arc;

use serde::Serialize;
use tokenloom_base::job::{Call, Runner};
use tokenloom_base::{Result, TaskReport, error};
use tokenloom_corpus::Corpus;

use self::plan::Plan;
use crate::{CurateConfig, Report, Stage};

type Progress = Arc<dyn Fn(&Phase, u64, Option<u64>) + Send + Sync>;

/// Curates files into `kept/*.jsonl`, `rejected/*.jsonl`, `report.json` and `report.html`. Killed at any
/// moment it leaves no report, and run again it keeps the tasks that it had finished.
///
/// ```no_run
/// # use tokenloom_curate::*;
/// let mut config = CurateConfig::new([Stage::Quality, Stage::FuzzyDedup]);
/// (config.inputs, config.out) = (vec!["crawl/*.warc.gz".into()], Some("clean".into()));
/// let report = Curate::new(&config)?.run()?;
/// println!("{} of {} kept", report.kept, report.input);
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Curate {
    plan: Arc<Plan>,
    overwrite: bool,
    progress: Option<Progress>,
}

/// Tasks that may run in any order and anywhere, once the phase before has finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Phase {
    /// What it does.
    pub name: String,
    /// How many tasks it has.
    pub tasks: u64,
}

impl Curate {
    /// A pipeline for web text that needs no settings.
    pub const STARTER_STAGES: &[Stage] =
        &[Stage::Normalize, Stage::Quality, Stage::ExactDedup, Stage::FuzzyDedup, Stage::Pii];

    /// The same for conversations.
    pub const CHAT_STARTER_STAGES: &[Stage] = &[Stage::ExactDedup, Stage::FuzzyDedup, Stage::Pii];

    /// Checks the settings, finds the inputs and plans the job. Nothing is written yet.
    pub fn new(config: &CurateConfig) -> Result<Self> {
        Plan::new(config, None).map(Self::of)
    }

    /// The same for a corpus that is open already, in the place of the config's inputs.
    #[doc(hidden)]
    pub fn of_corpus(config: &CurateConfig, corpus: Corpus) -> Result<Self> {
        Plan::new(config, Some(corpus)).map(Self::of)
    }

    fn of(plan: Plan) -> Self {
        Self { plan: Arc::new(plan), overwrite: false, progress: None }
    }

    /// Allows replacing an earlier result, or another job's unfinished work, in the folder.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Calls `progress` on the caller's thread with the phase, the bytes just done, and the phase's bytes if known.
    pub fn progress(self, progress: impl Fn(&Phase, u64, Option<u64>) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// The phases, in order. Without deduplication there is one.
    pub fn phases(&self) -> Vec<Phase> {
        self.plan.phases.iter().map(|(phase, _)| phase.clone()).collect()
    }

    /// The `kept` folders that are read in place of the curated folders that were named as inputs.
    pub fn kept_folders(&self) -> &[std::path::PathBuf] {
        self.plan.corpus.kept_folders()
    }

    /// Whether the job has no stage, and so only reads. [`STARTER_STAGES`](Self::STARTER_STAGES) are a start.
    pub fn has_no_stage(&self) -> bool {
        self.plan.config.stages.iter().all(|&stage| stage == Stage::Reading)
    }

    /// Runs every task that is not finished, and commits.
    pub fn run(&self) -> Result<Report> {
        self.call(Call::Run).and_then(|_| self.plan.report())
    }

    /// Runs share `index` of `shares` of a phase, all counted from 0. Any number of processes that see the
    /// same folder may run shares at once, and running one twice is harmless.
    pub fn run_share(&self, phase: usize, index: u64, shares: u64) -> Result<TaskReport> {
        self.call(Call::Share { phase, index, shares })
    }

    /// Commits the work of the shares. The first phase must be finished. What is left of later ones runs here.
    pub fn commit(&self) -> Result<Report> {
        self.call(Call::Commit).and_then(|_| self.plan.report())
    }

    fn call(&self, call: Call) -> Result<TaskReport> {
        let unversioned = self.plan.config.custom.iter().find(|custom| custom.version.is_none());
        if let Some(custom) = unversioned.filter(|_| !matches!(call, Call::Run)) {
            let advice = "give it a version, which shows that they all run the same code";
            return Err(error!(
                Settings,
                "a job with the stage `{}` cannot run in shares; {advice}", custom.name
            ));
        }
        self.plan.destination.run(&Runner { job: run::Run::new(self), overwrite: self.overwrite }, call)
    }
}

impl std::fmt::Debug for Curate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Curate")
            .field("out", self.plan.destination.location())
            .field("phases", &self.phases())
            .finish()
    }
}
