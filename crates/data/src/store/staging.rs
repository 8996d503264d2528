//! The folder that a store is being written to.
//!
//! Everything is made in a hidden folder inside it. The commit writes the manifest there too, moves
//! the shards up, and moves the manifest last. Each of its steps can be repeated, so a commit that
//! was killed is finished by the next, and a store that is being replaced stays whole until then.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tokenloom_base::error::OnFile;
use tokenloom_base::files::{self, sync_folder};
use tokenloom_base::work::{CLAIM_FILE, claim, lock_task, names_in, remove};
use tokenloom_base::{Result, ensure};

use super::manifest::{self, Manifest, ShardEntry};

pub(super) const WORK_FOLDER: &str = ".unfinished";

pub(super) struct Staging {
    pub out: PathBuf,
    pub work: PathBuf,
    plan: String,
}

impl Staging {
    pub fn new(out: &Path, plan: String) -> Self {
        Self { out: out.to_owned(), work: out.join(WORK_FOLDER), plan }
    }

    fn holds_this_plan(&self, folder: &Path) -> Option<Manifest> {
        Manifest::read(&folder.join(manifest::FILE_NAME)).ok().filter(|manifest| manifest.plan == self.plan)
    }

    /// Whether the folder holds the finished store of this very plan.
    pub fn is_committed(&self) -> bool {
        self.holds_this_plan(&self.out).is_some()
    }

    /// Finishes a commit of this plan that was cut short. Returns whether there was one.
    pub fn resume_commit(&self, overwrite: bool) -> Result<bool> {
        if let Some(manifest) = self.holds_this_plan(&self.work) {
            self.move_up(&manifest)?;
        } else if !overwrite && self.work.exists() && self.claimant().is_none() && self.is_committed() {
            fs::remove_dir_all(&self.work).on("remove", &self.work)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Forgets a commit of this plan that was cut short, unless it `still_holds`.
    pub fn review_commit(&self, still_holds: impl FnOnce() -> bool) -> Result<()> {
        if self.holds_this_plan(&self.work).is_some() && !still_holds() {
            remove(&self.work.join(manifest::FILE_NAME))?;
        }
        Ok(())
    }

    /// The plan whose work is under way. A commit gives up the claim just before its last step.
    fn claimant(&self) -> Option<String> {
        let committing = || Some(Manifest::read(&self.work.join(manifest::FILE_NAME)).ok()?.plan);
        files::read_text(&self.work.join(CLAIM_FILE)).ok().or_else(committing)
    }

    /// Whether the folder holds unfinished work of another plan.
    pub fn is_claimed_by_another(&self) -> bool {
        self.claimant().is_some_and(|plan| plan != self.plan)
    }

    /// Refuses a folder that holds anything but unfinished work, or a store that may be replaced.
    pub fn check_room(&self, overwrite: bool) -> Result<()> {
        let (out, manifest) = (self.out.display(), self.out.join(manifest::FILE_NAME));
        ensure!(
            self.out.is_dir() || !self.out.exists(),
            Settings,
            "{out} is a file, and a store needs a folder"
        );
        if Manifest::is_at(&manifest) {
            ensure!(
                overwrite,
                Settings,
                "{out} already holds a store; choose another folder, or pass --overwrite"
            );
        } else if let Some(name) =
            names_in(&self.out)?.iter().find(|name| !name.starts_with('.') && *name != "lost+found")
        {
            let ours = self.work.exists() && !manifest.exists();
            ensure!(
                ours,
                Settings,
                "{out} is not empty (it holds {name}) and is no store; choose an empty or a new folder"
            );
        }
        Ok(())
    }

    /// Claims the folder for this plan, and keeps what an earlier run of it finished.
    pub fn begin(&self, overwrite: bool) -> Result<()> {
        self.check_room(overwrite)?;
        claim(&self.out, &self.work, &self.plan, overwrite, || self.claimant())
    }

    pub fn lock_shard(&self, name: &str) -> Result<File> {
        lock_task(&self.work, name)
    }

    /// Takes back the claim on the folder if no shard is finished, so that a mended job can have it.
    pub fn release_if_unused(&self) {
        if names_in(&self.work).is_ok_and(|names| !names.iter().any(|name| name.ends_with(".bin"))) {
            self.discard();
        }
    }

    /// Drops the unfinished work. Shards that a commit has moved up keep it, as the sign of whose they are.
    pub fn discard(&self) {
        let moved_up = names_in(&self.out).is_ok_and(|names| names.iter().any(|name| is_shard_file(name)));
        if moved_up && !self.out.join(manifest::FILE_NAME).exists() {
            return;
        }
        let _ = fs::remove_dir_all(&self.work);
        let _ = fs::remove_dir(&self.out);
    }

    pub fn commit(&self, manifest: &Manifest) -> Result<()> {
        manifest.description.tokenizer.iter().try_for_each(|entry| entry.write_files(&self.work))?;
        manifest.write(&self.work.join(manifest::FILE_NAME))?;
        self.move_up(manifest)
    }

    fn move_up(&self, manifest: &Manifest) -> Result<()> {
        let move_up = |name: &str| {
            fs::rename(self.work.join(name), self.out.join(name)).on("write", &self.out.join(name))
        };
        let replaced = Manifest::read(&self.out.join(manifest::FILE_NAME)).ok();
        remove(&self.out.join(manifest::FILE_NAME))?;
        replaced
            .iter()
            .flat_map(Manifest::tokenizer_files)
            .try_for_each(|name| remove(&self.out.join(name)))?;
        sync_folder(&self.out);
        let wanted: std::collections::BTreeSet<String> = manifest
            .shards
            .iter()
            .flat_map(|shard| shard.files().map(move |(extension, _)| format!("{}.{extension}", shard.name)))
            .chain(manifest.tokenizer_files().cloned())
            .collect();
        for name in names_in(&self.out)? {
            if is_shard_file(&name) && !wanted.contains(&name) {
                remove(&self.out.join(name))?;
            }
        }
        wanted.iter().filter(|name| self.work.join(name).exists()).try_for_each(|name| move_up(name))?;
        sync_folder(&self.out);
        remove(&self.work.join(CLAIM_FILE))?;
        move_up(manifest::FILE_NAME)?;
        sync_folder(&self.out);
        fs::remove_dir_all(&self.work).on("remove", &self.work)
    }
}

fn is_shard_file(name: &str) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or_default();
    manifest::is_shard_name(stem) && ShardEntry::EXTENSIONS.contains(&extension)
}
