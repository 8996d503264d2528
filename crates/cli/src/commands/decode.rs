//! `tokenloom decode`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use tokenloom_base::{Message, Result, error};
use tokenloom_data::{Config, Corpus, InputFormat, ReadOptions, TokenId, Tokenizer};

use crate::flags::{TokenizerFlags, overlay};
use crate::{Failure, Outcome, output};

#[derive(clap::Args)]
pub struct Args {
    /// Files with one JSON array of ids a line
    #[arg(value_name = "INPUT", default_value = "-")]
    inputs: Vec<PathBuf>,
    /// A TOML file whose tokenizer is used
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write U+FFFD for part of a character, which is otherwise an error
    #[arg(long, conflicts_with = "bytes")]
    lossy: bool,
    /// Write the tokens' bytes as they are
    #[arg(long, conflicts_with = "json")]
    bytes: bool,
    /// Write each document as one JSON string a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tokenizer: TokenizerFlags,
}

impl Args {
    fn decode(&self, line: &str, tokenizer: &Tokenizer, is_terminal: bool) -> Result<Vec<u8>> {
        let ids: Vec<TokenId> = serde_json::from_str(line).map_err(|cause| {
            let reason = cause.to_string();
            error!(
                Input,
                "expected a JSON array of ids, such as [15496, 11]: {}",
                reason.split(" at line ").next().unwrap_or_default()
            )
        })?;
        if self.bytes {
            return tokenizer.decode_bytes(&ids);
        }
        let text = if self.lossy { tokenizer.decode_lossy(&ids)? } else { tokenizer.decode(&ids)? };
        let text = if self.json { serde_json::Value::from(text).to_string() } else { text };
        Ok(if self.json || is_terminal { Message::inert_lines(&text) } else { text }.into_bytes())
    }
}

pub fn run(args: &Args) -> Outcome {
    let config = args.config.as_ref().map(Config::load).transpose()?.unwrap_or_default();
    let tokenizer = overlay(&config, &args.tokenizer)?.tokenizer()?;
    let corpus = Corpus::open(&args.inputs, &ReadOptions::default().input_format(InputFormat::JsonLines))?;
    let (mut out, mut count, is_terminal) = (output::stdout(), 0, std::io::stdout().is_terminal());
    let write = |text: Vec<u8>| -> Result<(), Failure> {
        count += 1;
        out.write_all(if count > 1 { b"\n" } else { b"" })?;
        Ok(out.write_all(&text)?)
    };
    corpus.for_each_record(|line| args.decode(line, &tokenizer, is_terminal), write)?;
    if count == 0 {
        return Err(error!(Input, "there are no ids to decode: the input is empty").into());
    }
    // A lone document comes out byte for byte, so that `encode FILE | decode` gives the file back.
    if count > 1 || args.json || is_terminal {
        out.write_all(b"\n")?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
