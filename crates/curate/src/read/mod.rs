//! Inputs to documents. Pages and web archives are read here, and every other format by the data crate.
//!
//! The reader only cuts the input into [`Raw`] batches. Workers decode and extract.

mod charset;
mod html;
mod limits;
mod members;
mod warc;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokenloom_base::{Error, Result, ensure};
use tokenloom_corpus::{Chunk, Corpus, Documents, Found, Input, InputFormat, InputRange, Peeked, Visitor};
use tokenloom_location::{Location, is_read_failure};

pub use self::html::Extractor;
use self::limits::MAX_PAGE_BYTES;
use crate::stage::Verdict;
use crate::text::excerpt;
use crate::{CurateConfig, Document, Rejection, Stage};

/// How much of a bad record is written beside its reason.
const BAD_RECORD_CHARS: usize = 1 << 16;

/// What reports call an input.
pub struct Label {
    /// The file.
    pub file: String,
    /// What it is counted under: itself, or its folder if it is only one document.
    pub group: String,
    /// The lines of the file that come before this range.
    lines_before: u64,
    is_one_document: bool,
}

pub struct Raw {
    pub label: Arc<Label>,
    body: Body,
    /// How much more of the input, as stored, has now been read.
    pub raw_bytes: u64,
}

enum Body {
    Records(Chunk),
    Page(Verdict<Vec<u8>>),
    Archived(u64, Verdict<Vec<u8>>),
}

pub type Raws = Box<dyn Iterator<Item = Result<Raw>> + Send>;

fn refusal(reason: &'static str, detail: impl Into<String>) -> Rejection {
    Rejection::new(Stage::Reading, reason, detail)
}

fn is_page(input: &Input, peeked: &Peeked) -> bool {
    let name = input.relative_name.to_ascii_lowercase();
    let has_extension = |wanted: &[&str]| name.split('.').skip(1).any(|part| wanted.contains(&part));
    let says_so = peeked.format == InputFormat::Text && has_extension(&["html", "htm", "xhtml"]);
    !peeked.is_named
        && (says_so || !has_extension(&["txt", "text", "md"]) && html::starts_as_page(&peeked.head))
}

/// Opens a range of the input that is called `file`. `lines_before` is asked only if lines are counted.
pub fn open(
    corpus: &Corpus,
    config: &CurateConfig,
    input_range: InputRange,
    file: String,
    lines_before: impl FnOnce() -> Result<u64>,
) -> Result<Raws> {
    let (input, peeked) = (Arc::clone(&input_range.input), corpus.peek(&input_range.input)?);
    let is_archive = !peeked.is_named && warc::is_archive(&input.relative_name, &peeked);
    let is_page = !is_archive && is_page(&input, &peeked);
    ensure!(
        !(is_archive || is_page) || config.filter.is_empty(),
        Settings,
        "{} holds pages, which have no fields to filter on; leave it out, or leave out --filter",
        input.name
    );
    let has_records =
        !(is_archive || is_page) && (peeked.format != InputFormat::Text || peeked.head.is_empty());
    ensure!(
        has_records || !config.chat,
        Input,
        "{} reads as plain text or pages, and --chat needs records; leave it out, or name its --input-format",
        input.name
    );
    let is_whole_text =
        peeked.format == InputFormat::Text && config.documents.unwrap_or_default() == Documents::File;
    let is_one_document = is_page || is_whole_text && !is_archive;
    let folder = || {
        let file = match input.location().filter(|file| file.path().is_none()) {
            Some(remote) => remote.clone(),
            None => Location::local(Path::new(&input.name).canonicalize().ok()?),
        };
        Some(format!("{}/", file.parent()?.file_name()?.display()))
    };
    let group = is_one_document.then(folder).flatten().unwrap_or_else(|| file.clone());
    let lines_before = if peeked.format.is_columnar() { 0 } else { lines_before()? };
    let label = Arc::new(Label { file, group, lines_before, is_one_document });
    let raw = move |body, raw_bytes| Raw { label: Arc::clone(&label), body, raw_bytes };

    if !is_archive && !is_page {
        let chunks = corpus.record_chunks(vec![input_range]);
        return Ok(Box::new(chunks.map(move |chunk| {
            chunk.map(|chunk| (chunk.raw_bytes, chunk)).map(|(bytes, chunk)| raw(Body::Records(chunk), bytes))
        })));
    } else if input_range.range.as_ref().is_some_and(|range| range.start > 0) {
        // `--documents line` divides what looks like text. The first range has taken all of it.
        return Ok(Box::new(std::iter::empty()));
    }
    let failed = |cause| Error::io("read", Path::new(&input.name), &cause);
    let (bytes, counter) = corpus.bytes_of(&input)?;
    if is_page {
        let mut page = Vec::new();
        let page = match bytes.take(MAX_PAGE_BYTES as u64 + 1).read_to_end(&mut page) {
            Ok(_) => Ok(page),
            Err(cause) if is_read_failure(&cause) => return Err(failed(cause)),
            Err(cause) => {
                Err(refusal("damaged", format!("the compressed data is cut short or damaged ({cause})")))
            }
        };
        return Ok(Box::new(std::iter::once(Ok(raw(Body::Page(page), input.size_bytes.unwrap_or(0))))));
    }
    let members =
        input.location().map(|location| members::Members::open(location, Arc::clone(&counter))).transpose();
    let records = match members.map_err(failed)?.flatten() {
        Some(members) => warc::Records::new(Box::new(members), true),
        None => warc::Records::new(bytes, false),
    };
    Ok(Box::new((1..).zip(records).map(move |(number, record)| {
        let record = record.map_err(|cause| Error::io("read", Path::new(&input.name), &cause))?;
        Ok(raw(Body::Archived(number, record), counter.swap(0, Ordering::Relaxed)))
    })))
}

