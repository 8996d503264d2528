//! Weights from the files that PyTorch and transformers write, under other names and shapes.

use std::collections::BTreeMap;
use std::fs;

use tokenloom::tch::{Device, Kind, Tensor, nn};
use tokenloom::train::{Recorder, StateDict, load_weights, save_weights};

use super::{assert_bit_equal, python};
use crate::support::{Finish, Scratch, assert_mentions};

fn saved_by_pytorch() -> Scratch {
    let scratch = Scratch::new();
    python(&["tests/train/state_dict.py", &scratch.path("")]).finish().exits(0);
    scratch
}

/// A model whose variables have these shapes, and count up from `first`.
fn model(first: f64, shapes: &[(&str, &[i64])]) -> nn::VarStore {
    let variables = nn::VarStore::new(Device::Cpu);
    for (offset, &(name, shape)) in (0..).step_by(100).zip(shapes) {
        let values = Tensor::arange(shape.iter().product::<i64>(), (Kind::Float, Device::Cpu)).view(shape);
        let (folder, name) = name.split_once('.').unwrap();
        drop((variables.root() / folder).add(name, values + (first + f64::from(offset)), true));
    }
    variables
}

fn values(variables: &nn::VarStore) -> BTreeMap<String, Tensor> {
    variables.variables().into_iter().map(|(name, tensor)| (name, tensor.detach().copy())).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_tensors() {
    let scratch = saved_by_pytorch();
    let assert_holds = |state: StateDict, expected: &str, tensors| {
        let mut recorder = Recorder::new();
        state.names().for_each(|name| recorder.record(name, &state.get(name).unwrap()).unwrap());
        recorder.save(scratch.path("ours")).unwrap();
        assert_bit_equal(&scratch.path("ours"), &scratch.path(expected), tensors);
    };
    let open = |name| StateDict::open(scratch.path(name)).unwrap();
    let folders = ["safetensors", "safetensors/model.safetensors.index.json", "bins"];
    for name in
        ["zip.pt", "protocol5.pt", "stream.pt", "python2.pt", "no_checksums.pt"].into_iter().chain(folders)
    {
        assert_holds(open(name), "expected", 14);
    }
    assert!(open("nested.pt").names().any(|name| name == "optimizer.state.0.step"));
    assert_holds(
        open("nested.pt").ignore("^optimizer").unwrap().rename(r"^model\.", "").unwrap(),
        "expected",
        14,
    );
    assert_holds(open("float8.pt"), "float8.expected", 1);
}

#[test]
fn pickled_code_and_damage_are_refused() {
    let scratch = saved_by_pytorch();
    fs::remove_file(scratch.path("bins/shard-1")).unwrap();
    scratch.write("outside/model.safetensors.index.json", r#"{"weight_map": {"plain": "../expected"}}"#);
    scratch.write("nothing/config.json", "{}");
    for (name, words) in [
        ("code.pt", "`posix.mkdir`, and no pickled code is run"),
        ("module.pt", "torch.nn.modules.linear.Linear"),
        ("tensor.pt", "no dictionary"),
        ("negated.pt", "negated or conjugated"),
        ("protocol1.pt", "protocol below 2"),
        ("cycle.pt", "too deep"),
        ("bins", "shard-1"),
        ("outside", "outside the model's folder"),
        ("nothing", "has no model.safetensors"),
    ] {
        assert_mentions(&StateDict::open(scratch.path(name)).unwrap_err().to_string(), &[name, words]);
    }
    assert!(!fs::exists(scratch.path("made")).unwrap());

    let (mut random, plain) =
        (fastrand::Rng::with_seed(7), StateDict::open(scratch.path("expected")).unwrap());
    for name in ["zip.pt", "stream.pt"] {
        let whole = fs::read(scratch.path(name)).unwrap();
        for _ in 0..400 {
            assert!(StateDict::open(scratch.write("cut", &whole[..random.usize(..whole.len())])).is_err());
            let mut changed = whole.clone();
            changed[random.usize(..whole.len())] = random.u8(..);
            // Only the archive has checksums. The stream may give other values, and must not panic.
            if let (Ok(state), "zip.pt") = (StateDict::open(scratch.write("changed", changed)), name) {
                assert!(plain.names().all(|name| state.get(name).unwrap() == plain.get(name).unwrap()));
            }
        }
    }
}

#[test]
fn tensors_are_renamed_transposed_ignored_tied_and_converted() {
    let scratch = Scratch::new();
    let theirs = model(0.0, &[("h0.conv", &[2, 3]), ("wte.weight", &[4, 2]), ("h0.mask", &[5])]);
    save_weights(&theirs, scratch.path("theirs")).unwrap();
    let shapes: [(_, &[i64]); 4] =
        [("block0.conv", &[3, 2]), ("wte.weight", &[4, 2]), ("head.weight", &[4, 2]), ("new.mask", &[1])];
    let mut ours = model(1000.0, &shapes);
    ours.set_kind(Kind::Double);
    let (theirs, before) = (values(&theirs), values(&ours));
    let state =
        StateDict::open(scratch.path("theirs")).unwrap().ignore("mask$").unwrap().transpose("conv").unwrap();
    state.rename(r"^h(\d)", "block$1").unwrap().tie("head.weight", "wte.weight").load_into(&ours).unwrap();
    let expected =
        [&theirs["h0.conv"].tr(), &theirs["wte.weight"], &theirs["wte.weight"], &before["new.mask"]];
    for ((name, _), expected) in shapes.iter().zip(expected) {
        assert_eq!(values(&ours)[*name], expected.to_kind(Kind::Double), "{name}");
    }

    // A file with both names, and a model with one.
    save_weights(&ours, scratch.path("both")).unwrap();
    let (tied, both) = (model(7.0, &shapes[1..2]), StateDict::open(scratch.path("both")).unwrap());
    both.ignore("conv|mask").unwrap().tie("head.weight", "wte.weight").load_into(&tied).unwrap();
    assert_eq!(values(&tied)["wte.weight"], theirs["wte.weight"]);

    // As T5 is saved: the file has only a name that the model lacks.
    let two = model(9.0, &[("encoder.weight", &[4, 2]), ("decoder.weight", &[4, 2])]);
    let shared = StateDict::open(scratch.path("theirs")).unwrap().ignore("conv|mask").unwrap();
    shared.tie("encoder.weight", "wte.weight").tie("decoder.weight", "wte.weight").load_into(&two).unwrap();
    assert!(values(&two).values().all(|table| *table == theirs["wte.weight"]));
}

#[test]
fn a_mismatch_lists_every_tensor_at_fault_and_changes_nothing() {
    let scratch = Scratch::new();
    let path = scratch.path("theirs");
    let stored: [(_, &[i64]); 5] =
        [("a.good", &[2]), ("b.wide", &[3]), ("c.extra", &[1]), ("e.one", &[1]), ("e.two", &[1])];
    save_weights(&model(0.0, &stored), &path).unwrap();
    let ours = model(50.0, &[("a.good", &[2]), ("b.wide", &[4]), ("d.missing", &[1]), ("e.one", &[1])]);
    let (before, open) = (values(&ours), || StateDict::open(&path).unwrap());
    let faults =
        ["`b.wide` is F32 [3] in the file, and F32 [4]", "`c.extra`", "`d.missing` is missing", "`e.two`"];
    for refusal in [open().tie("e.one", "e.two").load_into(&ours), load_weights(&ours, &path)] {
        assert_mentions(&refusal.unwrap_err().to_string(), &[&faults[..], &["4 tensor(s)"]].concat());
        assert_eq!(values(&ours), before);
    }
    for (refusal, words) in [
        (open().rename("one|two", "same"), "both `e.one` and `e.two`"),
        (open().transpose("good"), "no transpose"),
        (open().ignore("("), "no regular expression"),
    ] {
        assert_mentions(&refusal.unwrap_err().to_string(), &[words]);
    }
}
