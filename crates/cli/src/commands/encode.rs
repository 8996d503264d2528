//! `tokenloom encode`.

use std::io::Write;
use std::process::ExitCode;

use tokenloom_data::TokenId;

use crate::flags::{self, InputFlags};
use crate::{Failure, Outcome, notes, output};

#[derive(clap::Args)]
pub struct Args {
    /// Encode this text, in place of inputs
    #[arg(long, conflicts_with = "inputs", allow_hyphen_values = true)]
    text: Option<String>,
    #[command(flatten)]
    input: InputFlags,
}

/// Writes one JSON array a document, though a long one comes in many stretches.
struct Lines<W> {
    out: W,
    has_ids: bool,
    is_open: bool,
}

impl<W: Write> Lines<W> {
    fn write(&mut self, ids: &[TokenId], ends: bool) -> Result<(), Failure> {
        if !self.is_open {
            self.out.write_all(b"[")?;
        }
        for id in ids {
            if std::mem::replace(&mut self.has_ids, true) {
                self.out.write_all(b",")?;
            }
            serde_json::to_writer(&mut self.out, id)?;
        }
        if ends {
            self.out.write_all(b"]\n")?;
        }
        (self.is_open, self.has_ids) = (!ends, self.has_ids && !ends);
        Ok(())
    }
}

pub fn run(args: &Args) -> Outcome {
    let config = args.input.config()?;
    let (eos, mut lines) =
        (config.eos == Some(true), Lines { out: output::stdout(), has_ids: false, is_open: false });
    if let Some(text) = &args.text {
        let tokenizer = config.tokenizer()?;
        lines.write(&tokenizer.encode_with(text, config.special.unwrap_or_default())?, false)?;
        lines.write(tokenizer.eos_id().filter(|_| eos).as_slice(), true)?;
    } else if flags::require_input(config.clone())?.is_tokenized()? {
        let store = config.store()?;
        // Where a format has no boundaries, asking for document 0 gives the error that says so.
        (0..store.document_count().max(1))
            .try_for_each(|index| lines.write(&store.document(index)?, true))?;
    } else {
        notes::reading(
            &config
                .tokenize_options()?
                .eos(eos)
                .for_each(&config.corpus()?, |ids, ends| lines.write(ids, ends))?,
        );
    }
    lines.out.flush()?;
    Ok(ExitCode::SUCCESS)
}
