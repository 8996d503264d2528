//! What kind of difference a tensor has. A hint is a fact about the values, so most differences get none.

use std::fmt;

use serde::Serialize;

use super::TensorVerdict;
use super::fit::Fit;
use super::pairing::Pair;
use super::tolerance::Float;
use super::values::Values;

/// How far up and down the table a tensor's equal is looked for, which keeps a long recording's time linear.
const NEARBY_ROWS: usize = 1024;
/// Rounding errors may grow by this factor from the tensors before to the next.
const GROWTH: f64 = 4.0;

/// How A's tensor comes of B's, to within rounding. It prints as a phrase.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum TensorHint {
    /// They differ by no more than rounding makes of the same formula.
    Rounding {
        /// The narrowest type that the values have been through.
        dtype: &'static str,
    },
    /// A is B with two axes swapped.
    Transposed {
        /// Those two.
        axes: [usize; 2],
    },
    /// A is B in another shape.
    Reshaped,
    /// A is B times a number.
    Scaled {
        /// That number.
        factor: f64,
    },
    /// A is B plus a number.
    Shifted {
        /// That number.
        offset: f64,
    },
    /// A is B plus one vector in every row, as when one side has a bias.
    #[serde(rename = "shifted")]
    ShiftedByVector {
        /// The vector's axis, which is the last.
        axis: usize,
    },
    /// A is `B.roll(places, axis)`, but perhaps for what wraps around.
    #[serde(rename = "shifted")]
    ShiftedAlongAxis {
        /// The axis.
        axis: usize,
        /// How much later in A each value stands.
        places: i64,
    },
    /// A has B's values in another order.
    Permuted,
    /// It has the values of another of the other file's tensors.
    Equals {
        /// That tensor.
        name: String,
        /// Its file: `B`, unless only B has this name.
        file: char,
    },
}

impl fmt::Display for TensorHint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rounding { dtype } => write!(f, "rounding in {dtype}"),
            Self::Transposed { axes: [first, second] } => {
                write!(f, "transposed on axes {first} and {second}")
            }
            Self::Reshaped => f.write_str("reshaped"),
            Self::Scaled { factor } => write!(f, "scaled by {}", six_digits(*factor)),
            Self::Shifted { offset } => write!(f, "shifted by {}", six_digits(*offset)),
            Self::ShiftedByVector { .. } => f.write_str("shifted by one vector in every row"),
            Self::ShiftedAlongAxis { axis, places } => write!(f, "shifted by {places} along axis {axis}"),
            Self::Permuted => f.write_str("permuted"),
            Self::Equals { name, file } => write!(f, "equals {file}'s `{name}`"),
        }
    }
}

fn six_digits(number: f64) -> String {
    let rounded = format!("{number:.5e}").parse().unwrap_or(number);
    format!("{rounded:?}").trim_end_matches(".0").into()
}

/// Goes down the pairs in order, since what rounding can do to a tensor depends on those before it.
pub(super) struct Hinter<'a> {
    pairs: &'a [Pair<'a>],
    values: Vec<[Option<Values<'a>>; 2]>,
    /// Each tensor comes of those before it, as in a watched model.
    is_chain: bool,
    /// The narrowest type in the chain so far. Under autocast, f32 tensors have the errors of 16 bits.
    narrowest: Option<Float>,
    /// For each type, the largest error so far that was put down to rounding.
    errors: [f64; Float::ALL.len()],
    /// Values have differed by more than rounding.
    has_diverged: bool,
}

