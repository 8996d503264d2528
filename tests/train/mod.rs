//! Training, held to real PyTorch, and the tools that check a port.

mod checkpoint;
mod diff;
mod gpt;
mod hints;
mod layers;
mod pieces;
mod porting;
mod slips;
mod state_dict;
mod watch;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Finish, ROOT, program, python_path, tokenloom};

/// One of the examples. One thread is enough for it, while other tests run.
fn example(name: &str, args: &[&str]) -> Command {
    let mut command = program(crate::torch::examples_folder().join(name), args);
    command.env("OMP_NUM_THREADS", "1");
    command
}

/// Python with these arguments, in the checkout, and able to import the recorder.
fn python(args: &[&str]) -> Command {
    let mut command = Command::new(python_path());
    command.args(args).current_dir(ROOT).env("PYTHONPATH", Path::new(ROOT).join("python"));
    command.env("OMP_NUM_THREADS", "1");
    command
}

/// Asserts that two files hold these many tensors, with the same bits.
#[track_caller]
fn assert_bit_equal(a: &str, b: &str, tensors: usize) {
    let table = tokenloom(["diff", a, b]).finish().exits(0).stdout;
    assert!(table.ends_with(&format!("all {tensors}, and {tensors} of them bit for bit\n")), "{table}");
}

/// The report of `tokenloom diff --json`, which must end with `status`.
#[track_caller]
fn diff_report(args: &[&str], status: i32) -> Value {
    serde_json::from_str(&tokenloom(["diff", "--json"]).args(args).finish().exits(status).stdout).unwrap()
}
