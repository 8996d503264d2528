//! The `.idx` file of a shard, version 1. All integers are little-endian.
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 0 | 8 | `TLOOMIDX` |
//! | 8 | 4 | version |
//! | 12 | 4 | bytes an id |
//! | 16 | 8 | documents, D |
//! | 24 | 8 | tokens |
//! | 32 | 8 (D + 1) | where each document starts, in tokens, and then the end |

use std::{fs::File, io::Read, path::Path};

use tokenloom_base::error::OnFile;
use tokenloom_base::{Result, ensure};

use super::{ids::Dtype, shard::check_size};

const MAGIC: &[u8; 8] = b"TLOOMIDX";
const VERSION: u32 = 1;
pub(super) const HEADER_BYTES: usize = 32;

pub(super) fn header(dtype: Dtype, documents: u64, tokens: u64) -> Vec<u8> {
    let width = dtype.size_bytes() as u32;
    [
        &MAGIC[..],
        &VERSION.to_le_bytes(),
        &width.to_le_bytes(),
        &documents.to_le_bytes(),
        &tokens.to_le_bytes(),
    ]
    .concat()
}

pub(super) fn file_bytes(documents: u64) -> u64 {
    documents.saturating_mul(8).saturating_add(HEADER_BYTES as u64 + 8)
}

/// Checks that the file at `path` has the size and the header that the manifest implies.
pub(super) fn check(path: &Path, dtype: Dtype, documents: u64, tokens: u64) -> Result<()> {
    check_size(path, file_bytes(documents))?;
    let mut found = [0; HEADER_BYTES];
    File::open(path).and_then(|mut file| file.read_exact(&mut found)).on("read", path)?;
    ensure!(
        found[..] == header(dtype, documents, tokens),
        Store,
        "{} does not start with the header that the manifest implies; it was altered, so copy or make it again",
        path.display()
    );
    Ok(())
}

#[inline]
pub(super) fn offset(file: &[u8], index: u64) -> u64 {
    u64::from_le_bytes(file[HEADER_BYTES..].as_chunks().0[index as usize])
}
