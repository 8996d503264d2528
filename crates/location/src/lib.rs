//! Where data lives. A [`Location`] is a path or a URL, which is listed, measured, told from its earlier versions, and
//! read whole or by range. A [`Destination`] is the folder or the bucket that a job writes.
//!
//! The `remote` feature adds the clients for object storage, HTTP and the Hugging Face hub, and with them TLS. Without
//! it a URL is refused when it is first used. All of it is shared with crates of the same release alone.

#![cfg_attr(not(feature = "remote"), allow(dead_code))]

mod destination;
mod download;
mod local;
mod location;
mod object;
mod pattern;
mod reader;
#[cfg(feature = "remote")]
mod remote;
mod retry;
mod search;
mod url;

pub use destination::{Destination, Existing, Part, Uploadable};
pub use location::{Location, Version};
pub use reader::Reader;
#[cfg(feature = "remote")]
pub use remote::Repository;
pub use retry::is_read_failure;
