//! A corpus to its words, on worker threads. Memory grows with the distinct words, not with the text.

use std::sync::{Arc, Mutex};

use tokenloom_base::pipeline::{Pipeline, WorkerOptions, lock};
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::{Chunk, Corpus, ReadReport};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::settings::{Sampling, Settings};
use super::split::{self, Splitter};
use super::words::{WordCounts, Words};
use super::{TokenizerTrainer, TrainingProgress};

/// What reading a corpus gave.
pub(super) struct Counted {
    pub words: Words,
    pub read: ReadReport,
    /// The text that was in the sample.
    pub sampled_bytes: u64,
}

struct Done {
    read: ReadReport,
    sampled_bytes: u64,
    raw_bytes: u64,
    /// How much the worker's table grew.
    added_bytes: u64,
}

impl Sampling {
    /// By content, so that the order and the names of files do not matter.
    fn keeps(self, text: &str) -> bool {
        xxh3_64_with_seed(text.as_bytes(), self.seed) as f64 <= self.share * u64::MAX as f64
    }
}

pub(super) fn count(corpus: &Corpus, settings: &Settings, trainer: &TokenizerTrainer) -> Result<Counted> {
    let (cutting, sample, limit_bytes) = (settings.clone(), settings.sample, trainer.memory_limit());
    let chunks = corpus.chunks(corpus.whole(), Arc::new(move |text| split::last_cut(&cutting, text)));
    let jobs = chunks.zip(0..).map(|(chunk, index)| Ok((index, chunk?)));
    let mut tables = Vec::new();
    let new_worker = || {
        let (mut visitor, splitter) = (corpus.visitor(), Splitter::of(settings));
        let table = Arc::new(Mutex::new(WordCounts::default()));
        tables.push(Arc::clone(&table));
        move |(index, chunk): (u64, Chunk)| {
            let (table, mut sampled_bytes) = (&mut *lock(&table), 0);
            let held_bytes = table.held_bytes();
            // A chunk is far too small to hold 2^32 words.
            table.place = index << 32;
            let read = visitor.visit(&chunk, |text, _| {
                if sample.is_none_or(|sample| sample.keeps(text)) {
                    sampled_bytes += text.len() as u64;
                    splitter.for_each_word(text, |word| table.count(text, word));
                }
            })?;
            let added_bytes = table.held_bytes() - held_bytes;
            Ok(Done { read, sampled_bytes, raw_bytes: chunk.raw_bytes, added_bytes })
        }
    };
    let may_block = corpus.size_bytes().is_none();
    let worker_options = WorkerOptions { name: "count", workers: trainer.workers, prefetch: 4, may_block };

    let (mut read, mut sampled_bytes, mut bytes, mut held_bytes) = (ReadReport::default(), 0, 0, 0);
    for done in Pipeline::start(worker_options, jobs, new_worker)? {
        let done = done?;
        read.add(done.read);
        sampled_bytes += done.sampled_bytes;
        bytes += done.raw_bytes;
        held_bytes += done.added_bytes;
        check_memory(held_bytes, limit_bytes)?;
        trainer.tell(TrainingProgress::Reading { bytes });
    }
    if read.documents == 0 {
        return Err(corpus.nothing_found(&read));
    }
    let name = corpus.name();
    ensure!(sampled_bytes > 0, Input, "the sample holds none of {name}; take a larger share, or all of it");
    let tables = tables.iter().map(|table| std::mem::take(&mut *lock(table)));
    let words = tables.reduce(WordCounts::absorb).unwrap_or_default().into_words();
    ensure!(words.len() > 0, Input, "there are no words in {name}, only white space");
    Ok(Counted { words, read, sampled_bytes })
}

pub(super) fn check_memory(needed_bytes: u64, limit_bytes: u64) -> Result<()> {
    ensure!(
        needed_bytes <= limit_bytes,
        Limit,
        "the distinct words need {} MiB or more, and the limit is {} MiB; train on a --sample, or raise --memory-limit",
        needed_bytes.div_ceil(1 << 20),
        limit_bytes >> 20
    );
    Ok(())
}
