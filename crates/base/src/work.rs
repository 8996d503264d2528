//! The hidden folder in which the tasks of one plan work, from any number of processes.

use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::path::Path;

use serde::Serialize;

use crate::error::OnFile;
use crate::{Result, ensure, files};

/// The file in a work folder that names the plan whose work it holds.
pub const CLAIM_FILE: &str = "plan";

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
    /// Of a call that has run no task yet.
    #[doc(hidden)]
    pub fn new(planned: usize, kept: usize) -> Self {
        Self { planned: planned as u64, ran: 0, kept: kept as u64 }
    }
}

/// Claims `work`, inside `out`, for `plan`, and keeps what an earlier run of that plan finished.
pub fn claim(
    out: &Path,
    work: &Path,
    plan: &str,
    overwrite: bool,
    claimant: impl Fn() -> Option<String>,
) -> Result<()> {
    fs::create_dir_all(out).on("create", out)?;
    // Shares that start together take turns, so that none drops what another has just begun.
    let _turn = File::open(out).inspect(|folder| _ = folder.lock());
    if claimant().is_some_and(|claimant| claimant != plan) {
        ensure!(
            overwrite,
            Settings,
            "{} holds unfinished work from other inputs or settings; run that job again, or pass --overwrite to drop it",
            out.display()
        );
        // The folder itself stays, since it shows that files which were moved up are ours. The claim
        // goes last, so that nothing which a kill leaves behind passes for the new plan's.
        let others = names_in(work)?.into_iter().filter(|name| name != CLAIM_FILE);
        others.chain([CLAIM_FILE.into()]).try_for_each(|name| remove(&work.join(name)))?;
    }
    fs::create_dir_all(work).on("create", out)?;
    match claimant() {
        Some(_) => Ok(()),
        None => files::write_atomically(&work.join(CLAIM_FILE), plan.as_bytes()),
    }
}

/// Waits for any other process on the same task, and clears what a killed one left of its files.
/// Where the file system has no locks, both write the same bytes under names of their own.
pub fn lock_task(work: &Path, name: &str) -> Result<File> {
    let path = work.join(name).with_extension("lock");
    let tried_before = path.exists();
    let lock = File::create(&path).on("write", &path)?;
    if lock.lock().is_ok() && tried_before {
        let prefix = format!(".{name}.");
        let left = names_in(work)?.into_iter().filter(|name| name.starts_with(&prefix));
        left.map(|name| work.join(name)).try_for_each(|path| remove(&path))?;
    }
    Ok(lock)
}

/// The names in a folder, of which there are none if it is missing.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
            })
            .on("read", folder),
    }
}

/// Removes a file if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == NotFound => Ok(()),
        outcome => outcome.on("remove", path),
    }
}
