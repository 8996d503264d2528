//! The integration tests, as one binary, so that libtorch is linked and loaded once.

mod cli;
mod stores;
mod support;
#[cfg(feature = "torch")]
mod torch;
#[cfg(feature = "torch")]
mod train;
