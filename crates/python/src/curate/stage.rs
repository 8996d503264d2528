//! A Python function as a curation stage.
//!
//! Workers ask the thread that called us to run it, one batch at a time. So it needs no lock, and Ctrl-C reaches it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure, error};
use tokenloom_curate::{CustomStage, Decision, Document};

use crate::wait::Calls;

/// A rejection's reason lives as long as the program, so a process may have only so many.
const MAX_REASONS: usize = 10_000;

/// The members of a record that was edited, each with its JSON if that is new.
type Members = Vec<(String, Option<String>)>;
/// A record's members if it was edited, and the reason and detail if it is dropped.
type Outcome = (Option<Members>, Option<(String, String)>);

/// What `_stages.py` makes of a user's stage.
#[derive(FromPyObject)]
pub struct Function {
    name: String,
    version: Option<String>,
    batch_size: usize,
    /// Takes lines of JSON, and returns an [`Outcome`] for each.
    judge_lines: Py<PyAny>,
}

/// What the functions of a job have raised, each under its text. Workers run ahead, so there may be several.
#[derive(Clone, Default)]
pub struct Raised(Arc<Mutex<Vec<(String, PyErr)>>>);

impl Raised {
    /// The exception that `error` stands for, with a note of the stage and the documents.
    pub fn exception_of(&self, py: Python, error: &PyErr) -> Option<PyErr> {
        let (message, all) = (error.value(py).to_string(), std::mem::take(&mut *lock(&self.0)));
        let (text, exception) = all.into_iter().find(|(text, _)| message.ends_with(text))?;
        let place = message[..message.len() - text.len()].trim_end_matches([':', ' ']);
        let _ = exception.value(py).call_method1("add_note", (place,));
        Some(exception)
    }
}

pub struct PythonStage {
    pub function: Arc<Function>,
    /// Where a record's text is.
    pub field: String,
    pub calls: Calls,
    pub raised: Raised,
}

impl CustomStage for PythonStage {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn version(&self) -> Option<String> {
        self.function.version.clone()
    }

    fn batch_size(&self) -> usize {
        self.function.batch_size
    }

    fn judge(&self, document: &mut Document) -> Result<Decision> {
        Ok(self.judge_batch(&mut [document])?.remove(0))
    }

    fn judge_batch(&self, documents: &mut [&mut Document]) -> Result<Vec<Decision>> {
        let lines: Vec<_> = documents.iter().map(|document| document.to_json()).collect();
        let (function, raised) = (Arc::clone(&self.function), self.raised.clone());
        let outcomes: Vec<Outcome> = self.calls.call(move |py| {
            match function.judge_lines.call1(py, (lines,)).and_then(|outcomes| outcomes.extract(py)) {
                Ok(outcomes) => Ok(Ok(outcomes)),
                Err(exception) if exception.is_instance_of::<PyException>(py) => {
                    let error = error!(Worker, "it raised {exception}");
                    lock(&raised.0).push((error.to_string(), exception));
                    Ok(Err(error))
                }
                Err(interruption) => Err(interruption),
            }
        })??;
        let decide = |(document, (members, dropped)): (&mut &mut Document, Outcome)| {
            members.map_or(Ok(()), |members| document.set_members(&members, &self.field))?;
            let Some((reason, detail)) = dropped else { return Ok(Decision::Keep) };
            Ok(Decision::Drop { reason: interned(reason)?, detail })
        };
        documents.iter_mut().zip(outcomes).map(decide).collect()
    }
}

fn interned(reason: String) -> Result<&'static str> {
    static REASONS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut reasons = lock(&REASONS);
    if let Some(known) = reasons.get(&*reason) {
        return Ok(known);
    }
    ensure!(
        reasons.len() < MAX_REASONS,
        Limit,
        "stages have given {MAX_REASONS} different reasons, which is the limit"
    );
    let reason = reason.leak();
    reasons.insert(reason);
    Ok(reason)
}
