//! The bytes of one buffer of a column, wherever they are, and any stretch of them brought into memory.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use arrow_ipc::CompressionType;
use tokenloom_base::pipeline::lock;

use super::damaged;
use crate::format::Bytes;
use crate::random_access::RandomAccess;
use crate::reader::CHUNK_BYTES;

/// So much of a record batch is held in memory. More than that, if it is piped or compressed, goes to a temporary file.
pub const HELD_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub enum Buffer {
    /// In memory, from this offset on.
    Held(usize, arrow_buffer::Buffer),
    InFile(Arc<RandomAccess>, Range<u64>),
    Packed(Arc<Mutex<Packed>>),
}

/// How much some rows take, and may take.
pub struct Budget {
    pub spent_bytes: usize,
    limit_bytes: usize,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self { spent_bytes: 0, limit_bytes }
    }

    pub fn is_exceeded(&self) -> bool {
        self.spent_bytes > self.limit_bytes
    }

    pub fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.spent_bytes = self.spent_bytes.saturating_add(bytes);
        if self.is_exceeded() { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    }
}

#[cold]
pub fn outside() -> io::Error {
    damaged("an offset points outside its buffer")
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Held(0, arrow_buffer::Buffer::from_vec(bytes))
    }
}

impl Buffer {
    /// The offset of its end.
    pub fn end(&self) -> usize {
        match self {
            Self::Held(start, bytes) => start + bytes.len(),
            Self::InFile(_, range) => (range.end - range.start) as usize,
            Self::Packed(packed) => lock(packed).size_bytes,
        }
    }

    /// These bytes, of those that are in memory.
    #[inline]
    pub fn get(&self, range: Range<usize>) -> io::Result<&[u8]> {
        let Self::Held(start, bytes) = self else { return Err(outside()) };
        let range = range.start.wrapping_sub(*start)..range.end.wrapping_sub(*start);
        bytes.as_slice().get(range).ok_or_else(outside)
    }

    /// Item `index`, where each has `width` bytes.
    #[inline]
    pub fn item(&self, index: usize, width: usize) -> io::Result<&[u8]> {
        self.get(index.saturating_mul(width)..index.saturating_add(1).saturating_mul(width))
    }

    /// A buffer with `range` in memory, at the same offsets. What is there already is not copied.
    pub fn slice(&self, range: Range<usize>, budget: &mut Budget) -> io::Result<Self> {
        self.check(&range)?;
        budget.spend(range.len())?;
        let bytes = match self {
            Self::Held(..) => return Ok(self.clone()),
            Self::InFile(file, own) => {
                file.read(own.start + range.start as u64..own.start + range.end as u64)?
            }
            Self::Packed(packed) => lock(packed).read(range.clone())?,
        };
        Ok(Self::Held(range.start, arrow_buffer::Buffer::from_vec(bytes)))
    }

    /// The bytes in `range` as a buffer of their own, wherever they are.
    pub fn part(&self, range: Range<usize>) -> io::Result<Self> {
        self.check(&range)?;
        match self {
            Self::Held(0, bytes) => Ok(Self::Held(0, bytes.slice_with_length(range.start, range.len()))),
            Self::InFile(file, own) => Ok(Self::InFile(
                Arc::clone(file),
                own.start + range.start as u64..own.start + range.end as u64,
            )),
            _ => Err(outside()),
        }
    }

    fn check(&self, range: &Range<usize>) -> io::Result<()> {
        if range.start <= range.end && range.end <= self.end() { Ok(()) } else { Err(outside()) }
    }

    fn into_reader(self) -> io::Result<Bytes> {
        Ok(match self {
            Self::InFile(file, range) => Box::new(file.section(range)),
            held => Box::new(io::Cursor::new(held.get(0..held.end())?.to_vec())),
        })
    }
}

/// Decompresses the buffers of one record batch.
pub struct Unpacker {
    codec: CompressionType,
    room_bytes: usize,
    /// For the buffers that memory has no room for, and how much of it they have claimed.
    spill: Option<(Arc<File>, u64)>,
}

impl Unpacker {
    pub fn new(codec: CompressionType) -> Self {
        Self { codec, room_bytes: HELD_BYTES, spill: None }
    }

    pub fn unpack(&mut self, stored: Buffer) -> io::Result<Buffer> {
        const NOT_COMPRESSED: u64 = u64::MAX;
        if stored.end() == 0 {
            return Ok(stored);
        }
        let size_bytes = super::column::unsigned(stored.slice(0..8, &mut Budget::new(8))?.get(0..8)?);
        let rest = stored.part(8..stored.end())?;
        match size_bytes as u64 {
            NOT_COMPRESSED => return Ok(rest),
            0 => return Ok(Vec::new().into()),
            0x100_0000_0000.. => return Err(wrong_size()),
            _ => {}
        }
        if let Some(room_bytes) = self.room_bytes.checked_sub(size_bytes) {
            self.room_bytes = room_bytes;
            let mut bytes = Vec::with_capacity(size_bytes + 1);
            decoder(self.codec, rest)?.take(size_bytes as u64 + 1).read_to_end(&mut bytes)?;
            return if bytes.len() == size_bytes { Ok(bytes.into()) } else { Err(wrong_size()) };
        }
        let (file, start) = match self.spill.take() {
            Some(spill) => spill,
            None => (Arc::new(tempfile::tempfile()?), 0),
        };
        self.spill = Some((Arc::clone(&file), start + size_bytes as u64));
        let packed =
            Packed { codec: self.codec, stored: rest, decoder: None, file, start, size_bytes, done_bytes: 0 };
        Ok(Buffer::Packed(Arc::new(Mutex::new(packed))))
    }
}

fn decoder(codec: CompressionType, stored: Buffer) -> io::Result<Bytes> {
    match codec {
        CompressionType::LZ4_FRAME => Ok(Box::new(lz4_flex::frame::FrameDecoder::new(stored.into_reader()?))),
        CompressionType::ZSTD => Ok(Box::new(zstd::Decoder::new(stored.into_reader()?)?)),
        _ => Err(damaged("its codec is unknown")),
    }
}

fn wrong_size() -> io::Error {
    damaged("a compressed buffer has another size than it states")
}

/// A large compressed buffer. It is decompressed into a temporary file, as far as it has been asked for.
pub struct Packed {
    codec: CompressionType,
    stored: Buffer,
    /// Only between its first bytes and its last, since a batch of views has many buffers.
    decoder: Option<Bytes>,
    file: Arc<File>,
    start: u64,
    size_bytes: usize,
    done_bytes: usize,
}

impl Packed {
    fn read(&mut self, range: Range<usize>) -> io::Result<Vec<u8>> {
        while self.done_bytes < range.end {
            let mut decoder =
                self.decoder.take().map_or_else(|| decoder(self.codec, self.stored.clone()), Ok)?;
            let mut bytes = vec![0; CHUNK_BYTES.min(self.size_bytes - self.done_bytes)];
            decoder.read_exact(&mut bytes)?;
            self.file.write_all_at(&bytes, self.start + self.done_bytes as u64)?;
            self.done_bytes += bytes.len();
            if self.done_bytes < self.size_bytes {
                self.decoder = Some(decoder);
            } else if decoder.read(&mut [0])? > 0 {
                return Err(wrong_size());
            }
        }
        let mut bytes = vec![0; range.len()];
        self.file.read_exact_at(&mut bytes, self.start + range.start as u64).map(|()| bytes)
    }
}
