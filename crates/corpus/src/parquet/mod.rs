//! Parquet, a few rows at a time, and only the columns that are needed.

mod lists;
mod record;
mod source;

use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::reader::RowIter;
use parquet::schema::types::{SchemaDescriptor, Type};
use serde_json::Value;
use tokenloom_base::error::catch_panic;
use tokenloom_location::is_read_failure;

use self::lists::Lists;
use self::record::{from_row, readable};
use self::source::{Source, announce};
use super::chunk::{Body, Chunk, Item, Origin};
use super::input::{Input, Opened};
use super::options::{MAX_RECORD_BYTES, Rules, over_the_limit};
use super::random_access::RandomAccess;
use super::reader::{CHUNK_BYTES, Stop};
use super::record::{BINARY_NOTE, push, text_of};

/// Rows decoded at once. Documents can be long, and the default of 1,024 would hold too many.
const DECODED_ROWS: usize = 32;
const CHUNK_ROWS: usize = 4096;

pub(super) struct ParquetRows {
    file: Arc<RandomAccess>,
    rows: Option<RowIter<'static>>,
    /// The columns of a whole record in order, each with its own reader if `rows` leaves it out.
    columns: Vec<(String, Option<Lists>)>,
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
        let whole: Arc<dyn FileReader> = Arc::new(SerializedFileReader::new(source()).map_err(damaged)?);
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
        let own_groups =
            Vec::from_iter((0..groups.len()).filter(|&group| range.contains(&start_of(&groups[group]))));
        announce(file, own_groups.iter().map(|&group| &groups[group]), &needed);
        let (mut columns, mut in_rows) = (Vec::new(), Vec::new());
        for (index, field) in needed.into_iter().map(|index| (index, &schema.get_fields()[index])) {
            let lists = rules.whole.as_ref().and_then(|_| Lists::open(&whole, index, &own_groups));
            in_rows.extend(lists.is_none().then(|| Arc::clone(field)));
            columns.push((field.name().to_owned(), lists));
        }
        let projection =
            Type::group_type_builder(schema.name()).with_fields(in_rows).build().map_err(damaged)?;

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
            columns,
            next_row: rows_before as u64 + 1,
            stored_bytes_a_row,
        }))
    }

    pub fn next(&mut self, rules: &Rules, origin: &Arc<Origin>) -> Result<Option<Chunk>, Stop> {
        let (mut texts, mut items) = (Vec::new(), Vec::new());
        while texts.len() < CHUNK_BYTES && items.len() < CHUNK_ROWS && self.rows.is_some() {
            // The Parquet library panics on some damaged files.
            let item =
                catch_panic(|| self.item(rules, &mut texts).map_err(damaged)).map_err(damaged).flatten();
            if !matches!(item, Ok(Some(_))) {
                self.rows = None;
                self.file.take_failure().map_or(Ok(()), |cause| Err(Stop::Unreadable(cause)))?;
            }
            items.extend(item.transpose().map(|item| (self.next_row, item.unwrap_or_else(Item::Bad))));
            self.next_row += 1;
        }
        let raw_bytes = (items.len() as f64 * self.stored_bytes_a_row) as u64;
        let any = !items.is_empty();
        Ok(any.then(|| Chunk::of_rows(origin, 0, Body::Cells(texts, items), raw_bytes)))
    }

    /// The next row, whose text or record is added to `texts`.
    fn item(&mut self, rules: &Rules, texts: &mut Vec<u8>) -> parquet::errors::Result<Option<Item>> {
        let Some(row) = self.rows.as_mut().and_then(Iterator::next).transpose()? else { return Ok(None) };
        let ((record, has_binary), start) = (from_row(&row, rules), texts.len());
        let item = if rules.whole.is_some() {
            self.push_record(&record, texts)?;
            Item::Json(start..texts.len())
        } else {
            match text_of(&record, rules) {
                Ok(Some(text)) => {
                    texts.extend_from_slice(text.as_bytes());
                    Item::Text(start..texts.len())
                }
                Ok(None) => Item::Filtered,
                Err(reason) => Item::Bad(reason + if has_binary { BINARY_NOTE } else { "" }),
            }
        };
        Ok(Some(if texts.len() - start > MAX_RECORD_BYTES { Item::Bad(over_the_limit()) } else { item }))
    }

    /// Appends the `record` that a row gave, with the lists in their places.
    fn push_record(&mut self, record: &Value, out: &mut Vec<u8>) -> parquet::errors::Result<()> {
        out.push(b'{');
        for (name, lists) in &mut self.columns {
            push(out, name);
            out.push(b':');
            match lists {
                Some(lists) => lists.push_next(out)?,
                None => push(out, &record[name.as_str()]),
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
        Ok(())
    }
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("this is not Parquet, or it is cut short or damaged ({cause})")
}
