//! What tokenloom's other crates stand on. It knows nothing of text or tokens.
//!
//! Users reach its few types through `tokenloom`. The rest is shared with crates of the same release alone.

pub mod allocator;
pub mod choice;
pub mod error;
pub mod files;
pub mod html;
pub mod huge_pages;
pub mod job;
pub mod machine;
mod message;
pub mod pipeline;
pub mod settings;
mod size;

pub use error::{Error, ErrorKind, Result};
pub use job::TaskReport;
pub use message::Message;
pub use size::ByteSize;

/// The seed of a job that names none.
pub const DEFAULT_SEED: u64 = 123;
