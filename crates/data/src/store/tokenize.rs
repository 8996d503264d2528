//! A corpus to ids, on worker threads, in order. One long document is spread over all of them.

mod id_records;

use std::collections::HashMap;
use std::sync::Arc;

use tokenloom_base::machine::available_workers;
use tokenloom_base::pipeline::{Pipeline, WorkerOptions};
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::{Chunk, Corpus, InputRange, ReadReport, Visitor, pick_fields};
use tokenloom_tokenizer::{Chat, ChatSettings, Encoder, Id, Loss, Marked, Special, TokenId, Tokenizer};

use self::id_records::{IdRecords, Sequence};
use super::ids::{Dtype, IdBuffer, Part, Run};
use super::manifest::Added;
use super::origin::Origins;

/// How a corpus becomes ids. [`Store::from_corpus`](super::Store::from_corpus),
/// [`Prepare`](super::Prepare) and streaming loaders all take one.
///
/// Records that hold ids already, in `input_ids` or in the field that is named, are taken as they are. The tokenizer
/// of [`new`](Self::new) then checks them and is recorded. That of [`default`](Self::default) is not used.
#[derive(Clone)]
#[must_use]
pub struct TokenizeOptions {
    pub(super) tokenizer: Tokenizer,
    /// Whether the user chose it. GPT-2's is a default for text, and says nothing of ids that were made elsewhere.
    is_tokenizer_named: bool,
    pub(super) special: Special,
    chat: Option<Chat>,
    pub(super) keep: Vec<String>,
    loss: Option<Loss>,
    eos: Option<bool>,
    /// Whether the corpus is one of several in a mixture.
    is_mixed: bool,
    add_special: bool,
    dtype: Option<Dtype>,
    workers: usize,
    pub(super) memory_limit_bytes: Option<u64>,
    progress: Option<Arc<dyn Fn(u64) + Send + Sync>>,
}

impl TokenizeOptions {
    /// The defaults, with this tokenizer.
    pub fn new(tokenizer: &Tokenizer) -> Self {
        Self {
            tokenizer: tokenizer.clone(),
            is_tokenizer_named: true,
            special: Special::default(),
            chat: None,
            keep: Vec::new(),
            loss: None,
            eos: None,
            is_mixed: false,
            add_special: false,
            dtype: None,
            workers: available_workers(),
            memory_limit_bytes: None,
            progress: None,
        }
    }

    /// Reads each record as a conversation. The store then has loss bits, and its loaders heed them.
    pub fn for_chat(chat: &Chat) -> Self {
        Self { chat: Some(chat.clone()), special: chat.special(), ..Self::new(chat.tokenizer()) }
    }

    /// The chat format, if records are read as conversations.
    pub fn chat(&self) -> Option<&Chat> {
        self.chat.as_ref()
    }

