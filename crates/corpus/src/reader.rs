//! Goes through the inputs in order, and cuts each into chunks by its format.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokenloom_base::{Error, Result, ensure};
use tokenloom_location::is_read_failure;

use super::arrow::ArrowRows;
use super::batches::BatchRows;
use super::buffer::Buffer;
use super::chunk::{Body, Chunk, Origin};
use super::format::InputFormat;
use super::input::Input;
use super::options::{Documents, MAX_RECORD_BYTES, OnError, Rules, over_the_limit};
use super::{cut_json::JsonCutter, cut_table::TableCutter, cut_text, parquet::ParquetRows};

/// Small enough to stay in a core's cache from reading to encoding, and large enough that handing
/// it over costs nothing.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// The last place where a piece of a long document may be cut.
pub type LastCut = Arc<dyn Fn(&str) -> Option<usize> + Send + Sync>;

/// An input, or those of its records that start in a range of its bytes.
#[derive(Clone)]
#[doc(hidden)]
pub struct InputRange {
    pub input: Arc<Input>,
    pub range: Option<Range<u64>>,
}

/// What a format makes of the bytes at hand.
pub(super) enum Cut {
    /// The first so many bytes are this.
    Ready(usize, Body),
    /// No record is complete yet.
    Short,
    /// The rest of the input cannot be read, for this reason, found this many bytes in.
    Broken(usize, String),
}

/// Why rows stop short of their input's end.
pub(super) enum Stop {
    /// The rest cannot be read from this row on, for this reason. It is a bad record.
    Broken(u64, String),
    Unreadable(io::Error),
    /// By whoever hands the rows over.
    Raised(Error),
}

enum Cutter {
    Whole { first: bool },
    Lines(fn() -> Body),
    Paragraphs,
    Json(JsonCutter),
    Table(Box<TableCutter>),
    Parquet(Box<ParquetRows>),
    Arrow(Box<ArrowRows>),
    Batches(Box<BatchRows>),
    Refused(String),
    Finished,
}

struct Current {
    origin: Arc<Origin>,
    buffer: Buffer,
    cutter: Cutter,
    /// The line that the buffer starts on, from 1.
    line: u64,
    records: u64,
    raw_bytes: Arc<AtomicU64>,
}

#[doc(hidden)]
pub struct Chunks {
    input_ranges: std::vec::IntoIter<InputRange>,
    rules: Arc<Rules>,
    last_cut: LastCut,
    current: Option<Current>,
}

impl Chunks {
    pub(super) fn new(input_ranges: Vec<InputRange>, rules: Arc<Rules>, last_cut: LastCut) -> Self {
        Self { input_ranges: input_ranges.into_iter(), rules, last_cut, current: None }
    }

    fn open(&self, InputRange { input, range }: InputRange) -> Result<Current> {
        let (mut opened, start_byte) = match &range {
            Some(range) => input.open_range(range, &self.rules)?,
            None if input.is_known_to_be_columnar() => input.open_range(&(0..u64::MAX), &self.rules)?,
            None => (input.open(&self.rules)?, 0),
        };
        let (format, encoding) = (opened.format, opened.encoding);
        ensure!(
            format != InputFormat::Text || opened.refusal.is_some() || self.rules.filters.is_empty(),
            Settings,
            "{} is plain text, which has no fields to filter on; leave it out, or name its --input-format",
            input.name
        );
        let stopped = |stop| match stop {
            Stop::Broken(_, reason) => Ok(Cutter::Refused(reason)),
            Stop::Unreadable(cause) => Err(input.failed(&cause)),
            Stop::Raised(error) => Err(error),
        };
        let cutter = match (opened.refusal, format, self.rules.options.documents) {
            (Some(reason), ..) => Cutter::Refused(reason.into()),
            (_, InputFormat::Text, Documents::Line) => Cutter::Lines(|| Body::Lines),
            (_, InputFormat::Text, Documents::Paragraph) => Cutter::Paragraphs,
            (_, InputFormat::Text, _) => self.whole_text(&input, &opened.buffer)?,
            (_, InputFormat::JsonLines, _) => Cutter::Lines(|| Body::JsonLines),
            (_, InputFormat::Json, _) => Cutter::Json(JsonCutter::default()),
            (_, InputFormat::Csv | InputFormat::Tsv, _) => {
                Cutter::Table(TableCutter::new(format, &self.rules))
            }
            (_, InputFormat::Parquet, _) => ParquetRows::open(&input, &mut opened, range, &self.rules)
                .map(Cutter::Parquet)
                .or_else(stopped)?,
            _ if let Some(source) = input.as_batches() => Cutter::Batches(BatchRows::new(source.open()?)),
            (_, InputFormat::Arrow, _) => ArrowRows::open(&input, &mut opened, range, &self.rules)
                .map(Cutter::Arrow)
                .or_else(stopped)?,
        };
        let origin = Arc::new(Origin::new(input, format, encoding, start_byte));
        Ok(Current {
            origin,
            buffer: opened.buffer,
            cutter,
            line: 1,
            records: 0,
            raw_bytes: opened.raw_bytes,
        })
    }

