//! What a user should know besides the result, on stderr: nothing is dropped without a word.

use std::fmt::Display;
use std::io::Write;

use tokenloom_base::Result;
use tokenloom_data::{
    Config, Corpus, Coverage, Layout, Loader, LossCoverage, Overlong, Packing, ReadReport, State, Store,
    StoreFormat, TokenizeOptions,
};

use crate::output::{grouped, inert, percent};
use crate::progress;

/// Losing more than this share of the loss tokens changes what a model learns.
const LARGE_SHARE: f64 = 0.05;

fn tell(label: &str, text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(inert).collect();
    let _ = writeln!(std::io::stderr(), "{label}: {}", lines.join("\n"));
}

/// Tells of a choice that was made for the user.
pub fn note(text: impl Display) {
    tell("note", text);
}

/// Tells of something that the user may not have wanted.
pub(crate) fn warn(text: impl Display) {
    tell("warning", text);
}

pub(crate) fn error(text: impl Display) {
    tell("error", text);
}

/// Gives `options` a progress bar, after telling what is amiss with them.
pub(crate) fn watch(corpus: &Corpus, options: TokenizeOptions) -> TokenizeOptions {
    chat(&options);
    progress::watch(corpus, options)
}

/// Builds the job's loader behind a progress bar, and tells what it leaves out.
pub fn load(config: &Config) -> Result<Loader> {
    let is_set = |name: &str, value: Option<u64>| {
        std::env::var(name).is_ok_and(|text| text.trim().parse().ok() == value && value.is_some())
    };
    if is_set("RANK", config.rank) || is_set("WORLD_SIZE", config.world_size) {
        note(format_args!(
            "this is rank {} of {}, with RANK or WORLD_SIZE from the environment",
            config.rank.unwrap_or(0),
            config.world_size.unwrap_or(1)
        ));
    }
    let loader = config.loader_watched(&watch)?;
    for store in loader.stores() {
        split(config, store);
        if store.info().format == StoreFormat::Memory {
            reading(store.read_report());
        }
    }
    if loader.stores().all(|store| store.info().format != StoreFormat::Memory) {
        loader.stores().take(1).for_each(|store| unread(config, store));
    }
    if config.stream == Some(true) && config.chat == Some(true) {
        chat(&config.tokenize_options()?);
    }
    resuming(config)?;
    losses(config, &loader);
    Ok(loader)
}

/// Tells what a stream left out, which is known only once it has been read.
pub fn streamed<T>(config: &Config, loader: &Loader<T>) {
    if config.stream == Some(true) {
        reading(&loader.read_report());
        loader.coverage().inspect(|coverage| overlong(&loader.layout(), coverage));
    }
}

fn resuming(config: &Config) -> Result<()> {
    let end_epoch = config.epochs.or(config.steps.is_none().then_some(1));
    if let Some(epoch) = config.resume.as_ref().map(State::load).transpose()?.map(|state| state.epoch())
        && end_epoch.is_some_and(|end| epoch >= end)
    {
        note(format_args!(
            "the state has finished {epoch} epoch(s), so no batch is left; pass --epochs {} or --steps",
            epoch.saturating_add(1)
        ));
    }
    Ok(())
}

fn losses(config: &Config, loader: &Loader) {
    let (layout, dropped_rows) = (loader.layout(), loader.tail_report().dropped_rows);
    if dropped_rows > 0 {
        note(format_args!("rows left out of each epoch's last step: {}", grouped(dropped_rows)));
    }
    if config.special_loss == Some(false) && loader.stores().any(|store| store.info().added_after.is_empty())
    {
        warn(
            "the data does not record an EOS after every document, so --no-special-loss leaves nothing out of it",
        );
    }
    let has_chat = config.chat == Some(true) || loader.stores().any(|store| store.chat().is_some());
    if has_chat && !layout.has_segments() {
        warn(format_args!(
            "the {} layout cuts conversations, and lets each see those before it",
            layout.kind()
        ));
    } else if has_chat && config.packing == Some(Packing::Cut) {
        warn(
            "--packing cut parts conversations between rows, so some answers are trained without their questions",
        );
    }
    let Some(coverage) = loader.coverage() else {
        if let skipped @ 1.. = layout.stride().saturating_sub(layout.max_length()) {
            warn(format_args!(
                "the stride is longer than max_length, so {skipped} of every {} next-token pairs are never trained",
                layout.stride()
            ));
        }
        return;
    };
    if coverage.skipped_pairs > 0 {
        warn(format_args!(
            "a stride of {} is longer than max_length {}, so {} of {} next-token pairs are never trained",
            layout.stride(),
            layout.max_length(),
            grouped(coverage.untrained_pairs),
            grouped(coverage.pairs)
        ));
    }
    overlong(&layout, &coverage);
}

