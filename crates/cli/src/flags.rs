//! The flags that mirror config keys. Each group serializes to the keys that it sets.

mod chat;
mod steering;

use std::path::{Path, PathBuf};

use chat::ChatFlags;
use clap::Args;
use clap::builder::PossibleValuesParser as OneOf;
use serde::Serialize;
use serde_json::{Map, Value};
use steering::SteeringFlags;
use tokenloom_base::{Result, error};
use tokenloom_data::{
    ByteSize, Config, Documents, Dtype, InputFormat, LayoutKind, OnError, Order, Overlong, Packing, PadTo,
    PositionIds, Positions, Special, Split, Tail,
};

/// Lays `flags` over `config`. A switch `x` sets its key, `no_x` clears it, and one that is off says nothing.
pub fn overlay(config: &Config, flags: &impl Serialize) -> Result<Config> {
    let Ok(Value::Object(flags)) = serde_json::to_value(flags) else {
        return Err(error!(Settings, "paths must be UTF-8"));
    };
    let given = flags.into_iter().filter(|(_, value)| *value != false);
    let keys = given.map(|(key, value)| {
        key.strip_prefix("no_").map_or((key.clone(), value), |key| (key.into(), false.into()))
    });
    config.overlaid(&keys.collect::<Map<_, _>>())
}

/// The settings in `file`, if one is named, with `flags` over them.
pub fn over_file(file: Option<&Path>, flags: &impl Serialize) -> Result<Config> {
    overlay(&file.map(Config::load).transpose()?.unwrap_or_default(), flags)
}

/// Takes the rank from the variables that torchrun sets, where nothing else gives it. A world size of 1 stands alone,
/// so that each rank can also have a loader of everything.
pub fn with_rank_from_environment(mut config: Config) -> Result<Config> {
    config.world_size = or_variable(config.world_size, "WORLD_SIZE")?;
    if config.world_size != Some(1) {
        config.rank = or_variable(config.rank, "RANK")?;
    }
    Ok(config)
}

pub fn or_variable(setting: Option<u64>, name: &str) -> Result<Option<u64>> {
    let text = std::env::var(name).ok().filter(|text| setting.is_none() && !text.trim().is_empty());
    let Some(text) = text else { return Ok(setting) };
    let unfit = |_| error!(Settings, "the variable {name} is `{text}`, and should be a whole number");
    text.trim().parse().map(Some).map_err(unfit)
}

fn finite(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| "expected a number".into())
}

