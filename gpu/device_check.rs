//! The Rust side of `check.py`: batches on their way to a device.

use std::time::Instant;

use serde_json::json;
use tokenloom::tch::{Cuda, Device, Kind, Tensor};
use tokenloom::{Layout, Loader, LoaderBuilder, Store, choose_device};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PINNED_BATCHES: usize = 100;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["pinned", store, device] => pinned(Store::open(store)?, choose_device(device)?.device())?,
        ["serve", store, device, batches, workers] => {
            serve(Store::open(store)?, choose_device(device)?.device(), batches.parse()?, workers.parse()?)?;
        }
        [] | ["--bench"] => println!("run the device checks from `./x gpu-bundle`"),
        _ => return Err(format!("there is no check {arguments:?}").into()),
    }
    Ok(())
}

fn blocks(workers: usize) -> LoaderBuilder {
    Loader::builder(Layout::blocks(1024)).batch_size(32).drop_last(true).seed(123).workers(workers)
}

fn wait_for(device: Device) {
    if let Device::Cuda(index) = device {
        Cuda::synchronize(index as i64);
    }
}

/// Each copy waits behind a slow kernel while its host batch is dropped and the workers fill more. Were a
/// pinned buffer reused before its copy ran, the device would get a later batch's ids.
fn pinned(store: Store, device: Device) -> Result<()> {
    let loader = blocks(2).build(store.clone())?.tensors_for(device);
    let side = if device.is_cuda() { 8192 } else { 64 };
    let matrix = Tensor::f_ones([side, side], (Kind::Float, device))?;
    // A first pass fills libtorch's caches: allocating afresh can wait for the device, and so hide the race.
    let enqueue = || -> Result<Vec<_>> {
        let mut moved = Vec::new();
        for (step, batch) in loader.epoch(0).take(PINNED_BATCHES).enumerate() {
            let batch = batch?;
            if batch.is_pinned() != device.is_cuda() {
                return Err(
                    format!("batch {step} for {device:?} has is_pinned() = {}", batch.is_pinned()).into()
                );
            }
            drop(matrix.f_matmul(&matrix)?);
            moved.push(batch.to_device(device)?);
        }
        Ok(moved)
    };
    for moved in enqueue()? {
        // Wiped, so that a copy which never happens cannot pass on what the first pass left.
        drop(moved.inputs().shallow_clone().f_zero_()?);
        drop(moved.targets().shallow_clone().f_zero_()?);
    }
    wait_for(device);

    let start = Instant::now();
    let moved = enqueue()?;
    let enqueued = start.elapsed();
    wait_for(device);
    let behind = start.elapsed() - enqueued;

    if moved.len() != PINNED_BATCHES {
        return Err(
            format!("the store gives {} batches, and the check needs {PINNED_BATCHES}", moved.len()).into()
        );
    }
    for (step, (moved, twin)) in moved.iter().zip(blocks(0).build(store)?.tensors().epoch(0)).enumerate() {
        let twin = twin?;
        for (name, ours, twin) in
            [("inputs", moved.inputs(), twin.inputs()), ("targets", moved.targets(), twin.targets())]
        {
            if ours.device() != device || !ours.f_to_device(Device::Cpu)?.f_equal(twin)? {
                return Err(format!(
                    "the {name} of batch {step} on {:?} differ from their CPU twin",
                    ours.device()
                )
                .into());
            }
        }
    }
    println!("{PINNED_BATCHES} batches on {device:?} equal their CPU twins");
    println!("the host queued them in {enqueued:.1?}, and the device finished {behind:.1?} later");
    Ok(())
}

/// One epoch to warm up and to sum the ids, then `batches` on the clock.
fn serve(store: Store, device: Device, batches: usize, workers: usize) -> Result<()> {
    let loader = blocks(workers).build(store)?.tensors_for(device);
    let sum = |tensor: &Tensor| tensor.f_sum(Kind::Int64)?.f_int64_value(&[]);
    let mut checksum = 0;
    for (step, batch) in (1..).zip(loader.epoch(0)) {
        let batch = batch?.to_device(device)?;
        checksum += step * (sum(batch.inputs())? + 2 * sum(batch.targets())?);
    }
    let start = Instant::now();
    for batch in loader.epochs(1..1 + batches as u64).take(batches) {
        batch?.to_device(device)?;
    }
    wait_for(device);
    println!("{}", json!({ "seconds": start.elapsed().as_secs_f64(), "checksum": checksum }));
    Ok(())
}
