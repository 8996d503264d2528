//! `curate`, whole or a share at a time.

mod stage;

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyList;
use serde_json::Value;
use tokenloom_base::Result;
use tokenloom_curate::{self as curate, CurateConfig, Stage};

use self::stage::{Function, PythonStage, Raised};
use crate::errors::Raise;
use crate::objects::{Objects, reading};
use crate::prepare::EMPTY_SHARE;
use crate::settings::{from_json, to_json};

pub const STARTER_STAGES: Stages = Stages(curate::Curate::STARTER_STAGES);
pub const CHAT_STARTER_STAGES: Stages = Stages(curate::Curate::CHAT_STARTER_STAGES);

/// In Python, a list of their names.
pub struct Stages(&'static [Stage]);

impl<'py> IntoPyObject<'py> for Stages {
    type Target = PyList;
    type Output = Bound<'py, PyList>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyList::new(py, self.0.iter().map(|stage| stage.name()))
    }
}

/// Every key of a curation job: those of the TOML `file`, with `keywords` laid over them.
#[pyfunction]
pub fn resolve_curation(keywords: &str, file: Option<PathBuf>) -> PyResult<String> {
    let config = file.map(CurateConfig::load).transpose().raise()?.unwrap_or_default();
    to_json(&config.overlaid(&from_json::<Value>(keywords)?).raise()?)
}

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Curate {
    config: CurateConfig,
    overwrite: bool,
    objects: Objects,
    /// One for each `custom` among the stages.
    functions: Vec<Arc<Function>>,
}

impl Curate {
    fn call<T: Send + 'static>(
        &self,
        py: Python,
        step: impl FnOnce(curate::Curate) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (mut config, overwrite, functions) =
            (self.config.clone(), self.overwrite, self.functions.clone());
        let (raised, field) = (Raised::default(), config.field.clone().unwrap_or("text".into()));
        let theirs = raised.clone();
        let done = reading(py, &self.objects, move |stop, objects| {
            for function in functions {
                let (field, calls, raised) = (field.clone(), objects.calls.clone(), theirs.clone());
                config.add_stage(PythonStage { function, field, calls, raised });
            }
            let job = match config.inputs.first().and_then(|name| objects.open(name, &config.read_options()))
            {
                Some(corpus) => curate::Curate::of_corpus(&config, corpus?)?,
                None => curate::Curate::new(&config)?,
            };
            let advance = stop.progress("curating", None);
            step(job.overwrite(overwrite).progress(move |_, bytes, _| advance(bytes)))
        });
        done.map(|done| done.0).map_err(|error| raised.exception_of(py, &error).unwrap_or(error))
    }
}

#[pymethods]
impl Curate {
    #[new]
    #[pyo3(signature = (config, overwrite, objects = Objects::new(), functions = Vec::new()))]
    fn new(config: &str, overwrite: bool, objects: Objects, functions: Vec<Function>) -> PyResult<Self> {
        let functions = functions.into_iter().map(Arc::new).collect();
        Ok(Self { config: from_json(config)?, overwrite, objects, functions })
    }

    fn run(&self, py: Python) -> PyResult<String> {
        to_json(&self.call(py, |job| job.run())?)
    }

    /// Claims the folder, and returns the number of tasks in each phase.
    fn plan(&self, py: Python) -> PyResult<Vec<u64>> {
        self.call(py, |job| {
            job.run_share(0, EMPTY_SHARE, EMPTY_SHARE + 1)?;
            Ok(job.phases().iter().map(|phase| phase.tasks).collect())
        })
    }

    fn run_share(&self, py: Python, phase: usize, index: u64, shares: u64) -> PyResult<()> {
        self.call(py, move |job| job.run_share(phase, index, shares).map(drop))
    }

    fn commit(&self, py: Python) -> PyResult<String> {
        to_json(&self.call(py, |job| job.commit())?)
    }
}
