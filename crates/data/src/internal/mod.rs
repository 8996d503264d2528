//! What the other crates of this workspace share with this one. None of it is promised to anyone else.

pub mod html;
mod work;

pub use work::{CLAIM_FILE, claim, lock_task, names_in, remove};

pub use crate::corpus::{
    Chunk, Chunks, Found, Input, Peeked, Portion, Visitor, parse_record, position, top_level_string,
    with_finite_numbers,
};
pub use crate::files::{PendingFile, read_text, sync_folder, write_atomically};
pub use crate::hub::Repository;
pub use crate::loader::{BatchInBlock, Buffers, Fill, GlobalRng};
pub use crate::machine::{available_workers, free_memory_bytes, user_cache, variable};
pub use crate::pipeline::{Crew, Pipeline};
pub use crate::tokenizer::SplitterTwin;

/// The error for a name that is not one of `names`, with the nearest.
pub fn unknown_name(text: &str, names: &[&str]) -> crate::Error {
    crate::choice::unknown(text, names)
}

/// Runs `work`, and turns a panic in it into the panic's message.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    crate::error::catch_panic(work)
}
