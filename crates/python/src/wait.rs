//! Waiting without the GIL, and answering Ctrl-C meanwhile.
//!
//! Python runs signal handlers only on its main thread, when asked. So long work goes to another
//! thread, while the caller's looks for signals. Interrupted work unwinds out of its next progress
//! report, which to the library is a gentler form of being killed. The waiting thread also runs whatever
//! Python code the work asks it to.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select_biased, unbounded};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use tokenloom_base::pipeline::lock;
use tokenloom_base::{ErrorKind, Result, error};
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
    Ok(Caller::new().0.run(py, work)?.0)
}

type Call = Box<dyn FnOnce(Python) -> PyResult<()> + Send>;

/// The means by which other threads have a [`Caller`] run Python code.
#[derive(Clone)]
pub struct Calls(Sender<Call>);

impl Calls {
    /// Waits until the caller has run `function`. The error stands for its exception, which the caller keeps.
    pub fn call<T: Send + 'static>(
        &self,
        function: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, reply) = bounded(1);
        drop(self.0.send(Box::new(move |py| function(py).map(|value| drop(sender.send(value))))));
        reply.recv().map_err(|_| error!(Worker, "reading a Python object was interrupted"))
    }
}

/// The side of a Python thread that waits for work.
pub struct Caller {
    calls: Receiver<Call>,
    /// Keeps the channel open, since a closed one is always ready.
    _open: Calls,
    /// That of a call, until the error that stands for it has come through the work, in its place.
    exception: Mutex<Option<PyErr>>,
}

impl Caller {
    pub fn new() -> (Self, Calls) {
        let (sender, calls) = unbounded();
        (Self { calls, _open: Calls(sender.clone()), exception: Mutex::default() }, Calls(sender))
    }

    /// Runs `work` as [`interruptibly`] does, and its calls. It comes back for those of a stream that the work made.
    pub fn run<T: Send + 'static>(
        self,
        py: Python,
        work: impl FnOnce(&Stop) -> Result<T> + Send + 'static,
    ) -> PyResult<(T, Self)> {
        let (stop, (sender, receiver)) = (Stop::default(), bounded(1));
        let watched = stop.clone();
        let thread = std::thread::Builder::new().spawn(move || drop(sender.send(work(&watched))))?;
        match self.receive(py, &receiver) {
            Ok(outcome) => match (outcome, py.detach(|| thread.join())) {
                (Some(result), _) => Ok((self.raise(result)?, self)),
                (None, _) => Err(PyRuntimeError::new_err("this is a bug in tokenloom, which panicked")),
            },
            Err(interruption) => {
                stop.0.store(true, Relaxed);
                drop(self);
                py.detach(move || drop(receiver.recv_timeout(GRACE)));
                Err(interruption)
            }
        }
    }

    /// The next message, or `None` once the sender is gone. Calls come first, so that the work stays ahead.
    pub fn receive<T: Send>(&self, py: Python, receiver: &Receiver<T>) -> PyResult<Option<T>> {
        loop {
            let woken = py.detach(|| {
                select_biased! {
                    recv(self.calls) -> call => Err(call.ok()),
                    recv(receiver) -> message => Ok(message.ok()),
                    default(POLL) => Err(None),
                }
            });
            match woken.map_err(|call| call.map_or(Ok(()), |call| call(py))) {
                Ok(message) => return Ok(message),
                Err(Ok(())) => py.check_signals()?,
                // Dropping an earlier one may run Python, so the lock goes first.
                Err(Err(exception)) if exception.is_instance_of::<PyException>(py) => {
                    let _earlier = lock(&self.exception).replace(exception);
                }
                Err(Err(interruption)) => return Err(interruption),
            }
        }
    }

    /// The result, with a call's own exception in the place of the error that stands for it.
    pub fn raise<T>(&self, result: Result<T>) -> PyResult<T> {
        let is_ours = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Worker);
        let exception = lock(&self.exception).take_if(|_| is_ours);
        exception.map_or_else(|| result.raise(), Err)
    }
}
