//! Passes the commands that need libtorch to `tokenloom-torch`, which stands beside this program.
//! The wheel's command looks for it on `PATH`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use serde_json::json;
use tokenloom_base::{Error, Result, ensure, error};

use crate::{Outcome, TorchCommand, print};

const REBUILD: &str = "run `./x build` in the tokenloom checkout, or set LD_LIBRARY_PATH to the lib folder of the libtorch that it was built with";

/// Runs `program` with all of `arguments` but the first, which is this program's name.
pub fn hand_over(command: &TorchCommand, program: Result<PathBuf>, arguments: &[OsString]) -> Outcome {
    let program = program.map(|path| {
        let mut program = Command::new(path);
        program.args(arguments.iter().skip(1));
        program
    });
    match command {
        TorchCommand::Doctor { json } => doctor(program, *json),
        _ => replace_this_process(program?),
    }
}

fn file_name() -> String {
    format!("tokenloom-torch{}", env::consts::EXE_SUFFIX)
}

pub fn sibling() -> Result<PathBuf> {
    let own =
        env::current_exe().map_err(|cause| error!(Io, "cannot find this program's own folder: {cause}"))?;
    let path = own.with_file_name(file_name());
    ensure!(
        path.exists(),
        Torch,
        "this command needs libtorch, and {} is missing; run `./x build` in the tokenloom checkout",
        path.display()
    );
    Ok(path)
}

/// The wheel has no such program, since it works with any PyTorch.
pub fn on_path() -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(file_name())).find(|path| path.is_file()).ok_or_else(|| {
        error!(
            Torch,
            "this command needs libtorch, which the Python package does not link; `tokenloom batches` needs none. \
             To have it, run `./x build` in a tokenloom checkout, and put its target/release on PATH"
        )
    })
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

/// Runs the program as a child, since a program that the system cannot load says nothing for itself.
fn doctor(program: Result<Command>, json: bool) -> Outcome {
    let ran = program.and_then(|mut command| command.stdout(Stdio::inherit()).output().map_err(cannot_start));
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
