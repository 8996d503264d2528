//! `tokenloom diff`, on files whose differences are known.

use serde_json::{Value, json};
use tokenloom::tch::{Kind, Tensor};
use tokenloom::train::Recorder;
use tokenloom::{TensorDiff, TensorFile, Tolerance};

use super::{diff_report, python};
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

pub fn recorded(scratch: &Scratch, file: &str, tensors: &[(&str, Tensor)]) -> String {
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
    assert_eq!(Tolerance::new(0.0, 0.0).unwrap(), Tolerance::default());
    for bad in ["-1", "nan", "inf"] {
        tokenloom(["diff", "a", "b", "--rtol", bad]).finish().refuses(&["rtol", "finite"]);
    }
}

#[test]
fn the_automatic_tolerance_gives_the_verdicts_of_assert_close() {
    const VERDICTS: &str = "
import itertools, json, sys, torch
from tokenloom_recorder import Recorder
a, b, verdicts = Recorder(), Recorder(), []
kinds = torch.float64, torch.float32, torch.float16, torch.bfloat16
for ours, theirs, value, power in itertools.product(kinds, kinds, [0.0, -300.0], range(-100, 12)):
    x, y = (torch.tensor(number, dtype=torch.float64) for number in [value + 1.2**power, value])
    x, y = x.to(ours), y.to(theirs)
    a.record('x', x), b.record('x', y)
    try:
        torch.testing.assert_close(x, y, check_dtype=False)
        verdicts.append(True)
    except AssertionError:
        verdicts.append(False)
a.save(sys.argv[1]), b.save(sys.argv[2])
print(json.dumps(verdicts))
";
    let scratch = Scratch::new();
    let (a, b) = (scratch.path("a"), scratch.path("b"));
    let expected = python(&["-c", VERDICTS, &a, &b]).finish().json();
    let [a, b] = [a, b].map(|path| TensorFile::open(path).unwrap());
    let diff = TensorDiff::between(&a, &b, Tolerance::auto()).unwrap();
    assert_eq!(diff.tensors.iter().map(|tensor| tensor.verdict.agrees()).collect::<Value>(), expected);

    let (auto, narrow) = (["--tolerance", "auto"], || floats(&[0.001, 100.0]).to_kind(Kind::BFloat16));
    assert_eq!(compared(narrow(), floats(&[0.001, 101.0]), &auto, 0)["verdict"], "close");
    assert_eq!(compared(narrow(), floats(&[0.002, 101.0]), &auto, 1)["verdict"], "values_differ");
    compared(narrow(), floats(&[0.002, 101.0]), &[&auto[..], &["--atol", "0.01"]].concat(), 0);
    assert_eq!(compared(Tensor::from(1_i64), Tensor::from(1_f32), &auto, 1)["verdict"], "types_differ");
}

#[test]
fn names_are_renamed_ignored_and_filtered_in_both_files_at_every_step() {
    let scratch = Scratch::new();
    let file = |file, names: [&str; 4], loss: f32| {
        let values = [1.0, 2.0, 3.0, loss].map(Tensor::from);
        recorded(&scratch, file, &names.into_iter().zip(values).collect::<Vec<_>>())
    };
    let a = file("a", ["blocks.0.attn", "blocks.0.attn#2@7", "gelu", "loss@7"], 4.0);
    let b = file("b", ["model.h.0.self_attn", "model.h.0.self_attn#2@7", "act#2", "loss@7"], 5.0);
    let renames =
        ["--rename", r"^model\.h\.(\d+)=blocks.$1", "--rename", "attn$=self_attn", "--rename=act#2=gelu"];
    let names = |flags: &[&str], status| {
        let report = diff_report(&[&[&*a, &b], &renames[..], flags].concat(), status);
        let names = report["tensors"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
        (names.collect::<Vec<_>>().join(" "), report["warnings"].clone())
    };
    assert_eq!(names(&[], 1), ("blocks.0.self_attn blocks.0.self_attn#2@7 gelu loss@7".into(), json!([])));
    assert_eq!(names(&["--only-different"], 1).0, "loss@7");
    assert_eq!(names(&["--ignore", "^loss$", "--ignore", "self_attn"], 0).0, "gelu");
    assert_eq!(
        names(&["--ignore", "@7", "--ignore", "typo"], 0),
        ("blocks.0.self_attn gelu".into(), json!(["no name matches `typo`"]))
    );
    let printed = tokenloom(["diff", &a, &a, "--only-different"]).finish().exits(0).stdout;
    assert_eq!(printed, "tensors that agree: all 4, and 4 of them bit for bit\n");

    let refusals: [(_, &[_]); 7] = [
        (["--rename", "gelu"], &["REGEX=NEW"]),
        (["--rename", "(gelu)=$1_new"], &["`$1_new` is no group"]),
        (["--rename", r"(gelu)=mlp.\1"], &["is no group"]),
        (["--rename", "(=x"], &["`(` is no regular expression"]),
        (["--rename", "gelu=blocks.0.attn"], &["both `blocks.0.attn` and `gelu`"]),
        (["--ignore", ""], &["empty pattern"]),
        (["--ignore", "."], &["ignored", "nothing to compare"]),
    ];
    for (flags, words) in refusals {
        tokenloom(["diff", &a, &b]).args(flags).finish().refuses(words);
    }
}

#[test]
fn the_error_is_shown_by_step_or_by_repeat() {
    let scratch = Scratch::new();
    for has_steps in [true, false] {
        let [a, b] = [("a", 0.25), ("b", 0.0)].map(|(file, drift)| {
            let mut recorder = Recorder::new();
            for step in 0..30_u8 {
                recorder.record("ids", &Tensor::from(step)).unwrap();
                recorder
                    .record("loss", &floats(&[3.0 + drift * f32::from(step.saturating_sub(3)), 4.0]))
                    .unwrap();
                if has_steps {
                    recorder.step().unwrap();
                }
            }
            recorder.save(scratch.path(file)).unwrap();
            scratch.path(file)
        });
        let steps = diff_report(&[&a, &b], 1)["steps"].take();
        let worst = if has_steps { "loss@23" } else { "loss#24" };
        assert_eq!((steps.as_array().unwrap().len(), &steps[3]["differing"]), (30, &json!(0)));
        assert_eq!(
            steps[23],
            json!({"step": 23, "tensors": 2, "differing": 1, "max_abs": 5.0, "rel_l2": 1.0, "worst": worst})
        );
        let table = tokenloom(["diff", &a, &b]).finish().exits(1).stdout;
        assert_mentions(
            &table,
            &["\n3     0 of 2  0 ", "\n4     1 of 2  2.50e-1  5.00e-2", "\n29    1 of 2  6.50e0"],
        );
        assert!(!table.contains("\n28 "), "{table}");
    }
}

#[test]
fn nan_on_both_sides_is_a_warning_or_on_request_a_failure() {
    let scratch = Scratch::new();
    let a =
        recorded(&scratch, "a", &[("fine", floats(&[f32::INFINITY])), ("loss", floats(&[1.0, f32::NAN]))]);
    let warned = tokenloom(["diff", &a, &a]).finish().exits(0).stderr;
    assert_eq!(warned, "warning: both sides have NaN in `loss`; --fail-on-nan makes that a difference\n");
    let report = diff_report(&[&a, &a, "--fail-on-nan"], 1);
    assert_eq!([&report["first_difference"], &report["tensors"][1]["verdict"]], ["loss", "nan_in_both"]);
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
