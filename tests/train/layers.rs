//! The layers and AdamW give PyTorch's bits, and refuse what they cannot do.

use std::collections::BTreeMap;

use tokenloom::tch::{self, Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::train::{AdamW, LayerNorm, Linear, Recorder};

use super::{assert_bit_equal, python};
use crate::support::{Finish, Scratch, assert_mentions};
use crate::torch::global_generator;

fn record_training(recorder: &mut Recorder, kind: Kind, inputs: u64, outputs: u64) -> tokenloom::Result<()> {
    tch::manual_seed(inputs as i64);
    let mut variables = nn::VarStore::new(Device::Cpu);
    variables.set_kind(kind);
    let first = Linear::new(variables.root() / "first", inputs, outputs)?;
    let norm = LayerNorm::new(variables.root() / "norm", outputs)?.eps(1e-3);
    let last = Linear::without_bias(variables.root() / "last", outputs, 7)?;
    let sometimes = Linear::new(variables.root() / "sometimes", 7, 7)?;
    let weights = BTreeMap::from_iter(variables.variables());
    weights.iter().try_for_each(|(name, weight)| recorder.record(name, weight))?;

    let tuned = AdamW::builder().betas(0.4, 0.95).eps(1e-6).weight_decay(0.3).decay_only(|_, w| w.dim() >= 2);
    let mut optimizer = if inputs == 3 { tuned } else { AdamW::builder() }.build(&variables)?;
    for step in 0..25 {
        if step == 10 {
            optimizer.set_learning_rate(0.03)?;
        }
        let x = first.forward(&Tensor::randn([4, inputs as i64], FLOAT_CPU).to_kind(kind))?;
        let x = last.forward(&norm.forward(&x)?)?;
        if step % 3 == 1 { sometimes.forward(&x)? } else { x }.square().mean(None).backward();
        optimizer.step()?;
        optimizer.zero_grad()?;
    }
    weights.iter().try_for_each(|(name, weight)| recorder.record(name, weight))
}

#[test]
fn weights_equal_pytorchs_at_the_start_and_after_training() {
    let (scratch, mut recorder) = (Scratch::new(), Recorder::new());
    let (ours, theirs) = (scratch.path("ours"), scratch.path("theirs"));
    // Layer norm's gradient is summed thread by thread, so its bits depend on their number.
    let threads = tch::get_num_threads().to_string();
    python(&["tests/train/layers.py", &theirs]).env("OMP_NUM_THREADS", threads).finish().exits(0);
    let _generator = global_generator();
    for kind in [Kind::Float, Kind::Double, Kind::BFloat16] {
        for (inputs, outputs) in [(1, 1), (3, 5), (37, 129)] {
            record_training(&mut recorder, kind, inputs, outputs).unwrap();
        }
    }
    recorder.save(&ours).unwrap();
    assert_bit_equal(&ours, &theirs, 3 * 3 * 2 * 7);
}

#[test]
fn bad_sizes_inputs_and_settings_are_errors() {
    let _generator = global_generator();
    let variables = nn::VarStore::new(Device::Cpu);
    let path = variables.root() / "layer";
    let linear = |inputs, outputs| Linear::new(&path, inputs, outputs);
    assert_mentions(&linear(0, 3).unwrap_err().to_string(), &["layer.weight", "[3, 0]", "at least 1"]);
    assert_mentions(&linear(u64::MAX, 1 << 40).unwrap_err().to_string(), &["layer.weight", "GB"]);
    assert!(variables.is_empty());

    let wrong_width = linear(2, 3).unwrap().forward(&Tensor::zeros([4, 5], FLOAT_CPU));
    assert_mentions(&wrong_width.unwrap_err().to_string(), &["4x5", "2x3"]);
    assert_mentions(&linear(2, 3).unwrap_err().to_string(), &["layer.weight", "exists already"]);

    for (builder, name) in [
        (AdamW::builder().learning_rate(f64::NAN), "learning_rate"),
        (AdamW::builder().betas(0.9, 1.0), "betas"),
        (AdamW::builder().eps(-1.0), "eps"),
        (AdamW::builder().weight_decay(f64::INFINITY), "weight_decay"),
    ] {
        assert_mentions(&builder.build(&variables).unwrap_err().to_string(), &[name]);
    }
}
