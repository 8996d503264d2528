//! The cache's folder: what it holds, and what has to go so that a file fits. Other files there are never touched.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use tokenloom_base::error::OnFile;
use tokenloom_base::files::{names_in, remove};
use tokenloom_base::machine::free_disk_bytes;
use tokenloom_base::{Error, Result, ensure};
use tokenloom_location::Location;

use super::readers;

/// What a file's name ends with while it is downloaded.
const PARTIAL: &str = ".part";

pub(in crate::store) struct Folder {
    pub path: PathBuf,
    size_bytes: Option<u64>,
}

/// An open file that no other process or thread can lock.
pub(super) struct Locked(pub File);

impl Locked {
    fn open(path: &Path) -> Result<File> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).on("write", path)
    }

    /// Makes the file if it is missing.
    pub fn wait_for(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.lock().on("lock", path)?;
        Ok(Self(file))
    }

    /// The same, or the open file if another has the lock.
    pub fn try_for(path: &Path) -> Result<Result<Self, File>> {
        let file = Self::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Ok(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(Err(file)),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", path, &cause)),
        }
    }
}

/// Closing would not do, since a mapping or a forked child keeps the file open.
impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The answer to asking for a place in the folder.
pub(super) enum Place {
    /// The file is there.
    Filled,
    /// An empty file to download into, and its path.
    Reserved(Locked, PathBuf),
    /// Ask again once this file is no longer locked.
    Busy(File),
    /// All that could go is needed.
    Full,
}

/// What a file is called in the folder. That gives its size, so a listing is enough to know how full the folder is.
pub(super) fn file_name(hash: u128, size_bytes: u64, extension: &str) -> String {
    format!("{hash:032x}-{size_bytes}.{extension}")
}

fn size_in(name: &str) -> Option<u64> {
    let (hash, rest) = name.split_once('-')?;
    let is_hash = hash.len() == 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    rest.split_once('.')?.0.parse().ok().filter(|_| is_hash)
}

fn total_of<'a>(names: impl IntoIterator<Item = &'a String>) -> u64 {
    names.into_iter().filter_map(|name| size_in(name)).fold(0, u64::saturating_add)
}

impl Folder {
    pub(super) fn new(path: &Path, size_bytes: Option<u64>) -> Result<Self> {
        ensure!(!Location::is_url(path), Settings, "--cache-dir must be a folder on this machine");
        Ok(Self { path: std::path::absolute(path).on("write", path)?, size_bytes })
    }

    /// Whoever adds or removes a file holds this. It also makes the folder, which may have been cleared at any time.
    pub(super) fn lock(&self) -> Result<Locked> {
        fs::create_dir_all(self.readers()).on("create", &self.path)?;
        Locked::wait_for(&self.path.join(".lock"))
    }

    pub(super) fn readers(&self) -> PathBuf {
        self.path.join(".readers")
    }

    fn names(&self) -> Result<Vec<String>> {
        Ok(names_in(&self.path)?.into_iter().filter(|name| size_in(name).is_some()).collect())
    }

    /// The most that it may hold.
    pub(super) fn size_bytes(&self) -> Result<u64> {
        let half_of_the_disk = || {
            Ok(free_disk_bytes(&self.path).on("read", &self.path)?.saturating_add(total_of(&self.names()?))
                / 2)
        };
        self.size_bytes.map_or_else(half_of_the_disk, Ok)
    }

    /// Finds a place for the file `name`, which is wanted at this `distance`. One that a worker waits for has none,
    /// and may evict any other. One that is in a window evicts only what is in none. One that is read later evicts only
    /// what no reader wants, and leaves room for all that is wanted sooner.
    pub(super) fn reserve(&self, name: &str, distance: Option<u32>) -> Result<Place> {
        let (_lock, partial) = (self.lock()?, format!("{name}{PARTIAL}"));
        if self.path.join(name).exists() {
            return Ok(Place::Filled);
        }
        let (needed, size_bytes, path) =
            (size_in(name).unwrap_or(0), self.size_bytes()?, self.path.join(&partial));
        ensure!(
            needed <= size_bytes,
            Limit,
            "one of the store's files takes {needed} bytes, and the cache holds {size_bytes}; raise --cache-size"
        );
        let file = match Locked::try_for(&path)? {
            Ok(file) => file,
            Err(busy) => return Ok(Place::Busy(busy)),
        };
        if let Some(refusal) = self.make_room(size_bytes, &partial, distance)? {
            return remove(&path).map(|()| refusal);
        }
        // It may be left from a process that was killed.
        file.0.set_len(0).on("write", &path)?;
        Ok(Place::Reserved(file, path))
    }

    /// Evicts until the folder, with the file `partial`, fits its size. Otherwise it says why it cannot.
    fn make_room(&self, size_bytes: u64, partial: &str, distance: Option<u32>) -> Result<Option<Place>> {
        let (names, wanted) = (self.names()?, readers::distances(self)?);
        let held: HashMap<_, _> = names.iter().map(|name| (name.trim_end_matches(PARTIAL), name)).collect();
        let sooner =
            wanted.iter().filter(|&(name, &own)| Some(own) < distance && !held.contains_key(name.as_str()));
        let planned = total_of(names.iter().chain(sooner.map(|(name, _)| name)));
        let mut excess = planned.saturating_sub(size_bytes);
        if excess == 0 {
            return Ok(None);
        }
        let (mut candidates, mut busy) = (Vec::new(), None);
        for (whole, name) in held.into_iter().filter(|(_, name)| *name != partial) {
            let (path, next_use) = (self.path.join(name), wanted.get(whole).copied().unwrap_or(u32::MAX));
            if name.ends_with(PARTIAL) {
                match Locked::try_for(&path)? {
                    Ok(_abandoned) => candidates.push((0, None, name)),
                    Err(file) => busy = Some(file),
                }
            } else if distance.is_none_or(|own| own == 0 && next_use > 0) || next_use == u32::MAX {
                let last_use = path.metadata().and_then(|found| found.modified()).ok();
                candidates.push((u32::MAX - next_use, last_use, name));
            }
        }
        if total_of(candidates.iter().map(|(.., name)| *name)) < excess {
            return Ok(Some(busy.map_or(Place::Full, Place::Busy)));
        }
        // The furthest next use goes first, and among equals the least recently used.
        candidates.sort_unstable();
        for (.., name) in candidates {
            if excess > 0 {
                remove(&self.path.join(name))?;
                excess = excess.saturating_sub(total_of([name]));
            }
        }
        Ok(None)
    }
}
