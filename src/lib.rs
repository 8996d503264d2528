//! Text in, training tensors out, with the same numbers as PyTorch.
//!
//! Worker threads tokenize text into a [`Store`], and then cut batches from it straight into
//! tensors. The main thread owns the device and the embedding layers.
//!
//! ```
//! # #[cfg(feature = "torch")] {
//! use tokenloom::tch::{Device, nn};
//! use tokenloom::{InputEmbedding, Layout, Loader, Store, Tokenizer};
//!
//! # let text = tokenloom::SAMPLE_TEXT.to_owned();
//! let store = Store::from_text(&text, &Tokenizer::gpt2())?;
//! let loader = Loader::builder(Layout::windows(4, 5)).batch_size(8).shuffle(false).build(store)?;
//! let vs = nn::VarStore::new(Device::cuda_if_available());
//! let embed = InputEmbedding::builder().vocab_size(50_257).max_length(4).dim(256).build(vs.root())?;
//! for batch in loader.tensors_on(vs.device()).epoch(0) {
//!     let x = embed.forward(&batch?)?; // [8, 4, 256]
//! #   assert_eq!(x.size()[1..], [4, 256]);
//! }
//! # }
//! # Ok::<(), tokenloom::Error>(())
//! ```
//!
//! This crate is the libtorch binding, and the only one that names `tch`. It re-exports `tch`, all of
//! `tokenloom-data`, and `tokenloom-curate` as [`curate`], so it is the one dependency that a user needs.
//! [`tokenloom_data`] has a map of its items. Without the `torch` feature this is those two crates alone.

#[cfg(feature = "torch")]
mod alibi;
#[cfg(feature = "torch")]
mod attention;
#[cfg(feature = "torch")]
mod batch;
#[cfg(feature = "torch")]
mod bounds;
#[cfg(feature = "torch")]
mod checks;
#[cfg(feature = "torch")]
mod dataloader;
#[cfg(feature = "torch")]
mod device;
#[cfg(feature = "torch")]
mod embedding;
#[cfg(feature = "torch")]
mod error;
#[cfg(feature = "torch")]
mod event;
#[cfg(feature = "torch")]
mod feed;
#[cfg(feature = "torch")]
mod ffi;
#[cfg(feature = "torch")]
mod fill;
#[cfg(feature = "torch")]
mod link;
#[cfg(feature = "torch")]
mod loader;
#[cfg(feature = "torch")]
mod mask;
#[cfg(feature = "torch")]
mod parity;
#[cfg(feature = "torch")]
mod preference;
#[cfg(feature = "torch")]
mod preload;
#[cfg(feature = "torch")]
mod rotary;
#[cfg(feature = "torch")]
pub mod train;

#[cfg(feature = "torch")]
pub use tch;
pub use tokenloom_curate as curate;
pub use tokenloom_data::{
    Algorithm, Alphabet, Batch, BatchInfo, BatchPiece, Batches, Boundary, ByteSize, CacheOptions, Chat,
    ChatBuilder, ChatSettings, ComparedTokenizer, ComparisonReport, Config, Conversation, Corpus, Coverage,
    DEFAULT_SEED, Dataset, Documents, Dtype, EncodeOptions, EncodedChat, EncodedSample, Encoding, Engine,
    Error, ErrorKind, Exclusion, Export, ExportFormat, Fim, Followed, IGNORE_INDEX, Import, InputFormat,
    Layout, LayoutKind, LengthBucket, Loss, LossCoverage, Merge, OnError, Order, Origin, Overlong, Packing,
    PadTo, Padding, Pair, Pattern, Phase, PhasePlan, PositionIds, Positions, Prepare, ReadOptions,
    ReadReport, Result, Row, RowRng, RowTransform, SAMPLE_TEXT, Segment, SourceConfig, SourcePlan,
    SourceReport, Special, Split, State, StepErrors, StepRanges, Store, StoreFormat, StoreInfo, StoredTensor,
    Tail, TailReport, TaskReport, TensorComparison, TensorDiff, TensorDiffBuilder, TensorFile, TensorHint,
    TensorSpec, TensorVerdict, Ties, TokenId, TokenizeOptions, Tokenizer, TokenizerBuilder,
    TokenizerComparison, TokenizerTrainer, Tolerance, Trace, TracedPiece, TrainedTokenizer, TrainingProgress,
    TrainingReport, ValueErrors, ValueMismatch, Warning, WarningKind, WordSplit, random_split,
};
#[cfg(not(feature = "torch"))]
pub use tokenloom_data::{Loader, LoaderBuilder};

// `Loader` and `LoaderBuilder` take the places of the data crate's.
#[cfg(feature = "torch")]
pub use crate::{
    alibi::Alibi,
    batch::TensorBatch,
    dataloader::{CreateDataloader, create_dataloader, create_dataloader_v1},
    device::{DeviceChoice, choose_device, cuda_devices},
    embedding::{InputEmbedding, InputEmbeddingBuilder, PositionEmbedding, TokenEmbedding},
    event::Event,
    link::Libtorch,
    loader::{Loader, LoaderBuilder},
    mask::{additive_mask, block_diagonal_mask, causal_mask},
    parity::{Parity, ParityDifference, ParityReport, ParityStage},
    rotary::{Rotary, Rotation},
};
