//! Bundles rows, sorted from long to short, so that a bundle's rows times its longest fit a budget.

use std::ops::Range;

/// Consecutive bundles of equally many rows.
struct Stretch {
    first_bundle: u64,
    first_row: u64,
    rows_each: u64,
}

#[derive(Default)]
pub(super) struct Bundles {
    stretches: Vec<Stretch>,
    pub bundles: u64,
    pub rows: u64,
    pub slots: u64,
}

impl Bundles {
    /// `descending` gives each length, from long to short, and how many rows have it.
    pub fn new(descending: impl Iterator<Item = (u64, u64)>, budget: u64) -> Self {
        let (mut all, mut bundled, mut width) = (Self::default(), 0, 0);
        for (length, count) in descending {
            all.rows += count;
            if bundled < all.rows {
                let rows_each = budget / length;
                let bundles = (all.rows - bundled).div_ceil(rows_each);
                all.stretches.push(Stretch { first_bundle: all.bundles, first_row: bundled, rows_each });
                all.bundles += bundles;
                all.slots += bundles * rows_each * length;
                (bundled, width) = (bundled + bundles * rows_each, length);
            }
        }
        all.slots -= (bundled - all.rows) * width;
        all
    }

    pub fn rows_of(&self, bundle: u64) -> Range<u64> {
        let stretch =
            &self.stretches[self.stretches.partition_point(|stretch| stretch.first_bundle <= bundle) - 1];
        let first = stretch.first_row + (bundle - stretch.first_bundle) * stretch.rows_each;
        first..self.rows.min(first + stretch.rows_each)
    }
}
