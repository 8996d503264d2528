//! One file of a remote store, from its download to its mapping.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{ErrorKind::NotFound, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use memmap2::Mmap;
use tokenloom_base::error::OnFile;
use tokenloom_base::files::remove;
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure};
use tokenloom_location::Location;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::folder::{Folder, Place, file_name};
use crate::store::shard::map_file;

/// The files that this process has mapped. A mapping keeps its disk space after an eviction, until it is let go.
static MAPPED: Mutex<VecDeque<Weak<RemoteFile>>> = Mutex::new(VecDeque::new());
/// Linux allows a process only 65,530 mappings.
const MAX_MAPPED: usize = 16_384;
/// So many of them are looked at whenever one is added.
const SWEPT: usize = 64;

pub(crate) struct RemoteFile {
    location: Location,
    size_bytes: u64,
    hash: u128,
    folder: Arc<Folder>,
    /// What it is called in the folder.
    pub(super) name: String,
    /// It is never locked for long, since a fork would leave it so.
    mapped: Mutex<Option<Arc<Mmap>>>,
}

impl RemoteFile {
    pub(in crate::store) fn new(
        location: Location,
        extension: &str,
        (size_bytes, hash): (u64, u128),
        folder: &Arc<Folder>,
    ) -> Self {
        let (folder, name) = (Arc::clone(folder), file_name(hash, size_bytes, extension));
        Self { location, size_bytes, hash, folder, name, mapped: Mutex::default() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name)
    }

    pub(super) fn mapped(&self) -> Option<Arc<Mmap>> {
        lock(&self.mapped).clone()
    }

    /// Its bytes, which it waits for if need be.
    pub fn get(self: &Arc<Self>) -> Result<Arc<Mmap>> {
        loop {
            if let Some(contents) = self.mapped().map_or_else(|| self.fetch(None), |own| Ok(Some(own)))? {
                return Ok(contents);
            }
        }
    }

    /// Fetches it, unless there is no room or another is at it.
    pub(super) fn prefetch(self: &Arc<Self>, distance: u32) -> Result<()> {
        self.mapped().map_or_else(|| self.fetch(Some(distance)).map(drop), |_| Ok(()))
    }

    /// Maps it from the cache, or downloads it. It waits for another's download unless it is given a
    /// `distance`. None means that it is worth asking again.
    fn fetch(self: &Arc<Self>, distance: Option<u32>) -> Result<Option<Arc<Mmap>>> {
        let contents = match self.folder.reserve(&self.name, distance)? {
            Place::Filled => self.map_cached()?,
            Place::Reserved(file, partial) => {
                let downloaded = self.download(&file.0, &partial);
                let _lock = self.folder.lock()?;
                let contents = downloaded.inspect_err(|_| _ = remove(&partial))?;
                // If the folder was cleared meanwhile, the mapping still serves.
                let _ = fs::rename(&partial, self.path());
                Some(contents)
            }
            Place::Busy(file) if distance.is_none() => {
                file.lock_shared().and_then(|()| file.unlock()).on("lock", &self.path())?;
                None
            }
            Place::Busy(_) | Place::Full => None,
        };
        Ok(contents.map(|contents| self.keep(contents)))
    }

    /// A file that is not what its name says is removed.
    fn map_cached(&self) -> Result<Option<Mmap>> {
        let path = self.path();
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == NotFound => return Ok(None),
            file => file.on("read", &path)?,
        };
        let contents = map_file(&file, &path)?;
        if contents.len() as u64 != self.size_bytes || xxh3_128(&contents) != self.hash {
            return self.folder.lock().and_then(|_lock| remove(&path)).map(|()| None);
        }
        // This is its last use, for eviction. Only a file's owner may set it.
        let _ = file.set_modified(SystemTime::now());
        Ok(Some(contents))
    }

    /// Nothing is synced, since the file is checked again whenever it is mapped.
    fn download(&self, mut file: &File, path: &Path) -> Result<Mmap> {
        self.read_checked(|block| file.write_all(block).on("write", path))?;
        map_file(file, path)
    }

    /// Reads it from where it lives, and holds it to its size and its hash.
    pub(in crate::store) fn read_checked(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let failed = |cause| self.location.failed("read", &cause);
        let mut body = self.location.open().map_err(failed)?.take(self.size_bytes.saturating_add(1));
        let (mut hash, mut block, mut received) = (Xxh3Default::new(), vec![0; 256 << 10], 0);
        while let count @ 1.. = body.read(&mut block).map_err(failed)? {
            hash.update(&block[..count]);
            visit(&block[..count])?;
            received += count as u64;
        }
        ensure!(
            (received, hash.digest128()) == (self.size_bytes, self.hash),
            Store,
            "{} does not have the size and the hash that the manifest has; it is damaged, or the store was replaced while it was in use",
            self.location
        );
        Ok(())
    }

    /// Keeps the mapping for later reads, and lets go of those whose files were evicted.
    fn keep(self: &Arc<Self>, contents: Mmap) -> Arc<Mmap> {
        let contents = Arc::new(contents);
        let is_new = lock(&self.mapped).replace(Arc::clone(&contents)).is_none();
        let mut mapped = lock(&MAPPED);
        let (count, is_full) = (mapped.len().min(SWEPT), mapped.len() >= MAX_MAPPED);
        let oldest: Vec<_> = mapped.drain(..count).filter_map(|file| file.upgrade()).collect();
        drop(mapped);
        let (kept, gone): (Vec<_>, Vec<_>) = oldest.iter().partition(|file| !is_full && file.path().exists());
        gone.into_iter().for_each(|file| drop(lock(&file.mapped).take()));
        lock(&MAPPED).extend(kept.into_iter().chain(is_new.then_some(self)).map(Arc::downgrade));
        contents
    }
}
