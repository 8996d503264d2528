//! Which rows go in which batch. It is arithmetic on row numbers.
//!
//! An epoch is one sequence of rows, whatever the world size and the batch size. [`Shuffle`], [`Chunked`] or
//! [`Sampler`] says which row stands at a position, [`Schedule`] which positions a step takes, [`RankSampler`] which of
//! those are a rank's, and [`Timeline`] which source of a mixture a position belongs to.

mod chunked;
mod interleave;
mod phase;
mod random_split;
mod ranks;
mod sampler;
mod schedule;
mod seekable;
mod shuffle;
mod step_ranges;
mod timeline;

pub(crate) use chunked::{Chunked, Chunking, Window};
pub(crate) use interleave::quotas_of;
pub use phase::Phase;
pub use random_split::random_split;
pub(crate) use ranks::RankSampler;
pub use ranks::Tail;
pub(crate) use sampler::{Sampler, Sampling};
pub(crate) use schedule::{ENDLESS, Place, Progress, Schedule, StepRows};
pub use shuffle::Order;
pub(crate) use shuffle::Shuffle;
pub use step_ranges::StepRanges;
pub(crate) use timeline::{Mixing, Timeline};
