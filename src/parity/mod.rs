//! One job here and in real PyTorch, compared stage by stage and bit for bit.
//!
//! The other side is `reference.py`, in a Python process that shares no logic with this one. Its
//! tensors arrive on a pipe and are compared as they come, so an epoch is never held in memory.

mod compare;
mod job;
mod python;
mod report;

use std::path::PathBuf;

use job::{EMBEDDED_BATCHES, Job, LEARNING_RATE};
use python::{Python, Versions};
pub use report::{Difference, ParityReport, ParityStage};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};
use tokenloom_data::{Config, Error, Result, Store};

use crate::error::Doing;
use crate::{InputEmbedding, Loader, TensorBatch, choose_device};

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
    idle: Option<(Python, Versions)>,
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
        Self::with_python(Python::default_path())
    }

    /// With this interpreter.
    pub fn with_python(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), idle: None }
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
        job.loader_builder().check()?;
        let store = job.store()?;
        let loader = Loader::from(job.loader_builder().build(store.clone())?).tensors_for(device.device());
        let variables = nn::VarStore::new(device.device());
        let embedding = InputEmbedding::for_job(job, store.tokenizer(), variables.root())?;
        // Python would report an id that the table lacks as a failure of its own.
        job.batches(&loader)?
            .take(1)
            .try_for_each(|batch| embedding.forward(&batch?.to_device(device.device())?).map(drop))?;

        let theirs = Job::new(job, &store, device.name())?;
        let (mut python, versions) = self.idle.take().map_or_else(|| Python::start(&self.path), Ok)?;
        python.send(&theirs)?;
        let mut comparison = Comparison { python: &mut python, equal: Vec::new(), values: 0 };
        let outcome = (|| {
            if theirs.input.ids.is_none() {
                comparison.tokens(&store)?;
            }
            let kept = comparison.batches(job.batches(&loader)?, device.device())?;
            comparison.model(&embedding, &variables, &kept)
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
        // After a difference the process is in the middle of a job, and is ended.
        self.idle = report.difference.is_none().then_some((python, versions));
        Ok(report)
    }
}

enum Stop {
    Differs(Difference),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Goes through our side's tensors in the order in which `reference.py` sends its own.
struct Comparison<'a> {
    python: &'a mut Python,
    equal: Vec<ParityStage>,
    /// How many have been compared in the current stage.
    values: u64,
}

impl Comparison<'_> {
    fn tokens(&mut self, store: &Store) -> Result<(), Stop> {
        let ids: Vec<i64> = store.tokens(0..store.token_count())?.into_iter().map(i64::from).collect();
        self.expect("tokens", "tokens", None, &Tensor::f_from_slice(&ids).doing("hold the tokens")?)?;
        self.passed("tokens", format!("the ids of {} document(s)", store.document_count()));
        Ok(())
    }

    /// Returns the first batches, on `device`.
    fn batches(
        &mut self,
        batches: impl Iterator<Item = Result<TensorBatch>>,
        device: Device,
    ) -> Result<Vec<TensorBatch>, Stop> {
        let (mut kept, mut steps, mut epochs) = (Vec::new(), 0, 0);
        for batch in batches {
            let batch = batch?.to_device(device)?;
            self.expect("batches", "inputs", Some(steps), batch.inputs())?;
            self.expect("batches", "targets", Some(steps), batch.targets())?;
            (steps, epochs) = (steps + 1, batch.info().epoch + 1);
            kept.extend((kept.len() < EMBEDDED_BATCHES).then_some(batch));
        }
        let values = self.values;
        self.expect("batches", "steps", None, &Tensor::from(steps as i64))?;
        self.values = values;
        self.passed("batches", format!("inputs and targets of {steps} batch(es) in {epochs} epoch(s)"));
        Ok(kept)
    }

    fn model(
        &mut self,
        embedding: &InputEmbedding,
        variables: &nn::VarStore,
        batches: &[TensorBatch],
    ) -> Result<(), Stop> {
        let tables = [
            ("token weights", "token_embedding.weight", embedding.token().weight()),
            ("position weights", "position_embedding.weight", embedding.position().weight()),
        ];
        for (stage, name, weight) in tables {
            self.expect(stage, name, None, weight)?;
            self.passed(stage, format!("the table, {:?}", weight.size()));
        }

        for (step, batch) in batches.iter().enumerate() {
            self.expect("embeddings", "embeddings", Some(step), &embedding.forward(batch)?)?;
        }
        self.passed("embeddings", format!("token + position of the first {} batch(es)", batches.len()));

        let mut optimizer = nn::Sgd::default().build(variables, LEARNING_RATE).doing("make an optimizer")?;
        let loss = embedding.forward(&batches[0])?.f_square().and_then(|squares| squares.f_mean(Kind::Float));
        loss.and_then(|loss| loss.f_backward()).doing("find gradients")?;
        for (_, name, weight) in tables {
            self.expect(
                "gradients",
                &format!("{name}.grad"),
                None,
                &weight.f_grad().doing("read gradients")?,
            )?;
        }
        self.passed("gradients", "both tables, for the mean square of the first batch".into());

        optimizer.step();
        tables.iter().try_for_each(|(_, name, weight)| self.expect("optimizer step", name, None, weight))?;
        self.passed("optimizer step", format!("both tables, after SGD with lr {LEARNING_RATE}"));
        Ok(())
    }

    fn expect(
        &mut self,
        stage: &'static str,
        name: &str,
        step: Option<usize>,
        ours: &Tensor,
    ) -> Result<(), Stop> {
        self.values += ours.numel() as u64;
        let Some(mismatch) = compare::next_mismatch(self.python, name, ours)? else { return Ok(()) };
        Err(Stop::Differs(Difference {
            stage,
            tensor: step.map_or_else(|| name.to_owned(), |step| format!("{name}.{step}")),
            index: mismatch.index,
            tokenloom: mismatch.ours,
            pytorch: mismatch.theirs,
        }))
    }

    fn passed(&mut self, stage: &'static str, compared: String) {
        self.equal.push(ParityStage { stage, values: std::mem::take(&mut self.values), compared });
    }
}
