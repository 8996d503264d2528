//! The files of remote stores, each fetched whole into a folder, checked, and then mapped as a local one is.
//!
//! A file is named by its hash, so any process may use what another has fetched, and none is ever out of date. It is held
//! to that hash whenever it is mapped. A mapping outlives its file, so eviction can cost a download but never a batch.

mod folder;
mod prefetch;
mod readers;
mod remote_file;

use std::path::PathBuf;

use tokenloom_base::machine::user_cache;
use tokenloom_base::{Result, error};

pub(super) use self::folder::Folder;
pub(crate) use self::prefetch::Prefetcher;
pub(crate) use self::readers::Claim;
pub(crate) use self::remote_file::RemoteFile;

/// Where the shards of a remote store are kept. Processes that name one folder share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct CacheOptions {
    dir: Option<PathBuf>,
    size_bytes: Option<u64>,
}

impl CacheOptions {
    /// The folder. The default is `tokenloom/shards` in the user's cache folder.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// The most that shards may take there. The default is half of the room that its disk has for them.
    pub fn size_bytes(self, size_bytes: u64) -> Self {
        Self { size_bytes: Some(size_bytes), ..self }
    }

    pub(super) fn folder(&self) -> Result<Folder> {
        let path = self.dir.clone().or_else(|| Some(user_cache()?.join("tokenloom/shards")));
        let path =
            path.ok_or_else(|| error!(Io, "there is no home folder for the cache; pass --cache-dir"))?;
        Folder::new(&path, self.size_bytes)
    }
}
