//! Named tensors in safetensors files, read, written and compared without libtorch.
//!
//! The format has no order of its own, so ours is a JSON list of names under the metadata key
//! `tokenloom.order`. Any safetensors reader can read our files, and we read any writer's.

mod diff;
mod file;
mod values;
mod write;

pub use diff::{TensorComparison, TensorDiff, TensorVerdict, Tolerance};
pub use file::{StoredTensor, TensorFile, TensorSpec};
pub use values::{ValueErrors, ValueMismatch};

const METADATA_KEY: &str = "__metadata__";
const ORDER_KEY: &str = "tokenloom.order";
