//! What tokenloom's other crates stand on. It knows nothing of text or tokens.
//!
//! Users reach its few types through `tokenloom`. The rest is shared with crates of the same release alone.

pub mod choice;
pub mod error;
pub mod files;
pub mod html;
pub mod machine;
mod message;
pub mod pipeline;
pub mod settings;
mod size;
pub mod work;

pub use error::{Error, ErrorKind, Result};
pub use message::Message;
pub use size::ByteSize;
pub use work::TaskReport;

/// The seed of a job that names none.
pub const DEFAULT_SEED: u64 = 123;
