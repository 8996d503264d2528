//! What a user should know besides the result, on stderr: nothing is dropped without a word.

use std::fmt::Display;
use std::io::Write;

use tokenloom_data::{Config, Loader, ReadReport, Result, State, Store};

use crate::output::{grouped, inert, percent};
use crate::progress;

fn tell(label: &str, text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(inert).collect();
    let _ = writeln!(std::io::stderr(), "{label}: {}", lines.join("\n"));
}

/// Tells of a choice that was made for the user.
pub fn note(text: impl Display) {
    tell("note", text);
}

/// Tells of something that the user may not have wanted.
pub fn warn(text: impl Display) {
    tell("warning", text);
}

pub(crate) fn error(text: impl Display) {
    tell("error", text);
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
    let loader = config.loader_watched(&progress::watch)?;
    for store in loader.stores() {
        split(config, store);
        if store.info().format == "memory" {
            reading(store.report());
        }
    }
    resuming(config)?;
    losses(config, &loader);
    Ok(loader)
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
    if layout.has_segments() && coverage.lost_tokens > 0 {
        warn(format_args!(
            "{} documents are longer than a row, and --overlong {} loses {} of {} tokens ({})",
            grouped(coverage.overlong_documents),
            config.overlong.unwrap_or_default(),
            grouped(coverage.lost_tokens),
            grouped(coverage.tokens),
            percent(coverage.lost_share())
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
