//! One file, pipe or string, opened as a stream of UTF-8, or of the bytes of a columnar format.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use encoding_rs::{Encoding, UTF_8};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Error, Result, error};
use tokenloom_location::{Location, is_read_failure};

use super::arrow::KnownBatches;
use super::batches::{BatchSource, OpenBatches};
use super::buffer::{Buffer, Counted, CrToLf, HEAD_BYTES};
use super::compression::{self, Members};
use super::format::{self, Bytes, InputFormat};
use super::options::{Documents, Rules};
use super::ranges::Peeked;
use super::reader::{CHUNK_BYTES, count_lines};
use super::transcode::{self, Transcoder};

#[doc(hidden)]
pub struct Input {
    /// For messages: the path as the user would type it.
    pub name: String,
    /// For manifests: the path below the folder that the user named.
    pub relative_name: String,
    /// Unknown for a pipe.
    pub size_bytes: Option<u64>,
    source: Source,
    /// Of a remote file, where each look would cost a request.
    peeked: OnceLock<Peeked>,
    pub(super) known_batches: KnownBatches,
}

enum Source {
    File(Location),
    Memory(Arc<[u8]>),
    /// Stdin, or a path such as `/dev/fd/63`.
    Pipe(Option<Location>, Mutex<Pipe>),
    Batches(BatchSource),
}

enum Pipe {
    Untouched,
    /// Its start was read to learn its format, and is kept for the one reading that it allows.
    Peeked(Box<Opened>),
    Spent,
}

impl Input {
    fn new(name: &str, relative_name: &str, size_bytes: Option<u64>, source: Source) -> Self {
        Self {
            name: name.into(),
            relative_name: relative_name.into(),
            size_bytes,
            source,
            peeked: OnceLock::new(),
            known_batches: KnownBatches::default(),
        }
    }

    pub(super) fn file(location: Location, relative_name: &str) -> Result<Self> {
        let size_bytes = location.size_bytes().map_err(|cause| location.failed("read", &cause))?;
        let name = location.to_string();
        let source = match size_bytes {
            Some(_) => Source::File(location),
            None => Source::Pipe(Some(location), Mutex::new(Pipe::Untouched)),
        };
        Ok(Self::new(&name, relative_name, size_bytes, source))
    }

    pub(super) fn stdin() -> Self {
        Self::new("stdin", "-", None, Source::Pipe(None, Mutex::new(Pipe::Untouched)))
    }

    pub(super) fn memory(text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self::new("the text", "text", Some(text.len() as u64), Source::Memory(text.as_bytes().into()))
    }

    pub(super) fn batches(name: &str, open: OpenBatches) -> Self {
        Self::new(name, name, None, Source::Batches(BatchSource::new(open)))
    }

    pub(super) fn as_batches(&self) -> Option<&BatchSource> {
        match &self.source {
            Source::Batches(source) => Some(source),
            _ => None,
        }
    }

    /// Where a regular file is, which can be read again and by range.
    pub fn location(&self) -> Option<&Location> {
        match &self.source {
            Source::File(location) => Some(location),
            _ => None,
        }
    }

    /// The path of a regular file on this machine.
    pub fn path(&self) -> Option<&Path> {
        self.location()?.path()
    }

    /// The line breaks in a range of a regular file's bytes, as stored.
    pub fn count_line_breaks(&self, range: Range<u64>) -> Result<u64> {
        let Some(location) = self.location().filter(|_| !range.is_empty()) else { return Ok(0) };
        let failed = |cause| self.failed(&cause);
        let mut reader = BufReader::with_capacity(CHUNK_BYTES, location.read_range(range).map_err(failed)?);
        let mut count = 0;
        while !reader.fill_buf().map_err(failed)?.is_empty() {
            count += count_lines(reader.buffer());
            reader.consume(reader.buffer().len());
        }
        Ok(count)
    }

    pub(super) fn is_named_by(&self, argument: &Path) -> bool {
        self.location().is_none_or(|own| Location::parse(argument).is_ok_and(|named| named == *own))
    }

