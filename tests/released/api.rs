//! Every documented Rust path of the first release, with its signature. If this compiles, they all stand.
//!
//! It was listed from that release's rustdoc JSON, and `shapes.rs` explains the notation. Never edit a line
//! to make it compile: a user's program has the same line.

#![allow(dead_code, clippy::implied_bounds_in_impls, clippy::type_complexity)]
#![deny(ambiguous_glob_imports, ambiguous_glob_reexports)]

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
#[cfg(feature = "torch")]
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::shapes::*;

mod data {
    use super::*;

    reexported! { Algorithm, Alphabet, Batch, BatchInfo, Batches, Boundary, ByteSize, Chat, ChatBuilder,
        ChatSettings, ComparedTokenizer, ComparisonReport, Config, Conversation, Corpus, Coverage,
        DEFAULT_SEED, Dataset, Documents, Dtype, EncodeOptions, EncodedChat, EncodedSample, Encoding, Engine,
        Error, ErrorKind, Export, ExportFormat, IGNORE_INDEX, Import, InputFormat, Layout, LayoutKind,
        LengthBucket, Loader, LoaderBuilder, Loss, LossCoverage, Merge, OnError, Order, Overlong, Packing,
        Padding, Pattern, PositionIds, Positions, Prepare, ReadOptions, ReadReport, Result, SAMPLE_TEXT,
        SourceConfig, SourceReport, Special, Split, State, Store, StoreFormat, StoreInfo, StoredTensor, Tail,
        TailReport, TaskReport, TensorComparison, TensorDiff, TensorFile, TensorSpec, TensorVerdict, Ties,
        TokenId, TokenizeOptions, Tokenizer, TokenizerBuilder, TokenizerComparison, TokenizerTrainer,
        Tolerance, TrainedTokenizer, TrainingProgress, TrainingReport, ValueErrors, ValueMismatch, WordSplit }
    // With libtorch, `tokenloom` has its own of these two.
    pub use tokenloom_data::{Loader, LoaderBuilder};
    #[cfg(not(feature = "torch"))]
    same! { (Loader, LoaderBuilder), (tokenloom::Loader, tokenloom::LoaderBuilder) }

