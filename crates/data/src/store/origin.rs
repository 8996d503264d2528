//! Where each document was read from, and the fields of its record that were kept.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokenloom_base::Result;
use tokenloom_corpus::Corpus;

use super::Store;
use super::column::{Column, ColumnEncoder};
use super::ids::Run;
use super::shard::Shard;

/// An origin is its input's number, and below that so many bits of its line.
const LINE_BITS: u32 = 40;

/// Where a document was read from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The input, by its path below the folder that was named, or as much more as tells it from the others.
    pub file: String,
    /// The line that it starts on, or its row in Parquet, from 1.
    pub line: u64,
    /// The fields that [`keep`](super::TokenizeOptions::keep) named.
    pub fields: Map<String, Value>,
}

/// What a shard's origins are counted from.
#[derive(Clone, Default)]
pub(super) struct Inputs {
    pub names: Arc<[String]>,
    /// The lines of its input that earlier shards hold. Only a shard of one input has any.
    pub lines_before: u64,
}

/// What origins call each input: its path below the folder that was named, or where two share that, below the folder
/// that holds them all.
pub(super) fn input_names(corpus: &Corpus) -> Vec<String> {
    let inputs = corpus.inputs();
    if inputs.iter().map(|input| &input.relative_name).collect::<HashSet<_>>().len() == inputs.len() {
        return inputs.iter().map(|input| input.relative_name.clone()).collect();
    }
    let paths: Vec<_> =
        inputs.iter().map(|input| std::path::absolute(&input.name).unwrap_or_default()).collect();
    let holds_all = |folder: &&Path| paths.iter().all(|path| path.starts_with(folder));
    let folder = paths[0].ancestors().skip(1).find(holds_all).unwrap_or(Path::new(""));
    paths.iter().map(|path| path.strip_prefix(folder).unwrap_or(path).display().to_string()).collect()
}

/// The origins of consecutive documents, and any fields.
#[derive(Default)]
pub(crate) struct Origins {
    places: Vec<u64>,
    fields: Vec<u8>,
    field_ends: Vec<u64>,
}

impl Origins {
    #[inline]
    pub fn push(&mut self, input: u64, line: u64, fields: Option<&Value>) {
        self.places.push((input << LINE_BITS | line).to_le());
        if let Some(fields) = fields {
            self.fields.extend(format!("{fields}\n").bytes());
            self.field_ends.push(self.fields.len() as u64);
        }
    }
}

impl ColumnEncoder {
    /// Makes room for the large columns of `run`, if the memory is to be had.
    pub fn try_reserve(&mut self, Run { origins, loss, .. }: &Run) -> bool {
        let sizes = [
            (Column::Loss, loss.as_ref().map_or(0, |marks| marks.len().div_ceil(8))),
            (Column::Origins, size_of_val(&origins.places[..])),
            (Column::Fields, origins.fields.len()),
            (Column::FieldEnds, size_of_val(&origins.field_ends[..])),
        ];
        sizes.into_iter().all(|(column, size)| self.bytes[column as usize].try_reserve(size).is_ok())
    }

    pub fn push_origins(&mut self, Origins { places, fields, field_ends }: &Origins) {
        self.bytes[Column::Origins as usize].extend_from_slice(bytemuck::cast_slice(places));
        self.bytes[Column::Fields as usize].extend_from_slice(fields);
        let ends = field_ends.iter().flat_map(|end| (self.field_bytes + end).to_le_bytes());
        self.bytes[Column::FieldEnds as usize].extend(ends);
        self.field_bytes += fields.len() as u64;
    }
}

impl Store {
    /// Where document `number` of the whole store was read from, whatever a split keeps. Other tools' files do not
    /// record that, and neither does a store that was imported or that 0.1.0 wrote.
    pub fn origin(&self, number: u64) -> Result<Option<Origin>> {
        self.kept_of_document(number)?;
        let (shard, index) = self.shards.of_document(number);
        let Some(place) = shard.number_in(Column::Origins, index)? else { return Ok(None) };
        let damaged =
            |column: Column| shard.damaged(column.name(), format_args!("document {index} has no such entry"));
        let file =
            shard.inputs.names.get((place >> LINE_BITS) as usize).ok_or_else(|| damaged(Column::Origins))?;
        let line = (place % (1 << LINE_BITS)).saturating_add(shard.inputs.lines_before);
        let mut fields = Map::new();
        if let Some(end) = shard.number_in(Column::FieldEnds, index)? {
            let start =
                index.checked_sub(1).map_or(Ok(None), |before| shard.number_in(Column::FieldEnds, before))?;
            let parse = |bytes: &[u8]| {
                serde_json::from_slice(bytes.get(start.unwrap_or(0) as usize..end as usize)?).ok()
            };
            fields = shard.read_column(Column::Fields, parse)?.ok_or_else(|| damaged(Column::Fields))?;
        }
        Ok(Some(Origin { file: file.clone(), line, fields }))
    }
}

impl Shard {
    fn number_in(&self, column: Column, index: u64) -> Result<Option<u64>> {
        self.read_column(column, |bytes| {
            bytes.as_chunks().0.get(index as usize).map(|&own| u64::from_le_bytes(own))
        })
    }
}
