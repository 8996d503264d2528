//! `tokenloom export` and `tokenloom import`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser as OneOf;
use serde_json::json;
use tokenloom_data::{Boundary, ByteSize, Export, ExportFormat, Import, TokenId};

use super::{inspect, verify::open_tokenized};
use crate::flags::{self, InputFlags, SplitFlags};
use crate::output::{self, grouped};
use crate::{Outcome, notes};

#[derive(clap::Args)]
pub struct ExportArgs {
    /// The format to write
    #[arg(long, value_parser = OneOf::new(ExportFormat::NAMES))]
    format: String,
    /// What the files' names start with
    #[arg(long, short, value_name = "PREFIX")]
    out: PathBuf,
    /// llmc: the most tokens in a shard [default: 100000000]
    #[arg(long, value_name = "N")]
    shard_tokens: Option<u64>,
    /// Export conversations although no format has a place for their loss bits
    #[arg(long)]
    ids_only: bool,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    split: SplitFlags,
}

pub fn export(args: &ExportArgs) -> Outcome {
    tokenloom_base::files::check_local(&args.out)?;
    let config = flags::require_input(args.input.config()?.overlaid(&args.split)?)?;
    let store = open_tokenized(&config)?;
    notes::split(&config, &store);
    let export =
        Export::new(args.format.parse()?, &args.out).overwrite(args.overwrite).ids_only(args.ids_only);
    let paths = args.shard_tokens.into_iter().fold(export, Export::shard_tokens).run(&store)?;
    let files: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    let mut lines = vec![("tokens", grouped(store.token_count()))];
    lines.extend(files.iter().map(|file| ("wrote", file.clone())));
    output::summary(args.json, &json!({"tokens": store.token_count(), "files": files}), &lines)
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The folder to write, here or in a bucket
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// End a document after each of this id, as in nanoGPT's files
    #[arg(long, value_name = "ID", conflicts_with = "split_before")]
    split_after: Option<TokenId>,
    /// Start a document at each of this id, as in llm.c's files
    #[arg(long, value_name = "ID")]
    split_before: Option<TokenId>,
    /// The size of a shard's ids [default: 256M]
    #[arg(long, value_name = "SIZE")]
    shard_size: Option<ByteSize>,
    /// Replace a store in the folder
    #[arg(long)]
    overwrite: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
}

pub fn import(args: &ImportArgs) -> Outcome {
    let source = open_tokenized(&flags::require_input(args.input.config()?)?)?;
    let boundary = args.split_after.map(Boundary::After).or(args.split_before.map(Boundary::Before));
    let import =
        boundary.into_iter().fold(Import::new(&args.out).overwrite(args.overwrite), Import::boundary);
    let store =
        args.shard_size.into_iter().fold(import, |import, size| import.shard_bytes(size.0)).run(&source)?;
    let (object, lines) = inspect::describe(&store)?;
    output::summary(args.json, &object, &lines)
}
