//! Looking at a store, and checking every byte of it.

use serde::Serialize;
use tokenloom_base::{Error, Result, choice, error};
use tokenloom_corpus::ReadReport;
use tokenloom_tokenizer::{ChatSettings, TokenId};

use super::shard::{Contents, IndexFile, Offsets};
use super::{Dtype, Need, Store, writer::hash_file};

choice! {
    /// What lies under a [`Store`].
    #[derive(Default)]
    pub enum StoreFormat {
        /// Ids in memory, with no files.
        #[default]
        Memory = "memory",
        /// A folder that [`Prepare`](super::Prepare) or [`Import`](super::Import) wrote.
        Tokenloom = "tokenloom",
        /// Megatron-Core's pair of files.
        Megatron = "megatron",
        /// An llm.c shard.
        Llmc = "llmc",
        /// Bare ids, as nanoGPT writes them.
        Raw = "raw",
        /// An array that `numpy.save` wrote.
        Npy = "npy",
    }
}

/// What a store is, at a glance.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StoreInfo {
    /// What lies under it.
    pub format: StoreFormat,
    /// The tokenizer's name, if it is known.
    pub tokenizer: Option<String>,
    /// The code that it encodes with.
    pub engine: Option<tokenloom_tokenizer::Engine>,
    /// The tokenizer's vocabulary size, if it is known.
    pub vocab_size: Option<u64>,
    /// The width of the stored ids.
    pub dtype: Dtype,
    /// The number of documents, if the format records them.
    pub documents: Option<u64>,
    /// The number of tokens.
    pub tokens: u64,
    /// The number of shards.
    pub shards: u64,
    /// The tokens that were put before each document.
    pub added_before: Vec<TokenId>,
    /// The tokens that were put after each document.
    pub added_after: Vec<TokenId>,
    /// How conversations became ids, if the documents are conversations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatSettings>,
    /// What became of the records that were read.
    pub read: ReadReport,
}

/// The documents whose lengths lie between two powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LengthBucket {
    /// The least length that falls in this bucket.
    pub from: u64,
    /// The greatest.
    pub to: u64,
    /// How many documents do.
    pub documents: u64,
    /// Their tokens.
    pub tokens: u64,
}

impl Store {
    /// Counts and settings. It reads nothing.
    pub fn info(&self) -> StoreInfo {
        StoreInfo {
            format: self.about.format,
            tokenizer: self.tokenizer().map(|tokenizer| tokenizer.name().to_owned()),
            engine: self.tokenizer().map(tokenloom_tokenizer::Tokenizer::engine),
            vocab_size: self.tokenizer().map(|tokenizer| tokenizer.vocab_size()),
            dtype: self.dtype(),
            documents: self.has_boundaries().then(|| self.document_count()),
            tokens: self.token_count(),
            shards: self.shards.list.len() as u64,
            added_before: self.added().before.clone(),
            added_after: self.added().after.clone(),
            chat: self.chat().cloned(),
            read: self.read_report().clone(),
        }
    }

    /// A histogram of the documents' lengths, from the first bucket that is used to the last.
    pub fn length_histogram(&self) -> Result<Vec<LengthBucket>> {
        let bucket =
            |bits: u32| LengthBucket { from: 1 << bits >> 1, to: (1 << bits) - 1, documents: 0, tokens: 0 };
        let mut buckets: Vec<_> = (0..64).map(bucket).collect();
        let _fetching = self.prefetch(&[Need::Index])?;
        self.cursor().each_span(0..self.document_count(), |span| {
            let bucket = &mut buckets[(64 - span.length.leading_zeros()) as usize];
            bucket.documents += 1;
            bucket.tokens += span.length;
        })?;
        buckets.truncate(buckets.iter().rposition(|bucket| bucket.documents > 0).map_or(0, |last| last + 1));
        Ok(buckets.into_iter().skip_while(|bucket| bucket.documents == 0).collect())
    }

    /// Reads every file, and returns one error for each that is damaged. `progress` hears of each
    /// block of ids, by its size in bytes.
    ///
    /// Our own files are held to their hashes. Other tools' have none, so their offsets are checked,
    /// and their ids against the tokenizer if one is known.
    pub fn verify(&self, mut progress: impl FnMut(u64)) -> Vec<Error> {
        let mut faults = Vec::new();
        for shard in &self.shards.list {
            faults.extend(shard.remote.iter().flat_map(|remote| remote.verify(&mut progress)));
            let Some(files) = &shard.files else { continue };
            if let IndexFile::Native(hashes) = &files.index {
                for (extension, expected) in hashes.by_extension() {
                    let path = files.ids.with_extension(extension);
                    faults.extend(
                        match hash_file(&path, |bytes| progress(if extension == "bin" { bytes } else { 0 })) {
                            Ok(found) if found == *expected => None,
                            Ok(found) => Some(error!(
                                Store,
                                "{} was altered: its hash is {found}, and the manifest has {expected}",
                                path.display()
                            )),
                            Err(error) => Some(error),
                        },
                    );
                }
                continue;
            }
            let checked = shard.contents(Need::Ids).and_then(|contents| {
                if let Contents::Mapped { offsets: Offsets::Megatron(file, header), .. } = &*contents {
                    header
                        .check_all(file)
                        .map_err(|error| error.at(files.ids.with_extension("idx").display()))?;
                }
                let largest = self.tokenizer().zip(contents.ids().max());
                largest
                    .map_or(Ok(()), |(tokenizer, id)| tokenizer.token_bytes(id).map(drop))
                    .map_err(|error| error.at(files.ids.display()))
            });
            faults.extend(checked.err());
            progress(shard.tokens * shard.dtype.size_bytes());
        }
        faults
    }
}
