//! The one error type. A message says where, what was expected, what was found and what to do.

use std::{fmt, io, path::Path};

use crate::Message;

/// The result of anything in tokenloom that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, for callers that act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused to open, read or write a file.
    Io,
    /// An input is malformed, or holds too little to work with.
    Input,
    /// A setting is out of range, or does not go with another.
    Settings,
    /// An id or position lies outside the vocabulary or table that it was given to.
    OutOfRange,
    /// A token store is damaged, unfinished, or from a later release.
    Store,
    /// A saved loader state is damaged, or belongs to other data or settings.
    State,
    /// A stated limit was passed.
    Limit,
    /// libtorch, or the device under it, failed.
    Torch,
    /// A worker thread panicked.
    Worker,
}

/// A failure, with a message that is ready to show to a user.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Message,
    /// The system's reason, and its number for that.
    cause: Option<(io::ErrorKind, Option<i32>)>,
}

impl Error {
    /// An error of your own, for instance from a closure that runs on the loader's workers.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::of(kind, Message::new(message))
    }

    #[doc(hidden)]
    pub fn of(kind: ErrorKind, message: Message) -> Self {
        Self { kind, message, cause: None }
    }

    /// A failed attempt to `verb` (read, write, …) the file at `path`.
    pub fn io(verb: &str, path: &Path, cause: &io::Error) -> Self {
        let error = Self::new(ErrorKind::Io, format!("cannot {verb} {}: {cause}", path.display()));
        Self { cause: Some((cause.kind(), cause.raw_os_error())), ..error }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Why the system refused, if it did.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.cause.map(|cause| cause.0)
    }

    /// The system's number for that, `errno`.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.cause?.1
    }

    /// The settings that its advice names, as config keys.
    pub fn settings(&self) -> impl Iterator<Item = &str> {
        self.message.settings()
    }

    /// The same error, with `place` before its message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        self.reworded(|message| message.at(place))
    }

    #[doc(hidden)]
    pub fn message(&self) -> &Message {
        &self.message
    }

    #[doc(hidden)]
    pub fn reworded(self, change: impl FnOnce(Message) -> Message) -> Self {
        Self { message: change(self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

// `main` and `unwrap` print errors with `Debug`, so it has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.message, self.kind)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] of the named kind from a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::of($crate::ErrorKind::$kind, $crate::message!($($message)+))
    };
}

/// Returns an [`Error`] of the named kind unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error!($kind, $($message)+)),
        }
    };
}

/// Adds the file and the action to an [`io::Error`].
pub trait OnFile<T> {
    /// `verb` completes "cannot …".
    fn on(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> OnFile<T> for io::Result<T> {
    fn on(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(verb, path, &cause))
    }
}

/// Runs `work`, and turns a panic in it into the panic's message.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|payload| {
        let literal = payload.downcast_ref::<&str>().map(|text| (*text).to_owned());
        literal.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap_or_else(|| "no message".into())
    })
}

/// "; did you mean `x`?" for the candidate nearest to `word`, or nothing if none is near.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&word.to_lowercase(), name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.75 => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}
