//! The bytes between an input and whatever cuts it into records.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::format::{Bytes, MAGIC_BYTES};
use super::options::MAX_RECORD_BYTES;

/// How much is read to learn an input's encoding and format. It also makes the first chunk.
pub(super) const HEAD_BYTES: usize = 64 << 10;

/// Bytes that have been read and not yet handed out.
pub(super) struct Buffer {
    reader: Bytes,
    pub bytes: Vec<u8>,
    /// Nothing more will come, because the input is over or because of `fault`.
    pub ended: bool,
    pub fault: Option<io::Error>,
    /// It comes from a pipe, so take what is there and do not wait for more.
    live: bool,
    /// Everything up to the next line break is to be thrown away as it is read.
    discarding: bool,
}

impl Default for Buffer {
    fn default() -> Self {
        Self::new(Box::new(io::empty()), false)
    }
}

impl Buffer {
    pub fn new(reader: Bytes, live: bool) -> Self {
        Self { reader, bytes: Vec::new(), ended: false, fault: None, live, discarding: false }
    }

    /// The start of the input.
    pub fn head(&mut self) -> &[u8] {
        // A pipe's first line, which shows its format, may come in pieces.
        while !self.ended
            && (self.bytes.len() < MAGIC_BYTES || self.bytes.len() < 512 && !self.bytes.contains(&b'\n'))
        {
            self.read(HEAD_BYTES);
        }
        &self.bytes
    }

    /// Reads up to `wanted` more bytes, or as many as are held, so that a long record costs linear time.
    pub fn read(&mut self, wanted: usize) {
        let held = self.bytes.len();
        let outcome = if self.ended {
            return;
        } else if self.live && held < wanted {
            self.bytes.resize(held + HEAD_BYTES, 0);
            let count = self.reader.read(&mut self.bytes[held..]);
            self.bytes.truncate(held + count.as_ref().unwrap_or(&0));
            count.map(|count| count == 0)
        } else {
            let wanted = wanted.max(held).min((MAX_RECORD_BYTES + 1).saturating_sub(held).max(1));
            self.bytes.reserve(wanted);
            self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.bytes).map(|count| count < wanted)
        };
        match outcome {
            Ok(ended) => self.ended = ended,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => (self.ended, self.fault) = (true, Some(cause)),
        }
        if self.discarding {
            let end = memchr::memchr(b'\n', &self.bytes);
            self.bytes.drain(..end.map_or(self.bytes.len(), |end| end + 1));
            self.discarding = end.is_none();
        }
    }

    /// Whether the bytes held are all that is left of an undamaged input.
    pub fn is_complete(&self) -> bool {
        self.ended && self.fault.is_none()
    }

    pub fn take(&mut self, count: usize) -> Vec<u8> {
        let rest = self.bytes.split_off(count);
        std::mem::replace(&mut self.bytes, rest)
    }

    /// Throws away the bytes held, and the rest of the line that they are part of.
    pub fn discard_line(&mut self) {
        (self.bytes, self.discarding) = (Vec::new(), true);
    }

    /// Gives up on the rest of the input.
    pub fn abandon(&mut self) {
        (self.bytes, self.ended) = (Vec::new(), true);
    }

    pub fn into_reader(self) -> Bytes {
        let rest: Bytes = if self.ended { Box::new(Ended(self.fault)) } else { self.reader };
        Box::new(io::Cursor::new(self.bytes).chain(rest))
    }
}

/// Counts the bytes that pass.
pub(super) struct Counted(pub Bytes, pub Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

pub(super) struct CrToLf(pub Bytes);

impl Read for CrToLf {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(out)?;
        out[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}

/// The end of an input, which passes on the fault that caused it.
struct Ended(Option<io::Error>);

impl Read for Ended {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
