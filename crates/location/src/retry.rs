//! Why a request failed, and the one policy for trying it again.
//!
//! The waits double from 0.1 s, so the eight retries take about 25 s. A wait that the server asks for comes on top.

use std::time::Duration;
use std::{fmt, io};

const DEFAULT_RETRIES: u32 = 8;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// The hub counts requests over five minutes. A server that asks for far more is not waited for.
const LONGEST_WAIT_ASKED: Duration = Duration::from_secs(600);

/// The cause of a failed request. It holds no URL, and nothing of a reply that could quote a key.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: io::ErrorKind,
    pub text: String,
    pub status: Option<u16>,
    /// It is the network's or the server's doing, and may pass.
    pub is_transient: bool,
    pub retry_after: Option<Duration>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
}

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        let kind = io::ErrorKind::Other;
        Self { kind, text: text.into(), status: None, is_transient: false, retry_after: None, region: None }
    }

    pub fn transient(text: impl Into<String>) -> Self {
        Self { is_transient: true, ..Self::new(text) }
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self { kind: io::ErrorKind::NotFound, ..Self::new(text) }
    }

    pub fn changed() -> Self {
        Self::new("it changed while it was being read; run this again once it is complete")
    }

    pub fn is_not_found(&self) -> bool {
        self.kind == io::ErrorKind::NotFound
    }

    /// The same, with more to its text.
    pub fn and(self, more: impl fmt::Display) -> Self {
        Self { text: format!("{}{more}", self.text), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind, failure)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        cause.downcast().unwrap_or_else(|cause| Self { kind: cause.kind(), ..Self::new(cause.to_string()) })
    }
}

/// Whether the bytes could not be had from the system or the server, as against being damaged.
pub fn is_read_failure(cause: &io::Error) -> bool {
    cause.raw_os_error().is_some() || cause.get_ref().is_some_and(|inner| inner.is::<Failure>())
}

/// The failures in a row of one request or download.
#[derive(Default)]
pub struct Retries {
    pub count: u32,
}

impl Retries {
    /// Waits for the next try, or gives `failure` back if there is to be none.
    pub fn wait(&mut self, failure: Failure) -> Result<(), Failure> {
        let asked = failure.retry_after.unwrap_or_default();
        if !failure.is_transient {
            return Err(failure);
        } else if asked > LONGEST_WAIT_ASKED {
            return Err(failure.and(format_args!(", and asks for a wait of {} s", asked.as_secs())));
        } else if self.count >= number_in("TOKENLOOM_RETRIES")?.unwrap_or(DEFAULT_RETRIES) {
            return Err(self.give_up(failure));
        }
        let wait = FIRST_WAIT.saturating_mul(1 << self.count.min(16)).min(LONGEST_WAIT);
        // Ranks that failed together should not all come back together.
        std::thread::sleep(asked + wait.mul_f64(0.75 + fastrand::f64() / 2.0));
        self.count += 1;
        Ok(())
    }

    pub fn give_up(&self, failure: Failure) -> Failure {
        if self.count == 0 { failure } else { failure.and(format_args!(" (tried {} times)", self.count + 1)) }
    }
}

/// The whole number in a variable, unless that is unset.
pub fn number_in(name: &str) -> Result<Option<u32>, Failure> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    let parse = |value: String| {
        value
            .trim()
            .parse()
            .map_err(|_| Failure::new(format!("{name} is `{value}`, and must be a whole number")))
    };
    value.map(parse).transpose()
}
