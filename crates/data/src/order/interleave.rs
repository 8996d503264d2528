//! Spreads the sources of a mixture evenly over an endless sequence of positions.
//!
//! Weights become whole quotas. The sources are halved again and again, and two halves take turns as
//! a line does on a raster, so a source's count at any position is arithmetic, and is never further
//! from its share than the tree is deep.

use tokenloom_base::{Result, ensure, error};

/// Weights are rounded to this many parts.
const PARTS: f64 = 1e6;

/// The whole quotas that `weights` stand for. A source whose weight is 0 gives no row.
pub(crate) fn quotas_of(weights: &[f64], allows_zero: bool) -> Result<Vec<u64>> {
    let total: f64 = weights.iter().sum();
    let is_fit =
        |&weight: &f64| weight.is_finite() && (weight > 0.0 || allows_zero && weight == 0.0 && total != 0.0);
    if let Some(weight) = weights.iter().find(|weight| !is_fit(weight)) {
        return Err(error!(
            Settings,
            "a weight is {weight}, and each must be a number above 0; with phases or --allow-change, some may be 0"
        ));
    }
    let quota = |&weight: &f64| {
        let quota = (weight / total * PARTS).round() as u64;
        ensure!(
            quota > 0 || weight == 0.0,
            Settings,
            "the weight {weight} rounds to no share of the mixture; the least share is one in {PARTS}"
        );
        Ok(quota)
    };
    weights.iter().map(quota).collect()
}

pub(super) struct Interleave {
    quotas: Vec<u64>,
    /// The sum of the quotas before each source, and then of all.
    sums: Vec<u64>,
}

impl Interleave {
    /// None unless they are such as [`quotas_of`] gives.
    pub fn new(quotas: &[u64]) -> Option<Self> {
        let mut sums = vec![0_u64];
        quotas.iter().for_each(|&quota| sums.push(quota.saturating_add(sums[sums.len() - 1])));
        (1..1 << 31).contains(&sums[quotas.len()]).then(|| Self { quotas: quotas.into(), sums })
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
            // No position comes down to sources that all have no quota.
            let (part, whole) =
                (self.sums[middle] - self.sums[from], (self.sums[to] - self.sums[from]).max(1));
            let first_has =
                |positions: u64| positions / whole * part + (positions % whole * part + whole / 2) / whole;
            let before = first_has(position);
            match goes_first(middle, first_has(position.saturating_add(1)) > before) {
                true => (to, position) = (middle, before),
                false => (from, position) = (middle, position - before),
            }
        }
        (from, position)
    }
}

#[cfg(test)]
mod tests {
    use super::{Interleave, quotas_of};

    #[test]
    fn counts_follow_the_positions_and_stay_near_the_shares() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let weights: Vec<f64> = (0..rng.usize(1..9)).map(|_| rng.f64().powi(3) + 0.001).collect();
            let (mixture, mut counts) =
                (Interleave::new(&quotas_of(&weights, false).unwrap()).unwrap(), vec![0; weights.len()]);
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
