//! A loader's settings, and their checks.

use std::marker::PhantomData;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenloom_base::machine::{MAX_WORKERS, available_workers, free_memory_bytes};
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{DEFAULT_SEED, Result, ensure};
use tokenloom_corpus::Corpus;
use tokenloom_tokenizer::{Chat, Tokenizer};

use super::source::{DocumentOrder, Shuffling, Source};
use super::state::Fingerprint;
use super::step::{LoaderSpec, MAX_RUN_STEPS, Sources};
use super::stream::Stream;
use super::{Feed, Loader};
use crate::order::{Interleave, Order, RankSampler, Tail};
use crate::permute::mix;
use crate::rows::{Layout, LayoutKind, Overlong};
use crate::{Store, TokenizeOptions};

/// The settings of a [`Loader`]. `L` is what it builds, so that a crate can wrap the loader.
#[must_use]
pub struct LoaderBuilder<L = Loader> {
    layout: Layout,
    batch_size: Option<u64>,
    shuffle: Option<bool>,
    order: Order,
    shuffle_documents: bool,
    repack: bool,
    seed: u64,
    sampler: RankSampler,
    worker_options: WorkerOptions,
    builds: PhantomData<fn() -> L>,
}

impl<L> Clone for LoaderBuilder<L> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<L> std::fmt::Debug for LoaderBuilder<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LoaderBuilder").field("layout", &self.layout).finish_non_exhaustive()
    }
}

