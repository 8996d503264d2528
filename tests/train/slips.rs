//! The usual slips of a port, planted one at a time. `tokenloom diff` must name the layer, and give no false hint.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tokenloom::tch::{self, Device, Kind, Reduction, Tensor, kind, nn};
use tokenloom::train::{
    AdamW, LayerNorm, Linear, Recorder, StateDict, autocast, load_weights, record_output,
};
use tokenloom::{PositionEmbedding, Result, TokenEmbedding};

use super::{diff_report, python};
use crate::support::{Finish, Scratch};
use crate::torch::global_generator;

const ROWS: i64 = 2;
const LENGTH: i64 = 8;
const VOCAB: u64 = 40;
const DIM: u64 = 32;
const HEADS: i64 = 2;

/// Those that a block can have are planted in the second.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Slip {
    TargetsNotShifted,
    PositionsFromOne,
    WeightNotTransposed,
    QueryAndKeySwapped,
    ScoresNotScaled,
    NoCausalMask,
    HeadsMergedWithoutTranspose,
    OtherEpsilon,
    UnbiasedVariance,
    NoBias,
    ExactGelu,
    SiluForGelu,
    DropoutLeftOn,
    NoResidual,
    NoFinalNorm,
    SumForMean,
    Detached,
    OtherWeightDecay,
}
use Slip::*;

/// How the port computes, which is no slip.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Arithmetic {
    Same,
    /// Norms by their formula, as a port to another library has them.
    Reordered,
    Autocast,
}

struct Block {
    path: String,
    norms: [LayerNorm; 2],
    /// The query, key, value and mix.
    attention: [Linear; 4],
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(path: &nn::Path) -> Result<Self> {
        let norm = |name| LayerNorm::new(path / name, DIM);
        let square = |name| Linear::without_bias(path / name, DIM, DIM);
        let (first_norm, attention) =
            (norm("attention_norm")?, [square("query")?, square("key")?, square("value")?, square("mix")?]);
        Ok(Self {
            path: path.components().collect::<Vec<_>>().join("."),
            norms: [first_norm, norm("mlp_norm")?],
            attention,
            up: Linear::new(path / "up", DIM, 2 * DIM)?,
            down: Linear::new(path / "down", 2 * DIM, DIM)?,
        })
    }

    fn forward(&self, x: &Tensor, slip: Option<Slip>, arithmetic: Arithmetic) -> Result<Tensor> {
        let record = |name: &str, output| record_output(&format!("{}.{name}", self.path), output);
        let [query, key, value, mix] = &self.attention;
        let normed = normalize(&self.norms[0], x, None, arithmetic)?;
        let heads = |layer: &Linear, computes: &Linear| {
            let output = record_output(layer.weight(), normed.linear(computes.weight(), None::<Tensor>));
            output.view([ROWS, LENGTH, HEADS, -1]).transpose(1, 2)
        };
        let (q, k) = match slip {
            Some(QueryAndKeySwapped) => (heads(query, key), heads(key, query)),
            _ => (heads(query, query), heads(key, key)),
        };
        let v = heads(value, value);
        let scale = if slip == Some(ScoresNotScaled) { 1.0 } else { 0.25 };
        let scores = record("scores", q.matmul(&k.transpose(2, 3)) * scale);
        let first_hidden = if slip == Some(NoCausalMask) { LENGTH } else { 1 };
        let hidden = Tensor::ones([LENGTH, LENGTH], (Kind::Bool, Device::Cpu)).triu(first_hidden);
        let weights = record("softmax", scores.masked_fill(&hidden, f64::NEG_INFINITY).softmax(-1, None));
        let attended = weights.matmul(&v);
        let attended =
            if slip == Some(HeadsMergedWithoutTranspose) { attended } else { attended.transpose(1, 2) };
        let x = x + mix.forward(&record("merged", attended.reshape(x.size())))?;

        let normed = normalize(&self.norms[1], &x, slip, arithmetic)?;
        let wide = match slip {
            Some(NoBias) => record_output(self.up.weight(), normed.linear(self.up.weight(), None::<Tensor>)),
            Some(Detached) => self.up.forward(&normed)?.detach(),
            _ => self.up.forward(&normed)?,
        };
        let activated = match slip {
            Some(ExactGelu) => wide.gelu("none"),
            Some(SiluForGelu) => wide.silu(),
            _ => wide.gelu("tanh"),
        };
        let narrow = self.down.forward(&record("activation", activated))?;
        let dropped = record("dropout", narrow.dropout(0.1, slip == Some(DropoutLeftOn)));
        Ok(record_output(&self.path, if slip == Some(NoResidual) { dropped } else { x + dropped }))
    }
}

