//! A job as the reference program takes it, and the jobs that PyTorch has no counterpart of.

use serde::Serialize;
use tokenloom_base::{Result, ensure};
use tokenloom_data::{
    Config, Corpus, InputFormat, Layout, LayoutKind, Order, Overlong, Packing, PositionIds, Positions,
    Special, Store, Tail, TokenId, Tokenizer,
};

/// An embedding is `dim / 2` times the size of its ids, so only this many batches' are compared.
pub(super) const EMBEDDED_BATCHES: usize = 64;
/// Not a power of two, so that both rules for slopes are used.
pub(super) const ALIBI_HEADS: u64 = 3;
pub(super) const ROTARY_BASE: f64 = 10_000.0;
pub(super) const LEARNING_RATE: f64 = 0.1;

/// Python holds every token as an object of its own while it reads them.
const MAX_TOKENS: u64 = 1 << 28;

/// The fields of `Job` in `reference.py`.
#[derive(Serialize)]
pub(super) struct Job<'a> {
    #[serde(flatten)]
    pub input: Input,
    field: &'a str,
    parse_special: bool,
    layout: LayoutKind,
    max_length: u64,
    stride: u64,
    packing: Packing,
    overlong: Overlong,
    attend_across: bool,
    position_ids: PositionIds,
    special_loss: bool,
    pad_id: Option<TokenId>,
    batch_size: u64,
    shuffle: bool,
    drop_last: bool,
    sampler: Option<(u64, u64, bool)>,
    seed: u64,
    epochs: Option<u64>,
    steps: Option<u64>,
    vocab_size: Option<u64>,
    dim: u64,
    positions: Positions,
    device: String,
    embedded_batches: usize,
    alibi_heads: u64,
    rotary_base: f64,
    learning_rate: f64,
}

/// The earliest form of the input that the reference program can start from.
#[derive(Default, Serialize)]
pub(super) struct Input {
    files: Vec<(String, InputFormat)>,
    documents: Vec<String>,
    pub ids: Option<Vec<Vec<TokenId>>>,
    loss: Option<Vec<bool>>,
    eos: bool,
    #[serde(skip)]
    pub note: Option<&'static str>,
}

/// Refuses a job that the reference program cannot run. It reads nothing.
pub(super) fn check(config: &Config) -> Result<()> {
    let (kind, order) = (config.layout().kind(), config.order.unwrap_or_default());
    let shuffles = config.shuffle != Some(false);
    for (given, setting, instead) in [
        (kind == LayoutKind::Random, "the random layout", "use windows"),
        (config.max_tokens.is_some(), "max_tokens", "use --batch-size"),
        (shuffles && order == Order::Feistel, "the feistel order", "use torch or torch-distributed"),
        (shuffles && order == Order::Chunked, "the chunked order", "use torch or torch-distributed"),
        (
            shuffles && order == Order::Torch && config.world_size > Some(1),
            "ranks in the torch order",
            "use --order torch-distributed",
        ),
        (config.tail == Some(Tail::Mask), "a masked tail", "use repeat or drop"),
        (!config.mixture()?.is_empty(), "a mixture", "compare one source at a time"),
        (config.repack == Some(true), "repack", "leave it out"),
        (!config.phases.is_empty(), "phases", "leave them out"),
        (config.skip_steps.is_some() || !config.exclude.is_empty(), "skipping or excluding", "leave it out"),
        (config.validate.is_some(), "validate", "use --split validation"),
        (config.fim_rate.is_some(), "fill-in-the-middle", "leave it out"),
        (config.pad_to.is_some() || config.pad_multiple.is_some(), "trimmed padding", "leave it out"),
        (config.max_segments.is_some(), "max_segments", "leave it out"),
        (config.shuffle_documents == Some(true), "shuffle_documents", "leave it out"),
        (config.stream == Some(true), "a stream", "use --no-shuffle, which gives the same batches"),
        (config.resume.is_some() || config.save_state.is_some(), "a saved state", "leave it out"),
    ] {
        ensure!(
            !given,
            Settings,
            "PyTorch's DataLoader has no counterpart of {setting} to compare with; {instead}"
        );
    }
    let is_sampled = shuffles && matches!(order, Order::TorchGenerator | Order::TorchSampler)
        || config.subset.is_some()
        || config.row_weights.is_some()
        || config.replacement == Some(true)
        || config.num_samples.is_some();
    ensure!(
        !is_sampled,
        Settings,
        "parity runs no subset, random sampler or generator's order; leave it out"
    );
    ensure!(
        config.steps != Some(0) && config.epochs != Some(0),
        Settings,
        "a job with no batch has nothing to compare"
    );
    Ok(())
}

