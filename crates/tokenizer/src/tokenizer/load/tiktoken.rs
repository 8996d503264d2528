//! tiktoken's vocabularies: the four that are built in, and files of ranks.

use std::borrow::Cow::Borrowed;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokenizers::SplitDelimiterBehavior;
use tokenloom_base::{Result, ensure, error};

use super::both;
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::bpe::{ByteLevel, MAX_RANKS, Spans, Tables, TokenIndex};
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::split::{Compiled, Dialect, Step, Words};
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
                lacks_bytes: false,
            };
            let spans = Spans { shapes: Borrowed(built!($name, ".shapes")), hashed: Borrowed(built!($name, ".hashed")) };
            let spellings = TokenBytes { bytes: Borrowed(built!($name, ".bytes")), offsets: Borrowed(built!($name, ".offsets")) };
            let added = [$(AddedToken::special($spelling, $id)),+].into_iter().collect();
            let words = Words::Known(Pattern::$pattern);
            let core = ByteLevel { tables, spans, whole_words: None, words, composes: false, adds_space: false };
            Model::new(Core::Bytes(Box::new(core)), spellings, added)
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
    lines(bytes.trim_ascii_start()).next().and_then(|line| parse_line(line, &mut Vec::new())).is_some()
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
    let (mut decoded, mut tokens) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(lines(bytes)).filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let start = decoded.len();
        let rank = parse_line(line, &mut decoded)
            .ok_or_else(|| error!(Input, "line {number}: expected a token in base64 and its rank"))?;
        ensure!(
            (rank as usize) < MAX_RANKS,
            Limit,
            "line {number}: rank {rank} is past the limit of {MAX_RANKS}"
        );
        tokens.push((rank, start..decoded.len()));
    }
    let tokens: Vec<_> = tokens.into_iter().map(|(rank, span)| (rank, &decoded[span])).collect();
    let spellings = TokenBytes::new(&tokens);
    let (split, (tables, unmade)) = both(
        || {
            (
                TokenIndex::new(&spellings, 0..spellings.count()).is_some(),
                Spans::new(&spellings),
                words(pattern),
            )
        },
        || Tables::of_ranks(&spellings),
    );
    let (is_distinct, spans, words) = split;
    let spelt = tokens.iter().filter(|(_, token)| !token.is_empty()).count();
    ensure!(
        is_distinct && spellings.iter().count() == spelt,
        Input,
        "it is damaged: a token or a rank stands in it twice"
    );
    ensure!(!tables.lacks_bytes, Input, "it is damaged or cut short: not every byte has a token");
    let whole_words = TokenIndex::new(&spellings, unmade.iter().copied()).filter(|_| !unmade.is_empty());
    let (words, fallback) = words?;
    let core = ByteLevel { tables, spans, whole_words, words, composes: false, adds_space: false };
    Ok(Model { fallback, ..Model::new(Core::Bytes(Box::new(core)), spellings, Default::default()) })
}

/// Appends the line's token to `bytes`, and returns its rank.
fn parse_line(line: &[u8], bytes: &mut Vec<u8>) -> Option<u32> {
    let (token, rank) = str::from_utf8(line).ok()?.trim().split_once([' ', '\t'])?;
    // Whisper's file spells an empty token so.
    if token != "=" {
        STANDARD.decode_vec(token, bytes).ok()?;
    }
    rank.trim().parse().ok()
}

/// The splitter, and why it is a slow one, if it is.
fn words(pattern: &str) -> Result<(Words, Option<String>)> {
    // A regex that is one plain word would drop nearly all text, so that is a misspelt name.
    if pattern.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character)) {
        return Ok((Words::Known(pattern.parse()?), None));
    }
    if let Some(known) = Pattern::of_tiktoken_regex(pattern) {
        return Ok((Words::Known(known), None));
    }
    let regex = fancy_regex::Regex::new(pattern)
        .map_err(|cause| error!(Settings, "the pattern is no regex: {cause}"))?;
    // tiktoken keeps only the matches.
    let step = Step { regex: pattern.into(), behavior: SplitDelimiterBehavior::Removed, invert: true };
    Ok(match Compiled::new(&[step], Dialect::FancyRegex) {
        Ok(compiled) => (Words::Compiled(Box::new(compiled)), None),
        Err(cause) => (Words::Regex(regex), Some(format!("its split regex has {cause}"))),
    })
}
