//! Step 3: what a language model is asked to predict.
//!
//! The targets are the inputs moved on by one token, so a row of four holds four exercises: each
//! prefix, and the token that follows it. Where a token is only part of a character, the model is
//! asked for that character's next bytes.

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
        let [context, target] = [&inputs[..=at], &[target]].map(|ids| common::quoted(&tokenizer, ids));
        println!("{} -> {}", context?, target?);
    }

    if window.iter().any(|&id| tokenizer.decode(&[id]).is_err()) {
        println!("\nsome of those tokens are bytes of a character; the whole characters are:");
        let mut end = 0;
        for run in common::whole_characters(&tokenizer, &ids) {
            end += run.len();
            if end > START && end - run.len() <= START + LENGTH {
                println!("  {} is {run:?}", common::quoted(&tokenizer, run)?);
            }
        }
    }
    Ok(())
}
