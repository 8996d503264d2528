//! A matrix of weights: plain floats, or product-quantized as in a `.ftz` file.

use std::ops::Range;

use super::file::{Cursor, Parsed, check_weights, floats, require, within};
use super::{LINE_BYTES, prefetch};

const CENTROIDS: usize = 256;
/// A quantized matrix whose floats take no more than this is quicker to use as those.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// How many rows are on their way from memory while one is added.
const ROWS_AHEAD: usize = 16;

pub struct Matrix {
    pub rows: usize,
    pub dim: usize,
    weights: Weights,
}

enum Weights {
    /// Where they lie in the file.
    Plain(Range<usize>),
    Quantized(Quantized),
    Expanded(Vec<u8>),
}

/// A row is cut into parts, and has for each the number of a centroid. Its length may be quantized apart.
struct Quantized {
    codes: Range<usize>,
    quantizer: Quantizer,
    norms: Option<(Range<usize>, Quantizer)>,
}

struct Quantizer {
    parts: usize,
    /// Of each part but the last, which has what is left.
    part_dim: usize,
    centroids: Vec<f32>,
}

impl Quantizer {
    fn read(cursor: &mut Cursor, dim: usize) -> Parsed<Self> {
        let [its_dim, parts, part_dim, last_dim] = cursor.i32s()?;
        let part_dim = within("the size of a quantizer's parts", part_dim, 1..=usize::MAX)?;
        let count = dim.div_ceil(part_dim);
        let expected = [dim, count, dim - (count - 1) * part_dim].map(|number| number as i32);
        require([its_dim, parts, last_dim] == expected, || {
            "it is damaged, since a quantizer does not fit its matrix".into()
        })?;
        let bytes = &cursor.bytes[cursor.take(CENTROIDS, dim * 4)?];
        check_weights(bytes)?;
        let centroids = floats(bytes).collect();
        Ok(Self { parts: count, part_dim: part_dim.min(dim), centroids })
    }

    #[inline(always)]
    fn add(&self, codes: &[u8], scale: f32, sum: &mut [f32]) {
        let add_parts = |part_dim: usize, sum: &mut [f32]| {
            let tables = self.centroids.chunks(CENTROIDS * part_dim);
            for ((part, table), &code) in sum.chunks_mut(part_dim).zip(tables).zip(codes) {
                let centroid = &table[usize::from(code) * part.len()..];
                part.iter_mut().zip(centroid).for_each(|(value, weight)| *value += scale * weight);
            }
        };
        // fastText's default has a loop of its own, with no bounds to check.
        if self.part_dim != 2 || sum.len() % 2 == 1 {
            return add_parts(self.part_dim, sum);
        }
        let tables = self.centroids.as_chunks::<2>().0.as_chunks::<CENTROIDS>().0;
        for ((part, table), &code) in sum.as_chunks_mut::<2>().0.iter_mut().zip(tables).zip(codes) {
            let centroid = table[usize::from(code)];
            *part = [part[0] + scale * centroid[0], part[1] + scale * centroid[1]];
        }
    }
}

impl Quantized {
    #[inline(always)]
    fn norm(&self, file: &[u8], row: usize) -> f32 {
        self.norms
            .as_ref()
            .map_or(1.0, |(codes, norms)| norms.centroids[usize::from(file[codes.start + row])])
    }
}

impl Matrix {
    pub fn read(cursor: &mut Cursor, is_quantized: bool, rows: usize, dim: usize) -> Parsed<Self> {
        let has_norms = is_quantized && cursor.flag()?;
        let found = [cursor.i64()?, cursor.i64()?];
        require(found == [rows as i64, dim as i64], || {
            format!(
                "it is damaged, since a matrix is {} by {}, and should be {rows} by {dim}",
                found[0], found[1]
            )
        })?;
        if !is_quantized {
            return Ok(Self { rows, dim, weights: Weights::Plain(cursor.take(rows, dim * 4)?) });
        }
        let [count] = cursor.i32s()?;
        let codes = cursor.take(within("the number of codes", count, 0..=usize::MAX)?, 1)?;
        let quantizer = Quantizer::read(cursor, dim)?;
        within("the number of codes", count, rows * quantizer.parts..=rows * quantizer.parts)?;
        let norms = if has_norms { Some((cursor.take(rows, 1)?, Quantizer::read(cursor, 1)?)) } else { None };
        Ok(Self { rows, dim, weights: Weights::Quantized(Quantized { codes, quantizer, norms }) })
    }

