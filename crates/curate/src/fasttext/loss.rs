//! The mean of a text's rows to each label's score, by the loss that the model was trained with.

use super::file::{Parsed, require};
use super::matrix::Matrix;

/// fastText adds this to a probability before it takes the logarithm, so its scores carry it, and may be over 1.
const EPSILON: f64 = 1e-5;
/// Its sigmoid is a table of this many steps a unit, up to this far from 0.
const SIGMOID_STEPS: f32 = 32.0;
const SIGMOID_REACH: f32 = 8.0;
/// The output matrix is kept as floats, however it was stored.
const MAX_WEIGHTS: usize = 1 << 28;

pub struct Loss {
    kind: Kind,
    /// The output matrix by columns, so that many labels' sums advance side by side, each in its own order.
    columns: Vec<f32>,
    norms: Vec<f32>,
}

enum Kind {
    Softmax,
    /// One-vs-all, or negative sampling.
    Binary,
    /// The children of each inner node of Huffman's tree. Labels are the first nodes, and the root is the last.
    Hierarchical(Vec<[usize; 2]>),
}

impl Loss {
    pub fn new(number: i32, output: &Matrix, file: &[u8], label_counts: &[i64]) -> Parsed<Self> {
        let kind = match number {
            1 => Kind::Hierarchical(huffman_tree(label_counts)),
            2 | 4 => Kind::Binary,
            3 => Kind::Softmax,
            _ => return Err(format!("its loss, number {number}, is not known")),
        };
        let Matrix { rows, dim, .. } = *output;
        require(rows * dim <= MAX_WEIGHTS, || {
            format!("its {rows} labels are over the limit of 1 GiB of weights")
        })?;
        let (mut columns, mut norms) = (vec![0.0; rows * dim], Vec::new());
        for row in 0..rows {
            let (weights, norm) = output.row(file, row);
            columns[row..].iter_mut().step_by(rows).zip(weights).for_each(|(place, weight)| *place = weight);
            norms.push(norm);
        }
        Ok(Self { kind, columns, norms })
    }

    /// Whether a rounding error in a logit is no more than that in the score.
    pub fn is_smooth(&self) -> bool {
        !matches!(self.kind, Kind::Binary)
    }

    pub fn logits(&self, hidden: &[f32]) -> Vec<f32> {
        let mut values = vec![0.0_f32; self.norms.len()];
        for (column, factor) in self.columns.chunks_exact(values.len()).zip(hidden) {
            values.iter_mut().zip(column).for_each(|(value, weight)| *value += weight * factor);
        }
        values.iter_mut().zip(&self.norms).for_each(|(value, norm)| *value *= norm);
        values
    }

    pub fn scores(&self, mut values: Vec<f32>) -> Vec<f32> {
        match &self.kind {
            Kind::Softmax => {
                let largest = values.iter().copied().fold(f32::MIN, f32::max);
                values.iter_mut().for_each(|value| *value = (*value - largest).exp());
                let total: f32 = values.iter().sum();
                values.into_iter().map(|value| value / total + EPSILON as f32).collect()
            }
            Kind::Binary => values.into_iter().map(|value| stepped_sigmoid(value) + EPSILON as f32).collect(),
            Kind::Hierarchical(tree) => {
                let mut nodes = vec![0.0; values.len() + tree.len()];
                nodes[values.len() + tree.len() - 1] = 1.0;
                for (inner, &[left, right]) in tree.iter().enumerate().rev() {
                    // fastText follows no branch that is less likely than this.
                    if let reached @ EPSILON.. = nodes[values.len() + inner] {
                        let turns = f64::from(sigmoid(values[inner]));
                        (nodes[left], nodes[right]) =
                            (reached * (1.0 - turns + EPSILON), reached * (turns + EPSILON));
                    }
                }
                nodes[..values.len()].iter().map(|&score| score as f32).collect()
            }
        }
    }
}

fn sigmoid(value: f32) -> f32 {
    1.0 / (1.0 + (-value).exp())
}

fn stepped_sigmoid(value: f32) -> f32 {
    match value.abs() > SIGMOID_REACH {
        true => f32::from(value > 0.0),
        false => sigmoid(((value + SIGMOID_REACH) * SIGMOID_STEPS).floor() / SIGMOID_STEPS - SIGMOID_REACH),
    }
}

/// Labels come commonest first, so the rarest node is the last label left or the first inner node left, which wins a tie.
fn huffman_tree(label_counts: &[i64]) -> Vec<[usize; 2]> {
    let (mut counts, mut tree) = (label_counts.to_vec(), Vec::new());
    let (mut labels_left, mut next_inner) = (counts.len(), counts.len());
    for _ in 1..label_counts.len() {
        let children = [(); 2].map(|()| {
            if labels_left > 0 && counts.get(next_inner).is_none_or(|&inner| counts[labels_left - 1] < inner)
            {
                labels_left -= 1;
                labels_left
            } else {
                next_inner += 1;
                next_inner - 1
            }
        });
        counts.push(counts[children[0]].saturating_add(counts[children[1]]));
        tree.push(children);
    }
    tree
}
