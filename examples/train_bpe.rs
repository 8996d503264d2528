//! Training BPE: what the size of a vocabulary buys.
//!
//! More tokens make text like the corpus shorter, and do nothing for other text. The size that is
//! asked for is not always the size that comes out: a vocabulary of bytes starts at 256, and a small
//! corpus runs out of pairs. An alphabet of characters can be smaller, but it loses what it has not seen.

mod common;

use tokenloom::{
    Algorithm, Alphabet, Corpus, ReadOptions, Result, TokenizerComparison, TokenizerTrainer, WordSplit,
};

fn main() -> Result<()> {
    let corpus = Corpus::from_text(&common::text()?, &ReadOptions::default())?;
    let on_bytes = TokenizerTrainer::new(Algorithm::Bpe);
    let on_characters = on_bytes.clone().alphabet(Alphabet::Characters).pattern(WordSplit::Whitespace);
    for trainer in [on_bytes, on_characters] {
        let trained = trainer.train_sizes(&corpus, &[128, 256, 512, 2000])?;
        println!("{}", trained[0].report().settings());
        let report = trained
            .into_iter()
            .fold(TokenizerComparison::new(), TokenizerComparison::trained)
            .run(&corpus)?;
        for tokenizer in report.tokenizers {
            let (requested, actual) = (tokenizer.requested_size.unwrap_or_default(), tokenizer.actual_size);
            println!(
                "  requested {requested}, actual {actual}: the text is {} tokens",
                tokenizer.corpus_tokens
            );
            let samples = tokenizer.samples.iter().map(|sample| {
                let outcome = if sample.round_trips { "round-trips" } else { "is changed" };
                format!("{} {} {outcome}", sample.name, sample.tokens)
            });
            println!("    {}", samples.collect::<Vec<_>>().join(", "));
            if let Some(reason) = tokenizer.size_reason {
                println!("    the sizes differ because {reason}");
            }
        }
        println!();
    }
    Ok(())
}
