//! Builds the tokenizer's tables at compile time, so that a process can encode as soon as it starts.
//!
//! The vocabulary comes from tiktoken-rs, and the character classes from the regex parser that
//! tiktoken-rs splits text with.

use std::{collections::HashMap, env, error::Error, fs, path::PathBuf};

use regex_syntax::hir::{Class, HirKind};

#[path = "src/tokenizer/bpe/layout.rs"]
mod layout;

const GPT2_ORDINARY_TOKENS: u32 = 50_256;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    println!("cargo::rerun-if-changed=src/tokenizer/bpe/layout.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("classes"), classes()?)?;

    let gpt2 = tiktoken_rs::r50k_base()?;
    let tokens =
        (0..GPT2_ORDINARY_TOKENS).map(|id| gpt2.decode_bytes(&[id])).collect::<Result<Vec<_>, _>>()?;
    for (name, bytes) in tables(&tokens) {
        fs::write(out.join(format!("gpt2.{name}")), bytes)?;
    }
    Ok(())
}

/// The class of each code point, up to the last that has one.
fn classes() -> Outcome<Vec<u8>> {
    let mut table = Vec::new();
    for (pattern, class) in [(r"\p{L}", layout::LETTER), (r"\p{N}", layout::NUMBER), (r"\s", layout::SPACE)] {
        let HirKind::Class(Class::Unicode(ranges)) = regex_syntax::parse(pattern)?.into_kind() else {
            return Err(format!("{pattern} is not a Unicode class").into());
        };
        for range in ranges.iter() {
            let (first, last) = (range.start() as usize, range.end() as usize);
            table.resize(table.len().max(last + 1), layout::OTHER);
            table[first..=last].fill(class);
        }
    }
    Ok(table)
}

/// The fields of `Tables`, as little-endian bytes.
fn tables(tokens: &[Vec<u8>]) -> [(&'static str, Vec<u8>); 6] {
    let ids: HashMap<&[u8], u32> = tokens.iter().map(Vec::as_slice).zip(0..).collect();
    let mut byte_pairs = vec![layout::NO_MERGE; 1 << 16];
    let mut joinable = vec![0_u8; 1 << 16];
    let mut pairs = vec![layout::VACANT; (tokens.len() * 2).next_power_of_two()];
    let mut offsets = vec![0_u32];
    for (token, id) in tokens.iter().zip(0..) {
        offsets.push(offsets[id as usize] + token.len() as u32);
        for pair in token.windows(2) {
            joinable[layout::byte_pair(pair[0], pair[1])] = 1;
        }
        if let [first, second] = token[..] {
            byte_pairs[layout::byte_pair(first, second)] = id;
        }
        if token.len() > 1 {
            let (left, right) = token.split_at(last_merge(token, &ids));
            let key = layout::pair_key(ids[left], ids[right]);
            let mut slot = layout::home_slot(key, pairs.len());
            while pairs[slot] != layout::VACANT {
                slot = (slot + 1) % pairs.len();
            }
            pairs[slot] = key << layout::ID_BITS | u64::from(id);
        }
    }
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let byte_ids: Vec<u32> = (0..=255_u8).map(|byte| ids[&[byte][..]]).collect();
    [
        ("bytes", tokens.concat()),
        ("offsets", words(&offsets)),
        ("byte_ids", words(&byte_ids)),
        ("byte_pairs", words(&byte_pairs)),
        ("pairs", pairs.iter().flat_map(|entry| entry.to_le_bytes()).collect()),
        ("joinable", joinable),
    ]
}

/// Where `token` divides into the two tokens that merging makes it from.
///
/// Merges inside a token do not depend on what stands around it, so every occurrence is made from
/// the same two, and no other pair needs to be in the table.
fn last_merge(token: &[u8], ids: &HashMap<&[u8], u32>) -> usize {
    let mut cuts: Vec<usize> = (0..=token.len()).collect();
    while cuts.len() > 3 {
        let ranked =
            (1..cuts.len() - 1).filter_map(|at| Some((ids.get(&token[cuts[at - 1]..cuts[at + 1]])?, at)));
        let (_, at) = ranked.min().expect("the encoder relies on every token being reachable by merging");
        cuts.remove(at);
    }
    cuts[1]
}
