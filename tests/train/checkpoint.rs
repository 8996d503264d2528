//! A checkpoint resumes exactly. A bad one is an error, and changes nothing.

use std::collections::BTreeMap;
use std::fs;

use tokenloom::tch::{self, Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::train::{AdamW, Checkpoint, Linear, get_rng_state, load_weights, save_weights, set_rng_state};
use tokenloom::{Config, Layout, Loader, Store, TensorFile, TensorSpec};

use super::python;
use crate::support::{Finish, Scratch, assert_mentions};
use crate::torch::global_generator;

struct Run {
    variables: nn::VarStore,
    layers: Vec<Linear>,
    optimizer: AdamW,
}

impl Run {
    fn new(seed: i64, widths: &[u64]) -> Self {
        let _generator = global_generator();
        tch::manual_seed(seed);
        let variables = nn::VarStore::new(Device::Cpu);
        let layer = |(index, pair): (usize, &[u64])| Linear::new(variables.root() / index, pair[0], pair[1]);
        let layers = widths.windows(2).enumerate().map(layer).collect::<Result<_, _>>().unwrap();
        Self { optimizer: AdamW::builder().build(&variables).unwrap(), variables, layers }
    }

    /// Takes a step through the first `depth` layers, so that the others get no gradient.
    fn step(&mut self, depth: usize) {
        let start = Tensor::ones([2], FLOAT_CPU);
        let end = self.layers[..depth].iter().fold(start, |x, layer| layer.forward(&x).unwrap());
        end.square().sum(None).backward();
        self.optimizer.step().unwrap();
        self.optimizer.zero_grad().unwrap();
    }

    fn weights(&self) -> BTreeMap<String, Tensor> {
        self.variables.variables().into_iter().map(|(name, weight)| (name, weight.detach().copy())).collect()
    }

    fn save(&self, path: &str) -> tokenloom::Result<Checkpoint> {
        let batch = Config::default().loader()?.epoch(0).next().unwrap()?;
        let mut checkpoint = Checkpoint::new(2, batch.info.state);
        checkpoint.note = "a \"note\"\n".into();
        checkpoint.save(path, &self.optimizer).map(|()| checkpoint)
    }
}

fn saved_run(path: &str) -> (Run, Checkpoint) {
    let mut run = Run::new(1, &[2, 3, 4, 5]);
    run.step(1);
    run.step(2);
    let checkpoint = run.save(path).unwrap();
    (run, checkpoint)
}

#[test]
fn a_restored_run_goes_on_as_the_saved_one_does() {
    let scratch = Scratch::new();
    let (mut saved, checkpoint) = saved_run(&scratch.path("run"));
    let mut restored = Run::new(2, &[2, 3, 4, 5]);
    restored.step(3);
    let generator = global_generator();
    assert_eq!(Checkpoint::restore(scratch.path("run"), &mut restored.optimizer).unwrap(), checkpoint);
    drop(generator);
    for run in [&mut saved, &mut restored] {
        run.step(3);
        run.step(3);
    }
    assert_eq!(restored.weights(), saved.weights());
}

#[test]
fn dropout_and_epochs_from_the_global_generator_resume_after_any_step() {
    let (scratch, mut run) = (Scratch::new(), Run::new(1, &[2, 3]));
    let _generator = global_generator();
    for (layout, shuffle) in
        [(Layout::blocks(2), true), (Layout::blocks(2), false), (Layout::random(2), true)]
    {
        let store = Store::from_documents([Vec::from_iter(0..17)]);
        let loader =
            Loader::builder(layout).batch_size(3).shuffle(shuffle).workers(2).build(store).unwrap().tensors();
        let epochs = || std::iter::repeat_with(|| loader.epoch_from_global_rng()).flatten();
        let dropped = |batch: &tokenloom::TensorBatch| (batch.inputs() + 1.0).dropout(0.5, true);
        tch::manual_seed(3);
        let mut unbroken = Vec::new();
        for (step, batch) in epochs().map(Result::unwrap).take(10).enumerate() {
            unbroken.push(dropped(&batch));
            Checkpoint::new(0, batch.state().clone())
                .save(scratch.path(&step.to_string()), &run.optimizer)
                .unwrap();
        }
        for step in 0..9 {
            let state =
                Checkpoint::restore(scratch.path(&step.to_string()), &mut run.optimizer).unwrap().loader;
            let rest = loader.resume(&state).unwrap().chain(epochs());
            let resumed: Vec<_> = rest.take(9 - step).map(|batch| dropped(&batch.unwrap())).collect();
            assert_eq!(resumed, unbroken[step + 1..], "{layout:?} after step {step}");
            assert_eq!(loader.resume_until(&state, 3).unwrap().count(), 8 - step % 3);
        }
    }
}

#[test]
fn a_generators_state_is_pytorchs_and_a_damaged_one_changes_nothing() {
    const STATE: &str =
        "import torch; torch.manual_seed(9); torch.randn(5); print(torch.get_rng_state().tolist())";
    let theirs: Vec<u8> = serde_json::from_value(python(&["-c", STATE]).finish().json()).unwrap();
    let (scratch, mut run) = (Scratch::new(), Run::new(7, &[2, 3, 4, 5]));
    saved_run(&scratch.path("run"));
    let _generator = global_generator();
    tch::manual_seed(9);
    drop(Tensor::randn([5], FLOAT_CPU));
    let expected = Tensor::randn([3], FLOAT_CPU);
    set_rng_state(&Tensor::from_slice(&theirs), Device::Cpu).unwrap();
    assert_eq!(Tensor::randn([3], FLOAT_CPU), expected);

    // Base64 of the right length, but of a generator that was never seeded.
    let (mut bytes, key) = (fs::read(scratch.path("run")).unwrap(), br#"\"cpu\":\""#);
    let start = bytes.windows(key.len()).position(|found| found == key).unwrap() + key.len();
    bytes[start..start + 64].fill(b'A');
    let before = (run.weights(), get_rng_state(Device::Cpu).unwrap());
    let refusal = Checkpoint::restore(scratch.write("damaged", bytes), &mut run.optimizer).unwrap_err();
    assert_mentions(&refusal.to_string(), &["damaged", "generator"]);
    assert_eq!((run.weights(), get_rng_state(Device::Cpu).unwrap()), before);
}

#[test]
fn a_missing_cut_or_mismatched_file_is_named_and_changes_nothing() {
    let scratch = Scratch::new();
    let (good, weights) = (scratch.path("good"), scratch.path("weights"));
    save_weights(&saved_run(&good).0.variables, &weights).unwrap();
    let bytes = fs::read(&good).unwrap();
    let cut = scratch.write("cut", &bytes[..bytes.len() - 1]);
    let mut later = bytes.clone();
    let version = br#"\"version\":1,\"step"#;
    later[bytes.windows(version.len()).position(|found| found == version).unwrap() + 12] = b'2';

    let cases: [(&str, &[u64], &[&str]); 7] = [
        (&scratch.path("gone"), &[2, 3, 4, 5], &["cannot read"]),
        (&cut, &[2, 3, 4, 5], &["`optimizer.exp_avg_sq.1.weight`", "[4, 3]", "48 bytes, but has 47"]),
        (&good, &[2, 3, 4, 6], &["`2.bias`", "F32 [5] in the file", "F32 [6] in the model"]),
        (&good, &[2, 3, 4, 5, 6], &["`3.bias` is missing", "F32 [6]"]),
        (&good, &[2, 3], &["`1.bias` is F32 [4]", "no such tensor"]),
        (&weights, &[2, 3, 4, 5], &["no checkpoint"]),
        (&scratch.write("later", later), &[2, 3, 4, 5], &["version 2"]),
    ];
    for (path, widths, words) in cases {
        let (mut run, mut untouched) = (Run::new(7, widths), Run::new(7, widths));
        [&mut run, &mut untouched].into_iter().for_each(|run| run.step(1));
        let message = Checkpoint::restore(path, &mut run.optimizer).unwrap_err().to_string();
        assert_mentions(&message, &[words, &[path]].concat());
        [&mut run, &mut untouched].into_iter().for_each(|run| run.step(1));
        assert_eq!(run.weights(), untouched.weights(), "{message}");
    }
    assert_eq!(fs::read(&good).unwrap(), bytes);

    let mut halved = Run::new(7, &[2, 3, 4, 5]).variables;
    halved.set_kind(Kind::Half);
    let message = load_weights(&halved, &weights).unwrap_err().to_string();
    assert_mentions(&message, &["`0.bias`", "F32 [3] in the file", "F16 [3] in the model"]);
}

#[test]
fn a_write_that_fails_halfway_leaves_the_last_file_whole() {
    let scratch = Scratch::new();
    let path = scratch.path("run");
    saved_run(&path);
    let before = fs::read(&path).unwrap();
    let specs = ["a", "b"].map(|name| TensorSpec::new(name, "U8", [1 << 20]));
    let failed = TensorFile::write(&path, &specs, &[], |index| Ok(vec![0; (1 << 20) - index]));
    assert_mentions(&failed.unwrap_err().to_string(), &["`b`", "1048575"]);
    assert_eq!(fs::read(&path).unwrap(), before);
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 1);
}

#[test]
fn weights_go_to_pytorch_and_come_back() {
    const NEGATE: &str = "
import sys, torch
from safetensors.torch import load_file, save_file
model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 4))
model.load_state_dict(load_file(sys.argv[1]))
save_file({name: -weight for name, weight in model.state_dict().items()}, sys.argv[2])
";
    let (scratch, run) = (Scratch::new(), Run::new(3, &[2, 3, 4]));
    save_weights(&run.variables, scratch.path("ours")).unwrap();
    python(&["-c", NEGATE, &scratch.path("ours"), &scratch.path("theirs")]).finish().exits(0);
    let negated: BTreeMap<_, _> = run.weights().into_iter().map(|(name, weight)| (name, -weight)).collect();
    load_weights(&run.variables, scratch.path("theirs")).unwrap();
    assert_eq!(run.weights(), negated);
}
