//! The text that an example works on, and how its tokens are printed.

// Each example uses only some of this.
#![allow(dead_code)]

use tokenloom::{Corpus, ReadOptions, Result, SAMPLE_TEXT, TokenId, Tokenizer};

/// The file that the first argument names, or else the built-in sample.
pub fn text() -> Result<String> {
    let Some(path) = std::env::args_os().nth(1) else { return Ok(SAMPLE_TEXT.to_owned()) };
    let mut documents = Vec::new();
    Corpus::open([path], &ReadOptions::default())?
        .for_each(|document| documents.push(document.to_owned()))?;
    Ok(documents.join("\n\n"))
}

/// Whether a good part of `text` is Chinese characters.
pub fn is_chinese(text: &str) -> bool {
    4 * text.matches(|character| ('一'..='鿿').contains(&character)).count() > text.chars().count()
}

/// The text of `ids` in quotes. Part of a character is written as its bytes, such as `\xe7\xbb`.
pub fn quoted(tokenizer: &Tokenizer, ids: &[TokenId]) -> Result<String> {
    Ok(format!("{:?}", tokenizer.decode_escaped(ids)?).replace(r"\\x", r"\x"))
}

/// The same of each token by itself, as a list.
pub fn each_quoted(tokenizer: &Tokenizer, ids: &[TokenId]) -> Result<String> {
    let tokens: Result<Vec<_>> = ids.chunks(1).map(|id| quoted(tokenizer, id)).collect();
    Ok(format!("[{}]", tokens?.join(", ")))
}

/// `ids` in the shortest runs that spell whole characters. GPT-2 needs two or three tokens for most Chinese ones.
pub fn whole_characters<'a>(
    tokenizer: &Tokenizer,
    ids: &'a [TokenId],
) -> impl Iterator<Item = &'a [TokenId]> {
    // In UTF-8, every byte of a character but its first starts with the bits 10.
    let continues = |id| tokenizer.token_bytes(id).is_ok_and(|bytes| matches!(bytes, [0x80..0xC0, ..]));
    ids.chunk_by(move |_, &next| continues(next))
}
