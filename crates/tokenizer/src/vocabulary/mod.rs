//! Training tokenizers.
//!
//! Training has two phases. Workers [`count`] the distinct words of a corpus, and then one algorithm
//! turns the counts into a vocabulary: [`bpe`], a plain [`listing`], or one of the [`hf_trainers`] of
//! the `tokenizers` crate. Every result is a Hugging Face `tokenizer.json`.

mod bpe;
mod count;
mod hf_trainers;
mod listing;
mod merge;
mod regex_split;
mod saving;
mod settings;
mod split;
#[cfg(test)]
mod tests;
mod trained;
mod trainer;
mod words;

pub use settings::{Algorithm, Alphabet, Ties};
pub use split::WordSplit;
pub use trained::{Merge, TrainedTokenizer, TrainingReport};
pub use trainer::{TokenizerTrainer, TrainingProgress};
