//! A mismatched tokenizer: why the wrong one destroys the input, and how it is caught.
//!
//! An id is only a row number. Under another vocabulary the same numbers are other tokens, so a model
//! is fed nonsense, and as long as the ids fit its table nothing fails. A store therefore records a
//! hash of its tokenizer.

mod common;

use tokenloom::{Result, Store, Tokenizer};

fn main() -> Result<()> {
    let text = common::text()?;
    let (gpt2, cl100k) = (Tokenizer::gpt2(), Tokenizer::load("cl100k")?);
    let ids = gpt2.encode(&text)?;
    let start = &common::whole_characters(&gpt2, &ids).take(12).collect::<Vec<_>>().concat();
    println!("gpt2's ids:     {start:?}");
    println!("read by gpt2:   {}", common::quoted(&gpt2, start)?);
    println!("read by cl100k: {}", common::quoted(&cl100k, start)?);

    // Luck catches only the ids that lie beyond the smaller vocabulary.
    let other_ids = cl100k.encode(&text)?;
    let beyond = other_ids.iter().filter(|&&id| u64::from(id) >= gpt2.vocab_size()).count();
    println!("\nof cl100k's {} ids for the text, {beyond} do not fit gpt2's table", other_ids.len());
    if let Err(error) = gpt2.decode_bytes(&other_ids) {
        println!("caught by range: {error}");
    }

    println!("\ngpt2's hash:   {}\ncl100k's hash: {}", gpt2.hash(), cl100k.hash());
    if let Err(error) = Store::from_text(&text, &gpt2)?.with_tokenizer(&cl100k) {
        println!("caught by hash: {error}");
    }
    Ok(())
}
