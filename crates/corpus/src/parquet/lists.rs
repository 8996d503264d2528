//! Lists of integers or booleans, such as `input_ids` and a loss mask, straight from their pages to JSON. The library's
//! rows would make a value of each item.

use std::sync::Arc;

use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::FileReader;
use parquet::schema::types::{SchemaDescriptor, Type};
use serde::Serialize;

use crate::record::push;

pub struct Lists {
    file: Arc<dyn FileReader>,
    leaf: usize,
    groups: std::vec::IntoIter<usize>,
    /// The current row group's, and how many rows it has left.
    reader: Option<(ColumnReader, i64)>,
    is_unsigned: bool,
    /// The definition levels of a list with no items, and of an item that is not null.
    levels: (i16, i16),
}

/// The item of `column`, if it is such a list as every writer of today lays it out.
fn item_of(column: &Type) -> Option<&Type> {
    use ConvertedType::*;
    fn only_child(group: &Type) -> Option<&Type> {
        group
            .is_group()
            .then(|| group.get_fields())
            .filter(|fields| fields.len() == 1)
            .map(|fields| &*fields[0])
    }
    let is_repeated = |field: &Type| field.get_basic_info().repetition() == Repetition::REPEATED;
    let list = only_child(column).filter(|list| list.name() == "list" && is_repeated(list))?;
    let item = only_child(list).filter(|item| item.is_primitive() && !is_repeated(item))?;
    let is_list = column.get_basic_info().converted_type() == LIST && !is_repeated(column);
    let is_plain = matches!(
        item.get_basic_info().converted_type(),
        NONE | INT_8 | INT_16 | INT_32 | INT_64 | UINT_8 | UINT_16 | UINT_32 | UINT_64
    );
    let is_whole = matches!(item.get_physical_type(), Physical::BOOLEAN | Physical::INT32 | Physical::INT64);
    (is_list && is_plain && is_whole).then_some(item)
}

impl Lists {
    /// Of the top-level `column` in these row `groups`, if it is such a list.
    pub fn open(file: &Arc<dyn FileReader>, column: usize, groups: &[usize]) -> Option<Self> {
        let schema: &SchemaDescriptor = file.metadata().file_metadata().schema_descr();
        let list = &schema.root_schema().get_fields()[column];
        let item_type = item_of(list)?.get_basic_info().converted_type();
        let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column)?;
        Some(Self {
            file: Arc::clone(file),
            leaf,
            groups: Vec::from(groups).into_iter(),
            reader: None,
            is_unsigned: matches!(item_type, ConvertedType::UINT_32 | ConvertedType::UINT_64),
            levels: (list.is_optional().into(), schema.column(leaf).max_def_level()),
        })
    }

    /// Appends the next row's list.
    pub fn push_next(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let reader = loop {
            if let Some((reader, rows_left @ 1..)) = &mut self.reader {
                *rows_left -= 1;
                break reader;
            }
            let group = self.file.get_row_group(self.groups.next().ok_or_else(too_few)?)?;
            self.reader = Some((group.get_column_reader(self.leaf)?, group.metadata().num_rows()));
        };
        match (reader, self.is_unsigned) {
            (ColumnReader::BoolColumnReader(reader), _) => push_list(out, reader, self.levels, |item| item),
            (ColumnReader::Int32ColumnReader(reader), false) => {
                push_list(out, reader, self.levels, |item| item)
            }
            (ColumnReader::Int64ColumnReader(reader), false) => {
                push_list(out, reader, self.levels, |item| item)
            }
            (ColumnReader::Int32ColumnReader(reader), true) => {
                push_list(out, reader, self.levels, i32::cast_unsigned)
            }
            (ColumnReader::Int64ColumnReader(reader), true) => {
                push_list(out, reader, self.levels, i64::cast_unsigned)
            }
            _ => Err(ParquetError::General("a column has another type than its schema says".into())),
        }
    }
}

fn too_few() -> ParquetError {
    ParquetError::General("a column has too few values".into())
}

fn push_list<T: DataType, Item: Serialize>(
    out: &mut Vec<u8>,
    reader: &mut ColumnReaderImpl<T>,
    (empty, defined): (i16, i16),
    item: impl Fn(T::T) -> Item,
) -> Result<()> {
    let (mut levels, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    reader.read_records(1, Some(&mut levels), Some(&mut repetitions), &mut values)?;
    match levels[..] {
        [] => return Err(too_few()),
        [level] if level <= empty => out.extend_from_slice(if level == empty { b"[]" } else { b"null" }),
        _ => {
            let (mut values, mut separator) = (values.into_iter(), b'[');
            for level in levels {
                out.push(std::mem::replace(&mut separator, b','));
                push(out, &(level == defined).then(|| values.next().map(&item)).flatten());
            }
            out.push(b']');
        }
    }
    Ok(())
}
