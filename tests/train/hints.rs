//! The kinds of difference that `tokenloom diff` tells, and that it tells none where there is none.

use serde_json::{Value, json};
use tokenloom::tch::{Device, Kind, Tensor, kind, nn};
use tokenloom::train::{Recorder, record_output};
use tokenloom::{TensorDiff, TensorFile, Tolerance};

use super::diff::recorded;
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

/// Uniform in ±1. libtorch's generator is left to the tests that need it.
fn random(shape: &[i64], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values: Vec<_> = (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0).collect();
    Tensor::from_slice(&values).view(shape)
}

fn hint(a: Tensor, b: &Tensor) -> Option<String> {
    let scratch = Scratch::new();
    let open = |file, tensor| TensorFile::open(recorded(&scratch, file, &[("x", tensor)])).unwrap();
    let diff = TensorDiff::between(&open("a", a), &open("b", b.copy()), Tolerance::default()).unwrap();
    diff.first_difference().expect("they differ").hints.first().map(ToString::to_string)
}

#[test]
fn each_kind_is_told_in_every_type_and_through_rounding() {
    for kind in [Kind::Double, Kind::Float, Kind::Half, Kind::BFloat16] {
        let b = random(&[3, 6, 6], 1);
        let cases = [
            (b.transpose(1, 2), "transposed on axes 1 and 2"),
            (b.transpose(0, 2), "transposed on axes 0 and 2"),
            (b.view([18, 6]), "reshaped"),
            (&b * -0.125, "scaled by -0.12"),
            (&b * 1.055, "scaled by 1.05"),
            (&b + 2.55, "shifted by 2.5"),
            (&b + random(&[6], 2), "shifted by one vector in every row"),
            (b.roll(1, 1), "shifted by 1 along axis 1"),
            (Tensor::cat(&[b.narrow(2, 2, 4), random(&[3, 6, 2], 3)], 2), "shifted by -2 along axis 2"),
            (b.flip(2), "permuted"),
            (b.permute([1, 2, 0]), "permuted"),
        ];
        for (a, expected) in cases {
            let found = hint(a.to_kind(kind), &b).unwrap_or_default().replace("0.124", "0.125");
            assert!(found.starts_with(expected), "{kind:?}: {found}, and not {expected}");
        }
    }
}

#[test]
fn a_mask_hides_no_difference_and_no_hint() {
    let is_masked = random(&[16, 16], 0).ones_like().triu(1).to_kind(Kind::Bool);
    for fill in [-1e4, -1e9, -3e38, f64::NEG_INFINITY] {
        for (kind, is_added) in [(Kind::Float, false), (Kind::BFloat16, false), (Kind::BFloat16, true)] {
            let masked = |scores: Tensor| match is_added {
                true => &scores + scores.zeros_like().masked_fill(&is_masked, fill),
                false => scores.masked_fill(&is_masked, fill),
            };
            let [scores, others] = [1, 2].map(|seed| random(&[16, 16], seed));
            let b = masked(scores.copy());
            let hint = |a: Tensor| hint(masked(a).to_kind(kind), &b).unwrap_or_default();
            let case = format!("{fill} in {kind:?}");
            assert!(hint(&scores * 8.5).starts_with("scaled by 8."), "{case}");
            assert!(hint(&scores + 2.55).starts_with("shifted by 2.5"), "{case}");
            assert_eq!(hint(others), "", "{case}");
            assert!(hint(scores.nextafter(&(&scores * 2))).starts_with("rounding"), "{case}");
        }
    }
}

#[test]
fn a_gradient_that_should_be_0_is_no_steps_worst() {
    let scratch = Scratch::new();
    let [a, b] = [("a", 1), ("b", 0)].map(|(file, side)| {
        let (noise, drifted) =
            (random(&[8], side) * 1e-9, |by: f64| random(&[8], 5) * (1.0 + by * side as f64));
        let steps = [
            ("x", drifted(1e-4)),
            ("bias.grad", noise.copy()),
            ("x@1", drifted(1e-2)),
            ("bias.grad@1", noise),
        ];
        TensorFile::open(recorded(&scratch, file, &steps)).unwrap()
    });
    let steps = TensorDiff::between(&a, &b, Tolerance::default()).unwrap().steps;
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step.worst.as_deref().unwrap())), ["x", "x@1"]);
}

#[test]
fn rounding_is_that_of_the_narrowest_type_that_the_values_went_through() {
    let b = random(&[500], 1);
    let rounding = |dtype| Some(format!("rounding in {dtype}"));
    assert_eq!(hint((&b * 3.7).sinh().asinh() / 3.7, &b), rounding("F32"));
    assert_eq!(hint(b.to_kind(Kind::Half), &b), rounding("F16"));
    assert_eq!(hint(b.to_kind(Kind::BFloat16).to_kind(Kind::Float), &b), rounding("BF16"));
    for (kind, dtype) in [(Kind::Float, "F32"), (Kind::BFloat16, "BF16")] {
        let b = b.to_kind(kind);
        assert_eq!(hint(b.nextafter(&(&b * 2)), &b), rounding(dtype));
    }
}