    /// The tokenizer that encodes text.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Keeps these fields of each record beside its document, for [`Store::origin`](super::Store::origin) and for tracing.
    pub fn keep(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keep: fields.into_iter().map(Into::into).collect(), ..self }
    }

    /// For records of ids: [`Loss::All`] passes over their labels and loss masks, and [`Loss::Labels`] allows records
    /// without any. By default all have to be as the first is.
    pub fn loss(self, loss: Loss) -> Self {
        Self { loss: Some(loss), ..self }
    }

    /// In a mixture, EOS follows a lone text too, as it does the other sources' documents.
    pub(crate) fn mixed(self, is_mixed: bool) -> Self {
        Self { is_mixed, ..self }
    }

    /// Whether EOS follows each document. By default it does, unless the corpus is one plain-text file, or holds ids.
    pub fn eos(self, eos: bool) -> Self {
        Self { eos: Some(eos), ..self }
    }

    /// Whether each document gets the model's [prefix](Tokenizer::prefix) and [suffix](Tokenizer::suffix).
    pub fn add_special(self, add_special: bool) -> Self {
        Self { add_special, ..self }
    }

    /// What becomes of text that spells a special token.
    pub fn special(self, special: Special) -> Self {
        Self { special, ..self }
    }

    /// The width to store ids in. By default it is the narrowest that the vocabulary fits.
    pub fn dtype(self, dtype: Dtype) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// The number of threads, by default one a core. With 0, the caller's thread does the work.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// The most that an in-memory store may take. By default it is half of the free memory.
    pub fn memory_limit_bytes(self, limit: u64) -> Self {
        Self { memory_limit_bytes: Some(limit), ..self }
    }

    /// Calls `progress` each time more input is done, with its size as stored.
    pub fn progress(self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Tokenizes `corpus` in flat memory. `visit` gets each stretch of ids, in order, and whether a
    /// document ends with it. An error from `visit` stops the work.
    pub fn for_each<E: From<tokenloom_base::Error>>(
        &self,
        corpus: &Corpus,
        mut visit: impl FnMut(&[TokenId], bool) -> Result<(), E>,
    ) -> Result<ReadReport, E> {
        self.for_each_marked(corpus, |ids, _, ends| visit(ids, ends))
    }

    /// The same, with whether each id counts in the loss. Only conversations and labelled ids have that, and they come whole.
    /// A preference pair comes as two: the chosen side, and then the rejected one.
    pub fn for_each_marked<E: From<tokenloom_base::Error>>(
        &self,
        corpus: &Corpus,
        mut visit: impl FnMut(&[TokenId], Option<&[bool]>, bool) -> Result<(), E>,
    ) -> Result<ReadReport, E> {
        let (mut runs, mut widened) = (self.settle(corpus)?.start(corpus.whole())?, Vec::new());
        for run in &mut runs {
            for Part { ids, loss, ends, .. } in run?.parts().flat_map(Part::sequences) {
                widened.clear();
                ids.append_to(&mut widened);
                visit(&widened, loss, ends)?;
            }
        }
        Ok(runs.finish()?)
    }

    /// Decides what the defaults leave open, once for the whole job.
    pub(crate) fn settle(&self, corpus: &Corpus) -> Result<Tokenizing> {
        let numbers = (0..).zip(corpus.inputs()).map(|(number, input)| (Arc::as_ptr(input).addr(), number));
        let input_numbers = Arc::new(numbers.collect());
        let job = |corpus, id_records, (before, after), dtype| Tokenizing {
            options: self.clone(),
            corpus,
            id_records,
            input_numbers,
            added: Added { before, after },
            dtype,
        };
        let dtype = Dtype::choose(self.tokenizer.vocab_size(), self.dtype)?;
        if let Some(chat) = &self.chat {
            ensure!(
                self.eos != Some(true) && !self.add_special,
                Settings,
                "a chat template writes its own BOS and EOS; leave out --eos and --add-special"
            );
            return Ok(job(chat.records(corpus)?, None, Default::default(), dtype));
        }
        let id_records = IdRecords::of(corpus, self.loss)?;
        ensure!(
            self.loss.is_none_or(|loss| id_records.is_some() && matches!(loss, Loss::All | Loss::Labels)),
            Settings,
            "`loss` is for conversations; pass --chat too"
        );
        if let Some(id_records) = id_records {
            let adds_eos = self.eos == Some(true);
            ensure!(
                self.is_tokenizer_named || !adds_eos && !self.add_special,
                Settings,
                "{} holds ids, and only their own tokenizer knows what to put around them; name it with --tokenizer",
                corpus.name()
            );
            // With no vocabulary to go by, the last record may hold any id.
            let dtype = if self.is_tokenizer_named { dtype } else { self.dtype.unwrap_or(Dtype::U32) };
            let added = self.tokenizer.surroundings(self.add_special, adds_eos)?;
            return Ok(job(corpus.whole_records(&[&id_records.field])?, Some(id_records), added, dtype));
        }
        let eos = self.eos.or(self.is_mixed.then_some(true));
        let adds_eos = eos.map_or_else(|| corpus.is_one_text().map(|one| !one), Ok)?;
        let added = self.tokenizer.surroundings(self.add_special, adds_eos)?;
        Ok(job(
            if self.keep.is_empty() { corpus.clone() } else { corpus.with_records()? },
            None,
            added,
            dtype,
        ))
    }
}

impl Default for TokenizeOptions {
    fn default() -> Self {
        let named = Self::new(&Tokenizer::gpt2());
        Self { is_tokenizer_named: false, ..named }
    }
}

