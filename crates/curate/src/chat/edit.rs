//! Writes a stage's changes into a record. JSON is changed one value at a time, so at every depth it stays valid.
//!
//! Each function returns the new form of what it was given, or nothing if that is as it was.

use foldhash::HashMap;

use super::embedded::{MAX_QUOTING, held_json, scalars, stretches};
use super::place::{Holds, Place};
use super::shapes::turns;
use crate::json::{self, Span, spliced};

/// A longer key is no label of its value.
const MAX_LABEL_BYTES: usize = 64;

/// What a stage makes of one text, if it changes it.
pub type Change<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

pub fn places(source: &str, found: &[Place], change: Change) -> Option<String> {
    let mut edits = Vec::new();
    for Place { range, holds, .. } in found {
        let string = |range: &Span| json::string(&source[range.clone()]).unwrap_or_default();
        let edited = match holds {
            Holds::Text(_) | Holds::Input => text(&string(range), 0, change).map(json::quoted),
            Holds::Transcript => transcript(&string(range), change).map(json::quoted),
            Holds::Quoted(inner, found) => places(inner, found, change).map(json::quoted),
            Holds::Data(_) => data(&source[range.clone()], 0, change),
            Holds::Parts(_, ranges) => {
                let before: Vec<_> = ranges.iter().map(string).collect();
                for ((range, after), before) in ranges.iter().zip(parts(&before, change)).zip(&before) {
                    edits.extend((after != *before).then(|| (range.clone(), json::quoted(after))));
                }
                None
            }
        };
        edits.extend(edited.map(|edited| (range.clone(), edited)));
    }
    spliced(source, edits)
}

fn text(whole: &str, quoting: usize, change: Change) -> Option<String> {
    let (mut edits, mut done) = (Vec::new(), 0);
    for (range, inner) in stretches(whole).into_iter().filter(|_| quoting < MAX_QUOTING) {
        edits.extend(change(&whole[done..range.start]).map(|edited| (done..range.start, edited)));
        done = range.end;
        edits.extend(data(&inner, quoting + 1, change).map(|edited| (range, edited)));
    }
    edits.extend(change(&whole[done..]).map(|edited| (done..whole.len(), edited)));
    spliced(whole, edits)
}

fn transcript(whole: &str, change: Change) -> Option<String> {
    let turn = |(_, range): (_, Span)| text(&whole[range.clone()], 0, change).map(|edited| (range, edited));
    spliced(whole, turns(whole).into_iter().filter_map(turn).collect())
}

/// Some templates print parts apart, and others join them, so both forms are changed. What is changed across several
/// goes to the first of those.
fn parts(before: &[String], change: Change) -> Vec<String> {
    let mut parts: Vec<_> =
        before.iter().map(|part| text(part, 0, change).unwrap_or_else(|| part.clone())).collect();
    let Some(joined) = (parts.len() > 1).then(|| text(&parts.concat(), 0, change)).flatten() else {
        return parts;
    };
    let (mut rest, mut first, mut last) = (&joined[..], 0, parts.len() - 1);
    while first < last
        && let Some(after) = rest.strip_prefix(&parts[first])
    {
        (rest, first) = (after, first + 1);
    }
    while first < last
        && let Some(before) = rest.strip_suffix(&parts[last])
    {
        (rest, last) = (before, last - 1);
    }
    parts[first..=last].fill(String::new());
    parts[first] = rest.into();
    parts
}

/// A number that is changed becomes a string. Keys that would become the same are numbered, so that no value is lost.
fn data(source: &str, quoting: usize, change: Change) -> Option<String> {
    let (mut edits, mut label) = (Vec::new(), String::new());
    let mut renamed: HashMap<String, HashMap<String, usize>> = HashMap::default();
    for range in scalars(source) {
        let written = &source[range.clone()];
        let before = json::string(written).unwrap_or_else(|| written.into());
        let edited = if source[range.end..].trim_ascii_start().starts_with(':') {
            let key = change(&before).filter(|key| *key != before).map(|key| {
                let alike = renamed.entry(key.clone()).or_default();
                let next = alike.len() + 1;
                match *alike.entry(before.clone()).or_insert(next) {
                    1 => key,
                    number => format!("{key} {number}"),
                }
            });
            label = key.clone().unwrap_or(before);
            key
        } else {
            value(&label, &before, quoting, change)
        };
        edits.extend(edited.map(|edited| (range, json::quoted(edited))));
    }
    spliced(source, edits)
}

/// A value is read behind its key, since some secrets are known only by a label such as `api_key`.
fn value(label: &str, value: &str, quoting: usize, change: Change) -> Option<String> {
    if label.is_empty() || label.len() > MAX_LABEL_BYTES || held_json(value).is_some() {
        return text(value, quoting, change);
    }
    let label = format!("{label}: ");
    let edited = text(&format!("{label}{value}"), quoting, change)?;
    edited.strip_prefix(&label).map(Into::into).or_else(|| text(value, quoting, change))
}
