//! A run of whole records, and the worker's side of reading: parsing them into documents.

use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::format::InputFormat;
use super::input::Input;
use super::options::{OnError, Rules};
use super::reader::{CHUNK_BYTES, count_lines};
use super::{json_text, record, transcode};
use crate::{Error, Result, error};

const BOM: &[u8] = "\u{feff}".as_bytes();
const SKIPS_KEPT: usize = 5;

/// What became of the records that were read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReadReport {
    /// The documents that were kept.
    pub documents: u64,
    /// Their size in UTF-8.
    pub text_bytes: u64,
    /// Documents that were dropped for having no text.
    pub empty: u64,
    /// Records that a filter turned away.
    pub filtered: u64,
    /// Bad records, and damaged ends of files, that [`OnError::Skip`] left out.
    pub skipped: u64,
    /// The first few of those, each with its file, line and reason.
    pub first_skipped: Vec<String>,
}

impl ReadReport {
    pub(crate) fn add(&mut self, later: Self) {
        self.documents += later.documents;
        self.text_bytes += later.text_bytes;
        self.empty += later.empty;
        self.filtered += later.filtered;
        self.skipped += later.skipped;
        self.first_skipped.extend(later.first_skipped);
        self.first_skipped.truncate(SKIPS_KEPT);
    }
}

/// Where chunks came from, for messages.
pub(super) struct Origin {
    pub input: Arc<Input>,
    format: InputFormat,
    encoding: Option<&'static Encoding>,
    /// Where the portion starts. The lines before it are counted only if a message needs them.
    start_byte: u64,
    lines_before: OnceLock<u64>,
}

impl Origin {
    pub fn new(
        input: Arc<Input>,
        format: InputFormat,
        encoding: Option<&'static Encoding>,
        start_byte: u64,
    ) -> Self {
        Self { input, format, encoding, start_byte, lines_before: OnceLock::new() }
    }

    fn describe(&self, name: &str, line: u64, reason: &str) -> String {
        let lines_before = self.lines_before.get_or_init(|| {
            let Some(Ok(file)) = self.input.path().filter(|_| self.start_byte > 0).map(std::fs::File::open)
            else {
                return 0;
            };
            let (mut before, mut block) = (file.take(self.start_byte), vec![0; CHUNK_BYTES]);
            let blocks = std::iter::from_fn(|| {
                before.read(&mut block).ok().filter(|&n| n > 0).map(|n| count_lines(&block[..n]))
            });
            blocks.sum()
        });
        let unit = if self.format == InputFormat::Parquet { "row" } else { "line" };
        format!("{name}, {unit} {}: {reason}", lines_before + line)
    }

    fn error(&self, line: u64, reason: &str) -> Error {
        error!(Input, "{}", self.describe(&self.input.name, line, reason))
    }
}

pub(crate) struct Chunk {
    pub(super) origin: Arc<Origin>,
    /// The line that `bytes` start on.
    pub(super) line: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) body: Body,
    /// How much more of the input, as stored, has now been read.
    pub raw_bytes: u64,
}

pub(super) enum Body {
    /// A stretch of one long document.
    Part {
        first: bool,
        last: bool,
    },
    Lines,
    Paragraphs,
    JsonLines,
    /// Records that the reader has told apart, each with its line.
    Items(Vec<(u64, Item)>),
    /// The same, where their ranges point into these bytes and not the chunk's.
    Cells(Vec<u8>, Vec<(u64, Item)>),
    /// A fault in a document whose start has already gone out.
    Unskippable(u64, String),
}

impl Body {
    pub fn bad(line: u64, reason: String) -> Self {
        Self::Items(vec![(line, Item::Bad(reason))])
    }
}

pub(super) enum Item {
    Text(Range<usize>),
    Json(Range<usize>),
    Filtered,
    Bad(String),
}

/// One worker's means of parsing chunks.
pub(crate) struct Visitor {
    rules: Arc<Rules>,
    scratch: Vec<u8>,
}

impl Visitor {
    pub(super) fn new(rules: Arc<Rules>) -> Self {
        Self { rules, scratch: Vec::new() }
    }

    /// Calls `emit` with each stretch of text in `chunk`, and whether a document ends with it.
    pub fn visit(&mut self, chunk: &Chunk, emit: impl FnMut(&str, bool)) -> Result<ReadReport> {
        let bytes = match &chunk.body {
            Body::Cells(texts, _) => texts,
            _ => &chunk.bytes,
        };
        let (origin, report) = (&*chunk.origin, ReadReport::default());
        let mut visit = Visit { rules: &self.rules, scratch: &mut self.scratch, origin, bytes, emit, report };
        let lines = || (chunk.line..).zip(lines(bytes));
        let filled_lines = || lines().filter(|(_, line)| !line.trim_ascii().is_empty());
        match &chunk.body {
            &Body::Part { first, last } => visit.part(chunk.line, first, last)?,
            Body::Lines => filled_lines().try_for_each(|(number, line)| visit.text(number, line))?,
            Body::JsonLines => {
                filled_lines().try_for_each(|(number, line)| visit.json(number, line.trim_ascii_end()))?
            }
            Body::Paragraphs => visit.paragraphs(lines())?,
            Body::Items(items) | Body::Cells(_, items) => {
                items.iter().try_for_each(|(line, item)| visit.item(*line, item))?
            }
            Body::Unskippable(line, reason) => return Err(origin.error(*line, reason)),
        }
        Ok(visit.report)
    }
}

