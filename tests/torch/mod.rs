//! The libtorch binding, held to real PyTorch and real tiktoken.

mod attention;
mod batches;
mod device;
mod embedding;
mod examples;
mod link;
mod parity;
mod positions;
mod pretrained;
mod run;
mod tables;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokenloom::{Layout, Loader, Store, TensorBatch};

use crate::support::{Finish, ROOT};

/// Tests share one process, and so libtorch's one generator. Whoever draws from it holds this.
pub fn global_generator() -> MutexGuard<'static, ()> {
    static GENERATOR: Mutex<()> = Mutex::new(());
    GENERATOR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn first_batch(layout: Layout, batch_size: u64, store: Store) -> TensorBatch {
    let loader = Loader::builder(layout).batch_size(batch_size).shuffle(false).build(store).unwrap();
    loader.tensors().epoch(0).next().unwrap().unwrap()
}

/// Builds in the profile and the target folder of these tests, and returns the folder of the programs.
pub fn cargo_build<'a>(args: impl IntoIterator<Item = &'a str>) -> PathBuf {
    let programs = Path::new(env!("CARGO_BIN_EXE_tokenloom")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    // From here, cargo finds the checkout's `.cargo/config.toml`.
    cargo.current_dir(ROOT).args(["build", "--offline"]).args(args);
    cargo.arg("--target-dir").arg(programs.parent().unwrap());
    if !programs.ends_with("debug") {
        cargo.arg("--profile").arg(programs.file_name().unwrap());
    }
    cargo.finish().exits(0);
    programs.to_owned()
}
