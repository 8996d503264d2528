//! Where a job writes: a hidden work folder, the lock on it, and the commit that moves its files into place.
//!
//! A commit first writes a journal of what it will remove and move. Until then the old result is
//! untouched. From then on the new one is complete in the work folder, and each step can be repeated, so
//! whoever comes next finishes a commit that was stopped. Old files go before any new one comes, so the two
//! are never mixed.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::signals::Deferred;
use crate::error::OnFile;
use crate::files::{
    check_local, folder_of, names_in, read_text, remove, sync_folder, with_suffix, write_atomically,
};
use crate::{Result, ensure, error};

const CLAIM_FILE: &str = "plan";
const JOURNAL_FILE: &str = "journal";
/// A file and not the folder, since NFS locks only what is open for writing.
const LOCK_FILE: &str = "lock";
/// A process that waits asks again and again, so that it can be interrupted and sees a claim change.
const POLL: Duration = Duration::from_millis(20);

/// The place of a result, and the plan that wants it.
pub struct Output {
    /// What the paths of the result's files start with.
    prefix: PathBuf,
    folder: PathBuf,
    work: PathBuf,
    claim: String,
    folder_existed: bool,
}

/// What a commit does, in order. The file that makes a result count is the first to go and the last to come.
#[derive(Serialize, Deserialize)]
pub struct Commit {
    /// The files to remove, by what follows the prefix.
    pub old: Vec<String>,
    /// The files to move, by their names in the work folder and by what follows the prefix.
    pub new: Vec<(String, String)>,
    /// The folders to make for them.
    pub folders: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    /// Of the work folder. A reader heeds no journal that came with a copy, which could name any file.
    inode: u64,
    #[serde(flatten)]
    commit: Commit,
}

/// The work folder, for one process or for the shares of one plan. Without file locks it keeps nobody out.
pub(super) struct Lock {
    file: File,
    pub is_shared: bool,
}

impl Drop for Lock {
    /// Closing would not do, since a child that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Output {
    /// A result that is a folder, with the work folder `work_name` inside it. Equal claims share work.
    pub fn in_folder(folder: &Path, work_name: &str, claim: String) -> Self {
        let (prefix, work) = (folder.join(""), folder.join(work_name));
        Self { prefix, work, claim, folder_existed: folder.exists(), folder: folder.to_owned() }
    }

    /// A result whose files start with `prefix`, in a folder that is not its own.
    pub fn at_prefix(prefix: &Path, claim: String) -> Self {
        let folder = folder_of(prefix).to_owned();
        let work = with_suffix(&folder.join("."), prefix.file_name().unwrap_or_default());
        let work = with_suffix(&work, ".unfinished");
        Self { prefix: prefix.to_owned(), work, claim, folder_existed: true, folder }
    }

    /// The folder that the result is, or lies in.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The work folder.
    pub fn work(&self) -> &Path {
        &self.work
    }

    /// A file of the result.
    pub fn path(&self, name: &str) -> PathBuf {
        with_suffix(&self.prefix, name)
    }

    /// Runs a job that has no tasks to keep, of which `stage` fills the work folder. Unless it is to start
    /// `afresh`, a stopped commit under the same claim is only finished.
    pub fn write(&self, afresh: bool, stage: impl FnOnce() -> Result<Commit>) -> Result<()> {
        let lock = self.lock(false, || Ok(()))?;
        if self.recover()? && self.is_claimed() && !afresh {
            return self.retire(lock);
        }
        match self.clear().and_then(|()| self.claim()).and_then(|()| stage()) {
            Ok(commit) => self.commit(lock, commit),
            Err(error) => {
                self.discard(lock);
                Err(error)
            }
        }
    }

