//! CSV and TSV as spreadsheets save them: any common separator, and a title above the header.
//!
//! csv-core accepts anything, so what it would misread in silence is checked here: a quote that never
//! closes, text after a closing quote, and a row with more or fewer cells than the header.

use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::chunk::{Body, Item};
use super::format::InputFormat;
use super::options::Rules;
use super::reader::{Cut, count_lines};
use super::record::{self, FieldPath};

/// The header is looked for in this many rows.
const HEADER_ROWS: usize = 50;

pub(super) struct TableCutter {
    separators: [u8; 4],
    quoting: bool,
    table: Option<Table>,
}

struct Table {
    parser: RowParser,
    header: Vec<Vec<u8>>,
    /// The header's cells up to its last name.
    named: usize,
    text_column: usize,
    filter_columns: Vec<usize>,
}

impl TableCutter {
    pub fn new(format: InputFormat, rules: &Rules) -> Box<Self> {
        let separators = if format == InputFormat::Tsv { *b"\t,;|" } else { *b",;\t|" };
        Box::new(Self { separators, quoting: !rules.options.literal_quotes, table: None })
    }

    pub fn cut(&mut self, held: &[u8], complete: bool, mut line: u64, rules: &Rules) -> Cut {
        let Some(table) = &mut self.table else { return self.find_header(held, complete, rules) };
        let (mut items, mut texts, mut at) = (Vec::new(), Vec::new(), 0);
        while let Some(row) = table.parser.row(&held[at..], complete) {
            let first_line = line + count_lines(&held[at..at + row.start]);
            if !table.takes_as_header() {
                items.extend(table.item(&row, rules, &mut texts).map(|item| (first_line, item)));
            }
            line += count_lines(&held[at..at + row.end]);
            at += row.end;
        }
        match held[at..].trim_ascii_start().len() {
            0 if complete => Cut::Ready(held.len(), Body::Cells(texts, items)),
            _ if at > 0 => Cut::Ready(at, Body::Cells(texts, items)),
            rest if complete => Cut::Broken(
                held.len() - rest,
                "a quote never closes; the file was cut short, or if it quotes no cells, pass --literal-quotes".into(),
            ),
            _ => Cut::Short,
        }
    }

    /// Tries each separator, and takes the earliest and widest row that names the text's column.
    fn find_header(&mut self, held: &[u8], complete: bool, rules: &Rules) -> Cut {
        let mut best: Option<(usize, Vec<String>, RowParser)> = None;
        let (mut likeliest, mut rows_seen) = (Vec::new(), 0);
        for separator in self.separators {
            let mut parser = RowParser::new(separator, self.quoting);
            let (mut at, mut widest_above) = (0, 0);
            for index in 1..=HEADER_ROWS {
                let Some(row) = parser.row(&held[at..], complete) else { break };
                let names: Vec<String> =
                    parser.cells().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
                let filled = names.iter().filter(|name| !name.is_empty()).count();
                if count_lines(&held[at.saturating_sub(1)..at + row.start]) > 1 || filled == 0 {
                    widest_above = 0;
                }
                at += row.end;
                rows_seen = rows_seen.max(index);
                // Below a row as full as itself, a cell that spells the name is only data.
                if (filled > widest_above || widest_above == 1) && key_column(&names, rules).is_ok() {
                    parser.skips_spaces =
                        names.len() > 1 && parser.cells().skip(1).all(|cell| cell.starts_with(b" "));
                    if best
                        .as_ref()
                        .is_none_or(|(end, widest, _)| at < *end || at == *end && names.len() > widest.len())
                    {
                        best = Some((at, names, parser));
                    }
                    break;
                }
                widest_above = widest_above.max(filled);
                if filled > likeliest.len() && (likeliest.len() < 2 || index == 1) {
                    likeliest = names;
                }
            }
        }
        let Some((end, names, parser)) = best else {
            return match key_column(&likeliest, rules) {
                _ if complete && held.trim_ascii().is_empty() => {
                    Cut::Ready(held.len(), Body::Items(Vec::new()))
                }
                Err(reason) if complete || rows_seen == HEADER_ROWS => Cut::Broken(0, reason),
                _ => Cut::Short,
            };
        };
        let filtered = rules
            .filters
            .iter()
            .map(|filter| column(&names, &filter.field).map_err(|why| filter.explain(&why)));
        match std::iter::once(key_column(&names, rules)).chain(filtered).collect::<Result<Vec<_>, _>>() {
            Ok(mut filter_columns) => {
                let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
                let header = names.into_iter().map(String::into_bytes).collect();
                let text_column = filter_columns.remove(0);
                self.table = Some(Table { parser, header, named, text_column, filter_columns });
                Cut::Ready(end, Body::Items(Vec::new()))
            }
            Err(reason) => Cut::Broken(0, reason),
        }
    }
}

