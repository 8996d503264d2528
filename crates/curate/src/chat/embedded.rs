//! The JSON inside a conversation: a call's arguments, a tool's result, the tools themselves.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use crate::json::{self, Span};

/// JSON text in a string of JSON text is followed this far, and from there is only text.
pub const MAX_QUOTING: usize = 8;

/// `text` as strict JSON, if it is a list or an object.
pub fn held_json(text: &str) -> Option<Cow<'_, str>> {
    text.trim_ascii_start().starts_with(['{', '[']).then(|| json::strict(text).ok())?
}

/// The JSON in a text: all of it, or what follows the tags in which Hermes and Qwen data has calls and results.
pub fn stretches(text: &str) -> Vec<(Span, Cow<'_, str>)> {
    if let Some(whole) = held_json(text) {
        return vec![(0..text.len(), whole)];
    }
    let mut found: Vec<(Span, _)> = Vec::new();
    for (at, _) in text.match_indices("<tool_") {
        let tag = ["<tool_call>", "<tool_response>"].into_iter().find(|tag| text[at..].starts_with(tag));
        if let Some(tag) = tag.filter(|_| found.last().is_none_or(|(last, _)| last.end <= at))
            && let Some((IgnoredAny, range)) = json::value_at(text, at + tag.len())
            && let Some(inner) = held_json(&text[range.clone()])
        {
            found.push((range, inner));
        }
    }
    found
}

/// `text` with those [`unescaped`].
pub fn readable(text: &str) -> Cow<'_, str> {
    let edits = stretches(text).into_iter().map(|(range, inner)| (range, unescaped(&inner)));
    json::spliced(text, edits.collect()).map_or(text.into(), Cow::Owned)
}

/// Each key, string and number of valid JSON.
pub fn scalars(source: &str) -> impl Iterator<Item = Span> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + source[at..].find(|first: char| matches!(first, '"' | '-' | '0'..='9'))?;
        let (IgnoredAny, range) = json::value_at(source, start)?;
        at = range.end;
        Some(range)
    })
}

/// JSON without its layout and its escapes, which is the same for a value and for the JSON text of it.
pub fn unescaped(source: &str) -> String {
    let mut out = String::with_capacity(source.len());
    unescape(source, 0, &mut out);
    if ["[]", "{}", "\"\""].contains(&&*out) { String::new() } else { out }
}

fn unescape(source: &str, quoting: usize, out: &mut String) {
    let mut done = 0;
    for range in scalars(source) {
        out.extend(source[done..range.start].split_ascii_whitespace());
        done = range.end;
        match json::string(&source[range.clone()]) {
            Some(text) => match held_json(&text).filter(|_| quoting < MAX_QUOTING) {
                Some(inner) => unescape(&inner, quoting + 1, out),
                None => out.extend(["\"", &text, "\""]),
            },
            None => out.push_str(&source[range]),
        }
    }
    out.extend(source[done..].split_ascii_whitespace());
}
