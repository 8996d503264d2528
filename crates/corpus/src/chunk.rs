//! A run of whole records, and the worker's side of reading: parsing them into documents.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenloom_base::{Error, Result, error, message};

use super::arrow::Rows;
use super::format::InputFormat;
use super::input::Input;
use super::options::{OnError, Rules};
use super::pieces::Piece;
use super::{json_text, lenient, record};

const SKIPS_KEPT: usize = 5;
/// The settings that the reason for a bad record may advise, those of a conversation's included.
const ADVISED: &str = "--field --encoding --literal-quotes --on-error --documents --input-format \
    --chat --chat-template --inline-tools --loss --allow-lost-reasoning --split-turns --pairs";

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
    /// Kept documents in which half a surrogate pair, which is no character, was read as U+FFFD.
    #[serde(skip_serializing_if = "is_zero")]
    pub mended: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl ReadReport {
    #[doc(hidden)]
    pub fn add(&mut self, later: Self) {
        self.documents += later.documents;
        self.text_bytes += later.text_bytes;
        self.empty += later.empty;
        self.filtered += later.filtered;
        self.skipped += later.skipped;
        self.mended += later.mended;
        self.first_skipped.extend(later.first_skipped);
        self.first_skipped.truncate(SKIPS_KEPT);
    }

    /// Stops at a bad record, or counts it. The reason is worked out only if someone will read it.
    pub(super) fn reject(
        &mut self,
        origin: &Origin,
        rules: &Rules,
        explain: impl FnOnce() -> (u64, String),
    ) -> Result<()> {
        if self.first_skipped.len() < SKIPS_KEPT {
            let (line, reason) = explain();
            if rules.options.on_error == OnError::Stop {
                return Err(origin.error(line, &reason));
            }
            self.first_skipped.push(origin.describe(&origin.input.relative_name, line, &reason));
        }
        self.skipped += 1;
        Ok(())
    }
}

/// Where chunks came from, for messages.
pub(super) struct Origin {
    pub input: Arc<Input>,
    pub format: InputFormat,
    pub encoding: Option<&'static Encoding>,
    /// Where the range starts. The lines before it are counted only if a message needs them.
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
        let lines_before =
            self.lines_before.get_or_init(|| self.input.count_line_breaks(0..self.start_byte).unwrap_or(0));
        let unit = if self.format.is_columnar() { "row" } else { "line" };
        message!("{name}, {unit} {}: {reason}", lines_before + line).to_string()
    }

    /// A reason quotes a record in backticks, and gives its advice after them and a semicolon. A flag that stands
    /// earlier too, as in a file's name, is not named, since a front would respell it there as well.
    pub fn error(&self, line: u64, reason: &str) -> Error {
        let text = self.describe(&self.input.name, line, reason);
        let advice = reason.rsplit('`').next().and_then(|unquoted| unquoted.split_once("; "));
        let theirs = &text[..text.len() - advice.map_or(0, |(_, advice)| advice.len())];
        let ours: Vec<_> = ADVISED.split(' ').filter(|flag| !theirs.contains(flag)).collect();
        error!(Input, "{text}").reworded(|message| message.naming(&ours.join(" ")))
    }
}

#[doc(hidden)]
pub struct Chunk {
    pub(super) origin: Arc<Origin>,
    /// The line that `bytes` start on.
    pub(super) line: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) body: Body,
    /// How much more of the input, as stored, has now been read.
    pub raw_bytes: u64,
    /// The records of a JSON file that came before this chunk's.
    pub(super) records_before: u64,
    /// The line breaks from the start of its range to its own end.
    pub line_breaks: u64,
}

impl Chunk {
    /// Of a format whose rows are numbered from the input's start, and not from the range's.
    pub(super) fn of_rows(origin: &Arc<Origin>, first_row: u64, body: Body, raw_bytes: u64) -> Self {
        let origin = Arc::clone(origin);
        Self {
            origin,
            line: first_row,
            bytes: Vec::new(),
            body,
            raw_bytes,
            records_before: 0,
            line_breaks: 0,
        }
    }

    /// Whether it is a later part of one long document.
    #[doc(hidden)]
    pub fn continues_a_document(&self) -> bool {
        matches!(self.body, Body::Part { first: false, .. })
    }

