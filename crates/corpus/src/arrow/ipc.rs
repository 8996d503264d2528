//! The record batches of an Arrow stream or file, as columns whose buffers stay where they are until rows need them.
//!
//! Among tasks, a batch's rows are spread evenly over its bytes, so even one batch is shared. A compressed one can be
//! read only from its start, and goes whole to the task that it starts in.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use arrow_ipc::MessageHeader;
use arrow_schema::{FieldRef, Schema};
use tokenloom_base::pipeline::lock;

use super::buffer::Budget;
use super::column::{child_fields, value_field};
use super::message::{Message, Messages, schema_of};
use super::parts::{Dictionaries, Parts, dictionary_id};
use super::{Table, damaged, needed, refused, stop};
use crate::chunk::{Chunk, Origin};
use crate::input::{Input, Opened};
use crate::options::Rules;
use crate::random_access::GAP_BYTES;
use crate::reader::Stop;

/// A batch of views has many buffers, and few of them are in use at once.
const MAX_STRETCHES: usize = 32;
const MAX_DICTIONARY_BYTES: usize = 4 << 30;

/// Of each batch of a remote file that a task has come to: by its start, its end and its rows. Later tasks pass over
/// these without a request.
pub type KnownBatches = Arc<Mutex<HashMap<u64, (u64, u64)>>>;

pub struct ArrowRows {
    known_batches: Option<KnownBatches>,
    messages: Messages,
    /// The bytes whose rows are read.
    range: Range<u64>,
    /// Each column, and whether it is needed.
    fields: Option<Vec<(FieldRef, bool)>>,
    dictionaries: Dictionaries,
    table: Table,
    rows_before: u64,
    /// What a row of the current batch takes in a file that is read in place.
    stored_bytes_a_row: Option<f64>,
    raw_bytes: Arc<AtomicU64>,
}

impl ArrowRows {
    pub fn open(
        input: &Input,
        opened: &mut Opened,
        range: Option<Range<u64>>,
        rules: &Rules,
    ) -> Result<Box<Self>, Stop> {
        let is_in_place = opened.verbatim && input.location().is_some();
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let mut rows = Box::new(Self {
            messages: Messages::open(input, opened).map_err(|cause| stop(1, cause))?,
            // What points past the end is the last task's to report.
            range: start..if input.size_bytes.is_some_and(|size| end < size) { end } else { u64::MAX },
            known_batches: (is_in_place && input.path().is_none()).then(|| Arc::clone(&input.known_batches)),
            fields: None,
            dictionaries: HashMap::new(),
            table: Table::default(),
            rows_before: 0,
            stored_bytes_a_row: is_in_place.then_some(0.0),
            raw_bytes: Arc::clone(&opened.raw_bytes),
        });
        let schema = rows.messages.read_footer();
        schema
            .and_then(|schema| schema.map_or(Ok(()), |schema| rows.adopt(&schema, rules)))
            .map_err(|cause| rows.stop(1, cause))?;
        rows.read_ahead(start == 0, 0);
        Ok(rows)
    }

    pub fn next(&mut self, rules: &Arc<Rules>, origin: &Arc<Origin>) -> Result<Option<Chunk>, Stop> {
        loop {
            let row = self.table.next_row();
            if let Some(body) = self.table.cut(rules).map_err(|cause| self.stop(row, cause))? {
                let raw_bytes = match self.stored_bytes_a_row {
                    Some(bytes) => (bytes * (self.table.next_row() - row) as f64) as u64,
                    None => self.raw_bytes.swap(0, Ordering::Relaxed),
                };
                return Ok(Some(Chunk::of_rows(origin, row, body, raw_bytes)));
            }
            match self.advance(rules).map_err(|cause| self.stop(self.rows_before + 1, cause)) {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                // The task in whose range it lies reports it.
                Err(Stop::Broken(..)) if !self.range.contains(&self.messages.start) => return Ok(None),
                Err(stop) => return Err(stop),
            }
        }
    }

    fn stop(&self, row: u64, cause: io::Error) -> Stop {
        stop(row, self.messages.file().and_then(|file| file.take_failure()).unwrap_or(cause))
    }

    /// Says whether what follows is worth downloading unasked, up to the range's end or else to `end`.
    fn read_ahead(&self, is_worth_it: bool, end: u64) {
        if let Some(file) = self.messages.file() {
            file.will_read(is_worth_it.then_some(0..self.range.end.max(end)));
        }
    }

