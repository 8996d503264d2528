//! One finite loader for each source, to evaluate on.

use tokenloom_base::{Result, error};

use super::Loader;
use crate::order::Tail;
use crate::rows::{Layout, LayoutKind};

impl<T> Loader<T> {
    /// What reports call each source: its name, or else its path. A stream has none.
    pub fn source_names(&self) -> &[String] {
        self.sources().map_or(&[], |sources| &sources.names)
    }

    /// That of the source which `name` stands for. A path may be spelt in another way than the job spells it.
    #[doc(hidden)]
    pub fn source_name(&self, name: &str) -> Result<&str> {
        Ok(&self.source_names()[self.source_index(name)?])
    }

    fn source_index(&self, name: &str) -> Result<usize> {
        let no_store = || error!(Settings, "a stream has no sources to choose from; leave out --stream");
        Ok(self.sources().ok_or_else(no_store)?.named(name)?[0])
    }

    /// Each source's name, with a loader whose epoch serves each of its held-out rows once over all ranks.
    ///
    /// Those are the validation side where the source is a side of a split, and else all of it. They come in order,
    /// at the full length, with no exclusion or transform. Windows become blocks, so that no token is scored twice.
    pub fn validation_loaders(&self) -> Result<Vec<(String, Loader)>> {
        self.source_names()
            .iter()
            .enumerate()
            .map(|(index, name)| Ok((name.clone(), self.validation_of(index)?)))
            .collect()
    }

    /// The one of those for the source with this name.
    pub fn validation_loader(&self, source: &str) -> Result<Loader> {
        self.validation_of(self.source_index(source)?)
    }

    fn validation_of(&self, index: usize) -> Result<Loader> {
        let (spec, sources) = (&self.spec, self.sources().expect("it has names"));
        let (source, name) = (&sources.all[index], &sources.names[index]);
        let layout = match source.layout {
            layout if layout.has_segments() => layout,
            layout => Layout { kind: LayoutKind::Blocks, stride: layout.length, ..layout },
        };
        let builder =
            Loader::builder(layout).shuffle(false).rank(spec.rank, spec.sampler.world_size).tail(Tail::Mask);
        let builder = builder.workers(self.worker_options.workers).prefetch(self.worker_options.prefetch);
        let builder =
            if layout.max_tokens.is_some() { builder } else { builder.batch_size(spec.sampler.batch_size) };
        let store = source.store.held_out()?;
        let store =
            spec.tokenizer.iter().try_fold(store, |store, tokenizer| store.with_tokenizer(tokenizer))?;
        builder.build_as(store, name)
    }
}
