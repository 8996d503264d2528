//! The Rust side of `check.py`, and of the tests on the stand-in. Each check prints one JSON object, for them to judge.

use std::time::Instant;

use serde_json::{Value, json};
use tokenloom::tch::{self, Device, Kind, Tensor, kind::FLOAT_CPU};
use tokenloom::train::autocast;
use tokenloom::{Event, Layout, Loader, LoaderBuilder, Store, TensorBatch, choose_device};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const RACED_BATCHES: usize = 100;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [check, store, device, rest @ ..] = &arguments[..] else {
        return Err("name a check, a store and a device; `./x gpu-bundle` makes the script that does".into());
    };
    let (store, device) = (Store::open(store)?, choose_device(device)?.device());
    let report = match (check.as_str(), rest) {
        ("race", [keeps]) => race(store, device, keeps == "keep")?,
        ("attention", [width]) => attention(store, device, width.parse()?, true)?,
        ("attention-alone", [width]) => attention(store, device, width.parse()?, false)?,
        ("serve", [batches, workers]) => serve(store, device, batches.parse()?, workers.parse()?)?,
        _ => return Err(format!("there is no check {arguments:?}").into()),
    };
    println!("{report}");
    Ok(())
}

fn batches_of(layout: Layout, workers: usize) -> LoaderBuilder {
    Loader::builder(layout).batch_size(32).drop_last(true).seed(123).workers(workers)
}

fn wait_for(device: Device) -> Result<()> {
    Ok(Event::record(device)?.synchronize()?)
}

/// Each batch is read on the device behind a slow kernel, while the host goes on. Were its block used again too soon,
/// the read would get another batch's ids. With `keeps`, no batch is dropped, so only pinned blocks are used again.
/// A missing wait for the copy shows only where the side stream lags, as the stand-in's does.
fn race(store: Store, device: Device, keeps: bool) -> Result<Value> {
    let loader = batches_of(Layout::packed(1024), 2).build(store)?;
    let side = if device.is_cuda() { 4096 } else { 64 };
    let (fed, matrix) = (loader.tensors_on(device), Tensor::f_ones([side, side], (Kind::Float, device))?);
    let pass = |epoch| -> Result<_> {
        let (mut reads, mut kept, mut events, mut leads) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for batch in fed.epochs(epoch..u64::MAX).take(RACED_BATCHES) {
            let batch = batch?;
            drop(matrix.f_matmul(&matrix)?);
            reads.push(batch.named_tensors().map(|(_, tensor)| tensor.copy()).collect::<Vec<_>>());
            kept.extend(keeps.then_some(batch));
            events.push(Event::record(device)?);
            leads.push(events.iter().rev().take_while(|event| event.query() == Ok(false)).count());
        }
        wait_for(device)?;
        leads.sort_unstable();
        Ok((reads, leads[leads.len() / 2]))
    };
    // A first pass fills libtorch's caches, with other batches. Allocating can wait for the device, and so hide a race.
    pass(1000)?;
    let (reads, lead) = pass(0)?;

    let mut wrong = 0;
    for (read, twin) in reads.iter().zip(loader.tensors().epochs(0..u64::MAX)) {
        let twin = twin?;
        let mut pairs = read.iter().zip(twin.named_tensors());
        wrong += usize::from(!pairs.all(|(ours, (_, twin))| ours.to_device(Device::Cpu).equal(twin)));
    }
    Ok(json!({ "batches": reads.len(), "wrong": wrong, "median_lead": lead }))
}

/// `batch.attention`, forward and backward, in each type and with grouped heads. With `compares`, it gives the largest
/// error against the mask in f32, relative to the largest value.
fn attention(store: Store, device: Device, width: u64, compares: bool) -> Result<Value> {
    let loader = Loader::builder(Layout::packed(width)).batch_size(2).build(store)?.tensors_on(device);
    let batch = loader.epoch(0).next().ok_or("the store gives no batch")??;
    tch::manual_seed(0);
    let mut errors = serde_json::Map::new();
    for (name, kind, key_heads) in [
        ("f32", Kind::Float, 4),
        ("bf16", Kind::BFloat16, 4),
        ("fp16", Kind::Half, 4),
        ("grouped", Kind::BFloat16, 2),
    ] {
        let draw = |heads| Tensor::randn([2, heads, width as i64, 64], FLOAT_CPU).to_device(device);
        let (inputs, weights) = ([4, key_heads, key_heads].map(draw), draw(4));
        let ours = with_gradients(&inputs, &weights, |[q, k, v]| {
            let _autocast = autocast(device, kind)?;
            Ok(batch.attention(q, k, v, 0.0)?)
        })?;
        if ours[0].kind() != kind || ours[0].size() != weights.size() {
            return Err(
                format!("attention in {name} gave {:?} of {:?}", ours[0].kind(), ours[0].size()).into()
            );
        }
        let error = compares.then(|| {
            let masked = with_gradients(&inputs, &weights, |inputs| masked_attention(&batch, inputs))?;
            let error = |(ours, masked): (&Tensor, Tensor)| (ours - &masked).abs().max() / masked.abs().max();
            let errors: Vec<_> = ours.iter().zip(masked).map(error).collect();
            Result::Ok(Tensor::stack(&errors, 0).max().double_value(&[]))
        });
        errors.insert(name.into(), json!(error.transpose()?));
    }
    Ok(json!({ "segments": batch.cu_seqlens().map(|bounds| bounds.numel() - 1), "errors": errors }))
}

fn masked_attention(batch: &TensorBatch, [q, k, v]: &[Tensor; 3]) -> Result<Tensor> {
    let [k, v] = [k, v].map(|input| input.repeat_interleave_self_int(q.size()[1] / k.size()[1], 1, None));
    let scores = q.f_matmul(&k.transpose(2, 3))? / 8.0 + batch.additive_attention_mask(Kind::Float)?;
    Ok(scores.softmax(-1, None).f_matmul(&v)?)
}

/// The output, and the gradients of its sum under `weights`.
fn with_gradients(
    inputs: &[Tensor; 3],
    weights: &Tensor,
    attend: impl Fn(&[Tensor; 3]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let inputs = inputs.each_ref().map(|input| input.detach().set_requires_grad(true));
    let output = attend(&inputs)?;
    output.f_mul(weights)?.sum(None).f_backward()?;
    Ok([output.detach()].into_iter().chain(inputs.iter().map(Tensor::grad)).collect())
}

/// One epoch to warm up and to sum the ids, then three rounds of `batches` on the clock.
fn serve(store: Store, device: Device, batches: usize, workers: usize) -> Result<Value> {
    let loader = batches_of(Layout::blocks(1024), workers).build(store)?.tensors_on(device);
    let sum = |tensor: &Tensor| tensor.f_sum(Kind::Int64)?.f_int64_value(&[]);
    let mut checksum = 0;
    for (step, batch) in (1..).zip(loader.epoch(0)) {
        let batch = batch?;
        checksum += step * (sum(batch.inputs())? + 2 * sum(batch.targets())?);
    }
    let (mut endless, mut seconds) = (loader.epochs(1..u64::MAX), Vec::new());
    for _ in 0..3 {
        let start = Instant::now();
        endless.by_ref().take(batches).try_for_each(|batch| batch.map(drop))?;
        wait_for(device)?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(json!({ "seconds": seconds, "checksum": checksum }))
}
