//! The worker's side: each row as its text, where it lies, or as the JSON record that it stands for.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use serde_json::Value;
use tokenloom_base::Result;

use super::column::{Column, Layout};
use super::scalar::push_fixed;
use super::{damaged, reason, refused};
use crate::options::{MAX_RECORD_BYTES, Rules, over_the_limit};
use crate::pieces::Piece;
use crate::record::{self, BINARY_NOTE, push};

/// Some rows of a record batch, in memory.
pub struct Rows {
    columns: Vec<Column>,
    rows: Range<usize>,
    rules: Arc<Rules>,
}

impl Rows {
    pub fn new(columns: Vec<Column>, rows: Range<usize>, rules: &Arc<Rules>) -> Self {
        Self { columns, rows, rules: Arc::clone(rules) }
    }

    /// Calls `take` with each row and its number, counted from `first_row`.
    pub fn pieces(&self, first_row: u64, mut take: impl FnMut(u64, Piece) -> Result<()>) -> Result<()> {
        let (rules, names) = (&*self.rules, self.columns.iter().map(|column| column.field.name().as_str()));
        let is_filtered =
            |index| rules.filters.iter().any(|filter| filter.field.column(names.clone()) == Some(index));
        let plain = record::position(names.clone(), rules.field.as_str())
            .filter(|&index| rules.whole.is_none() && !has_json(&self.columns[index]));
        let mut writer = Writer {
            rules,
            columns: &self.columns,
            filtered: (0..self.columns.len()).filter(|&index| is_filtered(index)).collect(),
            json_text: (rules.field.column(names.clone()))
                .filter(|&index| rules.wants_text() && has_json(&self.columns[index])),
            out: Vec::new(),
            column: "",
            parses_json: true,
            has_binary: false,
        };
        for (number, row) in (first_row..).zip(self.rows.clone()) {
            match writer.piece(row, plain.map(|index| &self.columns[index])) {
                Ok(Piece::Text(bytes) | Piece::Json(bytes)) if bytes.len() > MAX_RECORD_BYTES => {
                    take(number, Piece::Bad(&over_the_limit()))?;
                }
                Ok(piece) => take(number, piece)?,
                Err(cause) => take(number, Piece::Bad(&reason(&cause)))?,
            }
        }
        Ok(())
    }
}

fn has_json(column: &Column) -> bool {
    column.is_json || column.children.iter().any(has_json)
}

struct Writer<'a> {
    rules: &'a Rules,
    columns: &'a [Column],
    /// The columns that filters look at.
    filtered: Vec<usize>,
    /// The column that the text is in, if that has JSON.
    json_text: Option<usize>,
    out: Vec<u8>,
    /// The name of the column that is being written.
    column: &'a str,
    parses_json: bool,
    has_binary: bool,
}

