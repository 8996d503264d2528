//! Step 2: GPT-2's byte-pair tokens.
//!
//! A common word is one token and a rare word is several. At worst a token is one byte, so no text
//! is unknown and decoding always gives the text back.

mod common;

use tokenloom::{Result, Special, Tokenizer};

fn main() -> Result<()> {
    let text = common::text()?;
    let tokenizer = Tokenizer::gpt2();
    let ids = tokenizer.encode(&text)?;
    println!("vocabulary: {}", tokenizer.vocab_size());
    println!("bytes: {}", text.len());
    println!("tokens: {}", ids.len());
    println!("decodes to the same text: {}", tokenizer.decode(&ids)? == text);

    println!("\nthe first tokens:");
    for &id in ids.iter().take(8) {
        println!("  {id:>5} {:?}", tokenizer.decode_lossy(&[id])?);
    }

    let rare = tokenizer.encode("smørrebrød")?;
    let pieces = rare.iter().map(|&id| tokenizer.decode_lossy(&[id])).collect::<Result<Vec<_>>>()?;
    println!("\na rare word: {rare:?} {pieces:?}");

    // A document that quotes the separator must not end there, so parsing it has to be asked for.
    println!("<|endoftext|> as text: {:?}", tokenizer.encode("<|endoftext|>")?);
    println!("<|endoftext|> parsed: {:?}", tokenizer.encode_with("<|endoftext|>", Special::Parse)?);
    Ok(())
}
