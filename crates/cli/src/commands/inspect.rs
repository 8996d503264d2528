//! `tokenloom inspect`.

use serde_json::{Value, json};
use tokenloom_base::Result;
use tokenloom_data::{ReadReport, Store, Tokenizer};

use super::show;
use crate::flags::{self, InputFlags, SplitFlags};
use crate::output::{self, grouped, inert, percent};
use crate::{Outcome, notes};

/// Unless a document is asked for, only this much of the first is shown.
const PREVIEW_TOKENS: u64 = 100;
const BAR_COLUMNS: u64 = 40;

#[derive(clap::Args)]
pub struct Args {
    /// Show this document whole, counted from 0 [default: the start of the first]
    #[arg(long, value_name = "N")]
    document: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    split: SplitFlags,
}

/// A store's counts and settings, as JSON and as labelled lines.
pub fn describe(store: &Store) -> Result<(Value, Vec<(&'static str, String)>)> {
    let info = store.info();
    let tokenizer = store.tokenizer().map(|tokenizer| {
        format!(
            "{}, {} ids, engine {}",
            tokenizer.name(),
            grouped(tokenizer.vocab_size()),
            tokenizer.engine()
        )
    });
    let added = match (&info.added_before[..], &info.added_after[..]) {
        ([], []) => String::new(),
        ([], after) => format!(", with {after:?} after each document"),
        (before, after) => format!(", with {before:?} before and {after:?} after each document"),
    };
    let unit = if info.chat.as_ref().is_some_and(|chat| chat.pairs) { "pairs" } else { "documents" };
    let mut lines = vec![
        ("format", format!("{}, {}", info.format, info.dtype)),
        ("shards", grouped(info.shards)),
        ("tokenizer", tokenizer.unwrap_or_else(|| "not recorded".into())),
        (unit, info.documents.map_or_else(|| "not recorded".into(), grouped)),
        ("tokens", format!("{}{added}", grouped(info.tokens))),
    ];
    let mut object = json!(info);
    if let Some((chat, counted)) = info.chat.as_ref().zip(store.loss_token_count()?) {
        let share = percent(counted as f64 / info.tokens.max(1) as f64);
        lines.push(("loss", format!("{}: {} tokens ({share})", chat.loss, grouped(counted))));
        object["loss_tokens"] = counted.into();
    }
    let ReadReport { text_bytes, empty, filtered, skipped, .. } = info.read;
    if text_bytes > 0 {
        let [text_bytes, empty, filtered, skipped] = [text_bytes, empty, filtered, skipped].map(grouped);
        lines.push((
            "read",
            format!(
                "{text_bytes} bytes of text; left out: {empty} empty, {filtered} filtered, {skipped} bad"
            ),
        ));
    }
    Ok((object, lines))
}

pub fn run(args: &Args) -> Outcome {
    let config = flags::require_input(args.input.config()?.overlaid(&args.split)?)?;
    let store = config.store_watched(&notes::watch)?;
    notes::unread(&config, &store);
    let (mut object, mut lines) = describe(&store)?;

    let histogram = store.length_histogram()?;
    let tallest = histogram.iter().map(|bucket| bucket.documents).max().unwrap_or(1);
    for (index, bucket) in histogram.iter().enumerate() {
        let bar = "#".repeat((bucket.documents * BAR_COLUMNS).div_ceil(tallest) as usize);
        let line = format!(
            "{:>9} to {:<9} {:>11} {bar}",
            grouped(bucket.from),
            grouped(bucket.to),
            grouped(bucket.documents)
        );
        lines.push((if index == 0 { "lengths" } else { "" }, line.trim_end().into()));
    }

    let range = match args.document {
        None if store.document_count() == 0 => 0..store.token_count(),
        index => store.document_range(index.unwrap_or(0))?,
    };
    let end = if args.document.is_some() { range.end } else { range.end.min(range.start + PREVIEW_TOKENS) };
    let ids = store.tokens(range.start..end)?;
    let decode = if args.json { Tokenizer::decode_lossy } else { Tokenizer::decode_escaped };
    let text = match store.tokenizer() {
        Some(tokenizer) => Some(decode(tokenizer, &ids)?),
        None => decode(&Tokenizer::gpt2(), &ids).ok(),
    };
    let loss = store.loss_mask(range.start..end)?;
    let shown = match loss.as_ref().zip(store.tokenizer()) {
        Some((loss, tokenizer)) => show::marked(&ids, loss, tokenizer, show::wants_colour())?,
        None => text.as_deref().map_or_else(|| format!("{ids:?}"), inert),
    };
    let guessed = if store.tokenizer().is_none() && text.is_some() { "(as gpt2) " } else { "" };
    let shown = format!("{guessed}{shown}{}", if end < range.end { " …" } else { "" });
    object["histogram"] = json!(histogram);
    object["document"] = json!({"index": args.document.unwrap_or(0), "tokens": range.end - range.start, "ids": ids, "text": text});
    if let Some(loss) = loss {
        object["document"]["loss_mask"] = loss.into_iter().map(u8::from).collect();
    }
    let status = output::summary(args.json, &object, &lines)?;
    if !args.json {
        output::print_painted("document", &shown)?;
    }
    Ok(status)
}
