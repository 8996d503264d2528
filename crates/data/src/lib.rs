//! tokenloom without libtorch: corpora, tokenizers, token stores, packing and loaders.

mod choice;
mod corpus;
mod error;
mod files;
mod machine;
mod pipeline;
mod store;
mod tokenizer;

pub use corpus::{Corpus, Documents, InputFormat, OnError, ReadOptions, ReadReport, SAMPLE_TEXT};
pub use error::{Error, ErrorKind, Result};
pub use files::write_atomically;
pub use machine::{available_workers, free_memory_bytes};
pub use store::{
    Boundary, Dtype, Export, ExportFormat, Import, LengthBucket, Prepare, Split, Store, StoreInfo,
    TaskReport, TokenizeOptions,
};
pub use tokenizer::{Special, TokenId, Tokenizer};