fn normalize(norm: &LayerNorm, x: &Tensor, slip: Option<Slip>, arithmetic: Arithmetic) -> Result<Tensor> {
    if !matches!(slip, Some(OtherEpsilon | UnbiasedVariance)) && arithmetic != Arithmetic::Reordered {
        return norm.forward(x);
    }
    let eps = if slip == Some(OtherEpsilon) { 1e-6 } else { 1e-5 };
    let spread = (x.var_dim(-1, slip == Some(UnbiasedVariance), true) + eps).sqrt();
    Ok(record_output(norm.weight(), (x - x.mean_dim(-1, true, None)) / spread * norm.weight() + norm.bias()))
}

/// The original's recording, and its first weights.
static ORIGINAL: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let scratch = Scratch::new();
    let paths = ["recording", "weights"].map(|name| scratch.path(name));
    let threads = tch::get_num_threads().to_string();
    python(&["tests/train/slips.py", &paths[0], &paths[1]]).env("OMP_NUM_THREADS", threads).finish().exits(0);
    paths.map(|path| std::fs::read(path).unwrap())
});

fn port(scratch: &Scratch, slip: Option<Slip>, arithmetic: Arithmetic) -> Result<Recorder> {
    let weights = scratch.write("weights", &ORIGINAL[1]);
    let (_generator, variables) = (global_generator(), nn::VarStore::new(Device::Cpu));
    let root = variables.root();
    let token = TokenEmbedding::new(&root / "token", VOCAB, DIM)?;
    let position = PositionEmbedding::new(&root / "position", LENGTH as u64 + 1, DIM)?;
    let blocks = [Block::new(&(&root / "blocks" / 0))?, Block::new(&(&root / "blocks" / 1))?];
    let (norm, head) = (LayerNorm::new(&root / "norm", DIM)?, Linear::new(&root / "head", DIM, VOCAB)?);
    load_weights(&variables, weights)?;
    if slip == Some(WeightNotTransposed) {
        let mut weight = blocks[1].attention[3].weight().detach();
        weight.copy_(&weight.tr().copy());
    }
    let decay = if slip == Some(OtherWeightDecay) { 0.01 } else { 0.1 };
    let mut optimizer = AdamW::builder().learning_rate(1e-3).weight_decay(decay).build(&variables)?;

    let mut recorder = Recorder::new().gradients(true).weights(true);
    recorder.watch(&variables);
    for step in 0..2 {
        let ids = (Tensor::arange(ROWS * (LENGTH + 1), kind::INT64_CPU).square() + step).remainder(37);
        let ids = ids.view([ROWS, -1]);
        let targets = ids.narrow(1, i64::from(slip != Some(TargetsNotShifted)), LENGTH);
        recorder.record("targets", &targets)?;
        let loss = {
            let kind = if arithmetic == Arithmetic::Autocast { Kind::BFloat16 } else { Kind::Float };
            let _autocast = autocast(Device::Cpu, kind)?;
            let positions =
                Tensor::arange(LENGTH, kind::INT64_CPU) + i64::from(slip == Some(PositionsFromOne));
            let x = token.forward_ids(&ids.narrow(1, 0, LENGTH))? + position.forward_positions(&positions)?;
            let x = blocks[1].forward(&blocks[0].forward(&x, None, arithmetic)?, slip, arithmetic)?;
            let x = if slip == Some(NoFinalNorm) { x } else { normalize(&norm, &x, None, arithmetic)? };
            let reduction = if slip == Some(SumForMean) { Reduction::Sum } else { Reduction::Mean };
            let (logits, targets) = (head.forward(&x)?.flatten(0, 1), targets.flatten(0, 1));
            logits.cross_entropy_loss(&targets, None::<Tensor>, reduction, -100, 0.0)
        };
        recorder.record("loss", &loss)?;
        loss.backward();
        recorder.step()?;
        optimizer.step()?;
        optimizer.zero_grad()?;
    }
    Ok(recorder)
}

