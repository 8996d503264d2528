//! The two promises of the first release, commit e74dbd2: a program that was written against it keeps
//! working, and what it stored opens whole.
//!
//! Every list, hash and fixture here came from that release. Add to them, and never change one to make a
//! test pass. Its plain stores and loader states are in `crates/data/tests/fixtures`, its checkpoint is in
//! `tests/train`, and its Python names are in `python/tests/test_released.py`.

#[macro_use]
mod shapes;

#[rustfmt::skip]
mod api;
#[cfg(feature = "torch")]
mod examples;
mod flags;
mod keys;
mod plans;
mod stored;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/fixtures");
