//! The job runner: a plan of tasks in phases, run by any number of processes, and then one commit.
//!
//! A task reads only the inputs and what earlier phases wrote, and leaves its files in the work folder
//! of an [`Output`]. So one thread, many threads and many machines write the same bytes, and a job that
//! was killed goes on from the tasks that it had finished.
//!
//! A [`Job`] says what makes work stale. Whatever goes into its claim makes all of it stale, and
//! [`Job::is_finished`] judges one task.

mod call;
mod concurrent;
mod output;
mod signals;
mod stamp;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use serde::Serialize;

pub use self::call::{Call, already_holds, in_the_way, not_empty};
pub use self::concurrent::concurrently;
use self::output::Lock;
pub use self::output::{Commit, Output};
pub use self::stamp::{Stamp, Stamps};
use crate::files::names_in;
use crate::{ErrorKind, Result, ensure};

/// What one call did of a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskReport {
    /// The tasks in the whole plan.
    pub planned: u64,
    /// The tasks that this call ran.
    pub ran: u64,
    /// The tasks that it found finished.
    pub kept: u64,
}

impl TaskReport {
    /// Of a call that had `own` of the `planned` tasks.
    #[doc(hidden)]
    pub fn new(planned: u64, own: usize, ran: u64) -> Self {
        Self { planned, ran, kept: own as u64 - ran }
    }
}

/// A place in a plan.
#[derive(Clone, Copy)]
pub struct Task {
    /// Counted from 0.
    pub phase: usize,
    /// Within the phase, from 0.
    pub index: usize,
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{:05}", self.phase, self.index)
    }
}

/// What the runner needs to know of a job.
pub trait Job {
    /// What the folder holds in the end, for messages.
    const RESULT: &'static str;
    /// The file without which the folder holds no result.
    const MANIFEST: &'static str;
    /// The folders that a result has, even if they are empty.
    const FOLDERS: &'static [&'static str] = &[];
    /// Whether leave to overwrite, once given, lasts for all calls that go on with the same work.
    const OVERWRITE_LASTS: bool = false;

    /// Where it writes.
    fn output(&self) -> &Output;
    /// The input files, as they were when the job was planned.
    fn inputs(&self) -> &Stamps;
    /// Whether the folder holds the result of any job of this kind.
    fn holds_a_result(&self) -> bool;
    /// Whether it holds the result of this very plan.
    fn is_committed(&self) -> bool;
    /// The files of the result that it holds besides the manifest, if they are known. No other is removed.
    fn listed(&self) -> Result<Option<Vec<String>>>;
    /// Writes the manifest into the work folder. Returns each other file's name there, and in the result.
    fn stage(&self) -> Result<Vec<(String, String)>>;

    /// The number of tasks in each phase.
    fn phases(&self) -> Vec<usize> {
        Vec::new()
    }
    /// What the names of a task's files start with.
    fn task_name(&self, task: Task) -> String {
        task.to_string()
    }
    /// Whether an earlier run of the task still counts.
    fn is_finished(&self, _: Task) -> bool {
        false
    }
    /// Runs a task, and marks it finished unless its inputs changed meanwhile.
    fn run_task(&self, _: Task) -> Result<()> {
        Ok(())
    }
    /// Hears of a task that was found finished, or of none while the job waits for another process.
    fn passed(&self, _: Option<Task>) {}
    /// Whether the inputs are still those that a commit under this claim was made from.
    fn is_current(&self) -> bool {
        true
    }
    /// Whether the same job could find its work again.
    fn is_resumable(&self) -> bool {
        true
    }
}

/// Runs a [`Job`], whole or a share at a time.
pub struct Runner<J> {
    /// The job.
    pub job: J,
    /// Allows replacing a result, or another job's unfinished work.
    pub overwrite: bool,
}

impl<J: Job> Runner<J> {
    /// Runs every task that is not finished, and commits.
    pub fn run(&self) -> Result<TaskReport> {
        self.call(Call::Run)
    }