    /// Its weights, which are yet to be checked, unless it is quantized.
    pub fn plain<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let Weights::Plain(range) = &self.weights else { return None };
        Some(&file[range.clone()])
    }

    pub fn expanded_if_small(self, file: &[u8]) -> Self {
        if !matches!(self.weights, Weights::Quantized(_)) || self.rows * self.dim * 4 > MAX_EXPANDED_BYTES {
            return self;
        }
        let mut bytes = Vec::with_capacity(self.rows * self.dim * 4);
        for row in 0..self.rows {
            let (weights, norm) = self.row(file, row);
            bytes.extend(weights.iter().flat_map(|weight| (norm * weight).to_le_bytes()));
        }
        Self { weights: Weights::Expanded(bytes), ..self }
    }

    /// One row, and the factor that it has yet to be scaled by.
    pub fn row(&self, file: &[u8], row: usize) -> (Vec<f32>, f32) {
        let mut weights = vec![0.0; self.dim];
        let Weights::Quantized(matrix) = &self.weights else {
            self.add_rows(file, &[row as u32], &mut weights);
            return (weights, 1.0);
        };
        let parts = matrix.quantizer.parts;
        matrix.quantizer.add(&file[matrix.codes.start + row * parts..][..parts], 1.0, &mut weights);
        (weights, matrix.norm(file, row))
    }

    /// Adds `rows` to `sum`, one after the other.
    pub fn add_rows(&self, file: &[u8], rows: &[u32], sum: &mut [f32]) {
        match &self.weights {
            Weights::Plain(range) => add_floats(&file[range.clone()], rows, sum),
            Weights::Expanded(bytes) => add_floats(bytes, rows, sum),
            Weights::Quantized(matrix) => {
                for_each_row(&file[matrix.codes.clone()], matrix.quantizer.parts, rows, |row, codes| {
                    matrix.quantizer.add(codes, matrix.norm(file, row), sum);
                });
            }
        }
    }
}

fn add_floats(matrix: &[u8], rows: &[u32], sum: &mut [f32]) {
    for_each_row(matrix, sum.len() * 4, rows, |_, weights| {
        sum.iter_mut().zip(floats(weights)).for_each(|(value, weight)| *value += weight);
    });
}

/// Finding a row's page takes longer than reading it. The processor can look for several at once, if it is asked in one go.
#[inline(always)]
fn for_each_row(matrix: &[u8], row_bytes: usize, rows: &[u32], mut visit: impl FnMut(usize, &[u8])) {
    let bytes_of = |row: u32| &matrix[row as usize * row_bytes..][..row_bytes];
    for (at, &row) in rows.iter().enumerate() {
        if at % ROWS_AHEAD == 0 {
            let later = rows[at..].iter().skip(ROWS_AHEAD).take(ROWS_AHEAD);
            later.for_each(|&row| prefetch(&matrix[(row as usize + 1) * row_bytes - 1]));
        }
        if let Some(&next) = rows.get(at + ROWS_AHEAD / 2) {
            bytes_of(next).iter().step_by(LINE_BYTES).for_each(prefetch);
        }
        visit(row as usize, bytes_of(row));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a huge model stays quantized, and the tests beside fastText itself have small ones.
    #[test]
    fn quantized_rows_add_up_as_their_floats_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for (dim, part_dim) in [(8_usize, 2), (7, 2), (10, 4), (3, 1)] {
            let (rows, parts) = (50, dim.div_ceil(part_dim));
            let file: Vec<_> = (0..rows * (parts + 1)).map(|_| random.u8(..)).collect();
            let mut quantizer = |dim: usize, parts, part_dim| Quantizer {
                parts,
                part_dim,
                centroids: (0..CENTROIDS * dim).map(|_| random.f32() - 0.5).collect(),
            };
            let norms = Some((rows * parts..file.len(), quantizer(1, 1, 1)));
            let quantized =
                Quantized { codes: 0..rows * parts, quantizer: quantizer(dim, parts, part_dim), norms };
            let matrix = Matrix { rows, dim, weights: Weights::Quantized(quantized) };
            let (chosen, mut sums) =
                (Vec::from_iter((0..99).map(|_| random.u32(..50))), vec![vec![0.0; dim]; 2]);
            matrix.add_rows(&file, &chosen, &mut sums[0]);
            let expanded = matrix.expanded_if_small(&file);
            assert!(matches!(expanded.weights, Weights::Expanded(_)));
            expanded.add_rows(&file, &chosen, &mut sums[1]);
            assert_eq!(sums[0], sums[1]);
        }
    }
}