impl Raw {
    /// Calls `take` with each document, its place in the inputs, and whether it could be read. Returns a count for the
    /// report, with its name: of the documents that were mended, or of an archive's records that were no documents.
    pub fn visit_all(
        self,
        visitor: &mut Visitor,
        config: &CurateConfig,
        mut take: impl FnMut(String, Document, Verdict),
    ) -> Result<(&'static str, u64)> {
        let (label, field) = (&self.label, config.field());
        let mut take = |number: u64, document: Document, verdict: Verdict| {
            let is_empty = document.text.trim_start().is_empty();
            let verdict =
                verdict.and_then(|()| if is_empty { Err(refusal("empty", "no text")) } else { Ok(()) });
            match label.is_one_document {
                true => take(label.file.clone(), document, verdict),
                false => take(format!("{}:{}", label.file, label.lines_before + number), document, verdict),
            }
        };
        let plain = |text: String| {
            let mut document = Document::named(field, text);
            if label.is_one_document {
                document.set("id", &label.file.as_str().into());
            }
            document
        };
        let chat = |record: &str| Document::chat(record, config.field.as_deref());
        let mut mended = 0;
        match self.body {
            Body::Records(chunk) => visitor.visit_all(&chunk, |number, found| {
                mended += u64::from(matches!(found, Found::Document { is_mended: true, .. }));
                let (document, verdict) = match found {
                    Found::Document { record: Some(record), .. } if config.chat => (chat(record)?, Ok(())),
                    Found::Document { record: Some(record), text, .. } => {
                        (Document::around(record, field, text), Ok(()))
                    }
                    Found::Document { record: None, text, .. } => (plain(text), Ok(())),
                    Found::Filtered { record } => {
                        let read = if config.chat {
                            chat(record).ok()
                        } else {
                            Document::from_json(record, field).ok()
                        };
                        (
                            read.unwrap_or_else(|| plain(record.into())),
                            Err(refusal("filtered", "it does not meet --filter")),
                        )
                    }
                    Found::Bad { reason, bytes } => {
                        let text = excerpt(&String::from_utf8_lossy(bytes), BAD_RECORD_CHARS);
                        (plain(text), Err(refusal("bad-record", reason)))
                    }
                };
                take(number, document, verdict);
                Ok(())
            })?,
            Body::Page(bytes) => match bytes.and_then(|bytes| config.extractor.page(&bytes, None, field)) {
                Ok(mut document) => {
                    document.set("id", &label.file.as_str().into());
                    take(0, document, Ok(()));
                }
                Err(rejection) => take(0, plain(String::new()), Err(rejection)),
            },
            Body::Archived(number, Err(rejection)) => take(number, plain(String::new()), Err(rejection)),
            Body::Archived(number, Ok(record)) => match warc::document(record, config.extractor, field) {
                Some((document, verdict)) => take(number, document, verdict),
                None => return Ok(("other-warc-records", 1)),
            },
        }
        Ok(("half-surrogates", mended))
    }
}
