//! The commands. Those that run here keep their own flags beside their code.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::commands::{
    batches, convert, curate, decode, diff, encode, inspect, prepare, tokenizer, trace, verify,
};
use crate::flags::{JobFlags, ModelFlags};

/// Text in, training tensors out, with the same numbers as PyTorch
#[derive(Parser)]
#[command(
    name = "tokenloom",
    bin_name = "tokenloom",
    version,
    max_term_width = 110,
    args_override_self = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Text to batches to embeddings on the device, with a summary
    #[command(
        after_help = "Examples:\n  tokenloom run\n  tokenloom run book.txt --max-length 4 --stride 4 --batch-size 8"
    )]
    Run(RunArgs),
    /// Run a job here and in real PyTorch, and compare them stage by stage
    #[command(after_help = "Example:\n  tokenloom parity book.txt --epochs 3 --seed 7")]
    Parity(ParityArgs),
    /// Compare two safetensors files, and name the first tensor that differs
    #[command(
        after_help = "Example:\n  tokenloom diff rust.safetensors python.safetensors --tolerance auto --only-different"
    )]
    Diff(diff::Args),
    /// Say which libtorch is used, whether CUDA is linked and a GPU found, and what to do if not
    #[command(after_help = "Example:\n  tokenloom doctor --json")]
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print batches as JSON lines, as text, or only as counts
    #[command(
        after_help = "Examples:\n  tokenloom batches pages.store --layout packed --max-length 2048 --stats\n  \
                            zcat pages.jsonl.gz | tokenloom batches - --stream --steps 2 --show"
    )]
    Batches(batches::Args),
    /// Go from a step to the documents in it, or from a text or a document to its steps
    #[command(after_help = "Examples:\n  tokenloom trace pages.store --layout packed --step 3\n  \
                            tokenloom trace pages.store --layout packed --find 'the loom' --json")]
    Trace(trace::Args),
    /// Print one JSON array of ids for each document
    #[command(after_help = "Example:\n  tokenloom encode --text 'Hello, world'")]
    Encode(encode::Args),
    /// Turn lines of ids back into text
    #[command(after_help = "Example:\n  echo '[15496, 11, 995]' | tokenloom decode")]
    Decode(decode::Args),
    /// Tokenize a corpus once, into a store
    #[command(after_help = "Example:\n  tokenloom prepare 'pages/*.jsonl.zst' --out pages.store")]
    Prepare(prepare::Args),
    /// Show a store's counts, a histogram of its documents' lengths, and one document
    #[command(after_help = "Example:\n  tokenloom inspect pages.store")]
    Inspect(inspect::Args),
    /// Check every byte of a store against its hashes
    #[command(after_help = "Example:\n  tokenloom verify pages.store")]
    Verify(verify::Args),
    /// Write a store as Megatron, llm.c or nanoGPT files
    #[command(
        after_help = "Example:\n  tokenloom export pages.store --format megatron --out pages_text_document"
    )]
    Export(convert::ExportArgs),
    /// Make a store from another tool's token files
    #[command(after_help = "Example:\n  tokenloom import train.bin --split-after 50256 --out train.store")]
    Import(convert::ImportArgs),
    /// Train tokenizers, and compare them
    Tokenizer(tokenizer::Args),
    /// Clean, filter and deduplicate documents
    #[command(
        after_help = "Example:\n  tokenloom curate pages/ --out clean --stages normalize,quality,fuzzy-dedup,pii"
    )]
    Curate(curate::Args),
    /// Print the script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(tokenloom completions bash)")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct RunArgs {
    /// Write the weights, batches and embeddings to a safetensors file
    #[arg(long, value_name = "FILE")]
    pub dump: Option<PathBuf>,
    /// Print the summary as one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub job: JobFlags,
    #[command(flatten)]
    pub model: ModelFlags,
}

#[derive(Args)]
pub struct ParityArgs {
    /// Print the table as one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub job: JobFlags,
    #[command(flatten)]
    pub model: ModelFlags,
}

#[test]
fn the_commands_are_well_formed() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
