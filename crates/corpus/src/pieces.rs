//! Tells the records of a chunk apart, each with its line, and parses none.

use tokenloom_base::Result;

use super::chunk::{Body, Chunk, Item};
use super::reader::count_lines;
use super::transcode;

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub(super) enum Piece<'a> {
    Text(&'a [u8]),
    Json(&'a [u8]),
    /// A stretch of a document that spans chunks, and whether it is the last.
    Part(&'a [u8], bool),
    Filtered,
    Bad(&'a str),
}

impl Chunk {
    fn content(&self) -> &[u8] {
        match &self.body {
            Body::Cells(texts, _) => texts,
            _ => &self.bytes,
        }
    }

    pub(super) fn pieces(&self, mut take: impl FnMut(u64, Piece) -> Result<()>) -> Result<()> {
        let bytes = self.content();
        let lines = || (self.line..).zip(lines(bytes));
        let filled_lines = || lines().filter(|(_, line)| !line.trim_ascii().is_empty());
        match &self.body {
            Body::Part { first: true, last: true } => take(self.line, Piece::Text(bytes)),
            Body::Part { last, .. } => take(self.line, Piece::Part(bytes, *last)),
            Body::Lines => filled_lines().try_for_each(|(number, line)| take(number, Piece::Text(line))),
            Body::JsonLines => {
                filled_lines().try_for_each(|(number, line)| take(number, Piece::Json(line.trim_ascii_end())))
            }
            Body::Paragraphs => paragraphs(lines(), take),
            Body::Items(items) | Body::Cells(_, items) => items.iter().try_for_each(|(line, item)| {
                let piece = match item {
                    Item::Text(range) => Piece::Text(&bytes[range.clone()]),
                    Item::Json(range) => Piece::Json(&bytes[range.clone()]),
                    Item::Bad(reason) => Piece::Bad(reason),
                    Item::Filtered => Piece::Filtered,
                };
                take(*line, piece)
            }),
            Body::Arrow(rows) => rows.pieces(self.line, take),
            Body::Unskippable(line, reason) => Err(self.origin.error(*line, reason)),
        }
    }

    /// The line on which `record` stops being UTF-8, and what to do about it.
    pub(super) fn not_utf8(&self, line: u64, record: &[u8]) -> (u64, String) {
        if self.origin.format.is_columnar() {
            return (line, "the text is not UTF-8".into());
        }
        let valid = std::str::from_utf8(record).map_or_else(|fault| fault.valid_up_to(), str::len);
        (
            line + count_lines(&record[..valid]),
            transcode::explain(record, self.content(), self.origin.encoding),
        )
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

fn paragraphs<'a>(
    lines: impl Iterator<Item = (u64, &'a [u8])>,
    mut take: impl FnMut(u64, Piece) -> Result<()>,
) -> Result<()> {
    let (mut paragraph, mut first_line) = (Vec::new(), 0);
    for (number, line) in lines.chain([(0, &b""[..])]) {
        match (line.trim_ascii().is_empty(), paragraph.is_empty()) {
            (true, true) => continue,
            (true, false) => {
                take(first_line, Piece::Text(&paragraph))?;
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
