//! PyTorch's `random_split`, as lists of row numbers.

use tokenloom_base::{Result, ensure};

use crate::permute::TorchGenerator;

/// What `math.isclose` allows.
const TOLERANCE: f64 = 1e-9;

/// The `indices` of each part that PyTorch's `random_split` makes of a dataset with so many `rows`, given a generator
/// with this `seed`. `lengths` are shares that add up to 1, or counts that add up to `rows`.
///
/// Each part is for [`LoaderBuilder::subset`](crate::LoaderBuilder::subset). Windows that overlap put the same tokens
/// in several parts; [`Store::split`](crate::Store::split) holds out whole documents.
///
/// ```
/// # use tokenloom_data::random_split;
/// assert_eq!(random_split(10, [3, 7], 42)?, [vec![2, 6, 1], vec![8, 4, 5, 0, 9, 3, 7]]);
/// assert_eq!(random_split(10, [0.3, 0.7], 42)?, random_split(10, [3, 7], 42)?);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
pub fn random_split(
    rows: u64,
    lengths: impl IntoIterator<Item = impl Into<f64>>,
    seed: u64,
) -> Result<Vec<Vec<u64>>> {
    let limit = TorchGenerator::RANDPERM_LIMIT;
    ensure!(rows < limit, Limit, "random_split takes fewer than {limit} rows, and there are {rows}");
    let counts = counts_of(rows, &lengths.into_iter().map(Into::into).collect::<Vec<f64>>())?;
    let mut shuffled = TorchGenerator::new(seed).randperm(rows as u32).into_iter().map(u64::from);
    Ok(counts.into_iter().map(|count| shuffled.by_ref().take(count as usize).collect()).collect())
}

fn counts_of(rows: u64, lengths: &[f64]) -> Result<Vec<u64>> {
    let sum: f64 = lengths.iter().sum();
    let are_shares = (sum - 1.0).abs() <= TOLERANCE;
    let are_counts = sum == rows as f64 && lengths.iter().all(|length| length.fract() == 0.0);
    ensure!(
        (are_shares || are_counts) && lengths.iter().all(|&length| length >= 0.0),
        Settings,
        "the lengths {lengths:?} must be shares that add up to 1, or counts that add up to the {rows} rows"
    );
    let scale = if are_shares { rows as f64 } else { 1.0 };
    let mut counts: Vec<_> = lengths.iter().map(|length| (length * scale) as u64).collect();
    // Rounding down leaves a few rows, which go to the parts in turn.
    for turn in 0..rows.saturating_sub(counts.iter().sum()) as usize {
        counts[turn % lengths.len()] += 1;
    }
    Ok(counts)
}
