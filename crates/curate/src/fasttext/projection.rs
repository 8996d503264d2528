//! The one pass over a plain input matrix, which checks its weights and, for a model with few labels, projects its rows.
//!
//! A model is linear up to its loss, so a row can go through the output matrix once and for all. DCLM's 400 bytes a row
//! then become 8, which mostly stay in the cache. That changes the order of the sums, and so is for short texts only.

use tokenloom_base::job::concurrently;
use tokenloom_base::machine::available_workers;

use super::file::{Parsed, check_weights, floats};
use super::{LINE_BYTES, prefetch};

/// What a thread takes at once.
const PART_BYTES: usize = 16 << 20;
/// The processor's own prefetching stops at the end of each page.
const AHEAD_BYTES: usize = 4096;
const LANES: usize = 8;

/// Checks each row of `weights`, and returns its product with each of `outputs`.
pub fn project(weights: &[u8], dim: usize, outputs: &[Vec<f32>]) -> Parsed<Vec<f32>> {
    let row_bytes = dim * 4;
    let parts: Vec<_> = weights.chunks(PART_BYTES / row_bytes * row_bytes).collect();
    Ok(concurrently(&parts, available_workers(), |part| project_part(part, row_bytes, outputs))?.concat())
}

fn project_part(part: &[u8], row_bytes: usize, outputs: &[Vec<f32>]) -> Parsed<Vec<f32>> {
    let mut products = Vec::with_capacity(part.len() / row_bytes * outputs.len());
    for (at, row) in (0..).step_by(row_bytes).zip(part.chunks_exact(row_bytes)) {
        let later = part.get(at + AHEAD_BYTES..at + AHEAD_BYTES + row_bytes).unwrap_or_default();
        later.iter().step_by(LINE_BYTES).for_each(prefetch);
        check_weights(row)?;
        for output in outputs {
            products.push(dot(row, output));
        }
    }
    Ok(products)
}

#[inline(always)]
fn dot(row: &[u8], output: &[f32]) -> f32 {
    let ((blocks, rest), (factors, more)) = (row.as_chunks::<{ LANES * 4 }>(), output.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (block, factors) in blocks.iter().zip(factors) {
        let weights = block.as_chunks().0;
        sums = std::array::from_fn(|lane| sums[lane] + f32::from_le_bytes(weights[lane]) * factors[lane]);
    }
    sums.into_iter().chain(floats(rest).zip(more).map(|(weight, factor)| weight * factor)).sum()
}

/// The mean of the projections of `rows`, for each of the `labels`.
pub fn mean(projected: &[f32], labels: usize, rows: &[u32]) -> Vec<f32> {
    let mean_of = |label: usize| {
        let sum: f64 = rows.iter().map(|&row| f64::from(projected[row as usize * labels + label])).sum();
        (sum / rows.len() as f64) as f32
    };
    (0..labels).map(mean_of).collect()
}
