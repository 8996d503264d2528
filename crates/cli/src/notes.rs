//! What a user should know besides the result, on stderr: nothing is dropped without a word.

use std::fmt::Display;
use std::io::Write;
use std::sync::Once;

use tokenloom_base::Result;
use tokenloom_data::{
    Config, Corpus, Followed, Loader, ReadReport, Split, Store, StoreFormat, TokenizeOptions, Tokenizer,
    Warning,
};

use crate::output::{grouped, inert};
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
pub(crate) fn warn(text: impl Display) {
    tell("warning", text);
}

pub(crate) fn error(text: impl Display) {
    tell("error", text);
}

fn show(warnings: impl IntoIterator<Item = Warning>) {
    warnings.into_iter().for_each(|warning| if warning.is_note { note(warning) } else { warn(warning) });
}

/// Gives `options` a progress bar, after telling what is amiss with them.
pub(crate) fn watch(corpus: &Corpus, options: TokenizeOptions) -> TokenizeOptions {
    tokenizing(&options);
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
    if config.stream == Some(true) {
        loader.tokenizer().into_iter().for_each(encoding);
        show(config.chat()?.iter().flat_map(Warning::of_chat));
    }
    resuming(config, &loader)?;
    show(Warning::of_loader(config, &loader));
    Ok(loader)
}

/// Tells what a stream left out, which is known only once it has been read.
pub fn streamed<T>(config: &Config, loader: &Loader<T>) {
    if config.stream == Some(true) {
        show(Warning::of_stream(loader));
    }
}

fn resuming(config: &Config, loader: &Loader) -> Result<()> {
    let Followed { state, changes, .. } = config.follow(loader)?;
    let step = state.steps().unwrap_or(0);
    changes.into_iter().for_each(|change| note(format_args!("from step {step}, {change}")));
    let end_epoch = config.epochs.or(config.steps.is_none().then_some(1));
    if let Some(epoch) = config.resume.as_ref().map(|_| state.epoch())
        && end_epoch.is_some_and(|end| epoch >= end)
    {
        note(format_args!(
            "the state has finished {epoch} epoch(s), so no batch is left; pass --epochs {} or --steps",
            epoch.saturating_add(1)
        ));
    }
    Ok(())
}

/// Tells of a slow tokenizer, once however many sources it encodes.
pub(crate) fn encoding(tokenizer: &Tokenizer) {
    static TOLD: Once = Once::new();
    TOLD.call_once(|| show(Warning::of_tokenizer(tokenizer)));
}

/// Tells of a slow tokenizer, and of a chat format that the user may not have meant.
pub(crate) fn tokenizing(options: &TokenizeOptions) {
    encoding(options.tokenizer());
    show(options.chat().into_iter().flat_map(Warning::of_chat));
}

/// Tells of the settings for reading text that were given with `store`, if it was not read from text.
pub(crate) fn unread(config: &Config, store: &Store) {
    show(Warning::of_store(config, store));
}

pub(crate) fn split(config: &Config, store: &Store) {
    if let Some(side) =
        config.split.map(|side| if config.validate.is_some() { Split::Validation } else { side })
    {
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
    show(Warning::of_reading(report));
}