// Where documents come from, and how they become ids.
#[derive(Args, Serialize)]
pub struct InputFlags {
    /// Files, folders, globs, URLs, stores, token files, or - for stdin
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A TOML file of settings, which flags override
    #[arg(long, short, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// Threads; with 0 the main thread does the work [default: the cores]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    reading: ReadFlags,
    #[command(flatten)]
    #[serde(flatten)]
    tokens: TokenFlags,
    #[command(flatten)]
    #[serde(flatten)]
    chat: ChatFlags,
    #[command(flatten)]
    #[serde(flatten)]
    cache: CacheFlags,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Remote stores")]
struct CacheFlags {
    /// The folder that shards are fetched into [default: ~/.cache/tokenloom/shards]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that they may take there, such as 50G [default: half of the room on its disk]
    #[arg(long, value_name = "SIZE")]
    cache_size: Option<ByteSize>,
}

impl InputFlags {
    pub fn config(&self) -> Result<Config> {
        over_file(self.config.as_deref(), self)
    }
}

/// Commands that would have no use for the built-in sample refuse to go without an input.
pub fn require_input(config: Config) -> Result<Config> {
    match config.inputs.is_empty() && config.sources.is_empty() {
        true => Err(error!(
            Settings,
            "no input was named; give a file, a folder, a glob, a store, or - for stdin"
        )),
        false => Ok(config),
    }
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Reading")]
pub struct ReadFlags {
    /// The field or column that holds the text, or with --chat the messages; dots go down a level [default: text]
    #[arg(long, value_name = "PATH")]
    field: Option<String>,
    /// Keep only records that meet a condition, such as lang=en or 'meta.score>=0.5'; may be repeated
    #[arg(long, value_name = "CONDITION")]
    filter: Vec<String>,
    /// What one document is, in plain text [default: file]
    #[arg(long, value_name = "UNIT", value_parser = OneOf::new(Documents::NAMES))]
    documents: Option<String>,
    /// The inputs' format [default: by name and content]
    #[arg(long, value_name = "FORMAT", value_parser = OneOf::new(InputFormat::NAMES))]
    input_format: Option<String>,
    /// The encoding of inputs that are not UTF-8 or UTF-16, such as gb18030 or windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Take " in CSV and TSV as an ordinary character
    #[arg(long, overrides_with = "no_literal_quotes")]
    literal_quotes: bool,
    #[arg(long, hide = true)]
    no_literal_quotes: bool,
    /// Whether a bad record stops the job, or is skipped and counted [default: stop]
    #[arg(long, value_name = "POLICY", value_parser = OneOf::new(OnError::NAMES))]
    on_error: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Tokens")]
pub struct TokenizerFlags {
    /// gpt2, p50k, cl100k, o200k, a file, a model's folder, or hf:ID [default: a store's own, else gpt2]
    #[arg(long, value_name = "NAME")]
    tokenizer: Option<String>,
    /// How a .tiktoken file's text is split: gpt2, cl100k, llama3, qwen, o200k, smollm2, or a regex
    #[arg(long, value_name = "PATTERN")]
    pattern: Option<String>,
    /// A special token that the tokenizer's files leave out; may be repeated
    #[arg(long = "special-token", value_name = "SPELLING[=ID]")]
    special_tokens: Vec<String>,
    /// A token for --add-special to put before each document; may be repeated [default: the tokenizer's]
    #[arg(long, value_name = "SPELLING")]
    prefix: Vec<String>,
    /// The token that ends a document [default: the tokenizer's]
    #[arg(long, value_name = "SPELLING")]
    eos_token: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Tokens")]
struct TokenFlags {
    #[command(flatten)]
    #[serde(flatten)]
    tokenizer: TokenizerFlags,
    /// Put the tokens that the model's own tokenizer adds, such as BOS, around each document
    #[arg(long, overrides_with = "no_add_special")]
    add_special: bool,
    #[arg(long, hide = true)]
    no_add_special: bool,
    /// Put EOS after each document [default: yes, except for one plain-text file and in encode]
    #[arg(long, overrides_with = "no_eos")]
    eos: bool,
    /// Put no EOS after documents
    #[arg(long)]
    no_eos: bool,
    /// Keep these fields of each record beside its document, for `trace`
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    keep: Vec<String>,
    /// Whether text that spells a special token stays text, or becomes that token [default: text]
    #[arg(long, value_name = "POLICY", value_parser = OneOf::new(Special::NAMES))]
    special: Option<String>,
    /// The width of stored ids, or of those in a bare token file [default: the narrowest]
    #[arg(long, value_name = "TYPE", value_parser = OneOf::new(Dtype::NAMES))]
    dtype: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Split")]
pub struct SplitFlags {
    /// Use one side of a split by a hash of each document
    #[arg(long, value_name = "SIDE", value_parser = OneOf::new(Split::NAMES))]
    split: Option<String>,
    /// The share of documents that is held out [default: 0.1]
    #[arg(long, value_name = "SHARE", value_parser = finite)]
    validation_share: Option<f64>,
}

// Everything that a loader is made from.
#[derive(Args)]
pub struct JobFlags {
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    loader: LoaderFlags,
}

impl JobFlags {
    pub fn config(&self) -> Result<Config> {
        overlay(&self.input.config()?, &self.loader)
    }
}

#[derive(Args, Serialize)]
struct LoaderFlags {
    #[command(flatten)]
    #[serde(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    #[serde(flatten)]
    order: OrderFlags,
    #[command(flatten)]
    #[serde(flatten)]
    split: SplitFlags,
    #[command(flatten)]
    #[serde(flatten)]
    run: RunFlags,
    #[command(flatten)]
    #[serde(flatten)]
    steering: SteeringFlags,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Rows")]
struct RowFlags {
    /// How tokens are cut into rows [default: windows; packed for chat; padded for pairs]
    #[arg(long, value_parser = OneOf::new(LayoutKind::NAMES))]
    layout: Option<String>,
    /// The slots in a row [default: 256]
    #[arg(long, value_name = "N")]
    max_length: Option<u64>,
    /// windows: the distance from one to the next [default: half of max-length]
    #[arg(long, value_name = "N")]
    stride: Option<u64>,
    /// packed: fill rows in order, or fit whole documents [default: cut; best-fit for chat]
    #[arg(long, value_parser = OneOf::new(Packing::NAMES))]
    packing: Option<String>,
    /// padded, packed: what becomes of a document that is longer than a row [default: split; drop for chat]
    #[arg(long, value_name = "POLICY", value_parser = OneOf::new(Overlong::NAMES))]
    overlong: Option<String>,
    /// packed: let attention cross the documents of a row
    #[arg(long, overrides_with = "no_attend_across")]
    attend_across: bool,
    #[arg(long, hide = true)]
    no_attend_across: bool,
    /// packed: count positions from each document's start, or from the row's [default: restart]
    #[arg(long, value_name = "COUNTING", value_parser = OneOf::new(PositionIds::NAMES))]
    position_ids: Option<String>,
    /// padded, packed: leave the EOS after each document out of the loss
    #[arg(long, overrides_with = "special_loss")]
    no_special_loss: bool,
    #[arg(long, hide = true)]
    special_loss: bool,
    /// padded: batch rows of like length, up to this many slots, in place of --batch-size
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// The id in slots that hold no token [default: EOS]
    #[arg(long, value_name = "ID")]
    pad_id: Option<u32>,
    /// padded, packed: how wide a batch is [default: max-length]
    #[arg(long, value_name = "WIDTH", value_parser = OneOf::new(PadTo::NAMES))]
    pad_to: Option<String>,
    /// padded, packed: make a batch as wide as its longest row, rounded up to a multiple of this
    #[arg(long, value_name = "N")]
    pad_multiple: Option<u64>,
    /// padded, packed: the most documents in a row, with cu_seqlens of a fixed size
    #[arg(long, value_name = "N")]
    max_segments: Option<u64>,
    /// Rearrange this share of the documents for fill-in-the-middle
    #[arg(long, value_name = "SHARE", value_parser = finite)]
    fim_rate: Option<f64>,
    /// The share of those that have the suffix first [default: 0.5]
    #[arg(long, value_name = "SHARE", value_parser = finite)]
    fim_spm_rate: Option<f64>,
    /// The sentinels [default: the tokenizer's own]
    #[arg(long, value_name = "PRE,SUF,MID", value_delimiter = ',')]
    fim_tokens: Vec<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Order")]
struct OrderFlags {
    /// The rows in a batch, on each rank [default: 4]
    #[arg(long, value_name = "N")]
    batch_size: Option<u64>,
    /// Shuffle the rows each epoch [default]
    #[arg(long, overrides_with = "no_shuffle")]
    shuffle: bool,
    /// Keep the rows in order
    #[arg(long)]
    no_shuffle: bool,
    /// Shuffle as DataLoader does, as DistributedSampler does, in constant memory, a few shards at a time, or as a DataLoader or a sampler with a generator does [default: torch]
    #[arg(long, value_parser = OneOf::new(Order::NAMES))]
    order: Option<String>,
    /// Serve only the rows with these indices, as Subset does
    #[arg(long, value_name = "ROW,...", value_delimiter = ',')]
    subset: Option<Vec<u64>>,
    /// Draw rows in proportion to these weights, one for each, as WeightedRandomSampler does
    #[arg(long, value_name = "W,...", value_delimiter = ',', value_parser = finite)]
    row_weights: Option<Vec<f64>>,
    /// Draw rows with replacement [default: only with --row-weights]
    #[arg(long, overrides_with = "no_replacement")]
    replacement: bool,
    /// Draw weighted rows without replacement
    #[arg(long)]
    no_replacement: bool,
    /// The rows that an epoch draws [default: as many as there are]
    #[arg(long, value_name = "N")]
    num_samples: Option<u64>,
    /// chunked: the lanes that shards are divided among; best a multiple of the ranks [default: 8]
    #[arg(long, value_name = "N")]
    lanes: Option<u64>,
    /// chunked: the shards whose rows a lane mixes at a time [default: 4]
    #[arg(long, value_name = "SHARDS")]
    shuffle_window: Option<u64>,
    /// Shuffle the documents once, before rows are cut
    #[arg(long, overrides_with = "no_shuffle_documents")]
    shuffle_documents: bool,
    #[arg(long, hide = true)]
    no_shuffle_documents: bool,
    /// Shuffle the documents and cut rows anew each epoch
    #[arg(long, overrides_with = "no_repack")]
    repack: bool,
    #[arg(long, hide = true)]
    no_repack: bool,
    /// Leave out an epoch's last step unless it is full
    #[arg(long, overrides_with = "no_drop_last")]
    drop_last: bool,
    #[arg(long, hide = true)]
    no_drop_last: bool,
    /// The seed of weights and order [default: 123]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Mix the inputs, each with its share of rows, such as 0.7,0.3
    #[arg(long, value_name = "W,...", value_delimiter = ',', value_parser = finite)]
    weights: Vec<f64>,
    /// This process's rank, from 0 [default: $RANK, else 0]
    #[arg(long, value_name = "N")]
    rank: Option<u64>,
    /// The number of ranks [default: $WORLD_SIZE, else 1]
    #[arg(long, value_name = "N")]
    world_size: Option<u64>,
    /// How ranks are evened out in an epoch's last step [default: repeat]
    #[arg(long, value_parser = OneOf::new(Tail::NAMES))]
    tail: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Running")]
struct RunFlags {
    /// Stop when this many epochs are complete [default: 1, or no limit with --steps]
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// Stop after this many batches, counted from where this run starts
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Save the state that follows the last batch
    #[arg(long, value_name = "FILE")]
    save_state: Option<PathBuf>,
    /// Go on from a saved state
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// Tokenize while reading, in flat memory and with no shuffling
    #[arg(long, overrides_with = "no_stream")]
    stream: bool,
    #[arg(long, hide = true)]
    no_stream: bool,
    /// The most that tokens may take in memory, such as 4G [default: half of what is free]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// Batches that each worker prefetches; small ones count in runs of 512 KiB [default: 2]
    #[arg(long, value_name = "N")]
    prefetch: Option<usize>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Embeddings")]
pub struct ModelFlags {
    /// The width of the embeddings [default: 256]
    #[arg(long, value_name = "N")]
    dim: Option<u64>,
    /// The rows of the token table [default: the tokenizer's]
    #[arg(long, value_name = "N")]
    vocab_size: Option<u64>,
    /// The kind of position [default: learned]
    #[arg(long, value_parser = OneOf::new(Positions::NAMES))]
    positions: Option<String>,
    /// auto, cpu, cuda or cuda:N [default: auto]
    #[arg(long)]
    device: Option<String>,
}
