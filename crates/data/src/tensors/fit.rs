//! Whether one tensor is a simple function of another, to within rounding.
//!
//! Each guess is held to every value, and most wrong ones fail at the first. Only a permutation needs copies.

use std::collections::HashSet;

use super::TensorHint;
use super::tolerance::Float;
use super::values::Values;

/// One value may be this many times as far off as the values may be in the mean.
const OUTLIER: f64 = 8.0;
/// Errors that have been through layers have long tails, so a few of them may be this many times as far off.
const RARE_OUTLIER: f64 = 32.0;
/// A guess must leave no more than this share of the difference unexplained.
const UNEXPLAINED: f64 = 0.25;
/// Any two values have a ratio and a difference, so a guess of either needs this many distinct ones.
const EVIDENCE: usize = 3;
/// A factor nearer to 1 is as likely to be another epsilon in a norm.
const LEAST_SCALING: f64 = 1e-4;
/// Sorted, two large samples of one distribution are close, so sorted values must be closer than this.
const SORTED_LIMIT: f64 = 1e-5;
/// Attention masks with -1e4, -1e9 or a type's least value, and every such score is below this.
const MASKED: f64 = -9e3;

/// A tensor and its reference, with as many values.
pub(super) struct Fit<'a> {
    a: Values<'a>,
    b: Values<'a>,
    /// Errors count against a value's size, or against this if that is less, since small values come of cancellation.
    typical: f64,
    /// The most error that a guess may leave, in the mean.
    limit: f64,
    /// The most that its squared errors may sum to.
    most_squares: f64,
}

impl<'a> Fit<'a> {
    /// `limit` is the relative error that rounding may cause.
    pub fn new(a: Values<'a>, b: Values<'a>, limit: f64) -> Self {
        // Equal and masked values are left out, for one large constant would drown the rest.
        let differing =
            a.iter().zip(b.iter()).filter(|&(x, y)| x != y && (x - y).is_finite() && !is_masked(x, y));
        let typical = mean(differing.map(|(x, y)| x.abs().min(y.abs())));
        Self { a, b, typical, limit, most_squares: f64::INFINITY }
    }

    /// A tensor that has no reference, and can only [equal](Self::equals) another.
    pub fn alone(a: Values<'a>, limit: f64) -> Self {
        let typical = mean(a.iter().filter(|&x| x.is_finite() && !is_masked(x, x)).map(f64::abs));
        Self { a, b: a, typical, limit, most_squares: f64::INFINITY }
    }

    /// The error of A against B, if rounding can account for it. It `is_inherited` if earlier tensors had some.
    pub fn rounding_error(&self, is_inherited: bool) -> Option<f64> {
        let rare = if is_inherited { 4 + self.a.len() / 4096 } else { 0 };
        self.error(self.a.iter().zip(self.b.iter()), self.limit, rare)
    }

    /// The same, for guesses that have to do far better than B itself does.
    pub fn demanding(self) -> Self {
        let squares =
            self.relative_errors(self.a.iter().zip(self.b.iter())).map(|error| (error * UNEXPLAINED).powi(2));
        // Where a pair is not finite, `min` drops the NaN.
        Self { most_squares: squares.sum::<f64>().min(f64::INFINITY), ..self }
    }

    /// The 16-bit type that one side's values were cast to, though its own type is wider.
    pub fn cast(&self) -> Option<Float> {
        let is_cast = |float: Float, cast: Values, whole: Values| {
            cast.iter().zip(whole.iter()).all(|(x, y)| is_same(x, float.round(y))) && has_distinct(cast, 8)
        };
        let either = |&float: &Float| is_cast(float, self.a, self.b) || is_cast(float, self.b, self.a);
        [Float::BF16, Float::F16].into_iter().find(either)
    }

    /// Whether A has more than one value. Otherwise it means little that it equals another tensor.
    pub fn is_varied(&self) -> bool {
        has_distinct(self.a, 2)
    }

    pub fn equals(&self, other: Values) -> bool {
        self.holds(self.a.iter().zip(other.iter()))
    }

