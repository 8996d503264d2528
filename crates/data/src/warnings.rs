//! What a user should know besides the result: nothing is dropped without a word. Each front shows these in its own way.

use std::fmt;

use tokenloom_base::html::grouped;
use tokenloom_base::{Message, message};
use tokenloom_corpus::ReadReport;
use tokenloom_tokenizer::{Chat, Tokenizer};

use crate::{Config, Coverage, Layout, Loader, LossCoverage, Overlong, Packing, Store, StoreFormat};

/// Losing more than this share of the loss tokens changes what a model learns.
const LARGE_SHARE: f64 = 0.05;

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarningKind {
    /// Empty documents, and records that a filter turned away.
    LeftOutDocuments,
    /// Bad records that were skipped.
    SkippedRecords,
    /// A chat template that may not be the one that was meant.
    ChatFormat,
    /// A setting that does nothing to this input.
    UnusedSetting,
    /// Rows that an epoch's last step leaves out.
    DroppedRows,
    /// A layout that parts conversations.
    CutConversations,
    /// A stride that passes over tokens.
    SkippedPairs,
    /// Documents that are longer than a row.
    Overlong,
    /// Windows that overlap, so that an epoch trains each token more than once.
    RepeatedTokens,
    /// Documents in which half a surrogate pair was read as U+FFFD.
    MendedText,
    /// A tokenizer that no tuned encoder serves.
    SlowTokenizer,
}

