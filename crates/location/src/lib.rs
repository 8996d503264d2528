//! Where inputs live. A [`Location`] is listed, measured, told from its earlier versions, and read whole or by range.
//!
//! The `remote` feature adds the Hugging Face hub and its cache, and with them TLS, which reading and curation do not need.
//! All of it is shared with crates of the same release alone.

#[cfg(feature = "remote")]
mod hub;
mod location;

#[cfg(feature = "remote")]
pub use hub::Repository;
pub use location::{Location, Reader};
