//! One version of an object as a stream, over as many requests as it takes.
//!
//! A reply that is cut or stalls is followed by a request for the rest. Every reply has to name the same version.

use std::io::{self, Read, Seek, SeekFrom};

use crate::retry::{Failure, Retries};

/// Many readers only look at the start, so one that names no end asks for this much first. It is also the
/// longest way that is read past, to save a request.
const FIRST_BYTES: u64 = 256 << 10;

/// One version of an object.
#[derive(Clone, PartialEq, Eq)]
pub struct Meta {
    /// An HTTP server need not say.
    pub size_bytes: Option<u64>,
    pub tag: String,
    /// On the hub, the commit that it is read from.
    pub commit: Option<String>,
}

/// The bytes to ask for.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: Option<u64>,
}

/// The answer to a GET.
pub struct Reply {
    pub meta: Meta,
    /// What the body has left. A server that ignores ranges starts at 0.
    pub span: Span,
    pub body: Box<dyn Read + Send + Sync>,
}

/// Makes a request, with its own retries, for a version if one is known.
pub type Get = Box<dyn Fn(Option<&Meta>, Span) -> Result<Reply, Failure> + Send + Sync>;

pub struct Download {
    get: Get,
    meta: Meta,
    position: u64,
    /// Where reading will stop, if that is known.
    pub end: Option<u64>,
    reply: Option<Reply>,
    /// The position from which a reader that names no end has read on without a seek.
    read_from: u64,
    /// It is given again and again, so that no reader takes a failure for damage and goes on after it.
    failure: Option<Failure>,
}

impl Download {
    /// Of a known version. It makes no request until it is read.
    pub fn new(get: Get, meta: Meta) -> Self {
        Self { get, meta, position: 0, end: None, reply: None, read_from: 0, failure: None }
    }

    /// Of the version that a request for `span` finds.
    pub fn start(get: Get, span: Span) -> Result<Self, Failure> {
        let reply = get(None, span)?;
        let mut download = Self { position: span.start, end: span.end, ..Self::new(get, reply.meta.clone()) };
        download.reply = Some(download.accept(reply)?);
        Ok(download)
    }

    fn request(&mut self) -> Result<Reply, Failure> {
        let first = (self.position == self.read_from).then(|| self.position.saturating_add(FIRST_BYTES));
        let end = self.end.filter(|&end| end > self.position).or(first);
        let end = self.meta.size_bytes.map(|size| size.min(end.unwrap_or(size)));
        match (self.get)(Some(&self.meta), Span { start: self.position, end }) {
            Err(failure) if failure.status == Some(416) => Err(Failure::changed()),
            reply => self.accept(reply?),
        }
    }

    fn accept(&mut self, mut reply: Reply) -> Result<Reply, Failure> {
        let sizes = self.meta.size_bytes.zip(reply.meta.size_bytes);
        if reply.meta.tag != self.meta.tag || sizes.is_some_and(|(then, now)| then != now) {
            return Err(Failure::changed());
        }
        self.meta.size_bytes = self.meta.size_bytes.or(reply.meta.size_bytes);
        // A body that ends with its connection would pass for whole when it is cut.
        reply.span.end = reply.span.end.or(self.meta.size_bytes);
        match self.is_at_end() || reply.span.holds(self.position) {
            true => Ok(reply),
            false => Err(Failure::new("the server sends another range than it is asked for")),
        }
    }

    fn is_at_end(&self) -> bool {
        self.meta.size_bytes.is_some_and(|size| self.position >= size)
    }

    fn read_on(&mut self, out: &mut [u8]) -> Result<usize, Failure> {
        let mut retries = Retries::default();
        loop {
            let mut reply = self.reply.take().map_or_else(|| self.request(), Ok)?;
            match reply.read_at(self.position, out) {
                Ok(count) => {
                    self.position += count as u64;
                    if reply.span.end == Some(self.position) {
                        // Only a body that is read to its end gives its connection back.
                        let _ = reply.body.read(&mut [0]);
                    } else {
                        self.reply = Some(reply);
                    }
                    return Ok(count);
                }
                Err(cause) => retries.wait(Failure::transient(format!(
                    "the reply broke off after {} bytes: {cause}",
                    reply.span.start
                )))?,
            }
        }
    }
}

impl Span {
    fn holds(self, position: u64) -> bool {
        (self.start..self.end.unwrap_or(u64::MAX)).contains(&position)
    }
}

impl Reply {
    fn read_at(&mut self, position: u64, out: &mut [u8]) -> io::Result<usize> {
        let Span { start, end } = &mut self.span;
        if *start < position {
            *start += io::copy(&mut self.body.by_ref().take(position - *start), &mut io::sink())?;
        }
        if *start < position {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let room = end.map_or(u64::MAX, |end| end - *start).min(out.len() as u64) as usize;
        let count = self.body.read(&mut out[..room])?;
        *start += count as u64;
        if count == 0 && end.is_some() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
    }
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone().into());
        } else if out.is_empty() || self.is_at_end() {
            return Ok(0);
        }
        self.read_on(out).map_err(|failure| self.failure.insert(failure).clone().into())
    }
}

impl Seek for Download {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.meta.size_bytes.and_then(|size| size.checked_add_signed(offset)),
        };
        let position = position.ok_or(io::ErrorKind::InvalidInput)?;
        if position != self.position {
            self.reply
                .take_if(|Reply { span, .. }| !span.holds(position) || position - span.start > FIRST_BYTES);
            (self.position, self.read_from) = (position, position);
        }
        Ok(position)
    }
}
