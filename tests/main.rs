//! The integration tests, as one binary, so that libtorch is linked and loaded once.

mod chat;
mod cli;
mod curate;
#[cfg(feature = "torch")]
mod manual;
mod released;
mod remote;
mod stores;
mod support;
mod tokenizers;
#[cfg(feature = "torch")]
mod torch;
#[cfg(feature = "torch")]
mod train;
mod vocabulary;
