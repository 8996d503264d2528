//! Files to documents: paths, compression, encodings and formats.
//!
//! One reader cuts the input into [`Chunk`]s of whole records, which is cheap, and any number of
//! workers parse them. Where the cuts fall never changes a document.

mod arrow;
mod batches;
mod buffer;
mod calendar;
mod chunk;
mod compression;
#[doc(hidden)]
pub mod curated;
mod cut_json;
mod cut_table;
mod cut_text;
mod first_record;
mod format;
mod input;
mod json_text;
mod lenient;
mod options;
mod parquet;
mod paths;
mod pieces;
mod random_access;
mod ranges;
mod reader;
mod record;
mod saved_dataset;
mod transcode;
mod whole;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use batches::{Batch, Batches, OpenBatches};
pub use chunk::{Chunk, ReadReport, Visitor};
pub use compression::skip_padding;
pub use format::InputFormat;
pub use input::Input;
pub use json_text::top_level_string;
pub use lenient::mended_json;
pub use options::{Documents, OnError, ReadOptions};
pub use ranges::Peeked;
pub(crate) use reader::LastCut;
pub use reader::{Chunks, InputRange};
pub use record::{position, push};
use tokenloom_base::Result;
use tokenloom_base::job::Stamps;
use tokenloom_location::Location;
pub use whole::{Found, parse_record, pick_fields};

/// A few pages of prose, for trying things with no file at hand.
pub const SAMPLE_TEXT: &str = include_str!("sample.txt");

/// The inputs of a job, in order, and how to read them. Nothing is read until it is used.
#[derive(Clone)]
pub struct Corpus {
    inputs: Arc<[Arc<Input>]>,
    rules: Arc<options::Rules>,
    /// The user named one file or pipe, and no folder or glob.
    sole_argument: bool,
    kept_folders: Vec<PathBuf>,
}

