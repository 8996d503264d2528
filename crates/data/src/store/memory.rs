//! Stores that are held in memory, and the limit that keeps them from exhausting it.

use std::sync::Arc;

use tokenloom_base::allocator::fallible;
use tokenloom_base::{Error, Result, error};
use tokenloom_corpus::{Corpus, ReadOptions, ReadReport};
use tokenloom_tokenizer::{TokenId, Tokenizer};

use super::column::ColumnEncoder;
use super::digest::Digester;
use super::ids::{Dtype, IdBuffer, Ids, Part};
use super::origin::{Inputs, input_names};
use super::shard::Shard;
use super::{About, Store, StoreFormat, TokenizeOptions, Tokenizing};

/// After this much input, the size of the whole is judged from the part.
const SAMPLE_BYTES: u64 = 32 << 20;

impl Store {
    /// Tokenizes `text` as one document, with nothing added.
    pub fn from_text(text: &str, tokenizer: &Tokenizer) -> Result<Self> {
        Self::from_corpus(
            &Corpus::from_text(text, &ReadOptions::default())?,
            &TokenizeOptions::new(tokenizer),
        )
    }

    /// Tokenizes a corpus into memory, on worker threads.
    pub fn from_corpus(corpus: &Corpus, options: &TokenizeOptions) -> Result<Self> {
        let job = options.settle(corpus)?;
        let limit =
            options.memory_limit_bytes.unwrap_or_else(|| tokenloom_base::machine::free_memory_bytes() / 2);
        let total_bytes = corpus.size_bytes().unwrap_or(0);
        let (mut runs, mut memory) = (job.start(corpus.whole())?, MemoryStore::new(job.dtype));
        while let Some(run) = runs.next().transpose()? {
            let fits = fallible(|| {
                memory.ids.try_reserve(run.ids.ids().len())
                    && memory.offsets.try_reserve(run.ends.len()).is_ok()
                    && memory.columns.try_reserve(&run)
            });
            let held = memory.size_bytes() + run.ids.ids().bytes().len() as u64;
            let foreseen = held as f64 * total_bytes as f64 / runs.raw_bytes as f64;
            if !fits || held > limit || runs.raw_bytes > SAMPLE_BYTES && foreseen > 2.0 * limit as f64 {
                return Err(too_large(limit));
            }
            run.parts().for_each(|part| memory.push(part));
            memory.columns.push_origins(&run.origins);
        }
        memory.inputs.names = input_names(corpus).into();
        Ok(memory.finish_as(&job, runs.finish()?))
    }

    /// Holds documents that are ids already, with nothing added. Empty ones are dropped and counted.
    pub fn from_documents(documents: impl IntoIterator<Item = impl AsRef<[TokenId]>>) -> Self {
        let documents: Vec<_> = documents.into_iter().collect();
        let wide = documents.iter().flat_map(AsRef::as_ref).any(|&id| id > u16::MAX.into());
        let (mut memory, mut report) =
            (MemoryStore::new(if wide { Dtype::U32 } else { Dtype::U16 }), ReadReport::default());
        for ids in documents.iter().map(AsRef::as_ref) {
            if ids.is_empty() {
                report.empty += 1;
            } else {
                report.documents += 1;
                memory.push(Part::whole(Ids::U32(ids)));
            }
        }
        memory.finish(About { name: "the documents".into(), report, ..About::default() })
    }
}

fn too_large(limit_bytes: u64) -> Error {
    error!(
        Limit,
        "this input's tokens would take over {} MB, which is the limit for holding them in memory; \
         write a store with `tokenloom prepare`, or pass --stream",
        limit_bytes.div_ceil(1_000_000)
    )
}

/// A store that is being filled.
pub(crate) struct MemoryStore {
    ids: IdBuffer,
    dtype: Dtype,
    offsets: Vec<u64>,
    columns: ColumnEncoder,
    inputs: Inputs,
    digester: Digester,
}

impl MemoryStore {
    pub fn new(dtype: Dtype) -> Self {
        Self {
            ids: IdBuffer::new(dtype),
            dtype,
            offsets: vec![0],
            columns: ColumnEncoder::default(),
            inputs: Inputs::default(),
            digester: Digester::default(),
        }
    }

    fn size_bytes(&self) -> u64 {
        let columns: usize = self.columns.bytes.iter().map(Vec::len).sum();
        (self.ids.ids().bytes().len() + size_of_val(&self.offsets[..]) + columns) as u64
    }

    pub fn push(&mut self, part: Part) {
        self.ids.extend(part.ids);
        self.columns.push(part);
        if self.digester.feed(part).is_some() {
            self.offsets.push(self.ids.ids().len() as u64);
        }
    }

    /// A document that has not ended is taken to end here.
    pub fn finish_as(mut self, job: &Tokenizing, report: ReadReport) -> Store {
        if self.offsets.last() != Some(&(self.ids.ids().len() as u64)) {
            self.push(Part::whole(Ids::U16(&[])));
        }
        let added = job.added.clone();
        self.finish(About {
            name: job.corpus.name(),
            tokenizer: job.known_tokenizer().cloned(),
            added,
            special: Some(job.options.special),
            chat: job.chat_settings().cloned(),
            report,
            ..About::default()
        })
    }

    fn finish(mut self, about: About) -> Store {
        self.columns.finish();
        let mut shard = Shard::in_memory(self.ids, self.dtype, self.offsets, self.columns.bytes);
        shard.inputs = self.inputs;
        Store::new(
            vec![Arc::new(shard)],
            About { format: StoreFormat::Memory, digest: self.digester.digest, ..about },
        )
    }
}
