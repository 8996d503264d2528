//! Noticing that a file was cut, edited or replaced, without reading it.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::concurrently;
use crate::{Error, Result, error};

/// One version of a file. It means something only on the machine that took it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    size_bytes: u64,
    modified: Option<SystemTime>,
    inode: u64,
}

impl Stamp {
    /// Of a file that is open, or was just looked at.
    pub fn new(found: &Metadata) -> Self {
        Self { size_bytes: found.len(), modified: found.modified().ok(), inode: found.ino() }
    }

    /// Of whatever is at `path` now.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::new)
    }
}

/// Asks a server whether an object has changed, which it may not be able to say.
type HasChanged = Box<dyn Fn() -> Option<bool> + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// A job's input files, as they were at its start.
#[derive(Default)]
pub struct Stamps {
    files: BTreeMap<PathBuf, Option<Stamp>>,
    objects: Vec<(String, HasChanged)>,
    has_pipe: bool,
}

impl Stamps {
    /// Adds a file as it is now. If the job was planned for a size, that is the one that counts.
    pub fn add(&mut self, path: &Path, planned_bytes: Option<u64>) {
        let planned = |now: Stamp| Stamp { size_bytes: planned_bytes.unwrap_or(now.size_bytes), ..now };
        self.files.insert(path.to_owned(), Stamp::at(path).map(planned));
    }

    /// Adds an object on a server. Its readers keep to one version, so a server that cannot be asked spoils nothing.
    pub fn add_object(&mut self, name: String, has_changed: HasChanged) {
        self.objects.push((name, has_changed));
    }

    /// Notes an input that can be read only once.
    pub fn add_pipe(&mut self) {
        self.has_pipe = true;
    }

    /// Whether there is one.
    pub fn has_pipe(&self) -> bool {
        self.has_pipe
    }

    /// Names the first file that has changed.
    pub fn check(&self) -> Result<()> {
        self.check_only(self.files.keys().map(PathBuf::as_path))?;
        let asked = concurrently(&self.objects, 16, |(name, has_changed)| match has_changed() {
            Some(false) => Ok(()),
            known => Err(known.map(|_| changed(Path::new(name)))),
        });
        asked.err().flatten().map_or(Ok(()), Err)
    }

    /// The same among `paths`, so that a task need not look at every other task's.
    pub fn check_only<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let has_changed = |path: &&Path| self.files.get(*path).is_some_and(|then| *then != Stamp::at(path));
        paths.into_iter().find(has_changed).map_or(Ok(()), |path| Err(changed(path)))
    }

    /// Runs `work`. A change comes before its outcome, since it explains any error and spoils any result.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = work();
        self.check().and(outcome)
    }
}

fn changed(path: &Path) -> Error {
    error!(
        Input,
        "{} changed while the job was running, so nothing was committed; run it again once the file is complete",
        path.display()
    )
}
