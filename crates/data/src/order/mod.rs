//! Which rows go in which batch. It is arithmetic on row numbers.
//!
//! An epoch is one sequence of rows, whatever the world size and the batch size. [`Shuffle`] says
//! which row stands at a position, [`RankSampler`] which positions a rank takes, and [`Interleave`] which
//! source of a mixture a position belongs to.

mod interleave;
mod sampler;
mod shuffle;

pub(crate) use interleave::Interleave;
pub use sampler::Tail;
pub(crate) use sampler::{RankSampler, StepIndices};
pub use shuffle::Order;
pub(crate) use shuffle::Shuffle;
