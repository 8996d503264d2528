//! A running total over documents, kept at every few, for finding the document at a given total.

use tokenloom_base::Result;

use super::Documents;
use crate::store::Span;

/// Marks stand at every document up to this many, and then further apart, up to [`MAX_STEP`].
const DENSE_MARKS: u64 = 1 << 18;
const MAX_STEP: u64 = 32;

pub(super) struct PrefixSums {
    marks: Vec<u64>,
    /// A power of two.
    step: u64,
    documents: u64,
    pub total: u64,
}

impl PrefixSums {
    pub fn for_documents(count: u64) -> Self {
        let step = count.div_ceil(DENSE_MARKS).next_power_of_two().min(MAX_STEP);
        Self { marks: Vec::new(), step, documents: 0, total: 0 }
    }

    /// Counts the next document as `weight` tokens or rows.
    #[inline]
    pub fn add(&mut self, weight: u64) {
        if self.documents & (self.step - 1) == 0 {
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
        documents.scan(mark as u64 * self.step..self.documents, |span| {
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
