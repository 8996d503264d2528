//! The pieces of a training loop give the bits of PyTorch and transformers, in `pieces.py`, and refuse misuse.

use std::collections::BTreeMap;

use tokenloom::tch::{self, Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::train::{
    AdamW, AdamWBuilder, GradScaler, LambdaLR, LayerNorm, Linear, MicroBatches, RMSNorm, Recorder, autocast,
    clip_grad_norm_, normal_, sample_top_k, use_deterministic_algorithms,
};
use tokenloom::{Layout, Loader, Result, Store, TokenEmbedding};

use super::{assert_bit_equal, python};
use crate::support::{Finish, Scratch, assert_mentions};
use crate::torch::global_generator;

#[track_caller]
fn assert_equals_python(function: &str, tensors: usize, record: impl FnOnce(&mut Recorder) -> Result<()>) {
    let (scratch, mut recorder) = (Scratch::new(), Recorder::new());
    let (ours, theirs, threads) =
        (scratch.path("ours"), scratch.path("theirs"), tch::get_num_threads().to_string());
    python(&["tests/train/pieces.py", function, &theirs]).env("OMP_NUM_THREADS", threads).finish().exits(0);
    let _generator = global_generator();
    record(&mut recorder).and_then(|()| recorder.save(&ours)).unwrap();
    assert_bit_equal(&ours, &theirs, tensors);
}

fn record_loop(
    recorder: &mut Recorder,
    [kind, cast]: [Kind; 2],
    form: AdamWBuilder,
    clips: bool,
) -> Result<()> {
    tch::manual_seed(5);
    let mut variables = nn::VarStore::new(Device::Cpu);
    variables.set_kind(kind);
    let root = variables.root();
    let (gain, table) = (root.ones("gain", &[]), TokenEmbedding::new(&root / "table", 11, 24)?);
    let (norm, mix) = (LayerNorm::without_bias(&root / "norm", 24)?, Linear::new(&root / "mix", 24, 24)?);
    let (rms, last_rms) = (RMSNorm::new(&root / "rms", 24)?, RMSNorm::new(&root / "last_rms", 24)?.eps(1e-3));
    let head = Linear::tied(&(&root / "head").add("weight", table.weight().shallow_clone(), true))?;
    normal_(mix.weight(), 0.1, 0.3)?;

    let mut optimizer = form.learning_rate(0.01).build(&variables)?;
    let own = AdamW::builder().learning_rate(0.03).betas(0.5, 0.9).weight_decay(0.0);
    optimizer.add_param_group(|name, _| name.starts_with("mix."), own)?;
    let schedule = LambdaLR::cosine_with_warmup(2, 14, 0.1);
    let scaler =
        GradScaler::builder().init_scale(3e5).growth_factor(3.0).backoff_factor(0.3).growth_interval(2);
    let mut scaler = scaler.enabled(cast == Kind::Half).build(Device::Cpu)?;
    let documents = (0..42).map(|start| (start..start + 2 + start % 6).map(|id| id % 11).collect::<Vec<_>>());
    let loader = Loader::builder(Layout::padded(8))
        .batch_size(1)
        .shuffle(false)
        .build(Store::from_documents(documents))?;
    let (mut batches, mut step) = (loader.tensors().epoch(0), 0);
    while let Some(micro_batches) = MicroBatches::take(&mut batches, 3)? {
        schedule.apply(&mut optimizer, step)?;
        for batch in micro_batches.batches() {
            let casting = autocast(Device::Cpu, cast)?;
            let mixed = mix.forward(&norm.forward(&table.forward(batch)?)?)?.to_kind(kind);
            let logits = head.forward(&(last_rms.forward(&rms.forward(&mixed)?)? * &gain))?;
            let loss = micro_batches.cross_entropy(&logits, batch)?;
            drop(casting);
            scaler.scale(&loss)?.backward();
        }
        if clips {
            scaler.unscale_(&optimizer)?;
            let total = clip_grad_norm_(&variables.trainable_variables(), 0.7)?;
            recorder.record("norm", &total.nan_to_num(None, None, None))?;
        }
        scaler.step(&mut optimizer)?;
        scaler.update()?;
        optimizer.zero_grad()?;
        step += 1;
    }
    let scale = scaler.state_dict()?.map_or(1.0, |state| state.scale);
    // With no overflow, it would have grown seven times.
    assert!(scale < 3e5 * 3_f64.powi(6), "no step overflowed");
    recorder.record("scale", &scale.into())?;
    BTreeMap::from_iter(variables.variables())
        .iter()
        .try_for_each(|(name, weight)| recorder.record(name, weight))
}

#[test]
fn a_loop_with_every_piece_equals_pytorchs_in_each_form_and_precision() {
    assert_equals_python("training", 12 * (2 * 9 + 14), |recorder| {
        use Kind::{BFloat16, Float, Half};
        for kinds in [[Float, Float], [BFloat16, Float], [Float, BFloat16], [Float, Half]] {
            for form in [AdamW::builder(), AdamW::builder().foreach(true), AdamW::builder().fused(true)] {
                [false, true].into_iter().try_for_each(|clips| record_loop(recorder, kinds, form, clips))?;
            }
        }
        Ok(())
    });
}

#[test]
fn schedules_equal_transformers_and_stay_at_their_ends() {
    assert_equals_python("schedules", 12, |recorder| {
        let mut optimizer = AdamW::builder().learning_rate(6e-4).build(&nn::VarStore::new(Device::Cpu))?;
        for (warmup, total) in [(0, 7), (3, 50), (10, 10)] {
            for schedule in [
                LambdaLR::constant_with_warmup(warmup),
                LambdaLR::linear_with_warmup(warmup, total),
                LambdaLR::cosine_with_warmup(warmup, total, 0.0),
                LambdaLR::cosine_with_warmup(warmup, total, 0.3),
            ] {
                let rate =
                    |step| schedule.apply(&mut optimizer, step).map(|()| optimizer.learning_rates()[0]);
                recorder.record(
                    "rates",
                    &Tensor::from_slice(&(0..=total).map(rate).collect::<Result<Vec<_>>>()?),
                )?;
                assert_eq!(schedule.factor(total + 1), schedule.factor(total + 20));
            }
        }
        Ok(())
    });
}

#[test]
fn top_k_sampling_equals_transformers() {
    assert_equals_python("sampling", 6, |recorder| {
        tch::manual_seed(2);
        let logits = (Tensor::randn([200, 30], FLOAT_CPU) * 2_i64).round();
        [(1.0, Some(1)), (0.7, Some(5)), (1.4, Some(999)), (2.0, None), (0.0, Some(5))]
            .into_iter()
            .try_for_each(|(temperature, top_k)| {
                recorder.record("ids", &sample_top_k(&logits, temperature, top_k)?)
            })?;
        recorder.record("ids", &sample_top_k(&logits.to_kind(Kind::Half), 1e-5, None)?)
    });
}

#[test]
fn attention_over_a_batch_equals_pytorchs_under_its_mask() {
    assert_equals_python("attention", 6, |recorder| {
        tch::manual_seed(4);
        let store = Store::from_documents([vec![1; 3], vec![2; 4], vec![3; 6]]);
        for layout in [Layout::packed(5), Layout::windows(5, 3)] {
            let loader = Loader::builder(layout).shuffle(false).build(store.clone())?.tensors();
            let batch = loader.epoch(0).next().unwrap()?;
            for (key_heads, dropout) in [(4, 0.0), (2, 0.0), (4, 0.3)] {
                let [q, k, v] =
                    [4, key_heads, key_heads].map(|heads| Tensor::randn([3, heads, 5, 8], FLOAT_CPU));
                recorder.record("attended", &batch.attention(&q, &k, &v, dropout)?)?;
                let refusal = batch.attention(&q, &k.transpose(1, 2), &v, dropout).unwrap_err();
                assert_mentions(&refusal.to_string(), &["key", "[3, heads, 5, head_dim]"]);
            }
        }
        Ok(())
    });
}

#[test]
fn autocast_nests_stays_on_its_thread_and_forgets_its_casts() {
    let weight = Tensor::ones([1, 1], FLOAT_CPU).set_requires_grad(true);
    let square = |weight: &Tensor| weight.matmul(weight);
    {
        let _outer = autocast(Device::Cpu, Kind::BFloat16).unwrap();
        for kind in [Kind::Float, Kind::Half] {
            let _inner = autocast(Device::Cpu, kind).unwrap();
            assert_eq!(square(&weight.detach()).kind(), kind);
        }
        assert_eq!(square(&weight).kind(), Kind::BFloat16);
        let elsewhere = std::thread::spawn(move || square(&Tensor::ones([1, 1], FLOAT_CPU)).kind());
        assert_eq!(elsewhere.join().unwrap(), Kind::Float);
    }
    assert_eq!(square(&weight).kind(), Kind::Float);
    drop(weight.detach().fill_(3.0));
    let _again = autocast(Device::Cpu, Kind::BFloat16).unwrap();
    assert_eq!(square(&weight).double_value(&[0, 0]), 9.0);
}

#[test]
fn deterministic_algorithms_refuse_what_pytorchs_do_while_the_guard_lives() {
    const PUT: &str = "import torch
torch.use_deterministic_algorithms(True)
torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))";
    let put = || {
        Tensor::zeros([2], FLOAT_CPU).f_put_(
            &Tensor::from_slice(&[0_i64]),
            &Tensor::ones([1], FLOAT_CPU),
            false,
        )
    };
    let words = ["put_ does not have a deterministic implementation"];
    assert_mentions(&python(&["-c", PUT]).finish().stderr, &words);
    // The switch is the whole process's, and the tests that compare bits hold this.
    let _generator = global_generator();
    let guard = use_deterministic_algorithms(true).unwrap();
    assert!(use_deterministic_algorithms(false).map(|_inner| put().is_ok()).unwrap());
    assert_mentions(&put().unwrap_err().to_string(), &words);
    drop(guard);
    assert!(put().is_ok());
}

