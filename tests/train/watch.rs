//! What Rust's recorder takes from a watched model. `slips.rs` holds it to Python's.

use tokenloom::tch::{Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::train::{Linear, RMSNorm, Recorder, record_output};
use tokenloom::{InputEmbedding, TensorFile, create_dataloader};

use super::diff_report;
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};
use crate::torch::global_generator;

fn names(recorder: &Recorder) -> String {
    let scratch = Scratch::new();
    recorder.save(scratch.path("x")).unwrap();
    let file = TensorFile::open(scratch.path("x")).unwrap();
    file.tensors().map(|tensor| &*tensor.spec.name).collect::<Vec<_>>().join(" ")
}

fn norm(variables: &nn::VarStore, name: &str) -> RMSNorm {
    RMSNorm::new(variables.root() / name, 2).unwrap()
}

fn ones() -> Tensor {
    Tensor::ones(2, FLOAT_CPU)
}

#[test]
fn layers_record_themselves_under_their_paths_while_their_store_is_watched() {
    let _generator = global_generator();
    let [mut variables, unwatched] = [(); 2].map(|()| nn::VarStore::new(Device::Cpu));
    let sizes = InputEmbedding::builder().vocab_size(50_257).max_length(2).dim(2);
    let input = sizes.build(variables.root() / "input").unwrap();
    let (head, gate) =
        (Linear::tied(input.token().weight()).unwrap(), variables.root().sub("gate").ones("w", &[2]));
    let (ours, theirs) = (norm(&variables, "norm"), norm(&unwatched, "norm"));
    let loader = create_dataloader("One two three.").max_length(2).batch_size(1).build().unwrap();
    let batch = loader.epoch(0).next().unwrap().unwrap();
    let forward = || {
        let x = ours.forward(&ours.forward(&input.forward(&batch).unwrap()).unwrap()).unwrap();
        drop(theirs.forward(&ones()).unwrap());
        drop(head.forward(&record_output("act", record_output(&gate, x * &gate).relu())).unwrap());
    };

    let mut recorder = Recorder::new();
    forward();
    recorder.watch(&variables);
    recorder.watch(&variables);
    // This moves every weight in memory.
    variables.set_kind(Kind::Double);
    forward();
    recorder.unwatch();
    forward();
    assert_eq!(names(&recorder), "input.token_embedding input.position_embedding input norm norm#2 gate act");
}

#[test]
fn chosen_steps_have_weights_then_outputs_then_gradients_from_the_last_layer_back() {
    let variables = nn::VarStore::new(Device::Cpu);
    let [last, first, _unused] = ["last", "first", "unused"].map(|name| norm(&variables, name));
    let _buffer = variables.root().zeros_no_train("buffer", &[1]);
    let mut recorder = Recorder::new().steps(|step| step == 2).gradients(true).weights(true);
    recorder.watch(&variables);
    let expected = "last.weight@2 first.weight@2 unused.weight@2 first@2 last@2 loss@2 \
                    last.weight.grad@2 first.weight.grad@2 unused.weight.grad@2";
    for step in 0..4 {
        let loss = last.forward(&first.forward(&ones()).unwrap()).unwrap().sum(None);
        recorder.record("loss", &loss).unwrap();
        loss.backward();
        // Saving within a step changes nothing.
        assert_eq!(names(&recorder), if step < 2 { "" } else { expected });
        recorder.step().unwrap();
    }
}

#[test]
fn a_missing_gradient_differs_from_any_other_and_on_both_sides_is_a_warning() {
    let scratch = Scratch::new();
    let [missing, zero] = [("missing", Tensor::new()), ("zero", ones().zeros_like())]
        .map(|(file, gradient)| super::diff::recorded(&scratch, file, &[("w.grad", gradient)]));
    for (a, b, verdict) in [(&missing, &zero, "no_gradient_in_a"), (&zero, &missing, "no_gradient_in_b")] {
        assert_eq!(diff_report(&[a, b], 1)["tensors"][0]["verdict"], verdict);
    }
    let both = tokenloom(["diff", &missing, &missing]).finish().exits(0);
    assert_mentions(&both.stdout, &["no gradient in either"]);
    assert_mentions(&both.stderr, &["warning", "`w.grad`", "before `zero_grad`"]);
}

#[test]
fn an_output_that_cannot_be_kept_fails_the_step_and_the_save() {
    let (scratch, variables, mut recorder) =
        (Scratch::new(), nn::VarStore::new(Device::Cpu), Recorder::new());
    recorder.watch(&variables);
    drop(record_output("wide", ones().to_kind(Kind::ComplexDouble)));
    drop(record_output("fine", ones()));
    for error in [recorder.step(), recorder.save(scratch.path("x"))] {
        assert_mentions(&error.unwrap_err().to_string(), &["`wide` is ComplexDouble"]);
    }
}

#[test]
fn values_outlast_their_move_to_a_temporary_file() {
    let (scratch, mut recorder) = (Scratch::new(), Recorder::new());
    let tensors = [(1_u8, 3), (2, 64 << 20), (3, 5)];
    for (value, length) in tensors {
        recorder.record("x", &Tensor::full(length, i64::from(value), (Kind::Uint8, Device::Cpu))).unwrap();
    }
    recorder.save(scratch.path("x")).unwrap();
    let file = TensorFile::open(scratch.path("x")).unwrap();
    let expected = tensors.map(|(value, length)| vec![value; length as usize]);
    assert!(file.tensors().map(|tensor| tensor.bytes).eq(&expected));
}
