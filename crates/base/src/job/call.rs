//! What a process is asked to do of a job, and why it may not. A folder and a bucket refuse alike.

use std::fmt::Display;

use super::{Job, Runner, Task};
use crate::{Error, Result, ensure, error};

/// The part of a job that one process runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// Every task that is not finished, and the commit.
    Run,
    /// The tasks of a phase whose number is `index` modulo `shares`.
    #[allow(missing_docs)]
    Share { phase: usize, index: u64, shares: u64 },
    /// The commit, and what is left of the phases after the first, which the shares have to have finished.
    Commit,
}

impl Call {
    /// The phase that other calls have to have finished.
    fn needs(self) -> Option<usize> {
        match self {
            Self::Run => None,
            Self::Share { phase, .. } => phase.checked_sub(1),
            Self::Commit => Some(0),
        }
    }
}

impl<J: Job> Runner<J> {
    /// The tasks of a phase.
    pub fn tasks(&self, phase: usize) -> impl Iterator<Item = Task> + use<J> {
        (0..self.job.phases().get(phase).copied().unwrap_or(0)).map(move |index| Task { phase, index })
    }

    /// The tasks that `call` is to run, and the number of those that they are a share of.
    pub fn tasks_of(&self, call: Call) -> Result<(Vec<Task>, u64)> {
        let phases = self.job.phases().len();
        let Call::Share { phase, index, shares } = call else {
            let first = usize::from(call == Call::Commit);
            let tasks: Vec<_> = (first..phases).flat_map(|phase| self.tasks(phase)).collect();
            let planned = tasks.len() as u64;
            return Ok((tasks, planned));
        };
        ensure!(phase < phases, Settings, "there is no phase {phase}; this job has {phases}, counted from 0");
        ensure!(index < shares, Settings, "there is no share {index} of {shares}; shares are counted from 0");
        ensure!(
            !self.job.inputs().has_pipe(),
            Settings,
            "a pipe cannot be shared between tasks; save it to a file"
        );
        let mine = self.tasks(phase).filter(|task| task.index as u64 % shares == index);
        Ok((mine.collect(), self.tasks(phase).count() as u64))
    }

    /// Refuses a call that comes before its time.
    pub fn check_in_turn(&self, call: Call, is_finished: impl Fn(Task) -> bool) -> Result<()> {
        let Some(phase) = call.needs() else { return Ok(()) };
        let missing: Vec<_> =
            self.tasks(phase).filter(|&task| !is_finished(task)).map(|task| task.index).collect();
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

    /// Refuses to drop the work that another plan has left in `folder`, unless that is allowed.
    pub fn check_takeover(&self, call: Call, folder: impl Display) -> Result<()> {
        let found = format!("{folder} holds unfinished work from other inputs or settings");
        ensure!(call.needs().is_none(), Settings, "{found}; give every share and the commit the same ones");
        ensure!(self.overwrite, Settings, "{found}; let that job finish, or pass --overwrite to drop it");
        Ok(())
    }
}

/// The error for a folder whose result may not be replaced.
pub fn already_holds(folder: impl Display, result: &str) -> Error {
    error!(Settings, "{folder} already holds {result}; choose another folder, or pass --overwrite")
}

/// The error for a folder that holds something else.
pub fn not_empty(folder: impl Display, name: &str) -> Error {
    error!(Settings, "{folder} is not empty (it holds {name}); choose an empty or a new folder")
}

/// The error for a user's own file that has the name of one of the result's.
pub fn in_the_way(file: impl Display) -> Error {
    error!(
        Settings,
        "{file} is in the way, and is no part of what is being replaced; move it, and run the job again"
    )
}