impl<'a> Writer<'a> {
    /// `plain` is a column that may hold the text itself.
    #[inline]
    fn piece(&mut self, row: usize, plain: Option<&'a Column>) -> io::Result<Piece<'_>> {
        let text = match plain.map(|column| column.value(row)).transpose()? {
            Some(Some((column, row))) => column.bytes(row)?,
            Some(None) => Some(&[][..]),
            None => None,
        };
        if let Some(text) = text {
            if self.rules.filters.is_empty() {
                return Ok(Piece::Text(text));
            }
            self.record(row, self.filtered.clone(), None)?;
            let passes = record::passes(&self.parsed()?, self.rules).map_err(refused)?;
            return Ok(if passes { Piece::Text(text) } else { Piece::Filtered });
        }
        self.record(row, 0..self.columns.len(), None)?;
        // Where text is wanted of a JSON column that holds something else, the JSON itself is the text.
        if self.json_text.is_some() && !self.has_text(|found| found.is_string() || found.is_null())? {
            self.record(row, 0..self.columns.len(), self.json_text)?;
            if !self.has_text(Value::is_string)? {
                self.record(row, 0..self.columns.len(), None)?;
            }
        }
        if self.has_binary && self.rules.wants_text() && self.has_text(Value::is_array)? {
            record::text_of(&self.parsed()?, self.rules).map_err(|reason| refused(reason + BINARY_NOTE))?;
        }
        Ok(Piece::Json(&self.out))
    }

    fn parsed(&self) -> io::Result<Value> {
        serde_json::from_slice(&self.out).map_err(|cause| refused(cause.to_string()))
    }

    fn has_text(&self, is_wanted: impl Fn(&Value) -> bool) -> io::Result<bool> {
        Ok(self.rules.field.find(&self.parsed()?).is_ok_and(is_wanted))
    }

    /// Writes these `columns` of `row`. Any JSON in the `unparsed` one stays a string.
    fn record(
        &mut self,
        row: usize,
        columns: impl IntoIterator<Item = usize>,
        unparsed: Option<usize>,
    ) -> io::Result<()> {
        self.out.clear();
        self.has_binary = false;
        self.out.push(b'{');
        for index in columns {
            let column = &self.columns[index];
            (self.column, self.parses_json) = (column.field.name(), unparsed != Some(index));
            self.member(column, row)?;
        }
        self.close(b'}');
        Ok(())
    }

    fn member(&mut self, column: &Column, row: usize) -> io::Result<()> {
        push(&mut self.out, column.field.name());
        self.out.push(b':');
        self.value(column, row)?;
        self.out.push(b',');
        Ok(())
    }

    /// Ends an object or an array, each of whose members a comma follows.
    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn value(&mut self, column: &Column, row: usize) -> io::Result<()> {
        let Some((column, row)) = column.value(row)? else {
            self.out.extend_from_slice(b"null");
            return Ok(());
        };
        // Views and dictionaries can spell far more than they store.
        if self.out.len() > MAX_RECORD_BYTES {
            return Err(refused(over_the_limit()));
        }
        if let Some(bytes) = column.bytes(row)? {
            self.string(bytes, column.is_json);
            return Ok(());
        }
        match (column.layout, column.field.data_type()) {
            (Layout::Bits, _) => push(&mut self.out, &column.boolean(row)?),
            (Layout::Fixed(width), data_type) => {
                push_fixed(&mut self.out, data_type, column.buffers[0].item(row, width)?);
            }
            (Layout::Struct, _) => {
                self.out.push(b'{');
                for child in &column.children {
                    if child.value(row)?.is_some() || !self.rules.is_padding(self.column, child.field.name())
                    {
                        self.member(child, row)?;
                    }
                }
                self.close(b'}');
            }
            (_, DataType::Map(..)) => self.map(&column.children[0], column.span(row)?)?,
            _ => self.list(&column.children[0], column.span(row)?)?,
        }
        Ok(())
    }

    fn string(&mut self, bytes: &[u8], is_json: bool) {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(json)
                if is_json
                    && self.parses_json
                    && let Ok(value) = record::parse_json(json) =>
            {
                push(&mut self.out, &value);
            }
            Ok(text) => push(&mut self.out, text),
            Err(_) => {
                self.has_binary = true;
                // Only a whole record has a use for them.
                push(&mut self.out, if self.rules.whole.is_some() { bytes } else { &[] });
            }
        }
    }

    fn list(&mut self, items: &Column, span: Range<usize>) -> io::Result<()> {
        self.out.push(b'[');
        match (items.layout, items.field.data_type()) {
            // Ids come by the thousand.
            (Layout::Fixed(width), data_type)
                if data_type.is_integer() && items.validity.is_none() && !span.is_empty() =>
            {
                let bytes = items.buffers.first().ok_or_else(super::buffer::outside)?;
                let range = span.start.saturating_mul(width)..span.end.saturating_mul(width);
                for item in bytes.get(range)?.chunks_exact(width) {
                    push_fixed(&mut self.out, data_type, item);
                    self.out.push(b',');
                }
            }
            _ => {
                for item in span {
                    self.value(items, item)?;
                    self.out.push(b',');
                }
            }
        }
        self.close(b']');
        Ok(())
    }

    fn map(&mut self, entries: &Column, span: Range<usize>) -> io::Result<()> {
        self.out.push(b'{');
        for entry in span {
            let [keys, values] = &entries.children[..] else { return Err(damaged("a map has no keys")) };
            let start = self.out.len();
            self.value(keys, entry)?;
            if self.out[start] != b'"' {
                let key = self.out.split_off(start);
                push(&mut self.out, &String::from_utf8_lossy(&key));
            }
            self.out.push(b':');
            self.value(values, entry)?;
            self.out.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}
