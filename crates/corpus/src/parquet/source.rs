//! The bytes of a file, here or remote, for the Parquet library.

use std::io::BufReader;
use std::sync::Arc;

use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use crate::random_access::{RandomAccess, Section};

pub struct Source(pub Arc<RandomAccess>);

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

/// Tells `file` where the `needed` columns of these `groups` lie.
pub fn announce<'a>(
    file: &RandomAccess,
    groups: impl Iterator<Item = &'a RowGroupMetaData>,
    needed: &[usize],
) {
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
