//! Finds the stores and token files among a job's inputs.

use std::path::Path;

use tokenloom_base::{Result, ensure};
use tokenloom_corpus::Corpus;
use tokenloom_location::Location;

use super::Config;
use crate::store::{check_export, token_file};
use crate::{CacheOptions, Store};

impl Config {
    /// Where the shards of remote stores are kept.
    pub fn cache_options(&self) -> CacheOptions {
        let options = self.cache_dir.iter().fold(CacheOptions::default(), CacheOptions::dir);
        self.cache_size.into_iter().fold(options, |options, size| options.size_bytes(size.0))
    }

    /// Adds the stores and token files that `input` names. Returns the first file that is neither.
    pub(super) fn find_stores(&self, input: &Path, stores: &mut Vec<Store>) -> Result<Option<String>> {
        if Location::is_url(input) {
            return self.find_remote_stores(input, stores);
        }
        if input != Path::new("-") && Store::is_at(input) {
            stores.push(Store::open(input)?);
            return Ok(None);
        }
        let tokens_in = |path: &Path| token_file(path).filter(|_| self.input_format.is_none());
        let named = tokens_in(input);
        named.as_deref().map_or(Ok(()), check_export)?;
        let mut corpus = Corpus::open([named.as_deref().unwrap_or(input)], &self.read_options())?;
        if let Some(out) = &self.out {
            corpus = corpus.without(out);
        }
        // A folder or a glob finds each file of a store, and both files of a Megatron pair.
        let (mut text, mut last, mut folder) = (None, None, (None, false));
        for found in corpus.inputs() {
            let name = &found.name;
            let parent = found.path().filter(|&path| path != input).and_then(Path::parent);
            if folder.0 != parent {
                folder = (parent, parent.is_some_and(Store::is_at));
                stores.extend(parent.filter(|_| folder.1).map(Store::open).transpose()?);
            }
            let file = found.path().and_then(tokens_in);
            match &file {
                _ if folder.1 => {}
                Some(_) if file == last => {}
                Some(path) => stores.push(Store::open_foreign(path, self.dtype)?),
                None if name.ends_with(".keys") && last.is_some() => {
                    return Store::open(parent.unwrap_or(input)).map(|_| None);
                }
                None => _ = text.get_or_insert_with(|| name.clone()),
            }
            last = file;
        }
        Ok(text)
    }

    /// The same for a URL. A store is known by its manifest, so the place need not be one that can be listed.
    fn find_remote_stores(&self, input: &Path, stores: &mut Vec<Store>) -> Result<Option<String>> {
        let (cache, is_glob) = (self.cache_options(), Location::shown(input).contains(['*', '?', '[']));
        if !is_glob && let Some(store) = Store::open_remote(&Location::parse(input)?, &cache)? {
            stores.push(store);
            return Ok(None);
        }
        let corpus = Corpus::open([input], &self.read_options())?;
        let corpus = self.out.iter().fold(corpus, |corpus, out| corpus.without(out));
        let files = || corpus.inputs().iter().filter_map(|input| input.location());
        let mut folders = Vec::new();
        for folder in files()
            .filter(|file| file.file_name().is_some_and(|name| name == "manifest.json"))
            .filter_map(Location::parent)
        {
            let store = Store::open_remote(&folder, &cache)?;
            folders.extend(store.as_ref().map(|_| folder));
            stores.extend(store);
        }
        let mut others = files().filter(|file| file.parent().is_none_or(|folder| !folders.contains(&folder)));
        for name in others.clone().map(Location::to_string).filter(|_| self.input_format.is_none()) {
            ensure!(
                !name.ends_with(".keys") && ![".bin", ".idx", ".npy"].iter().any(|end| name.ends_with(end)),
                Store,
                "{name} is of an unfinished store, or another tool's token file, and only a finished store is read from a URL; \
                 finish it, or make one with `tokenloom import`"
            );
        }
        Ok(others.next().map(Location::to_string))
    }
}
