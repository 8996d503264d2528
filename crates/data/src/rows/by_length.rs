//! The documents' last pieces, those shorter than a row, sorted from long to short by counting.

use tokenloom_base::Result;

use super::Documents;

#[derive(Default)]
pub(super) struct Histogram(Vec<u32>);

impl Histogram {
    #[inline]
    pub fn add(&mut self, length: u64) {
        if self.0.len() <= length as usize {
            self.0.resize(length as usize + 1, 0);
        }
        self.0[length as usize] += 1;
    }

    /// Each length above zero that occurs, from long to short, and how often.
    pub fn descending(&self) -> impl Iterator<Item = (u64, u64)> {
        let counts = self.0.iter().enumerate().skip(1).rev();
        counts.filter(|&(_, &count)| count > 0).map(|(length, &count)| (length as u64, count.into()))
    }

    /// The number of each document that has a last piece, in the order of [`Self::descending`].
    /// Equal lengths keep their order.
    pub fn sort(&self, documents: &mut Documents, last_piece: impl Fn(u64) -> u64) -> Result<Vec<u32>> {
        let (mut next, mut total) = (vec![0_u32; self.0.len()], 0);
        for (length, count) in self.descending() {
            next[length as usize] = total;
            total += count as u32;
        }
        let (mut sorted, mut index) = (vec![0; total as usize], 0);
        documents.for_each(|span| {
            if let length @ 1.. = last_piece(span.length) as usize {
                sorted[next[length] as usize] = index;
                next[length] += 1;
            }
            index += 1;
        })?;
        Ok(sorted)
    }
}
