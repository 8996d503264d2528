//! Named tensors in safetensors files, read, written and compared without libtorch. [`pickle`] lists those of `torch.save`.
//!
//! The format has no order of its own, so ours is a JSON list of names under the metadata key
//! `tokenloom.order`. Any safetensors reader can read our files, and we read any writer's.
//!
//! A recorder adds two lists more. `tokenloom.missing` has the missing gradients, which are stored as empty tensors.
//! `tokenloom.optional` is there if it watched a model, and has the outputs that a port need not record.

mod diff;
mod file;
mod fit;
mod hint;
mod pairing;
pub mod pickle;
mod steps;
mod tolerance;
mod values;
mod write;

pub use diff::{TensorComparison, TensorDiff, TensorDiffBuilder, TensorVerdict};
pub use file::{StoredTensor, TensorFile, TensorSpec};
pub use hint::TensorHint;
pub use steps::StepErrors;
pub use tolerance::Tolerance;
pub use values::{ValueErrors, ValueMismatch};

const METADATA_KEY: &str = "__metadata__";
const ORDER_KEY: &str = "tokenloom.order";
