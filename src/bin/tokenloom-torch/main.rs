//! The commands that need libtorch. `tokenloom` hands them over to this program.

mod doctor;
mod dump;
mod run;

use std::process::ExitCode;

use tokenloom::{Config, Parity};
use tokenloom_cli::{Outcome, TorchCommand, print};

fn main() -> ExitCode {
    tokenloom_cli::main_with_torch(|command| match command {
        TorchCommand::Run { config, json, dump } => run::run(&config, json, dump.as_deref()),
        TorchCommand::Parity { config, json } => parity(&config, json),
        TorchCommand::Doctor { json } => doctor::doctor(json),
    })
}

fn parity(config: &Config, json: bool) -> Outcome {
    let report = Parity::new().compare(config)?;
    print(if json { serde_json::to_string(&report)? } else { report.to_string() })?;
    Ok(ExitCode::from(u8::from(report.difference.is_some())))
}