/// Something that a job leaves out, or that its user may not have meant. It prints as a sentence.
///
/// ```
/// # use tokenloom_data::{Config, Warning, WarningKind};
/// let config = Config::from_toml("max_length = 4\nstride = 5")?;
/// let warnings = Warning::of_loader(&config, &config.loader()?);
/// assert_eq!(warnings[0].kind, WarningKind::SkippedPairs);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What it is about.
    pub kind: WarningKind,
    /// Whether it is small, or was asked for, and so only a note.
    pub is_note: bool,
    #[doc(hidden)]
    pub message: Message,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Warning {
    fn new(kind: WarningKind, message: Message) -> Self {
        Self {
            kind,
            is_note: matches!(
                kind,
                WarningKind::LeftOutDocuments
                    | WarningKind::DroppedRows
                    | WarningKind::RepeatedTokens
                    | WarningKind::MendedText
            ),
            message,
        }
    }

    /// Of the records that were read.
    pub fn of_reading(report: &ReadReport) -> Vec<Self> {
        let [documents, empty, filtered, skipped] =
            [report.documents, report.empty, report.filtered, report.skipped].map(grouped);
        let left_out = message!("documents: {documents} kept, {empty} empty, {filtered} filtered out");
        let bad =
            message!("bad records skipped: {skipped}, starting with {}", report.first_skipped.join("\n  "));
        let mended = message!(
            "documents in which half a surrogate pair was read as U+FFFD: {}",
            grouped(report.mended)
        );
        let left_out =
            (report.empty + report.filtered > 0).then(|| Self::new(WarningKind::LeftOutDocuments, left_out));
        left_out
            .into_iter()
            .chain((report.skipped > 0).then(|| Self::new(WarningKind::SkippedRecords, bad)))
            .chain((report.mended > 0).then(|| Self::new(WarningKind::MendedText, mended)))
            .collect()
    }

    /// Of a tokenizer that is about to encode text.
    pub fn of_tokenizer(tokenizer: &Tokenizer) -> Option<Self> {
        let (name, cause) = (tokenizer.name(), tokenizer.fallback_cause()?);
        let text = message!(
            "tokenizer {name} has no tuned encoder, and is many times slower than most, because {cause}"
        );
        Some(Self::new(WarningKind::SlowTokenizer, text))
    }

    /// Of a chat format.
    pub fn of_chat(chat: &Chat) -> Vec<Self> {
        chat.warnings()
            .into_iter()
            .map(|text| Self::new(WarningKind::ChatFormat, Message::new(text)))
            .collect()
    }

    /// Of the settings for reading text that were given with `store`, if it was not read from text.
    pub fn of_store(config: &Config, store: &Store) -> Vec<Self> {
        let format = store.info().format;
        let flags = [
            ("--field", config.field.is_some()),
            ("--documents", config.documents.is_some()),
            ("--encoding", config.encoding.is_some()),
            ("--special", config.special.is_some() && format != StoreFormat::Tokenloom),
        ];
        let unused = |(flag, _)| {
            let text = message!(
                "{flag} is for reading text, and does nothing to an input that is tokenized already"
            );
            Self::new(WarningKind::UnusedSetting, text.naming(flag))
        };
        flags.into_iter().filter(|&(_, given)| given && format != StoreFormat::Memory).map(unused).collect()
    }

    /// Of the rows that the job's loader makes.
    pub fn of_loader<T>(config: &Config, loader: &Loader<T>) -> Vec<Self> {
        let (layout, coverage, mut warnings) = (loader.layout(), loader.coverage(), Vec::new());
        let mut add = |kind, message| warnings.push(Self::new(kind, message));
        if let rows @ 1.. = loader.tail_report().dropped_rows {
            add(
                WarningKind::DroppedRows,
                message!("rows left out of each epoch's last step: {}", grouped(rows)),
            );
        }
        if config.special_loss == Some(false)
            && loader.stores().any(|store| store.info().added_after.is_empty())
        {
            let text = message!(
                "the data does not record an EOS after every document, so --no-special-loss leaves nothing out of it"
            );
            add(WarningKind::UnusedSetting, text);
        }
        for name in loader.absent_sources() {
            add(
                WarningKind::UnusedSetting,
                message!("the job has no source `{name}`, so its exclusions are passed over"),
            );
        }
        let has_chat = config.chat == Some(true) || loader.stores().any(|store| store.chat().is_some());
        if has_chat && !layout.has_segments() {
            let text = message!(
                "the {} layout cuts conversations, and lets each see those before it",
                layout.kind()
            );
            add(WarningKind::CutConversations, text);
        } else if has_chat && config.packing == Some(Packing::Cut) {
            let text = message!(
                "--packing cut parts conversations between rows, so some answers are trained without their questions"
            );
            add(WarningKind::CutConversations, text);
        }
        let (stride, length) = (layout.stride(), layout.max_length());
        let is_stored = loader.stores().any(|store| store.info().format != StoreFormat::Memory);
        if is_stored && config.stride.is_none() && stride < length {
            let text = message!(
                "windows overlap at the default stride of {stride}, so an epoch trains each token twice; for once, use --layout blocks or packed, or set --stride"
            );
            add(WarningKind::RepeatedTokens, text);
        }
        match coverage {
            None if stride > length => add(
                WarningKind::SkippedPairs,
                message!(
                    "the stride is longer than max_length, so {} of every {stride} next-token pairs are never trained",
                    stride - length
                ),
            ),
            Some(Coverage { skipped_pairs: 1.., untrained_pairs, pairs, .. }) => add(
                WarningKind::SkippedPairs,
                message!(
                    "a stride of {stride} is longer than max_length {length}, so {} of {} next-token pairs are never trained",
                    grouped(untrained_pairs),
                    grouped(pairs)
                ),
            ),
            _ => {}
        }
        warnings.extend(coverage.and_then(|coverage| Self::of_overlong(&layout, &coverage)));
        warnings
    }

    /// Of what a stream left out, which is known only once it has been read.
    pub fn of_stream<T>(loader: &Loader<T>) -> Vec<Self> {
        let overlong = loader.coverage().and_then(|coverage| Self::of_overlong(&loader.layout(), &coverage));
        Self::of_reading(&loader.read_report()).into_iter().chain(overlong).collect()
    }

    fn of_overlong(layout: &Layout, coverage: &Coverage) -> Option<Self> {
        let policy = layout.overlong_policy();
        if let Some(loss) = coverage.loss.filter(|loss| loss.lost_by_drop > 0) {
            let harmed =
                if policy == Overlong::Split { loss.lost_by_truncate } else { loss.lost_loss_tokens };
            let is_note = harmed as f64 <= LARGE_SHARE * loss.loss_tokens as f64;
            let [cost, choices] = Self::overlong_conversations(layout, coverage, &loss);
            let advice = if is_note { "" } else { "; consider a larger --max-length" };
            let message = message!("{cost}; {choices}{advice}").naming("--overlong --max-length");
            return Some(Self { kind: WarningKind::Overlong, is_note, message });
        }
        let [documents, lost, tokens] =
            [coverage.overlong_documents, coverage.lost_tokens, coverage.tokens].map(grouped);
        let text = message!(
            "{documents} documents are longer than a row, and --overlong {policy} loses {lost} of {tokens} tokens ({:.3}%)",
            100.0 * coverage.lost_share()
        );
        (layout.has_segments() && coverage.lost_tokens > 0).then(|| Self::new(WarningKind::Overlong, text))
    }

    /// What the layout's policy costs, and what each policy would.
    #[doc(hidden)]
    pub fn overlong_conversations(layout: &Layout, coverage: &Coverage, loss: &LossCoverage) -> [String; 2] {
        let emptied = match loss.emptied_documents {
            0 => String::new(),
            count if layout.pairs => {
                format!(", and drops {} pairs with a side that has none left", grouped(count))
            }
            count => format!(", and drops {} conversations that have none left", grouped(count)),
        };
        let [documents, lost, tokens, dropped, beyond] = [
            coverage.overlong_documents,
            loss.lost_loss_tokens,
            loss.loss_tokens,
            loss.lost_by_drop,
            loss.lost_by_truncate,
        ]
        .map(grouped);
        let (what, choices) = match layout.pairs {
            true => (
                "pairs are too long for",
                format!("drop costs {dropped}, and truncate, when padded, {beyond}"),
            ),
            false => (
                "conversations are longer than",
                format!(
                    "drop costs {dropped}, truncate costs {beyond}, and split trains those {beyond} without their conversation's start"
                ),
            ),
        };
        [
            format!(
                "{documents} {what} a row, and --overlong {} loses {lost} of {tokens} loss tokens ({:.3}%){emptied}",
                layout.overlong_policy(),
                100.0 * loss.lost_share()
            ),
            choices,
        ]
    }
}
