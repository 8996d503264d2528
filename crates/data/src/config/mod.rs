//! A whole job as plain settings, which a TOML file and the command line spell alike.

/// Calls a builder's method of the same name for each setting that is given.
macro_rules! apply {
    ($builder:expr, $config:expr; $($setting:ident),+) => {{
        let mut builder = $builder;
        $(if let Some(value) = $config.$setting.clone() {
            builder = builder.$setting(value);
        })+
        builder
    }};
}

mod chat;
mod file;
mod inputs;
mod job;
mod stores;
mod tables;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokenloom_base::ByteSize;
use tokenloom_corpus::{Documents, InputFormat, OnError};
use tokenloom_tokenizer::{Loss, Special, TokenId};

use crate::{
    Dtype, LayoutKind, Order, Overlong, Packing, PadTo, Phase, PositionIds, Split, StepRanges, Tail,
};

tokenloom_base::choice! {
    /// How a model is told where its tokens stand.
    #[derive(Default)]
    pub enum Positions {
        /// A trainable vector for each position is added to the input, as in GPT-2.
        #[default]
        Learned = "learned",
        /// Fixed waves are added to the input, as in the first Transformer.
        Sinusoidal = "sinusoidal",
        /// Attention's queries and keys are turned by their positions, as in Llama.
        Rotary = "rotary",
        /// Attention's scores fall with distance, as in BLOOM.
        Alibi = "alibi",
    }
}