    /// For readers: waits for a commit that is under way, or finishes one that was stopped. Returns whether
    /// there was one, in which case files that were listed before may be gone, or be too few.
    pub fn settle(&self) -> Result<bool> {
        let unfinished = format!("{} is unfinished", self.prefix.components().as_path().display());
        let mut was_pending = false;
        while let Some(journal) = self.journal()?.filter(|journal| self.is_pending(&journal.commit)) {
            was_pending = true;
            let is_original = self.work.metadata().is_ok_and(|work| work.ino() == journal.inode);
            let file = File::options().write(true).open(self.work.join(LOCK_FILE));
            match file.map(|file| (file.try_lock(), Lock { file, is_shared: false })) {
                Ok((Err(TryLockError::WouldBlock), _)) => std::thread::sleep(POLL),
                Ok((Ok(()), lock)) if is_original && self.is_lock(&lock.file) => {
                    self.recover().map_err(|cause| error!(Store, "{unfinished}: {cause}"))?;
                }
                _ => ensure!(
                    !self.is_pending(&journal.commit),
                    Store,
                    "{unfinished}; run the job that writes it again"
                ),
            }
        }
        Ok(was_pending)
    }

    /// Where the work folder goes once it is spent, so that a half-removed one is never taken for work.
    fn spent(&self) -> PathBuf {
        with_suffix(&self.work, ".spent")
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.work.exists() || self.spent().exists()
    }

    pub(super) fn is_unused(&self) -> bool {
        names_in(&self.work).is_ok_and(|names| names == [LOCK_FILE])
    }

    pub(super) fn claimant(&self) -> Option<String> {
        read_text(&self.work.join(CLAIM_FILE)).ok()
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.claimant().is_some_and(|claimant| claimant == self.claim)
    }

    pub(super) fn is_claimed_by_another(&self) -> bool {
        self.claimant().is_some_and(|claimant| claimant != self.claim)
    }

    /// Whether `file` is still the lock, which goes with the work folder when its holder is done.
    fn is_lock(&self, file: &File) -> bool {
        let inodes =
            [file.metadata(), self.work.join(LOCK_FILE).metadata()].map(|found| Some(found.ok()?.ino()));
        inodes[0] == inodes[1]
    }

    /// Waits for the work folder, and calls `waiting` meanwhile. One who `shares` gets it beside others if
    /// it is ready for the plan's tasks, and else alone, to make it so.
    pub(super) fn lock(&self, shares: bool, waiting: impl Fn() -> Result<()>) -> Result<Lock> {
        check_local(&self.prefix)?;
        let is_ready = || shares && self.is_claimed() && !self.work.join(JOURNAL_FILE).exists();
        let open = || {
            fs::create_dir_all(&self.work)?;
            File::options().read(true).append(true).create(true).open(self.work.join(LOCK_FILE))
        };
        loop {
            // The last holder may remove the folder between the two steps.
            let file = open().or_else(|_| open()).on("write", &self.folder)?;
            let is_shared = is_ready();
            let outcome = if is_shared { file.try_lock_shared() } else { file.try_lock() };
            let lock = Lock { file, is_shared };
            if matches!(outcome, Err(TryLockError::WouldBlock)) {
                waiting()?;
                std::thread::sleep(POLL);
            } else if self.is_lock(&lock.file) && is_shared == is_ready() {
                return Ok(lock);
            }
        }
    }

    /// Waits for any other process on the same task, and clears what a killed one left of its files.
    /// Where the file system has no locks, both write the same bytes under names of their own.
    pub(super) fn lock_task(&self, name: &str) -> Result<File> {
        let path = self.work.join(name).with_extension("lock");
        let tried_before = path.exists();
        let lock = File::create(&path).on("write", &path)?;
        if lock.lock().is_ok() && tried_before {
            let prefix = format!(".{name}.");
            let left = names_in(&self.work)?.into_iter().filter(|name| name.starts_with(&prefix));
            left.map(|name| self.work.join(name)).try_for_each(|path| remove(&path))?;
        }
        Ok(lock)
    }

    /// Keeps what an earlier run of this plan finished, and drops another's.
    pub(super) fn claim(&self) -> Result<()> {
        if self.is_claimed_by_another() {
            self.clear()?;
        }
        match self.is_claimed() {
            true => Ok(()),
            false => write_atomically(&self.work.join(CLAIM_FILE), self.claim.as_bytes()),
        }
    }

