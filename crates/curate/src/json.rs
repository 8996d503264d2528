//! Finds values in the text of a JSON record, so that one can be replaced and the rest kept as written.
//! Parsing and printing would round long numbers.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
pub use tokenloom_corpus::push;
use tokenloom_corpus::{mended_json, parse_record, position};

/// Where a value lies.
pub type Span = Range<usize>;

/// `text` as any parser takes it, or why reading would not take it.
pub fn strict(text: &str) -> Result<Cow<'_, str>, String> {
    match serde_json::from_str::<Value>(text) {
        Ok(_) => Ok(text.into()),
        Err(_) => parse_record(text).map(|_| mended_json(text).into()),
    }
}

/// What a value says, if it is a string.
pub fn string(value: &str) -> Option<String> {
    value.starts_with('"').then(|| serde_json::from_str(value).ok())?
}

/// `text` as a string of JSON.
pub fn quoted(text: String) -> String {
    Value::String(text).to_string()
}

/// The value that starts at or after `at`, and where it lies.
pub fn value_at<T: DeserializeOwned>(json: &str, at: usize) -> Option<(T, Span)> {
    let rest = json.get(at..)?.trim_ascii_start();
    let (start, mut values) = (json.len() - rest.len(), serde_json::Deserializer::from_str(rest).into_iter());
    let value = values.next()?.ok()?;
    Some((value, start..start + values.byte_offset()))
}

/// The punctuation mark that comes next, and the offset after it.
fn mark_at(json: &str, at: usize) -> Option<(u8, usize)> {
    let rest = json[at..].trim_ascii_start();
    Some((*rest.as_bytes().first()?, json.len() - rest.len() + 1))
}

/// The members of the object or array at `at`. An array's are named by their indices.
pub fn members(json: &str, at: usize) -> Option<Vec<(String, Span)>> {
    let (opening, mut at) = mark_at(json, at).filter(|(mark, _)| b"{[".contains(mark))?;
    let mut found = Vec::new();
    while !b"}]".contains(&mark_at(json, at)?.0) {
        let mut name = found.len().to_string();
        if opening == b'{' {
            let (key, place) = value_at(json, at)?;
            (name, at) = (key, mark_at(json, place.end)?.1);
        }
        let (IgnoredAny, place) = value_at(json, at)?;
        at = mark_at(json, place.end).map(|(mark, after)| if mark == b',' { after } else { place.end })?;
        found.push((name, place));
    }
    Some(found)
}

/// Where the value at `path` lies, by the rules of `--field`.
pub fn find(json: &str, mut path: &str) -> Option<Span> {
    let mut at = 0;
    loop {
        let members = members(json, at)?;
        // Of two keys that are spelt alike the last counts, as it does for every parser.
        let child = |name| {
            let index = position(members.iter().rev().map(|member| member.0.as_str()), name)?;
            Some(members[members.len() - 1 - index].1.clone())
        };
        if let Some(found) = child(path) {
            return Some(found);
        }
        let (step, deeper) = path.split_once('.')?;
        (at, path) = (child(step)?.start, deeper);
    }
}

/// `source` with each range replaced, if that changes it. No two ranges overlap.
pub fn spliced(source: &str, mut edits: Vec<(Span, String)>) -> Option<String> {
    edits.retain(|(range, edited)| source[range.clone()] != *edited);
    edits.sort_by_key(|(range, _)| range.start);
    let (mut out, mut done) = (String::new(), 0);
    for (range, edited) in &edits {
        out.extend([&source[done..range.start], edited]);
        done = range.end;
    }
    (!edits.is_empty()).then(|| out + &source[done..])
}
