//! The commands that need no libtorch.

pub mod batches;
pub mod completions;
pub mod convert;
pub mod curate;
pub mod decode;
pub mod diff;
pub mod encode;
pub mod inspect;
mod plan;
pub mod prepare;
mod show;
mod stats;
pub mod tokenizer;
pub mod trace;
pub mod verify;