/// Every setting of a job. One that is `None` or empty takes its default.
///
/// ```
/// # use tokenloom_data::Config;
/// let config = Config::from_toml("max_length = 16\nbatch_size = 2\nsteps = 3")?;
/// let loader = config.loader()?;
/// assert_eq!(config.batches(&loader)?.count(), 3);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// Files, folders, globs, URLs, `-`, stores or token files. With none, the built-in sample is read.
    pub inputs: Vec<PathBuf>,
    /// One weight for each input, which makes them a mixture.
    pub weights: Vec<f64>,
    /// A mixture of named sources, in place of `inputs` and `weights`.
    pub sources: Vec<SourceConfig>,
    /// The field or column that holds a record's text. The default is `text`.
    pub field: Option<String>,
    /// The inputs' format, where their names and contents do not show it.
    pub input_format: Option<InputFormat>,
    /// What one document is, in plain text.
    pub documents: Option<Documents>,
    /// The encoding of inputs that are not UTF-8.
    pub encoding: Option<String>,
    /// Conditions that a record must meet, such as `lang=en`.
    pub filter: Vec<String>,
    /// Whether `"` in CSV and TSV is an ordinary character.
    pub literal_quotes: Option<bool>,
    /// What a bad record does to the job.
    pub on_error: Option<OnError>,
    /// Fields of each record to keep beside its document, for tracing.
    pub keep: Vec<String>,

    /// The tokenizer. The default is a store's own, or else `gpt2`.
    pub tokenizer: Option<String>,
    /// How a `.tiktoken` file's text is split: a pattern's name, or a regex.
    pub pattern: Option<String>,
    /// Special tokens that the tokenizer's files leave out, each as `SPELLING` or `SPELLING=ID`.
    pub special_tokens: Vec<String>,
    /// The tokens that `add_special` puts before a document, in place of the tokenizer's own.
    pub prefix: Vec<String>,
    /// The token that ends a document, in place of the tokenizer's own.
    pub eos_token: Option<String>,
    /// Whether each document gets the tokens that the model's own tokenizer adds.
    pub add_special: Option<bool>,
    /// What becomes of text that spells a special token.
    pub special: Option<Special>,
    /// Whether EOS follows each document.
    pub eos: Option<bool>,
    /// The width that ids are stored in, or that bare token files have.
    pub dtype: Option<Dtype>,
    /// The most that tokens may take in memory.
    pub memory_limit: Option<ByteSize>,
    /// Whether to tokenize while reading, in flat memory and with no shuffling.
    pub stream: Option<bool>,
    /// The folder that the shards of remote stores are fetched into. The default is under the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// The most that they may take there. The default is half of the room on its disk.
    pub cache_size: Option<ByteSize>,
    /// The side of a split to use.
    pub split: Option<Split>,
    /// The share that a split holds out. The default is 0.1.
    pub validation_share: Option<f64>,

    /// Whether records are conversations.
    pub chat: Option<bool>,
    /// A file with the chat template. The default is the tokenizer's own.
    pub chat_template: Option<PathBuf>,
    /// Variables for the template, such as `enable_thinking`.
    pub chat_variables: serde_json::Map<String, serde_json::Value>,
    /// Which tokens of a conversation count in the loss. The default is the assistant's.
    pub loss: Option<Loss>,
    /// Whether tools, calls and results are written as text, for a template that ignores them.
    pub inline_tools: Option<bool>,
    /// Whether the template may leave out the reasoning of an answer that is trained.
    pub allow_lost_reasoning: Option<bool>,
    /// Whether a conversation whose earlier turns the template rewrites becomes several sequences.
    pub split_turns: Option<bool>,
    /// Whether records are preference pairs.
    pub pairs: Option<bool>,

    /// How tokens are cut into rows. The default is `windows` for text, `packed` for conversations, and
    /// `padded` for pairs.
    pub layout: Option<LayoutKind>,
    /// The slots in a row. The default is 256.
    pub max_length: Option<u64>,
    /// The distance between windows. The default is half of `max_length`.
    pub stride: Option<u64>,
    /// How documents are fitted into packed rows.
    pub packing: Option<Packing>,
    /// What becomes of a document that is longer than a row.
    pub overlong: Option<Overlong>,
    /// Whether attention crosses the documents of a packed row.
    pub attend_across: Option<bool>,
    /// How positions are counted in a packed row.
    pub position_ids: Option<PositionIds>,
    /// Whether the EOS after a document counts in the loss.
    pub special_loss: Option<bool>,
    /// A budget of slots for each padded batch, in place of `batch_size`.
    pub max_tokens: Option<u64>,
    /// The id in slots that hold no token.
    pub pad_id: Option<TokenId>,
    /// How wide a batch of padded or packed rows is.
    pub pad_to: Option<PadTo>,
    /// A batch is as wide as its longest row, rounded up to a multiple of this.
    pub pad_multiple: Option<u64>,
    /// The most documents in a row, which also fixes the size of `cu_seqlens`.
    pub max_segments: Option<u64>,
    /// The share of documents that are rearranged for fill-in-the-middle.
    pub fim_rate: Option<f64>,
    /// The share of those that have the suffix first. The default is 0.5.
    pub fim_spm_rate: Option<f64>,
    /// The sentinels of the prefix, the suffix and the middle. The default is the tokenizer's own.
    pub fim_tokens: Vec<String>,

    /// The rows in a batch, on each rank. The default is 4.
    pub batch_size: Option<u64>,
    /// Whether rows are shuffled. By default they are.
    pub shuffle: Option<bool>,
    /// How rows are shuffled.
    pub order: Option<Order>,
    /// The indices of the only rows to serve.
    pub subset: Option<Vec<u64>>,
    /// One weight for each row, in proportion to which rows are drawn.
    pub row_weights: Option<Vec<f64>>,
    /// Whether a row can be drawn again. By default only weighted rows can.
    pub replacement: Option<bool>,
    /// The rows that an epoch draws. The default is as many as there are.
    pub num_samples: Option<u64>,
    /// In the chunked order: the lanes that shards are divided among. The default is 8.
    pub lanes: Option<u64>,
    /// In the chunked order: the shards whose rows a lane mixes at a time. The default is 4.
    pub shuffle_window: Option<u64>,
    /// Whether documents are shuffled once, before rows are cut.
    pub shuffle_documents: Option<bool>,
    /// Whether documents are shuffled and rows cut anew each epoch.
    pub repack: Option<bool>,
    /// Whether an epoch's last step is left out unless it is full.
    pub drop_last: Option<bool>,
    /// How ranks are evened out in an epoch's last step.
    pub tail: Option<Tail>,
    /// The seed of weights and order. The default is 123.
    pub seed: Option<u64>,
    /// The epoch at whose start the run stops. The default is 1, or no limit if `steps` is given.
    pub epochs: Option<u64>,
    /// The most batches that this run gives, counted from where it starts or resumes.
    pub steps: Option<u64>,
    /// This process's rank, counted from 0.
    pub rank: Option<u64>,
    /// The number of ranks.
    pub world_size: Option<u64>,
    /// The number of threads. The default is one a core.
    pub workers: Option<usize>,
    /// How many batches each worker prefetches. Small ones count in runs of 512 KiB.
    pub prefetch: Option<usize>,
    /// A saved state to go on from.
    pub resume: Option<PathBuf>,
    /// Where to save the state that follows the last batch.
    pub save_state: Option<PathBuf>,
    /// Whether the job's weights, sources and phases may replace those of the state that it resumes.
    pub allow_change: Option<bool>,
    /// Changes of weights, length and batch size, at given points of the run.
    pub phases: Vec<Phase>,
    /// Steps to pass over.
    pub skip_steps: Option<StepRanges>,
    /// Files of JSON lines that name documents to leave out.
    pub exclude: Vec<PathBuf>,
    /// A source whose held-out rows are served, each once, in place of the job's.
    pub validate: Option<String>,

    /// The width of the embeddings. The default is 256.
    pub dim: Option<u64>,
    /// The rows of the token table. The default is the tokenizer's vocabulary size.
    pub vocab_size: Option<u64>,
    /// The kind of position. The default is learned.
    pub positions: Option<Positions>,
    /// `auto`, `cpu`, `cuda` or `cuda:N`.
    pub device: Option<String>,

    /// The folder that `prepare` writes.
    pub out: Option<PathBuf>,
    /// How much input goes into one shard.
    pub shard_size: Option<ByteSize>,
}

/// One source of a mixture: a `[[sources]]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceConfig {
    /// What reports call it.
    pub name: String,
    /// Its files, folders, globs or stores.
    pub inputs: Vec<PathBuf>,
    /// Its share of rows, relative to the other weights.
    pub weight: f64,
    /// Its text's field, if that is not the job's.
    pub field: Option<String>,
    /// Conditions that its records must meet, besides the job's.
    #[serde(default)]
    pub filter: Vec<String>,
    /// Whether its records are conversations, if that is not as for the job.
    pub chat: Option<bool>,
}

impl Config {
    /// The seed, or its default.
    pub fn seed(&self) -> u64 {
        self.seed.unwrap_or(tokenloom_base::DEFAULT_SEED)
    }

    /// The slots in a row, or the default.
    pub fn max_length(&self) -> u64 {
        self.max_length.unwrap_or(256)
    }

    /// The width of the embeddings, or the default.
    pub fn dim(&self) -> u64 {
        self.dim.unwrap_or(256)
    }

    /// The device's name, or the default.
    pub fn device(&self) -> &str {
        self.device.as_deref().unwrap_or("auto")
    }
}
