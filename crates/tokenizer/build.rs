//! Builds the tokenizers' tables at compile time, so that a process can encode as soon as it starts.
//!
//! The vocabularies come from tiktoken-rs, and the character classes from the regex parser that
//! tiktoken-rs splits text with. The tables are made by the library's own code.
#![allow(dead_code)]

use std::{env, error::Error, fs, path::PathBuf};

use regex_syntax::hir::{Class, HirKind};
use tiktoken_rs::CoreBPE;
use token_bytes::TokenBytes;

#[path = "src/tokenizer/split/class.rs"]
mod class;
#[path = "src/tokenizer/bpe/merge.rs"]
mod merge;
#[path = "src/prefetch.rs"]
mod prefetch;
#[path = "src/tokenizer/bpe/spans.rs"]
mod spans;
#[path = "src/tokenizer/bpe/tables.rs"]
mod tables;
#[path = "src/tokenizer/token_bytes.rs"]
mod token_bytes;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    // Cargo runs this again whenever it is compiled again, so no other file needs watching.
    println!("cargo::rerun-if-changed=build.rs");
    write("classes", &classes()?)?;
    write_vocabulary("gpt2", &tiktoken_rs::r50k_base()?, 50_256)?;
    write_vocabulary("p50k", &tiktoken_rs::p50k_base()?, 50_281)?;
    write_vocabulary("cl100k", &tiktoken_rs::cl100k_base()?, 100_256)?;
    write_vocabulary("o200k", &tiktoken_rs::o200k_base()?, 199_998)
}

fn write(name: &str, bytes: &[u8]) -> Outcome<()> {
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join(name), bytes)?)
}

/// The class of each code point, up to the last that has one.
fn classes() -> Outcome<Vec<u8>> {
    let mut table = Vec::new();
    for (pattern, class) in [
        (r"\p{L}", class::LETTER),
        (r"\p{N}", class::NUMBER),
        (r"\s", class::SPACE),
        (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", class::UPPER),
        (r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", class::LOWER),
    ] {
        let HirKind::Class(Class::Unicode(ranges)) = regex_syntax::parse(pattern)?.into_kind() else {
            return Err(format!("{pattern} is not a Unicode class").into());
        };
        for range in ranges.iter() {
            let (first, last) = (range.start() as usize, range.end() as usize);
            table.resize(table.len().max(last + 1), 0);
            table[first..=last].iter_mut().for_each(|entry| *entry |= class);
        }
    }
    Ok(table)
}

/// Writes the tables of the ordinary tokens among the first `count` ids, in little-endian.
fn write_vocabulary(name: &str, source: &CoreBPE, count: u32) -> Outcome<()> {
    let specials = source.special_tokens();
    let mut tokens = Vec::new();
    for id in 0..count {
        let token = source.decode_bytes(&[id])?;
        if !specials.iter().any(|special| special.as_bytes() == token) {
            tokens.push((id, token));
        }
    }
    let spellings = TokenBytes::new(&tokens);
    let ((tables, unmade), spans) = (tables::Tables::of_ranks(&spellings), spans::Spans::new(&spellings));
    if tables.lacks_bytes || !unmade.is_empty() {
        return Err(format!("{name} has tokens that merging does not make").into());
    }
    macro_rules! write_fields {
        ($($from:ident.$field:ident),+) => {$(
            let bytes: Vec<u8> = $from.$field.iter().flat_map(|number| number.to_le_bytes()).collect();
            write(&format!("{name}.{}", stringify!($field)), &bytes)?;
        )+};
    }
    write_fields!(spellings.bytes, spellings.offsets);
    write_fields!(tables.byte_pairs, spans.shapes, spans.hashed);
    let entries = tables.pairs.iter().flat_map(|bucket| bucket.0);
    write(&format!("{name}.pairs"), &entries.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
    write(
        &format!("{name}.byte_ids"),
        &tables.ids[..256].iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>(),
    )
}
