//! From settings and data to a loader.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::json;
use tokenloom_base::machine::free_memory_bytes;
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::Corpus;
use tokenloom_tokenizer::Tokenizer;

use super::LoaderBuilder;
use crate::loader::history::History;
use crate::loader::source::{DocumentOrder, Shuffling, Source};
use crate::loader::sources::{Mixture, Sources};
use crate::loader::step::{LoaderSpec, MAX_RUN_STEPS};
use crate::loader::stream::Stream;
use crate::loader::{Exclusion, Feed, Loader, RowTransform, fingerprint};
use crate::order::{Mixing, RankSampler, Schedule, quotas_of};
use crate::rows::{Layout, LayoutKind, Overlong};
use crate::{Store, TokenizeOptions};

/// A source of a mixture: what reports call it, whether the user gave it that name, its store and its weight.
pub(crate) type Weighted = (String, bool, Store, f64);

impl<L: From<Loader>> LoaderBuilder<L> {
    /// A loader of one store.
    pub fn build(&self, store: Store) -> Result<L> {
        let name = store.whole_name().to_owned();
        self.build_as(store, &name)
    }

    pub(crate) fn build_as(&self, store: Store, name: &str) -> Result<L> {
        self.check()?;
        let has_weights = self.phases.iter().any(|phase| phase.weights.is_some());
        ensure!(
            !has_weights,
            Settings,
            "a phase has `weights`, and the job is no mixture; give it --weights"
        );
        let source = match self.sampling.setting(self.row_order()) {
            Some(_) => Source::sampled(store, self.layout, self.shuffling(), &self.sampling)?,
            None => Source::with_rows(store, self.layout, self.shuffling())?,
        };
        self.finish(&Sources::lone(Arc::new(source), name))
    }

    /// An endless loader of several stores. Weights are shares of rows, and each store runs through
    /// its own epochs.
    pub fn build_mixture(&self, sources: impl IntoIterator<Item = (Store, f64)>) -> Result<L> {
        let unnamed = |(store, weight): (Store, _)| (store.whole_name().into(), false, store, weight);
        self.build_weighted(sources.into_iter().map(unnamed).collect())
    }

    /// The same, with a name for each source, by which reports, exclusions and a saved state know it.
    pub fn build_named_mixture(
        &self,
        sources: impl IntoIterator<Item = (impl Into<String>, Store, f64)>,
    ) -> Result<L> {
        self.build_weighted(
            sources.into_iter().map(|(name, store, weight)| (name.into(), true, store, weight)).collect(),
        )
    }

    pub(crate) fn build_weighted(&self, sources: Vec<Weighted>) -> Result<L> {
        self.check()?;
        self.refuse_sampling("a mixture")?;
        let (names, are_named, stores, weights): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            sources.into_iter().collect();
        ensure!(!stores.is_empty(), Settings, "a mixture needs at least one source");
        let mut quotas = vec![(0, quotas_of(&weights, self.allow_change || !self.phases.is_empty())?)];
        let slots = self.layout.settled(stores[0].chat()).unit_slots();
        for (from, own) in
            self.phases.iter().filter_map(|phase| Some((phase.from_tokens, phase.weights.as_ref()?)))
        {
            let (count, wanted) = (own.len(), weights.len());
            ensure!(
                count == wanted,
                Settings,
                "the phase from {from} tokens has {count} weights, for {wanted} sources"
            );
            quotas.push((from.div_ceil(slots), quotas_of(own, true)?));
        }
        Store::check_one_tokenizer(&stores)?;
        ensure!(
            stores.iter().all(|store| store.holds_pairs() == stores[0].holds_pairs()),
            Settings,
            "preference pairs can be mixed only with other pairs"
        );
        let source = |(order, store)| {
            Source::with_rows(store, self.layout, self.shuffling().of_source(Some(order))).map(Arc::new)
        };
        let all = (0..).zip(stores).map(source).collect::<Result<_>>()?;
        // A later source of the same name gets a number, or neither could be told from the other.
        let unique = |(index, name): (usize, &String)| match names[..index]
            .iter()
            .filter(|&own| own == name)
            .count()
        {
            before @ 1.. if are_named[index] => format!("{name} ({})", before + 1),
            _ => name.clone(),
        };
        let names: Vec<_> = names.iter().enumerate().map(unique).collect();
        let given_names =
            names.iter().zip(are_named).map(|(name, is_named)| is_named.then(|| name.clone())).collect();
        self.finish(&Sources { all, names, given_names, quotas: Some(quotas), mixture: None })
    }

