//! `tokenloom encode`.

mod chat;

use std::io::Write;
use std::process::ExitCode;

use tokenloom_base::error;
use tokenloom_data::{Config, EncodeOptions, Padding, TokenId};

use crate::flags::{self, InputFlags};
use crate::{Failure, Outcome, notes, output};

#[derive(clap::Args)]
pub struct Args {
    /// Encode this text, in place of inputs; with --chat, one record as JSON
    #[arg(long, conflicts_with = "inputs", allow_hyphen_values = true)]
    text: Option<String>,
    /// Print a JSON object for each document, with its attention mask and positions, or for chat its loss mask
    #[arg(long, conflicts_with_all = ["render", "generation_prompt"])]
    mask: bool,
    /// Cut longer documents to this many tokens
    #[arg(long, value_name = "N")]
    length: Option<u64>,
    /// Fill shorter documents up to --length, on this side
    #[arg(long, value_name = "SIDE", requires = "length")]
    pad: Option<Padding>,
    /// With --chat, print the template's text as a JSON string, in place of ids
    #[arg(long)]
    render: bool,
    /// With --chat, end each conversation with what asks the model for the next answer
    #[arg(long)]
    generation_prompt: bool,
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
    let is_stored = args.text.is_none() && flags::require_input(config.clone())?.is_tokenized()?;
    if config.chat == Some(true) && !is_stored {
        return chat::run(args, &config);
    }
    if args.render || args.generation_prompt {
        return Err(error!(
            Settings,
            "--render and --generation-prompt are for records that are read with --chat"
        )
        .into());
    }
    if !is_stored && (args.text.is_some() || args.mask || args.length.is_some()) {
        return whole_documents(args, &config);
    }
    let (eos, mut lines) =
        (config.eos == Some(true), Lines { out: output::stdout(), has_ids: false, is_open: false });
    if is_stored {
        let store = config.store()?;
        if args.length.is_some() || args.mask && store.chat().is_none() {
            return Err(error!(
                Settings,
                "--mask and --length are for text; for a store, use `batches --layout padded`"
            )
            .into());
        }
        notes::unread(&config, &store);
        // Where a format has no boundaries, asking for document 0 gives the error that says so.
        for index in 0..store.document_count().max(1) {
            for range in store.sequence_ranges(index)? {
                let loss = if args.mask { store.loss_mask(range.clone())? } else { None };
                chat::write_ids(&mut lines.out, &store.tokens(range)?, loss.as_deref())?;
            }
        }
    } else {
        let options = config.tokenize_options()?.eos(eos);
        notes::tokenizing(&options);
        notes::reading(&options.for_each(&config.corpus()?, |ids, ends| lines.write(ids, ends))?);
    }
    lines.out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Encodes one document at a time, since each may be cut or padded.
fn whole_documents(args: &Args, config: &Config) -> Outcome {
    // It refuses chat's settings, which would do nothing here.
    config.chat()?;
    let options = EncodeOptions::default()
        .special(config.special.unwrap_or_default())
        .add_special(config.add_special == Some(true))
        .eos(config.eos == Some(true));
    let options = args.length.into_iter().fold(options, EncodeOptions::max_length);
    let options = args.pad.into_iter().fold(options, EncodeOptions::padding);
    let (tokenizer, mut out, mut cut_tokens) = (config.tokenizer()?, output::stdout(), 0);
    notes::encoding(&tokenizer);
    let mut write = |text: &str| -> Result<(), Failure> {
        for encoding in tokenizer.encode_batch(&[text], &options)? {
            cut_tokens += encoding.cut_tokens;
            match args.mask {
                true => serde_json::to_writer(&mut out, &encoding)?,
                false => serde_json::to_writer(&mut out, &encoding.input_ids)?,
            }
            out.write_all(b"\n")?;
        }
        Ok(())
    };
    if let Some(text) = &args.text {
        write(text)?;
    } else {
        notes::reading(&config.corpus()?.try_for_each(write)?);
    }
    out.flush()?;
    if cut_tokens > 0 {
        notes::warn(format_args!("--length cut off {} tokens", output::grouped(cut_tokens)));
    }
    Ok(ExitCode::SUCCESS)
}
