//! BPE by hand: replace the most frequent pair with a new symbol, until no pair repeats.
//!
//! The table of replacements undoes them, so nothing is lost. A tokenizer is such a table, learned
//! once from a corpus and then used on other text.

mod common;

use tokenloom::{Algorithm, Result, Ties, TokenizerTrainer};

const TOY: &str = "aaabdaaabac";
const SHOWN_MERGES: u64 = 16;

fn compress(trainer: TokenizerTrainer, ties: Ties) -> Result<()> {
    println!("ties go to the {ties} pair:\n  {TOY}");
    let trained = trainer.ties(ties).train_on_text(TOY)?;
    // Each rule is a new symbol, the pair that it stands for, and that pair spelt out.
    let (mut text, mut rules) = (TOY.to_owned(), Vec::<(String, String, String)>::new());
    for (merge, symbol) in trained.merges().iter().zip(["Z", "Y", "X"]) {
        let short = |token: &str| {
            rules.iter().find(|rule| rule.2 == token).map_or(token.into(), |rule| rule.0.clone())
        };
        let pair = short(&merge.left) + &short(&merge.right);
        text = text.replace(&pair, symbol);
        println!("  {symbol} = {pair}, {} times: {text}", merge.count);
        rules.push((symbol.into(), pair, format!("{}{}", merge.left, merge.right)));
    }
    for (symbol, pair, _) in rules.iter().rev() {
        text = text.replace(symbol, pair);
        println!("  undo {symbol}: {text}");
    }
    println!();
    Ok(())
}

fn main() -> Result<()> {
    let text = common::text()?;
    let trainer = TokenizerTrainer::new(Algorithm::Bpe).vocab_size(256 + 8).min_count(2);
    // The second step is a tie between Za and ab. Courses take the first, and Hugging Face the second.
    compress(trainer.clone(), Ties::FirstSeen)?;
    compress(trainer.clone(), Ties::Smallest)?;

    // BPE starts from bytes, so it takes two merges to make one Chinese character.
    println!("the first merges in the text:");
    let trained = trainer.vocab_size(256 + SHOWN_MERGES).train_on_text(&text)?;
    let tokenizer = trained.tokenizer()?;
    for merge in trained.merges() {
        let [token, left, right] =
            [merge.id, merge.left_id, merge.right_id].map(|id| common::quoted(&tokenizer, &[id]));
        println!("  {}: {} = {} + {}, {} times", merge.id, token?, left?, right?, merge.count);
    }
    Ok(())
}
