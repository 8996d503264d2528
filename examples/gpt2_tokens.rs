//! Step 2: GPT-2's byte-pair tokens.
//!
//! A common word is one token and a rare word is several. At worst a token is one byte, so no text
//! is unknown and decoding always gives the text back. GPT-2 saw little Chinese, so it spells most
//! Chinese characters with two or three tokens, each of which is only some of a character's bytes.

mod common;

use tokenloom::{Result, Special, Tokenizer};

fn main() -> Result<()> {
    let text = common::text()?;
    let tokenizer = Tokenizer::gpt2();
    let ids = tokenizer.encode(&text)?;
    println!("vocabulary: {}", tokenizer.vocab_size());
    println!("bytes: {}", text.len());
    println!("tokens: {}", ids.len());
    println!("tokens a character: {:.2}", ids.len() as f64 / text.chars().count() as f64);
    println!("decodes to the same text: {}", tokenizer.decode(&ids)? == text);

    println!("\nthe first tokens:");
    for run in common::whole_characters(&tokenizer, &ids).take(8) {
        let whole = common::quoted(&tokenizer, run)?;
        match run {
            [id] => println!("  {id:>5} {whole}"),
            _ => println!("  {whole} is {run:?}, which are {}", common::each_quoted(&tokenizer, run)?),
        }
    }

    let rare = tokenizer.encode("smørrebrød")?;
    println!("\na rare word: {rare:?} {}", common::each_quoted(&tokenizer, &rare)?);

    // A document that quotes the separator must not end there, so parsing it has to be asked for.
    println!("<|endoftext|> as text: {:?}", tokenizer.encode("<|endoftext|>")?);
    println!("<|endoftext|> parsed: {:?}", tokenizer.encode_with("<|endoftext|>", Special::Parse)?);
    Ok(())
}
