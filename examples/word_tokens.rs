//! Step 1: the two simplest tokenizers, and why neither is used.
//!
//! Words make short sequences, but any word that the vocabulary has not seen is lost. Characters
//! lose little, but make sequences several times as long.

mod common;

use tokenloom::{Algorithm, Result, Special, TokenizerTrainer};

fn show(name: &str, algorithm: Algorithm, text: &str) -> Result<()> {
    // The vocabulary is what the text holds in sorted order, then a separator and an unknown token.
    let tokenizer = TokenizerTrainer::new(algorithm).train_on_text(text)?.tokenizer()?;
    let ids = tokenizer.encode(text)?;
    println!("{name}: {} tokens, a vocabulary of {}", ids.len(), tokenizer.vocab_size());
    let start = &ids[..ids.len().min(8)];
    let pieces = start.iter().map(|&id| tokenizer.decode(&[id])).collect::<Result<Vec<_>>>()?;
    println!("  start    {pieces:?}");
    println!("  ids      {start:?}");

    // Two unrelated texts, with the separator between them.
    let ids = tokenizer.encode_with("it was the<|endoftext|>a smørrebrød", Special::Parse)?;
    println!("  new text {ids:?}");
    println!("  decoded  {}\n", tokenizer.decode(&ids)?);
    Ok(())
}

fn main() -> Result<()> {
    let text = common::text()?;
    show("words", Algorithm::Word, &text)?;
    show("characters", Algorithm::Character, &text)
}
