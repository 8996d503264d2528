//! An open location.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::download::Download;

/// An open [`Location`](crate::Location), with no buffer. For a URL, a seek that goes back or far costs a request.
pub struct Reader(Source);

enum Source {
    File(File),
    Download(Box<Download>),
}

impl Reader {
    /// Those of its bytes that lie in `range`, of which there are none if that ends before it starts.
    pub fn into_range(mut self, range: Range<u64>) -> io::Result<io::Take<Self>> {
        self.seek(SeekFrom::Start(range.start))?;
        if let Source::Download(download) = &mut self.0 {
            download.end = Some(range.end);
        }
        Ok(self.take(range.end.saturating_sub(range.start)))
    }

    /// All of it as a local file, for a library that takes nothing else.
    pub fn into_file(self) -> io::Result<File> {
        match self.0 {
            Source::File(file) => Ok(file),
            Source::Download(mut download) => {
                let mut copy = tempfile::tempfile()?;
                download.rewind()?;
                download.end = Some(u64::MAX);
                io::copy(&mut BufReader::with_capacity(256 << 10, download), &mut copy)?;
                copy.rewind().map(|()| copy)
            }
        }
    }
}

impl From<File> for Reader {
    fn from(file: File) -> Self {
        Self(Source::File(file))
    }
}

impl From<Download> for Reader {
    fn from(download: Download) -> Self {
        Self(Source::Download(Box::new(download)))
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Source::File(file) => file.read(out),
            Source::Download(download) => download.read(out),
        }
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match &mut self.0 {
            Source::File(file) => file.seek(to),
            Source::Download(download) => download.seek(to),
        }
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}
