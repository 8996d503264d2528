//! Results on stdout, where a reader that has gone away is no error.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

pub use tokenloom_base::html::grouped;
use tokenloom_base::{Error, Message, error};

/// Why a command stopped early.
pub enum Failure {
    /// Bad usage or input, which gives exit status 2.
    Error(Error),
    /// Whoever read the output has had enough.
    ClosedPipe,
}

/// How a command ended: with 0, with 1 for a failed comparison or check, or early.
pub type Outcome = Result<ExitCode, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Commands touch other files only through the library, so a bare I/O error is stdout's.
impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Error(error!(Io, "cannot write the output: {cause}")),
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(cause: serde_json::Error) -> Self {
        io::Error::from(cause).into()
    }
}

pub(crate) fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Prints `text` and a line break to stdout, with nothing in it that a terminal would act on. A closed pipe is passed
/// over, so that a command's verdict is still its exit status.
pub fn print(text: impl Display) -> Result<(), Failure> {
    print_raw(Message::inert_lines(&text.to_string()))
}

fn print_raw(text: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Prints each text after its label.
pub fn print_lines(lines: &[(&str, String)]) -> Result<(), Failure> {
    lines.iter().try_for_each(|(label, text)| print_painted(label, &inert(text)))
}

/// The same, of a text that is inert but for our own colours.
pub(crate) fn print_painted(label: &str, text: &str) -> Result<(), Failure> {
    print_raw(format_args!("{label:<12}{text}"))
}

/// Prints a summary as one JSON object, or as labelled lines.
pub(crate) fn summary(json: bool, object: &serde_json::Value, lines: &[(&str, String)]) -> Outcome {
    match json {
        true => print(object)?,
        false => print_lines(lines)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.3}%", share * 100.0)
}

/// Spells out the characters that a terminal would act on, so that users' text stays text.
pub(crate) fn inert(text: &str) -> String {
    Message::inert(text)
}
