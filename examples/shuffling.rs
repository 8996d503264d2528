//! Shuffling: the rows, the documents, or both anew in each epoch.
//!
//! Shuffling rows changes when a row is seen, but the documents in it stay together for ever.
//! Shuffling the documents first breaks up the order of the corpus, once. Repacking does so in each
//! epoch, so that a document keeps meeting new neighbours.

mod common;

use tokenloom::{Error, ErrorKind, Layout, Loader, Result, Store, Tokenizer};

const DOCUMENTS: usize = 12;
const LENGTH: usize = 8;

fn main() -> Result<()> {
    // Twelve different stretches of the text, called A to L. Three fill a row.
    let ids = Tokenizer::gpt2().encode(&common::text()?)?;
    let mut documents = Vec::new();
    for stretch in ids.chunks_exact(LENGTH) {
        if documents.len() < DOCUMENTS && !documents.contains(&stretch) {
            documents.push(stretch);
        }
    }
    if documents.len() < DOCUMENTS {
        return Err(Error::new(ErrorKind::Input, "this example needs about 100 tokens that do not repeat"));
    }
    let letter = |slots: &[i64]| {
        let is_it = |ids: &[u32]| ids.iter().map(|&id| i64::from(id)).eq(slots.iter().copied());
        ('A'..).zip(&documents).find(|(_, ids)| is_it(ids)).map_or('?', |(letter, _)| letter)
    };

    let settings = Loader::builder(Layout::packed(3 * LENGTH as u64)).batch_size(1);
    for (title, settings) in [
        ("in order", settings.clone().shuffle(false)),
        ("rows shuffled", settings.clone()),
        ("documents shuffled once, then rows", settings.clone().shuffle_documents(true)),
        ("repacked each epoch", settings.repack(true)),
    ] {
        println!("{title}:");
        let loader = settings.build(Store::from_documents(&documents))?;
        for epoch in 0..3 {
            let rows = loader.epoch(epoch).map(|row| Ok(row?.inputs.chunks(LENGTH).map(letter).collect()));
            println!("  epoch {epoch}: {}", rows.collect::<Result<Vec<String>>>()?.join(" "));
        }
    }
    Ok(())
}
