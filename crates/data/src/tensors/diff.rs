//! Compares two files name by name, in the order that the tensors were recorded.

use serde::Serialize;
use tokenloom_base::{Result, ensure};

use super::hint::Hinter;
use super::pairing::{NameRules, Pair, Side};
use super::tolerance::Float;
use super::{StepErrors, StoredTensor, TensorFile, TensorHint, TensorSpec, Tolerance, ValueErrors, steps};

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
    /// The first file records a missing gradient, and the second has one.
    NoGradientInA,
    /// The second file records a missing gradient, and the first has one.
    NoGradientInB,
    /// Both record a missing gradient, which agrees.
    NoGradient,
    /// They would agree, but both have NaN, and [`fail_on_nan`](TensorDiffBuilder::fail_on_nan) is set.
    NanInBoth,
    /// One file has it, as the output of a watched module that a port need not record, such as an activation.
    NotCompared,
}

impl TensorVerdict {
    /// Whether it passes the comparison.
    pub fn agrees(self) -> bool {
        matches!(self, Self::Equal | Self::Close | Self::NoGradient | Self::NotCompared)
    }

    /// Whether it is any but [`NotCompared`](Self::NotCompared).
    pub fn was_compared(self) -> bool {
        self != Self::NotCompared
    }
}

/// What two files hold under one name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TensorComparison {
    /// The name, after any renaming.
    pub name: String,
    /// The outcome.
    pub verdict: TensorVerdict,
    /// The type and shape in the first file.
    pub a: Option<TensorSpec>,
    /// The type and shape in the second.
    pub b: Option<TensorSpec>,
    /// The distance, if the shapes match. Complex and 8-bit floats are compared only as bytes, and have none.
    pub values: Option<ValueErrors>,
    /// What kind of difference it is, where that can be told.
    pub hints: Vec<TensorHint>,
}

/// A comparison of every name that either of two files has.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorDiff {
    /// In the first file's order, or in the second's if only that has one recorded. Names that only
    /// the other file has come last, or in their own place if it is of a watched model.
    pub tensors: Vec<TensorComparison>,
    /// The errors of each step, if there are several. Where no name has a step, a name's repeats count as steps.
    pub steps: Vec<StepErrors>,
    /// What may make an agreement worth little: NaN or missing gradients on both sides, or a pattern that matches nothing.
    pub warnings: Vec<String>,
}

impl TensorDiff {
    /// Compares `a` with the reference `b`. Two files with no tensors prove nothing, and are an error.
    pub fn between(a: &TensorFile, b: &TensorFile, tolerance: Tolerance) -> Result<Self> {
        Self::builder().tolerance(tolerance).between(a, b)
    }

    /// Starts on a comparison with more settings.
    pub fn builder() -> TensorDiffBuilder {
        TensorDiffBuilder::default()
    }

    /// The first name that does not agree. Later differences often only follow from it.
    pub fn first_difference(&self) -> Option<&TensorComparison> {
        self.tensors.iter().find(|tensor| !tensor.verdict.agrees())
    }

    /// The first name that does not agree, and differs in more than [rounding](TensorHint::Rounding) or its type of float.
    pub fn first_beyond_rounding(&self) -> Option<&TensorComparison> {
        self.tensors.iter().find(|tensor| {
            let is_float = |spec: &Option<TensorSpec>| {
                spec.as_ref().and_then(|spec| Float::named(&spec.dtype)).is_some()
            };
            let is_only_cast = tensor.verdict == TensorVerdict::TypesDiffer
                && [&tensor.a, &tensor.b].into_iter().all(is_float)
                && tensor.values.as_ref().is_some_and(|values| values.differing == 0);
            !(tensor.verdict.agrees()
                || is_only_cast
                || matches!(tensor.hints[..], [TensorHint::Rounding { .. }]))
        })
    }
}

/// The settings of a [`TensorDiff`]. Its patterns are regular expressions, found anywhere in either file's names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TensorDiffBuilder {
    tolerance: Tolerance,
    names: NameRules,
    fail_on_nan: bool,
}

impl TensorDiffBuilder {
    /// By default no difference is allowed.
    pub fn tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// Replaces the first match in each name, unless the name has the new text there already. `$1` or `${1}` stands
    /// for the pattern's first group.
    pub fn rename(mut self, pattern: &str, replacement: &str) -> Result<Self> {
        self.names.rename(pattern, replacement).map(|()| self)
    }