/// The column that shows a row to be the header.
fn key_column(names: &[String], rules: &Rules) -> Result<usize, String> {
    let Some([first, others @ ..]) = rules.whole.as_deref().filter(|_| !rules.wants_text()) else {
        let advised = |reason| record::with_chat_advice(reason, names.iter().map(String::as_str));
        return column(names, &rules.field).map_err(advised);
    };
    others
        .iter()
        .fold(column(names, first), |found, other| found.or_else(|why| column(names, other).or(Err(why))))
}

fn column(names: &[String], field: &FieldPath) -> Result<usize, String> {
    let names = || names.iter().map(String::as_str);
    record::position(names(), field.as_str())
        .ok_or_else(|| record::missing("column", field.as_str(), names()))
}

impl Table {
    /// Whether the row just parsed is the header, which joining files has repeated. It may have the names in another
    /// order or letter case, and the rows below it then follow that.
    fn takes_as_header(&mut self) -> bool {
        let (parser, names) = (&self.parser, &self.header[..self.named]);
        let cells = || parser.cells().map(<[u8]>::trim_ascii);
        if cells().skip(self.named).any(|cell| !cell.is_empty()) {
            return false;
        }
        let is_repeated = cells().take(self.named).eq(names.iter().map(Vec::as_slice));
        if is_repeated || self.named == 1 {
            return is_repeated;
        }
        let mut places = Vec::new();
        for name in names {
            let is_it =
                |(place, cell): &(usize, &[u8])| cell.eq_ignore_ascii_case(name) && !places.contains(place);
            let Some((place, _)) = cells().take(self.named).enumerate().find(is_it) else { return false };
            places.push(place);
        }
        let names = names.to_vec();
        for (name, &place) in names.into_iter().zip(&places) {
            self.header[place] = name;
        }
        for column in self.filter_columns.iter_mut().chain([&mut self.text_column]) {
            *column = places.get(*column).copied().unwrap_or(*column);
        }
        true
    }

    /// What the row just parsed gives. Empty rows, which spreadsheets leave behind, give nothing.
    fn item(&self, row: &Row, rules: &Rules, texts: &mut Vec<u8>) -> Option<Item> {
        let parser = &self.parser;
        let filled = parser.cells().rposition(|cell| !cell.trim_ascii().is_empty())? + 1;
        let count = parser.cells.len();
        Some(if row.stray_quote {
            Item::Bad(
                "text follows a closing quote; if this file quotes no cells, pass --literal-quotes".into(),
            )
        } else if count < self.named
            && let Some(reason) = record::stray_line(parser.cell(0))
        {
            Item::Bad(reason.into())
        } else if filled > self.header.len() || count < self.named {
            let separator = char::from(parser.separator);
            Item::Bad(format!(
                "expected {} cells and found {count}; a cell that holds {separator:?} or a line break needs quotes",
                self.named
            ))
        } else if rules.whole.is_some() {
            self.object(texts)
        } else {
            self.text(rules, texts).unwrap_or_else(Item::Bad)
        })
    }

