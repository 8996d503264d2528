//! The vocabulary and the merges of a `tokenizer.json` of characters. They are read apart, so that two threads can.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::tokenizer::TokenId;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Two tokens, which older files write as one string with a blank between.
struct Merge<'a>(Text<'a>, Text<'a>);

/// Tokens end to end, and where each ends.
#[derive(Default)]
struct Texts {
    all: String,
    ends: Vec<u32>,
}

/// Each merge's left token and then its right one.
#[derive(Default)]
pub struct Merges(Texts);

/// In the file's order.
#[derive(Default)]
pub struct Vocab {
    tokens: Texts,
    ids: Vec<TokenId>,
    /// Unigram lists its tokens with these, and their places are their ids.
    pub scores: Vec<f64>,
}

/// Where the first value under `key` starts, of those that start with one of `openings`.
pub fn value_start(json: &str, key: &str, openings: &[char]) -> Option<usize> {
    let (key, white_space) = (format!("\"{key}\""), [' ', '\n', '\r', '\t']);
    memchr::memmem::find_iter(json.as_bytes(), &key).find_map(|at| {
        let rest = json[at + key.len()..].trim_start_matches(white_space);
        let value = rest.strip_prefix(':')?.trim_start_matches(white_space);
        value.starts_with(openings).then_some(json.len() - value.len())
    })
}

/// The first list or object under `key`, and where it is.
pub fn value_at<'a, T: Deserialize<'a>>(json: &'a str, key: &str) -> Option<(T, Range<usize>)> {
    let start = value_start(json, key, &['[', '{'])?;
    let mut values = serde_json::Deserializer::from_str(&json[start..]).into_iter();
    Some((values.next()?.ok()?, start..start + values.byte_offset()))
}

/// Reads `json` with null in place of these values.
pub fn without<T: DeserializeOwned>(json: &str, values: impl IntoIterator<Item = Range<usize>>) -> Option<T> {
    let (mut values, mut rest, mut done) = (Vec::from_iter(values), String::new(), 0);
    values.sort_by_key(|value| value.start);
    for value in values {
        rest.extend([json.get(done..value.start)?, "null"]);
        done = value.end;
    }
    serde_json::from_str(&(rest + &json[done..])).ok()
}

impl Texts {
    fn push(&mut self, Text(token): Text) {
        self.all.push_str(&token);
        self.ends.push(self.all.len() as u32);
    }

    /// The tokens from `first` to `last`, joined.
    #[inline]
    fn get(&self, first: usize, last: usize) -> &str {
        &self.all
            [first.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[last] as usize]
    }
}

impl Vocab {
    pub fn pieces(&self) -> impl Iterator<Item = (&str, TokenId)> {
        self.ids.iter().enumerate().map(|(place, &id)| (self.tokens.get(place, place), id))
    }
}

impl Merges {
    pub fn count(&self) -> usize {
        self.0.ends.len() / 2
    }

    /// The left, the right and the merged token.
    #[inline]
    pub fn get(&self, rank: usize) -> [&str; 3] {
        let (left, right) = (2 * rank, 2 * rank + 1);
        [self.0.get(left, left), self.0.get(right, right), self.0.get(left, right)]
    }
}

impl<'de> Deserialize<'de> for Merges {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Merges {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("merges")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut merges: A) -> Result<Self, A::Error> {
        while let Some(Merge(left, right)) = merges.next_element()? {
            self.0.push(left);
            self.0.push(right);
        }
        Ok(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Merge<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("two tokens")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        let (left, right) = text.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge(Text(left.into()), Text(right.into())))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let Merge(left, right) = MergeVisitor.visit_borrowed_str(text)?;
        Ok(Merge(Text(left.0.into_owned().into()), Text(right.0.into_owned().into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair))
            .map(|(left, right)| Merge(left, right))
    }
}

impl<'de> Deserialize<'de> for Vocab {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Vocab {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("tokens with their ids or scores")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((token, id)) = entries.next_entry()? {
            self.tokens.push(token);
            self.ids.push(id);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((token, score)) = entries.next_element()? {
            self.tokens.push(token);
            self.ids.push(self.scores.len() as TokenId);
            self.scores.push(score);
        }
        Ok(self)
    }
}
