//! Arrow, from files or from memory: only the columns that are needed, a few rows at a time.
//!
//! The Arrow library parses the metadata. The buffers are read here, since the library takes a record batch whole,
//! however large, and checks all of it on one thread. The reader only slices them, and a worker checks each value as it
//! comes to it.

mod buffer;
mod column;
mod ipc;
mod message;
mod parts;
mod record;
mod scalar;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use tokenloom_location::is_read_failure;

use self::buffer::Budget;
use self::column::Column;
pub(super) use self::ipc::{ArrowRows, KnownBatches};
pub(super) use self::message::starts_as_arrow;
pub(super) use self::record::Rows;
use super::chunk::Body;
use super::options::{MAX_RECORD_BYTES, Rules, over_the_limit};
use super::reader::{CHUNK_BYTES, Stop};

/// The rows of one record batch that have yet to go out.
#[derive(Default)]
pub(super) struct Table {
    columns: Vec<Column>,
    rows: Range<usize>,
    /// Those of the input's earlier batches.
    rows_before: u64,
    /// How many rows are likely to fill a chunk.
    rows_a_chunk: usize,
}

impl Table {
    pub fn start(&mut self, columns: Vec<Column>, rows: Range<usize>, rows_before: u64) {
        *self = Self { columns, rows, rows_before, rows_a_chunk: self.rows_a_chunk.max(16) };
    }

    /// Its number in the input, from 1.
    pub fn next_row(&self) -> u64 {
        self.rows_before.saturating_add(self.rows.start as u64).saturating_add(1)
    }

    /// About a chunk's worth of rows.
    pub fn cut(&mut self, rules: &Arc<Rules>) -> io::Result<Option<Body>> {
        if self.rows.is_empty() {
            self.columns.clear();
            return Ok(None);
        }
        loop {
            let count = self.rows_a_chunk.min(self.rows.len());
            let (row, rows) = (self.next_row(), self.rows.start..self.rows.start + count);
            let limit = if count == 1 { MAX_RECORD_BYTES + CHUNK_BYTES } else { 4 * CHUNK_BYTES };
            let mut budget = Budget::new(limit);
            let columns = self.columns.iter().map(|column| column.slice(rows.clone(), &mut budget));
            let body = match columns.collect() {
                Ok(columns) => Body::Arrow(Rows::new(columns, rows, rules)),

                Err(_) if count > 1 && budget.is_exceeded() => {
                    self.rows_a_chunk = count.div_ceil(4);
                    continue;
                }
                Err(_) if budget.is_exceeded() => Body::bad(row, over_the_limit()),
                Err(cause) => return Err(cause),
            };
            self.rows.start += count;
            self.rows_a_chunk = (count * CHUNK_BYTES / budget.spent_bytes.max(count)).max(1);
            return Ok(Some(body));
        }
    }
}

/// Those that are needed, in the batch's own memory.
pub(super) fn columns_of(batch: &RecordBatch, rules: &Rules) -> io::Result<Vec<Column>> {
    let schema = batch.schema_ref();
    let column = |index| Column::of_array(&schema.fields()[index], &batch.column(index).to_data());
    needed(schema, rules)?.into_iter().map(column).collect()
}

fn needed(schema: &Schema, rules: &Rules) -> io::Result<Vec<usize>> {
    rules.needed_columns(schema.fields().iter().map(|field| field.name().as_str())).map_err(refused)
}

/// For what is sound, and still cannot be read.
fn refused(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason.into())
}

fn damaged(cause: impl ToString) -> io::Error {
    io::Error::other(cause.to_string().lines().next().unwrap_or_default())
}

fn reason(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::Unsupported => cause.to_string(),
        _ => format!("this is not Arrow, or it is cut short or damaged ({cause})"),
    }
}

/// The end that `cause` puts to an input, at this `row`.
pub(super) fn stop(row: u64, cause: io::Error) -> Stop {
    if is_read_failure(&cause) { Stop::Unreadable(cause) } else { Stop::Broken(row, reason(&cause)) }
}
