//! The step in a recorded name, and how the error grows from step to step.

use std::collections::BTreeMap;

use serde::Serialize;

use super::TensorComparison;

/// A tensor that is off by this share of its size, and yet nowhere by [`NOISE`], should be 0 and is all rounding.
const NOISE_SHARE: f64 = 0.25;
const NOISE: f64 = 1e-6;

/// The largest errors among the tensors of one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepErrors {
    /// From 0.
    pub step: u64,
    /// The names that were compared.
    pub tensors: u64,
    /// Those that do not agree.
    pub differing: u64,
    /// The largest `|a - b|`.
    pub max_abs: f64,
    /// The largest [`rel_l2`](super::ValueErrors::rel_l2) of a tensor that is more than rounding around 0.
    pub rel_l2: f64,
    /// The tensor that has it, unless it is 0.
    pub worst: Option<String>,
}

/// Where no name has a step, the repeats of a name count as steps: a loop made them. One step alone gives nothing.
pub(super) fn by_step(tensors: &[TensorComparison]) -> Vec<StepErrors> {
    let has_steps = tensors.iter().any(|tensor| split_step(&tensor.name).1.is_some());
    let mut steps = BTreeMap::<u64, StepErrors>::new();
    for tensor in tensors.iter().filter(|tensor| tensor.verdict.was_compared()) {
        let step = match has_steps {
            true => split_step(&tensor.name).1.unwrap_or(0),
            false => split_repeat(&tensor.name).1.unwrap_or(1).saturating_sub(1),
        };
        let errors = steps.entry(step).or_insert_with(|| StepErrors { step, ..StepErrors::default() });
        errors.tensors += 1;
        errors.differing += u64::from(!tensor.verdict.agrees());
        if let Some(values) = &tensor.values {
            errors.max_abs = errors.max_abs.max(values.max_abs);
            let is_noise = values.rel_l2 > NOISE_SHARE && values.max_abs < NOISE;
            if values.rel_l2 > errors.rel_l2 && !is_noise {
                (errors.rel_l2, errors.worst) = (values.rel_l2, Some(tensor.name.clone()));
            }
        }
    }
    if steps.len() > 1 { steps.into_values().collect() } else { Vec::new() }
}

/// `x` and 7 for `x@7`.
pub(super) fn split_step(name: &str) -> (&str, Option<u64>) {
    split_number(name, '@')
}

/// `x` and 2 for `x#2`.
pub(super) fn split_repeat(name: &str) -> (&str, Option<u64>) {
    split_number(name, '#')
}

fn split_number(name: &str, mark: char) -> (&str, Option<u64>) {
    let parts = name.rsplit_once(mark).and_then(|(start, number)| Some((start, Some(number.parse().ok()?))));
    parts.unwrap_or((name, None))
}