    /// The row as a JSON object. A column with no name, or a name that is taken, is told by its number.
    fn object(&self, texts: &mut Vec<u8>) -> Item {
        let (start, mut fields) = (texts.len(), serde_json::Map::new());
        for (number, (name, cell)) in (1..).zip(self.header.iter().zip(self.parser.cells())) {
            let Ok(cell) = simdutf8::basic::from_utf8(cell) else {
                // The worker says what is wrong with these bytes.
                texts.extend_from_slice(cell);
                return Item::Json(start..texts.len());
            };
            match String::from_utf8_lossy(name).into_owned() {
                name if name.is_empty() && cell.is_empty() => None,
                name if name.is_empty() || fields.contains_key(&name) => {
                    fields.insert(format!("{name}#{number}"), cell.into())
                }
                name => fields.insert(name, cell.into()),
            };
        }
        texts.extend_from_slice(serde_json::Value::from(fields).to_string().as_bytes());
        Item::Json(start..texts.len())
    }

    fn text(&self, rules: &Rules, texts: &mut Vec<u8>) -> Result<Item, String> {
        for (filter, &column) in rules.filters.iter().zip(&self.filter_columns) {
            if !filter.accepts(Some(String::from_utf8_lossy(self.parser.cell(column)).trim()))? {
                return Ok(Item::Filtered);
            }
        }
        let start = texts.len();
        texts.extend_from_slice(self.parser.cell(self.text_column));
        Ok(Item::Text(start..texts.len()))
    }
}

/// Where a row lies in the bytes that it was parsed from.
struct Row {
    start: usize,
    end: usize,
    stray_quote: bool,
}

struct RowParser {
    reader: Reader,
    separator: u8,
    quoting: bool,
    /// The header puts a space after each separator, so spaces there belong to no cell.
    skips_spaces: bool,
    unquoted: Vec<u8>,
    cells: Vec<Range<usize>>,
}

impl RowParser {
    fn new(separator: u8, quoting: bool) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).quoting(quoting).build();
        Self { reader, separator, quoting, skips_spaces: false, unquoted: Vec::new(), cells: Vec::new() }
    }

    fn cell(&self, column: usize) -> &[u8] {
        &self.unquoted[self.cells[column].clone()]
    }

    fn cells(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        (0..self.cells.len()).map(|column| self.cell(column))
    }

    /// Parses the first row of `bytes`, if it ends within them.
    fn row(&mut self, bytes: &[u8], complete: bool) -> Option<Row> {
        let start = bytes.iter().position(|byte| !b"\r\n".contains(byte))?;
        self.unquoted.resize(self.unquoted.len().max(bytes.len() + 1), 0);
        self.reader.reset();
        self.cells.clear();
        let (mut at, mut written, mut stray_quote) = (start, 0, false);
        loop {
            at += usize::from(self.skips_spaces && at > start && bytes.get(at) == Some(&b' '));
            let (mut outcome, mut read, mut length) = (ReadFieldResult::InputEmpty, 0, 0);
            if at < bytes.len() {
                (outcome, read, length) = self.reader.read_field(&bytes[at..], &mut self.unquoted[written..]);
            }
            let mut raw = &bytes[at..at + read];
            match outcome {
                // A line break closes the last row, unless it falls inside quotes.
                ReadFieldResult::InputEmpty if complete => {
                    outcome = self.reader.read_field(b"\n", &mut [0]).0
                }
                _ => raw = &raw[..read.saturating_sub(1)],
            }
            let ReadFieldResult::Field { record_end } = outcome else { return None };
            if self.quoting && raw.starts_with(b"\"") {
                let quoted = raw.trim_ascii_end();
                length = length.saturating_sub(raw.len() - quoted.len());
                let inner_quotes =
                    memchr::memchr_iter(b'"', &self.unquoted[written..written + length]).count();
                stray_quote |= !quoted.ends_with(b"\"") || quoted.len() != length + inner_quotes + 2;
            }
            self.cells.push(written..written + length);
            (at, written) = (at + read, written + length);
            if record_end {
                return Some(Row { start, end: at, stray_quote });
            }
        }
    }
}
