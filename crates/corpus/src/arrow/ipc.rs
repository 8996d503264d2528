//! The record batches of an Arrow stream or file, as columns whose buffers stay where they are until rows need them.
//!
//! Among tasks, a batch's rows are spread evenly over its bytes, so even one batch is shared. A compressed one can be
//! read only from its start, and goes whole to the task that it starts in.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::vec::IntoIter;

use arrow_ipc::{MessageHeader, MetadataVersion};
use arrow_schema::{DataType, FieldRef, Schema, UnionMode};

use super::buffer::{Budget, Buffer, Unpacker};
use super::column::{Column, Dictionary, Layout, child_fields, value_field};
use super::message::{Message, Messages, schema_of};
use super::{Table, damaged, needed, refused, stop};
use crate::chunk::{Chunk, Origin};
use crate::input::{Input, Opened};
use crate::options::Rules;
use crate::reader::Stop;

/// A batch of views has many buffers, and few of them are in use at once.
const MAX_STRETCHES: usize = 32;
const MAX_DICTIONARY_BYTES: usize = 4 << 30;

/// The dictionaries that are needed, by their ids, each with the field of its values.
type Dictionaries = HashMap<i64, (FieldRef, Option<Dictionary>)>;

pub struct ArrowRows {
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
        rows.messages.file().inspect(|file| file.will_read(Some(0..file.size_bytes)));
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
        let (length, size_bytes) = (parts.length, place.end - place.start);
        if length >> 40 > 0 || parts.nodes.as_slice().first().is_some_and(|node| node.0 != length) {
            return Err(damaged("a record batch and its columns differ in length"));
        }
        self.messages
            .file()
            .inspect(|file| file.will_interleave(parts.buffers.len().min(MAX_STRETCHES), size_bytes));
        let rows_up_to = |offset: u64| match offset.saturating_sub(place.start).min(size_bytes) {
            1.. if parts.unpacker.is_some() => length,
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

#[expect(deprecated, reason = "nothing else tells which dictionary is a field's")]
fn dictionary_id(field: &FieldRef) -> i64 {
    field.dict_id().unwrap_or_default()
}

/// What a batch's metadata lists, for each field in turn and then for its children.
struct Parts {
    length: usize,
    /// Each field's length, and whether it has nulls.
    nodes: IntoIter<(usize, bool)>,
    buffers: IntoIter<Range<usize>>,
    /// How many buffers each field of views points to.
    viewed: IntoIter<usize>,
    version: MetadataVersion,
    body: Buffer,
    unpacker: Option<Unpacker>,
}

fn too_few() -> io::Error {
    damaged("a record batch has less than its schema says")
}

impl Parts {
    fn new(batch: arrow_ipc::RecordBatch, version: MetadataVersion, body: Buffer) -> Self {
        let nodes =
            batch.nodes().into_iter().flatten().map(|node| (node.length() as usize, node.null_count() != 0));
        let buffers = batch.buffers().into_iter().flatten().map(|buffer| {
            buffer.offset() as usize..(buffer.offset() as usize).saturating_add(buffer.length() as usize)
        });
        let viewed = batch.variadicBufferCounts().into_iter().flatten().map(|count| count as usize);
        Self {
            length: batch.length() as usize,
            nodes: Vec::from_iter(nodes).into_iter(),
            buffers: Vec::from_iter(buffers).into_iter(),
            viewed: Vec::from_iter(viewed).into_iter(),
            version,
            body,
            unpacker: batch.compression().map(|compression| Unpacker::new(compression.codec())),
        }
    }

    /// How many buffers the next field has, its validity included.
    fn buffer_count(&mut self, data_type: &DataType) -> io::Result<usize> {
        Ok(match (Layout::of(data_type), data_type) {
            (None, DataType::Union(_, mode)) => {
                1 + usize::from(*mode == UnionMode::Dense) + usize::from(self.version < MetadataVersion::V5)
            }
            (None | Some(Layout::Null), _) => 0,
            (Some(Layout::Struct | Layout::FixedList(_)), _) => 1,
            (Some(Layout::Bytes(_) | Layout::ListView(_)), _) => 3,
            (Some(Layout::Views), _) => self.viewed.next().ok_or_else(too_few)?.saturating_add(2),
            _ => 2,
        })
    }

    fn pass_over(&mut self, field: &FieldRef) -> io::Result<()> {
        self.nodes.next();
        let count = self.buffer_count(field.data_type())?;
        self.buffers.by_ref().take(count).for_each(drop);
        child_fields(field.data_type()).into_iter().try_for_each(|child| self.pass_over(child))
    }

    fn column(&mut self, field: &FieldRef, dictionaries: &Dictionaries) -> io::Result<Column> {
        let (length, has_nulls) = self.nodes.next().filter(|node| node.0 >> 60 == 0).ok_or_else(too_few)?;
        let mut column = Column::new(field, length)?;
        for index in 0..self.buffer_count(field.data_type())? {
            let range = self.buffers.next().ok_or_else(too_few)?;
            match index {
                0 if has_nulls => column.validity = Some((0, self.buffer(range)?)),
                0 => {}
                _ => column.buffers.push(self.buffer(range)?),
            }
        }
        for child in child_fields(field.data_type()) {
            column.children.push(self.column(child, dictionaries)?);
        }
        if matches!(column.layout, Layout::Dictionary(_)) {
            column.dictionary = dictionaries.get(&dictionary_id(field)).and_then(|entry| entry.1.clone());
        }
        Ok(column)
    }

    fn buffer(&mut self, range: Range<usize>) -> io::Result<Buffer> {
        let stored = self.body.part(range)?;
        match &mut self.unpacker {
            Some(unpacker) => unpacker.unpack(stored),
            None => Ok(stored),
        }
    }
}