/// Tells what documents that are longer than a row cost.
fn overlong(layout: &Layout, coverage: &Coverage) {
    if let Some(loss) = coverage.loss.filter(|loss| loss.lost_by_drop > 0) {
        let harmed = if layout.overlong_policy() == Overlong::Split {
            loss.lost_by_truncate
        } else {
            loss.lost_loss_tokens
        };
        let text = format!("{}; {}", overlong_cost(layout, coverage, &loss), overlong_choices(&loss));
        match harmed as f64 > LARGE_SHARE * loss.loss_tokens as f64 {
            true => warn(format_args!("{text}; consider a larger --max-length")),
            false => note(text),
        }
    } else if layout.has_segments() && coverage.lost_tokens > 0 {
        warn(format_args!(
            "{} documents are longer than a row, and --overlong {} loses {} of {} tokens ({})",
            grouped(coverage.overlong_documents),
            layout.overlong_policy(),
            grouped(coverage.lost_tokens),
            grouped(coverage.tokens),
            percent(coverage.lost_share())
        ));
    }
}

pub(crate) fn overlong_cost(layout: &Layout, coverage: &Coverage, loss: &LossCoverage) -> String {
    let emptied = match loss.emptied_documents {
        0 => String::new(),
        count => format!(", and drops {} conversations that have none left", grouped(count)),
    };
    format!(
        "{} conversations are longer than a row, and --overlong {} loses {} of {} loss tokens ({}){emptied}",
        grouped(coverage.overlong_documents),
        layout.overlong_policy(),
        grouped(loss.lost_loss_tokens),
        grouped(loss.loss_tokens),
        percent(loss.lost_share())
    )
}

pub(crate) fn overlong_choices(loss: &LossCoverage) -> String {
    let [dropped, beyond] = [loss.lost_by_drop, loss.lost_by_truncate].map(grouped);
    format!(
        "drop costs {dropped}, truncate costs {beyond}, and split trains those {beyond} without their conversation's start"
    )
}

/// Tells of a chat format that the user may not have meant.
pub(crate) fn chat(options: &TokenizeOptions) {
    options.chat().iter().flat_map(|chat| chat.warnings()).for_each(warn);
}

/// Tells of the settings for reading text that were given with `store`, if it was not read from text.
pub(crate) fn unread(config: &Config, store: &Store) {
    let format = store.info().format;
    let given = [
        ("--field", config.field.is_some()),
        ("--documents", config.documents.is_some()),
        ("--encoding", config.encoding.is_some()),
        ("--special", config.special.is_some() && format != StoreFormat::Tokenloom),
    ];
    for (flag, _) in given.into_iter().filter(|&(_, given)| given && format != StoreFormat::Memory) {
        warn(format_args!(
            "{flag} is for reading text, and does nothing to an input that is tokenized already"
        ));
    }
}

pub(crate) fn split(config: &Config, store: &Store) {
    if let Some(side) = config.split {
        note(format_args!(
            "the {side} split has {}{} tokens",
            store
                .info()
                .documents
                .map(|count| format!("{} documents and ", grouped(count)))
                .unwrap_or_default(),
            grouped(store.token_count())
        ));
    }
}

pub(crate) fn reading(report: &ReadReport) {
    if report.empty + report.filtered > 0 {
        let [documents, empty, filtered] = [report.documents, report.empty, report.filtered].map(grouped);
        note(format_args!("documents: {documents} kept, {empty} empty, {filtered} filtered out"));
    }
    if report.skipped > 0 {
        let first: String = report.first_skipped.iter().map(|reason| format!("\n  {reason}")).collect();
        warn(format_args!("bad records skipped: {}, starting with{first}", grouped(report.skipped)));
    }
}
