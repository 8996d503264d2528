//! Step 3: what a language model is asked to predict.
//!
//! The targets are the inputs moved on by one token, so a row of four holds four exercises: each
//! prefix, and the token that follows it.

mod common;

use tokenloom::{Error, ErrorKind, Result, Tokenizer};

const START: usize = 50;
const LENGTH: usize = 4;

fn main() -> Result<()> {
    let tokenizer = Tokenizer::gpt2();
    let ids = tokenizer.encode(&common::text()?)?;
    let window = ids.get(START..=START + LENGTH).ok_or_else(|| {
        let needed = START + LENGTH + 1;
        Error::new(
            ErrorKind::Input,
            format!("this example needs {needed} tokens; the text has {}", ids.len()),
        )
    })?;
    let (inputs, targets) = (&window[..LENGTH], &window[1..]);
    println!("x: {inputs:?}");
    println!("y: {targets:?}\n");

    for (at, target) in targets.iter().enumerate() {
        println!("{:?} -> {target}", &inputs[..=at]);
    }
    println!();
    for (at, &target) in targets.iter().enumerate() {
        println!("{:?} -> {:?}", tokenizer.decode_lossy(&inputs[..=at])?, tokenizer.decode_lossy(&[target])?);
    }
    Ok(())
}
