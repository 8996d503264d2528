//! Our side of the benchmarks that make tensors. `./x bench` starts one process a measurement.
//!
//! A job prints one JSON line. Its shapes and checksums are those of its twin in `peers.py`, and the
//! checksum is computed off the clock.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tokenloom::tch::{self, Device, Tensor, nn};
use tokenloom::{
    Corpus, InputEmbedding, Layout, Loader, Packing, ReadOptions, Special, Store, TensorBatch,
    TokenizeOptions, Tokenizer,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SEED: u64 = 123;
const VOCAB_SIZE: u64 = 50_257;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let report = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["epoch", corpus] => epoch(corpus)?,
        ["serve", store, batches, layout] => serve(Store::open(store)?, batches.parse()?, layout)?,
        ["embedding", store, calls] => embedding(Store::open(store)?, calls.parse()?)?,
        ["pack", store] => pack(Store::open(store)?)?,
        ["soak", store, batches] => soak(store, batches.parse()?)?,
        [] | ["--bench"] => json!("run the benchmarks with `./x bench CORPUS`"),
        _ => return Err(format!("there is no job {arguments:?}").into()),
    };
    println!("{report}");
    Ok(())
}

/// JSONL to one shuffled epoch. The clock covers all that the process does once libtorch has loaded.
fn epoch(corpus: &str) -> Result<Value> {
    let ((loader, tokens), mut report) = timed(|| {
        let corpus = Corpus::open([corpus], &ReadOptions::default())?;
        let options = TokenizeOptions::new(&Tokenizer::gpt2()).special(Special::Parse);
        let store = Store::from_corpus(&corpus, &options)?;
        let loader =
            Loader::builder(Layout::windows(256, 128)).batch_size(8).seed(SEED).build(store)?.tensors();
        let tokens = count_tokens(loader.epoch(0))?;
        Ok((loader, tokens))
    })?;
    report["output"] = json!([tokens, epoch_checksum(&loader)?]);
    Ok(report)
}

fn serve(store: Store, batches: usize, layout: &str) -> Result<Value> {
    let layout = match layout {
        "blocks" => Layout::blocks(1024),
        packing => Layout::packed(1024).packing(packing.parse()?),
    };
    let ((loader, tokens), mut report) = timed(|| {
        let loader =
            Loader::builder(layout).batch_size(32).drop_last(true).seed(SEED).build(store)?.tensors();
        let tokens = count_tokens(loader.epochs(0..batches as u64).take(batches))?;
        Ok((loader, tokens))
    })?;
    if tokens != batches * 32 * 1024 {
        return Err("the corpus is too small for a batch of 32 x 1024".into());
    }
    report["output"] = json!([tokens, epoch_checksum(&loader)?]);
    Ok(report)
}

fn embedding(store: Store, calls: usize) -> Result<Value> {
    let loader = Loader::builder(Layout::blocks(1024)).batch_size(8).shuffle(false).build(store)?.tensors();
    let batch = loader.epoch(0).next().ok_or("the store gives no batch")??;
    tch::manual_seed(SEED as i64);
    let variables = nn::VarStore::new(Device::Cpu);
    let embed =
        InputEmbedding::builder().vocab_size(VOCAB_SIZE).max_length(1024).dim(768).build(variables.root())?;
    let work = || Ok((0..calls).try_for_each(|_| embed.forward(&batch).map(drop))?);
    work()?; // Starts the thread pool and warms the allocator.
    let ((), mut report) = timed(work)?;
    report["output"] = checksum(&embed.forward(&batch)?)?.into();
    Ok(report)
}

