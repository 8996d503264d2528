//! One column of a record batch, laid out as the Arrow specification has it. No offset in it is trusted.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef};

use super::buffer::{Budget, Buffer, outside};
use super::{damaged, refused};

const VIEW_BYTES: usize = 16;
/// A view holds so many bytes itself, and points to any more.
const INLINE_BYTES: usize = 12;

/// How values lie in buffers. A number is the size in bytes of a value, an offset or a key.
#[derive(Clone, Copy)]
pub enum Layout {
    Null,
    Bits,
    Fixed(usize),
    Bytes(usize),
    Views,
    List(usize),
    ListView(usize),
    /// With this many items in each.
    FixedList(usize),
    Struct,
    Dictionary(usize),
}

impl Layout {
    /// Nothing, for the types that are not read.
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bits,
            DataType::FixedSizeBinary(width) => Self::Fixed(usize::try_from(*width).ok()?),
            DataType::Utf8 | DataType::Binary => Self::Bytes(4),
            DataType::LargeUtf8 | DataType::LargeBinary => Self::Bytes(8),
            DataType::Utf8View | DataType::BinaryView => Self::Views,
            DataType::List(_) | DataType::Map(..) => Self::List(4),
            DataType::LargeList(_) => Self::List(8),
            DataType::ListView(_) => Self::ListView(4),
            DataType::LargeListView(_) => Self::ListView(8),
            DataType::FixedSizeList(_, items) => Self::FixedList(usize::try_from(*items).ok()?),
            DataType::Struct(_) => Self::Struct,
            DataType::Dictionary(key, _) => Self::Dictionary(key.primitive_width()?),
            other => Self::Fixed(other.primitive_width()?),
        })
    }
}

/// The fields that a type is made of. A dictionary's values are apart from it, and not among them.
pub fn child_fields(data_type: &DataType) -> Vec<&FieldRef> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => vec![item],
        DataType::Struct(fields) => fields.iter().collect(),
        DataType::Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        DataType::RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// The field of a dictionary's values, if `field` has one.
pub fn value_field(field: &FieldRef) -> Option<FieldRef> {
    let DataType::Dictionary(_, values) = field.data_type() else { return None };
    Some(Arc::new((**field).clone().with_data_type((**values).clone())))
}

/// A dictionary's values, in the parts that they came in, each with the key of its first.
pub type Dictionary = Arc<Vec<(usize, Column)>>;

#[derive(Clone)]
pub struct Column {
    pub field: FieldRef,
    pub layout: Layout,
    /// Each string is a value written in JSON.
    pub is_json: bool,
    pub length: usize,
    /// A bit for each value that is not null, from this bit on.
    pub validity: Option<(usize, Buffer)>,
    /// The bit at which booleans start.
    pub first_bit: usize,
    pub buffers: Vec<Buffer>,
    pub children: Vec<Column>,
    pub dictionary: Option<Dictionary>,
}

/// A little-endian number of up to eight bytes. A negative one comes out too large to be an offset.
#[inline]
pub fn unsigned(bytes: &[u8]) -> usize {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]) as usize,
        _ => bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)),
    }
}

fn scaled(range: &Range<usize>, width: usize) -> Range<usize> {
    range.start.saturating_mul(width)..range.end.saturating_mul(width)
}

#[inline]
fn bit(buffer: &Buffer, index: usize) -> io::Result<bool> {
    Ok(buffer.item(index / 8, 1)?[0] >> (index % 8) & 1 == 1)
}

impl Column {
    /// With no buffers yet.
    pub fn new(field: &FieldRef, length: usize) -> io::Result<Self> {
        let layout = Layout::of(field.data_type()).ok_or_else(|| {
            let (name, data_type) = (field.name(), field.data_type().to_string());
            let kind = data_type.split('(').next().unwrap_or_default();
            refused(format!(
                "`{name}` has the Arrow type {kind}, which is not read; cast it, or leave it out"
            ))
        })?;
        let is_json = field.extension_type_name() == Some("arrow.json");
        let (validity, first_bit, buffers, children, dictionary) = Default::default();
        let field = Arc::clone(field);
        Ok(Self { field, layout, is_json, length, validity, first_bit, buffers, children, dictionary })
    }