impl<'a> Hinter<'a> {
    pub fn new(pairs: &'a [Pair<'a>], is_chain: bool) -> Self {
        let values_of = |pair: &Pair<'a>| {
            pair.sides.map(|side| Values::of(side?.tensor).filter(|values| values.len() > 0))
        };
        let values = pairs.iter().map(values_of).collect();
        Self { pairs, values, is_chain, narrowest: None, errors: Default::default(), has_diverged: false }
    }

    /// Call it for every row, in order.
    pub fn hints(&mut self, row: usize, verdict: TensorVerdict) -> Vec<TensorHint> {
        let own = self.values[row].iter().flatten().filter_map(|values| values.float).max();
        let float = own.map(|own| own.max(self.narrowest.unwrap_or(own)));
        self.pass_through(own);
        let hint = match (self.values[row], verdict) {
            (_, TensorVerdict::Equal | TensorVerdict::NanInBoth | TensorVerdict::NotCompared) => None,
            ([Some(a), Some(b)], _) if a.shape == b.shape => self.for_values(row, [a, b], float, verdict),
            ([Some(a), Some(b)], _) if a.len() == b.len() => {
                let fit = Fit::new(a, b, self.limit(float));
                let reshaped = (fit.is_varied() && fit.equals(b)).then_some(TensorHint::Reshaped);
                reshaped.or_else(|| fit.transposed()).or_else(|| fit.permuted(own))
            }
            (_, TensorVerdict::NoGradientInA | TensorVerdict::NoGradientInB) => None,
            ([Some(a), _], _) => self.equal_elsewhere(row, &Fit::alone(a, self.limit(float)), 1),
            ([None, Some(b)], _) => self.equal_elsewhere(row, &Fit::alone(b, self.limit(float)), 0),
            ([None, None], _) => None,
        };
        hint.into_iter().collect()
    }

    fn for_values(
        &mut self,
        row: usize,
        [a, b]: [Values<'a>; 2],
        float: Option<Float>,
        verdict: TensorVerdict,
    ) -> Option<TensorHint> {
        let fit = Fit::new(a, b, self.limit(float));
        let is_inherited = self.is_chain && self.errors.iter().any(|&error| error > 0.0);
        let rounded = float.zip(fit.rounding_error(is_inherited)).or_else(|| {
            let cast = fit.cast()?;
            Some((cast, Fit::new(a, b, self.limit(Some(cast))).rounding_error(false)?))
        });
        let fit = if verdict.agrees() { fit } else { fit.demanding() };
        // In 16 bits, a factor can be plain to see and yet no larger than rounding.
        let scaled = (!verdict.agrees()).then(|| fit.scaled(float.map_or(0.0, Float::epsilon))).flatten();
        if let (Some((float, error)), None) = (rounded, &scaled) {
            // What follows from a mistake is not rounding, however small.
            if self.has_diverged && self.is_chain {
                return None;
            }
            self.pass_through(Some(float));
            self.errors[float as usize] = self.errors[float as usize].max(error);
            return (!verdict.agrees() && error > 0.0)
                .then_some(TensorHint::Rounding { dtype: float.name() });
        }
        // Integers of two types may have the same values.
        if verdict.agrees() || fit.rounding_error(false).is_some() {
            return None;
        }
        self.has_diverged = true;
        (fit.transposed().or(scaled))
            .or_else(|| self.equal_elsewhere(row, &fit, 1))
            .or_else(|| fit.shifted_by_constant())
            .or_else(|| fit.shifted_along_axis())
            .or_else(|| fit.permuted(a.float.max(b.float)))
            .or_else(|| fit.shifted_by_vector())
    }

    fn pass_through(&mut self, float: Option<Float>) {
        self.narrowest = self.narrowest.max(float).filter(|_| self.is_chain);
    }

    /// The relative error that rounding in this type may have caused by now. It never takes more than half the digits.
    fn limit(&self, float: Option<Float>) -> f64 {
        let Some(float) = float else { return 0.0 };
        // 16-bit kernels sum in f32, so they round little but their results.
        let fresh = float.epsilon() * if float > Float::F32 { 2.0 } else { 8.0 };
        (GROWTH * self.errors[float as usize]).clamp(fresh, float.epsilon().sqrt())
    }

    /// The nearest tensor of file number `side` that has the same values.
    fn equal_elsewhere(&self, row: usize, fit: &Fit, side: usize) -> Option<TensorHint> {
        let shape = self.values[row][1 - side].filter(|_| fit.is_varied())?.shape;
        let nearby = (1..=NEARBY_ROWS).flat_map(|distance| [row.wrapping_sub(distance), row + distance]);
        let mut others = nearby.filter_map(|other| Some((other, self.values.get(other)?[side]?)));
        let (other, _) = others.find(|&(_, values)| values.shape == shape && fit.equals(values))?;
        Some(TensorHint::Equals { name: self.pairs[other].name.clone(), file: ['A', 'B'][side] })
    }
}
