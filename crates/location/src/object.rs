//! What a URL names, and what is asked of the service behind it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};

use tokenloom_base::job::Stamps;
use tokenloom_base::{Result, ensure};

use crate::Location;
use crate::download::{Download, Meta, Reply, Span};
use crate::pattern::{self, Part, WILDCARDS};
use crate::retry::Failure;
use crate::url::{Host, Url};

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
use crate::remote::service;

#[cfg(not(feature = "remote"))]
fn service(_: &Url) -> Result<&'static dyn Service, Failure> {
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

    pub fn find(&self, is_wanted: &dyn Fn(&Location) -> bool) -> Result<(Location, Vec<Location>)> {
        let (url, own) = (&*self.url, Location::from(self.clone()));
        let (is_web, has_star) = (matches!(url.host, Host::Web { .. }), url.key.contains('*'));
        let as_file = || Ok((own.parent().unwrap_or(own.clone()), vec![own.clone()]));
        // As on disk, what exists is meant literally, even with brackets in its name.
        if is_web || !has_star {
            let missing = match self.meta() {
                // Some servers show a folder as an empty object.
                Ok(meta) if meta.size_bytes == Some(0) && !is_web => None,
                Ok(_) => return as_file(),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Some(cause),
                Err(cause) => return Err(own.failed("read", &cause)),
            };
            ensure!(
                !is_web || !has_star,
                Settings,
                "{url} is a glob, and an HTTP server cannot be listed; name each file"
            );
            let files = if is_web { Vec::new() } else { matches_below(url, "", is_wanted)? };
            match missing {
                _ if !files.is_empty() => return Ok((own, files)),
                None => return as_file(),
                Some(_) if !is_web && url.key.contains(WILDCARDS) => {}
                Some(cause) => return Err(own.failed("read", &cause)),
            }
        }
        let literal = &url.key[..url.key.find(WILDCARDS).unwrap_or(0)];
        let root = url.with_key(literal.rsplit_once('/').unwrap_or_default().0);
        let files = matches_below(&root, &url.key[root.prefix().len()..], is_wanted)?;
        Ok((Self::new(root).into(), files))
    }
}

/// The files below `root` that `glob` matches, and those in the folders that it matches. An empty one matches `root`.
fn matches_below(root: &Url, glob: &str, is_wanted: &dyn Fn(&Location) -> bool) -> Result<Vec<Location>> {
    let parts = pattern::parse(glob, &root.join(glob))?;
    let list = |folder: &Url, start: &str, is_recursive| {
        let listing = service(folder).and_then(|service| service.list(folder, start, is_recursive));
        listing.map_err(|failure| Location::from(Object::new(folder.clone())).failed("list", &failure.into()))
    };
    // `*.jsonl` should not list all that lies in the folders beside those files.
    let is_shallow = matches!(parts[..], [Part::Wildcard(_)]);
    let Listing { mut files, folders } = list(root, &glob[..glob.find(WILDCARDS).unwrap_or(0)], !is_shallow)?;
    let prefix = root.prefix();
    for folder in folders {
        if folder.strip_prefix(&prefix).is_some_and(|name| pattern::matches(&parts, &[name])) {
            files.extend(list(&root.with_key(folder), "", true)?.files);
        }
    }
    let mut folders = HashMap::new();
    let mut keep = |(key, meta): (String, Meta)| {
        let names: Vec<_> = key.strip_prefix(&prefix)?.split('/').collect();
        let file = Object { url: Arc::new(root.with_key(&key)), meta: Arc::new(meta.into()) }.into();
        let mut is_folder_wanted = |depth: usize| {
            let entry = folders.entry(names[..depth].join("/"));
            *entry.or_insert_with_key(|below| is_wanted(&Object::new(root.join(below)).into()))
        };
        let matched = (0..=names.len()).find(|&depth| pattern::matches(&parts, &names[..depth]))?;
        let is_named = pattern::matches(&parts, &names) && !matches!(parts.last(), Some(Part::Folders));
        (is_named || (matched + 1..names.len()).all(&mut is_folder_wanted) && is_wanted(&file))
            .then_some(file)
    };
    Ok(files.into_iter().filter_map(&mut keep).collect())
}
