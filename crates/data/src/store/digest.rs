//! Hashes of documents, and of a sequence of them. Both are stored, so neither may ever change.
//!
//! Neither depends on the width of the ids, nor on where shards end.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::ids::{Ids, Part};

const BASE: u64 = 0x9E37_79B9_7F4A_7C15;

/// The documents' hashes, read as the digits of a number in base [`BASE`], modulo 2^64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    pub value: u64,
    pub documents: u64,
}

impl Digest {
    /// The digest of these documents followed by those of `later`.
    pub fn then(self, later: Self) -> Self {
        let (mut shift, mut square, mut exponent) = (1_u64, BASE, later.documents);
        while exponent > 0 {
            shift = if exponent & 1 == 1 { shift.wrapping_mul(square) } else { shift };
            (square, exponent) = (square.wrapping_mul(square), exponent >> 1);
        }
        Self {
            value: self.value.wrapping_mul(shift).wrapping_add(later.value),
            documents: self.documents + later.documents,
        }
    }
}

#[derive(Default)]
pub(super) struct Digester {
    pub digest: Digest,
    /// The hash so far of a document that comes in several stretches.
    unfinished: Option<Box<Xxh3Default>>,
    folded: Vec<u16>,
    /// The same, of its loss marks.
    marks: Option<Box<Xxh3Default>>,
}

impl Digester {
    /// Takes the next stretch of a document. When the document `ends`, returns its key. Loss marks
    /// change the digest and not the key, so a conversation's side of a split does not depend on them.
    pub fn feed(&mut self, Part { ids, loss, ends, .. }: Part) -> Option<u32> {
        if let Some(loss) = loss {
            self.marks.get_or_insert_default().update(bytemuck::cast_slice(loss));
        }
        let bytes = match ids {
            Ids::U16(_) => ids.bytes(),
            Ids::U32(ids) => {
                self.folded.clear();
                self.folded.extend(ids.iter().map(|id| (id ^ id >> 16) as u16));
                bytemuck::cast_slice(&self.folded)
            }
        };
        let hash = if ends && self.unfinished.is_none() {
            xxh3_64(bytes)
        } else {
            self.unfinished.get_or_insert_default().update(bytes);
            self.unfinished.take_if(|_| ends)?.digest()
        };
        let marks = self.marks.take().map_or(0, |marks| marks.digest());
        self.digest = Digest {
            value: self.digest.value.wrapping_mul(BASE).wrapping_add(hash ^ marks),
            documents: self.digest.documents + 1,
        };
        Some((hash >> 32) as u32)
    }
}
