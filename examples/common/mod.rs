//! The text that an example works on.

use tokenloom::{Corpus, ReadOptions, Result, SAMPLE_TEXT};

/// The file that the first argument names, or else the built-in sample.
pub fn text() -> Result<String> {
    let Some(path) = std::env::args_os().nth(1) else { return Ok(SAMPLE_TEXT.to_owned()) };
    let mut documents = Vec::new();
    Corpus::open([path], &ReadOptions::default())?
        .for_each(|document| documents.push(document.to_owned()))?;
    Ok(documents.join("\n\n"))
}