    pub(super) fn failed(&self, cause: &io::Error) -> Error {
        Error::io("read", Path::new(&self.name), cause)
    }

    /// Looks at the input's start, and leaves a pipe to be read from there.
    pub(super) fn peek(&self, rules: &Rules) -> Result<Peeked> {
        if let Some(peeked) = self.peeked.get() {
            return Ok(peeked.clone());
        }
        let mut opened = self.open(rules)?;
        let is_remote = self.location().is_some() && self.path().is_none();
        let has_records = match opened.format {
            InputFormat::JsonLines | InputFormat::Parquet | InputFormat::Arrow => true,
            InputFormat::Text => rules.options.documents == Documents::Line,
            _ => false,
        };
        let peeked = Peeked {
            format: opened.format,
            is_named: rules.options.format.is_some(),
            head: opened.buffer.head().iter().take(4096).copied().collect(),
            divides: has_records && opened.verbatim && opened.refusal.is_none(),
        };
        self.put_back(opened);
        if is_remote {
            self.peeked.get_or_init(|| peeked.clone());
        }
        Ok(peeked)
    }

    /// Whether it was found to be read by offset, so that its start need not be downloaded again.
    pub(super) fn is_known_to_be_columnar(&self) -> bool {
        self.peeked.get().is_some_and(|peeked| peeked.divides && peeked.format.is_columnar())
    }

    /// Leaves a pipe to be read from the start of `opened`.
    pub(super) fn put_back(&self, opened: Opened) {
        if let Source::Pipe(_, pipe) = &self.source {
            *lock(pipe) = Pipe::Peeked(Box::new(opened));
        }
    }

    pub(super) fn open(&self, rules: &Rules) -> Result<Opened> {
        let open = |location: &Location| location.open().map_err(|cause| self.failed(&cause));
        let raw: Bytes = match &self.source {
            Source::File(location) => Box::new(open(location)?),
            Source::Memory(bytes) => {
                let buffer = Buffer::new(Box::new(io::Cursor::new(Arc::clone(bytes))), false);
                return Ok(Opened { buffer, format: InputFormat::Text, ..Opened::default() });
            }
            Source::Batches(_) => return Ok(Opened { format: InputFormat::Arrow, ..Opened::default() }),
            Source::Pipe(named, pipe) => match (std::mem::replace(&mut *lock(pipe), Pipe::Spent), named) {
                (Pipe::Peeked(opened), _) => return Ok(*opened),
                (Pipe::Untouched, Some(location)) => Box::new(open(location)?),
                (Pipe::Untouched, None) => Box::new(io::stdin()),
                (Pipe::Spent, _) => {
                    return Err(error!(
                        Input,
                        "{} can be read only once; save it to a file to read it again", self.name
                    ));
                }
            },
        };
        self.unwrap_layers(raw, rules)
    }