/// What `diff` says of this port. Each hint but `rounding` is checked with libtorch.
fn report(slip: Option<Slip>, arithmetic: Arithmetic, flags: &[&str], status: i32) -> Value {
    let scratch = Scratch::new();
    let (a, b) = (scratch.path("port"), scratch.write("original", &ORIGINAL[0]));
    port(&scratch, slip, arithmetic).unwrap().save(&a).unwrap();
    let report = diff_report(&[&[&*a, &b], flags].concat(), status);
    let [a, b] = [a, b].map(|path| StateDict::open(path).unwrap());
    let most_error = if arithmetic == Arithmetic::Autocast { 0.05 } else { 1e-4 };
    for tensor in tensors(&report) {
        let (name, hint) = (tensor["name"].as_str().unwrap(), &tensor["hints"][0]);
        if !hint.is_null() && hint["kind"] != "rounding" {
            let get = |file: &StateDict, name: &str| file.get(name).unwrap().to_kind(Kind::Double);
            let (ours, theirs) = (get(&a, name), get(&b, name));
            let error = unexplained(hint, &ours, &get(&b, hint["name"].as_str().unwrap_or(name)));
            let [error, size, difference] =
                [error, ours.copy(), ours - theirs].map(|x| x.norm().double_value(&[]));
            assert!(error <= most_error * size && error <= difference / 3.0, "{slip:?}: {tensor}");
        }
    }
    report
}

/// What is left of `a` after taking away what the hint makes of `b`.
fn unexplained(hint: &Value, a: &Tensor, b: &Tensor) -> Tensor {
    let whole = |value: &Value| value.as_i64().unwrap();
    match (hint["kind"].as_str().unwrap(), hint["offset"].as_f64(), hint["places"].as_i64()) {
        ("equals", ..) => a - b,
        ("scaled", ..) => a - b * hint["factor"].as_f64().unwrap(),
        ("transposed", ..) => a - b.transpose(whole(&hint["axes"][0]), whole(&hint["axes"][1])),
        ("permuted", ..) => a.flatten(0, -1).msort() - b.flatten(0, -1).msort(),
        ("shifted", Some(offset), _) => a - b - offset,
        ("shifted", _, Some(places)) => {
            let axis = whole(&hint["axis"]);
            (a - b.roll(places, axis)).narrow(axis, places.max(0), a.size()[axis as usize] - places.abs())
        }
        ("shifted", ..) => a - b - (a - b).flatten(0, -2).mean_dim(0, false, Kind::Double),
        _ => panic!("no slip here makes {hint}"),
    }
}

