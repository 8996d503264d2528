//! The settings that say how to read, and their checked form.

use encoding_rs::Encoding;
use serde::Serialize;
use tokenloom_base::{Result, choice, error};

use super::format::InputFormat;
use super::record::{FieldPath, Filter, missing, with_chat_advice};

/// The longest record, or stretch of text with no break between words, that is read.
pub(super) const MAX_RECORD_BYTES: usize = 128 << 20;

pub(super) fn over_the_limit() -> String {
    format!("a record is over the limit of {} MiB", MAX_RECORD_BYTES >> 20)
}

choice! {
    /// What one document is, in a plain-text file.
    #[derive(Default)]
    pub enum Documents {
        /// The whole file, byte for byte.
        #[default]
        File = "file",
        /// Each line that is not blank.
        Line = "line",
        /// Each run of lines between blank ones.
        Paragraph = "paragraph",
    }
}

choice! {
    /// What a bad record does to the job.
    #[derive(Default)]
    pub enum OnError {
        /// It stops it, with the file and line.
        #[default]
        Stop = "stop",
        /// It is left out and counted.
        Skip = "skip",
    }
}

/// How a [`Corpus`](super::Corpus) is read. The defaults suit UTF-8 text, and records with a `text` field.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct ReadOptions {
    pub(super) field: String,
    pub(super) format: Option<InputFormat>,
    pub(super) documents: Documents,
    pub(super) encoding: Option<String>,
    pub(super) filters: Vec<String>,
    pub(super) literal_quotes: bool,
    pub(super) on_error: OnError,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            field: "text".into(),
            format: None,
            documents: Documents::default(),
            encoding: None,
            filters: Vec::new(),
            literal_quotes: false,
            on_error: OnError::default(),
        }
    }
}

impl ReadOptions {
    /// The field or column that holds a record's text. Dots go down a level: `page.body`, `turns.0`.
    pub fn field(self, field: impl Into<String>) -> Self {
        Self { field: field.into(), ..self }
    }

    /// Reads every input as this format, whatever its name and content suggest.
    pub fn input_format(self, format: InputFormat) -> Self {
        Self { format: Some(format), ..self }
    }

    /// What one document is, in plain text.
    pub fn documents(self, documents: Documents) -> Self {
        Self { documents, ..self }
    }

    /// The encoding of inputs with no byte-order mark, such as `gb18030` or `windows-1252`.
    pub fn encoding(self, label: impl Into<String>) -> Self {
        Self { encoding: Some(label.into()), ..self }
    }

    /// Keeps only records that meet `condition`, such as `lang=en` or `meta.score>=0.5`. Filters add up.
    pub fn filter(mut self, condition: impl Into<String>) -> Self {
        self.filters.push(condition.into());
        self
    }

    /// Takes `"` in CSV and TSV as an ordinary character, for files that never quote a cell.
    pub fn literal_quotes(self, literal_quotes: bool) -> Self {
        Self { literal_quotes, ..self }
    }

    /// What a bad record does to the job.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    #[doc(hidden)]
    pub fn field_name(&self) -> &str {
        &self.field
    }

    pub(super) fn compile(&self) -> Result<Rules> {
        let encoding = self.encoding.as_deref().map(|label| {
            encoding_named(label).ok_or_else(|| {
                error!(Settings, "there is no encoding `{label}`; some are utf-8, utf-16le, gb18030, shift_jis and windows-1252")
            })
        });
        Ok(Rules {
            field: FieldPath::new(&self.field),
            filters: self.filters.iter().map(|condition| Filter::parse(condition)).collect::<Result<_>>()?,
            encoding: encoding.transpose()?,
            options: self.clone(),
            whole: None,
        })
    }
}

/// Takes the web's labels, and the names that Python and Windows use for the same encodings.
fn encoding_named(label: &str) -> Option<&'static Encoding> {
    let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    known(label).or_else(|| known(&label.replace('_', "-"))).or_else(|| {
        known(match &*label.replace(['-', '_'], "").to_ascii_lowercase() {
            "utf8sig" => "utf-8",
            "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "cp950" => "big5",
            "macroman" => "macintosh",
            other => other,
        })
    })
}

pub(crate) struct Rules {
    pub(super) options: ReadOptions,
    pub(super) field: FieldPath,
    pub(super) filters: Vec<Filter>,
    pub(super) encoding: Option<&'static Encoding>,
    /// Records are kept whole, and a table's header is known by any of these columns.
    pub(super) whole: Option<Vec<FieldPath>>,
}

impl Rules {
    /// Whether a record is read for the text in its field. Otherwise it is handed on whole, as a conversation is.
    pub(super) fn wants_text(&self) -> bool {
        self.whole
            .as_deref()
            .is_none_or(|columns| matches!(columns, [only] if only.as_str() == self.field.as_str()))
    }

    /// Which of the columns called `names` have to be read, in order.
    pub(super) fn needed_columns<'a>(
        &self,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Vec<usize>, String> {
        let names = || names.clone();
        let column = |field: &FieldPath| {
            field.column(names()).ok_or_else(|| missing("column", field.first(), names()))
        };
        let mut needed = match self.whole {
            Some(_) => (0..names().count()).collect(),
            None => vec![column(&self.field).map_err(|reason| with_chat_advice(reason, names()))?],
        };
        for filter in &self.filters {
            needed.push(column(&filter.field).map_err(|reason| filter.explain(&reason))?);
        }
        needed.sort_unstable();
        needed.dedup();
        Ok(needed)
    }

    /// Whether a null at `key`, in a struct of `column`, is left out. A struct has every key that any row has, and null
    /// for those that this row lacks, which a chat template would print. Where text is wanted they stay, and so does one
    /// that a filter asks for.
    pub(super) fn is_padding(&self, column: &str, key: &str) -> bool {
        let names_it = |path: &FieldPath| {
            let (path, key) = (path.as_str().to_lowercase(), key.trim().to_lowercase());
            path.starts_with(&column.trim().to_lowercase()) && path.ends_with(&format!(".{key}"))
        };
        !self.wants_text() && !self.filters.iter().any(|filter| names_it(&filter.field))
    }

    /// Whether each file or record is one document, with none left out.
    pub(super) fn takes_everything(&self) -> bool {
        let ReadOptions { documents, on_error, .. } = self.options;
        self.filters.is_empty() && documents == Documents::File && on_error == OnError::Stop
    }
}
