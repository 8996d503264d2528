//! Best-fit decreasing, worked on the histogram of lengths and not on single pieces.
//!
//! Rows that hold the same lengths behave alike, so they are filled as one class. The work and the
//! memory then depend on the row length, and hardly on how many documents there are.

use std::collections::BTreeMap;
use std::ops::Range;

use super::by_length::Histogram;
use crate::permute::draw_below;

/// Consecutive rows that each took `per_row` consecutive pieces of the sorted list.
struct Filling {
    /// What these rows took before.
    earlier: Option<usize>,
    first_row: u64,
    first_piece: u64,
    per_row: u64,
}

/// Consecutive rows with the same history.
struct Class {
    rows: Range<u64>,
    latest: Option<usize>,
}

pub(super) struct BestFit {
    fillings: Vec<Filling>,
    classes: Vec<Class>,
    pub rows: u64,
}

impl BestFit {
    pub fn new(histogram: &Histogram, row_length: u64) -> Self {
        let mut by_room: BTreeMap<u64, Vec<Class>> = BTreeMap::new();
        let (mut fillings, mut rows, mut first_piece) = (Vec::new(), 0, 0);
        for (length, mut left) in histogram.descending() {
            while left > 0 {
                let tightest = by_room
                    .range_mut(length..)
                    .next()
                    .and_then(|(&room, classes)| Some((room, classes.pop()?)));
                let (room, class) = tightest.unwrap_or_else(|| {
                    let first = rows;
                    rows += left.div_ceil(row_length / length);
                    (row_length, Class { rows: first..rows, latest: None })
                });
                // A row that takes one piece is then the tightest for the next, until it is full.
                let per_row = (room / length).min(left);
                let (first_row, filled) =
                    (class.rows.start, (left / per_row).min(class.rows.end - class.rows.start));
                fillings.push(Filling { earlier: class.latest, first_row, first_piece, per_row });
                let latest = Some(fillings.len() - 1);
                by_room
                    .entry(room - per_row * length)
                    .or_default()
                    .push(Class { rows: first_row..first_row + filled, latest });
                if first_row + filled < class.rows.end {
                    by_room
                        .entry(room)
                        .or_default()
                        .push(Class { rows: first_row + filled..class.rows.end, ..class });
                } else if by_room.get(&room).is_some_and(Vec::is_empty) {
                    by_room.remove(&room);
                }
                (left, first_piece) = (left - filled * per_row, first_piece + filled * per_row);
            }
        }
        let mut classes: Vec<Class> = by_room.into_values().flatten().collect();
        classes.sort_unstable_by_key(|class| class.rows.start);
        Self { fillings, classes, rows }
    }

    /// The places in the sorted list of the pieces in `row`, last first.
    pub fn pieces(&self, row: u64) -> impl Iterator<Item = usize> {
        let class = &self.classes[self.classes.partition_point(|class| class.rows.end <= row)];
        let history = std::iter::successors(class.latest, |&index| self.fillings[index].earlier);
        history.map(|index| &self.fillings[index]).flat_map(move |filling| {
            let first = filling.first_piece + (row - filling.first_row) * filling.per_row;
            (first as usize..(first + filling.per_row) as usize).rev()
        })
    }

    /// Swaps pieces between rows wherever both still fit. Shuffling alone gives new neighbours only
    /// to pieces whose lengths tie, since the packing is a function of the lengths.
    pub fn stir(&self, sorted: &mut [u32], histogram: &Histogram, row_length: u64, key: u64) {
        const REACHES: [u64; 4] = [u64::MAX, 64, 8, 2];
        let mut lengths: Vec<u64> =
            histogram.descending().flat_map(|(length, count)| (0..count).map(move |_| length)).collect();
        let (mut row_of, mut room) = (vec![0; sorted.len()], vec![row_length; self.rows as usize]);
        for (row, room) in room.iter_mut().enumerate() {
            for place in self.pieces(row as u64) {
                row_of[place] = row;
                *room -= lengths[place];
            }
        }
        let tries = REACHES.into_iter().flat_map(|reach| (0..row_of.len()).map(move |place| (reach, place)));
        for (draw, (reach, a)) in (0..).zip(tries) {
            let b = a + draw_below(key, draw, reach.min((row_of.len() - a) as u64)) as usize;
            let (free_a, free_b) = (room[row_of[a]] + lengths[a], room[row_of[b]] + lengths[b]);
            if row_of[a] != row_of[b] && lengths[b] <= free_a && lengths[a] <= free_b {
                (room[row_of[a]], room[row_of[b]]) = (free_a - lengths[b], free_b - lengths[a]);
                sorted.swap(a, b);
                lengths.swap(a, b);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_as_full_as_plain_best_fit_decreasing_makes_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let row_length = rng.u64(2..60);
            let longest = rng.u64(1..row_length);
            let mut lengths: Vec<u64> = (0..rng.usize(..150)).map(|_| rng.u64(1..=longest)).collect();
            lengths.sort_unstable_by(|a, b| b.cmp(a));
            let (mut histogram, mut plain) = (Histogram::default(), Vec::new());
            for &length in &lengths {
                histogram.add(length);
                match plain.iter_mut().filter(|used| **used + length <= row_length).max() {
                    Some(used) => *used += length,
                    None => plain.push(length),
                }
            }
            let fit = BestFit::new(&histogram, row_length);
            let mut used: Vec<u64> =
                (0..fit.rows).map(|row| fit.pieces(row).map(|place| lengths[place]).sum()).collect();
            let mut places: Vec<usize> = (0..fit.rows).flat_map(|row| fit.pieces(row)).collect();
            used.sort_unstable();
            plain.sort_unstable();
            places.sort_unstable();
            assert_eq!(used, plain);
            assert!(places.into_iter().eq(0..lengths.len()));
        }
    }
}