impl Corpus {
    /// Finds the files that `paths` name. Each is a file, a folder or a glob, here or at a URL, or `-` for stdin.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>, options: &ReadOptions) -> Result<Self> {
        let paths: Vec<PathBuf> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        let rules = Arc::new(options.compile()?);
        let inputs = paths::expand(&paths)?;
        let sole_argument = matches!((&paths[..], &inputs[..]), ([path], [input]) if input.is_named_by(path));
        let curated =
            paths.iter().filter(|path| curated::is_at(path)).map(|path| path.join(curated::KEPT_FOLDER));
        let (inputs, kept_folders) = (inputs.into_iter().map(Arc::new).collect(), curated.collect());
        Ok(Self { inputs, rules, sole_argument, kept_folders })
    }

    /// Text that is already in memory, read as one plain-text file would be.
    pub fn from_text(text: &str, options: &ReadOptions) -> Result<Self> {
        Self::of(Input::memory(text), &options.clone().input_format(InputFormat::Text))
    }

    /// Records that another program hands over, read as a pipe's are. Messages call them `name`, and count their rows.
    /// An error from `open` or among the batches stops the reading, and comes out as it is.
    #[doc(hidden)]
    pub fn from_batches(name: &str, open: OpenBatches, options: &ReadOptions) -> Result<Self> {
        Self::of(Input::batches(name, open), options)
    }

    fn of(input: Input, options: &ReadOptions) -> Result<Self> {
        let (inputs, rules) = ([Arc::new(input)].into(), Arc::new(options.compile()?));
        Ok(Self { inputs, rules, sole_argument: true, kept_folders: Vec::new() })
    }

    /// The size of the inputs as stored, unless one is a pipe.
    pub fn size_bytes(&self) -> Option<u64> {
        self.inputs.iter().map(|input| input.size_bytes).sum()
    }

    /// The `kept` folders that are read in place of the curated folders that were named.
    pub fn kept_folders(&self) -> &[PathBuf] {
        &self.kept_folders
    }

    /// Adds the inputs to those that a job watches for changes.
    #[doc(hidden)]
    pub fn stamp(&self, stamps: &mut Stamps) {
        for input in self.inputs() {
            match (input.location(), input.size_bytes) {
                (Some(location), size_bytes) => location.stamp(stamps, size_bytes),
                (None, None) => stamps.add_pipe(),
                (None, Some(_)) => {}
            }
        }
    }

    /// Each file's path and format, if all are uncompressed UTF-8 that is read without filters.
    #[doc(hidden)]
    pub fn plain_files(&self) -> Option<Vec<(&Path, InputFormat)>> {
        let plain = |input: &Input| input.open(&self.rules).ok().filter(|opened| opened.verbatim);
        let files = self.inputs.iter().map(|input| Some((input.path()?, plain(input)?.format)));
        self.rules.takes_everything().then(|| files.collect())?
    }

    /// Calls `visit` with the text of each document, on this thread.
    pub fn for_each(&self, mut visit: impl FnMut(&str)) -> Result<ReadReport> {
        self.try_for_each(|text| {
            visit(text);
            Ok(())
        })
    }

    /// Like [`for_each`](Self::for_each), where an error from `visit` stops the reading.
    pub fn try_for_each<E: From<tokenloom_base::Error>>(
        &self,
        mut visit: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<ReadReport, E> {
        let (mut visitor, mut report, mut joined) = (self.visitor(), ReadReport::default(), String::new());
        for chunk in self.chunks(self.whole(), Arc::new(|text| text.char_indices().last().map(|last| last.0)))
        {
            let mut outcome = Ok(());
            let visited = visitor.visit(&chunk?, |text, ends| {
                joined.push_str(text);
                if ends && outcome.is_ok() {
                    outcome = visit(&joined);
                    joined.clear();
                }
            });
            outcome?;
            report.add(visited?);
        }
        Ok(report)
    }

    /// Whether the job's sole argument is one plain-text file, read as one document.
    #[doc(hidden)]
    pub fn is_one_text(&self) -> Result<bool> {
        let one_whole_file = self.sole_argument && self.rules.options.documents == Documents::File;
        Ok(one_whole_file && self.inputs[0].peek(&self.rules)?.format == InputFormat::Text)
    }

    #[doc(hidden)]
    pub fn inputs(&self) -> &[Arc<Input>] {
        &self.inputs
    }

    #[doc(hidden)]
    pub fn options(&self) -> &ReadOptions {
        &self.rules.options
    }

    /// The same corpus without the files under `folder`.
    #[doc(hidden)]
    pub fn without(&self, folder: &Path) -> Self {
        let is_there = |folder: &Location| folder.path().is_none_or(Path::exists);
        let Some(folder) = Location::parse(folder).ok().filter(is_there) else { return self.clone() };
        let is_inside = |file: &Location| file.is_within(&folder);
        let outside = self.inputs.iter().filter(|input| !input.location().is_some_and(is_inside));
        Self { inputs: outside.cloned().collect(), ..self.clone() }
    }

    /// Whether `input` can be read in byte ranges that together give its documents.
    pub(crate) fn divides(&self, input: &Input) -> Result<bool> {
        Ok(input.location().is_some() && input.peek(&self.rules)?.divides)
    }

    #[doc(hidden)]
    pub fn whole(&self) -> Vec<InputRange> {
        self.inputs.iter().map(|input| InputRange { input: Arc::clone(input), range: None }).collect()
    }

    #[doc(hidden)]
    pub fn chunks(&self, input_ranges: Vec<InputRange>, last_cut: LastCut) -> Chunks {
        Chunks::new(input_ranges, Arc::clone(&self.rules), last_cut)
    }

    #[doc(hidden)]
    pub fn visitor(&self) -> Visitor {
        Visitor::new(Arc::clone(&self.rules))
    }

    /// For messages.
    #[doc(hidden)]
    pub fn name(&self) -> String {
        match &self.inputs[..] {
            [input] => input.name.clone(),
            inputs => format!("the {} input files", inputs.len()),
        }
    }

    /// The error for a corpus that gave no document, with the reason.
    #[doc(hidden)]
    pub fn nothing_found(&self, report: &ReadReport) -> tokenloom_base::Error {
        let place = self.name();
        let ReadReport { empty, filtered, skipped, .. } = report;
        let first =
            report.first_skipped.first().map(|first| format!("; the first was {first}")).unwrap_or_default();
        match filtered + skipped {
            0 if *empty > 1 => {
                tokenloom_base::error!(Input, "no text in {place}: all {empty} documents are empty")
            }
            0 => tokenloom_base::error!(Input, "no text in {place}: the input is empty"),
            _ => tokenloom_base::error!(
                Input,
                "no text is left of {place}: {empty} empty, {filtered} filtered out, {skipped} skipped as bad{first}"
            ),
        }
    }
}

impl std::fmt::Debug for Corpus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.inputs.iter().map(|input| &input.name)).finish()
    }
}