impl<'a> Job<'a> {
    /// The defaults are spelt out again here, so that the loader's are compared too.
    pub fn new(config: &'a Config, store: &Store, layout: Layout, device: String) -> Result<Self> {
        let tokens = store.token_count();
        ensure!(
            tokens <= MAX_TOKENS,
            Limit,
            "the input has {tokens} tokens, and parity takes {MAX_TOKENS}; use a part of it"
        );
        ensure!(
            store.chat().is_none_or(|chat| !chat.pairs),
            Settings,
            "PyTorch's DataLoader has no preference pairs to compare with; use --field chosen in place of --pairs"
        );
        let (field, drop_last) =
            (config.field.as_deref().unwrap_or("text"), config.drop_last.unwrap_or(false));
        let (input, world_size) = (Input::new(config, store, field)?, config.world_size.unwrap_or(1));
        let distributed = world_size > 1 || config.order == Some(Order::TorchDistributed);
        let drops_tail = drop_last || config.tail == Some(Tail::Drop);
        let fits_whole = store.chat().is_some() && layout.kind() == LayoutKind::Packed;
        let stored_tokenizer = input.ids.as_ref().and(store.tokenizer());
        Ok(Self {
            input,
            field,
            parse_special: config.special == Some(Special::Parse),
            layout: layout.kind(),
            max_length: config.max_length(),
            stride: layout.stride(),
            packing: config.packing.unwrap_or(if fits_whole { Packing::BestFit } else { Packing::Cut }),
            overlong: config.overlong.unwrap_or(if store.chat().is_some() {
                Overlong::Drop
            } else {
                Overlong::Split
            }),
            attend_across: config.attend_across.unwrap_or(false),
            position_ids: config.position_ids.unwrap_or(PositionIds::Restart),
            special_loss: config.special_loss.unwrap_or(true),
            pad_id: config.pad_id.or_else(|| stored_tokenizer?.eos_id()),
            batch_size: config.batch_size.unwrap_or(4),
            shuffle: config.shuffle.unwrap_or(true),
            drop_last,
            sampler: distributed.then_some((world_size, config.rank.unwrap_or(0), drops_tail)),
            seed: config.seed(),
            epochs: config.epochs.or(config.steps.is_none().then_some(1)),
            steps: config.steps,
            vocab_size: config.vocab_size.or_else(|| Some(stored_tokenizer?.vocab_size())),
            dim: config.dim(),
            positions: config.positions.unwrap_or(Positions::Learned),
            device,
            embedded_batches: EMBEDDED_BATCHES,
            alibi_heads: ALIBI_HEADS,
            rotary_base: ROTARY_BASE,
            learning_rate: LEARNING_RATE,
        })
    }
}

impl Input {
    fn new(config: &Config, store: &Store, field: &str) -> Result<Self> {
        let stored_eos = !store.info().added_after.is_empty();
        // The inputs have just been loaded, so they fail as a corpus only by being tokens.
        let corpus =
            config.corpus().ok().filter(|corpus| corpus.size_bytes().is_some() && config.split.is_none());
        let is_plain_gpt2 = store.chat().is_none()
            && store.tokenizer().is_none_or(|own| {
                own.hash() == Tokenizer::gpt2().hash() && own.eos_id() == Tokenizer::gpt2().eos_id()
            })
            && config.add_special != Some(true);
        let note = match corpus {
            Some(_) => {
                "the reference program tokenizes only plain text with gpt2, so PyTorch was handed the ids"
            }
            None => "a store, a split or a pipe has no text to read again, so PyTorch was handed the ids",
        };
        let Some(corpus) = corpus.filter(|_| is_plain_gpt2) else {
            let loss = store.loss_mask(0..store.token_count())?;
            let ids = match store.document_count() {
                0 => vec![store.tokens(0..store.token_count())?],
                count => (0..count).map(|index| store.document(index)).collect::<Result<_>>()?,
            };
            return Ok(Self { ids: Some(ids), loss, eos: stored_eos, note: Some(note), ..Self::default() });
        };
        if let Some(files) = readable_files(&corpus, field) {
            let one_text = matches!((&config.inputs[..], &files[..]), ([input], [(path, InputFormat::Text)]) if input == path);
            return Ok(Self { files, eos: config.eos.unwrap_or(!one_text), ..Self::default() });
        }
        let mut documents = Vec::new();
        corpus.for_each(|document| documents.push(document.to_owned()))?;
        let note = "PyTorch reads only plain UTF-8 text and JSONL here, so it was handed the documents";
        let note = (!config.inputs.is_empty()).then_some(note);
        Ok(Self { documents, eos: stored_eos, note, ..Self::default() })
    }
}

fn readable_files(corpus: &Corpus, field: &str) -> Option<Vec<(String, InputFormat)>> {
    let readable =
        |format| format == InputFormat::Text || (format == InputFormat::JsonLines && !field.contains('.'));
    let files = corpus.plain_files()?.into_iter();
    files
        .map(|(path, format)| Some((path.to_str()?.to_owned(), format)).filter(|_| readable(format)))
        .collect()
}
