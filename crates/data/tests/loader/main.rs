//! Layouts, order, ranks, mixtures, resume and streams, through the public API.

mod chunked;
mod config;
mod layouts;
mod loss_bits;
mod mixtures;
mod order;
mod resume;
mod shapes;
mod steering;
mod stream;
mod tracing;
mod transforms;

use fastrand::Rng;
use tokenloom_data::{
    Batch, IGNORE_INDEX, Layout, LayoutKind, Loader, LoaderBuilder, Order, Overlong, Packing, Result, Store,
};

/// Documents of these lengths, in which every id is its own place in the stream, from `first` on.
fn numbered(lengths: &[u32], first: u32) -> Vec<Vec<u32>> {
    let mut next = first;
    let document = |&length: &u32| {
        (std::mem::replace(&mut next, 0)..).take(length as usize).inspect(|id| next = id + 1).collect()
    };
    lengths.iter().map(document).collect()
}

fn store_of(lengths: &[u32]) -> Store {
    Store::from_documents(numbered(lengths, 1))
}

/// Lengths around those of [`any_layout`]'s rows, with enough tokens for a window and one short document.
fn any_lengths(rng: &mut Rng) -> Vec<u32> {
    let longest = *rng.choice(&[3, 12, 40]).unwrap();
    let mut lengths: Vec<u32> = (0..rng.usize(..90)).map(|_| rng.u32(1..=longest)).chain([1, 13]).collect();
    rng.shuffle(&mut lengths);
    lengths
}

fn any_document_layout(rng: &mut Rng) -> Layout {
    let length = rng.u64(1..=12);
    let layout = match rng.u8(..4) {
        0 => Layout::padded(length),
        1 => Layout::padded(length).max_tokens(length + rng.u64(..30)),
        2 => Layout::packed(length),
        _ => Layout::packed(length).packing(Packing::BestFit),
    };
    layout.overlong(
        *rng.choice(&[Overlong::Split, Overlong::Split, Overlong::Truncate, Overlong::Drop]).unwrap(),
    )
}

fn any_layout(rng: &mut Rng) -> Layout {
    match rng.u8(..8) {
        0 => Layout::windows(rng.u64(1..=12), rng.u64(1..=15)),
        1 => Layout::blocks(rng.u64(1..=12)),
        2 => Layout::random(rng.u64(1..=12)),
        _ => any_document_layout(rng),
    }
}

/// Any order and any shuffling, on the caller's thread.
fn any_builder(layout: Layout, rng: &mut Rng) -> LoaderBuilder {
    let documents = if layout.kind() == LayoutKind::Random { 0 } else { rng.u8(..3) };
    let order = *rng.choice(&[Order::Torch, Order::TorchDistributed, Order::Feistel]).unwrap();
    let builder = Loader::builder(layout).seed(rng.u64(..)).shuffle(rng.u8(..4) > 0).order(order).workers(0);
    builder.shuffle_documents(documents == 1).repack(documents == 2)
}

/// The same with this batch size, unless a token budget takes its place.
fn sized(builder: &LoaderBuilder, batch_size: u64) -> LoaderBuilder {
    let with_size = builder.clone().batch_size(batch_size);
    if with_size.check().is_ok() { with_size } else { builder.clone() }
}

fn all(batches: impl Iterator<Item = Result<Batch>>) -> Vec<Batch> {
    batches.collect::<Result<_>>().unwrap()
}

/// A row's inputs and targets.
type Row = (Vec<i64>, Vec<i64>);

fn rows(batch: &Batch) -> Vec<Row> {
    batch
        .input_rows()
        .zip(batch.target_rows())
        .map(|(inputs, targets)| (inputs.into(), targets.into()))
        .collect()
}

fn trained_pairs(batches: &[Batch]) -> Vec<(i64, i64)> {
    let slots =
        batches.iter().flat_map(|batch| batch.inputs.iter().copied().zip(batch.targets.iter().copied()));
    let mut pairs: Vec<_> = slots.filter(|&(_, target)| target != IGNORE_INDEX).collect();
    pairs.sort_unstable();
    pairs
}

/// The rows of all ranks, in the order of their positions. Under a token budget, a rank's whole
/// batch is one position.
fn merged(ranks: &[Vec<Batch>], by_batch: bool) -> Vec<Row> {
    let mut merged = Vec::new();
    for step in 0..ranks[0].len() {
        let step: Vec<Vec<Row>> = ranks.iter().map(|batches| rows(&batches[step])).collect();
        match by_batch {
            true => merged.extend(step.concat()),
            false => merged
                .extend((0..step[0].len()).flat_map(|row| step.iter().map(move |rows| rows[row].clone()))),
        }
    }
    merged
}

#[track_caller]
fn refused<T>(outcome: Result<T>, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "expected {words:?} in: {error}");
}
