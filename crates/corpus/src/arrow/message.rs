//! The messages of Arrow's two IPC formats. A stream has one after another, and a file, which Feather is too, lists
//! them in its footer.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow_ipc::{Block, Endianness};
use arrow_schema::Schema;
use tokenloom_base::error::catch_panic;

use super::buffer::{Buffer, HELD_BYTES};
use super::column::unsigned;
use super::{damaged, refused};
use crate::format::Bytes;
use crate::input::{Input, Opened};
use crate::random_access::{RandomAccess, cut_short};

const FILE_MAGIC: &[u8] = b"ARROW1";
/// Each message starts with it.
const CONTINUATION: &[u8] = &[0xFF; 4];
const MAX_METADATA_BYTES: usize = 64 << 20;

pub fn starts_as_arrow(head: &[u8]) -> bool {
    head.starts_with(CONTINUATION) || starts_as_file(head)
}

fn starts_as_file(head: &[u8]) -> bool {
    head.strip_prefix(FILE_MAGIC).is_some_and(|rest| rest.starts_with(&[0, 0]))
}

pub struct Message {
    pub metadata: Vec<u8>,
    pub body: Buffer,
    /// Where both lie in the input.
    pub place: Range<u64>,
}

pub struct Messages {
    source: Source,
    /// Where the next bytes are read from.
    offset: u64,
    /// Where the last message starts, or the one that could not be read.
    pub start: u64,
    /// Where a file's other messages start. A stream has no such list.
    listed: Option<std::vec::IntoIter<u64>>,
}

enum Source {
    File(Arc<RandomAccess>),
    Pipe(Bytes),
}

impl Messages {
    pub fn open(input: &Input, opened: &mut Opened) -> io::Result<Self> {
        let is_file = starts_as_file(opened.buffer.head());
        let source = if is_file || opened.verbatim && input.location().is_some() {
            Source::File(RandomAccess::open(input, opened)?)
        } else {
            let start = std::mem::take(opened);
            opened.raw_bytes = start.raw_bytes;
            Source::Pipe(start.buffer.into_reader())
        };
        Ok(Self { source, offset: 0, start: 0, listed: is_file.then(|| Vec::new().into_iter()) })
    }

    pub fn file(&self) -> Option<&RandomAccess> {
        match &self.source {
            Source::File(file) => Some(file),
            Source::Pipe(_) => None,
        }
    }

    /// Reads a file's footer, and gives the schema in it. A stream's is its first message.
    pub fn read_footer(&mut self) -> io::Result<Option<Schema>> {
        let Some(file) = self.file().filter(|_| self.listed.is_some()) else { return Ok(None) };
        let end = file.size_bytes.saturating_sub(4 + FILE_MAGIC.len() as u64);
        let length = file.read(end..file.size_bytes)?.strip_suffix(FILE_MAGIC).map(unsigned);
        let start = length
            .filter(|&length| length <= MAX_METADATA_BYTES)
            .and_then(|length| end.checked_sub(length as u64));
        let bytes = file.read(start.ok_or_else(|| damaged("it has no footer"))?..end)?;
        let footer = arrow_ipc::root_as_footer(&bytes).map_err(damaged)?;
        let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
        self.listed = Some(Vec::from_iter(blocks.map(|block: &Block| block.offset() as u64)).into_iter());
        schema_of(footer.schema()).map(Some)
    }

    /// Where the next message starts, if there is one.
    pub fn upcoming(&self) -> Option<u64> {
        self.listed.as_ref().map_or(Some(self.offset), |listed| listed.as_slice().first().copied())
    }

    /// Passes over the next message of a file, which is known to end at `end`.
    pub fn pass_over(&mut self, end: u64) {
        self.listed.as_mut().and_then(Iterator::next);
        self.offset = end;
    }

    pub fn next(&mut self) -> io::Result<Option<Message>> {
        if let Some(listed) = &mut self.listed {
            let Some(offset) = listed.next() else { return Ok(None) };
            self.offset = offset;
        }
        let mut is_closed = false;
        let length = loop {
            self.start = self.offset;
            let prefix = self.read(8)?;
            match prefix.strip_prefix(CONTINUATION).filter(|length| length.len() == 4).map(unsigned) {
                // The mark of a stream's end. Another stream may have been joined to it.
                Some(0) if self.listed.is_none() => is_closed = true,
                Some(length @ 1..=MAX_METADATA_BYTES) => break length,
                _ if prefix.is_empty() && is_closed => return Ok(None),
                _ if prefix.len() < 8 => return Err(cut_short()),
                _ => return Err(damaged(format_args!("no message starts at byte {}", self.start))),
            }
        };
        let metadata = self.read(length)?;
        if metadata.len() < length {
            return Err(cut_short());
        }
        let body_bytes = arrow_ipc::root_as_message(&metadata).map_err(damaged)?.bodyLength() as u64;
        let body = self.body(body_bytes)?;
        Ok(Some(Message { metadata, body, place: self.start..self.offset }))
    }

    /// So many bytes, or as many as are left.
    fn read(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let bytes = match &mut self.source {
            Source::File(file) => {
                file.read(self.offset..self.offset.saturating_add(count as u64).min(file.size_bytes))?
            }
            Source::Pipe(pipe) => {
                let mut bytes = Vec::with_capacity(count.min(HELD_BYTES));
                pipe.take(count as u64).read_to_end(&mut bytes)?;
                bytes
            }
        };
        self.offset += bytes.len() as u64;
        Ok(bytes)
    }

    fn body(&mut self, size_bytes: u64) -> io::Result<Buffer> {
        let end = self.offset.checked_add(size_bytes).ok_or_else(cut_short)?;
        let body = match &mut self.source {
            Source::File(file) => Buffer::InFile(Arc::clone(file), self.offset..end.min(file.size_bytes)),
            Source::Pipe(pipe) if size_bytes > HELD_BYTES as u64 => {
                let copy = RandomAccess::copy_of(&mut pipe.take(size_bytes))?;
                let all = 0..copy.size_bytes;
                Buffer::InFile(copy, all)
            }
            Source::Pipe(_) => self.read(size_bytes as usize)?.into(),
        };
        self.offset = end;
        if body.end() as u64 == size_bytes { Ok(body) } else { Err(cut_short()) }
    }
}

pub fn schema_of(schema: Option<arrow_ipc::Schema>) -> io::Result<Schema> {
    let schema = schema.ok_or_else(|| damaged("it has no schema"))?;
    if schema.endianness() == Endianness::Big {
        return Err(refused("this is big-endian Arrow, which is not read; write it again with pyarrow"));
    }
    catch_panic(|| arrow_ipc::convert::try_fb_to_schema(schema)).map_err(damaged)?.map_err(damaged)
}