    pub fn transposed(&self) -> Option<TensorHint> {
        let from = self.b.shape;
        let mut swaps = (0..from.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
        let axes = swaps.rfind(|&[first, second]| {
            let (mut shape, mut strides) = (from.to_vec(), strides(from));
            shape.swap(first, second);
            strides.swap(first, second);
            let source = |mut at: usize| {
                shape.iter().zip(&strides).rfold(0, |source, (&size, stride)| {
                    let place = at % size as usize;
                    at /= size as usize;
                    source + place * stride
                })
            };
            shape == self.a.shape && self.holds_at_each(|at| self.b.get(source(at)))
        })?;
        self.is_varied().then_some(TensorHint::Transposed { axes })
    }

    /// `least` is the nearest that the factor may come to 1.
    pub fn scaled(&self, least: f64) -> Option<TensorHint> {
        let pairs = || self.unmasked_pairs().map(|(_, pair)| pair);
        let factor = pairs().map(|(x, y)| x * y).sum::<f64>() / pairs().map(|(_, y)| y * y).sum::<f64>();
        let is_scaling = factor.is_normal() && (factor - 1.0).abs() > least.max(LEAST_SCALING);
        // A sum for a mean shows in a single value, as a whole factor that chance would seldom give.
        let whole = factor.abs().max(1.0 / factor.abs());
        let is_whole = (whole - whole.round()).abs() <= whole * self.limit && whole * self.limit < 1e-3;
        let is_evident = self.has_evidence() || is_whole && self.a.float.is_some();
        (is_scaling && is_evident && self.holds_unmasked(|y| factor * y))
            .then_some(TensorHint::Scaled { factor })
    }

    pub fn shifted_by_constant(&self) -> Option<TensorHint> {
        let offset = mean(self.unmasked_pairs().map(|(_, (x, y))| x - y));
        (self.holds_unmasked(|y| y + offset) && self.has_evidence()).then_some(TensorHint::Shifted { offset })
    }

    pub fn shifted_by_vector(&self) -> Option<TensorHint> {
        let width = *self.a.shape.last()? as usize;
        let rows = Some(self.a.len() / width).filter(|&rows| rows >= EVIDENCE)?;
        let mut offsets = vec![0.0; width];
        self.unmasked_pairs().for_each(|(at, (x, y))| offsets[at % width] += (x - y) / rows as f64);
        let rows_differ = (width..self.b.len()).any(|at| self.b.get(at) != self.b.get(at - width));
        let is_bias =
            self.a.float.is_some() && offsets.iter().filter(|&&offset| offset != 0.0).count() * 2 > width;
        (is_bias && rows_differ && self.holds_at_each(|at| self.b.get(at) + offsets[at % width]))
            .then_some(TensorHint::ShiftedByVector { axis: self.a.shape.len() - 1 })
    }

    /// By one or two places, with anything at the edge that this leaves.
    pub fn shifted_along_axis(&self) -> Option<TensorHint> {
        let axes = self.a.shape.iter().zip(strides(self.a.shape)).enumerate().rev();
        let mut guesses = axes.flat_map(|axis| [1_i64, -1, 2, -2].map(|places| (axis, places)));
        guesses.find_map(|((axis, (&size, stride)), places)| {
            let (size, stride) = (size as i64, stride as i64);
            let kept =
                (0..self.a.len() as i64).filter(|at| (0..size).contains(&(at / stride % size - places)));
            let pairs = kept.map(|at| (self.a.get(at as usize), self.b.get((at - places * stride) as usize)));
            let is_shift = size > 2 * places.abs() && self.holds(pairs.clone());
            (is_shift && count_distinct(pairs.map(|(x, _)| x), EVIDENCE) == EVIDENCE)
                .then_some(TensorHint::ShiftedAlongAxis { axis, places })
        })
    }

    pub fn permuted(&self, narrower: Option<Float>) -> Option<TensorHint> {
        let limit = self.limit.min(SORTED_LIMIT);
        let rounded =
            |values: Values<'a>| values.iter().map(move |x| narrower.map_or(x, |float| float.round(x)));
        let [a, b] = [self.a, self.b].map(|side| mean(rounded(side).filter(|x| x.is_finite()).map(f64::abs)));
        if (a - b).abs() > SORTED_LIMIT * b {
            return None;
        }
        let [a, b] = [self.a, self.b].map(|side| {
            let mut values: Vec<_> = rounded(side).collect();
            values.sort_unstable_by(f64::total_cmp);
            values
        });
        // Few kinds of value, like the ±rate of Adam's first step, come in equal numbers by chance.
        let mut kinds = vec![b[0]];
        while kinds.len() <= EVIDENCE
            && let Some(&next) = b.iter().find(|&&y| kinds.iter().all(|&x| !self.holds([(x, y)].into_iter())))
        {
            kinds.push(next);
        }
        let is_varied = kinds.len() > EVIDENCE.min(b.len() - 1).max(1);
        let is_permuted = is_varied && self.error(a.into_iter().zip(b), limit, 0).is_some();
        is_permuted.then_some(TensorHint::Permuted)
    }

    /// The pairs that are finite and not masked, with their places.
    fn unmasked_pairs(&self) -> impl Iterator<Item = (usize, (f64, f64))> {
        let pairs = self.a.iter().zip(self.b.iter()).enumerate();
        pairs.filter(|&(_, (x, y))| (x - y).is_finite() && !is_masked(x, y))
    }

    fn has_evidence(&self) -> bool {
        count_distinct(self.unmasked_pairs().map(|(_, (_, y))| y), EVIDENCE) == EVIDENCE
    }

    /// Whether each of A's values is that function of B's, but where both are masked.
    fn holds_unmasked(&self, expected: impl Fn(f64) -> f64) -> bool {
        let unmasked = self.a.iter().zip(self.b.iter()).filter(|&(x, y)| !is_masked(x, y));
        self.holds(unmasked.map(|(x, y)| (x, expected(y))))
    }

    fn holds_at_each(&self, expected: impl Fn(usize) -> f64) -> bool {
        self.holds(self.a.iter().enumerate().map(|(at, x)| (x, expected(at))))
    }

    fn holds(&self, pairs: impl Iterator<Item = (f64, f64)>) -> bool {
        self.error(pairs, self.limit, 0).is_some()
    }

    /// The root mean square of the relative errors of the pairs that differ, if it is within `limit`. As many
    /// as `rare` may be outliers.
    fn error(&self, pairs: impl Iterator<Item = (f64, f64)>, limit: f64, mut rare: usize) -> Option<f64> {
        let (mut squares, mut count) = (0.0, 0.0_f64);
        for error in self.relative_errors(pairs) {
            (squares, count) = (squares + error * error, count + 1.0);
            if error.is_nan() || error > RARE_OUTLIER * limit || squares > self.most_squares {
                return None;
            }
            rare = rare.checked_sub(usize::from(error > OUTLIER * limit))?;
        }
        Some((squares / count.max(1.0)).sqrt()).filter(|&error| error <= limit)
    }

    /// Of the pairs that differ.
    fn relative_errors(&self, pairs: impl Iterator<Item = (f64, f64)>) -> impl Iterator<Item = f64> {
        let differing = pairs.filter(|&(x, y)| !is_same(x, y));
        differing.map(|(x, y)| (x - y).abs() / x.abs().max(y.abs()).max(self.typical))
    }
}

fn is_same(x: f64, y: f64) -> bool {
    x == y || x.is_nan() && y.is_nan()
}

/// Whether both are one mask's value, which 16 bits may have rounded.
fn is_masked(x: f64, y: f64) -> bool {
    x.max(y) < MASKED && (x - y).abs() <= Float::BF16.epsilon() * y.abs()
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0_f64), |(sum, count), value| (sum + value, count + 1.0));
    sum / count.max(1.0)
}

fn has_distinct(values: Values, count: usize) -> bool {
    count_distinct(values.iter(), count) == count
}

/// It counts no further than `most`, and takes -0 for 0.
fn count_distinct(values: impl Iterator<Item = f64>, most: usize) -> usize {
    let mut seen = HashSet::new();
    values.filter(|value| seen.insert((value + 0.0).to_bits())).take(most).count()
}

fn strides(shape: &[u64]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product::<u64>() as usize).collect()
}
