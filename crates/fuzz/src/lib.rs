//! Fuzz targets for the parsers that tokenloom has of its own. `./x fuzz` runs them under libFuzzer.
//!
//! A target panics on a fault: a fast routine that differs from its plain twin, a reader that panics, or
//! a file that passes its checks and then cannot be read.

mod arrow;
mod fasttext;
mod files;
mod html;
mod pickle;
mod state;
mod text;
mod tokenizers;

use std::path::Path;

pub use arrow::ARROW;
pub use fasttext::FASTTEXT;
pub use files::{SHARDS, STORE};
pub use html::HTML;
pub use pickle::PICKLE;
pub use state::STATE;
pub use text::{JSONL, SPLITTER};
pub use tokenizers::{REGEX, TOKENIZER};
use tokenloom_data::{ErrorKind, Result};

/// One parser under test.
pub struct Target {
    /// Gives the parser an input. Returns whether it was accepted.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that it accepts, to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Writes the seeds to the folder that `TOKENLOOM_FUZZ_CORPUS` names, if it is set.
    pub fn plant_seeds(&self) {
        let Some(folder) = std::env::var_os("TOKENLOOM_FUZZ_CORPUS") else { return };
        for (index, seed) in (self.seeds)().iter().enumerate() {
            std::fs::write(Path::new(&folder).join(format!("seed-{index}")), seed).unwrap();
        }
    }
}

/// A refusal is fine, unless it is a panic that the library caught.
#[track_caller]
fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Worker, "{error}")).ok()
}

#[test]
fn each_target_accepts_its_seeds_and_survives_changes_to_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    for target in [SPLITTER, REGEX, TOKENIZER, JSONL, STORE, STATE, SHARDS, ARROW, HTML, FASTTEXT, PICKLE] {
        for seed in (target.seeds)() {
            assert!((target.check)(&seed), "{}", seed.escape_ascii());
            for _ in 0..100 {
                let mut input = seed.clone();
                input[rng.usize(..seed.len())] = rng.choice([0, 1, b'9', 0xFF]).unwrap();
                (target.check)(&input);
            }
        }
    }
}
