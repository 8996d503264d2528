//! Whole records with all their fields, for chat and curation, where a text alone is not enough.
//!
//! A row of a table or of a columnar format comes as a JSON object of all its columns. A plain-text document
//! comes in one piece, so the limit on a record applies to it.

use std::sync::Arc;

use serde_json::Value;
use tokenloom_base::{Result, error};

use super::chunk::{Chunk, ReadReport, Visitor, text_in};
use super::format::InputFormat;
use super::lenient::halves;
use super::options::{OnError, Rules};
use super::pieces::Piece;
use super::record::{self, FieldPath};
use super::{Chunks, Corpus, InputRange};

/// What stands at one place of an input.
#[doc(hidden)]
pub enum Found<'a> {
    /// A record as JSON, or none for plain text, and its text if that is wanted. It is mended if half a surrogate pair
    /// was read as U+FFFD.
    Document { record: Option<&'a str>, text: String, is_mended: bool },
    /// A record that a filter turned away.
    Filtered { record: &'a str },
    /// Something that is skipped as bad, and as much of it as could be told apart.
    Bad { reason: &'a str, bytes: &'a [u8] },
}

#[doc(hidden)]
impl Corpus {
    /// The same corpus, read in whole records. A table's header is the row that names one of `columns`.
    /// If they are only the text's field, that text is looked for as ever.
    pub fn whole_records(&self, columns: &[&str]) -> Result<Self> {
        let whole = Some(columns.iter().map(|name| FieldPath::new(name)).collect());
        Ok(Self { rules: Arc::new(Rules { whole, ..self.rules.options.compile()? }), ..self.clone() })
    }

    /// The same corpus, whose texts come with all of their records.
    pub fn with_records(&self) -> Result<Self> {
        self.whole_records(&[self.rules.field.as_str()])
    }

    /// The chunks of a corpus that is read in whole records.
    pub fn record_chunks(&self, input_ranges: Vec<InputRange>) -> Chunks {
        self.chunks(input_ranges, Arc::new(|_| None))
    }

    /// Hands `visit` what `make` makes of each record's JSON, on this thread. An error from `make` is a
    /// bad record, with its file and line. One from `visit` stops the reading.
    pub fn for_each_record<T, E: From<tokenloom_base::Error>>(
        &self,
        make: impl Fn(&str) -> Result<T>,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<ReadReport, E> {
        let (mut visitor, mut report) = (self.visitor(), ReadReport::default());
        for chunk in self.record_chunks(self.whole()) {
            let mut made = Vec::new();
            let visited = visitor.visit_records(&chunk?, |record, _| {
                make(record).map(|one| made.push(one)).map_err(|error| error.to_string())
            });
            made.into_iter().try_for_each(&mut visit)?;
            report.add(visited?);
        }
        Ok(report)
    }
}

impl Chunk {
    /// Which record of a JSON file this is, since a whole array may stand on one line.
    fn number(&self, index: u64) -> Option<u64> {
        (self.origin.format == InputFormat::Json).then_some(self.records_before + index)
    }

    /// The `reason` why a record is refused, with that number.
    fn numbered(&self, index: u64, reason: String) -> String {
        match self.number(index) {
            Some(number) => format!("record {number}: {reason}"),
            None => reason,
        }
    }
}

impl Visitor {
    /// Calls `take` with the JSON of each record that passes the filters, unparsed, and its line. A record that `take`
    /// refuses, with a reason, is a bad record like any other.
    pub fn visit_records(
        &mut self,
        chunk: &Chunk,
        mut take: impl FnMut(&str, u64) -> Result<(), String>,
    ) -> Result<ReadReport> {
        let (rules, origin, mut report, mut index) = (&*self.rules, &*chunk.origin, ReadReport::default(), 0);
        chunk.pieces(|line, piece| {
            let bytes = match piece {
                Piece::Json(bytes) => bytes,
                Piece::Bad(reason) => return report.reject(origin, rules, || (line, reason.into())),
                Piece::Text([]) => return Ok(()),
                _ => {
                    return Err(error!(
                        Input,
                        "{} reads as plain text, and records are needed here; leave it out, or name its --input-format",
                        origin.input.name
                    ));
                }
            };
            index += 1;
            let Ok(source) = simdutf8::basic::from_utf8(bytes) else {
                return report.reject(origin, rules, || chunk.not_utf8(line, bytes));
            };
            let passes = match rules.filters.is_empty() {
                true => Ok(true),
                false => parse_record(source).and_then(|parsed| record::passes(&parsed, rules)),
            };
            match passes.and_then(|passes| passes.then(|| take(source, line)).transpose()) {
                Ok(Some(())) => {
                    report.documents += 1;
                    report.mended += u64::from(halves(source).next().is_some());
                    report.text_bytes += source.len() as u64;
                }
                Ok(None) => report.filtered += 1,
                Err(reason) => report.reject(origin, rules, || (line, chunk.numbered(index, reason)))?,
            }
            Ok(())
        })?;
        Ok(report)
    }

    /// Calls `take` with all that `chunk` holds, what is left out included, and with its place: the line
    /// counted from the range's start, the row in Parquet and Arrow, or the record's number in a JSON file. A document
    /// that `take` refuses, with a reason, is a bad record like any other.
    pub fn visit_all(
        &mut self,
        chunk: &Chunk,
        mut take: impl FnMut(u64, Found) -> Result<(), String>,
    ) -> Result<()> {
        let (rules, mut index) = (&*self.rules, 0);
        chunk.pieces(|line, piece| {
            index += 1;
            let place = chunk.number(index).unwrap_or(line);
            let (bytes, fault) = match piece {
                Piece::Text(bytes) | Piece::Json(bytes) | Piece::Part(bytes, _) => (bytes, None),
                Piece::Bad(reason) => (&[][..], Some((line, reason.to_owned()))),
                Piece::Filtered => unreachable!("whole records are filtered here"),
            };
            let found = fault.map_or(Ok(()), Err).and_then(|()| {
                let source = simdutf8::basic::from_utf8(bytes).map_err(|_| chunk.not_utf8(line, bytes))?;
                if !matches!(piece, Piece::Json(_)) {
                    return Ok(Found::Document { record: None, text: source.into(), is_mended: false });
                }
                let (mut text, mut is_mended) =
                    (String::new(), !rules.wants_text() && halves(source).next().is_some());
                let passes = match rules.wants_text() {
                    true => text_in(source, rules, &mut self.scratch, |found, mended| {
                        (text, is_mended) = (found.into(), mended)
                    }),
                    false => record::parse_json(source)
                        .and_then(|parsed| record::passes(&parsed, rules).map_err(|reason| (0, reason))),
                };
                match passes {
                    Ok(true) => Ok(Found::Document { record: Some(source), text, is_mended }),
                    Ok(false) => Ok(Found::Filtered { record: source }),
                    Err((lines_in, reason)) => Err((line + lines_in, reason)),
                }
            });
            let refused = |reason| (line, chunk.numbered(index, reason));
            match found.and_then(|found| take(place, found).map_err(refused)) {
                Ok(()) => {}
                Err((line, reason)) if rules.options.on_error == OnError::Stop => {
                    return Err(chunk.origin.error(line, &reason));
                }
                Err((_, reason)) => _ = take(place, Found::Bad { reason: &reason, bytes }),
            }
            Ok(())
        })
    }
}

/// These fields of `record`, as an object. One that it lacks is null.
#[doc(hidden)]
pub fn pick_fields(record: Option<&str>, names: &[String]) -> Value {
    let record = record.and_then(|source| parse_record(source).ok()).unwrap_or_default();
    names.iter().map(|name| (name, FieldPath::new(name).find(&record).cloned().unwrap_or_default())).collect()
}

/// Parses a record as reading does, with Python's `NaN` as null, and says what is wrong if it cannot.
#[doc(hidden)]
pub fn parse_record(source: &str) -> Result<Value, String> {
    record::parse_json(source).map_err(|(_, reason)| reason)
}
