//! Text to ids: a [`Tokenizer`] of any model, a [`Chat`] template around it, and a [`TokenizerTrainer`].
//!
//! Users reach it through `tokenloom`. What these docs do not show is shared with crates of the same release alone.

mod chat;
mod prefetch;
mod tokenizer;
mod vocabulary;

pub use chat::{Chat, ChatBuilder, ChatSettings, Conversation, EncodedChat, Loss};
pub use tokenizer::{
    EncodeOptions, Encoding, Engine, Padding, Pattern, Special, TokenId, Tokenizer, TokenizerBuilder,
};
pub use vocabulary::{
    Algorithm, Alphabet, Merge, Ties, TokenizerTrainer, TrainedTokenizer, TrainingProgress, TrainingReport,
    WordSplit,
};
#[doc(hidden)]
pub use {
    chat::{Marked, Preference},
    prefetch::prefetch,
    tokenizer::{CompiledTwin, Encoder, Files, Id, SplitterTwin},
};