/// Lines without their endings, and without the byte-order marks that joining files leaves behind.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]).map(move |end| {
        let line = &bytes[std::mem::replace(&mut start, end + 1)..end];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        line.strip_prefix(BOM).unwrap_or(line)
    })
}

struct Visit<'a, F> {
    rules: &'a Rules,
    scratch: &'a mut Vec<u8>,
    origin: &'a Origin,
    bytes: &'a [u8],
    emit: F,
    report: ReadReport,
}

impl<F: FnMut(&str, bool)> Visit<'_, F> {
    fn part(&mut self, line: u64, first: bool, last: bool) -> Result<()> {
        if first && last {
            return self.text(line, self.bytes);
        }
        let text = simdutf8::basic::from_utf8(self.bytes).map_err(|_| {
            let (line, reason) = self.not_utf8(line, self.bytes);
            self.origin.error(line, &reason)
        })?;
        self.report.text_bytes += text.len() as u64;
        self.report.documents += u64::from(last);
        (self.emit)(text, last);
        Ok(())
    }

    fn paragraphs<'a>(&mut self, lines: impl Iterator<Item = (u64, &'a [u8])>) -> Result<()> {
        let (mut paragraph, mut first_line) = (Vec::new(), 0);
        for (number, line) in lines.chain([(0, &b""[..])]) {
            match (line.trim_ascii().is_empty(), paragraph.is_empty()) {
                (true, true) => continue,
                (true, false) => {
                    self.text(first_line, &paragraph)?;
                    paragraph.clear();
                    continue;
                }
                (false, true) => first_line = number,
                (false, false) => paragraph.push(b'\n'),
            }
            paragraph.extend_from_slice(line);
        }
        Ok(())
    }

    fn item(&mut self, line: u64, item: &Item) -> Result<()> {
        match item {
            Item::Text(range) => return self.text(line, &self.bytes[range.clone()]),
            Item::Json(range) => return self.json(line, &self.bytes[range.clone()]),
            Item::Bad(reason) => return self.reject(|_| (line, reason.clone())),
            Item::Filtered => self.report.filtered += 1,
        }
        Ok(())
    }

    fn text(&mut self, line: u64, bytes: &[u8]) -> Result<()> {
        let Ok(text) = simdutf8::basic::from_utf8(bytes) else {
            return self.reject(|visit| visit.not_utf8(line, bytes));
        };
        keep(text, &mut self.report, &mut self.emit);
        Ok(())
    }

    fn json(&mut self, line: u64, bytes: &[u8]) -> Result<()> {
        let Ok(source) = simdutf8::basic::from_utf8(bytes) else {
            return self.reject(|visit| visit.not_utf8(line, bytes));
        };
        if self.rules.filters.is_empty()
            && let Some(text) = json_text::top_level_string(source, self.rules.field.as_str(), self.scratch)
        {
            keep(text, &mut self.report, &mut self.emit);
            return Ok(());
        }
        let parsed = match record::parse_json(source) {
            Ok(parsed) => parsed,
            Err((lines_in, reason)) => return self.reject(|_| (line + lines_in, reason)),
        };
        match record::text_of(&parsed, self.rules) {
            Ok(Some(text)) => keep(text, &mut self.report, &mut self.emit),
            Ok(None) => self.report.filtered += 1,
            Err(reason) => return self.reject(|_| (line, reason)),
        }
        Ok(())
    }

    /// Stops at a bad record, or counts it. The reason is worked out only if someone will read it.
    fn reject(&mut self, explain: impl FnOnce(&Self) -> (u64, String)) -> Result<()> {
        if self.report.first_skipped.len() < SKIPS_KEPT {
            let (line, reason) = explain(self);
            if self.rules.options.on_error == OnError::Stop {
                return Err(self.origin.error(line, &reason));
            }
            self.report.first_skipped.push(self.origin.describe(
                &self.origin.input.relative_name,
                line,
                &reason,
            ));
        }
        self.report.skipped += 1;
        Ok(())
    }

    fn not_utf8(&self, line: u64, record: &[u8]) -> (u64, String) {
        let valid = std::str::from_utf8(record).map_or_else(|fault| fault.valid_up_to(), str::len);
        (line + count_lines(&record[..valid]), transcode::explain(record, self.bytes, self.origin.encoding))
    }
}

#[inline(always)]
fn keep(text: &str, report: &mut ReadReport, emit: &mut impl FnMut(&str, bool)) {
    if text.is_empty() {
        report.empty += 1;
    } else {
        report.documents += 1;
        report.text_bytes += text.len() as u64;
        emit(text, true);
    }
}
