//! One file, pipe or string, opened as a stream of UTF-8.

use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use encoding_rs::{Encoding, UTF_8};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Error, Result, error};
use tokenloom_location::Location;

use super::buffer::{Buffer, Counted, CrToLf, HEAD_BYTES};
use super::format::{self, Bytes, InputFormat};
use super::options::{Documents, Rules};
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
}

enum Source {
    File(Location),
    Memory(Arc<[u8]>),
    /// Stdin, or a path such as `/dev/fd/63`.
    Pipe(Option<Location>, Mutex<Pipe>),
}

enum Pipe {
    Untouched,
    /// Its start was read to learn its format, and is kept for the one reading that it allows.
    Peeked(Box<Opened>),
    Spent,
}

impl Input {
    pub(super) fn file(path: &Path, relative_name: String) -> io::Result<Self> {
        let location = Location::local(path);
        let size_bytes = location.size_bytes()?;
        let source = match size_bytes {
            Some(_) => Source::File(location),
            None => Source::Pipe(Some(location), Mutex::new(Pipe::Untouched)),
        };
        Ok(Self { name: path.display().to_string(), relative_name, size_bytes, source })
    }

    pub(super) fn stdin() -> Self {
        let source = Source::Pipe(None, Mutex::new(Pipe::Untouched));
        Self { name: "stdin".into(), relative_name: "-".into(), size_bytes: None, source }
    }

    pub(super) fn memory(text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let (size_bytes, source) = (Some(text.len() as u64), Source::Memory(text.as_bytes().into()));
        Self { name: "the text".into(), relative_name: "text".into(), size_bytes, source }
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

    /// When a regular file was last changed.
    pub fn version(&self) -> Option<SystemTime> {
        self.location()?.version().ok()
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
        self.path().is_none_or(|path| path == argument)
    }

    pub(super) fn failed(&self, cause: &io::Error) -> Error {
        Error::io("read", Path::new(&self.name), cause)
    }

    pub(super) fn format(&self, rules: &Rules) -> Result<InputFormat> {
        self.peek(rules, |opened| opened.format)
    }

    /// Looks at the input's start, and leaves a pipe to be read from there.
    pub(super) fn peek<T>(&self, rules: &Rules, look: impl FnOnce(&mut Opened) -> T) -> Result<T> {
        let mut opened = self.open(rules)?;
        let seen = look(&mut opened);
        if let Source::Pipe(_, pipe) = &self.source {
            *lock(pipe) = Pipe::Peeked(Box::new(opened));
        }
        Ok(seen)
    }

    pub(super) fn open(&self, rules: &Rules) -> Result<Opened> {
        let open = |location: &Location| location.open().map_err(|cause| self.failed(&cause));
        let raw: Bytes = match &self.source {
            Source::File(location) => Box::new(open(location)?),
            Source::Memory(bytes) => {
                let buffer = Buffer::new(Box::new(io::Cursor::new(Arc::clone(bytes))), false);
                return Ok(Opened { buffer, format: InputFormat::Text, ..Opened::default() });
            }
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
        for _ in 0..MAX_LAYERS {
            let Some(decompress) = format::decompressor(buffer.head()) else { break };
            let packed = BufReader::with_capacity(HEAD_BYTES, buffer.into_reader());
            buffer = Buffer::new(decompress(packed).map_err(|cause| self.failed(&cause))?, live);
            verbatim = false;
        }
        if format::is_parquet(buffer.head()) {
            return Ok(Opened {
                buffer,
                format: InputFormat::Parquet,
                verbatim,
                raw_bytes,
                ..Opened::default()
            });
        }
        if format::is_warc(&buffer.bytes) && rules.options.format.is_none() {
            let refusal = Some("this is a web archive; take its pages out with `tokenloom curate`");
            return Ok(Opened { buffer, refusal, raw_bytes, ..Opened::default() });
        }

        let refusal = format::unreadable(&buffer.bytes);
        let marked = Encoding::for_bom(&buffer.bytes);
        let encoding = marked.map(|(encoding, _)| encoding).or(rules.encoding);
        let encoding = encoding
            .or_else(|| transcode::unmarked_utf16(&buffer.bytes))
            .filter(|&encoding| encoding != UTF_8);
        buffer.bytes.drain(..marked.map_or(0, |(_, length)| length));
        if let Some(encoding) = encoding {
            buffer = Buffer::new(Box::new(Transcoder::new(buffer.into_reader(), encoding)), live);
        }
        let head = buffer.head();
        let format = rules.options.format.unwrap_or_else(|| format::detect(&self.relative_name, head));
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

    /// The lines of a verbatim file that start within `range`, and the offset of the first.
    pub(super) fn open_lines(location: &Location, range: &Range<u64>) -> io::Result<(Opened, u64)> {
        let mut file = location.open()?;
        let mut line_from = |offset: u64| -> io::Result<u64> {
            file.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
            Ok(match offset {
                0 => 0,
                _ => offset - 1 + BufReader::new(&mut file).skip_until(b'\n')? as u64,
            })
        };
        let (start, end) = (line_from(range.start)?, line_from(range.end)?);
        // The end comes before the start if the file was cut in between.
        let (lines, raw_bytes) = (Box::new(file.into_range(start..end)?), Arc::new(AtomicU64::new(0)));
        let buffer = Buffer::new(Box::new(Counted(lines, Arc::clone(&raw_bytes))), false);
        Ok((Opened { buffer, raw_bytes, ..Opened::default() }, start))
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
        let buffer = Buffer::new(Box::new(io::empty()), false);
        Self {
            buffer,
            format: InputFormat::Text,
            encoding: None,
            verbatim: false,
            refusal: None,
            raw_bytes: Arc::default(),
        }
    }
}

impl Opened {
    pub fn divides(&self, rules: &Rules) -> bool {
        let has_records = match self.format {
            InputFormat::JsonLines | InputFormat::Parquet => true,
            InputFormat::Text => rules.options.documents == Documents::Line,
            _ => false,
        };
        has_records && self.verbatim && self.refusal.is_none()
    }
}
