//! Mistral's `tekken.json`, which is tiktoken's ranks after a number of special tokens.

use std::borrow::Cow;
use std::fmt::Write;

use serde::Deserialize;
use tokenloom_base::{Result, ensure, error};

use super::Declared;
use crate::tokenizer::TokenId;
use crate::tokenizer::bpe::MAX_RANKS;

/// The special tokens of the files that list none.
#[rustfmt::skip]
const FIRST_SPECIAL_TOKENS: [&str; 20] = [
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]",
    "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]",
];
const MAX_SPECIAL_TOKENS: TokenId = 10_000;

#[derive(Deserialize)]
struct File<'a> {
    config: Config,
    #[serde(borrow)]
    vocab: Vec<Token<'a>>,
    special_tokens: Option<Vec<SpecialToken>>,
}

#[derive(Deserialize)]
struct Config {
    pattern: String,
    default_vocab_size: TokenId,
    default_num_special_tokens: TokenId,
}

#[derive(Deserialize)]
struct Token<'a> {
    rank: TokenId,
    #[serde(borrow)]
    token_bytes: Cow<'a, str>,
}

#[derive(Deserialize)]
struct SpecialToken {
    rank: TokenId,
    token_str: String,
}

/// Whether JSON is such a file. A `tokenizer.json` has no key with a string under this name.
pub fn is_tekken(json: &[u8]) -> bool {
    memchr::memmem::find_iter(&json[..json.len().min(1 << 18)], br#""token_bytes""#).nth(1).is_some()
}

/// The same tokenizer as a file of ranks, and what that leaves out.
pub fn convert(json: &[u8]) -> Result<(String, Declared)> {
    let File { config, vocab, special_tokens } = serde_json::from_slice(json)
        .map_err(|cause| error!(Input, "its tekken.json is damaged or cut short: {cause}"))?;
    let (size, specials) = (config.default_vocab_size, config.default_num_special_tokens);
    ensure!(
        specials <= MAX_SPECIAL_TOKENS && size as usize <= MAX_RANKS,
        Limit,
        "its tekken.json is past the limit of {MAX_RANKS} tokens, or of {MAX_SPECIAL_TOKENS} special ones"
    );
    let ordinary = size.checked_sub(specials).and_then(|count| vocab.get(..count as usize));
    let ordinary =
        ordinary.filter(|tokens| tokens.iter().map(|token| token.rank as usize).eq(0..tokens.len()));
    let mut ranks = String::new();
    for token in
        ordinary.ok_or_else(|| error!(Input, "its tekken.json does not list {size} tokens in order"))?
    {
        let _ = writeln!(ranks, "{} {}", token.token_bytes, token.rank + specials);
    }

    let first =
        (0..).zip(FIRST_SPECIAL_TOKENS).map(|(rank, token)| SpecialToken { rank, token_str: token.into() });
    let mut names: Vec<_> = (0..specials).map(|id| (format!("<SPECIAL_{id}>"), Some(id))).collect();
    for SpecialToken { rank, token_str } in special_tokens.unwrap_or_else(|| first.collect()) {
        let past = || error!(Input, "its tekken.json has `{token_str}` past its {specials} special tokens");
        names.get_mut(rank as usize).ok_or_else(past)?.0 = token_str.clone();
    }
    let prefix = names.iter().find(|(name, _)| name == "<s>").map(|(name, _)| vec![name.clone()]);
    Ok((
        ranks,
        Declared { pattern: Some(config.pattern), special_tokens: names, prefix, ..Declared::default() },
    ))
}
