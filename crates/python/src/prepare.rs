//! `prepare`, whole or a share at a time.

use pyo3::prelude::*;
use tokenloom_data::{self as data, Config, Result};

use crate::objects::{Objects, reading};
use crate::settings::from_json;

/// No plan has a task in this share, so running it only plans and claims the folder.
pub const EMPTY_SHARE: u64 = u64::MAX - 1;

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Prepare {
    config: Config,
    overwrite: bool,
    objects: Objects,
}

impl Prepare {
    fn call<T: Send + 'static>(
        &self,
        py: Python,
        step: impl FnOnce(data::Prepare) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (config, overwrite) = (self.config.clone(), self.overwrite);
        let done = reading(py, &self.objects, move |stop, objects| {
            let corpus = config.corpus_with(&|name, options| objects.open(name, options))?;
            let options = stop.watch(&corpus, config.tokenize_options()?);
            step(config.prepare(&corpus, &options)?.overwrite(overwrite))
        });
        Ok(done?.0)
    }
}

#[pymethods]
impl Prepare {
    #[new]
    #[pyo3(signature = (config, overwrite, objects = Objects::new()))]
    fn new(config: &str, overwrite: bool, objects: Objects) -> PyResult<Self> {
        Ok(Self { config: from_json(config)?, overwrite, objects })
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
