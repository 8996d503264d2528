//! tokenloom without libtorch: corpora, tokenizers, token stores, packing and loaders.
//!
//! | step | start at |
//! |---|---|
//! | files to documents | [`Corpus`], [`ReadOptions`] |
//! | text and conversations to ids | [`Tokenizer`], [`Chat`], [`TokenizeOptions`] |
//! | stored ids | [`Store`], [`Prepare`], [`Import`], [`Export`] |
//! | rows and batches | [`Layout`], [`Loader`], [`Dataset`], [`State`] |
//! | steering and tracing a run | [`Phase`], [`Exclusion`], [`RowTransform`], [`Trace`] |
//! | all of that from a TOML file | [`Config`] |
//! | making and judging a tokenizer | [`TokenizerTrainer`], [`TokenizerComparison`] |
//! | comparing safetensors files | [`TensorFile`], [`TensorDiff`] |
//!
//! What these docs do not show is shared with tokenloom's other crates, and may change in any release.

mod compare;
mod config;
mod loader;
mod order;
mod permute;
mod rows;
mod store;
mod tensors;
mod token_text;
mod warnings;

pub use compare::{ComparedTokenizer, ComparisonReport, EncodedSample, TokenizerComparison};
pub use config::{Config, Positions, SourceConfig};
pub use loader::{
    Batch, BatchInfo, BatchPiece, Batches, Dataset, Exclusion, Fim, Followed, IGNORE_INDEX, Loader,
    LoaderBuilder, Pair, PhasePlan, Row, RowRng, RowTransform, Segment, SourcePlan, SourceReport, State,
    TailReport, Trace, TracedPiece,
};
pub use order::{Order, Phase, StepRanges, Tail, random_split};
pub use rows::{Coverage, Layout, LayoutKind, LossCoverage, Overlong, Packing, PadTo, PositionIds};
pub use store::{
    Boundary, CacheOptions, Dtype, Export, ExportFormat, Import, LengthBucket, Origin, Prepare, Split, Store,
    StoreFormat, StoreInfo, TokenizeOptions,
};
#[doc(hidden)]
pub use tensors::pickle;
pub use tensors::{
    StepErrors, StoredTensor, TensorComparison, TensorDiff, TensorDiffBuilder, TensorFile, TensorHint,
    TensorSpec, TensorVerdict, Tolerance, ValueErrors, ValueMismatch,
};
pub use tokenloom_base::{ByteSize, DEFAULT_SEED, Error, ErrorKind, Result, TaskReport};
pub use tokenloom_corpus::{Corpus, Documents, InputFormat, OnError, ReadOptions, ReadReport, SAMPLE_TEXT};
pub use tokenloom_tokenizer::{
    Algorithm, Alphabet, Chat, ChatBuilder, ChatSettings, Conversation, EncodeOptions, EncodedChat, Encoding,
    Engine, Loss, Merge, Padding, Pattern, Special, Ties, TokenId, Tokenizer, TokenizerBuilder,
    TokenizerTrainer, TrainedTokenizer, TrainingProgress, TrainingReport, WordSplit,
};
pub use warnings::{Warning, WarningKind};

/// What the libtorch binding and the wheel need, to have workers write batches into their own memory.
#[doc(hidden)]
pub mod fill {
    pub use crate::loader::{BatchInBlock, Block, Buffers, Fill, GlobalRng, Pool};
}
