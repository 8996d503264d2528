//! Parquet, a few rows at a time, and only the columns that are needed.

mod record;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::{Row, reader::RowIter};
use parquet::schema::types::{SchemaDescriptor, Type};
use tokenloom_base::error::catch_panic;
use tokenloom_location::Reader;

use self::record::{from_row, text_as_bytes};
use super::chunk::{Body, Chunk, Item, Origin};
use super::input::{Input, Opened};
use super::options::{MAX_RECORD_BYTES, Rules};
use super::reader::CHUNK_BYTES;
use super::record::{FieldPath, missing, text_of, with_chat_advice};

/// Rows decoded at once. Documents can be long, and the default of 1,024 would hold too many.
const DECODED_ROWS: usize = 32;
const CHUNK_ROWS: usize = 4096;

pub(super) struct ParquetRows {
    rows: Option<RowIter<'static>>,
    /// The number of the next row in the file, from 1.
    next_row: u64,
    stored_bytes_a_row: f64,
}

impl ParquetRows {
    /// Opens the row groups that start within `range`, or all of them.
    pub fn open(
        input: &Input,
        opened: &mut Opened,
        range: Option<Range<u64>>,
        rules: &Rules,
    ) -> Result<Box<Self>, String> {
        let file = match input.location().filter(|_| opened.verbatim) {
            Some(location) => location.open().and_then(Reader::into_file),
            // Parquet is read from its end, so a pipe has to be copied first.
            None => tempfile::tempfile().and_then(|mut copy| {
                std::io::copy(&mut std::mem::take(opened).buffer.into_reader(), &mut copy).map(|_| copy)
            }),
        };
        let file = file.map_err(|cause| format!("it cannot be read: {cause}"))?;
        catch_panic(|| Self::of_file(file, range.unwrap_or(0..u64::MAX), rules)).map_err(damaged)?
    }

    fn of_file(file: File, range: Range<u64>, rules: &Rules) -> Result<Box<Self>, String> {
        let start_of =
            |group: &RowGroupMetaData| group.columns().first().map_or(0, |column| column.byte_range().0);
        let whole = SerializedFileReader::new(file.try_clone().map_err(damaged)?).map_err(damaged)?;
        let groups = whole.metadata().row_groups();
        let rows_before: i64 =
            groups.iter().filter(|group| start_of(group) < range.start).map(RowGroupMetaData::num_rows).sum();
        let all_rows = whole.metadata().file_metadata().num_rows();
        let in_groups: i128 = groups.iter().map(|group| i128::from(group.num_rows())).sum();
        // Only too few would lose rows in silence.
        if in_groups < all_rows.into() {
            return Err(damaged(format!(
                "it should have {all_rows} rows, and its row groups have {in_groups}"
            )));
        }
        let size = file.metadata().map_err(damaged)?.len();
        // Such a group would be in no task's range.
        if groups.iter().any(|group| group.num_rows() > 0 && start_of(group) >= size) {
            return Err(damaged("a row group starts past its end"));
        }
        let stored_bytes_a_row = size as f64 / in_groups.max(1) as f64;

        let schema = whole.metadata().file_metadata().schema_descr().root_schema_ptr();
        let schema = text_as_bytes(&schema).map_err(damaged)?;
        let names = || schema.get_fields().iter().map(|field| field.name());
        let column = |field: &FieldPath| {
            field.column(names()).ok_or_else(|| missing("column", field.first(), names()))
        };
        let mut needed = match rules.whole {
            Some(_) => (0..names().len()).collect(),
            None => vec![column(&rules.field).map_err(|reason| with_chat_advice(reason, names()))?],
        };
        for filter in &rules.filters {
            needed.push(column(&filter.field).map_err(|reason| filter.explain(&reason))?);
        }
        needed.sort_unstable();
        needed.dedup();
        let columns = needed.into_iter().map(|index| Arc::clone(&schema.get_fields()[index])).collect();
        let projection =
            Type::group_type_builder(schema.name()).with_fields(columns).build().map_err(damaged)?;

        let options = ReadOptionsBuilder::new()
            .with_parquet_schema(Arc::new(SchemaDescriptor::new(schema)))
            .with_predicate(Box::new(move |group, _| range.contains(&start_of(group))));
        let reader = SerializedFileReader::new_with_options(file, options.build()).map_err(damaged)?;
        let rows = RowIter::from_file_into(Box::new(reader)).project(Some(projection)).map_err(damaged)?;
        // This comes last, since `project` sets the batch size back.
        let rows = Some(rows.with_batch_size(DECODED_ROWS));
        Ok(Box::new(Self { rows, next_row: rows_before as u64 + 1, stored_bytes_a_row }))
    }

    pub fn next(&mut self, rules: &Rules, origin: &Arc<Origin>) -> Option<Chunk> {
        let (mut texts, mut items) = (Vec::new(), Vec::new());
        while texts.len() < CHUNK_BYTES
            && items.len() < CHUNK_ROWS
            && let Some(rows) = &mut self.rows
        {
            // The Parquet library panics on some damaged files.
            let row = catch_panic(|| rows.next().transpose().map_err(damaged)).map_err(damaged).flatten();
            if !matches!(row, Ok(Some(_))) {
                self.rows = None;
            }
            let item = row
                .transpose()
                .map(|row| row.and_then(|row| item(&row, rules, &mut texts)).unwrap_or_else(Item::Bad));
            items.extend(item.map(|item| (self.next_row, item)));
            self.next_row += 1;
        }
        let raw_bytes = (items.len() as f64 * self.stored_bytes_a_row) as u64;
        let any = !items.is_empty();
        any.then(|| Chunk {
            origin: Arc::clone(origin),
            line: 0,
            bytes: Vec::new(),
            body: Body::Cells(texts, items),
            raw_bytes,
            records_before: 0,
            line_breaks: 0,
        })
    }
}

fn item(row: &Row, rules: &Rules, texts: &mut Vec<u8>) -> Result<Item, String> {
    let (record, has_binary) = from_row(row, rules);
    if rules.whole.is_some() {
        return store(&record.to_string(), texts).map(Item::Json);
    }
    let note =
        if has_binary { "; this row has bytes that are not UTF-8, which count as an array" } else { "" };
    let Some(text) = text_of(&record, rules).map_err(|reason| reason + note)? else {
        return Ok(Item::Filtered);
    };
    store(text, texts).map(Item::Text)
}

fn store(text: &str, texts: &mut Vec<u8>) -> Result<Range<usize>, String> {
    if text.len() > MAX_RECORD_BYTES {
        return Err(format!("a record is over the limit of {} MiB", MAX_RECORD_BYTES >> 20));
    }
    texts.extend_from_slice(text.as_bytes());
    Ok(texts.len() - text.len()..texts.len())
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("this is not Parquet, or it is cut short or damaged ({cause})")
}