#[test]
fn in_a_watched_model_rounding_may_grow_from_layer_to_layer_but_not_leap() {
    let (scratch, variables) = (Scratch::new(), nn::VarStore::new(Device::Cpu));
    let [a, b] = [("a", 1.0), ("b", 0.0)].map(|(file, noise)| {
        let mut recorder = Recorder::new();
        recorder.watch(&variables);
        for (seed, error) in (0..).zip([5e-7, 1.5e-6, 4e-6, 1e-5, 2e-4, 5e-7]) {
            // The fourth has a long tail, as errors have after a softmax.
            let tail = Tensor::arange(1000, kind::FLOAT_CPU).eq(0) * if seed == 3 { 15 } else { 0 };
            let x = random(&[1000], seed).sign() + (random(&[1000], seed + 9) + tail) * error * noise;
            drop(record_output("layer", x));
        }
        recorder.save(scratch.path(file)).unwrap();
        TensorFile::open(scratch.path(file)).unwrap()
    });
    let diff = TensorDiff::between(&a, &b, Tolerance::default()).unwrap();
    assert_eq!(diff.tensors.iter().map(|tensor| tensor.hints.len()).collect::<Vec<_>>(), [1, 1, 1, 1, 0, 0]);
    assert_eq!(diff.first_beyond_rounding().unwrap().name, "layer#5");
}

#[test]
fn integers_and_single_values_get_a_hint_only_on_evidence() {
    let (ids, one) = (Tensor::from_slice(&[4_i64, 9, 2, 7, 7, 30]), |value: f32| Tensor::from(value));
    assert_eq!(hint(&ids + 1, &ids).unwrap(), "shifted by 1");
    assert_eq!(hint(ids.flip(0), &ids).unwrap(), "permuted");
    assert_eq!(hint(ids.to_kind(Kind::Int), &ids), None);
    assert_eq!(hint(Tensor::from(8_i64), &Tensor::from(4_i64)), None);
    assert_eq!(hint(one(3.7 * 512.0), &one(3.7)).unwrap(), "scaled by 512");
    assert_eq!(hint(one(3.9), &one(3.7)), None);
}

#[test]
fn other_differences_get_no_hint() {
    // One value that is a little off is no shift of them all.
    let b = random(&[1000], 1) * 0.1 + 1;
    assert_eq!(hint(&b + Tensor::arange(1000, kind::FLOAT_CPU).eq(0) * 5e-6, &b), None);
    for (kind, seed) in
        [Kind::Float, Kind::BFloat16].into_iter().flat_map(|kind| (0..12).map(move |seed| (kind, seed)))
    {
        let shape: &[i64] = [&[7][..], &[4, 4], &[2, 3, 5], &[50, 50]][seed as usize % 4];
        let (b, other) = (random(shape, seed), random(shape, seed + 100));
        let with_first =
            |x: &Tensor, value: f64| x.flatten(0, -1).index_fill(0, &Tensor::from(0_i64), value).view(shape);
        let cases = [
            (other.copy(), b.copy()),
            (&b + &other * 0.3, b.copy()),
            (&b * (&other + 2), b.copy()),
            (b.zeros_like(), b.copy()),
            (with_first(&b, 3.0), b.copy()),
            (with_first(&b, f64::NAN), b.copy()),
            // A mask's value must not drown the others.
            (with_first(&other, -1e9), with_first(&b, -1e9)),
            (with_first(&b, -1e9), with_first(&b, -1e4)),
        ];
        for (index, (a, b)) in cases.into_iter().enumerate() {
            assert_eq!(hint(a.to_kind(kind), &b.to_kind(kind)), None, "case {index}, {kind:?}, seed {seed}");
        }
    }
}

#[test]
fn hints_are_in_the_table_and_in_the_json() {
    let scratch = Scratch::new();
    let [x, y, z] = [1, 2, 3].map(|seed| move || random(&[4], seed));
    let a = recorded(
        &scratch,
        "a",
        &[("r", x().nextafter(&y())), ("q", y()), ("k", z() * 8), ("ours", x() + y())],
    );
    let b = recorded(&scratch, "b", &[("r", x()), ("q", z()), ("k", z()), ("v", y()), ("theirs", x() + y())]);
    let table = tokenloom(["diff", &a, &b]).finish().exits(1).stdout;
    let beyond = "the first beyond rounding is `q`";
    assert_mentions(
        &table,
        &["result          hint", "4 of 4 differ   scaled by 8\n", "equals B's `v`", beyond],
    );

    let report = super::diff_report(&[&a, &b], 1);
    let hints: Value = report["tensors"].as_array().unwrap().iter().map(|row| row["hints"].clone()).collect();
    let equals = |name, file| json!([{"kind": "equals", "name": name, "file": file}]);
    let expected = json!([
        [{"kind": "rounding", "dtype": "F32"}],
        equals("v", "B"),
        [{"kind": "scaled", "factor": 8.0}],
        equals("theirs", "B"),
        equals("q", "A"),
        equals("ours", "A"),
    ]);
    assert_eq!(hints, expected);
    assert_eq!([&report["first_difference"], &report["first_beyond_rounding"]], ["r", "q"]);
}