    /// Takes off compression, and then the encoding.
    fn unwrap_layers(&self, raw: Bytes, rules: &Rules) -> Result<Opened> {
        const MAX_LAYERS: usize = 2;
        let (live, raw_bytes) = (self.size_bytes.is_none(), Arc::new(AtomicU64::new(0)));
        let mut buffer = Buffer::new(Box::new(Counted(raw, Arc::clone(&raw_bytes))), live);
        let mut verbatim = true;
        for layers in 0.. {
            let codec = compression::codec(buffer.head()).filter(|_| layers < MAX_LAYERS);
            // What did come says nothing for certain of the format.
            if let Some(cause) = buffer.fault.take_if(|cause| is_read_failure(cause)) {
                return Err(self.failed(&cause));
            }
            let Some(codec) = codec else { break };
            let members = Members::new(codec, BufReader::with_capacity(HEAD_BYTES, buffer.into_reader()));
            buffer = Buffer::new(Box::new(members.map_err(|cause| self.failed(&cause))?), live);
            verbatim = false;
        }
        if let Some(format) = format::columnar(&buffer.bytes) {
            return Ok(Opened { buffer, format, verbatim, raw_bytes, ..Opened::default() });
        }
        if format::is_warc(&buffer.bytes) && rules.options.format.is_none() {
            let refusal = Some("this is a web archive; take its pages out with `tokenloom curate`");
            return Ok(Opened { buffer, refusal, raw_bytes, ..Opened::default() });
        }

        let refusal = format::unreadable(&buffer.bytes);
        let marked = Encoding::for_bom(&buffer.bytes);
        let encoding = marked.map(|(encoding, _)| encoding).or(rules.encoding);
        let is_stated = encoding.is_some();
        let encoding = encoding
            .or_else(|| transcode::unmarked_utf16(&buffer.bytes))
            .filter(|&encoding| encoding != UTF_8);
        buffer.bytes.drain(..marked.map_or(0, |(_, length)| length));
        if let Some(encoding) = encoding {
            buffer = Buffer::new(Box::new(Transcoder::new(buffer.into_reader(), encoding)), live);
        }
        let head = buffer.head();
        let format = rules.options.format.unwrap_or_else(|| format::detect(&self.relative_name, head));
        let is_judged = !is_stated && !format.is_columnar();
        let refusal = refusal.or_else(|| format::full_of_controls(head, format).filter(|_| is_judged));
        // Old Macs, and Excel's "Macintosh" formats, end lines with CR alone.
        let ends_lines_with_cr =
            !head.contains(&b'\n') && head[..head.len().saturating_sub(1)].contains(&b'\r');
        let by_lines = format != InputFormat::Text || rules.options.documents != Documents::File;
        if ends_lines_with_cr && by_lines {
            buffer = Buffer::new(Box::new(CrToLf(buffer.into_reader())), live);
            verbatim = false;
        }
        Ok(Opened { buffer, format, encoding, verbatim: verbatim && encoding.is_none(), refusal, raw_bytes })
    }

    /// The records that start within `range` of a file that divides, and the offset from which its lines are counted.
    pub(super) fn open_range(&self, range: &Range<u64>, rules: &Rules) -> Result<(Opened, u64)> {
        let Peeked { format, head, .. } = self.peek(rules)?;
        let opened = Opened { format, verbatim: true, ..Opened::default() };
        let (Some(location), Some(size_bytes)) = (self.location(), self.size_bytes) else {
            return Ok((opened, 0));
        };
        if opened.format.is_columnar() {
            let buffer = Buffer::new(Box::new(io::Cursor::new(head)), false);
            return Ok((Opened { buffer, ..opened }, 0));
        }
        // The first line that starts at `offset` or later, and the bytes from there to `end`.
        let line_from = |offset: u64, end: u64| -> io::Result<_> {
            let mut bytes = BufReader::new(location.read_range(offset.saturating_sub(1)..end)?);
            Ok((if offset == 0 { 0 } else { offset - 1 + bytes.skip_until(b'\n')? as u64 }, bytes))
        };
        let end = match range.end < size_bytes {
            true => line_from(range.end, size_bytes).map(|line| line.0),
            false => Ok(size_bytes),
        };
        let (start, lines) =
            end.and_then(|end| line_from(range.start, end)).map_err(|cause| self.failed(&cause))?;
        let buffer = Buffer::new(Box::new(Counted(Box::new(lines), Arc::clone(&opened.raw_bytes))), false);
        Ok((Opened { buffer, ..opened }, start))
    }
}

/// An input that is ready to be cut into records.
pub(super) struct Opened {
    pub buffer: Buffer,
    pub format: InputFormat,
    /// What the text was decoded from, if not UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// The buffer gives the file's own bytes.
    pub verbatim: bool,
    /// Why this input cannot be read at all.
    pub refusal: Option<&'static str>,
    /// How much of the input, as stored, has been read.
    pub raw_bytes: Arc<AtomicU64>,
}

impl Default for Opened {
    fn default() -> Self {
        Self {
            buffer: Buffer::default(),
            format: InputFormat::Text,
            encoding: None,
            verbatim: false,
            refusal: None,
            raw_bytes: Arc::default(),
        }
    }
}
