//! From settings to the things that they describe: a corpus, a store, a loader and its batches.

use std::path::PathBuf;

use super::{Config, SourceConfig};
use crate::store::token_file;
use crate::{
    Batches, Corpus, Layout, LayoutKind, Loader, LoaderBuilder, Prepare, ReadOptions, Result, SAMPLE_TEXT,
    State, Store, TokenizeOptions, Tokenizer, ensure, error,
};

const DEFAULT_VALIDATION_SHARE: f64 = 0.1;

/// Sees each corpus just before it is tokenized, and may add to its options: a progress bar, say.
type Watch<'a> = &'a dyn Fn(&Corpus, TokenizeOptions) -> TokenizeOptions;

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

impl Config {
    /// The tokenizer that is named, or GPT-2's.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer.as_deref().map_or_else(|| Ok(Tokenizer::gpt2()), Tokenizer::load)
    }

    /// How the inputs are read.
    pub fn read_options(&self) -> ReadOptions {
        let options =
            apply!(ReadOptions::default(), self; field, documents, encoding, literal_quotes, on_error);
        let options = self.filter.iter().fold(options, |options, condition| options.filter(condition));
        self.input_format.into_iter().fold(options, ReadOptions::format)
    }

    /// How they become ids.
    pub fn tokenize_options(&self) -> Result<TokenizeOptions> {
        let options = apply!(TokenizeOptions::new(&self.tokenizer()?), self; special, eos, dtype, workers);
        Ok(self.memory_limit.into_iter().fold(options, |options, limit| options.memory_limit_bytes(limit.0)))
    }

    /// The inputs as text, or the built-in sample if there are none.
    pub fn corpus(&self) -> Result<Corpus> {
        ensure!(
            self.sources.is_empty() && self.weights.is_empty(),
            Settings,
            "a mixture has no place here; name one source's inputs"
        );
        match self.open_inputs()? {
            Opened::Text(corpus) => Ok(corpus),
            Opened::Tokens(store) => {
                Err(error!(Settings, "{} is tokenized already, and text is needed here", store.name()))
            }
        }
    }

    /// Whether the inputs are stores or token files, and not text.
    pub fn is_tokenized(&self) -> Result<bool> {
        Ok(matches!(self.open_inputs()?, Opened::Tokens(_)))
    }

    /// The inputs as one store, and of that the side that `split` names. Text is tokenized into memory.
    pub fn store(&self) -> Result<Store> {
        self.store_watched(&|_, options| options)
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
        let (kind, length) = (self.layout.unwrap_or_default(), self.max_length());
        let default_stride = if kind == LayoutKind::Windows { (length / 2).max(1) } else { length };
        let layout = Layout { stride: self.stride.unwrap_or(default_stride), ..Layout::new(kind, length) };
        apply!(layout, self; packing, overlong, attend_across, position_ids, special_loss, max_tokens, pad_id)
    }

    /// A loader's settings, for a store of your own.
    pub fn loader_builder(&self) -> LoaderBuilder {
        let builder =
            Loader::builder(self.layout()).rank(self.rank.unwrap_or(0), self.world_size.unwrap_or(1));
        apply!(builder, self; batch_size, shuffle, order, shuffle_documents, repack, drop_last, tail, seed, workers, prefetch)
    }

    /// Reads the inputs, and builds the job's loader.
    pub fn loader(&self) -> Result<Loader> {
        self.loader_watched(&|_, options| options)
    }

    #[doc(hidden)]
    pub fn loader_watched(&self, watch: Watch) -> Result<Loader> {
        let (builder, sources) = (self.loader_builder(), self.mixture()?);
        builder.check()?;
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
            return match self.open_inputs()? {
                Opened::Text(corpus) => builder.build_stream(&corpus, &self.tokenize_options()?),
                Opened::Tokens(store) => Err(error!(
                    Settings,
                    "{} is read in flat memory already; leave out --stream",
                    store.name()
                )),
            };
        }
        if sources.is_empty() {
            return builder.build(self.store_watched(watch)?);
        }
        // Whether EOS follows documents is settled for the job, and not for each source.
        let eos = self.eos.or((sources.len() > 1).then_some(true));
        let stores = sources.into_iter().map(|SourceConfig { name, inputs, weight, field }| {
            ensure!(!inputs.is_empty(), Settings, "the source `{name}` has no inputs");
            let source = Self { inputs, field: field.or_else(|| self.field.clone()), eos, ..self.clone() };
            Ok((source.store_watched(watch)?, weight))
        });
        builder.build_mixture(stores.collect::<Result<Vec<_>>>()?)
    }

    /// The job's batches: from `resume` if it is given, until `epochs` or `steps` is reached.
    pub fn batches<T: Send + 'static>(&self, loader: &Loader<T>) -> Result<std::iter::Take<Batches<T>>> {
        ensure!(
            self.mixture()?.is_empty() || self.steps.is_some(),
            Settings,
            "a mixture never ends, so it needs --steps"
        );
        // A pipe can be read only once, so --steps alone does not take it round again.
        let reads_once = self.stream == Some(true) && self.inputs.iter().any(|path| path.as_os_str() == "-");
        let end_epoch = self.epochs.unwrap_or(if self.steps.is_some() && !reads_once { u64::MAX } else { 1 });
        let batches = match &self.resume {
            Some(path) => loader
                .resume_until(&State::load(path)?, end_epoch)
                .map_err(|error| error.at(path.display()))?,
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
                name: input.display().to_string(),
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

    #[doc(hidden)]
    pub fn store_watched(&self, watch: Watch) -> Result<Store> {
        let has_side = self.split.is_some() || self.validation_share.is_none();
        ensure!(
            has_side,
            Settings,
            "validation_share is given, but no side; pass --split train or --split validation"
        );
        let store = match self.open_inputs()? {
            Opened::Text(corpus) => Store::from_corpus(&corpus, &watch(&corpus, self.tokenize_options()?))?,
            Opened::Tokens(store) => self.check_stored(store)?,
        };
        match self.split {
            Some(side) => store.split(side, self.validation_share.unwrap_or(DEFAULT_VALIDATION_SHARE)),
            None => Ok(store),
        }
    }

    /// Refuses settings that only tokenizing could honour.
    fn check_stored(&self, store: Store) -> Result<Store> {
        let (name, has_eos) = (store.name(), !store.added().after.is_empty());
        ensure!(
            self.filter.is_empty(),
            Settings,
            "{name} holds only ids, so no filter applies; give it to `tokenloom prepare`"
        );
        ensure!(
            self.eos.is_none_or(|eos| eos == has_eos),
            Settings,
            "{name} was stored {} EOS after its documents, which cannot be changed now",
            if has_eos { "with" } else { "with no added" }
        );
        if self.tokenizer.is_some() { store.with_tokenizer(&self.tokenizer()?) } else { Ok(store) }
    }

    /// Finds out whether the inputs are text or tokens. They may not be both.
    fn open_inputs(&self) -> Result<Opened> {
        let options = self.read_options();
        if self.inputs.is_empty() {
            return Corpus::from_text(SAMPLE_TEXT, &options).map(Opened::Text);
        }
        let (mut stores, mut text) = (Vec::new(), None);
        for input in &self.inputs {
            if Store::is_at(input) {
                stores.push(Store::open(input)?);
                continue;
            }
            let forced_text = self.input_format.is_some();
            let corpus = Corpus::open(
                [token_file(input).filter(|_| !forced_text).as_ref().unwrap_or(input)],
                &options,
            )?;
            let mut last_file = None;
            for found in corpus.inputs() {
                let file = found.path().filter(|_| !forced_text).and_then(token_file);
                match &file {
                    // A glob finds a Megatron pair twice.
                    Some(_) if file == last_file => {}
                    Some(path) => stores.push(Store::open_foreign(path, self.dtype)?),
                    None => _ = text.get_or_insert_with(|| found.name.clone()),
                }
                last_file = file;
            }
        }
        match (stores.first(), text) {
            (None, _) => Corpus::open(&self.inputs, &options).map(Opened::Text),
            (Some(_), None) => Store::concat(&stores).map(Opened::Tokens),
            (Some(store), Some(text)) => Err(error!(
                Settings,
                "{} holds tokens and {text} does not; name only one kind, or mix them with --weights",
                store.name()
            )),
        }
    }
}

enum Opened {
    Text(Corpus),
    Tokens(Store),
}
