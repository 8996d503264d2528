//! From settings to the things that they describe: a corpus, a store, a loader and its batches.

use std::path::PathBuf;

use tokenloom_base::files::PendingFile;
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::{Corpus, ReadOptions};
use tokenloom_location::Location;
use tokenloom_tokenizer::Tokenizer;

use super::inputs::{Lookup, Opened, Watch};
use super::{Config, SourceConfig};
use crate::{
    Exclusion, Fim, Followed, Layout, LayoutKind, Loader, LoaderBuilder, Prepare, Split, State, Store,
    TokenizeOptions,
};

impl Config {
    /// The tokenizer that is named, or GPT-2's.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let builder = Tokenizer::builder(self.tokenizer.as_deref().unwrap_or("gpt2"));
        let builder =
            self.special_tokens.iter().fold(apply!(builder, self; pattern, eos_token), |builder, token| {
                match token.rsplit_once('=').and_then(|(spelling, id)| Some((spelling, id.parse().ok()?))) {
                    Some((spelling, id)) => builder.special_token_at(spelling, id),
                    None => builder.special_token(token),
                }
            });
        if self.prefix.is_empty() { builder } else { builder.prefix(&self.prefix) }.build()
    }

    /// Whether any setting says what the tokenizer is.
    pub(super) fn names_a_tokenizer(&self) -> bool {
        let named = [&self.tokenizer, &self.pattern, &self.eos_token].iter().any(|setting| setting.is_some());
        named || !self.special_tokens.is_empty() || !self.prefix.is_empty()
    }

    /// How the inputs are read.
    pub fn read_options(&self) -> ReadOptions {
        let options =
            apply!(ReadOptions::default(), self; field, documents, encoding, literal_quotes, on_error);
        let options = self.filter.iter().fold(options, |options, condition| options.filter(condition));
        self.input_format.into_iter().fold(options, ReadOptions::input_format)
    }

    /// How they become ids.
    pub fn tokenize_options(&self) -> Result<TokenizeOptions> {
        let options = match self.chat()? {
            Some(chat) => TokenizeOptions::for_chat(&chat),
            None if self.names_a_tokenizer() => TokenizeOptions::new(&self.tokenizer()?),
            None => TokenizeOptions::default(),
        };
        let options = self.loss_of_ids().into_iter().fold(options, TokenizeOptions::loss);
        let options = apply!(options, self; special, eos, add_special, dtype, workers).keep(&self.keep);
        Ok(self.memory_limit.into_iter().fold(options, |options, limit| options.memory_limit_bytes(limit.0)))
    }

    /// The job that writes the inputs to the folder `out`.
    pub fn prepare(&self, corpus: &Corpus, options: &TokenizeOptions) -> Result<Prepare> {
        let out = self
            .out
            .as_ref()
            .ok_or_else(|| error!(Settings, "no folder was named for the store; pass --out DIR"))?;
        Ok(self
            .shard_size
            .into_iter()
            .fold(Prepare::new(corpus, options, out), |prepare, size| prepare.shard_bytes(size.0)))
    }

    /// How tokens are cut into rows.
    pub fn layout(&self) -> Layout {
        let has_chat = self.is_chat() || self.sources.iter().any(|source| source.chat == Some(true));
        self.layout_of(has_chat, self.pairs == Some(true))
    }

    fn layout_of(&self, has_chat: bool, has_pairs: bool) -> Layout {
        let kind = self.layout.or(has_chat.then(|| self.chat_layout(has_pairs))).unwrap_or_default();
        let length = self.max_length();
        let default_stride = if kind == LayoutKind::Windows { (length / 2).max(1) } else { length };
        let layout = Layout { stride: self.stride.unwrap_or(default_stride), ..Layout::new(kind, length) };
        apply!(layout, self; packing, overlong, attend_across, position_ids, special_loss, max_tokens, pad_id, pad_to, pad_multiple, max_segments)
    }

    /// A loader's settings, for a store of your own. They lack the [`exclusions`](Self::exclusions).
    pub fn loader_builder(&self) -> LoaderBuilder {
        self.builder_of(self.layout())
    }

    /// The same, with chat's default layout if one of `stores` holds conversations.
    pub fn loader_builder_for<'a>(&self, stores: impl IntoIterator<Item = &'a Store>) -> LoaderBuilder {
        let chats: Vec<_> = stores.into_iter().filter_map(Store::chat).collect();
        self.builder_of(self.layout_of(!chats.is_empty(), chats.iter().any(|chat| chat.pairs)))
    }

    /// Finds the faults of the loader's settings that show before any text is read.
    #[doc(hidden)]
    pub fn check_loader(&self) -> Result<()> {
        self.check_loader_with(&|_, _| None)
    }

    fn check_loader_with(&self, lookup: Lookup) -> Result<()> {
        // A store may turn out to hold conversations, and records to hold labelled ids. Both have other defaults.
        let is_store =
            |input: &PathBuf| Self { inputs: vec![input.clone()], ..Self::default() }.is_tokenized();
        // A look at a pipe or an object would take from the reading that follows.
        let may_be_labelled = |input: &PathBuf| -> Result<bool> {
            self.builder_of(self.layout_of(true, false)).check()?;
            if lookup(input, &self.read_options()).is_some() {
                return Ok(true);
            }
            let corpus = Corpus::open([input], &self.read_options())?;
            Ok(corpus.size_bytes().is_some()
                && self.tokenize_options()?.settle(&corpus)?.chat_settings().is_some())
        };
        let mut inputs = self.inputs.iter().chain(self.sources.iter().flat_map(|source| &source.inputs));
        self.loader_builder().check().or_else(|fault| {
            let may_be_chat = self.layout.is_none()
                && inputs.any(|input| is_store(input) == Ok(true) || may_be_labelled(input) == Ok(true));
            if may_be_chat { Ok(()) } else { Err(fault) }
        })
    }

    fn builder_of(&self, layout: Layout) -> LoaderBuilder {
        let builder = Loader::builder(layout).rank(self.rank.unwrap_or(0), self.world_size.unwrap_or(1));
        let builder =
            builder.phases(self.phases.clone()).skip_steps(self.skip_steps.clone().unwrap_or_default());
        let fim =
            |rate| self.fim_spm_rate.into_iter().fold(Fim::new(rate).tokens(&self.fim_tokens), Fim::spm_rate);
        let builder = self
            .fim_rate
            .map(fim)
            .into_iter()
            .fold(builder.resumes(self.resume.is_some()), LoaderBuilder::fim);
        apply!(builder, self; allow_change, batch_size, shuffle, order, subset, row_weights, replacement, num_samples, lanes, shuffle_window, shuffle_documents, repack, drop_last, tail, seed, workers, prefetch)
    }

    /// The documents that the `exclude` files name.
    pub fn exclusions(&self) -> Result<Vec<Exclusion>> {
        Ok(self.exclude.iter().map(Exclusion::load).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Reads the inputs, and builds the job's loader.
    pub fn loader(&self) -> Result<Loader> {
        self.loader_watched(&|_, options| options)
    }

    #[doc(hidden)]
    pub fn loader_watched(&self, watch: Watch) -> Result<Loader> {
        self.loader_with(&|_, _| None, watch)
    }

    #[doc(hidden)]
    pub fn loader_with(&self, lookup: Lookup, watch: Watch) -> Result<Loader> {
        let Some(source) = &self.validate else { return self.training_loader(lookup, watch) };
        let split = self.split.or(self.validation_share.map(|_| Split::Train));
        Self { split, ..self.clone() }.training_loader(lookup, watch)?.validation_loader(source)
    }

    fn training_loader(&self, lookup: Lookup, watch: Watch) -> Result<Loader> {
        let (sources, exclusions) = (self.mixture()?, self.exclusions()?);
        self.check_loader_with(lookup)?;
        ensure!(
            self.fim_rate.is_some() || self.fim_spm_rate.is_none() && self.fim_tokens.is_empty(),
            Settings,
            "--fim-spm-rate and --fim-tokens do nothing without --fim-rate"
        );
        if self.stream == Some(true) {
            let plain = sources.is_empty()
                && self.split.is_none()
                && self.resume.is_none()
                && self.save_state.is_none();
            ensure!(
                plain,
                Settings,
                "a stream cannot be mixed, split, saved or resumed; make a store with `tokenloom prepare`"
            );
            return match self.open_inputs(lookup)? {
                Opened::Text(corpus) => {
                    let options = self.tokenize_options()?;
                    let has_loss = options.settle(&corpus)?.chat_settings().is_some();
                    let layout = self.layout_of(has_loss, self.pairs == Some(true));
                    self.builder_of(layout).exclude(exclusions).build_stream(&corpus, &options)
                }
                Opened::Tokens(store) => Err(error!(
                    Settings,
                    "{} is read in flat memory already; leave out --stream",
                    store.name()
                )),
            };
        }
        self.check_save_state()?;
        if sources.is_empty() {
            let store = self.store_with(lookup, watch)?;
            return self.loader_builder_for([&store]).exclude(exclusions).build(store);
        }
        let (several, has_chat) = (sources.len() > 1, sources.iter().any(|source| source.chat == Some(true)));
        let stores = sources.into_iter().map(|SourceConfig { name, inputs, weight, field, filter, chat }| {
            ensure!(!inputs.is_empty(), Settings, "the source `{name}` has no inputs");
            let (field, sources, weights) = (field.or_else(|| self.field.clone()), Vec::new(), Vec::new());
            let filter = [&self.filter[..], &filter].concat();
            let mut source = Self { inputs, field, filter, sources, weights, ..self.clone() };
            source.chat = chat.or(self.chat).or(has_chat.then_some(false));
            let store =
                source.store_with(lookup, &|corpus, options| watch(corpus, options.mixed(several)))?;
            Ok((name, !self.sources.is_empty(), store, weight))
        });
        let stores = stores.collect::<Result<Vec<_>>>()?;
        self.loader_builder_for(stores.iter().map(|(.., store, _)| store))
            .exclude(exclusions)
            .build_weighted(stores)
    }

    /// The job's run, from the state that `resume` names or else from its start.
    pub fn follow<T>(&self, loader: &Loader<T>) -> Result<Followed<T>> {
        match &self.resume {
            Some(path) => loader.follow(&State::load(path)?).map_err(|error| error.at(path.display())),
            None => {
                Ok(Followed { loader: loader.clone(), state: loader.initial_state(), changes: Vec::new() })
            }
        }
    }

    /// The job's batches: from `resume` if it is given, until `epochs` or `steps` is reached.
    pub fn batches<T: Send + 'static>(
        &self,
        loader: &Loader<T>,
    ) -> Result<impl Iterator<Item = Result<T>> + Send + use<T>> {
        let Followed { loader, state, .. } = self.follow(loader)?;
        ensure!(
            !loader.is_mixture() || self.steps.is_some(),
            Settings,
            "a mixture never ends, so it needs --steps"
        );
        // A pipe can be read only once, so --steps alone does not take it round again.
        let reads_once = self.stream == Some(true)
            && Corpus::open(&self.inputs, &self.read_options())
                .is_ok_and(|corpus| corpus.size_bytes().is_none());
        ensure!(
            !reads_once || self.epochs <= Some(1),
            Settings,
            "a pipe can be streamed only once; save it to a file for more epochs"
        );
        let end_epoch = self.epochs.unwrap_or(if self.steps.is_some() && !reads_once { u64::MAX } else { 1 });
        let batches = match &self.resume {
            Some(_) => loader.resume_until(&state, end_epoch)?,
            None => loader.epochs(0..end_epoch),
        };
        Ok(batches.take(self.steps.map_or(usize::MAX, |steps| steps as usize)))
    }

    /// The sources of the job's mixture, however they were given. A job that is no mixture has none.
    pub fn mixture(&self) -> Result<Vec<SourceConfig>> {
        let (inputs, weights) = (self.inputs.len(), self.weights.len());
        let mut sources = self.sources.clone();
        if sources.is_empty() && weights > 0 {
            ensure!(
                inputs == weights,
                Settings,
                "there are {inputs} inputs and {weights} weights; give one weight for each input"
            );
            let source = |input: &PathBuf| SourceConfig {
                name: Location::shown(input),
                inputs: vec![input.clone()],
                ..Default::default()
            };
            sources = self.inputs.iter().map(source).collect();
        }
        ensure!(
            self.sources.is_empty() || inputs == 0,
            Settings,
            "give either inputs or [[sources]], and not both"
        );
        ensure!(
            weights == 0 || weights == sources.len(),
            Settings,
            "there are {} sources and {weights} weights",
            sources.len()
        );
        sources.iter_mut().zip(&self.weights).for_each(|(source, &weight)| source.weight = weight);
        Ok(sources)
    }

    /// Finds now what would stop the state from being saved after the last batch.
    fn check_save_state(&self) -> Result<()> {
        let Some(path) = &self.save_state else { return Ok(()) };
        let replaceable = path.metadata().map_or(true, |found| found.len() == 0) || State::load(path).is_ok();
        ensure!(
            replaceable,
            Settings,
            "{} exists and is no saved state, so it is not replaced; choose another file",
            path.display()
        );
        PendingFile::create(path).map(drop)
    }
}
