//! Step 1: the two simplest tokenizers, and why neither is used.
//!
//! Words make short sequences, but any word that the vocabulary has not seen is lost. Characters
//! lose little, but make sequences several times as long.
//!
//! Run it as `word_tokens TEXT [--split-regex] REGEX` to choose where words are cut. Chinese has no spaces, so there
//! a word is a whole clause, unless the regex is one such as `\p{Han}|\W`.

mod common;

use tokenloom::{Algorithm, Result, Special, TokenizerTrainer};

/// The course's. Text is cut around each match, and white space is dropped.
const SPLIT_REGEX: &str = r#"([,.:;?_!"()\']|--|\s)"#;
/// Chinese punctuation, at which the course's regex does not cut.
const CHINESE_MARKS: &str = "[，。、：；？！“”‘’（）《》「」『』]";

fn show(name: &str, trainer: &TokenizerTrainer, text: &str, new_text: &str) -> Result<()> {
    // The vocabulary is what the text holds in sorted order, then a separator and an unknown token.
    let tokenizer = trainer.train_on_text(text)?.tokenizer()?;
    let ids = tokenizer.encode(text)?;
    println!("{name}: {} tokens, a vocabulary of {}", ids.len(), tokenizer.vocab_size());
    let start = &ids[..ids.len().min(8)];
    println!("  start    {}", common::each_quoted(&tokenizer, start)?);
    println!("  ids      {start:?}");

    let ids = tokenizer.encode_with(new_text, Special::Parse)?;
    println!("  new text {ids:?}");
    println!("  decoded  {}\n", tokenizer.decode_escaped(&ids)?);
    Ok(())
}

fn main() -> Result<()> {
    let text = common::text()?;
    // The new text is two unrelated ones, with the separator between them.
    let (regex, new_text) = match common::is_chinese(&text) {
        true => (format!("{SPLIT_REGEX}|{CHINESE_MARKS}"), "这是一个人，<|endoftext|>那是一只鼹鼠。"),
        false => (SPLIT_REGEX.to_owned(), "it was the<|endoftext|>a smørrebrød"),
    };
    let regex = std::env::args().skip(2).find(|word| word != "--split-regex").unwrap_or(regex);
    println!("words are cut at {regex}\n");
    show("words", &TokenizerTrainer::new(Algorithm::Word).split_regex(regex), &text, new_text)?;
    show("characters", &TokenizerTrainer::new(Algorithm::Character), &text, new_text)
}
