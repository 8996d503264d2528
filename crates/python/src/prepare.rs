//! `prepare`, whole or a share at a time.

use pyo3::prelude::*;
use tokenloom_data::{self as data, Config, Result};

use crate::settings::from_json;
use crate::wait::interruptibly;

/// No plan has a task in this share, so running it only plans and claims the folder.
pub const EMPTY_SHARE: u64 = u64::MAX - 1;

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Prepare {
    config: Config,
    overwrite: bool,
}

impl Prepare {
    fn call<T: Send + 'static>(
        &self,
        py: Python,
        step: impl FnOnce(data::Prepare) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (config, overwrite) = (self.config.clone(), self.overwrite);
        interruptibly(py, move |stop| {
            let corpus = config.corpus()?;
            step(
                config
                    .prepare(&corpus, &stop.watch(&corpus, config.tokenize_options()?))?
                    .overwrite(overwrite),
            )
        })
    }
}

#[pymethods]
impl Prepare {
    #[new]
    fn new(config: &str, overwrite: bool) -> PyResult<Self> {
        Ok(Self { config: from_json(config)?, overwrite })
    }

    fn run(&self, py: Python) -> PyResult<()> {
        self.call(py, |job| job.run().map(drop))
    }

    /// Claims the folder, and returns the number of tasks in each phase.
    fn plan(&self, py: Python) -> PyResult<Vec<u64>> {
        self.call(py, |job| Ok(vec![job.run_share(EMPTY_SHARE, EMPTY_SHARE + 1)?.planned]))
    }

    fn run_share(&self, py: Python, _phase: usize, index: u64, shares: u64) -> PyResult<()> {
        self.call(py, move |job| job.run_share(index, shares).map(drop))
    }

    fn commit(&self, py: Python) -> PyResult<()> {
        self.call(py, |job| job.commit().map(drop))
    }
}
