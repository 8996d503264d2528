//! A running total over documents, kept at every 32nd, for finding the document at a given total.

use super::Documents;
use crate::Result;
use crate::store::Span;

const STEP: u64 = 32;

#[derive(Default)]
pub(super) struct Tally {
    marks: Vec<u64>,
    documents: u64,
    pub total: u64,
}

impl Tally {
    /// Counts the next document as `weight` tokens or rows.
    #[inline]
    pub fn add(&mut self, weight: u64) {
        if self.documents.is_multiple_of(STEP) {
            self.marks.push(self.total);
        }
        self.documents += 1;
        self.total += weight;
    }

    /// Goes through the documents from the one that holds `place`, for as long as `visit` returns
    /// true. It gets each one that has weight, and how much of that lies before `place`.
    #[inline]
    pub fn scan_from(
        &self,
        place: u64,
        documents: &mut Documents,
        weight: impl Fn(u64) -> u64,
        mut visit: impl FnMut(Span, u64) -> bool,
    ) -> Result<()> {
        let mark = self.marks.partition_point(|&total| total <= place) - 1;
        let mut before = place - self.marks[mark];
        documents.scan(mark as u64 * STEP..self.documents, |span| {
            match before.checked_sub(weight(span.length)) {
                Some(left) => {
                    before = left;
                    true
                }
                None => visit(span, std::mem::take(&mut before)),
            }
        })
    }
}
