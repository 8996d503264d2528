//! The libtorch binding, held to real PyTorch and real tiktoken.

mod attention;
mod batches;
mod builds;
mod device;
mod embedding;
mod examples;
mod feed;
mod link;
mod orders;
mod parity;
mod positions;
mod pretrained;
mod run;
mod stand_in;
mod tables;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builds::{dependent_crate, examples_folder};
pub use stand_in::STAND_IN;
use tokenloom::{Layout, Loader, Store, TensorBatch};

/// Tests share one process, and so libtorch's one generator. Whoever draws from it holds this.
pub fn global_generator() -> MutexGuard<'static, ()> {
    static GENERATOR: Mutex<()> = Mutex::new(());
    GENERATOR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn first_batch(layout: Layout, batch_size: u64, store: Store) -> TensorBatch {
    let loader = Loader::builder(layout).batch_size(batch_size).shuffle(false).build(store).unwrap();
    loader.tensors().epoch(0).next().unwrap().unwrap()
}
