//! A store.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use tokenloom_data::{self as data, Config, Corpus, TokenId};

use crate::errors::Raise;
use crate::objects::{Objects, reading};
use crate::settings::{from_json, to_json};
use crate::tokenizer::Tokenizer;
use crate::wait::interruptibly;

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Store(pub data::Store);

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python, config: &str, objects: Objects) -> PyResult<Self> {
        let config: Config = from_json(config)?;
        let (store, _) = reading(py, &objects, move |stop, objects| {
            config.store_with(&|name, options| objects.open(name, options), &|corpus, options| {
                stop.watch(corpus, options)
            })
        })?;
        Ok(Self(store))
    }

    #[staticmethod]
    fn from_text(py: Python, text: &str, config: &str) -> PyResult<Self> {
        let config: Config = from_json(config)?;
        let corpus = Corpus::from_text(text, &config.read_options()).raise()?;
        interruptibly(py, move |stop| {
            data::Store::from_corpus(&corpus, &stop.watch(&corpus, config.tokenize_options()?))
        })
        .map(Self)
    }

    #[staticmethod]
    fn from_documents(documents: Vec<PyReadonlyArray1<TokenId>>) -> PyResult<Self> {
        let documents: Vec<_> = documents.iter().map(|ids| ids.as_slice()).collect::<Result<_, _>>()?;
        Ok(Self(data::Store::from_documents(documents)))
    }

    fn split(&self, py: Python, side: &str, validation_share: f64) -> PyResult<Self> {
        py.detach(|| self.0.split(side.parse()?, validation_share)).map(Self).raise()
    }

    fn tokenizer(&self) -> Option<Tokenizer> {
        self.0.tokenizer().cloned().map(Tokenizer)
    }

    fn info(&self) -> PyResult<String> {
        to_json(&self.0.info())
    }

    fn document_count(&self) -> u64 {
        self.0.document_count()
    }

    fn token_count(&self) -> u64 {
        self.0.token_count()
    }

    fn document<'py>(&self, py: Python<'py>, index: u64) -> PyResult<Bound<'py, PyArray1<TokenId>>> {
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.document(index)).raise()?))
    }

    /// The file, the line and the kept fields.
    fn origin(&self, index: u64) -> PyResult<Option<(String, u64, String)>> {
        self.0.origin(index).raise()?.map(|own| Ok((own.file, own.line, to_json(&own.fields)?))).transpose()
    }

    fn tokens<'py>(&self, py: Python<'py>, start: u64, stop: u64) -> PyResult<Bound<'py, PyArray1<TokenId>>> {
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.tokens(start..stop)).raise()?))
    }

    fn verify(&self, py: Python) -> PyResult<Vec<String>> {
        let store = self.0.clone();
        interruptibly(py, move |stop| {
            Ok(store.verify(|_| stop.check()).iter().map(ToString::to_string).collect())
        })
    }
}
