//! `tokenloom verify`.

use std::process::ExitCode;

use serde_json::json;
use tokenloom_base::{ErrorKind, Result, error};
use tokenloom_data::{Config, Store, StoreFormat};
use tokenloom_location::Location;

use crate::flags::{self, InputFlags};
use crate::output::{self, grouped};
use crate::{Outcome, notes, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
}

/// Opens inputs that have to be tokens already.
pub fn open_tokenized(config: &Config) -> Result<Store> {
    let names: Vec<_> = config.inputs.iter().map(|path| Location::shown(path)).collect();
    match config.is_tokenized()? {
        true => config.store().inspect(|store| notes::unread(config, store)),
        false => Err(error!(
            Input,
            "{} is no store or token file; make a store with `tokenloom prepare`",
            names.join(", ")
        )),
    }
}

pub fn run(args: &Args) -> Outcome {
    let (faults, verdict) = match open_tokenized(&flags::require_input(args.input.config()?)?) {
        Ok(store) => {
            let info = store.info();
            let bar = progress::bar("verifying", Some(info.tokens * info.dtype.size_bytes()));
            let checked = if info.format == StoreFormat::Tokenloom {
                "every hash matches"
            } else {
                "the structure is sound; this format has no hashes"
            };
            (
                store.verify(|bytes| bar.inc(bytes)),
                format!("{} tokens in {} shards: {checked}", grouped(info.tokens), grouped(info.shards)),
            )
        }
        Err(fault) if fault.kind() == ErrorKind::Store => (vec![fault], String::new()),
        Err(error) => return Err(error.into()),
    };
    faults.iter().for_each(notes::error);
    let object = json!({"ok": faults.is_empty(), "faults": faults.iter().map(ToString::to_string).collect::<Vec<_>>()});
    output::summary(args.json, &object, faults.is_empty().then_some(("ok", verdict)).as_slice())?;
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