    #[doc(hidden)]
    pub fn input(&self) -> &Arc<Input> {
        &self.origin.input
    }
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
    Arrow(Rows),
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
#[doc(hidden)]
pub struct Visitor {
    pub(super) rules: Arc<Rules>,
    pub(super) scratch: Vec<u8>,
}

impl Visitor {
    pub(super) fn new(rules: Arc<Rules>) -> Self {
        Self { rules, scratch: Vec::new() }
    }

    /// Calls `emit` with each stretch of text in `chunk`, and whether a document ends with it.
    pub fn visit(&mut self, chunk: &Chunk, mut emit: impl FnMut(&str, bool)) -> Result<ReadReport> {
        self.visit_placed(chunk, |text, ends, _, _| emit(text, ends))
    }

    /// The same, with the line that the document starts on, counted from its range's start, and any JSON that it is from.
    pub fn visit_placed(
        &mut self,
        chunk: &Chunk,
        mut emit: impl FnMut(&str, bool, u64, Option<&str>),
    ) -> Result<ReadReport> {
        let (rules, origin, mut report) = (&*self.rules, &*chunk.origin, ReadReport::default());
        chunk.pieces(|line, piece| {
            let bytes = match piece {
                Piece::Text(bytes) | Piece::Json(bytes) | Piece::Part(bytes, _) => bytes,
                Piece::Bad(reason) => return report.reject(origin, rules, || (line, reason.into())),
                Piece::Filtered => {
                    report.filtered += 1;
                    return Ok(());
                }
            };
            match (simdutf8::basic::from_utf8(bytes), piece) {
                (Ok(text), Piece::Part(_, last)) => {
                    report.text_bytes += text.len() as u64;
                    report.documents += u64::from(last);
                    emit(text, last, 1, None);
                }
                (Err(_), Piece::Part(..)) => {
                    let (line, reason) = chunk.not_utf8(line, bytes);
                    return Err(origin.error(line, &reason));
                }
                (Err(_), _) => return report.reject(origin, rules, || chunk.not_utf8(line, bytes)),
                (Ok(source), Piece::Json(_)) => {
                    let kept = text_in(source, rules, &mut self.scratch, |text, is_mended| {
                        report.mended += u64::from(is_mended);
                        keep(text, &mut report, || emit(text, true, line, Some(source)))
                    });
                    match kept {
                        Ok(kept) => report.filtered += u64::from(!kept),
                        Err((lines_in, reason)) => {
                            report.reject(origin, rules, || (line + lines_in, reason))?
                        }
                    }
                }
                (Ok(text), _) => keep(text, &mut report, || emit(text, true, line, None)),
            }
            Ok(())
        })?;
        Ok(report)
    }
}

/// Hands `take` a record's text, and whether half a surrogate pair in it was mended, unless a filter turns it away. Returns whether it did.
#[inline(always)]
pub(super) fn text_in(
    source: &str,
    rules: &Rules,
    scratch: &mut Vec<u8>,
    take: impl FnOnce(&str, bool),
) -> Result<bool, (u64, String)> {
    if rules.filters.is_empty()
        && let Some(text) = json_text::top_level_string(source, rules.field.as_str(), scratch)
    {
        take(text, false);
        return Ok(true);
    }
    let parsed = record::parse_json(source)?;
    let Some(text) = record::text_of(&parsed, rules).map_err(|reason| (0, reason))? else { return Ok(false) };
    // A half in another field does not count, and neither does a U+FFFD that was written as one.
    let differs = |other: Value| rules.field.find(&other).is_ok_and(|other| other != text);
    let is_mended = text.contains(char::REPLACEMENT_CHARACTER)
        && record::parse_json(&lenient::with_halves_as(source, r"\u0020")).is_ok_and(differs);
    take(text, is_mended);
    Ok(true)
}

#[inline(always)]
fn keep(text: &str, report: &mut ReadReport, emit: impl FnOnce()) {
    if text.is_empty() {
        report.empty += 1;
    } else {
        report.documents += 1;
        report.text_bytes += text.len() as u64;
        emit();
    }
}
