//! Spreads the sources of a mixture evenly over an endless sequence of positions.
//!
//! Weights become whole quotas. The sources are halved again and again, and two halves take turns as
//! a line does on a raster, so a source's count at any position is arithmetic, and is never further
//! from its share than the tree is deep.

use tokenloom_base::{Result, ensure};

/// Weights are rounded to this many parts.
const PARTS: f64 = 1e6;

pub(crate) struct Interleave {
    pub quotas: Vec<u64>,
    /// The sum of the quotas before each source, and then of all.
    sums: Vec<u64>,
}

impl Interleave {
    pub fn new(weights: &[f64]) -> Result<Self> {
        let total: f64 = weights.iter().sum();
        let (mut quotas, mut sums) = (Vec::new(), vec![0]);
        if let Some(weight) = weights.iter().find(|weight| !(weight.is_finite() && **weight > 0.0)) {
            return Err(tokenloom_base::error!(
                Settings,
                "a weight is {weight}, and each must be a number above 0"
            ));
        }
        for weight in weights {
            let quota = (weight / total * PARTS).round() as u64;
            ensure!(
                quota > 0,
                Settings,
                "the weight {weight} rounds to no share of the mixture; the least share is one in {PARTS}"
            );
            quotas.push(quota);
            sums.push(sums[sums.len() - 1] + quota);
        }
        Ok(Self { quotas, sums })
    }

    pub fn share(&self, source: usize) -> f64 {
        self.quotas[source] as f64 / self.sums[self.quotas.len()] as f64
    }

    /// The source at `position`, and how many positions before it are that source's.
    pub fn locate(&self, position: u64) -> (usize, u64) {
        self.descend(position, |_, first_takes_next| first_takes_next)
    }

    /// How many of the first `positions` are `source`'s.
    pub fn count(&self, source: usize, positions: u64) -> u64 {
        self.descend(positions, |middle, _| source < middle).1
    }

    /// Goes down the tree, into the first half wherever `goes_first` says so. It is told where the
    /// second half starts, and whether the position falls to the first.
    fn descend(&self, mut position: u64, goes_first: impl Fn(usize, bool) -> bool) -> (usize, u64) {
        let (mut from, mut to) = (0, self.quotas.len());
        while to - from > 1 {
            let middle = from.midpoint(to);
            let (part, whole) = (self.sums[middle] - self.sums[from], self.sums[to] - self.sums[from]);
            let first_has =
                |positions: u64| positions / whole * part + (positions % whole * part + whole / 2) / whole;
            let before = first_has(position);
            match goes_first(middle, first_has(position + 1) > before) {
                true => (to, position) = (middle, before),
                false => (from, position) = (middle, position - before),
            }
        }
        (from, position)
    }
}

#[cfg(test)]
mod tests {
    use super::Interleave;

    #[test]
    fn counts_follow_the_positions_and_stay_near_the_shares() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let weights: Vec<f64> = (0..rng.usize(1..9)).map(|_| rng.f64().powi(3) + 0.001).collect();
            let (mixture, mut counts) = (Interleave::new(&weights).unwrap(), vec![0; weights.len()]);
            for position in 0..2000 {
                for (source, &count) in counts.iter().enumerate() {
                    assert_eq!(mixture.count(source, position), count);
                    let share = weights[source] / weights.iter().sum::<f64>();
                    assert!((count as f64 - share * position as f64).abs() <= 1.51);
                }
                let (source, index) = mixture.locate(position);
                assert_eq!(index, counts[source]);
                counts[source] += 1;
            }
        }
    }
}
