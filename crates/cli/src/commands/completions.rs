//! `tokenloom completions`.

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Outcome, args::Cli, output};

pub fn run(shell: Shell) -> Outcome {
    // The generator panics where a write fails, so it is kept from stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tokenloom", &mut script);
    let mut stdout = output::stdout();
    stdout.write_all(&script)?;
    stdout.flush()?;
    Ok(ExitCode::SUCCESS)
}
