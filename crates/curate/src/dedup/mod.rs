//! Deduplication across all inputs, in bounded memory.
//!
//! A pass gives each document keys. Sorting them on disk brings copies together, and gives verdicts. Sorted
//! by document, those are read beside the documents in the next pass. A document is known by its [`Id`],
//! which grows in input order, so the first copy is the one with the least.

pub mod exact;
pub mod fuzzy;
mod minhash;
pub mod sort;

pub use exact::ParagraphDedupConfig;
pub use fuzzy::FuzzyDedupConfig;

/// A task's number, and below it the offset of a document in that task's spool.
pub type Id = u64;

/// A key is `[hash, more hash, document]`. A verdict is `[document, detail, the earlier document]`.
pub type Entry = [u64; 3];

/// The documents that the most others repeat, as (size, first document, detail), largest first.
#[derive(Default)]
pub struct Largest(pub Vec<(u64, Id, u64)>);

impl Largest {
    pub const KEPT: usize = 10;

    pub fn add(&mut self, size: u64, first: Id, detail: u64) {
        let order = |&(size, first, detail): &(u64, Id, u64)| (std::cmp::Reverse(size), first, detail);
        let place = self.0.partition_point(|other| order(other) < order(&(size, first, detail)));
        if size > 1 && place < Self::KEPT {
            self.0.insert(place, (size, first, detail));
            self.0.truncate(Self::KEPT);
        }
    }
}
