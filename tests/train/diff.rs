//! `tokenloom diff`, on files whose differences are known.

use serde_json::{Value, json};
use tokenloom::tch::{Kind, Tensor};
use tokenloom::train::Recorder;
use tokenloom::{TensorDiff, TensorFile, Tolerance};

use super::diff_report;
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

fn recorded(scratch: &Scratch, file: &str, tensors: &[(&str, Tensor)]) -> String {
    let mut recorder = Recorder::new();
    tensors.iter().for_each(|(name, tensor)| recorder.record(name, tensor).unwrap());
    recorder.save(scratch.path(file)).unwrap();
    scratch.path(file)
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(values)
}

fn compared(a: Tensor, b: Tensor, flags: &[&str], status: i32) -> Value {
    let scratch = Scratch::new();
    let (a, b) = (recorded(&scratch, "a", &[("x", a)]), recorded(&scratch, "b", &[("x", b)]));
    diff_report(&[&[&*a, &b], flags].concat(), status)["tensors"][0].take()
}

fn by_hand(header: &Value, data_bytes: usize) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data_bytes]].concat()
}

#[test]
fn each_kind_of_difference_is_reported_in_the_recorded_order() {
    let scratch = Scratch::new();
    let one = || floats(&[1.0]);
    let square = |third| floats(&[1.0, 2.0, third, 4.0]).view([2, 2]);
    let a = [("z", one()), ("y", square(3.0)), ("shape", one()), ("type", one()), ("a\x1b[2J", one())];
    let b = [
        ("b", one()),
        ("type", one().to_kind(Kind::Half)),
        ("shape", one().get(0)),
        ("y", square(2.0)),
        ("z", one()),
    ];
    let (a, b) = (recorded(&scratch, "a", &a), recorded(&scratch, "b", &b));
    let expected = r"tensor      shape     type       max abs  max rel  max ULP    NaNs  result
z           [1]       F32        0        0        0          0     equal
y           [2, 2]    F32        1.00e0   5.00e-1  4,194,304  0     1 of 4 differ
shape       [1] / []  F32        -        -        -          -     shapes differ
type        [1]       F32 / F16  0        0        -          0     types differ
a\u{1b}[2J  [1]       F32        -        -        -          -     missing from B
b           [1]       F32        -        -        -          -     missing from A

tensors that differ: 5 of 6
the first is `y`: at [1, 0], A has 3.0 and B has 2.0
";
    assert_eq!(tokenloom(["diff", &a, &b]).finish().exits(1).stdout, expected);
    let report = diff_report(&[&a, &b], 1);
    assert_eq!((&report["ok"], &report["first_difference"]), (&json!(false), &json!("y")));
    assert_eq!(report["tensors"][4]["verdict"], "only_in_a");
    assert_eq!(diff_report(&[&a, &a], 0)["first_difference"], Value::Null);
}

#[test]
fn tolerances_are_those_of_isclose_and_never_excuse_an_integer() {
    let with = |flags: &[&str], status| compared(floats(&[5.0]), floats(&[4.0]), flags, status);
    assert_eq!(with(&["--atol", "1"], 0)["verdict"], "close");
    with(&["--atol", "0.99"], 1);
    with(&["--rtol", "0.25"], 0);
    with(&["--rtol", "0.24"], 1);
    with(&["--atol", "0.5", "--rtol", "0.125"], 0);
    let ids = compared(Tensor::from(i64::MAX), Tensor::from(i64::MAX - 1), &["--atol", "9"], 1);
    assert_eq!(ids["values"]["max_abs"], 1.0);
    for bad in ["-1", "nan", "inf"] {
        tokenloom(["diff", "a", "b", "--rtol", bad]).finish().refuses(&["rtol", "finite"]);
    }
}

#[test]
fn ulps_count_the_floats_of_the_tensors_own_type() {
    for (kind, epsilon) in [(Kind::BFloat16, -7), (Kind::Half, -10), (Kind::Float, -23), (Kind::Double, -52)]
    {
        let [a, b] = [-1.0, -1.0 - 3.0 * 2_f64.powi(epsilon)].map(|value| Tensor::from(value).to_kind(kind));
        assert_eq!(compared(a, b, &[], 1)["values"]["max_ulp"], 3, "{kind:?}");
    }
    let least = f32::from_bits(1);
    assert_eq!(compared(floats(&[least]), floats(&[-least]), &[], 1)["values"]["max_ulp"], 2);
    assert_eq!(compared(floats(&[0.0]), floats(&[-0.0]), &[], 0)["verdict"], "close");
}

#[test]
fn no_tolerance_hides_a_nan_or_an_infinity() {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let a = floats(&[nan, infinity, nan, infinity, 1.0]);
    let b = floats(&[nan, infinity, 1.0, -infinity, infinity]);
    assert_eq!(compared(a.copy(), a.copy(), &[], 0)["values"]["nans"], json!([2, 2]));
    let values = &compared(a, b, &["--atol", "1e30", "--rtol", "1"], 1)["values"];
    assert_eq!((&values["differing"], &values["nans"]), (&json!(3), &json!([2, 1])));
    assert_eq!(values["first"], json!({"index": [2], "a": "NaN", "b": "1.0"}));
}

#[test]
fn a_file_with_no_order_takes_the_others_or_goes_by_name() {
    let scratch = Scratch::new();
    let entry = |at: u64| json!({"dtype": "U8", "shape": [], "data_offsets": [at, at + 1]});
    let plain =
        scratch.write("plain", by_hand(&json!({"x.10": entry(0), "x.9": entry(1), "w": entry(2)}), 3));
    let ordered = recorded(&scratch, "ordered", &["x.9", "w", "x.10"].map(|name| (name, Tensor::from(0_u8))));
    for (other, expected) in [(&plain, ["w", "x.9", "x.10"]), (&ordered, ["x.9", "w", "x.10"])] {
        let report = diff_report(&[&plain, other], 0);
        assert_eq!([0, 1, 2].map(|index| report["tensors"][index]["name"].as_str().unwrap()), expected);
    }
}

#[test]
fn damaged_files_are_clear_errors() {
    let scratch = Scratch::new();
    let good = recorded(&scratch, "good", &[("x", floats(&[1.0, 2.0]))]);
    let bytes = std::fs::read(&good).unwrap();
    let x = |dtype: &str, shape: Value, end: u64| {
        by_hand(&json!({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}), 8)
    };
    let cases: [(&[u8], &[&str]); 10] = [
        (b"", &["empty"]),
        (b"some ordinary text", &["no safetensors file"]),
        (b"PK\x03\x04 as torch.save writes", &["safetensors.torch.save_file"]),
        (&bytes[..20], &["header", "cut"]),
        (&bytes[..bytes.len() - 3], &["`x` is F32 [2]", "8 bytes, but has 5", "cut"]),
        (&[&bytes[..], b"more"].concat(), &["4 bytes follow"]),
        (&x("F31", json!([2]), 8), &["`x`", "F31"]),
        (&x("F32", json!([3]), 8), &["`x` is F32 [3]", "12 bytes", "0..8"]),
        (&x("F32", json!([-2]), 8), &["`x`", "damaged"]),
        (&x("F32", json!([u64::MAX, 2]), 8), &["`x`", "no file can hold"]),
    ];
    for (contents, words) in cases {
        let bad = scratch.write("bad", contents);
        tokenloom(["diff", &good, &bad]).finish().refuses(&[words, &[&bad]].concat());
    }
    tokenloom(["diff", &scratch.path("gone"), &good]).finish().refuses(&["gone"]);
    tokenloom(["diff", &scratch.path(""), &good]).finish().refuses(&["not a regular file"]);
    let empty = recorded(&scratch, "empty", &[]);
    tokenloom(["diff", &empty, &empty]).finish().refuses(&["nothing to compare"]);
}

#[test]
fn every_cut_is_refused_and_no_changed_byte_panics() {
    let scratch = Scratch::new();
    let good = recorded(&scratch, "good", &[("x", floats(&[1.0, 2.0])), ("ids", Tensor::from(7_i64))]);
    let (bytes, good) = (std::fs::read(&good).unwrap(), TensorFile::open(&good).unwrap());
    let mut random = fastrand::Rng::with_seed(5);
    for at in 0..bytes.len() {
        let cut = scratch.write("cut", &bytes[..at]);
        assert_mentions(&TensorFile::open(&cut).unwrap_err().to_string(), &[&cut]);
        for byte in [b'0', b'9', random.u8(..)] {
            let mut changed = bytes.clone();
            changed[at] = byte;
            let Ok(file) = TensorFile::open(scratch.write("changed", &changed)) else { continue };
            let diff = TensorDiff::between(&file, &good, Tolerance::default()).unwrap();
            let in_values = at >= bytes.len() - 16 && changed != bytes;
            assert!(!in_values || diff.first_difference().is_some(), "byte {at}");
        }
    }
}
