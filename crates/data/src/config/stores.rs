//! Finds the stores and token files among a job's inputs.

use std::path::Path;

use tokenloom_base::Result;
use tokenloom_corpus::Corpus;

use super::Config;
use crate::Store;
use crate::store::{check_export, token_file};

impl Config {
    /// Adds the stores and token files that `input` names. Returns the first file that is neither.
    pub(super) fn find_stores(&self, input: &Path, stores: &mut Vec<Store>) -> Result<Option<String>> {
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
}
