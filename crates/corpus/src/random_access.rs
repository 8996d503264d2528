//! An input's bytes at any offset, for the formats that keep each column apart.
//!
//! A remote file is read ahead in large blocks, within the stretches that are known to be needed, so that a page or a
//! buffer costs no request of its own.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Take};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use tokenloom_base::pipeline::lock;
use tokenloom_location::{Location, Reader, is_read_failure};

use super::input::{Input, Opened};

const BLOCK_BYTES: u64 = 8 << 20;
/// So much is downloaded in about the time of a request, so a shorter gap is read through.
pub(super) const GAP_BYTES: u64 = 1 << 20;
/// The least that is asked for, which is enough for nearly any header.
const LEAST_BYTES: u64 = 64 << 10;
/// Enough for nearly any footer.
const TAIL_BYTES: u64 = 256 << 10;

pub(super) struct RandomAccess {
    pub size_bytes: u64,
    place: Place,
    /// A failure to read, which a library may pass on as mere text.
    failure: Mutex<Option<io::Error>>,
}

enum Place {
    Local(File),
    Remote(Box<Mutex<Blocks>>),
}

impl RandomAccess {
    /// The file itself, or a temporary copy of what is piped or compressed.
    pub fn open(input: &Input, opened: &mut Opened) -> io::Result<Arc<Self>> {
        let start = std::mem::take(opened);
        opened.raw_bytes = start.raw_bytes;
        match input.location().zip(input.size_bytes).filter(|_| start.verbatim) {
            Some((location, size_bytes)) if location.path().is_none() => {
                let blocks = Blocks::new(location, size_bytes);
                Ok(Self::new(size_bytes, Place::Remote(Box::new(Mutex::new(blocks)))))
            }
            Some((location, _)) => Self::of_file(location.open()?.into_file()?),
            None => Self::copy_of(&mut start.buffer.into_reader()),
        }
    }

    pub fn copy_of(bytes: &mut impl Read) -> io::Result<Arc<Self>> {
        let mut copy = tempfile::tempfile()?;
        io::copy(bytes, &mut copy)?;
        Self::of_file(copy)
    }

    fn of_file(file: File) -> io::Result<Arc<Self>> {
        Ok(Self::new(file.metadata()?.len(), Place::Local(file)))
    }

    fn new(size_bytes: u64, place: Place) -> Arc<Self> {
        Arc::new(Self { size_bytes, place, failure: Mutex::new(None) })
    }

    /// Says that so many stretches, within `span_bytes` of one another, will be read side by side.
    pub fn will_interleave(&self, stretches: usize, span_bytes: u64) {
        if let Place::Remote(blocks) = &self.place {
            lock(blocks).room_bytes = span_bytes.min(stretches as u64 * BLOCK_BYTES) + BLOCK_BYTES;
        }
    }

    /// Says which `ranges` will be read.
    pub fn will_read(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        let Place::Remote(blocks) = &self.place else { return };
        let (mut ranges, mut runs) = (Vec::from_iter(ranges), Vec::<Range<u64>>::new());
        ranges.sort_unstable_by_key(|range| range.start);
        for range in ranges {
            match runs.last_mut().filter(|run| range.start <= run.end.saturating_add(GAP_BYTES)) {
                Some(run) => run.end = run.end.max(range.end),
                None => runs.push(range),
            }
        }
        lock(blocks).runs = runs;
    }

    /// The bytes in `range`. Nothing is allocated for one that the file does not have.
    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        if range.start > range.end || range.end > self.size_bytes {
            return Err(cut_short());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.fill(&mut bytes, range.start).map(|()| bytes)
    }

    /// The bytes in `range`, as far as the file goes.
    pub fn section(self: &Arc<Self>, range: Range<u64>) -> Section {
        Section { file: Arc::clone(self), range: range.start..range.end.min(self.size_bytes) }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(_))
    }

    pub fn take_failure(&self) -> Option<io::Error> {
        lock(&self.failure).take()
    }

    fn fill(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        let outcome = match &self.place {
            Place::Local(file) => file.read_exact_at(out, offset),
            Place::Remote(blocks) => lock(blocks).fill(out, offset),
        };
        outcome.map_err(|cause| {
            let echo = io::Error::other(cause.to_string());
            *lock(&self.failure) = Some(cause).filter(is_read_failure);
            echo
        })
    }
}

pub(super) fn cut_short() -> io::Error {
    io::Error::other("it ends too soon")
}

pub struct Section {
    file: Arc<RandomAccess>,
    range: Range<u64>,
}

impl Read for Section {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.range.end.saturating_sub(self.range.start).min(out.len() as u64);
        self.file.fill(&mut out[..count as usize], self.range.start)?;
        self.range.start += count;
        Ok(count as usize)
    }
}

struct Blocks {
    location: Location,
    size_bytes: u64,
    /// The stretches that will be read, in order and apart.
    runs: Vec<Range<u64>>,
    /// Each with its offset, the latest used first.
    held: VecDeque<(u64, Vec<u8>)>,
    room_bytes: u64,
    /// The reply that gave the last block, and the offset that it has reached.
    reply: Option<(u64, Take<Reader>)>,
}

impl Blocks {
    fn new(location: &Location, size_bytes: u64) -> Self {
        let (runs, held) = Default::default();
        Self { location: location.clone(), size_bytes, runs, held, room_bytes: BLOCK_BYTES, reply: None }
    }

    fn fill(&mut self, mut out: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !out.is_empty() {
            let holds_it =
                |(start, bytes): &(u64, Vec<u8>)| (*start..start + bytes.len() as u64).contains(&offset);
            let block = match self.held.iter().position(holds_it).and_then(|index| self.held.remove(index)) {
                Some(block) => block,
                None => self.download(offset..offset + out.len() as u64)?,
            };
            let count = (&block.1[(offset - block.0) as usize..]).read(out)?;
            (out, offset) = (&mut out[count..], offset + count as u64);
            self.held.push_front(block);
        }
        Ok(())
    }

    /// A block that holds the first of the `wanted` bytes.
    fn download(&mut self, wanted: Range<u64>) -> io::Result<(u64, Vec<u8>)> {
        let mut held_bytes = 0;
        self.held.retain(|block| {
            held_bytes += block.1.len() as u64;
            held_bytes <= self.room_bytes
        });
        let tail = self.size_bytes.saturating_sub(TAIL_BYTES);
        let run = self.runs.get(self.runs.partition_point(|run| run.end <= wanted.start));
        let asked = match run.filter(|run| run.contains(&wanted.start)) {
            Some(run) => wanted.start..run.end.min(self.size_bytes),
            None if wanted.start >= tail => tail..self.size_bytes,
            None => wanted.start..wanted.end.max(wanted.start + LEAST_BYTES),
        };
        let later = self.held.iter().map(|block| block.0).filter(|&start| start > wanted.start);
        let end = later.fold(asked.end, u64::min);
        let leads_to_it = |(at, reply): &(u64, Take<Reader>)| {
            (*at..at + reply.limit().min(GAP_BYTES)).contains(&wanted.start)
        };
        let (start, mut reply) = match self.reply.take().filter(leads_to_it) {
            Some(going_on) => going_on,
            None => (asked.start, self.location.read_range(asked.start..end)?),
        };
        let mut bytes = vec![0; (end - start).min(reply.limit()).min(BLOCK_BYTES) as usize];
        reply.read_exact(&mut bytes)?;
        self.reply = Some((start + bytes.len() as u64, reply));
        Ok((start, bytes))
    }
}
