//! Compares two files name by name, in the order that the tensors were recorded.

use serde::Serialize;
use tokenloom_base::{Result, ensure};

use super::{StoredTensor, TensorFile, TensorSpec, ValueErrors};

/// Floats agree if `|a - b| <= absolute + relative * |b|`, as in `torch.isclose`. Integers must be
/// equal. The default allows no difference.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub(super) absolute: f64,
    pub(super) relative: f64,
}

impl Tolerance {
    /// Both must be finite, and not negative.
    pub fn new(absolute: f64, relative: f64) -> Result<Self> {
        for (name, value) in [("atol", absolute), ("rtol", relative)] {
            ensure!(
                value.is_finite() && value >= 0.0,
                Settings,
                "{name} is {value}, and must be a finite number from 0"
            );
        }
        Ok(Self { absolute, relative })
    }
}

/// How one name compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TensorVerdict {
    /// The same type, shape and bytes.
    Equal,
    /// Other bytes, but every value is within the tolerance.
    Close,
    /// Some values lie outside the tolerance.
    ValuesDiffer,
    /// One shape, and two types.
    TypesDiffer,
    /// Two shapes.
    ShapesDiffer,
    /// The second file lacks it.
    OnlyInA,
    /// The first file lacks it.
    OnlyInB,
}

impl TensorVerdict {
    /// Whether it passes the comparison.
    pub fn agrees(self) -> bool {
        matches!(self, Self::Equal | Self::Close)
    }
}

/// What two files hold under one name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TensorComparison {
    /// The name.
    pub name: String,
    /// The outcome.
    pub verdict: TensorVerdict,
    /// The type and shape in the first file.
    pub a: Option<TensorSpec>,
    /// The type and shape in the second.
    pub b: Option<TensorSpec>,
    /// The distance, if the shapes match. Complex and 8-bit floats are compared only as bytes, and have none.
    pub values: Option<ValueErrors>,
}

/// A comparison of every name that either of two files has.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorDiff {
    /// In the first file's order, or in the second's if only that has one recorded. Names that only
    /// the other file has come last.
    pub tensors: Vec<TensorComparison>,
}

impl TensorDiff {
    /// Compares `a` with the reference `b`. Two files with no tensors prove nothing, and are an error.
    pub fn between(a: &TensorFile, b: &TensorFile, tolerance: Tolerance) -> Result<Self> {
        let (leader, other) = if b.has_order() && !a.has_order() { (b, a) } else { (a, b) };
        let rest = other.tensors().filter(|tensor| leader.get(&tensor.spec.name).is_none());
        let names = leader.tensors().chain(rest).map(|tensor| &tensor.spec.name);
        let tensors: Vec<_> = names.map(|name| compare(name, a.get(name), b.get(name), tolerance)).collect();
        ensure!(
            !tensors.is_empty(),
            Input,
            "{} and {} hold no tensors, so there is nothing to compare",
            a.path().display(),
            b.path().display()
        );
        Ok(Self { tensors })
    }

    /// The first name that does not agree. Later differences often only follow from it.
    pub fn first_difference(&self) -> Option<&TensorComparison> {
        self.tensors.iter().find(|tensor| !tensor.verdict.agrees())
    }
}

fn compare(
    name: &str,
    a: Option<StoredTensor>,
    b: Option<StoredTensor>,
    tolerance: Tolerance,
) -> TensorComparison {
    let (verdict, values) = match (a, b) {
        (_, None) => (TensorVerdict::OnlyInA, None),
        (None, _) => (TensorVerdict::OnlyInB, None),
        (Some(a), Some(b)) if a.spec.shape != b.spec.shape => (TensorVerdict::ShapesDiffer, None),
        (Some(a), Some(b)) => {
            let values = ValueErrors::between(a, b, tolerance);
            let verdict = match &values {
                _ if a.spec.dtype != b.spec.dtype => TensorVerdict::TypesDiffer,
                _ if a.bytes == b.bytes => TensorVerdict::Equal,
                Some(ValueErrors { differing: 0, .. }) => TensorVerdict::Close,
                _ => TensorVerdict::ValuesDiffer,
            };
            (verdict, values)
        }
    };
    let spec = |tensor: Option<StoredTensor>| tensor.map(|tensor| tensor.spec.clone());
    TensorComparison { name: name.to_owned(), verdict, a: spec(a), b: spec(b), values }
}