impl<L: From<Loader>> LoaderBuilder<L> {
    /// The defaults: shuffled batches of 4 rows, seed 123, and one worker a core.
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            batch_size: None,
            shuffle: None,
            order: Order::default(),
            shuffle_documents: false,
            repack: false,
            seed: DEFAULT_SEED,
            sampler: RankSampler {
                rank: 0,
                world_size: 1,
                batch_size: 4,
                drop_last: false,
                tail: Tail::default(),
            },
            worker_options: WorkerOptions {
                name: "batch",
                workers: available_workers(),
                prefetch: 2,
                may_block: false,
            },
            builds: PhantomData,
        }
    }

    /// The rows in a batch, on each rank. For padded preference pairs it counts pairs, which have two rows each.
    pub fn batch_size(self, batch_size: u64) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }

    /// Whether rows come in a new order each epoch. They do by default, except in a stream.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle: Some(shuffle), ..self }
    }

    /// How rows are shuffled.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Shuffles the documents once, before rows are cut from them.
    pub fn shuffle_documents(self, shuffle_documents: bool) -> Self {
        Self { shuffle_documents, ..self }
    }

    /// Shuffles the documents and cuts rows anew each epoch, so that documents meet new neighbours.
    pub fn repack(self, repack: bool) -> Self {
        Self { repack, ..self }
    }

    /// The seed of every random choice. The loader has a generator of its own.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Leaves out an epoch's last step unless it is full.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { sampler: RankSampler { drop_last, ..self.sampler }, ..self }
    }

    /// Gives this loader the share of rank `rank`, counted from 0, among `world_size`.
    pub fn rank(self, rank: u64, world_size: u64) -> Self {
        Self { sampler: RankSampler { rank, world_size, ..self.sampler }, ..self }
    }

    /// How ranks are evened out in an epoch's last step.
    pub fn tail(self, tail: Tail) -> Self {
        Self { sampler: RankSampler { tail, ..self.sampler }, ..self }
    }

    /// The number of threads that make batches. With 0, the caller's thread does.
    pub fn workers(self, workers: usize) -> Self {
        Self { worker_options: WorkerOptions { workers, ..self.worker_options }, ..self }
    }

    /// How many batches each worker prefetches, by default 2. Small ones count in runs of 512 KiB.
    pub fn prefetch(self, prefetch: usize) -> Self {
        Self { worker_options: WorkerOptions { prefetch, ..self.worker_options }, ..self }
    }

    /// Finds the faults that need no data, so that they can be told before a corpus is read.
    pub fn check(&self) -> Result<()> {
        self.layout.check()?;
        let RankSampler { rank, world_size, batch_size, .. } = self.sampler();
        ensure!(
            (1..1 << 31).contains(&batch_size),
            Settings,
            "batch_size is {batch_size}, and must be from 1 to 2^31 - 1"
        );
        ensure!(
            (1..1 << 31).contains(&world_size),
            Settings,
            "world_size is {world_size}, and must be from 1 to 2^31 - 1"
        );
        ensure!(
            rank < world_size,
            Settings,
            "there is no rank {rank} in a world_size of {world_size}; ranks are counted from 0"
        );
        let WorkerOptions { workers, prefetch, .. } = self.worker_options;
        ensure!(workers <= MAX_WORKERS, Settings, "workers is {workers}, and the limit is {MAX_WORKERS}");
        ensure!(prefetch > 0, Settings, "prefetch is 0, and must be at least 1");
        ensure!(
            self.layout.max_tokens.and(self.batch_size).is_none(),
            Settings,
            "max_tokens takes the place of batch_size; give only one"
        );
        let shuffles_documents = self.repack || self.shuffle_documents;
        ensure!(
            !shuffles_documents || self.layout.kind != LayoutKind::Random,
            Settings,
            "random windows have no use for repack or shuffle_documents"
        );
        Ok(())
    }

    /// A loader of one store.
    pub fn build(&self, store: Store) -> Result<L> {
        self.check()?;
        let source = Source::with_rows(store, self.layout, self.shuffling(self.seed))?;
        check_has_batches(&self.sampler(), source.units)?;
        self.finish(Sources::of(source))
    }

    /// An endless loader of several stores. Weights are shares of rows, and each store runs through
    /// its own epochs.
    pub fn build_mixture(&self, sources: impl IntoIterator<Item = (Store, f64)>) -> Result<L> {
        self.build_named(
            sources.into_iter().map(|(store, weight)| (store.name().into(), store, weight)).collect(),
        )
    }

    /// The same, with the name by which each source is reported.
    pub(crate) fn build_named(&self, sources: Vec<(String, Store, f64)>) -> Result<L> {
        self.check()?;
        let (names, stores, weights): (Vec<_>, Vec<_>, Vec<_>) = sources.into_iter().collect();
        ensure!(!stores.is_empty(), Settings, "a mixture needs at least one source");
        let mixture = Some(Interleave::new(&weights)?);
        Store::check_one_tokenizer(&stores)?;
        ensure!(
            stores.iter().all(|store| store.holds_pairs() == stores[0].holds_pairs()),
            Settings,
            "preference pairs can be mixed only with other pairs"
        );
        let source =
            |(index, store)| Source::with_rows(store, self.layout, self.shuffling(mix(self.seed, index)));
        self.finish(Arc::new(Sources {
            all: (0..).zip(stores).map(source).collect::<Result<_>>()?,
            mixture,
            names,
        }))
    }

    /// A loader that tokenizes as it reads, in flat memory. Its batches are those of an unshuffled
    /// loader. It cannot resume, and each epoch reads the corpus again.
    pub fn build_stream(&self, corpus: &Corpus, options: &TokenizeOptions) -> Result<L> {
        self.check()?;
        let job = options.settle(corpus)?;
        let layout = self.layout.settled(job.chat().map(Chat::settings));
        if layout.pairs {
            layout.check_for_pairs()?;
        }
        let Layout { kind, max_tokens, .. } = layout;
        let drops_chat = job.chat().is_some() && layout.overlong_policy() == Overlong::Drop;
        for (setting, given) in [
            ("shuffle", self.shuffle == Some(true)),
            ("shuffle_documents", self.shuffle_documents),
            ("repack", self.repack),
            ("the random layout", kind == LayoutKind::Random),
            ("best-fit packing (chat's default in the packed layout)", layout.fits_whole()),
            ("max_tokens", max_tokens.is_some()),
            (
                "any overlong policy but split, or drop for chat",
                layout.overlong_policy() != Overlong::Split && !drops_chat,
            ),
        ] {
            ensure!(
                !given,
                Settings,
                "a stream cannot have {setting}; leave one of them out, or make a store with `tokenloom prepare`"
            );
        }
        let fingerprint = [("stream".to_owned(), json!(true))].into_iter().collect();
        let spec = self.spec(layout, Some(job.tokenizer()), fingerprint, u64::MAX)?;
        let worker_options =
            WorkerOptions { may_block: corpus.size_bytes().is_none(), ..self.worker_options };
        Ok(Loader::new(Feed::Stream(Arc::new(Stream::new(job))), spec, Shuffling::NONE, worker_options)
            .into())
    }

    fn sampler(&self) -> RankSampler {
        let batch_size = self.batch_size.or(self.layout.max_tokens.map(|_| 1));
        RankSampler { batch_size: batch_size.unwrap_or(self.sampler.batch_size), ..self.sampler }
    }

    fn shuffling(&self, seed: u64) -> Shuffling {
        let documents = match (self.repack, self.shuffle_documents) {
            (true, _) => DocumentOrder::ShuffledEachEpoch,
            (false, true) => DocumentOrder::ShuffledOnce,
            (false, false) => DocumentOrder::Stored,
        };
        let shuffles_rows = self.shuffle != Some(false) && self.layout.kind != LayoutKind::Random;
        Shuffling { seed, rows: shuffles_rows.then_some(self.order), documents }
    }

    fn finish(&self, sources: Arc<Sources>) -> Result<L> {
        let tokenizer = sources.all.iter().find_map(|source| source.store.tokenizer());
        let layout = self.layout.settled(sources.all.iter().find_map(|source| source.store.chat()));
        let spec = self.spec(layout, tokenizer, self.fingerprint(layout, &sources), sources.end())?;
        Ok(Loader::new(Feed::Stored(sources), spec, self.shuffling(self.seed), self.worker_options).into())
    }

    fn spec(
        &self,
        layout: Layout,
        tokenizer: Option<&Tokenizer>,
        fingerprint: Fingerprint,
        units: u64,
    ) -> Result<LoaderSpec> {
        if let (Some(pad_id), Some(tokenizer)) = (self.layout.pad_id, tokenizer) {
            tokenizer.token_bytes(pad_id).map_err(|error| error.at("pad_id"))?;
        }
        let sampler = self.sampler();
        let rows = sampler.batch_size.min(units) * layout.rows_per_unit();
        let slots = layout.max_tokens.unwrap_or(rows.saturating_mul(layout.length));
        let spec = LoaderSpec {
            layout,
            sampler,
            tokenizer: tokenizer.cloned(),
            fingerprint: Arc::new(fingerprint),
            batch_slots: slots,
            max_run_steps: MAX_RUN_STEPS,
        };
        let in_flight = (self.worker_options.workers as u64)
            .saturating_mul(self.worker_options.prefetch as u64)
            .saturating_add(2);
        let bytes = slots.saturating_mul(spec.slot_bytes()).saturating_mul(in_flight);
        ensure!(
            slots < 1 << 31 && (bytes < 1 << 26 || bytes < free_memory_bytes()),
            Limit,
            "{in_flight} batches of {slots} slots would take {} MB, which is too much; lower --batch-size, --max-tokens, --max-length, --workers or --prefetch",
            bytes / 1_000_000
        );
        Ok(spec)
    }

    /// Settings come before the data, so that a mismatch names the cause and not its effect.
    fn fingerprint(&self, layout: Layout, sources: &Sources) -> Fingerprint {
        let Shuffling { seed, rows, documents } = self.shuffling(self.seed);
        let is_random =
            rows.is_some() || documents != DocumentOrder::Stored || self.layout.kind == LayoutKind::Random;
        let each = |value: fn(&Store) -> Value| {
            Some(sources.all.iter().map(|source| value(&source.store)).collect())
        };
        let is_split = sources.all.iter().any(|source| source.store.split_taken().is_some());
        let has_text = sources.all.iter().any(|source| source.store.chat().is_none());
        let has_chat = sources.all.iter().any(|source| source.store.chat().is_some());
        let entries = [
            ("text_layout", (has_text && has_chat).then(|| self.layout.fingerprint().into())),
            ("shuffle", Some(json!(rows.is_some()))),
            ("order", rows.map(|order| json!(order))),
            ("repack", (documents == DocumentOrder::ShuffledEachEpoch).then_some(json!(true))),
            ("shuffle_documents", (documents == DocumentOrder::ShuffledOnce).then_some(json!(true))),
            ("seed", is_random.then_some(json!(seed))),
            ("weights", sources.mixture.as_ref().map(|mixture| json!(mixture.quotas))),
            ("split", each(|store| json!(store.split_taken())).filter(|_| is_split)),
            ("eos", each(|store| json!(!store.added().after.is_empty()))),
            ("loss", each(|store| json!(store.chat().map(|chat| chat.loss))).filter(|_| has_chat)),
            (
                "data",
                each(
                    |store| json!({"documents": store.document_count(), "tokens": store.token_count(), "hash": format!("{:016x}", store.digest())}),
                ),
            ),
        ];
        let mut fingerprint = layout.fingerprint();
        fingerprint.extend(entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        fingerprint
    }
}

/// An epoch with no batch would make a run by steps go round for ever.
pub(super) fn check_has_batches(sampler: &RankSampler, rows: u64) -> Result<()> {
    let (setting, needed) =
        if sampler.drop_last { ("drop_last", sampler.stride()) } else { ("tail = drop", sampler.world_size) };
    ensure!(
        sampler.steps(rows) > 0,
        Input,
        "there are {rows} rows, and with {setting} a step needs {needed}, so an epoch would have no batch"
    );
    Ok(())
}