    /// Does a part of that.
    pub fn call(&self, call: Call) -> Result<TaskReport> {
        let (job, output) = (&self.job, self.job.output());
        let (tasks, planned) = self.tasks_of(call)?;
        let report = |ran| TaskReport::new(planned, tasks.len(), ran);
        let Some(lock) = self.enter(call)? else { return Ok(report(0)) };
        if matches!(call, Call::Share { .. }) {
            return self.run_tasks(&tasks).map(report);
        }
        let stage = || self.run_tasks(&tasks).and_then(|ran| Ok((ran, job.inputs().guard(|| job.stage())?)));
        // Python's Ctrl-C unwinds out of a progress report.
        let staged = match catch_unwind(AssertUnwindSafe(stage)) {
            Ok(staged) => staged,
            Err(interruption) => {
                if !job.is_resumable() {
                    self.release(lock);
                }
                resume_unwind(interruption)
            }
        };
        let (ran, files) = match staged {
            Ok(staged) => staged,
            Err(error) => {
                // Work that cannot be resumed, or that came to no document, would only keep a mended job out.
                let is_finished = |task| job.is_finished(task);
                let is_empty = error.kind() == ErrorKind::Input
                    && tasks.iter().copied().all(is_finished)
                    && job.inputs().check().is_ok();
                if is_empty || !job.is_resumable() || !self.tasks(0).any(is_finished) {
                    self.release(lock);
                }
                return Err(error);
            }
        };
        let listed = job.listed()?;
        let known: Option<std::collections::HashSet<_>> = listed.as_ref().map(|names| names.iter().collect());
        let is_foreign = |name: &&String| known.as_ref().is_some_and(|known| !known.contains(name));
        let mut foreign = files.iter().map(|(_, name)| name).filter(is_foreign).map(|name| output.path(name));
        if let Some(path) = foreign.find(|path| path.exists()) {
            return Err(in_the_way(path.display()));
        }
        let manifest = || J::MANIFEST.to_owned();
        let old = [manifest()].into_iter().chain(listed.into_iter().flatten()).collect();
        let new = files.into_iter().chain([(manifest(), manifest())]).collect();
        output.commit(
            lock,
            Commit { old, new, folders: J::FOLDERS.iter().map(|&name| name.into()).collect() },
        )?;
        Ok(report(ran))
    }

    /// Returns how many of `tasks` had to be run.
    fn run_tasks(&self, tasks: &[Task]) -> Result<u64> {
        let (job, mut ran) = (&self.job, 0);
        for &task in tasks {
            let _lock = job.output().lock_task(&job.task_name(task))?;
            if job.is_finished(task) {
                job.passed(Some(task));
            } else {
                // An input that is cut often shows first as a bad record.
                job.run_task(task).or_else(|error| job.inputs().check().and(Err(error)))?;
                ran += 1;
            }
        }
        Ok(ran)
    }

    /// Locks and claims the folder, unless the call has nothing left to do.
    fn enter(&self, call: Call) -> Result<Option<Lock>> {
        let (job, output, is_share) = (&self.job, self.job.output(), matches!(call, Call::Share { .. }));
        let (folder, was_under_way) = (output.folder(), output.is_under_way());
        let shown = folder.display();
        ensure!(folder.is_dir() || !folder.exists(), Settings, "{shown} is a file; name a folder to write");
        let is_done = || match call {
            // Two pipes have the same plan, so another's result is not this one's.
            Call::Run => was_under_way && !self.overwrite && job.is_committed() && !job.inputs().has_pipe(),
            Call::Share { .. } => !self.overwrite && job.is_committed(),
            Call::Commit => job.is_committed(),
        };
        if (is_share || !was_under_way) && is_done() {
            return Ok(None);
        } else if !was_under_way {
            self.check(call, self.overwrite, false)?;
        }
        loop {
            let lock = output.lock(is_share, || {
                job.passed(None);
                self.check_claim(call)
            })?;
            if lock.is_shared {
                return self.check(call, self.overwrite, true).map(|()| Some(lock));
            }
            let was_ours = output.is_claimed();
            let was_committing = output.recover()?;
            let finished_ours = was_committing && was_ours;
            if finished_ours && job.is_committed() && job.is_current()
                || output.claimant().is_none() && is_done()
            {
                return output.retire(lock).map(|()| None);
            } else if was_committing {
                output.clear()?;
            }
            let claimed =
                self.check(call, self.overwrite || finished_ours, true).and_then(|()| output.claim());
            if claimed.is_err() && output.is_unused() {
                self.release(lock);
                return claimed.map(|()| None);
            }
            claimed?;
            if !is_share {
                return Ok(Some(lock));
            }
        }
    }

    /// Drops the work folder, unless it is the only sign that files beside it are ours.
    fn release(&self, lock: Lock) {
        if self.job.holds_a_result() || self.first_visible().is_ok_and(|name| name.is_none()) {
            self.job.output().discard(lock);
        }
    }

    fn first_visible(&self) -> Result<Option<String>> {
        let names = names_in(self.job.output().folder())?;
        Ok(names.into_iter().filter(|name| !name.starts_with('.') && name != "lost+found").min())
    }

    /// Refuses a folder that holds what may not be replaced, and a call that comes before its time.
    fn check(&self, call: Call, overwrite: bool, is_under_way: bool) -> Result<()> {
        let (job, output) = (&self.job, self.job.output());
        let folder = output.folder().display();
        if job.holds_a_result() {
            if !(overwrite || J::OVERWRITE_LASTS && output.is_claimed()) {
                return Err(already_holds(folder, J::RESULT));
            }
            job.listed()?;
        } else if (!is_under_way || output.path(J::MANIFEST).exists())
            && let Some(name) = self.first_visible()?
        {
            return Err(not_empty(folder, &name));
        }
        self.check_claim(call)?;
        self.check_in_turn(call, |task| job.is_finished(task))
    }

    fn check_claim(&self, call: Call) -> Result<()> {
        match self.job.output() {
            output if output.is_claimed_by_another() => self.check_takeover(call, output.folder().display()),
            _ => Ok(()),
        }
    }
}
