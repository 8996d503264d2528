//! The two recorders agree, and the guide's walk finds its planted bug.

use tokenloom::TensorFile;
use tokenloom::tch::{Kind, Tensor, kind::FLOAT_CPU};
use tokenloom::train::Recorder;

use super::{assert_bit_equal, diff_report, example, python};
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

#[test]
fn the_guide_finds_the_planted_bug() {
    let scratch = Scratch::new();
    let (rust, original) = (scratch.path("rust"), scratch.path("python"));
    python(&["examples/porting/original.py", &original]).finish().exits(0);
    example("porting", &[&rust]).finish().exits(0);

    let printed = tokenloom(["diff", &rust, &original]).finish().exits(1).stdout;
    for text in [&printed, include_str!("../../docs/porting.md")] {
        assert_mentions(text, &["tensors that differ: 36 of 42", "the first is `activation`"]);
    }
    assert_eq!(diff_report(&[&rust, &original, "--atol", "1e-5"], 1)["first_difference"], "activation");
    assert_eq!(diff_report(&[&rust, &original, "--tolerance", "auto"], 1)["first_difference"], "activation");
    diff_report(&[&rust, &original, "--atol", "1e-3", "--ignore", "@"], 0);

    example("porting", &[&rust, "--fixed"]).finish().exits(0);
    assert_bit_equal(&rust, &original, 42);
}

#[test]
fn both_recorders_write_what_the_safetensors_package_does() {
    const RECORD: &str = "
import sys, torch
from safetensors.torch import load_file, save_file
from tokenloom_recorder import Recorder
rust, python, package = sys.argv[1:]
recorder, x = Recorder(), torch.arange(6.0).view(2, 3)
kinds = 'bool uint8 int8 int16 int32 int64 float16 bfloat16 float64 float8_e5m2 float8_e4m3fn'.split()
for kind in kinds:
    recorder.record('x', x.to(getattr(torch, kind))[1])
for name, tensor in {'x#2': x, 'turned': x.t(), 'none': x[:0], 'sparse': x.to_sparse(), 'é': x[1, 2]}.items():
    recorder.record(name, tensor)
recorder.record('x.grad', x.grad)
x.zero_()
recorder.save(python)
assert load_file(python)['turned'].tolist() == [[0, 3], [1, 4], [2, 5]]
save_file(load_file(rust), package, {'tokenloom.missing': '[\"x.grad\"]'})
";
    use Kind::*;
    let (mut recorder, mut x) = (Recorder::new(), Tensor::arange(6, FLOAT_CPU).view([2, 3]));
    for kind in [Bool, Uint8, Int8, Int16, Int, Int64, Half, BFloat16, Double, Float8e5m2, Float8e4m3fn] {
        recorder.record("x", &x.to_kind(kind).get(1)).unwrap();
    }
    let (sparse, scalar) = (x.to_sparse_sparse_dim(2), x.get(1).get(2));
    for (name, tensor) in
        [("x#2", &x), ("turned", &x.tr()), ("none", &x.narrow(0, 0, 0)), ("sparse", &sparse), ("é", &scalar)]
    {
        recorder.record(name, tensor).unwrap();
    }
    recorder.record("x.grad", &x.grad()).unwrap();
    _ = x.zero_();

    let scratch = Scratch::new();
    let [rust, theirs, package] = ["rust", "python", "package"].map(|name| scratch.path(name));
    recorder.save(&rust).unwrap();
    python(&["-c", RECORD, &rust, &theirs, &package]).finish().exits(0);
    assert_bit_equal(&rust, &theirs, 17);
    assert_bit_equal(&package, &theirs, 17);
    for path in [rust, theirs] {
        let file = TensorFile::open(path).unwrap();
        let names: Vec<_> = file.tensors().map(|tensor| tensor.spec.name.as_str()).collect();
        assert_eq!(names[9..], ["x#10", "x#11", "x#2#2", "turned", "none", "sparse", "é", "x.grad"]);
    }
}
