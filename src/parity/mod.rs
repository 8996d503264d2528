//! One job here and in real PyTorch, compared stage by stage and bit for bit.
//!
//! The other side is `reference.py`, in a Python process that shares no logic with this one. Its
//! tensors arrive on a pipe and are compared as they come, so an epoch is never held in memory.

mod compare;
mod job;
mod python;
mod report;
mod stages;

use std::path::PathBuf;

use job::Job;
use python::{Python, Versions};
pub use report::{ParityDifference, ParityReport, ParityStage};
use stages::{Comparison, Stop};
use tch::nn;
use tokenloom_base::Result;
use tokenloom_data::Config;

use crate::train::use_deterministic_algorithms;
use crate::{InputEmbedding, Loader, choose_device};

/// Compares jobs with PyTorch. One Python process serves them all, as starting it takes seconds.
///
/// ```no_run
/// let job = tokenloom::Config::from_toml("max_length = 8\nepochs = 3")?;
/// let report = tokenloom::Parity::new().compare(&job)?;
/// assert!(report.difference.is_none(), "{report}");
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct Parity {
    path: PathBuf,
    running: Option<(Python, Versions)>,
}

impl Default for Parity {
    fn default() -> Self {
        Self::new()
    }
}

impl Parity {
    /// With the Python that `TOKENLOOM_PYTHON` names, else that of the virtual environment that
    /// holds libtorch, else `python3`. It needs `torch` and `tiktoken`, and starts at the first job.
    pub fn new() -> Self {
        Self::with_python(python::default_path())
    }

    /// With this interpreter.
    pub fn with_python(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), running: None }
    }

    /// The interpreter.
    pub fn python(&self) -> &std::path::Path {
        &self.path
    }

    /// Runs `job` on both sides. A difference is in the report; an error means that a side could not run.
    ///
    /// It seeds libtorch's global generator, from which no other thread may draw meanwhile.
    pub fn compare(&mut self, job: &Config) -> Result<ParityReport> {
        job::check(job)?;
        let device = choose_device(job.device())?;
        job.check_loader()?;
        // On a GPU, an embedding's gradient is otherwise summed in any order. `reference.py` does the same.
        let _deterministic =
            device.device().is_cuda().then(|| use_deterministic_algorithms(true)).transpose()?;
        let store = job.store()?;
        let loader =
            Loader::from(job.loader_builder_for([&store]).build(store.clone())?).tensors_on(device.device());
        let variables = nn::VarStore::new(device.device());
        let embedding = InputEmbedding::for_job(job, store.tokenizer(), variables.root())?;

        let theirs = Job::new(job, &store, loader.layout(), device.name())?;
        let (mut python, versions) = self.running.take().map_or_else(|| Python::start(&self.path), Ok)?;
        python.send(&theirs)?;
        let mut comparison = Comparison::new(&mut python);
        let outcome = (|| {
            match theirs.input.ids {
                None => comparison.tokens(&store)?,
                Some(_) => comparison.skip_stage(),
            }
            let kept = comparison.batches(job.batches(&loader)?)?;
            comparison.forward(&embedding, job.positions.unwrap_or_default(), &kept)?;
            comparison.training(&embedding, &variables, &kept[0])
        })();
        let difference = match outcome {
            Ok(()) => None,
            Err(Stop::Differs(difference)) => Some(difference),
            Err(Stop::Failed(error)) => return Err(error),
        };
        let report = ParityReport {
            torch: versions.torch.clone(),
            tiktoken: versions.tiktoken.clone(),
            device: device.to_string(),
            equal: comparison.equal,
            notes: theirs.input.note.map(String::from).into_iter().collect(),
            difference,
        };
        self.running = Some((python, versions));
        Ok(report)
    }
}
