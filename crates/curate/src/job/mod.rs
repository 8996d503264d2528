//! A curation job: plan, tasks, commit.
//!
//! The plan depends only on the sorted inputs and the settings. It is a list of phases, each of tasks that
//! read only what earlier phases wrote, and leave a receipt. So one thread, many threads and many machines
//! write the same bytes.

mod commit;
mod matching;
mod pass;
mod plan;
mod spool;
mod worker;

use std::sync::Arc;

use serde::Serialize;
pub(crate) use spool::Spools;
use tokenloom_base::work::lock_task;
use tokenloom_base::{Result, TaskReport, ensure};

use self::plan::{Plan, Task, Work};
use crate::{CurateConfig, Report};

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
    /// Checks the settings, finds the inputs and plans the job. Nothing is written yet.
    pub fn new(config: &CurateConfig) -> Result<Self> {
        Ok(Self { plan: Arc::new(Plan::new(config)?), overwrite: false, progress: None })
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

    /// Runs every task that is not finished, and commits.
    pub fn run(&self) -> Result<Report> {
        match self.plan.finish_tidying(self.overwrite)? {
            Some(report) => Ok(report),
            None => self.run_from(0),
        }
    }

    /// Runs share `index` of `shares` of a phase, all counted from 0. Any number of processes that see the
    /// same folder may run shares at once, and running one twice is harmless.
    pub fn run_share(&self, phase: usize, index: u64, shares: u64) -> Result<TaskReport> {
        let (plan, phases) = (&self.plan, self.plan.phases.len());
        ensure!(phase < phases, Settings, "there is no phase {phase}; this job has {phases}, counted from 0");
        ensure!(index < shares, Settings, "there is no share {index} of {shares}; shares are counted from 0");
        ensure!(
            plan.corpus.size_bytes().is_some(),
            Settings,
            "a pipe cannot be shared between tasks; save it to a file"
        );
        let mut report = TaskReport::default();
        report.planned = plan.phases[phase].0.tasks;
        let mine: Vec<_> = plan.tasks(phase).filter(|task| task.index as u64 % shares == index).collect();
        if !self.overwrite && plan.committed().is_some() {
            report.kept = mine.len() as u64;
            return Ok(report);
        }
        phase.checked_sub(1).map_or(Ok(()), |before| plan.check_finished(before))?;
        plan.begin(self.overwrite)?;
        report.ran = self.run_tasks(phase, &mine)?;
        report.kept = mine.len() as u64 - report.ran;
        Ok(report)
    }

    /// Commits the work of the shares. The first phase must be finished. What is left of later ones runs here.
    pub fn commit(&self) -> Result<Report> {
        self.plan.finish_tidying(false)?;
        match self.plan.committed().filter(|_| !self.plan.work.exists()) {
            Some(report) => Ok(report),
            None => self.plan.check_finished(0).and_then(|()| self.run_from(1)),
        }
    }

    fn run_from(&self, first: usize) -> Result<Report> {
        let plan = &self.plan;
        plan.begin(self.overwrite)?;
        for phase in first..plan.phases.len() {
            self.run_tasks(phase, &plan.tasks(phase).collect::<Vec<_>>())
                .inspect_err(|_| plan.release_if_unused())?;
        }
        plan.commit()
    }

    /// Returns how many of `tasks` had to be run.
    fn run_tasks(&self, phase: usize, tasks: &[Task]) -> Result<u64> {
        let (plan, mut ran) = (&self.plan, 0);
        let (described, work) = &plan.phases[phase];
        let total = plan.bytes_of(phase);
        let advance = |bytes| self.progress.iter().for_each(|progress| progress(described, bytes, total));
        for &task in tasks {
            let _lock = lock_task(&plan.work, &task.name())?;
            if plan.is_finished(task) {
                advance(total.unwrap_or(0) / described.tasks);
                continue;
            }
            let stats = match *work {
                Work::Pass(pass) => pass::run(plan, task, pass, &advance)?,
                Work::Match(pass) => matching::match_keys(plan, task, pass, &advance)?,
                Work::Verify(pass) => matching::verify(plan, task, pass, &advance)?,
                Work::Resolve(pass) => matching::resolve(plan, task, pass, &advance)?,
            };
            plan.write_receipt(task, &stats)?;
            ran += 1;
        }
        Ok(ran)
    }
}

impl std::fmt::Debug for Curate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Curate").field("out", &self.plan.out).field("phases", &self.phases()).finish()
    }
}
