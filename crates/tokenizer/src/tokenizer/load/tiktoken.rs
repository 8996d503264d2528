//! tiktoken's vocabularies: the four that are built in, and files of ranks.

use std::borrow::Cow::Borrowed;
use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokenloom_base::{Result, ensure, error};

use crate::tokenizer::added::AddedToken;
use crate::tokenizer::bpe::{ByteLevel, MAX_RANKS, Tables};
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::split::Words;
use crate::tokenizer::token_bytes::TokenBytes;
use crate::tokenizer::{Pattern, built};

pub const NAMES: [&str; 4] = ["gpt2", "p50k", "cl100k", "o200k"];

/// The built-in vocabulary that `name` stands for.
pub fn canonical(name: &str) -> Option<&'static str> {
    let short = name.strip_suffix("_base").unwrap_or(name);
    NAMES.into_iter().find(|known| *known == if short == "r50k" { "gpt2" } else { short })
}

pub fn built_in(name: &str) -> Result<Model> {
    macro_rules! vocabulary {
        ($name:literal, $pattern:ident, $($spelling:literal = $id:literal),+) => {{
            let tables = Tables {
                ids: Borrowed(built!($name, ".byte_ids")),
                first_merged_id: Some(0),
                byte_pairs: Borrowed(built!($name, ".byte_pairs")),
                pairs: Borrowed(built!($name, ".pairs")),
                shapes: Borrowed(built!($name, ".shapes")),
                spans: Borrowed(built!($name, ".spans")),
                whole_words: Default::default(),
                lacks_bytes: false,
            };
            let spellings = TokenBytes { bytes: Borrowed(built!($name, ".bytes")), offsets: Borrowed(built!($name, ".offsets")) };
            let added = [$(AddedToken::special($spelling, $id)),+].into_iter().collect();
            Model::new(core(tables, Words::Known(Pattern::$pattern)), spellings, added)
        }};
    }
    let mut model = match name {
        "gpt2" => vocabulary!("gpt2", Gpt2, "<|endoftext|>" = 50_256),
        "p50k" => vocabulary!("p50k", Gpt2, "<|endoftext|>" = 50_256),
        "cl100k" => vocabulary!(
            "cl100k",
            Cl100k,
            "<|endoftext|>" = 100_257,
            "<|fim_prefix|>" = 100_258,
            "<|fim_middle|>" = 100_259,
            "<|fim_suffix|>" = 100_260,
            "<|endofprompt|>" = 100_276
        ),
        "o200k" => vocabulary!("o200k", O200k, "<|endoftext|>" = 199_999, "<|endofprompt|>" = 200_018),
        _ => {
            return Err(error!(Input, "this release has no built-in vocabulary `{name}`; upgrade tokenloom"));
        }
    };
    // GPT-2's one special token has every role but padding.
    if name == "gpt2" {
        (model.roles.bos, model.roles.unknown) = (Some(50_256), Some(50_256));
    }
    Ok(model)
}

/// Whether the first line is a token in base64 and a number.
pub fn is_ranks(bytes: &[u8]) -> bool {
    lines(bytes.trim_ascii_start()).next().and_then(parse_line).is_some()
}

/// A file with no line feed may end its lines with carriage returns.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let end = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    bytes.split(move |&byte| byte == end)
}

pub fn load(bytes: &[u8], pattern: Option<&str>) -> Result<Model> {
    let pattern = pattern.ok_or_else(|| {
        error!(
            Settings,
            "a file of ranks does not say how text is split; pass --pattern with a regex or one of {}",
            Pattern::NAMES.join(", ")
        )
    })?;
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(lines(bytes)).filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let (rank, token) = parse_line(line)
            .ok_or_else(|| error!(Input, "line {number}: expected a token in base64 and its rank"))?;
        ensure!(
            (rank as usize) < MAX_RANKS,
            Limit,
            "line {number}: rank {rank} is past the limit of {MAX_RANKS}"
        );
        tokens.push((rank, token));
    }
    let spellings = TokenBytes::new(&tokens);
    let distinct: HashSet<&[u8]> = spellings.iter().map(|(_, token)| token).collect();
    ensure!(distinct.len() == tokens.len(), Input, "it is damaged: a token or a rank stands in it twice");
    let tables = Tables::ranked(spellings.iter().collect());
    ensure!(!tables.lacks_bytes, Input, "it is damaged or cut short: not every byte has a token");
    Ok(Model::new(core(tables, words(pattern)?), spellings, Default::default()))
}

fn parse_line(line: &[u8]) -> Option<(u32, Vec<u8>)> {
    let (token, rank) = str::from_utf8(line).ok()?.trim().split_once([' ', '\t'])?;
    Some((rank.trim().parse().ok()?, STANDARD.decode(token).ok()?))
}

fn words(pattern: &str) -> Result<Words> {
    // A regex that is one plain word would drop nearly all text, so that is a misspelt name.
    if pattern.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character)) {
        return pattern.parse().map(Words::Known);
    }
    let regex = || {
        fancy_regex::Regex::new(pattern).map_err(|cause| error!(Settings, "the pattern is no regex: {cause}"))
    };
    Pattern::of_tiktoken_regex(pattern)
        .map_or_else(|| regex().map(Words::Regex), |known| Ok(Words::Known(known)))
}

fn core(tables: Tables, words: Words) -> Core {
    Core::Bytes(ByteLevel { tables: Arc::new(tables), words, composes: false })
}