    /// A loader that tokenizes as it reads, in flat memory. Its batches are those of an unshuffled
    /// loader. It cannot resume, and each epoch reads the corpus again.
    pub fn build_stream(&self, corpus: &Corpus, options: &TokenizeOptions) -> Result<L> {
        self.check()?;
        self.refuse_sampling("a stream")?;
        let job = options.settle(corpus)?;
        let layout = self.layout.settled(job.chat_settings());
        if layout.pairs {
            layout.check_for_pairs()?;
        }
        let Layout { kind, max_tokens, .. } = layout;
        let drops_chat = job.chat_settings().is_some() && layout.overlong_policy() == Overlong::Drop;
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
            ("phases", !self.phases.is_empty()),
            ("skip_steps", !self.skipped.is_empty()),
            ("exclude", !self.exclusions.is_empty()),
        ] {
            ensure!(
                !given,
                Settings,
                "a stream cannot have {setting}; leave one of them out, or make a store with `tokenloom prepare`"
            );
        }
        let history = History {
            fingerprint: [("stream".into(), json!(true))].into_iter().collect(),
            ..History::default()
        };
        let schedule = Schedule::new(self.sampler(), layout.unit_slots(), None, &[]);
        let spec =
            self.spec(layout, job.known_tokenizer(), schedule, history, vec![job.chat_settings().is_none()])?;
        let worker_options =
            WorkerOptions { may_block: corpus.size_bytes().is_none(), ..self.worker_options };
        let feed = Feed::Stream(Arc::new(Stream::new(job, self.seed)));
        Ok(Loader::new(feed, spec, Shuffling::NONE, worker_options).into())
    }

    fn shuffling(&self) -> Shuffling {
        let documents = match (self.repack, self.shuffle_documents) {
            (true, _) => DocumentOrder::ShuffledEachEpoch,
            (false, true) => DocumentOrder::ShuffledOnce,
            (false, false) => DocumentOrder::Stored,
        };
        Shuffling { seed: self.seed, rows: self.row_order(), documents, chunking: self.chunking() }
    }

    fn finish(&self, sources: &Sources) -> Result<L> {
        let tokenizer = sources.all.iter().find_map(|source| source.store.tokenizer());
        let layout = self.layout.settled(sources.all.iter().find_map(|source| source.store.chat()));
        let is_text: Vec<_> = sources.all.iter().map(|source| source.store.chat().is_none()).collect();
        ensure!(
            self.phases.iter().all(|phase| phase.length.is_none())
                || !layout.fits_whole() && !is_text.contains(&false),
            Settings,
            "a phase's `length` would cut rows that must stay whole: those of conversations and of best-fit packing"
        );
        let epoch_rows = sources.quotas.is_none().then(|| sources.all[0].units);
        let schedule = Schedule::new(self.sampler(), layout.unit_slots(), epoch_rows, &self.phases);
        schedule
            .shapes
            .iter()
            .try_for_each(|shape| check_has_batches(&schedule.sampler(shape), schedule.end(shape)))?;

        let mixing =
            sources.quotas.clone().map(|quotas| Mixing { sources: (0..sources.all.len()).collect(), quotas });
        let fingerprint =
            fingerprint::of(self.layout, layout, self.shuffling(), &self.sampling, &self.phases, sources);
        let mut history = History::new(fingerprint, &sources.given_names, schedule.clone(), mixing);
        history.tokenizer = tokenizer.map(|tokenizer| tokenizer.hash().into());
        let mixture = Mixture::of(&history, self.shuffling())?;

        let mut spec = self.spec(layout, tokenizer, schedule, history, is_text)?;
        if !self.exclusions.is_empty() {
            // A run that goes on may have removed a source since its documents were excluded.
            let is_known =
                |own: &Exclusion| own.source.as_ref().is_none_or(|name| sources.named(name).is_ok());
            let mut known = HashMap::new();
            let (exclusions, others): (Vec<_>, Vec<_>) = self.exclusions.iter().cloned().partition(|own| {
                !(self.allow_change || self.resumes)
                    || *known.entry(own.source.clone()).or_insert_with(|| is_known(own))
            });
            spec.excluded = sources.tokens_of(&exclusions)?.into();
            spec.absent_sources = others.into_iter().filter_map(|own| own.source).collect();
        }
        let feed = Feed::Stored(Arc::new(sources.mixed(sources.all.clone(), mixture)));
        let may_block = sources.all.iter().any(|source| source.store.is_remote());
        Ok(Loader::new(feed, spec, self.shuffling(), WorkerOptions { may_block, ..self.worker_options })
            .into())
    }

    /// `is_text` says of each source whether it is plain text.
    fn spec(
        &self,
        layout: Layout,
        tokenizer: Option<&Tokenizer>,
        schedule: Schedule,
        history: History,
        is_text: Vec<bool>,
    ) -> Result<LoaderSpec> {
        if let (Some(pad_id), Some(tokenizer)) = (self.layout.pad_id, tokenizer) {
            tokenizer.token_bytes(pad_id).map_err(|error| error.at("pad_id"))?;
        }
        // A lone source may come to be mixed, and then its batches are full.
        let most_rows = |shape| if self.allow_change { u64::MAX } else { schedule.end(shape) };
        let sizes = schedule
            .shapes
            .iter()
            .map(|shape| shape.batch_size.min(most_rows(shape)).saturating_mul(shape.length));
        let slots = sizes.max().unwrap_or(1);
        let fim = self.fim.as_ref().map(|fim| fim.for_rows(tokenizer, is_text)).transpose()?.flatten();
        let spec = LoaderSpec {
            layout,
            rank: self.rank,
            sampler: self.sampler(),
            schedule,
            history: Arc::new(history),
            allow_change: self.allow_change,
            skipped: self.skipped.clone(),
            excluded: Arc::default(),
            absent_sources: BTreeSet::new(),
            transforms: fim.into_iter().map(|fim| Arc::new(fim) as Arc<dyn RowTransform>).collect(),
            tokenizer: tokenizer.cloned(),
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
}

/// An epoch with no batch would make a run by steps go round for ever.
pub(in crate::loader) fn check_has_batches(sampler: &RankSampler, rows: u64) -> Result<()> {
    let (setting, needed) =
        if sampler.drop_last { ("drop_last", sampler.stride()) } else { ("tail = drop", sampler.world_size) };
    ensure!(
        sampler.steps(rows) > 0,
        Input,
        "there are {rows} rows, and with {setting} a step needs {needed}, so an epoch would have no batch"
    );
    Ok(())
}
