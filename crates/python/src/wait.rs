//! Waiting without the GIL, and answering Ctrl-C meanwhile.
//!
//! Python runs signal handlers only on its main thread, when asked. So long work goes to another
//! thread, while the caller's looks for signals. Interrupted work unwinds out of its next progress
//! report, which to the library is a gentler form of being killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokenloom_base::Result;
use tokenloom_data::{Corpus, TokenizeOptions};

use crate::errors::Raise;

const POLL: Duration = Duration::from_millis(50);
/// How long interrupted work gets to tidy up. Work that is blocked on a pipe is left behind.
const GRACE: Duration = Duration::from_secs(1);

/// Tells work that its caller has gone.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Unwinds if the caller was interrupted. Unlike a panic, that prints nothing.
    pub fn check(&self) {
        if self.0.load(Relaxed) {
            std::panic::resume_unwind(Box::new("interrupted"));
        }
    }

    /// A progress callback that checks for an interruption, and moves a bar if stderr is a terminal.
    pub fn progress(
        &self,
        action: &'static str,
        total_bytes: Option<u64>,
    ) -> impl Fn(u64) + Send + Sync + use<> {
        let (stop, advance) = (self.clone(), tokenloom_cli::progress_bar(action, total_bytes));
        move |bytes| {
            stop.check();
            advance(bytes);
        }
    }

    pub fn watch(&self, corpus: &Corpus, options: TokenizeOptions) -> TokenizeOptions {
        options.progress(self.progress("tokenizing", corpus.size_bytes()))
    }
}

/// Runs `work` to its end, or until a signal's handler raises.
pub fn interruptibly<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Stop) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (stop, (sender, mut receiver)) = (Stop::default(), channel());
    let watched = stop.clone();
    let thread = std::thread::Builder::new().spawn(move || drop(sender.send(work(&watched))))?;
    match receive(py, &mut receiver) {
        Ok(outcome) => match (outcome, py.detach(|| thread.join())) {
            (Some(result), _) => result.raise(),
            (None, _) => Err(PyRuntimeError::new_err("this is a bug in tokenloom, which panicked")),
        },
        Err(interruption) => {
            stop.0.store(true, Relaxed);
            py.detach(move || drop(receiver.recv_timeout(GRACE)));
            Err(interruption)
        }
    }
}

/// The next message, or `None` once the sender is gone.
pub fn receive<T: Send>(py: Python, receiver: &mut Receiver<T>) -> PyResult<Option<T>> {
    loop {
        // A receiver may move to another thread, but not be shared with one.
        let held = &mut *receiver;
        match py.detach(move || held.recv_timeout(POLL)) {
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            outcome => return Ok(outcome.ok()),
        }
    }
}