#[test]
fn misuse_is_an_error() {
    let variables = nn::VarStore::new(Device::Cpu);
    let weight = variables.root().ones("weight", &[2]);
    let mut optimizer = AdamW::builder().build(&variables).unwrap();
    let mut scaler = GradScaler::builder().build(Device::Cpu).unwrap();
    assert_eq!(clip_grad_norm_(&variables.trainable_variables(), 1.0).unwrap().double_value(&[]), 0.0);
    weight.sum(None).backward();
    optimizer.add_param_group(|_, _| true, AdamW::builder()).unwrap();
    let mut halves = nn::VarStore::new(Device::Cpu);
    halves.set_kind(Kind::Half);
    halves.root().ones("weight", &[2]).sum(None).backward();
    for (outcome, words) in [
        (scaler.unscale_(&AdamW::builder().fused(true).build(&halves).unwrap()), "fp16 cannot be unscaled"),
        (optimizer.add_param_group(|_, _| true, AdamW::builder()), "`weight` is in another"),
        (optimizer.add_param_group(|_, _| false, AdamW::builder()), "selects no variable"),
        (AdamW::builder().foreach(true).fused(true).build(&variables).map(drop), "only one"),
        (LambdaLR::new(|_| -1.0).apply(&mut optimizer, 0), "learning_rate is -0.001"),
        (scaler.update(), "after its `step`"),
        (scaler.unscale_(&optimizer).and_then(|()| scaler.unscale_(&optimizer)), "once"),
        (scaler.step(&mut optimizer).and_then(|()| scaler.step(&mut optimizer)), "stepped already"),
        (GradScaler::builder().backoff_factor(1.0).build(Device::Cpu).map(drop), "backoff_factor"),
        (autocast(Device::Cpu, Kind::Int).map(drop), "not Int"),
        (clip_grad_norm_(&[], f64::NAN).map(drop), "max_norm"),
        (sample_top_k(&weight, 1.0, Some(0)).map(drop), "top_k"),
        (sample_top_k(&weight, -1.0, None).map(drop), "temperature"),
        (Linear::tied(&weight).map(drop), "[outputs, inputs]"),
        (MicroBatches::take(&mut std::iter::empty(), 0).map(drop), "at least 1"),
    ] {
        assert_mentions(&outcome.unwrap_err().to_string(), &[words]);
    }
}
