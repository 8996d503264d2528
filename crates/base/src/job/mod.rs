//! The job runner: a plan of tasks in phases, run by any number of processes, and then one commit.
//!
//! A task reads only the inputs and what earlier phases wrote, and leaves its files in the work folder
//! of an [`Output`]. So one thread, many threads and many machines write the same bytes, and a job that
//! was killed goes on from the tasks that it had finished.
//!
//! A [`Job`] says what makes work stale. Whatever goes into its claim makes all of it stale, and
//! [`Job::is_finished`] judges one task.

mod concurrent;
mod output;
mod signals;
mod stamp;

use serde::Serialize;

pub use self::concurrent::concurrently;
use self::output::Lock;
pub use self::output::{Commit, Output};
pub use self::stamp::{Stamp, Stamps};
use crate::files::names_in;
use crate::{ErrorKind, Result, ensure, error};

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

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Run,
    Share { phase: usize },
    Commit,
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
        self.run_to_end(Call::Run, 0)
    }

    /// Commits the work of the shares, who have to have finished the first phase, and runs what is left.
    pub fn commit(&self) -> Result<TaskReport> {
        self.run_to_end(Call::Commit, 1)
    }

    /// Runs the tasks of a phase whose number is `index` modulo `shares`.
    pub fn run_share(&self, phase: usize, index: u64, shares: u64) -> Result<TaskReport> {
        let phases = self.job.phases().len();
        ensure!(phase < phases, Settings, "there is no phase {phase}; this job has {phases}, counted from 0");
        ensure!(index < shares, Settings, "there is no share {index} of {shares}; shares are counted from 0");
        ensure!(
            !self.job.inputs().has_pipe(),
            Settings,
            "a pipe cannot be shared between tasks; save it to a file"
        );
        let mine: Vec<_> = self.tasks(phase).filter(|task| task.index as u64 % shares == index).collect();
        let ran = match self.enter(Call::Share { phase })? {
            Some(_lock) => self.run_tasks(&mine)?,
            None => 0,
        };
        Ok(TaskReport { planned: self.tasks(phase).count() as u64, ran, kept: mine.len() as u64 - ran })
    }

    fn tasks(&self, phase: usize) -> impl Iterator<Item = Task> + use<J> {
        (0..self.job.phases().get(phase).copied().unwrap_or(0)).map(move |index| Task { phase, index })
    }

    fn run_to_end(&self, call: Call, first_phase: usize) -> Result<TaskReport> {
        let (job, output) = (&self.job, self.job.output());
        let tasks: Vec<_> = (first_phase..job.phases().len()).flat_map(|phase| self.tasks(phase)).collect();
        let report = |ran| TaskReport { planned: tasks.len() as u64, ran, kept: tasks.len() as u64 - ran };
        let Some(lock) = self.enter(call)? else { return Ok(report(0)) };
        let staged = self.run_tasks(&tasks).and_then(|ran| Ok((ran, job.inputs().guard(|| job.stage())?)));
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
        for (_, name) in &files {
            ensure!(
                known.as_ref().is_none_or(|known| known.contains(name)) || !output.path(name).exists(),
                Settings,
                "{} is in the way, and is no part of what is being replaced; move it, and run the job again",
                output.path(name).display()
            );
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
            ensure!(
                overwrite || J::OVERWRITE_LASTS && output.is_claimed(),
                Settings,
                "{folder} already holds {}; choose another folder, or pass --overwrite",
                J::RESULT
            );
            job.listed()?;
        } else if (!is_under_way || output.path(J::MANIFEST).exists())
            && let Some(name) = self.first_visible()?
        {
            return Err(error!(
                Settings,
                "{folder} is not empty (it holds {name}); choose an empty or a new folder"
            ));
        }
        self.check_claim(call)?;
        let Some(phase) = call.needs() else { return Ok(()) };
        let missing: Vec<_> =
            self.tasks(phase).filter(|&task| !job.is_finished(task)).map(|task| task.index).collect();
        ensure!(
            missing.is_empty(),
            Store,
            "{} of {} tasks of phase {phase} are not finished, first {:?}; task t belongs to share t mod N, so run those shares first",
            missing.len(),
            self.tasks(phase).count(),
            &missing[..missing.len().min(10)]
        );
        Ok(())
    }

    fn check_claim(&self, call: Call) -> Result<()> {
        if !self.job.output().is_claimed_by_another() {
            return Ok(());
        }
        let folder = self.job.output().folder().display();
        let found = format!("{folder} holds unfinished work from other inputs or settings");
        ensure!(call.needs().is_none(), Settings, "{found}; give every share and the commit the same ones");
        ensure!(self.overwrite, Settings, "{found}; let that job finish, or pass --overwrite to drop it");
        Ok(())
    }
}

impl Call {
    /// The phase that other calls have to have finished.
    fn needs(self) -> Option<usize> {
        match self {
            Self::Run => None,
            Self::Share { phase } => phase.checked_sub(1),
            Self::Commit => Some(0),
        }
    }
}
