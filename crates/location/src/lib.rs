//! Where inputs live. It is a crate of its own so that reading and curation need no TLS.
//!
//! It is shared with crates of the same release alone.

mod hub;

pub use hub::Repository;