    /// A long document goes out in parts, which cannot be taken back. So to skip it when it is bad,
    /// it is read through once beforehand.
    fn whole_text(&self, input: &Input, buffer: &Buffer) -> Result<Cutter> {
        if self.rules.options.on_error == OnError::Skip
            && input.location().is_some()
            && !buffer.is_complete()
            && let Some(reason) =
                cut_text::first_fault(input.open(&self.rules)?).map_err(|cause| input.failed(&cause))?
        {
            return Ok(Cutter::Refused(reason));
        }
        Ok(Cutter::Whole { first: true })
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        loop {
            if let Some(chunk) =
                self.current.as_mut().and_then(|current| current.next(&self.rules, &self.last_cut))
            {
                return Some(chunk);
            }
            let input_range = self.input_ranges.next()?;
            match self.open(input_range) {
                Ok(current) => self.current = Some(current),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl Current {
    fn next(&mut self, rules: &Arc<Rules>, last_cut: &LastCut) -> Option<Result<Chunk>> {
        let rows = match &mut self.cutter {
            Cutter::Parquet(rows) => rows.next(rules, &self.origin),
            Cutter::Arrow(rows) => rows.next(rules, &self.origin),
            Cutter::Batches(rows) => rows.next(rules, &self.origin),
            _ => return self.cut(rules, last_cut),
        };
        if !matches!(rows, Ok(Some(_))) {
            self.cutter = Cutter::Finished;
        }
        let stopped = |stop| match stop {
            Stop::Broken(row, reason) => Ok(Chunk::of_rows(&self.origin, row, Body::bad(row, reason), 0)),
            Stop::Unreadable(cause) => Err(self.origin.input.failed(&cause)),
            Stop::Raised(error) => Err(error),
        };
        Some(rows.transpose()?.or_else(stopped))
    }

    fn cut(&mut self, rules: &Rules, last_cut: &LastCut) -> Option<Result<Chunk>> {
        let (count, body) = loop {
            let (held, complete) = (&self.buffer.bytes[..], self.buffer.is_complete());
            let cut = match &mut self.cutter {
                Cutter::Finished | Cutter::Parquet(_) | Cutter::Arrow(_) | Cutter::Batches(_) => return None,
                Cutter::Refused(reason) => Cut::Broken(0, std::mem::take(reason)),
                Cutter::Whole { first } => cut_text::part(held, complete, first, last_cut),
                Cutter::Lines(body) => cut_text::lines(held, complete, body()),
                Cutter::Paragraphs => cut_text::paragraphs(held, complete),
                Cutter::Json(cutter) => cutter.cut(held, complete, self.line),
                Cutter::Table(cutter) => cutter.cut(held, complete, self.line, rules),
            };
            match cut {
                Cut::Ready(count, body) => {
                    if complete && count == held.len() {
                        self.cutter = Cutter::Finished;
                    }
                    break (count, body);
                }
                Cut::Broken(at, reason) => break self.give_up(at, reason),
                Cut::Short if self.buffer.ended => match self.buffer.fault.take() {
                    Some(cause) if is_read_failure(&cause) => {
                        return Some(Err(self.origin.input.failed(&cause)));
                    }
                    Some(cause) => {
                        break self
                            .give_up(0, format!("the compressed data is cut short or damaged ({cause})"));
                    }
                    None => return None,
                },
                Cut::Short if held.len() > MAX_RECORD_BYTES => break self.refuse_long_record(rules),
                Cut::Short => self.buffer.read(CHUNK_BYTES),
            }
        };
        let (line, bytes) = (self.line, self.buffer.take(count));
        self.line += count_lines(&bytes);
        let raw_bytes = self.raw_bytes.swap(0, Ordering::Relaxed);
        let records_before = self.records;
        if let Body::Items(items) = &body {
            self.records += items.len() as u64;
        }
        let (origin, line_breaks) = (Arc::clone(&self.origin), self.line - 1);
        Some(Ok(Chunk { origin, line, bytes, body, raw_bytes, records_before, line_breaks }))
    }

    fn give_up(&mut self, at: usize, reason: String) -> (usize, Body) {
        let line = self.line + count_lines(&self.buffer.bytes[..at]);
        let half_delivered = matches!(self.cutter, Cutter::Whole { first: false });
        let in_records = matches!(self.cutter, Cutter::Json(_) | Cutter::Table(_));
        let reason = if in_records { format!("{reason}; nothing after this is read") } else { reason };
        self.cutter = Cutter::Finished;
        self.buffer.abandon();
        (0, if half_delivered { Body::Unskippable(line, reason) } else { Body::bad(line, reason) })
    }

    fn refuse_long_record(&mut self, rules: &Rules) -> (usize, Body) {
        let limit = MAX_RECORD_BYTES >> 20;
        let reason = match self.cutter {
            Cutter::Whole { .. } if rules.whole.is_some() => {
                format!("a document is over the limit of {limit} MiB; try --documents paragraph")
            }
            Cutter::Whole { .. } => {
                format!("over {limit} MiB of text has no break between words, which is the limit")
            }
            _ => over_the_limit() + "; look for a missing quote or line break",
        };
        if !matches!(self.cutter, Cutter::Lines(_)) {
            return self.give_up(0, reason);
        }
        self.buffer.discard_line();
        self.line += 1;
        (0, Body::bad(self.line - 1, reason))
    }
}

pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
