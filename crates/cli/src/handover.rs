//! Passes the commands that need libtorch to `tokenloom-torch`, which stands beside this program.

use std::process::{Command, ExitCode, Stdio};

use serde_json::json;
use tokenloom_data::{Error, Result, error};

use crate::{Outcome, TorchCommand, print};

const REBUILD: &str = "run `./x build` in the tokenloom checkout, or set LD_LIBRARY_PATH to the lib folder of the libtorch that it was built with";

pub fn hand_over(command: TorchCommand) -> Outcome {
    match command {
        TorchCommand::Doctor { json } => doctor(json),
        _ => replace_this_process(sibling()?),
    }
}

fn sibling() -> Result<Command> {
    let own = std::env::current_exe()
        .map_err(|cause| error!(Io, "cannot find this program's own folder: {cause}"))?;
    let path = own.with_file_name(format!("tokenloom-torch{}", std::env::consts::EXE_SUFFIX));
    if !path.exists() {
        return Err(error!(
            Torch,
            "this command needs libtorch, and {} is missing; run `./x build` in the tokenloom checkout",
            path.display()
        ));
    }
    let mut command = Command::new(path);
    command.args(std::env::args_os().skip(1));
    Ok(command)
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    error!(Torch, "tokenloom-torch cannot start ({cause}); {REBUILD}")
}

#[cfg(unix)]
fn replace_this_process(mut command: Command) -> Outcome {
    Err(cannot_start(std::os::unix::process::CommandExt::exec(&mut command)).into())
}

#[cfg(not(unix))]
fn replace_this_process(mut command: Command) -> Outcome {
    Ok(ExitCode::from(command.status().map_err(cannot_start)?.code().unwrap_or(2) as u8))
}

/// Runs the sibling as a child, since a program that the system cannot load says nothing for itself.
fn doctor(json: bool) -> Outcome {
    let ran =
        sibling().and_then(|mut command| command.stdout(Stdio::inherit()).output().map_err(cannot_start));
    let problem = match ran {
        Ok(child) => match (child.status.code(), String::from_utf8_lossy(&child.stderr)) {
            (Some(status @ 0..=2), complaints) => {
                eprint!("{complaints}");
                return Ok(ExitCode::from(status as u8));
            }
            (_, complaints) => cannot_start(format_args!("{}: {}", child.status, complaints.trim())),
        },
        Err(problem) => problem,
    };
    match json {
        true => print(json!({"ok": false, "problem": problem.to_string()}))?,
        false => print(format_args!("{problem}\nEvery command but run and parity works without libtorch."))?,
    }
    Ok(ExitCode::FAILURE)
}
