//! The native half of the Python package, `tokenloom._native`.
//!
//! It is a thin front, and no user's interface: `python/tokenloom` has the names, types and docs.
//! Settings, states and reports cross as JSON, so a new setting needs no code here.

mod arrays;
mod batches;
mod curate;
mod details;
mod errors;
mod loader;
mod locations;
mod objects;
mod pinned;
mod prepare;
mod settings;
mod store;
mod tokenizer;
mod trace;
mod transform;
mod vocabulary;
mod wait;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `tokenloom` command, and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tokenloom_cli::main_in_wheel(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        batches::Batches,
        command,
        curate::{Curate, resolve_curation},
        details::Details,
        loader::{Loader, random_split, state_at},
        locations::{is_file, is_url},
        prepare::Prepare,
        settings::{chat_warnings, reading_warnings, resolve},
        store::Store,
        tokenizer::Tokenizer,
        trace::Traced,
        vocabulary::train_tokenizer,
    };

    #[pymodule_export]
    const CHAT_STARTER_STAGES: super::curate::Stages = super::curate::CHAT_STARTER_STAGES;
    #[pymodule_export]
    const SAMPLE_TEXT: &str = tokenloom_data::SAMPLE_TEXT;
    #[pymodule_export]
    const STARTER_STAGES: super::curate::Stages = super::curate::STARTER_STAGES;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
