//! `tokenloom tokenizer`.

mod compare;
mod train;
mod training;

use crate::Outcome;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Learn a vocabulary from a corpus, and write it as a tokenizer.json
    #[command(
        after_help = "Example:\n  tokenloom tokenizer train pages/ --vocab-size 32768 --out tokenizer.json"
    )]
    Train(train::Args),
    /// Show what several tokenizers, or several sizes of one, make of the same text
    #[command(
        after_help = "Examples:\n  tokenloom tokenizer compare gpt2 o200k tokenizer.json --text 'Hello, 世界'\n  \
                            tokenloom tokenizer compare --corpus book.txt --vocab-size 256,512,2000 --html sizes.html"
    )]
    Compare(compare::Args),
}

pub fn run(args: &Args) -> Outcome {
    match &args.command {
        Command::Train(args) => train::run(args),
        Command::Compare(args) => compare::run(args),
    }
}