    traits! { Algorithm: Default }
    choice! { Algorithm: Bpe, WordPiece, Unigram, Word, Character }
    choice! { Alphabet: Bytes, Characters }
    traits! { Batch: Plain + Eq }
    fields! { Batch: inputs: Vec<i64>, targets: Vec<i64>, position_ids: Option<Vec<i64>>,
        segment_ids: Option<Vec<i64>>, info: BatchInfo }
    generic! { Batch: input_rows(a: &Batch) -> impl ExactSizeIterator<Item = &[i64]>,
        target_rows(a: &Batch) -> impl ExactSizeIterator<Item = &[i64]> }
    traits! { BatchInfo: Plain + Eq }
    fields! { BatchInfo: rows: usize, width: usize, cu_seqlens: Option<Vec<i32>>, max_seqlen: u64,
        loss_tokens: u64, padding: u64, vocab_size: Option<u64>, epoch: u64, state: State }
    methods! { BatchInfo: is_filler(&Self) -> bool }
    traits! { [T: Send] Batches<T>: Send }
    traits! { [T: Unpin] Batches<T>: Unpin }
    traits! { [T: Send + 'static] Batches<T>: Iterator<Item = std::result::Result<T, Error>> }
    traits! { [T] Batches<T>: Debug }
    traits! { Boundary: Plain + Copy + Eq }
    const _: fn(TokenId) -> Boundary = Boundary::After;
    const _: fn(TokenId) -> Boundary = Boundary::Before;
    traits! { ByteSize: Plain + Copy + Eq + FromStr<Err = Error> + Serde }
    fields! { ByteSize: 0: u64 }
    const _: fn(u64) -> ByteSize = ByteSize;
    traits! { Chat: Clone + Debug + Send + Sync + Unpin }
    methods! { Chat: new(&Tokenizer) -> Result<Self>, builder(&Tokenizer) -> ChatBuilder,
        tokenizer(&Self) -> &Tokenizer, settings(&Self) -> &ChatSettings,
        render(&Self, &Conversation) -> Result<String>, render_prompt(&Self, &Conversation) -> Result<String>,
        encode(&Self, &Conversation) -> Result<EncodedChat>,
        encode_prompt(&Self, &Conversation) -> Result<Vec<TokenId>>, warnings(&Self) -> Vec<String>,
        read(&Self, &str) -> Result<Conversation> }
    generic! { Chat: for_each[T, E: From<Error>]::<T, E>(a: &Chat, b: &Corpus,
        c: impl Fn(&Chat, &Conversation) -> Result<T>, d: impl FnMut(T) -> Result<(), E>)
        -> Result<ReadReport, E> }
    traits! { ChatBuilder: Auto + Clone }
    methods! { ChatBuilder: loss(Self, Loss) -> Self, special(Self, Special) -> Self,
        inline_tools(Self, bool) -> Self, allow_lost_reasoning(Self, bool) -> Self,
        build(Self) -> Result<Chat> }
    generic! { ChatBuilder: template(a: ChatBuilder, b: impl Into<String>) -> ChatBuilder,
        template_file(a: ChatBuilder, b: impl AsRef<Path>) -> ChatBuilder,
        variable(a: ChatBuilder, b: impl Into<String>, c: impl Into<Value>) -> ChatBuilder,
        field(a: ChatBuilder, b: impl Into<String>) -> ChatBuilder }
    traits! { ChatSettings: Plain + Default + Eq + Serde }
    fields! { ChatSettings: loss: Loss, template: String, variables: Map<String, Value>, inline_tools: bool,
        allow_lost_reasoning: bool }
    traits! { ComparedTokenizer: Plain + Serialize }
    fields! { ComparedTokenizer: name: String, requested_size: Option<u64>, actual_size: u64,
        size_reason: Option<String>, dtype: Dtype, embedding_parameters: u64, corpus_tokens: u64,
        bytes_per_token: f64, unknowns: u64, rare_share: f64, settings: String, samples: Vec<EncodedSample> }
    traits! { ComparisonReport: Plain + Display + Serialize }
    fields! { ComparisonReport: corpus: String, read: ReadReport, dim: u64, rare_below: u64,
        tokenizers: Vec<ComparedTokenizer> }
    methods! { ComparisonReport: to_html(&Self) -> String }
    traits! { Config: Plain + Default + PartialEq + Serde }
    fields! { Config: inputs: Vec<PathBuf>, weights: Vec<f64>, sources: Vec<SourceConfig>,
        field: Option<String>, input_format: Option<InputFormat>, documents: Option<Documents>,
        encoding: Option<String>, filter: Vec<String>, literal_quotes: Option<bool>,
        on_error: Option<OnError>, tokenizer: Option<String>, pattern: Option<String>,
        special_tokens: Vec<String>, prefix: Vec<String>, eos_token: Option<String>,
        add_special: Option<bool>, special: Option<Special>, eos: Option<bool>, dtype: Option<Dtype>,
        memory_limit: Option<ByteSize>, stream: Option<bool>, split: Option<Split>,
        validation_share: Option<f64>, chat: Option<bool>, chat_template: Option<PathBuf>,
        chat_variables: Map<String, Value>, loss: Option<Loss>, inline_tools: Option<bool>,
        allow_lost_reasoning: Option<bool>, layout: Option<LayoutKind>, max_length: Option<u64>,
        stride: Option<u64>, packing: Option<Packing>, overlong: Option<Overlong>,
        attend_across: Option<bool>, position_ids: Option<PositionIds>, special_loss: Option<bool>,
        max_tokens: Option<u64>, pad_id: Option<TokenId>, batch_size: Option<u64>, shuffle: Option<bool>,
        order: Option<Order>, shuffle_documents: Option<bool>, repack: Option<bool>, drop_last: Option<bool>,
        tail: Option<Tail>, seed: Option<u64>, epochs: Option<u64>, steps: Option<u64>, rank: Option<u64>,
        world_size: Option<u64>, workers: Option<usize>, prefetch: Option<usize>, resume: Option<PathBuf>,
        save_state: Option<PathBuf>, dim: Option<u64>, vocab_size: Option<u64>, positions: Option<Positions>,
        device: Option<String>, out: Option<PathBuf>, shard_size: Option<ByteSize> }
    methods! { Config: chat(&Self) -> Result<Option<Chat>>, from_toml(&str) -> Result<Self>,
        corpus(&Self) -> Result<Corpus>, is_tokenized(&Self) -> Result<bool>, store(&Self) -> Result<Store>,
        tokenizer(&Self) -> Result<Tokenizer>, read_options(&Self) -> ReadOptions,
        tokenize_options(&Self) -> Result<TokenizeOptions>,
        prepare(&Self, &Corpus, &TokenizeOptions) -> Result<Prepare>, layout(&Self) -> Layout,
        loader_builder(&Self) -> LoaderBuilder, loader(&Self) -> Result<Loader>,
        mixture(&Self) -> Result<Vec<SourceConfig>>, seed(&Self) -> u64, max_length(&Self) -> u64,
        dim(&Self) -> u64, device(&Self) -> &str }
    generic! { Config: load(a: impl AsRef<Path>) -> Result<Config>,
        overlaid(a: &Config, b: &impl Serialize) -> Result<Config>,
        loader_builder_for['a](a: &Config, b: impl IntoIterator<Item = &'a Store>) -> LoaderBuilder,
        batches[T: Send + 'static]::<T>(a: &Config, b: &Loader<T>)
            -> Result<impl Iterator<Item = Result<T>> + Send + use<T>>,
        load_with[T: Default + Serialize + DeserializeOwned]::<T>(a: impl AsRef<Path>)
            -> Result<(Config, T)> }
    traits! { Conversation: Plain + Default + PartialEq }
    methods! { Conversation: new() -> Self, from_json(&str) -> Result<Self> }
    generic! { Conversation: system(a: Conversation, b: impl Into<String>) -> Conversation,
        user(a: Conversation, b: impl Into<String>) -> Conversation,
        assistant(a: Conversation, b: impl Into<String>) -> Conversation }
    traits! { Corpus: Plain }
    methods! { Corpus: from_text(&str, &ReadOptions) -> Result<Self>, size_bytes(&Self) -> Option<u64> }
    generic! { Corpus: open(a: impl IntoIterator<Item = impl AsRef<Path>>, b: &ReadOptions) -> Result<Corpus>,
        for_each(a: &Corpus, b: impl FnMut(&str)) -> Result<ReadReport>,
        try_for_each[E: From<Error>]::<E>(a: &Corpus, b: impl FnMut(&str) -> Result<(), E>)
            -> Result<ReadReport, E> }
    traits! { Coverage: Plain + Copy + Default + Eq + Serialize }
    fields! { Coverage: rows: u64, slots: u64, padding: u64, repeated: u64, tokens: u64, lost_tokens: u64,
        pairs: u64, untrained_pairs: u64, skipped_pairs: u64, overlong_documents: u64,
        loss: Option<LossCoverage> }
    methods! { Coverage: padding_share(&Self) -> f64, lost_share(&Self) -> f64 }
    const _: u64 = DEFAULT_SEED;
    traits! { Dataset: Plain }
    methods! { Dataset: new(Store, Layout) -> Result<Self>, len(&Self) -> u64,
        get(&Self, u64) -> Result<Batch>, coverage(&Self) -> Coverage }
    traits! { Documents: Default }
    choice! { Documents: File, Line, Paragraph }
    choice! { Dtype: U16, U32 }
    methods! { Dtype: size_bytes(Self) -> u64 }
    traits! { EncodeOptions: Plain + Copy + Default }
    methods! { EncodeOptions: special(Self, Special) -> Self, add_special(Self, bool) -> Self,
        eos(Self, bool) -> Self, max_length(Self, u64) -> Self, padding(Self, Padding) -> Self }
    traits! { EncodedChat: Plain + Eq + Serialize }
    fields! { EncodedChat: ids: Vec<TokenId>, loss: Vec<bool> }
    methods! { EncodedChat: trained_ids(&Self) -> Vec<TokenId> }
    traits! { EncodedSample: Plain + Serialize }
    fields! { EncodedSample: name: String, text: String, tokens: u64, bytes_per_token: f64, unknowns: u64,
        decoded: String, round_trips: bool, ids: Vec<TokenId>, pieces: Vec<String> }
    traits! { Encoding: Plain + Eq + Serialize }
    fields! { Encoding: input_ids: Vec<TokenId>, attention_mask: Vec<u8>, position_ids: Vec<u64>,
        cut_tokens: u64 }
    choice! { Engine: TunedBpe, SentencePiece, Tokenizers }
    traits! { Error: Plain + Display + Eq + std::error::Error }
    methods! { Error: io(&str, &Path, &std::io::Error) -> Self, kind(&Self) -> ErrorKind }
    generic! { Error: new(a: ErrorKind, b: impl Into<String>) -> Error,
        at(a: Error, b: impl Display) -> Error }
    traits! { ErrorKind: Plain + Copy + Eq }
    variants! { ErrorKind: Io, Input, Settings, OutOfRange, Store, State, Limit, Torch, Worker }
    traits! { Export: Plain }
    methods! { Export: shard_tokens(Self, u64) -> Self, overwrite(Self, bool) -> Self,
        ids_only(Self, bool) -> Self, run(&Self, &Store) -> Result<Vec<PathBuf>> }
    generic! { Export: new(a: ExportFormat, b: impl AsRef<Path>) -> Export }
    choice! { ExportFormat: Megatron, Llmc, Raw }
    const _: i64 = IGNORE_INDEX;
    traits! { Import: Plain }
    methods! { Import: boundary(Self, Boundary) -> Self, shard_bytes(Self, u64) -> Self,
        overwrite(Self, bool) -> Self, run(&Self, &Store) -> Result<Store> }
    generic! { Import: new(a: impl AsRef<Path>) -> Import }
    choice! { InputFormat: Text, JsonLines, Json, Csv, Tsv, Parquet }
    traits! { Layout: Plain + Copy + Eq }
    methods! { Layout: windows(u64, u64) -> Self, blocks(u64) -> Self, random(u64) -> Self,
        padded(u64) -> Self, packed(u64) -> Self, packing(Self, Packing) -> Self,
        overlong(Self, Overlong) -> Self, attend_across(Self, bool) -> Self,
        position_ids(Self, PositionIds) -> Self, special_loss(Self, bool) -> Self,
        max_tokens(Self, u64) -> Self, pad_id(Self, TokenId) -> Self, kind(&Self) -> LayoutKind,
        max_length(&Self) -> u64, stride(&Self) -> u64, has_segments(&Self) -> bool,
        overlong_policy(&Self) -> Overlong }
    traits! { LayoutKind: Default }
    choice! { LayoutKind: Windows, Blocks, Random, Padded, Packed }
    traits! { LengthBucket: Plain + Copy + Eq + Serialize }
    fields! { LengthBucket: from: u64, to: u64, documents: u64, tokens: u64 }
    same! { Loader, Loader<Batch> }
    traits! { [T] Loader<T>: Clone + Debug + Send + Sync + Unpin }
    methods! { [T] Loader<T>: coverage(&Self) -> Option<Coverage>, tail_report(&Self) -> TailReport,
        read_report(&Self) -> ReadReport, mixture_report(&Self, &State) -> Vec<SourceReport>,
        layout(&Self) -> Layout, tokenizer(&Self) -> Option<&Tokenizer>,
        batches_per_epoch(&Self) -> Option<u64>, initial_state(&Self) -> State }
    methods! { Loader: builder(Layout) -> LoaderBuilder }
    methods! { [T: Send + 'static] Loader<T>: epoch(&Self, u64) -> Batches<T>,
        epochs(&Self, Range<u64>) -> Batches<T>, resume(&Self, &State) -> Result<Batches<T>>,
        resume_until(&Self, &State, u64) -> Result<Batches<T>> }
    generic! { Loader<T>: stores[T](a: &Loader<T>) -> impl Iterator<Item = &Store>,
        map[T: Send + 'static, U]::<U>(a: &Loader<T>, b: impl Fn(T) -> Result<U> + Send + Sync + 'static)
            -> Loader<U> }
    same! { LoaderBuilder, LoaderBuilder<Loader> }
    traits! { [L] LoaderBuilder<L>: Plain }
    methods! { [L: From<Loader>] LoaderBuilder<L>: new(Layout) -> Self, batch_size(Self, u64) -> Self,
        shuffle(Self, bool) -> Self, order(Self, Order) -> Self, shuffle_documents(Self, bool) -> Self,
        repack(Self, bool) -> Self, seed(Self, u64) -> Self, drop_last(Self, bool) -> Self,
        rank(Self, u64, u64) -> Self, tail(Self, Tail) -> Self, workers(Self, usize) -> Self,
        prefetch(Self, usize) -> Self, check(&Self) -> Result<()>, build(&Self, Store) -> Result<L>,
        build_stream(&Self, &Corpus, &TokenizeOptions) -> Result<L> }
    generic! { LoaderBuilder<L>: build_mixture[L: From<Loader>](a: &LoaderBuilder<L>,
        b: impl IntoIterator<Item = (Store, f64)>) -> Result<L> }
    traits! { Loss: Default }
    choice! { Loss: Assistant, Last, All }
    traits! { LossCoverage: Plain + Copy + Default + Eq + Serialize }
    fields! { LossCoverage: loss_tokens: u64, lost_loss_tokens: u64, lost_by_drop: u64, lost_by_truncate: u64,
        emptied_documents: u64 }
    methods! { LossCoverage: lost_share(&Self) -> f64 }
    traits! { Merge: Plain + Eq + Serialize }
    fields! { Merge: id: TokenId, left_id: TokenId, right_id: TokenId, left: String, right: String,
        count: u64 }
    traits! { OnError: Default }
    choice! { OnError: Stop, Skip }
    traits! { Order: Default }
    choice! { Order: Torch, TorchDistributed, Feistel }
    traits! { Overlong: Default }
    choice! { Overlong: Split, Truncate, Drop, Error }
    traits! { Packing: Default }
    choice! { Packing: Cut, BestFit }
    choice! { Padding: Right, Left }
    traits! { Pattern: Default }
    traits! { WordSplit: From<Pattern> }
    choice! { Pattern: Gpt2, Cl100k, Llama3, Qwen, O200k, Smollm2 }
    traits! { PositionIds: Default }
    choice! { PositionIds: Restart, Continue }
    traits! { Positions: Default }
    choice! { Positions: Learned, Sinusoidal, Rotary, Alibi }
    traits! { Prepare: Clone + Debug + Send + Sync + Unpin }
    methods! { Prepare: shard_bytes(Self, u64) -> Self, overwrite(Self, bool) -> Self,
        run(&Self) -> Result<Store>, run_reporting(&Self) -> Result<(Store, TaskReport)>,
        run_share(&Self, u64, u64) -> Result<TaskReport>, commit(&Self) -> Result<Store> }
    generic! { Prepare: new(a: &Corpus, b: &TokenizeOptions, c: impl AsRef<Path>) -> Prepare }
    traits! { ReadOptions: Plain + Default + Serialize }
    methods! { ReadOptions: input_format(Self, InputFormat) -> Self, documents(Self, Documents) -> Self,
        literal_quotes(Self, bool) -> Self, on_error(Self, OnError) -> Self }
    generic! { ReadOptions: field(a: ReadOptions, b: impl Into<String>) -> ReadOptions,
        encoding(a: ReadOptions, b: impl Into<String>) -> ReadOptions,
        filter(a: ReadOptions, b: impl Into<String>) -> ReadOptions }
    traits! { ReadReport: Plain + Default + Eq + Serde }
    fields! { ReadReport: documents: u64, text_bytes: u64, empty: u64, filtered: u64, skipped: u64,
        first_skipped: Vec<String> }
    same! { [T, E] Result<T, E>, std::result::Result<T, E> }
    same! { Result<u8>, Result<u8, Error> }
    const _: &str = SAMPLE_TEXT;
    traits! { SourceConfig: Plain + Default + PartialEq + Serde }
    fields! { SourceConfig: name: String, inputs: Vec<PathBuf>, weight: f64, field: Option<String>,
        filter: Vec<String>, chat: Option<bool> }
    traits! { SourceReport: Plain + PartialEq + Serialize }
    fields! { SourceReport: name: String, weight: f64, rows: u64, share: f64, passes: f64 }
    traits! { Special: Default }
    choice! { Special: Text, Parse }
    choice! { Split: Train, Validation }
    traits! { State: Plain + Eq }
    methods! { State: epoch(&Self) -> u64, position(&Self) -> u64, to_json(&Self) -> String,
        from_json(&str) -> Result<Self> }
    generic! { State: save(a: &State, b: impl AsRef<Path>) -> Result<()>,
        load(a: impl AsRef<Path>) -> Result<State> }
    traits! { Store: Plain }
    methods! { Store: info(&Self) -> StoreInfo, length_histogram(&Self) -> Result<Vec<LengthBucket>>,
        chat(&Self) -> Option<&ChatSettings>, loss_mask(&Self, Range<u64>) -> Result<Option<Vec<bool>>>,
        loss_token_count(&Self) -> Result<Option<u64>>, from_text(&str, &Tokenizer) -> Result<Self>,
        from_corpus(&Corpus, &TokenizeOptions) -> Result<Self>, split(&Self, Split, f64) -> Result<Self>,
        concat(&[Self]) -> Result<Self>, with_tokenizer(Self, &Tokenizer) -> Result<Self>,
        tokenizer(&Self) -> Option<&Tokenizer>, read_report(&Self) -> &ReadReport, token_count(&Self) -> u64,
        document_count(&Self) -> u64, tokens(&Self, Range<u64>) -> Result<Vec<TokenId>>,
        document_range(&Self, u64) -> Result<Range<u64>>, document(&Self, u64) -> Result<Vec<TokenId>> }
    generic! { Store: open_foreign(a: impl AsRef<Path>, b: Option<Dtype>) -> Result<Store>,
        verify(a: &Store, b: impl FnMut(u64)) -> Vec<Error>,
        from_documents(a: impl IntoIterator<Item = impl AsRef<[TokenId]>>) -> Store,
        open(a: impl AsRef<Path>) -> Result<Store> }
    traits! { StoreFormat: Default }
    choice! { StoreFormat: Memory, Tokenloom, Megatron, Llmc, Raw }
    traits! { StoreInfo: Plain + Serialize }
    fields! { StoreInfo: format: StoreFormat, tokenizer: Option<String>, engine: Option<Engine>,
        vocab_size: Option<u64>, dtype: Dtype, documents: Option<u64>, tokens: u64, shards: u64,
        added_before: Vec<TokenId>, added_after: Vec<TokenId>, chat: Option<ChatSettings>, read: ReadReport }
    traits! { ['a] StoredTensor<'a>: Auto + Clone + Copy }
    traits! { StoredTensor<'_>: Debug }
    fields! { ['a] StoredTensor<'a>: spec: &'a TensorSpec, bytes: &'a [u8] }
    traits! { Tail: Default }
    choice! { Tail: Repeat, Mask, Drop }
    traits! { TailReport: Plain + Copy + Default + Eq + Serialize }
    fields! { TailReport: dropped_rows: u64, repeated_rows: u64, filler_rows: u64 }
    traits! { TaskReport: Plain + Copy + Default + Eq + Serialize }
    fields! { TaskReport: planned: u64, ran: u64, kept: u64 }
    traits! { TensorComparison: Plain + PartialEq + Serialize }
    fields! { TensorComparison: name: String, verdict: TensorVerdict, a: Option<TensorSpec>,
        b: Option<TensorSpec>, values: Option<ValueErrors> }
    traits! { TensorDiff: Plain + PartialEq }
    fields! { TensorDiff: tensors: Vec<TensorComparison> }
    methods! { TensorDiff: between(&TensorFile, &TensorFile, Tolerance) -> Result<Self>,
        first_difference(&Self) -> Option<&TensorComparison> }
    traits! { TensorFile: Auto + Debug }
    methods! { TensorFile: path(&Self) -> &Path, get<'s>(&'s Self, &str) -> Option<StoredTensor<'s>>,
        metadata<'s>(&'s Self, &str) -> Option<&'s str> }
    generic! { TensorFile: open(a: impl AsRef<Path>) -> Result<TensorFile>,
        tensors(a: &TensorFile) -> impl ExactSizeIterator<Item = StoredTensor<'_>>,
        write(a: impl AsRef<Path>, b: &[TensorSpec], c: &[(&str, String)], d: impl FnMut(usize)
            -> Result<Vec<u8>>) -> Result<()> }
    traits! { TensorSpec: Plain + Display + Eq + Serialize }
    fields! { TensorSpec: name: String, dtype: String, shape: Vec<u64> }
    generic! { TensorSpec:
        new(a: impl Into<String>, b: impl Into<String>, c: impl Into<Vec<u64>>) -> TensorSpec }
    traits! { TensorVerdict: Plain + Copy + Eq + Serialize }
    variants! { TensorVerdict: Equal, Close, ValuesDiffer, TypesDiffer, ShapesDiffer, OnlyInA, OnlyInB }
    methods! { TensorVerdict: agrees(Self) -> bool }
    traits! { Ties: Default }
    choice! { Ties: Smallest, FirstSeen }
    same! { TokenId, u32 }
    traits! { TokenizeOptions: Clone + Debug + Default + Send + Sync + Unpin }
    methods! { TokenizeOptions: new(&Tokenizer) -> Self, for_chat(&Chat) -> Self,
        chat(&Self) -> Option<&Chat>, eos(Self, bool) -> Self, add_special(Self, bool) -> Self,
        special(Self, Special) -> Self, dtype(Self, Dtype) -> Self, workers(Self, usize) -> Self,
        memory_limit_bytes(Self, u64) -> Self }
    generic! { TokenizeOptions:
        progress(a: TokenizeOptions, b: impl Fn(u64) + Send + Sync + 'static) -> TokenizeOptions,
        for_each[E: From<Error>]::<E>(a: &TokenizeOptions, b: &Corpus, c: impl FnMut(&[TokenId], bool)
            -> Result<(), E>) -> Result<ReadReport, E>,
        for_each_marked[E: From<Error>]::<E>(a: &TokenizeOptions, b: &Corpus,
            c: impl FnMut(&[TokenId], Option<&[bool]>, bool) -> Result<(), E>) -> Result<ReadReport, E> }
    traits! { Tokenizer: Plain }
    methods! { Tokenizer: token_bytes(&Self, TokenId) -> Result<&[u8]>,
        decode_bytes(&Self, &[TokenId]) -> Result<Vec<u8>>, decode(&Self, &[TokenId]) -> Result<String>,
        decode_lossy(&Self, &[TokenId]) -> Result<String>, gpt2() -> Self, load(&str) -> Result<Self>,
        builder(&str) -> TokenizerBuilder, from_json(&str, &str) -> Result<Self>, name(&Self) -> &str,
        engine(&Self) -> Engine, vocab_size(&Self) -> u64, bos_id(&Self) -> Option<TokenId>,
        eos_id(&Self) -> Option<TokenId>, pad_id(&Self) -> Option<TokenId>,
        unknown_id(&Self) -> Option<TokenId>, prefix(&Self) -> &[TokenId], suffix(&Self) -> &[TokenId],
        chat_template(&Self) -> Option<&str>, token_id(&Self, &str) -> Option<TokenId>, hash(&Self) -> &str,
        encode(&Self, &str) -> Result<Vec<TokenId>>,
        encode_with(&Self, &str, Special) -> Result<Vec<TokenId>> }
    generic! { Tokenizer:
        encode_batch(a: &Tokenizer, b: &[impl AsRef<str>], c: &EncodeOptions) -> Result<Vec<Encoding>>,
        save(a: &Tokenizer, b: impl AsRef<Path>) -> Result<()>,
        special_tokens(a: &Tokenizer) -> impl Iterator<Item = (&str, TokenId)>,
        named_tokens(a: &Tokenizer) -> impl Iterator<Item = (&'static str, &str)> }
    traits! { TokenizerBuilder: Plain }
    methods! { TokenizerBuilder: special_token(Self, &str) -> Self,
        special_token_at(Self, &str, TokenId) -> Self, build(Self) -> Result<Tokenizer> }
    generic! { TokenizerBuilder: pattern(a: TokenizerBuilder, b: impl ToString) -> TokenizerBuilder,
        prefix(a: TokenizerBuilder, b: impl IntoIterator<Item = impl Into<String>>) -> TokenizerBuilder,
        eos_token(a: TokenizerBuilder, b: impl Into<String>) -> TokenizerBuilder }
    traits! { TokenizerComparison: Plain + Default }
    methods! { TokenizerComparison: new() -> Self, tokenizer(Self, &Tokenizer) -> Self,
        trained(Self, TrainedTokenizer) -> Self, dim(Self, u64) -> Self, rare_below(Self, u64) -> Self,
        workers(Self, usize) -> Self, run(&Self, &Corpus) -> Result<ComparisonReport> }
    generic! { TokenizerComparison:
        sample(a: TokenizerComparison, b: impl Into<String>, c: impl Into<String>) -> TokenizerComparison }
    traits! { TokenizerTrainer: Clone + Debug + Send + Sync + Unpin }
    methods! { TokenizerTrainer: new(Algorithm) -> Self, vocab_size(Self, u64) -> Self,
        alphabet(Self, Alphabet) -> Self, ties(Self, Ties) -> Self, min_count(Self, u64) -> Self,
        sample(Self, f64) -> Self, seed(Self, u64) -> Self, workers(Self, usize) -> Self,
        memory_limit_bytes(Self, u64) -> Self, train(&Self, &Corpus) -> Result<TrainedTokenizer>,
        train_on_text(&Self, &str) -> Result<TrainedTokenizer>,
        train_sizes(&Self, &Corpus, &[u64]) -> Result<Vec<TrainedTokenizer>> }
    generic! { TokenizerTrainer: pattern(a: TokenizerTrainer, b: impl Into<WordSplit>) -> TokenizerTrainer,
        special_token(a: TokenizerTrainer, b: impl Into<String>) -> TokenizerTrainer,
        unknown_token(a: TokenizerTrainer, b: impl Into<String>) -> TokenizerTrainer,
        progress(a: TokenizerTrainer, b: impl Fn(TrainingProgress) + Send + Sync + 'static)
            -> TokenizerTrainer }
    traits! { Tolerance: Plain + Copy + Default + PartialEq }
    methods! { Tolerance: new(f64, f64) -> Result<Self> }
    traits! { TrainedTokenizer: Plain }
    methods! { TrainedTokenizer: tokenizer(&Self) -> Result<Tokenizer>, json(&Self) -> &str,
        merges(&Self) -> &[Merge], report(&Self) -> &TrainingReport }
    generic! { TrainedTokenizer: save(a: &TrainedTokenizer, b: impl AsRef<Path>) -> Result<()> }
    traits! { TrainingProgress: Plain + Copy + Eq }
    const _: fn(u64) -> TrainingProgress = |bytes| TrainingProgress::Reading { bytes };
    const _: fn(u64, Option<u64>) -> TrainingProgress =
        |done, total| TrainingProgress::Learning { done, total };
    traits! { TrainingReport: Plain + Serialize }
    fields! { TrainingReport: requested_size: Option<u64>, actual_size: u64, size_reason: Option<String>,
        special_tokens: u64, alphabet_size: u64, words: u64, distinct_words: u64, sampled_bytes: u64,
        overlong_bytes: u64, left_out_bytes: u64, read: ReadReport }
    methods! { TrainingReport: settings(&Self) -> String }
    traits! { ValueErrors: Plain + Default + PartialEq + Serialize }
    fields! { ValueErrors: count: u64, differing: u64, max_abs: f64, max_rel: f64, max_ulp: Option<u64>,
        nans: [u64; 2], first: Option<ValueMismatch> }
    traits! { ValueMismatch: Plain + PartialEq + Serialize }
    fields! { ValueMismatch: index: Vec<u64>, a: String, b: String }
    traits! { WordSplit: Plain + Copy + Display + Eq + From<Pattern> + FromStr<Err = Error> + Serialize }
    const _: fn(Pattern) -> WordSplit = WordSplit::Pattern;
    const _: WordSplit = WordSplit::Whitespace;
    methods! { WordSplit: names() -> Vec<&'static str> }
}

/// `./x lint` also checks this and the above with `default-features = false`.
mod curate {
    use tokenloom::curate::{
        Cluster, Curate, CurateConfig, Curator, DecontaminateConfig, Document, FuzzyDedupConfig, GroupReport,
        LanguageConfig, LengthConfig, LengthCounts, LicenceConfig, NormalizeConfig, ParagraphDedupConfig,
        Phase, PiiConfig, QualityConfig, Rejection, Report, SafetyConfig, Sample, Stage, StageReport,
    };

    use super::data::*;
    use super::*;

    traits! { Cluster: Plain + PartialEq + Serde }
    fields! { Cluster: stage: Stage, size: u64, first: String, text: String }
    traits! { Curate: Clone + Debug + Send + Sync + Unpin }
    methods! { Curate: new(&CurateConfig) -> Result<Self>, overwrite(Self, bool) -> Self,
        phases(&Self) -> Vec<Phase>, run(&Self) -> Result<Report>,
        run_share(&Self, usize, u64, u64) -> Result<TaskReport>, commit(&Self) -> Result<Report> }
    generic! { Curate:
        progress(a: Curate, b: impl Fn(&Phase, u64, Option<u64>) + Send + Sync + 'static) -> Curate }
    traits! { CurateConfig: Plain + Default + PartialEq + Serde }
    fields! { CurateConfig: inputs: Vec<PathBuf>, out: Option<PathBuf>, stages: Vec<Stage>,
        field: Option<String>, filter: Vec<String>, documents: Option<Documents>,
        input_format: Option<InputFormat>, encoding: Option<String>, literal_quotes: Option<bool>,
        on_error: Option<OnError>, shard_size: Option<ByteSize>, memory_limit: Option<ByteSize>,
        workers: Option<usize>, licence: LicenceConfig, normalize: NormalizeConfig, language: LanguageConfig,
        length: LengthConfig, quality: QualityConfig, paragraph_dedup: ParagraphDedupConfig,
        fuzzy_dedup: FuzzyDedupConfig, pii: PiiConfig, safety: SafetyConfig,
        decontaminate: DecontaminateConfig }
    methods! { CurateConfig: from_toml(&str) -> Result<Self>, from_json(&str) -> Result<Self>,
        with(&Self, &str) -> Result<Self> }
    generic! { CurateConfig: new(a: impl IntoIterator<Item = Stage>) -> CurateConfig,
        load(a: impl AsRef<Path>) -> Result<CurateConfig>,
        overlaid(a: &CurateConfig, b: &impl Serialize) -> Result<CurateConfig> }
    traits! { Curator: Debug + Send + Sync + Unpin }
    methods! { Curator: new(&CurateConfig) -> Result<Self>, judge(&Self, &mut Document) -> Option<Rejection> }
    traits! { DecontaminateConfig: Plain + Default + PartialEq + Serde }
    fields! { DecontaminateConfig: benchmarks: Vec<PathBuf>, fields: Vec<String>, ngram: usize,
        min_share: f64 }
    traits! { Document: Plain + Eq }
    methods! { Document: from_json(&str, &str) -> Result<Self>, from_html(&[u8]) -> Result<Self, Rejection>,
        text(&Self) -> &str, language(&Self) -> Option<&str>, field(&Self, &str) -> Option<Value>,
        to_json(&Self) -> String }
    generic! { Document: new(a: impl Into<String>) -> Document }
    traits! { FuzzyDedupConfig: Plain + Default + PartialEq + Serde }
    fields! { FuzzyDedupConfig: threshold: f64 }
    traits! { GroupReport: Plain + Default + PartialEq + Serde }
    fields! { GroupReport: input: u64, kept: u64, dropped: u64, reasons: BTreeMap<String, u64> }
    traits! { LanguageConfig: Plain + Default + PartialEq + Serde }
    fields! { LanguageConfig: keep: Vec<String>, min_score: f64 }
    traits! { LengthConfig: Plain + Default + PartialEq + Serde }
    fields! { LengthConfig: min_chars: usize, max_chars: usize, trim: bool }
    traits! { LengthCounts: Plain + PartialEq + Serde }
    fields! { LengthCounts: min_chars: u64, max_chars: u64, input: u64, kept: u64 }
    traits! { LicenceConfig: Plain + Default + PartialEq + Serde }
    fields! { LicenceConfig: allow: Vec<String>, deny: Vec<String>, deny_urls: Vec<String>,
        field: Option<String>, keep_unknown: Option<bool> }
    traits! { NormalizeConfig: Plain + Default + PartialEq + Serde }
    fields! { NormalizeConfig: form: String, controls: bool, mojibake: bool, boilerplate: bool,
        drop_lines: Vec<String> }
    traits! { ParagraphDedupConfig: Plain + Default + PartialEq + Serde }
    fields! { ParagraphDedupConfig: min_bytes: usize, lines: bool }
    traits! { Phase: Plain + Eq + Serialize }
    fields! { Phase: name: String, tasks: u64 }
    traits! { PiiConfig: Plain + Default + PartialEq + Serde }
    fields! { PiiConfig: kinds: Vec<String> }
    traits! { QualityConfig: Plain + Default + PartialEq + Serde }
    fields! { QualityConfig: presets: Vec<String>, language: Option<String>, rules: Vec<String>,
        skip: Vec<String> }
    traits! { Rejection: Plain + Eq + Serialize }
    fields! { Rejection: stage: Stage, reason: &'static str, detail: String, duplicate_of: Option<String> }
    traits! { Report: Plain + PartialEq + Serde }
    fields! { Report: format: u32, plan: String, input: u64, kept: u64, dropped: u64, warnings: Vec<String>,
        stages: Vec<StageReport>, languages: BTreeMap<String, GroupReport>,
        inputs: BTreeMap<String, GroupReport>, lengths: Vec<LengthCounts>, clusters: Vec<Cluster>,
        samples: Vec<Sample> }
    methods! { Report: to_html(&Self) -> String }
    generic! { Report: load(a: impl AsRef<Path>) -> Result<Report> }
    traits! { SafetyConfig: Plain + Default + PartialEq + Serde }
    fields! { SafetyConfig: words: Vec<String>, word_files: Vec<PathBuf>, domains: Vec<String>,
        domain_files: Vec<PathBuf>, min_hits: usize, min_share: f64, min_links: usize }
    traits! { Sample: Plain + PartialEq + Serde }
    fields! { Sample: stage: Stage, reason: String, detail: String, duplicate_of: Option<String>,
        source: String, text: String }
    traits! { Stage: Plain + Copy + Display + Eq + Hash + Ord + PartialOrd + Serde +
        TryFrom<String, Error = Error> }
    variants! { Stage: Reading, Licence, Normalize, Language, Length, Quality, ExactDedup, FuzzyDedup,
        ParagraphDedup, Pii, Safety, Decontaminate }
    const _: &[Stage] = Stage::ALL;
    const _: &[&str] = Stage::NAMES;
    methods! { Stage: name(Self) -> &'static str }
    traits! { StageReport: Plain + PartialEq + Serde }
    fields! { StageReport: stage: Stage, input: u64, kept: u64, dropped: u64, kept_bytes: u64,
        reasons: BTreeMap<String, u64>, counts: BTreeMap<String, u64>, largest_cluster: Option<u64> }
}

#[cfg(feature = "torch")]
mod torch {
    use std::borrow::Borrow;
    use std::ops::Deref;

    use tokenloom::tch::{Device, Kind, Tensor, nn};
    use tokenloom::{
        Alibi, CreateDataloader, DeviceChoice, InputEmbedding, InputEmbeddingBuilder, Libtorch, Loader,
        LoaderBuilder, Parity, ParityDifference, ParityReport, ParityStage, PositionEmbedding, Rotary,
        Rotation, TensorBatch, TokenEmbedding, additive_mask, block_diagonal_mask, causal_mask,
        choose_device, create_dataloader, cuda_devices,
    };

    use super::data::*;
    use super::*;

    traits! { Alibi: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { Alibi: new(u64) -> Result<Self>, slopes(&Self) -> &Tensor,
        bias(&Self, &TensorBatch, Kind) -> Result<Tensor> }
    traits! { ['a] CreateDataloader<'a>: Plain + Copy }
    methods! { CreateDataloader<'_>: batch_size(Self, u64) -> Self, max_length(Self, u64) -> Self,
        stride(Self, u64) -> Self, shuffle(Self, bool) -> Self, drop_last(Self, bool) -> Self,
        num_workers(Self, usize) -> Self, seed(Self, u64) -> Self,
        build(Self) -> Result<Loader<TensorBatch>> }
    traits! { DeviceChoice: Plain + Display }
    methods! { DeviceChoice: device(&Self) -> Device, name(&Self) -> String }
    traits! { InputEmbedding: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { InputEmbedding: builder() -> InputEmbeddingBuilder, token(&Self) -> &TokenEmbedding,
        token_mut(&mut Self) -> &mut TokenEmbedding, position(&Self) -> Option<&PositionEmbedding>,
        forward(&Self, &TensorBatch) -> Result<Tensor>, forward_ids(&Self, &Tensor) -> Result<Tensor> }
    generic! { InputEmbedding: for_job['a](a: &Config, b: Option<&Tokenizer>, c: impl Borrow<nn::Path<'a>>)
            -> Result<InputEmbedding>,
        from_gpt2['a](a: impl AsRef<Path>, b: impl Borrow<nn::Path<'a>>) -> Result<InputEmbedding> }
    traits! { InputEmbeddingBuilder: Plain + Copy + Default }
    methods! { InputEmbeddingBuilder: vocab_size(Self, u64) -> Self, max_length(Self, u64) -> Self,
        dim(Self, u64) -> Self, positions(Self, Positions) -> Self, init_std(Self, f64) -> Self,
        padding_idx(Self, u64) -> Self, kind(Self, Kind) -> Self }
    generic! { InputEmbeddingBuilder:
        build['a](a: InputEmbeddingBuilder, b: impl Borrow<nn::Path<'a>>) -> Result<InputEmbedding>,
        build_token['a](a: InputEmbeddingBuilder, b: impl Borrow<nn::Path<'a>>) -> Result<TokenEmbedding>,
        build_position['a](a: InputEmbeddingBuilder, b: impl Borrow<nn::Path<'a>>)
            -> Result<PositionEmbedding> }
    traits! { Libtorch: Plain }
    methods! { Libtorch: loaded() -> Result<&'static Self>, version(&Self) -> Option<&str>,
        folder(&Self) -> Option<&Path>, cuda_linked(&Self) -> bool }
    same! { Loader, Loader<Batch> }
    traits! { [T] Loader<T>: Clone + Debug + Deref<Target = data::Loader<T>> + From<data::Loader<T>> + Send +
        Sync + Unpin }
    methods! { Loader: builder(Layout) -> LoaderBuilder, tensors(&Self) -> Loader<TensorBatch>,
        tensors_for(&Self, Device) -> Loader<TensorBatch> }
    methods! { [T: Send + 'static] Loader<T>: epoch_from_global_rng(&Self) -> Batches<T> }
    generic! { Loader<T>: map[T: Send + 'static, U]::<U>(a: &Loader<T>,
        b: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Loader<U> }
    same! { LoaderBuilder, data::LoaderBuilder<Loader> }
    traits! { Parity: Auto + Debug + Default }
    methods! { Parity: new() -> Self, python(&Self) -> &Path,
        compare(&mut Self, &Config) -> Result<ParityReport> }
    generic! { Parity: with_python(a: impl Into<PathBuf>) -> Parity }
    traits! { ParityDifference: Plain + Display + Serialize }
    fields! { ParityDifference: stage: &'static str, tensor: String, index: Vec<i64>, tokenloom: String,
        pytorch: String }
    traits! { ParityReport: Plain + Display + Serialize }
    fields! { ParityReport: torch: String, tiktoken: String, device: String, equal: Vec<ParityStage>,
        difference: Option<ParityDifference>, notes: Vec<String> }
    traits! { ParityStage: Plain + Serialize }
    fields! { ParityStage: stage: &'static str, values: u64, compared: String }
    traits! { PositionEmbedding: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { PositionEmbedding: weight(&Self) -> &Tensor, layer(&Self) -> &nn::Embedding,
        forward(&Self, &TensorBatch) -> Result<Tensor>, forward_positions(&Self, &Tensor) -> Result<Tensor>,
        first(&Self, u64) -> Result<Tensor>, redraw(&Self, f64) -> Result<()>, set_trainable(&Self, bool) }
    generic! { PositionEmbedding:
        new['a](a: impl Borrow<nn::Path<'a>>, b: u64, c: u64) -> Result<PositionEmbedding> }
    traits! { Rotary: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { Rotary: new(u64, f64) -> Result<Self>, at(&Self, &TensorBatch) -> Result<Rotation>,
        at_positions(&Self, &Tensor) -> Result<Rotation> }
    traits! { Rotation: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { Rotation: apply(&Self, &Tensor) -> Result<Tensor> }
    traits! { TensorBatch: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { TensorBatch: inputs(&Self) -> &Tensor, targets(&Self) -> &Tensor,
        into_pair(Self) -> (Tensor, Tensor), position_ids(&Self) -> Option<&Tensor>,
        segment_ids(&Self) -> Option<&Tensor>, cu_seqlens(&Self) -> Option<&Tensor>,
        info(&Self) -> &BatchInfo, state(&Self) -> &State, device(&Self) -> Device, is_pinned(&Self) -> bool,
        to_device(&Self, Device) -> Result<Self>, attention_mask(&Self) -> Result<Tensor>,
        additive_attention_mask(&Self, Kind) -> Result<Tensor> }
    generic! { TensorBatch: named_tensors(a: &TensorBatch) -> impl Iterator<Item = (&'static str, &Tensor)> }
    traits! { TokenEmbedding: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { TokenEmbedding: weight(&Self) -> &Tensor, layer(&Self) -> &nn::Embedding,
        forward(&Self, &TensorBatch) -> Result<Tensor>, forward_ids(&Self, &Tensor) -> Result<Tensor>,
        logits(&Self, &Tensor) -> Result<Tensor>, redraw(&Self, f64) -> Result<()>,
        set_trainable(&Self, bool), grow(&mut Self, u64) -> Result<()> }
    generic! { TokenEmbedding:
        new['a](a: impl Borrow<nn::Path<'a>>, b: u64, c: u64) -> Result<TokenEmbedding> }
    functions! { additive_mask(a: &Tensor, b: Kind) -> Result<Tensor>,
        block_diagonal_mask(a: &Tensor) -> Result<Tensor>, causal_mask(a: u64, b: Device) -> Result<Tensor>,
        choose_device(a: &str) -> Result<DeviceChoice>, create_dataloader(a: &str) -> CreateDataloader<'_>,
        cuda_devices() -> Result<usize> }
}

#[cfg(feature = "torch")]
mod train {
    use std::borrow::Borrow;

    use tokenloom::tch::{Tensor, nn};
    use tokenloom::train::{
        AdamW, AdamWBuilder, Checkpoint, LayerNorm, Linear, Recorder, load_weights, save_weights,
    };

    use super::data::*;
    use super::*;

    traits! { AdamW: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { AdamW: builder() -> AdamWBuilder, set_learning_rate(&mut Self, f64) -> Result<()>,
        zero_grad(&mut Self) -> Result<()>, step(&mut Self) -> Result<()> }
    traits! { AdamWBuilder: Plain + Copy }
    methods! { AdamWBuilder: learning_rate(Self, f64) -> Self, betas(Self, f64, f64) -> Self,
        eps(Self, f64) -> Self, weight_decay(Self, f64) -> Self,
        decay_only(Self, fn(&str, &Tensor) -> bool) -> Self, build(Self, &nn::VarStore) -> Result<AdamW> }
    traits! { Checkpoint: Plain + PartialEq }
    fields! { Checkpoint: step: u64, loader: State, note: String }
    methods! { Checkpoint: new(u64, State) -> Self }
    generic! { Checkpoint: save(a: &Checkpoint, b: impl AsRef<Path>, c: &AdamW) -> Result<()>,
        restore(a: impl AsRef<Path>, b: &mut AdamW) -> Result<Checkpoint> }
    traits! { LayerNorm: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { LayerNorm: eps(Self, f64) -> Self, weight(&Self) -> &Tensor, bias(&Self) -> &Tensor,
        forward(&Self, &Tensor) -> Result<Tensor> }
    generic! { LayerNorm: new['a](a: impl Borrow<nn::Path<'a>>, b: u64) -> Result<LayerNorm> }
    traits! { Linear: Debug + RefUnwindSafe + Send + Unpin + UnwindSafe }
    methods! { Linear: weight(&Self) -> &Tensor, bias(&Self) -> Option<&Tensor>,
        forward(&Self, &Tensor) -> Result<Tensor> }
    generic! { Linear: new['a](a: impl Borrow<nn::Path<'a>>, b: u64, c: u64) -> Result<Linear>,
        without_bias['a](a: impl Borrow<nn::Path<'a>>, b: u64, c: u64) -> Result<Linear> }
    traits! { Recorder: Auto + Debug + Default }
    methods! { Recorder: new() -> Self, record(&mut Self, &str, &Tensor) -> Result<()> }
    generic! { Recorder: save(a: &Recorder, b: impl AsRef<Path>) -> Result<()> }
    functions! { load_weights(a: &nn::VarStore, b: impl AsRef<Path>) -> Result<()>,
        save_weights(a: &nn::VarStore, b: impl AsRef<Path>) -> Result<()> }
}
