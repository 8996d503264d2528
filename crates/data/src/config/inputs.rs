//! What a job's inputs turn out to be: text to read, or tokens to open.

use std::path::Path;

use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::{Corpus, ReadOptions, SAMPLE_TEXT};

use super::Config;
use crate::{Store, TokenizeOptions};

const DEFAULT_VALIDATION_SHARE: f64 = 0.1;

/// Sees each corpus just before it is tokenized, and may add to its options: a progress bar, say.
pub(super) type Watch<'a> = &'a dyn Fn(&Corpus, TokenizeOptions) -> TokenizeOptions;

/// Opens an input that is no file, such as a Python object, if the front has one of that name.
pub(super) type Lookup<'a> = &'a dyn Fn(&Path, &ReadOptions) -> Option<Result<Corpus>>;

pub(super) enum Opened {
    Text(Corpus),
    Tokens(Store),
}

impl Config {
    /// The inputs as text, or the built-in sample if there are none.
    pub fn corpus(&self) -> Result<Corpus> {
        self.corpus_with(&|_, _| None)
    }

    #[doc(hidden)]
    pub fn corpus_with(&self, lookup: Lookup) -> Result<Corpus> {
        ensure!(
            self.split.is_none(),
            Settings,
            "a split is taken of tokens, and text is read whole here; leave out `split`"
        );
        match self.open_inputs(lookup)? {
            Opened::Text(corpus) => Ok(corpus),
            Opened::Tokens(store) => {
                Err(error!(Settings, "{} is tokenized already, and text is needed here", store.name()))
            }
        }
    }

    /// Whether the inputs are stores or token files, and not text.
    pub fn is_tokenized(&self) -> Result<bool> {
        Ok(matches!(self.open_inputs(&|_, _| None)?, Opened::Tokens(_)))
    }

    /// The inputs as one store, and of that the side that `split` names. Text is tokenized into memory.
    pub fn store(&self) -> Result<Store> {
        self.store_watched(&|_, options| options)
    }

    #[doc(hidden)]
    pub fn store_watched(&self, watch: Watch) -> Result<Store> {
        self.store_with(&|_, _| None, watch)
    }

    #[doc(hidden)]
    pub fn store_with(&self, lookup: Lookup, watch: Watch) -> Result<Store> {
        let has_side = self.split.is_some() || self.validation_share.is_none();
        ensure!(
            has_side,
            Settings,
            "validation_share is given, but no side; pass --split train or --split validation"
        );
        let store = match self.open_inputs(lookup)? {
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
        let (name, has_eos, dtype) = (store.name(), !store.added().after.is_empty(), store.info().dtype);
        ensure!(
            self.filter.is_empty(),
            Settings,
            "{name} holds only ids, so no filter applies; give it to `tokenloom prepare`"
        );
        ensure!(
            self.dtype.is_none_or(|wanted| wanted == dtype),
            Settings,
            "{name} holds {dtype} ids, which --dtype does not change"
        );
        ensure!(
            self.eos.is_none_or(|eos| eos == has_eos),
            Settings,
            "{name} was stored {} EOS after its documents, which cannot be changed now",
            if has_eos { "with" } else { "with no added" }
        );
        let surrounded = |own: &tokenloom_tokenizer::Tokenizer| {
            store.added().before == own.prefix() && store.added().after.starts_with(own.suffix())
        };
        let as_asked = self.add_special.is_none_or(|add| {
            if add { store.tokenizer().is_some_and(surrounded) } else { store.added().before.is_empty() }
        });
        ensure!(
            as_asked,
            Settings,
            "what {name} has around its documents cannot be changed now; leave out add_special"
        );
        if let Some(stored) = store.special().filter(|&stored| self.special.is_some_and(|own| own != stored))
        {
            return Err(error!(
                Settings,
                "{name} was stored with --special {stored}, which cannot be changed now"
            ));
        }
        ensure!(
            self.keep.is_empty(),
            Settings,
            "{name} holds only what it was prepared with; give --keep to `tokenloom prepare`"
        );
        self.check_stored_chat(&store)?;
        if self.names_a_tokenizer() { store.with_tokenizer(&self.tokenizer()?) } else { Ok(store) }
    }

    /// Finds out whether the inputs are text or tokens. They may not be both.
    pub(super) fn open_inputs(&self, lookup: Lookup) -> Result<Opened> {
        let is_mixture = !self.sources.is_empty() || !self.weights.is_empty();
        ensure!(!is_mixture, Settings, "a mixture has no place here; name one source's inputs");
        if self.inputs.is_empty() {
            ensure!(
                !self.is_chat(),
                Settings,
                "no input was named, and the built-in sample holds no conversations"
            );
            return Corpus::from_text(SAMPLE_TEXT, &self.read_options()).map(Opened::Text);
        }
        if let [input] = &self.inputs[..]
            && let Some(corpus) = lookup(input, &self.read_options())
        {
            return corpus.map(Opened::Text);
        }
        let (mut stores, mut text) = (Vec::new(), None);
        for input in &self.inputs {
            text = text.or(self.find_stores(input, &mut stores)?);
        }
        match (stores.first(), text) {
            (None, _) => self.open_text().map(Opened::Text),
            (Some(_), None) => Store::concat(&stores).map(Opened::Tokens),
            (Some(store), Some(text)) => Err(error!(
                Settings,
                "{} holds tokens and {text} does not; name only one kind, or mix them with --weights",
                store.name()
            )),
        }
    }

    fn open_text(&self) -> Result<Corpus> {
        let corpus = Corpus::open(&self.inputs, &self.read_options())?;
        // A pipe has no name to show its format, so a field is the only sign that records were meant.
        let expects_records =
            self.field.as_ref().is_some_and(|field| field != "text" || corpus.size_bytes().is_none());
        ensure!(
            !expects_records || !corpus.is_one_text()?,
            Settings,
            "{} reads as plain text, which has no fields; name its --input-format, or leave out --field",
            corpus.name()
        );
        Ok(corpus)
    }
}