    /// Leaves out the names that match, before or after renaming.
    pub fn ignore(mut self, pattern: &str) -> Result<Self> {
        self.names.ignore(pattern).map(|()| self)
    }

    /// Makes NaN on both sides a difference. By default it is a warning.
    pub fn fail_on_nan(self, fail_on_nan: bool) -> Self {
        Self { fail_on_nan, ..self }
    }

    /// Compares `a` with the reference `b`. Having nothing to compare proves nothing, and is an error.
    pub fn between(&self, a: &TensorFile, b: &TensorFile) -> Result<TensorDiff> {
        let (pairs, unused) = self.names.pair([a, b])?;
        let mut tensors: Vec<_> = pairs.iter().map(|pair| self.compare(pair)).collect();
        ensure!(
            tensors.iter().any(|tensor| tensor.verdict.was_compared()),
            Input,
            "{} and {} {}, so there is nothing to compare",
            a.path().display(),
            b.path().display(),
            match (tensors.len(), a.tensors().len() + b.tensors().len()) {
                (_, 0) => "hold no tensors",
                (0, _) => "hold only tensors that are ignored",
                _ => "have no name in common",
            }
        );
        let mut hinter = Hinter::new(&pairs, a.is_watched() || b.is_watched());
        for (row, tensor) in tensors.iter_mut().enumerate() {
            tensor.hints = hinter.hints(row, tensor.verdict);
        }
        let unused = unused.into_iter().map(|pattern| format!("no name matches `{pattern}`"));
        let warnings = unused.chain(self.empty_agreements(&tensors)).collect();
        Ok(TensorDiff { steps: steps::by_step(&tensors), tensors, warnings })
    }

    fn compare(&self, Pair { name, sides }: &Pair) -> TensorComparison {
        let (verdict, values) = match *sides {
            [Some(one), None] | [None, Some(one)] if one.is_optional => (TensorVerdict::NotCompared, None),
            [_, None] => (TensorVerdict::OnlyInA, None),
            [None, _] => (TensorVerdict::OnlyInB, None),
            [Some(a), Some(b)] => match (a.is_missing, b.is_missing) {
                (true, true) => (TensorVerdict::NoGradient, None),
                (true, false) => (TensorVerdict::NoGradientInA, None),
                (false, true) => (TensorVerdict::NoGradientInB, None),
                _ if a.tensor.spec.shape != b.tensor.spec.shape => (TensorVerdict::ShapesDiffer, None),
                _ => self.compare_values(a.tensor, b.tensor),
            },
        };
        let spec = |side: Side| (!side.is_missing).then(|| side.tensor.spec.clone());
        let [a, b] = sides.map(|side| side.and_then(spec));
        TensorComparison { name: name.clone(), verdict, a, b, values, hints: Vec::new() }
    }

    fn compare_values(&self, a: StoredTensor, b: StoredTensor) -> (TensorVerdict, Option<ValueErrors>) {
        let values = ValueErrors::between(a, b, self.tolerance);
        let verdict = match &values {
            _ if !self.tolerance.allows_types(&a.spec.dtype, &b.spec.dtype) => TensorVerdict::TypesDiffer,
            Some(ValueErrors { differing: 0, shared_nans: 1.., .. }) if self.fail_on_nan => {
                TensorVerdict::NanInBoth
            }
            _ if a.spec.dtype == b.spec.dtype && a.bytes == b.bytes => TensorVerdict::Equal,
            Some(ValueErrors { differing: 0, .. }) => TensorVerdict::Close,
            _ => TensorVerdict::ValuesDiffer,
        };
        (verdict, values)
    }

    /// Warnings of what both sides got wrong alike.
    fn empty_agreements(&self, tensors: &[TensorComparison]) -> impl Iterator<Item = String> {
        let names = |has: fn(&TensorComparison) -> bool| {
            let mut found = tensors.iter().filter(|tensor| has(tensor));
            let first = &found.next()?.name;
            Some(match found.count() {
                0 => format!("`{first}`"),
                others => format!("`{first}` and {others} more"),
            })
        };
        let nans = names(|tensor| tensor.values.as_ref().is_some_and(|values| values.shared_nans > 0))
            .filter(|_| !self.fail_on_nan)
            .map(|names| format!("both sides have NaN in {names}; --fail-on-nan makes that a difference"));
        let gradients = names(|tensor| tensor.verdict == TensorVerdict::NoGradient).map(|names| {
            format!("both sides lack {names}; unless that is meant, record after `backward` and before `zero_grad`")
        });
        nans.into_iter().chain(gradients)
    }
}
