//! Which rows go in which batch. It is arithmetic on row numbers.
//!
//! An epoch is one sequence of rows, whatever the world size and the batch size. [`Shuffle`] says
//! which row stands at a position, [`Dealer`] which positions a rank takes, and [`Interleave`] which
//! source of a mixture a position belongs to.

mod dealer;
mod interleave;
mod shuffle;

pub use dealer::Tail;
pub(crate) use dealer::{Dealer, Hand};
pub(crate) use interleave::Interleave;
pub use shuffle::Order;
pub(crate) use shuffle::Shuffle;