/// Times best-fit up to the first batch, then counts what an epoch really holds.
fn pack(store: Store) -> Result<Value> {
    let (stored, layout) = (store.token_count() as i64, Layout::packed(2048).packing(Packing::BestFit));
    let (loader, mut report) = timed(|| {
        let loader = Loader::builder(layout).workers(0).build(store)?.tensors();
        loader.epoch(0).next().transpose()?;
        Ok(loader)
    })?;
    let (mut counts, mut slots) = (vec![0_i64; VOCAB_SIZE as usize], 0);
    for batch in loader.epoch(0) {
        let batch = batch?;
        let segments = batch.segment_ids().ok_or("a packed batch has no segments")?;
        let placed = Vec::<i64>::try_from(batch.inputs().masked_select(&segments.ne(0)))?;
        placed.iter().for_each(|&id| counts[id as usize] += 1);
        slots += segments.numel();
    }
    let placed: i64 = counts.iter().sum();
    report["output"] = checksum(&Tensor::from_slice(&counts))?.into();
    report["lost"] = (stored - placed).into();
    report["padding"] = (1.0 - placed as f64 / slots as f64).into();
    Ok(report)
}

/// Opens the store, builds a loader, resumes it and drops it early, until that many batches have come.
fn soak(store: &str, batches: usize) -> Result<Value> {
    let layouts = [Layout::blocks(256), Layout::padded(256), Layout::packed(256).packing(Packing::BestFit)];
    let (mut rng, mut states) = (fastrand::Rng::with_seed(SEED), [None, None, None]);
    let (mut taken, mut restarts) = (0, 0);
    let mut go_on_to = |end: usize| -> Result<Value> {
        while taken < end {
            let which = rng.usize(..layouts.len());
            let builder = Loader::builder(layouts[which]).batch_size(rng.u64(1..9)).workers(rng.usize(..4));
            let loader = builder.build(Store::open(store)?)?.tensors();
            let state = states[which].get_or_insert_with(|| loader.initial_state());
            for batch in loader.resume_until(state, u64::MAX)?.take(rng.usize(..1000)) {
                (*state, taken) = (batch?.state().clone(), taken + 1);
            }
            restarts += 1;
        }
        let entries = |folder| std::fs::read_dir(folder).map(Iterator::count);
        Ok(json!({
            "memory": status_mb("RssAnon:")?,
            "threads": entries("/proc/self/task")?,
            "files": entries("/proc/self/fd")?,
            "mappings": std::fs::read_to_string("/proc/self/maps")?.lines().count(),
        }))
    };
    let (held, mut report) = timed(|| Ok([go_on_to(batches / 10)?, go_on_to(batches)?]))?;
    [report["early"], report["late"]] = held;
    report["restarts"] = restarts.into();
    Ok(report)
}

fn count_tokens(batches: impl Iterator<Item = tokenloom::Result<TensorBatch>>) -> Result<usize> {
    batches.map(|batch| Ok(batch?.inputs().numel())).sum()
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Value)> {
    let (ready_at, loaded_mb) =
        (SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64(), status_mb("VmRSS:")?);
    let start = Instant::now();
    let result = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let memory_mb = status_mb("VmHWM:")? - loaded_mb;
    Ok((
        result,
        json!({ "seconds": seconds, "memory_mb": memory_mb, "ready_at": ready_at, "loaded_mb": loaded_mb }),
    ))
}

fn status_mb(key: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|word| *word != key).nth(1).ok_or("no memory figures")?;
    Ok(kib.parse::<f64>()? * 1024.0 / 1e6)
}

/// The CRC-32 of each batch's inputs and then its targets, over the first epoch.
fn epoch_checksum(loader: &Loader<TensorBatch>) -> Result<u32> {
    let mut crc = flate2::Crc::new();
    for batch in loader.epoch(0) {
        let batch = batch?;
        crc.update(&bytes(batch.inputs())?);
        crc.update(&bytes(batch.targets())?);
    }
    Ok(crc.sum())
}

fn checksum(tensor: &Tensor) -> Result<u32> {
    let mut crc = flate2::Crc::new();
    crc.update(&bytes(tensor)?);
    Ok(crc.sum())
}

fn bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut bytes = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
    tensor.f_copy_data_u8(&mut bytes, tensor.numel())?;
    Ok(bytes)
}
