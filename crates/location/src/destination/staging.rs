//! The folder on this machine in which a bucket's files are written.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tokenloom_base::error::OnFile;
use tokenloom_base::files::{folder_of, names_in};
use tokenloom_base::machine::{user_cache, variable};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure};

use crate::url::Url;

const VARIABLE: &str = "TOKENLOOM_WORK_DIR";
const LOCK_FILE: &str = ".lock";

pub enum Staging {
    /// One process's own. It holds a lock in it once it is made, and the next job removes one that a kill left.
    Temporary(PathBuf, Mutex<Option<File>>),
    /// The same for every run of one plan, so that those go on from each other.
    Lasting(PathBuf),
}

impl Staging {
    pub fn temporary() -> Self {
        let name = format!("{}{:016x}", temporary_prefix(), RandomState::new().hash_one(std::process::id()));
        Self::Temporary(variable(VARIABLE).unwrap_or_else(std::env::temp_dir).join(name), Mutex::default())
    }

    pub fn lasting(url: &Url, claim: &str) -> Self {
        let root = variable(VARIABLE).or_else(|| Some(user_cache()?.join("tokenloom/work")));
        let mut hasher = DefaultHasher::new();
        url.to_string().hash(&mut hasher);
        Self::Lasting(
            root.unwrap_or_else(std::env::temp_dir).join(format!("upload-{:016x}/{claim}", hasher.finish())),
        )
    }

    pub fn folder(&self) -> &Path {
        let (Self::Temporary(folder, _) | Self::Lasting(folder)) = self;
        folder
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary(..))
    }

    /// Refuses shares that would each work on a disk of their own, and learn of that only in the next phase.
    pub fn check_shared(&self) -> Result<()> {
        ensure!(
            self.is_temporary() || variable(VARIABLE).is_some(),
            Settings,
            "the shares of a job that deduplicates read each other's files; set {VARIABLE} to a folder that all of them see"
        );
        Ok(())
    }

    /// Makes a temporary folder, with the job's `work` folder in it.
    pub fn create(&self, work: &Path) -> Result<()> {
        let Self::Temporary(folder, held) = self else { return Ok(()) };
        let mut held = lock(held);
        if held.is_none() {
            remove_abandoned(folder_of(folder));
            DirBuilder::new().recursive(true).mode(0o700).create(work).on("create", folder)?;
            // It has its name only once it is locked. Where there are no locks, nobody can take one to remove it.
            let file = tempfile::NamedTempFile::new_in(folder).on("write", folder)?;
            let _ = file.as_file().lock();
            *held = Some(
                file.persist(folder.join(LOCK_FILE)).map_err(|failed| failed.error).on("write", folder)?,
            );
        }
        Ok(())
    }

    /// Removes a lasting folder, and those of other plans for the same place.
    pub fn remove(&self) {
        if let Self::Lasting(folder) = self {
            let _ = fs::remove_dir_all(folder_of(folder));
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Self::Temporary(folder, _) = self {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

/// It names the machine, since another's locks may not show on a shared disk.
fn temporary_prefix() -> String {
    format!(
        "tokenloom-upload-{}.",
        fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim()
    )
}

fn remove_abandoned(root: &Path) {
    let prefix = temporary_prefix();
    for name in names_in(root).unwrap_or_default().iter().filter(|name| name.starts_with(&prefix)) {
        let file = File::options().write(true).open(root.join(name).join(LOCK_FILE));
        if file.is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(root.join(name));
        }
    }
}
