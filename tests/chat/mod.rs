//! Chat data, against transformers.
