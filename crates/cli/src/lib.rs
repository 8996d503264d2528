//! The command line of tokenloom. It parses, calls the library and prints.
//!
//! This crate never names libtorch, so that `tokenloom` starts in milliseconds. The commands that
//! need it are handed to `tokenloom-torch`, which parses the same arguments through
//! [`main_with_torch`]. Only those two programs and the Python package are meant to use this crate.

mod args;
mod commands;
mod flags;
mod notes;
mod output;
mod progress;
mod shares;
mod torch_program;

use std::ffi::OsString;
use std::io::Write;
use std::panic::RefUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;

use args::{Cli, Command};
use clap::Parser;
pub use notes::{load, note, streamed};
pub use output::{Failure, Outcome, grouped, print, print_lines};
use tokenloom_data::Config;

/// A command that needs libtorch, with its flags, config file and environment folded together.
pub enum TorchCommand {
    /// `tokenloom run`.
    Run {
        /// The job.
        config: Config,
        /// Print the summary as one JSON object.
        json: bool,
        /// Where to write the weights, batches and embeddings.
        dump: Option<PathBuf>,
    },
    /// `tokenloom parity`.
    Parity {
        /// The job.
        config: Config,
        /// Print the table as one JSON object.
        json: bool,
    },
    /// `tokenloom doctor`.
    Doctor {
        /// Print the findings as one JSON object.
        json: bool,
    },
}

/// A function that moves a progress bar on by some bytes. The bar lasts as long as the function.
pub fn progress_bar(action: &'static str, total_bytes: Option<u64>) -> impl Fn(u64) + Send + Sync + use<> {
    let bar = progress::bar(action, total_bytes);
    move |bytes| bar.inc(bytes)
}

/// The `tokenloom` program.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    main_with(&arguments, &|command| torch_program::hand_over(&command, torch_program::sibling(), &arguments))
}

/// The same program inside a Python process, whose own arguments and folder are the interpreter's.
/// Returns the exit status.
pub fn main_in_wheel(arguments: Vec<OsString>) -> u8 {
    let status = main_with(&arguments, &|command| {
        torch_program::hand_over(&command, torch_program::on_path(), &arguments)
    });
    // Only a Rust program flushes this as it exits.
    let _ = std::io::stdout().flush();
    (0..=u8::MAX).find(|&number| status == number.into()).unwrap_or(1)
}

/// The same program, with `torch` to run the commands that need libtorch.
pub fn main_with_torch(torch: fn(TorchCommand) -> Outcome) -> ExitCode {
    main_with(&std::env::args_os().collect::<Vec<_>>(), &torch)
}

fn main_with(arguments: &[OsString], torch: &(dyn Fn(TorchCommand) -> Outcome + RefUnwindSafe)) -> ExitCode {
    // A panic that the library catches comes back as an error, and should be told only once.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    std::panic::set_hook(Box::new(|panic| _ = LAST_PANIC.lock().map(|mut last| *last = panic.to_string())));

    let command = Cli::parse_from(arguments).command;
    match std::panic::catch_unwind(|| run(command, torch)) {
        Ok(Ok(status)) => status,
        Ok(Err(Failure::ClosedPipe)) => ExitCode::SUCCESS,
        Ok(Err(Failure::Error(error))) => {
            notes::error(error);
            ExitCode::from(2)
        }
        Err(_) => {
            notes::error(format_args!(
                "this is a bug in tokenloom, which {}",
                LAST_PANIC.lock().map(|last| last.clone()).unwrap_or_default()
            ));
            ExitCode::from(101)
        }
    }
}

fn run(command: Command, torch: &dyn Fn(TorchCommand) -> Outcome) -> Outcome {
    match command {
        Command::Run(args) => {
            let config = flags::with_rank_from_environment(args.job.config()?.overlaid(&args.model)?)?;
            torch(TorchCommand::Run { config, json: args.json, dump: args.dump })
        }
        Command::Parity(args) => {
            torch(TorchCommand::Parity { config: args.job.config()?.overlaid(&args.model)?, json: args.json })
        }
        Command::Doctor { json } => torch(TorchCommand::Doctor { json }),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Batches(args) => commands::batches::run(&args),
        Command::Trace(args) => commands::trace::run(&args),
        Command::Encode(args) => commands::encode::run(&args),
        Command::Decode(args) => commands::decode::run(&args),
        Command::Prepare(args) => commands::prepare::run(&args),
        Command::Inspect(args) => commands::inspect::run(&args),
        Command::Verify(args) => commands::verify::run(&args),
        Command::Export(args) => commands::convert::export(&args),
        Command::Import(args) => commands::convert::import(&args),
        Command::Tokenizer(args) => commands::tokenizer::run(&args),
        Command::Curate(args) => commands::curate::run(&args),
        Command::Completions { shell } => commands::completions::run(shell),
    }
}