    /// Empties the work folder. The journal goes first, and the claim last, so that nothing which a kill
    /// leaves behind passes for the next plan's.
    pub(super) fn clear(&self) -> Result<()> {
        let others = names_in(&self.work)?.into_iter().filter(|name| name != CLAIM_FILE && name != LOCK_FILE);
        let names = [JOURNAL_FILE.into()].into_iter().chain(others).chain([CLAIM_FILE.into()]);
        names.map(|name: String| self.work.join(name)).try_for_each(|path| remove(&path))
    }

    pub(super) fn commit(&self, lock: Lock, commit: Commit) -> Result<()> {
        let path = self.work.join(JOURNAL_FILE);
        let journal = Journal { inode: self.work.metadata().on("read", &self.work)?.ino(), commit };
        let text = serde_json::to_vec(&journal).map_err(std::io::Error::from).on("write", &path)?;
        write_atomically(&path, &text)?;
        self.apply(&journal.commit)
            .map_err(|error| error.at("the commit stopped, and the same job will finish it"))?;
        self.retire(lock)
    }

    fn journal(&self) -> Result<Option<Journal>> {
        let path = self.work.join(JOURNAL_FILE);
        let text = match read_text(&path) {
            Err(_) if !path.exists() => return Ok(None),
            text => text?,
        };
        let stays_inside = |name: &String| !name.starts_with('/') && !name.contains("..");
        let journal = serde_json::from_str(&text).ok().filter(|Journal { commit, .. }| {
            let moved = commit.new.iter().flat_map(|(from, to)| [from, to]);
            moved.chain(&commit.old).chain(&commit.folders).all(stays_inside)
        });
        let work = self.work.display();
        journal.map(Some).ok_or_else(|| error!(Store, "{work} is damaged; remove it, and run the job again"))
    }

    fn is_pending(&self, commit: &Commit) -> bool {
        commit.new.last().is_some_and(|(from, _)| self.work.join(from).exists())
    }

    /// Finishes a commit that was stopped, and returns whether there was one.
    pub(super) fn recover(&self) -> Result<bool> {
        self.journal()?.map_or(Ok(false), |journal| self.apply(&journal.commit).map(|()| true))
    }

    fn apply(&self, commit: &Commit) -> Result<()> {
        let (mut pending, mut moved) = (Vec::new(), BTreeSet::new());
        for (from, to) in &commit.new {
            match self.work.join(from).try_exists().on("read", &self.work)? {
                true => pending.push((self.work.join(from), self.path(to))),
                false => _ = moved.insert(to),
            }
        }
        let Some((last, others)) = pending.split_last() else { return Ok(()) };
        let folders: Vec<_> = commit.folders.iter().map(|name| self.path(name)).collect();
        folders.iter().try_for_each(|folder| fs::create_dir_all(folder).on("create", folder))?;
        let sync = || folders.iter().chain([&self.folder]).for_each(|folder| sync_folder(folder));
        let rename = |(from, to): &(PathBuf, PathBuf)| fs::rename(from, to).on("write", to);

        // Other tools know nothing of the journal, and would take some of the files for all.
        let _signals = Deferred::new();
        // A lone file is replaced by its rename, and so is never missing.
        let old = commit.old.iter().filter(|name| !moved.contains(name)).map(|name| self.path(name));
        old.filter(|path| commit.new.len() > 1 || *path != last.1).try_for_each(|path| remove(&path))?;
        sync();
        others.iter().try_for_each(rename)?;
        sync();
        rename(last)?;
        sync();
        Ok(())
    }

    /// Removes the work folder. What cannot be removed is left to the next job, since the result is whole.
    pub(super) fn retire(&self, lock: Lock) -> Result<()> {
        match fs::remove_dir_all(self.spent()) {
            Err(cause) if cause.kind() != NotFound => return Err(cause).on("remove", &self.spent()),
            _ => fs::rename(&self.work, self.spent()).on("remove", &self.work)?,
        }
        drop(lock);
        let _ = fs::remove_dir_all(self.spent());
        Ok(())
    }

    /// Drops the work of a job that failed, and a folder that was made for it.
    pub(super) fn discard(&self, lock: Lock) {
        if self.retire(lock).is_ok() && !self.folder_existed {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
