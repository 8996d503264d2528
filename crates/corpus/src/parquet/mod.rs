//! Parquet, a few rows at a time, and only the columns that are needed.

mod record;

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::{Row, reader::RowIter};
use parquet::schema::types::{SchemaDescriptor, Type};
use tokenloom_base::error::catch_panic;
use tokenloom_location::is_read_failure;

use self::record::{from_row, readable};
use super::chunk::{Body, Chunk, Item, Origin};
use super::input::{Input, Opened};
use super::options::{MAX_RECORD_BYTES, Rules, over_the_limit};
use super::random_access::{RandomAccess, Section};
use super::reader::{CHUNK_BYTES, Stop};
use super::record::{BINARY_NOTE, text_of};

/// Rows decoded at once. Documents can be long, and the default of 1,024 would hold too many.
const DECODED_ROWS: usize = 32;
const CHUNK_ROWS: usize = 4096;

/// The file, as the library takes it.
struct Source(Arc<RandomAccess>);

impl Length for Source {
    fn len(&self) -> u64 {
        self.0.size_bytes
    }
}

impl ChunkReader for Source {
    type T = BufReader<Section>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        // A remote file has its blocks, and reading ahead of them could cost a request.
        let capacity = if self.0.is_remote() { 0 } else { 8 << 10 };
        Ok(BufReader::with_capacity(capacity, self.0.section(start..u64::MAX)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        Ok(self.0.read(start..start.saturating_add(length as u64))?.into())
    }
}

pub(super) struct ParquetRows {
    file: Arc<RandomAccess>,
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
    ) -> Result<Box<Self>, Stop> {
        let file = RandomAccess::open(input, opened).map_err(|cause| match is_read_failure(&cause) {
            true => Stop::Unreadable(cause),
            false => Stop::Broken(1, damaged(cause)),
        })?;
        let rows = catch_panic(|| Self::of_file(&file, range.unwrap_or(0..u64::MAX), rules)).map_err(damaged);
        rows.flatten().map_err(|reason| file.take_failure().map_or(Stop::Broken(1, reason), Stop::Unreadable))
    }

    fn of_file(file: &Arc<RandomAccess>, range: Range<u64>, rules: &Rules) -> Result<Box<Self>, String> {
        let source = || Source(Arc::clone(file));
        let start_of =
            |group: &RowGroupMetaData| group.columns().first().map_or(0, |column| column.byte_range().0);
        let whole = SerializedFileReader::new(source()).map_err(damaged)?;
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
        let size = file.size_bytes;
        // Such a group would be in no task's range.
        if groups.iter().any(|group| group.num_rows() > 0 && start_of(group) >= size) {
            return Err(damaged("a row group starts past its end"));
        }
        let stored_bytes_a_row = size as f64 / in_groups.max(1) as f64;

        let schema = whole.metadata().file_metadata().schema_descr().root_schema_ptr();
        let schema = readable(&schema).map_err(damaged)?;
        let needed = rules.needed_columns(schema.get_fields().iter().map(|field| field.name()))?;
        let own_groups = groups.iter().filter(|group| range.contains(&start_of(group)));
        announce(file, own_groups, &needed);
        let columns = needed.into_iter().map(|index| Arc::clone(&schema.get_fields()[index])).collect();
        let projection =
            Type::group_type_builder(schema.name()).with_fields(columns).build().map_err(damaged)?;

        let options = ReadOptionsBuilder::new()
            .with_parquet_schema(Arc::new(SchemaDescriptor::new(schema)))
            .with_predicate(Box::new(move |group, _| range.contains(&start_of(group))));
        let reader = SerializedFileReader::new_with_options(source(), options.build()).map_err(damaged)?;
        let rows = RowIter::from_file_into(Box::new(reader)).project(Some(projection)).map_err(damaged)?;
        // This comes last, since `project` sets the batch size back.
        let rows = Some(rows.with_batch_size(DECODED_ROWS));
        Ok(Box::new(Self {
            file: Arc::clone(file),
            rows,
            next_row: rows_before as u64 + 1,
            stored_bytes_a_row,
        }))
    }

    pub fn next(&mut self, rules: &Rules, origin: &Arc<Origin>) -> Result<Option<Chunk>, Stop> {
        let (mut texts, mut items) = (Vec::new(), Vec::new());
        while texts.len() < CHUNK_BYTES
            && items.len() < CHUNK_ROWS
            && let Some(rows) = &mut self.rows
        {
            // The Parquet library panics on some damaged files.
            let row = catch_panic(|| rows.next().transpose().map_err(damaged)).map_err(damaged).flatten();
            if !matches!(row, Ok(Some(_))) {
                self.rows = None;
                self.file.take_failure().map_or(Ok(()), |cause| Err(Stop::Unreadable(cause)))?;
            }
            let item = row
                .transpose()
                .map(|row| row.and_then(|row| item(&row, rules, &mut texts)).unwrap_or_else(Item::Bad));
            items.extend(item.map(|item| (self.next_row, item)));
            self.next_row += 1;
        }
        let raw_bytes = (items.len() as f64 * self.stored_bytes_a_row) as u64;
        let any = !items.is_empty();
        Ok(any.then(|| Chunk::of_rows(origin, 0, Body::Cells(texts, items), raw_bytes)))
    }
}

/// Tells `file` where the `needed` columns of these `groups` lie.
fn announce<'a>(file: &RandomAccess, groups: impl Iterator<Item = &'a RowGroupMetaData>, needed: &[usize]) {
    let place = |chunk: &ColumnChunkMetaData| {
        let (start, length) = chunk.byte_range();
        start..start.saturating_add(length)
    };
    let (mut places, mut most_chunks, mut most_bytes) = (Vec::new(), 0, 0);
    for group in groups {
        let is_needed = |leaf| needed.binary_search(&group.schema_descr().get_column_root_idx(leaf)).is_ok();
        let chunks = group.columns().iter().enumerate().filter(|&(leaf, _)| is_needed(leaf));
        let own = Vec::from_iter(chunks.map(|(_, chunk)| place(chunk)));
        most_chunks = most_chunks.max(own.len());
        most_bytes = most_bytes.max(group.compressed_size() as u64);
        places.extend(own);
    }
    file.will_read(places);
    file.will_interleave(most_chunks, most_bytes);
}

fn item(row: &Row, rules: &Rules, texts: &mut Vec<u8>) -> Result<Item, String> {
    let (record, has_binary) = from_row(row, rules);
    if rules.whole.is_some() {
        return store(&record.to_string(), texts).map(Item::Json);
    }
    let note = if has_binary { BINARY_NOTE } else { "" };
    let Some(text) = text_of(&record, rules).map_err(|reason| reason + note)? else {
        return Ok(Item::Filtered);
    };
    store(text, texts).map(Item::Text)
}

fn store(text: &str, texts: &mut Vec<u8>) -> Result<Range<usize>, String> {
    if text.len() > MAX_RECORD_BYTES {
        return Err(over_the_limit());
    }
    texts.extend_from_slice(text.as_bytes());
    Ok(texts.len() - text.len()..texts.len())
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("this is not Parquet, or it is cut short or damaged ({cause})")
}
