//! tokenloom without libtorch: corpora, tokenizers, token stores, packing and loaders.
//!
//! | step | start at |
//! |---|---|
//! | files to documents | [`Corpus`], [`ReadOptions`] |
//! | text and conversations to ids | [`Tokenizer`], [`Chat`], [`TokenizeOptions`] |
//! | stored ids | [`Store`], [`Prepare`], [`Import`], [`Export`] |
//! | rows and batches | [`Layout`], [`Loader`], [`Dataset`], [`State`] |
//! | all of that from a TOML file | [`Config`] |
//! | making and judging a tokenizer | [`TokenizerTrainer`], [`TokenizerComparison`] |
//! | comparing safetensors files | [`TensorFile`], [`TensorDiff`] |
//!
//! What these docs do not show is shared with tokenloom's other crates, and may change in any release.

mod chat;
mod choice;
mod config;
mod corpus;
mod error;
mod files;
mod hub;
#[doc(hidden)]
pub mod internal;
mod loader;
mod machine;
mod order;
mod permute;
mod pipeline;
mod prefetch;
mod rows;
mod store;
mod tensors;
mod tokenizer;
mod vocabulary;

pub use chat::{Chat, ChatBuilder, ChatSettings, Conversation, EncodedChat, Loss};
pub use config::{ByteSize, Config, Positions, SourceConfig};
pub use corpus::{Corpus, Documents, InputFormat, OnError, ReadOptions, ReadReport, SAMPLE_TEXT};
pub use error::{Error, ErrorKind, Result};
pub use loader::{
    Batch, BatchInfo, Batches, DEFAULT_SEED, Dataset, IGNORE_INDEX, Loader, LoaderBuilder, SourceReport,
    State, TailReport,
};
pub use order::{Order, Tail};
pub use rows::{Coverage, Layout, LayoutKind, LossCoverage, Overlong, Packing, PositionIds};
pub use store::{
    Boundary, Dtype, Export, ExportFormat, Import, LengthBucket, Prepare, Split, Store, StoreFormat,
    StoreInfo, TaskReport, TokenizeOptions,
};
pub use tensors::{
    StoredTensor, TensorComparison, TensorDiff, TensorFile, TensorSpec, TensorVerdict, Tolerance,
    ValueErrors, ValueMismatch,
};
pub use tokenizer::{
    EncodeOptions, Encoding, Engine, Padding, Pattern, Special, TokenId, Tokenizer, TokenizerBuilder,
};
pub use vocabulary::{
    Algorithm, Alphabet, ComparedTokenizer, ComparisonReport, EncodedSample, Merge, Ties,
    TokenizerComparison, TokenizerTrainer, TrainedTokenizer, TrainingProgress, TrainingReport, WordSplit,
};
