//! What a URL names, and what is asked of the service behind it.

use std::io;
use std::sync::{Arc, OnceLock};

use tokenloom_base::job::Stamps;

use crate::download::{Download, Meta, Reply, Span};
use crate::retry::Failure;
use crate::url::Url;

/// A kind of server. Each call has done its retries.
pub trait Service: Sync {
    fn head(&self, url: &Url) -> Result<Meta, Failure>;

    fn get(&self, url: &Url, known: Option<&Meta>, span: Span) -> Result<Reply, Failure>;

    /// What lies in `folder` and starts with `start`. It may give more.
    fn list(&self, folder: &Url, start: &str, is_recursive: bool) -> Result<Listing, Failure>;
}

/// By their keys.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<(String, Meta)>,
    /// Those whose files are not listed.
    pub folders: Vec<String>,
}

#[cfg(feature = "remote")]
pub use crate::remote::service;

#[cfg(not(feature = "remote"))]
pub fn service(_: &Url) -> Result<&'static dyn Service, Failure> {
    Err(no_clients())
}

#[cfg(not(feature = "remote"))]
pub fn no_clients() -> Failure {
    Failure::new("this program was built without the `remote` feature of tokenloom-location")
}

#[derive(Clone)]
pub struct Object {
    pub url: Arc<Url>,
    meta: Arc<OnceLock<Meta>>,
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

impl Eq for Object {}

impl Object {
    pub fn new(url: Url) -> Self {
        Self { url: Arc::new(url), meta: Arc::default() }
    }

    pub fn listed(url: Url, meta: Meta) -> Self {
        Self { url: Arc::new(url), meta: Arc::new(meta.into()) }
    }

    fn head(&self) -> Result<Meta, Failure> {
        service(&self.url)?.head(&self.url)
    }

    /// The first version that was seen.
    pub fn meta(&self) -> io::Result<&Meta> {
        match self.meta.get() {
            Some(meta) => Ok(meta),
            None => Ok(self.head().map(|meta| self.meta.get_or_init(|| meta))?),
        }
    }

    pub fn open(&self, start: u64, end: Option<u64>) -> io::Result<Download> {
        let (url, service) = (Arc::clone(&self.url), service(&self.url)?);
        let get = Box::new(move |known: Option<&Meta>, span| service.get(&url, known, span));
        if self.meta.get().is_none() && end.is_none_or(|end| start < end) {
            match Download::start(get.clone(), Span { start, end }) {
                // The range lies past its end.
                Err(failure) if failure.status == Some(416) => {}
                started => return Ok(started?),
            }
        }
        Ok(Download::new(get, self.meta()?.clone()))
    }

    pub fn stamp(&self, stamps: &mut Stamps) {
        // A commit of the hub never changes.
        let Some(then) = self.meta().ok().filter(|meta| meta.commit.is_none()).cloned() else { return };
        let object = self.clone();
        let has_changed = move || match object.head() {
            Ok(now) => Some(now != then),
            Err(failure) => failure.is_not_found().then_some(true),
        };
        stamps.add_object(self.url.to_string(), Box::new(has_changed));
    }
}
