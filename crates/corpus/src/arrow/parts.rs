//! The metadata of one record batch, which says where each field's buffers lie in its body.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::vec::IntoIter;

use arrow_ipc::MetadataVersion;
use arrow_schema::{DataType, FieldRef, UnionMode};

use super::buffer::{Buffer, Unpacker};
use super::column::{Column, Dictionary, Layout, child_fields};
use super::damaged;

/// The dictionaries that are needed, by their ids, each with the field of its values.
pub type Dictionaries = HashMap<i64, (FieldRef, Option<Dictionary>)>;

#[expect(deprecated, reason = "nothing else tells which dictionary is a field's")]
pub fn dictionary_id(field: &FieldRef) -> i64 {
    field.dict_id().unwrap_or_default()
}

/// What a batch's metadata lists, for each field in turn and then for its children.
pub struct Parts {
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
    pub fn new(batch: arrow_ipc::RecordBatch, version: MetadataVersion, body: Buffer) -> Self {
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

    pub fn rows(&self) -> io::Result<usize> {
        match self.length >> 40 == 0 && self.nodes.as_slice().first().is_none_or(|node| node.0 == self.length)
        {
            true => Ok(self.length),
            false => Err(damaged("a record batch and its columns differ in length")),
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.unpacker.is_some()
    }

    pub fn buffers_left(&self) -> usize {
        self.buffers.len()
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

    pub fn pass_over(&mut self, field: &FieldRef) -> io::Result<()> {
        self.nodes.next();
        let count = self.buffer_count(field.data_type())?;
        self.buffers.by_ref().take(count).for_each(drop);
        child_fields(field.data_type()).into_iter().try_for_each(|child| self.pass_over(child))
    }

    pub fn column(&mut self, field: &FieldRef, dictionaries: &Dictionaries) -> io::Result<Column> {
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
