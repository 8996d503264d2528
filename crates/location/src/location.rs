//! A file or a folder that is read. It offers only what HTTP and object storage can answer too.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tokenloom_base::{Error, Result, error};

/// Where something is read from. Today that is always a local path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(PathBuf);

impl Location {
    /// A path on this machine.
    pub fn local(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Its path, if it is on this machine.
    pub fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    /// The files below it at any depth, through links, in no set order. Each is a path from here. A file or a folder
    /// that `is_wanted` turns away is left out, with all that it holds.
    pub fn list(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        let below = |path: &Path| path.strip_prefix(&self.0).unwrap_or(path).to_owned();
        let entries = walkdir::WalkDir::new(&self.0).follow_links(true).into_iter();
        let mut files = Vec::new();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || is_wanted(&below(entry.path()))) {
            let entry = entry.map_err(|fault| match fault.io_error() {
                Some(cause) => Error::io("read", fault.path().unwrap_or(&self.0), cause),
                None => error!(Io, "cannot read {}: {fault}", self.0.display()),
            })?;
            if entry.file_type().is_file() {
                files.push(below(entry.path()));
            }
        }
        Ok(files)
    }

    /// Its size, unless it is a pipe or something else that has none.
    pub fn size_bytes(&self) -> io::Result<Option<u64>> {
        self.0.metadata().map(|found| found.is_file().then_some(found.len()))
    }

    /// When it was last changed, which tells its contents from earlier ones of the same size.
    pub fn version(&self) -> io::Result<SystemTime> {
        self.0.metadata()?.modified()
    }

    /// Its bytes, from the first.
    pub fn open(&self) -> io::Result<Reader> {
        File::open(&self.0).map(Reader)
    }

    /// Those of its bytes that lie in `range`.
    pub fn read_range(&self, range: Range<u64>) -> io::Result<io::Take<Reader>> {
        self.open()?.into_range(range)
    }
}

/// An open [`Location`], with no buffer.
#[derive(Debug)]
pub struct Reader(File);

impl Reader {
    /// Those of its bytes that lie in `range`, of which there are none if that ends before it starts.
    pub fn into_range(mut self, range: Range<u64>) -> io::Result<io::Take<Self>> {
        self.seek(SeekFrom::Start(range.start))?;
        Ok(self.take(range.end.saturating_sub(range.start)))
    }

    /// All of it as a local file, for a library that takes nothing else.
    pub fn into_file(self) -> io::Result<File> {
        Ok(self.0)
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