    fn adopt(&mut self, schema: &Schema, rules: &Rules) -> io::Result<()> {
        let needed = needed(schema, rules)?;
        self.dictionaries.clear();
        let mut below = Vec::from_iter(needed.iter().map(|&index| Arc::clone(&schema.fields()[index])));
        while let Some(field) = below.pop() {
            below.extend(child_fields(field.data_type()).into_iter().cloned());
            if let Some(values) = value_field(&field) {
                below.push(Arc::clone(&values));
                self.dictionaries.insert(dictionary_id(&field), (values, None));
            }
        }
        let fields = schema.fields().iter().cloned().enumerate();
        self.fields =
            Some(fields.map(|(index, field)| (field, needed.binary_search(&index).is_ok())).collect());
        Ok(())
    }

    /// Takes in the next message. Returns whether more may concern this range.
    fn advance(&mut self, rules: &Rules) -> io::Result<bool> {
        if let Some(known) = &self.known_batches
            && let Some((end, rows)) =
                self.messages.upcoming().and_then(|start| lock(known).get(&start).copied())
            && end <= self.range.start
        {
            self.messages.pass_over(end);
            self.rows_before += rows;
            return Ok(true);
        }
        let Some(Message { metadata, body, place }) = self.messages.next()? else { return Ok(false) };
        let message = arrow_ipc::root_as_message(&metadata).map_err(damaged)?;
        let version = message.version();
        if message.header_type() == MessageHeader::Schema {
            self.adopt(&schema_of(message.header_as_schema())?, rules)?;
        } else if let Some(batch) = message.header_as_dictionary_batch() {
            let data = batch.data().ok_or_else(|| damaged("a dictionary has no values"))?;
            self.add_dictionary(batch.id(), batch.isDelta(), Parts::new(data, version, body))?;
        } else if let Some(batch) = message.header_as_record_batch() {
            if place.start >= self.range.end {
                return Ok(false);
            }
            self.start_batch(Parts::new(batch, version, body), place)?;
        } else {
            return Err(refused("this is Arrow data that is no table, such as a tensor"));
        }
        Ok(true)
    }

    fn add_dictionary(&mut self, id: i64, is_delta: bool, mut parts: Parts) -> io::Result<()> {
        let Some((field, _)) = self.dictionaries.get(&id) else { return Ok(()) };
        let (values, mut budget) =
            (parts.column(field, &self.dictionaries)?, Budget::new(MAX_DICTIONARY_BYTES));
        let values =
            values.slice(0..values.length, &mut budget).map_err(|cause| match budget.is_exceeded() {
                true => {
                    refused(format!("a dictionary is over the limit of {} GiB", MAX_DICTIONARY_BYTES >> 30))
                }
                false => cause,
            })?;
        if let Some((_, dictionary)) = self.dictionaries.get_mut(&id) {
            let mut all = dictionary.take().filter(|_| is_delta).unwrap_or_default();
            let first = all.last().map_or(0, |(first, part)| first + part.length);
            Arc::make_mut(&mut all).push((first, values));
            *dictionary = Some(all);
        }
        Ok(())
    }

    fn start_batch(&mut self, mut parts: Parts, place: Range<u64>) -> io::Result<()> {
        let fields = self.fields.as_ref().ok_or_else(|| damaged("it has no schema"))?;
        let (length, size_bytes) = (parts.rows()?, place.end - place.start);
        self.messages
            .file()
            .inspect(|file| file.will_interleave(parts.buffers_left().min(MAX_STRETCHES), size_bytes));
        self.known_batches
            .as_ref()
            .and_then(|known| lock(known).insert(place.start, (place.end, length as u64)));
        self.read_ahead(place.end > self.range.start || size_bytes < GAP_BYTES, place.end);
        let rows_up_to = |offset: u64| match offset.saturating_sub(place.start).min(size_bytes) {
            1.. if parts.is_compressed() => length,
            bytes => (u128::from(bytes) * length as u128).div_ceil(size_bytes.into()) as usize,
        };
        let (rows, mut columns) = (rows_up_to(self.range.start)..rows_up_to(self.range.end), Vec::new());
        for (field, is_needed) in fields.iter().filter(|_| !rows.is_empty()) {
            match is_needed {
                true => columns.push(parts.column(field, &self.dictionaries)?),
                false => parts.pass_over(field)?,
            }
        }
        self.table.start(columns, rows, self.rows_before);
        self.rows_before += length as u64;
        self.stored_bytes_a_row = self.stored_bytes_a_row.map(|_| size_bytes as f64 / length.max(1) as f64);
        Ok(())
    }
}