impl std::fmt::Debug for TokenizeOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TokenizeOptions").field("tokenizer", &self.tokenizer).finish_non_exhaustive()
    }
}

/// A corpus, and everything about how it is tokenized.
#[derive(Clone)]
pub(crate) struct Tokenizing {
    pub options: TokenizeOptions,
    pub corpus: Corpus,
    id_records: Option<IdRecords>,
    /// Each input's place among the corpus's, by its address.
    input_numbers: Arc<HashMap<usize, u64>>,
    pub added: Added,
    pub dtype: Dtype,
}

struct Done {
    run: Run,
    report: ReadReport,
    raw_bytes: u64,
    line_breaks: u64,
}

impl Tokenizing {
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.options.tokenizer
    }

    pub fn chat(&self) -> Option<&Chat> {
        self.options.chat()
    }

    /// The tokenizer that the ids belong to, unless they were made elsewhere and the user named none.
    pub fn known_tokenizer(&self) -> Option<&Tokenizer> {
        (self.id_records.is_none() || self.options.is_tokenizer_named).then(|| self.tokenizer())
    }

    /// Where the loss bits come from, if there are any.
    pub fn chat_settings(&self) -> Option<&ChatSettings> {
        self.chat().map(Chat::settings).or_else(|| self.id_records.as_ref()?.marked.as_ref())
    }

    /// What shapes the ids besides what a manifest records, for a plan's hash.
    pub fn identity(&self) -> Option<String> {
        let of_ids = |records: &IdRecords| format!("ids in {}, loss {:?}", records.field, self.options.loss);
        self.chat().map(|chat| chat.identity().to_string()).or_else(|| self.id_records.as_ref().map(of_ids))
    }

    pub fn advance_progress(&self, raw_bytes: u64) {
        if let Some(progress) = &self.options.progress {
            progress(raw_bytes);
        }
    }

    pub fn start(&self, input_ranges: Vec<InputRange>) -> Result<Runs> {
        let TokenizeOptions { tokenizer, special, workers, .. } = self.options.clone();
        let chunks = match self.chat().is_some() || self.id_records.is_some() {
            true => self.corpus.record_chunks(input_ranges),
            false => {
                self.corpus.chunks(input_ranges, Arc::new(move |text| tokenizer.last_cut(text, special)))
            }
        };
        let worker_options = WorkerOptions {
            name: "tokenize",
            workers,
            prefetch: 4,
            may_block: self.corpus.size_bytes().is_none(),
        };
        let pipeline = match self.dtype {
            Dtype::U16 => Pipeline::start(worker_options, chunks, || self.worker(IdBuffer::U16)),
            Dtype::U32 => Pipeline::start(worker_options, chunks, || self.worker(IdBuffer::U32)),
        };
        Ok(Runs {
            pipeline: pipeline?,
            job: self.clone(),
            report: ReadReport::default(),
            raw_bytes: 0,
            line_breaks: 0,
        })
    }

    fn worker<T: Id>(&self, wrap: fn(Vec<T>) -> IdBuffer) -> impl FnMut(Chunk) -> Result<Done> + use<T> {
        let narrowed = |ids: &[TokenId]| ids.iter().map(|&id| T::narrow(id)).collect::<Vec<_>>();
        let (special, before, after) =
            (self.options.special, narrowed(&self.added.before), narrowed(&self.added.after));
        let (mut visitor, mut encoder): (Visitor, _) =
            (self.corpus.visitor(), Encoder::new(self.tokenizer()));
        let (chat, mut expected_ids) = (self.chat().cloned(), 0);
        let (keep, input_numbers) = (self.options.keep.clone(), Arc::clone(&self.input_numbers));
        let (id_records, dtype, known) =
            (self.id_records.clone(), self.dtype, self.known_tokenizer().cloned());
        move |chunk| {
            let (input, mut origins) =
                (input_numbers[&Arc::as_ptr(chunk.input()).addr()], Origins::default());
            let kept = |record: Option<&str>| (!keep.is_empty()).then(|| pick_fields(record, &keep));
            let done = |run, report| {
                Ok(Done { run, report, raw_bytes: chunk.raw_bytes, line_breaks: chunk.line_breaks })
            };
            if let Some(chat) = &chat {
                let (mut out, mut preferences) = (Marked::default(), Vec::new());
                let report = visitor.visit_records(&chunk, |record, line| {
                    let encoded = chat.encode_record(record, (&mut encoder, special), &mut out);
                    let (preference, fields) =
                        (encoded.map_err(|refusal| refusal.to_string())?, kept(Some(record)));
                    for _ in preferences.len()..out.ends.len() {
                        preferences.push(preference);
                        origins.push(input, line, fields.as_ref());
                    }
                    Ok(())
                })?;
                let run =
                    Run { ids: wrap(out.ids), ends: out.ends, loss: Some(out.loss), preferences, origins };
                return done(run, report);
            }
            let (mut ids, mut ends) = (Vec::with_capacity(expected_ids), Vec::new());
            if let Some(id_records) = &id_records {
                let (mut marks, mut empty) = (Vec::new(), 0);
                let mut report = visitor.visit_records(&chunk, |record, line| {
                    let Sequence { ids: own, loss } = id_records.read(record, dtype, known.as_ref())?;
                    let Some(&last_counts) = loss.last() else {
                        empty += 1;
                        return Ok(());
                    };
                    let start = ids.len();
                    ids.extend(before.iter().chain(&narrowed(&own)).chain(&after));
                    marks.resize(start + before.len(), false);
                    marks.extend(loss);
                    marks.resize(ids.len(), last_counts);
                    // Nothing of its own document predicts a first token, so transformers never trains one.
                    marks[start] = false;
                    ends.push(ids.len());
                    origins.push(input, line, kept(Some(record)).as_ref());
                    Ok(())
                })?;
                (report.documents, report.empty, report.text_bytes) = (report.documents - empty, empty, 0);
                let loss = id_records.marked.is_some().then_some(marks);
                return done(Run { ids: wrap(ids), ends, loss, preferences: Vec::new(), origins }, report);
            }
            let (continues, mut failure, mut tokenless) = (chunk.continues_a_document(), None, 0);
            let mut report = visitor.visit_placed(&chunk, |text, document_ends, line, record| {
                let start = ids.len();
                ids.extend(before.iter().filter(|_| !continues));
                if let Err(error) = encoder.encode_part(text, special, continues, &mut ids) {
                    failure.get_or_insert(error);
                }
                // Some tokenizers make nothing of white space, and such a document is as good as empty.
                if document_ends && !continues && ids.len() == start + before.len() {
                    ids.truncate(start);
                    tokenless += 1;
                } else if document_ends {
                    ids.extend(&after);
                    ends.push(ids.len());
                    origins.push(input, line, kept(record).as_ref());
                }
            })?;
            failure.map_or(Ok(()), |error| Err(error.at(&chunk.input().name)))?;
            (report.documents, report.empty) = (report.documents - tokenless, report.empty + tokenless);
            expected_ids = (ids.len() + ids.len() / 4).min(1 << 18);
            let run = Run { ids: wrap(ids), ends, loss: None, preferences: Vec::new(), origins };
            done(run, report)
        }
    }
}

/// The ids of a corpus, a chunk at a time.
pub(crate) struct Runs {
    pipeline: Pipeline<Done>,
    job: Tokenizing,
    pub report: ReadReport,
    /// How much of the input, as stored, has been handed out.
    pub raw_bytes: u64,
    /// Those of the last input's range, so far.
    pub line_breaks: u64,
}

impl Runs {
    /// The report on a whole corpus, which has to have given something.
    pub fn finish(&self) -> Result<ReadReport> {
        match self.report.documents {
            0 => Err(self.job.corpus.nothing_found(&self.report)),
            _ => Ok(self.report.clone()),
        }
    }
}

impl Iterator for Runs {
    type Item = Result<Run>;

    fn next(&mut self) -> Option<Result<Run>> {
        Some(self.pipeline.next()?.map(|Done { run, report, raw_bytes, line_breaks }| {
            self.line_breaks = line_breaks;
            self.report.add(report);
            self.raw_bytes += raw_bytes;
            self.job.advance_progress(raw_bytes);
            run
        }))
    }
}
