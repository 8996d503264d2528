//! The large parts of a `tokenizer.json`, read without copying their text.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::tokenizer::TokenId;

#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Two tokens, which older files write as one string with a blank between.
pub struct Merge<'a>(pub Text<'a>, pub Text<'a>);

/// In the file's order, which is quicker to read and to go through than a hash map.
#[derive(Default)]
pub struct Vocab<'a> {
    pub tokens: Vec<(Text<'a>, TokenId)>,
    /// Unigram lists its tokens with these, and their places are their ids.
    pub scores: Vec<f64>,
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

impl<'de: 'a, 'a> Deserialize<'de> for Vocab<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(VocabVisitor)
    }
}

struct VocabVisitor;

impl<'de> Visitor<'de> for VocabVisitor {
    type Value = Vocab<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("tokens with their ids or scores")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let tokens = std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>()?;
        Ok(Vocab { tokens, scores: Vec::new() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut vocab = Vocab::default();
        while let Some((text, score)) = entries.next_element()? {
            vocab.tokens.push((text, vocab.scores.len() as TokenId));
            vocab.scores.push(score);
        }
        Ok(vocab)
    }
}
