//! Step 1: the two simplest tokenizers, and why neither is used.
//!
//! Words make short sequences, but any word that the vocabulary has not seen is lost. Characters
//! lose little, but make sequences several times as long.

mod common;

use std::collections::{BTreeSet, HashMap};

const SEPARATOR: &str = "<|endoftext|>";
const UNKNOWN: &str = "<|unk|>";

/// The pieces of a text in sorted order, then the two special tokens. An id is a place in that list.
struct Vocabulary<'a> {
    pieces: Vec<&'a str>,
    ids: HashMap<&'a str, usize>,
}

impl<'a> Vocabulary<'a> {
    fn new(seen: &[&'a str]) -> Self {
        let distinct: BTreeSet<&str> = seen.iter().copied().collect();
        let pieces: Vec<&str> = distinct.into_iter().chain([SEPARATOR, UNKNOWN]).collect();
        Self { ids: pieces.iter().copied().zip(0..).collect(), pieces }
    }

    fn encode(&self, pieces: &[&str]) -> Vec<usize> {
        pieces.iter().map(|piece| *self.ids.get(piece).unwrap_or(&self.ids[UNKNOWN])).collect()
    }

    fn decode(&self, ids: &[usize]) -> Vec<&str> {
        ids.iter().map(|&id| self.pieces[id]).collect()
    }
}

/// Runs of letters and digits, and each other mark alone. White space is dropped.
fn words(text: &str) -> Vec<&str> {
    let parts = text.split_inclusive(|letter: char| !letter.is_alphanumeric()).flat_map(|part| {
        let (word, mark) =
            part.split_at(part.trim_end_matches(|letter: char| !letter.is_alphanumeric()).len());
        [word, mark.trim()]
    });
    parts.filter(|part| !part.is_empty()).collect()
}

fn characters(text: &str) -> Vec<&str> {
    text.split_inclusive(|_| true).collect()
}

fn show(name: &str, text: &str, split: fn(&str) -> Vec<&str>, glue: &str) {
    let pieces = split(text);
    let vocabulary = Vocabulary::new(&pieces);
    println!("{name}: {} tokens, a vocabulary of {}", pieces.len(), vocabulary.pieces.len());
    let start = &pieces[..pieces.len().min(8)];
    println!("  start    {start:?}");
    println!("  ids      {:?}", vocabulary.encode(start));

    // Two unrelated texts, with the separator between them.
    let ids = vocabulary.encode(&[split("it was the"), vec![SEPARATOR], split("a smørrebrød")].concat());
    println!("  new text {ids:?}");
    println!("  decoded  {}\n", vocabulary.decode(&ids).join(glue));
}

fn main() -> tokenloom::Result<()> {
    let text = common::text()?;
    show("words", &text, words, " ");
    show("characters", &text, characters, "");
    Ok(())
}