    /// Of a typed array's data, in which only bits start at an offset.
    pub fn of_array(field: &FieldRef, data: &ArrayData) -> io::Result<Self> {
        let held = |bytes: &arrow_buffer::Buffer| Buffer::Held(0, bytes.clone());
        let children = child_fields(field.data_type()).into_iter().zip(data.child_data());
        let values = value_field(field).map(|values| Self::of_array(&values, &data.child_data()[0]));
        Ok(Self {
            validity: data.nulls().map(|nulls| (nulls.offset(), held(nulls.buffer()))),
            first_bit: data.offset(),
            buffers: data.buffers().iter().map(held).collect(),
            children: children.map(|(field, data)| Self::of_array(field, data)).collect::<io::Result<_>>()?,
            dictionary: values.transpose()?.map(|values| Arc::new(vec![(0, values)])),
            ..Self::new(field, data.len())?
        })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> io::Result<bool> {
        match &self.validity {
            _ if row >= self.length => Err(outside()),
            Some((first, bits)) => bit(bits, first + row).map(|is_valid| !is_valid),
            None => Ok(matches!(self.layout, Layout::Null)),
        }
    }

    /// The column and the row that hold the value of `row`, through any dictionary, unless it is null.
    #[inline]
    pub fn value(&self, mut row: usize) -> io::Result<Option<(&Self, usize)>> {
        let mut column = self;
        while !column.is_null(row)? {
            let Layout::Dictionary(width) = column.layout else { return Ok(Some((column, row))) };
            let key = unsigned(column.buffers[0].item(row, width)?);
            let parts = column.dictionary.as_deref().ok_or_else(|| damaged("a dictionary is missing"))?;
            let (first, part) =
                parts[..parts.partition_point(|part| part.0 <= key)].last().ok_or_else(outside)?;
            (column, row) = (part, key - first);
        }
        Ok(None)
    }

    pub fn boolean(&self, row: usize) -> io::Result<bool> {
        bit(&self.buffers[0], self.first_bit + row)
    }

    /// Where the bytes of a string lie, or the items of a list.
    #[inline]
    pub fn span(&self, row: usize) -> io::Result<Range<usize>> {
        let number = |buffer: usize, row, width| self.buffers[buffer].item(row, width).map(unsigned);
        let span = match self.layout {
            Layout::Bytes(width) | Layout::List(width) => number(0, row, width)?..number(0, row + 1, width)?,
            Layout::ListView(width) => {
                let start = number(0, row, width)?;
                start..start.saturating_add(number(1, row, width)?)
            }
            Layout::FixedList(items) => scaled(&(row..row + 1), items),
            _ => return Err(outside()),
        };
        if span.start <= span.end { Ok(span) } else { Err(outside()) }
    }

    /// The bytes of a string or a binary value, if it is one.
    #[inline]
    pub fn bytes(&self, row: usize) -> io::Result<Option<&[u8]>> {
        Ok(Some(match self.layout {
            Layout::Bytes(_) => self.buffers[1].get(self.span(row)?)?,
            Layout::Views => {
                let view = self.buffers[0].item(row, VIEW_BYTES)?;
                match pointed_to(view) {
                    Some((index, range)) => self.buffers.get(index).ok_or_else(outside)?.get(range)?,
                    None => &view[4..4 + unsigned(&view[..4])],
                }
            }
            Layout::Fixed(width) if matches!(self.field.data_type(), DataType::FixedSizeBinary(_)) => {
                self.buffers[0].item(row, width)?
            }
            _ => return Ok(None),
        }))
    }

    /// The column with all that `rows` need in memory. They keep their numbers.
    pub fn slice(&self, rows: Range<usize>, budget: &mut Budget) -> io::Result<Self> {
        if rows.start > rows.end || rows.end > self.length {
            return Err(outside());
        }
        let (field, dictionary) = (Arc::clone(&self.field), self.dictionary.clone());
        let (validity, buffers, children) = Default::default();
        let mut part = Self { field, length: rows.end, validity, buffers, children, dictionary, ..*self };
        if rows.is_empty() {
            return Ok(Self { length: 0, ..part });
        }
        // Each value costs something, also where it takes no bytes.
        budget.spend(rows.len())?;
        let bits = |first: usize| (first + rows.start) / 8..(first + rows.end).div_ceil(8);
        if let Some((first, validity)) = &self.validity {
            part.validity = Some((*first, validity.slice(bits(*first), budget)?));
        }
        let (range, count) = match self.layout {
            Layout::Null | Layout::FixedList(_) | Layout::Struct => (0..0, 0),
            Layout::Bits => (bits(self.first_bit), 1),
            Layout::Fixed(width) | Layout::Dictionary(width) => (scaled(&rows, width), 1),
            Layout::Bytes(width) | Layout::List(width) => (scaled(&(rows.start..rows.end + 1), width), 1),
            Layout::Views => (scaled(&rows, VIEW_BYTES), 1),
            Layout::ListView(width) => (scaled(&rows, width), 2),
        };
        for buffer in &self.buffers[..count] {
            part.buffers.push(buffer.slice(range.clone(), budget)?);
        }
        let below = match self.layout {
            Layout::Bytes(_) | Layout::List(_) | Layout::FixedList(_) => {
                part.span(rows.start)?.start..part.span(rows.end - 1)?.end
            }
            Layout::ListView(_) => part.all_spans(rows.clone())?,
            _ => rows.clone(),
        };
        match self.layout {
            Layout::Bytes(_) => part.buffers.push(self.buffers[1].slice(below.clone(), budget)?),
            Layout::Views => part.buffers = self.viewed(&part, rows, budget)?,
            Layout::Dictionary(_) => {
                let size =
                    |row| Some(part.value(row).ok()??).and_then(|(values, key)| values.bytes(key).ok()?);
                budget.spend(rows.filter_map(size).map(<[u8]>::len).sum())?;
            }
            _ => {}
        }
        for child in &self.children {
            part.children.push(child.slice(below.clone(), budget)?);
        }
        Ok(part)
    }

    /// The least stretch that holds the lists of `rows`, which may lie in any order.
    fn all_spans(&self, rows: Range<usize>) -> io::Result<Range<usize>> {
        let mut all: Option<Range<usize>> = None;
        for row in rows {
            if let span = self.span(row)?
                && !span.is_empty()
                && !self.is_null(row)?
            {
                all = Some(all.map_or(span.clone(), |all| all.start.min(span.start)..all.end.max(span.end)));
            }
        }
        Ok(all.unwrap_or_default())
    }

    /// The buffers for the views that `part` has of `rows`. Views may point anywhere, so each run of adjoining strings
    /// becomes a buffer, and they are made to point to that.
    fn viewed(&self, part: &Self, rows: Range<usize>, budget: &mut Budget) -> io::Result<Vec<Buffer>> {
        let place = scaled(&rows, VIEW_BYTES);
        let (mut views, mut runs) =
            (part.buffers[0].get(place.clone())?.to_vec(), Vec::<(_, Range<_>)>::new());
        for (row, view) in rows.zip(views.as_chunks_mut::<VIEW_BYTES>().0) {
            if let Some((index, range)) = pointed_to(view)
                && !part.is_null(row)?
            {
                match runs.last_mut().filter(|run| (run.0, run.1.end) == (index, range.start)) {
                    Some(run) => run.1.end = range.end,
                    None => runs.push((index, range)),
                }
                view[8..12].copy_from_slice(&(runs.len() as u32 - 1).to_le_bytes());
            }
        }
        let mut buffers = vec![Buffer::Held(place.start, arrow_buffer::Buffer::from_vec(views))];
        for (index, range) in runs {
            buffers.push(self.buffers.get(index).ok_or_else(outside)?.slice(range, budget)?);
        }
        Ok(buffers)
    }
}

/// Which of a column's buffers has the bytes of a view, and where, unless the view has them itself.
#[inline]
fn pointed_to(view: &[u8]) -> Option<(usize, Range<usize>)> {
    let [length, index, start] = [0, 8, 12].map(|at| unsigned(&view[at..at + 4]));
    (length > INLINE_BYTES).then_some((index + 1, start..start + length))
}