/// Each slip, the tensor where it first shows, and that tensor's hint.
fn slips() -> [(Slip, &'static str, Value); 18] {
    let equals = |name| json!({"kind": "equals", "name": name, "file": "B"});
    let scaled = |factor: f64| json!({"kind": "scaled", "factor": factor});
    [
        (TargetsNotShifted, "targets", json!({"kind": "shifted", "axis": 1, "places": 1})),
        (PositionsFromOne, "position", json!({"kind": "shifted", "axis": 0, "places": -1})),
        (WeightNotTransposed, "blocks.1.mix.weight", json!({"kind": "transposed", "axes": [0, 1]})),
        (QueryAndKeySwapped, "blocks.1.query", equals("blocks.1.key")),
        (ScoresNotScaled, "blocks.1.scores", scaled(4.0)),
        (NoCausalMask, "blocks.1.softmax", Value::Null),
        (HeadsMergedWithoutTranspose, "blocks.1.merged", json!({"kind": "permuted"})),
        (OtherEpsilon, "blocks.1.mlp_norm", Value::Null),
        (UnbiasedVariance, "blocks.1.mlp_norm", scaled((31.0_f64 / 32.0).sqrt())),
        (NoBias, "blocks.1.up", json!({"kind": "shifted", "axis": 2})),
        (ExactGelu, "blocks.1.activation", Value::Null),
        (SiluForGelu, "blocks.1.activation", Value::Null),
        (DropoutLeftOn, "blocks.1.dropout", Value::Null),
        (NoResidual, "blocks.1", equals("blocks.1.dropout")),
        (NoFinalNorm, "norm", Value::Null),
        (SumForMean, "loss", scaled(16.0)),
        (Detached, "blocks.1.up.bias.grad", Value::Null),
        (OtherWeightDecay, "token.weight@1", Value::Null),
    ]
}

fn tensors(report: &Value) -> impl Iterator<Item = &Value> {
    report["tensors"].as_array().unwrap().iter()
}

#[track_caller]
fn assert_found(report: &Value, key: &str, (slip, name, mut expected): (Slip, &str, Value)) {
    assert_eq!(report[key], name, "{slip:?}");
    let hint = &tensors(report).find(|tensor| tensor["name"] == name).unwrap()["hints"][0];
    if let (Some(factor), Some(found)) = (expected["factor"].as_f64(), hint["factor"].as_f64())
        && (found / factor - 1.0).abs() < 2e-3
    {
        expected["factor"] = found.into();
    }
    assert_eq!(hint, &expected, "{slip:?}");
}

#[test]
fn each_slip_is_found_at_its_layer_with_no_false_hint() {
    for (slip, name, hint) in slips() {
        let report = report(Some(slip), Arithmetic::Same, &[], 1);
        assert_found(&report, "first_difference", (slip, name, hint.clone()));
        assert_eq!(report["first_beyond_rounding"], name, "{slip:?}");
        // In the first step, a later tensor may inherit the slip's kind, and has no other.
        let first_step = tensors(&report).filter(|tensor| !tensor["name"].as_str().unwrap().contains('@'));
        for tensor in first_step.filter(|tensor| tensor["hints"] != json!([])) {
            // With the two swapped, the scores are k qᵀ.
            let are_scores = (slip, &tensor["name"]) == (QueryAndKeySwapped, &json!("blocks.1.scores"));
            let expected = if are_scores { &json!("transposed") } else { &hint["kind"] };
            assert_eq!(&tensor["hints"][0]["kind"], expected, "{slip:?}: {tensor}");
        }
    }
}

#[test]
fn a_faithful_port_has_the_same_bits() {
    let report = report(None, Arithmetic::Same, &[], 0);
    let named = |verdict: &str| -> Vec<_> {
        tensors(&report).filter(|tensor| tensor["verdict"] == verdict).map(|tensor| &tensor["name"]).collect()
    };
    assert_eq!(named("not_compared"), ["blocks", "output", "blocks@1", "output@1"]);
    // 30 weights before each step and after the last, and in a step their gradients, 32 outputs, the targets and the loss.
    assert_eq!(named("equal").len(), 3 * 30 + 2 * (30 + 32 + 2));
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn other_arithmetic_is_told_from_a_slip() {
    // Adam divides by the gradient's size, which makes the rounding of a tiny gradient a real difference at the next step.
    let first_step = ["--ignore", "@"];
    for (arithmetic, dtype) in [(Arithmetic::Reordered, "F32"), (Arithmetic::Autocast, "BF16")] {
        let clean = report(None, arithmetic, &[&first_step[..], &["--only-different"]].concat(), 1);
        assert!(tensors(&clean).count() > 50);
        for tensor in tensors(&clean) {
            assert_eq!(tensor["hints"], json!([{"kind": "rounding", "dtype": dtype}]), "{tensor}");
        }
        // These change less than bf16 does, or only the next step.
        let hidden: &[_] = match arithmetic {
            Arithmetic::Autocast => &[OtherWeightDecay, OtherEpsilon, ExactGelu],
            _ => &[OtherWeightDecay],
        };
        for mut case in slips().into_iter().filter(|(slip, ..)| !hidden.contains(slip)) {
            if matches!(case.0, HeadsMergedWithoutTranspose | SumForMean)
                && arithmetic == Arithmetic::Autocast
            {
                // With the errors of 16 bits, a permutation or one value's whole factor could be chance.
                case.2 = Value::Null;
            }
            assert_found(&report(Some(case.0), arithmetic, &first_step, 1), "first_beyond_rounding", case);
        }
    }
    report(None, Arithmetic::Reordered, &[&first_step[..], &["--tolerance", "auto"]].concat(), 0);
}
