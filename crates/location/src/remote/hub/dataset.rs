//! Files of a dataset on the hub. A listing belongs to one commit, and its files are read from that.
//!
//! They are streamed, and never put in the cache. One that is there already is read from it.

use std::fs::File;
use std::io::{ErrorKind, Seek, SeekFrom};
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Method;
use url::form_urlencoded::byte_serialize;

use super::{cache_folder, cached_commit, call, endpoint, is_commit, is_offline};
use crate::download::{Meta, Reply, Span};
use crate::object::{Listing, Service};
use crate::remote::http::{Call, header, whole};
use crate::remote::web;
use crate::retry::Failure;
use crate::url::{Host, Url, is_name};

pub struct Datasets;

/// A file or a folder, as the API describes it.
#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    #[serde(default)]
    size: u64,
    /// The hash of its blob in git.
    #[serde(default)]
    oid: String,
}

impl Entry {
    fn meta(&self, commit: &str) -> Meta {
        Meta { size_bytes: Some(self.size), tag: self.oid.clone(), commit: Some(commit.into()) }
    }
}

impl Service for Datasets {
    fn head(&self, url: &Url) -> Result<Meta, Failure> {
        let missing = || Failure::not_found("the dataset has no such file or folder");
        if url.key.is_empty() {
            return Err(missing());
        }
        let asked = commit(url).and_then(|commit| {
            let (api, form) =
                (api(url, &format!("paths-info/{commit}")), format!("paths={}", encoded(&url.key)));
            let headers = vec![("content-type", "application/x-www-form-urlencoded".into())];
            let post = Call { method: Method::POST, headers, body: form.as_bytes(), ..call(&api) };
            let (entries, _): (Vec<Entry>, _) = ask(&post)?;
            let file = entries.iter().find(|entry| entry.r#type == "file" && entry.path == url.key);
            file.map(|entry| entry.meta(&commit)).ok_or_else(missing)
        });
        asked.or_else(|failure| {
            let Some(commit) = commit_in_cache(url).filter(|_| failure.is_transient) else {
                return Err(failure);
            };
            match in_cache(url, &commit).map(|path| path.metadata()) {
                Some(Ok(found)) if found.is_file() => {
                    Ok(Meta { size_bytes: Some(found.len()), tag: commit.clone(), commit: Some(commit) })
                }
                Some(Err(cause)) if cause.kind() == ErrorKind::NotADirectory => Err(missing()),
                _ => Err(with_cache_advice(url, failure)),
            }
        })
    }

    fn get(&self, url: &Url, known: Option<&Meta>, span: Span) -> Result<Reply, Failure> {
        let meta = known.cloned().map_or_else(|| self.head(url), Ok)?;
        let commit = meta.commit.as_deref().unwrap_or_default();
        let cached = in_cache(url, commit).and_then(|path| File::open(path).ok());
        if let Some(mut file) =
            cached.filter(|file| file.metadata().ok().map(|found| found.len()) == meta.size_bytes)
        {
            file.seek(SeekFrom::Start(span.start))?;
            return Ok(Reply { span: Span { end: meta.size_bytes, ..span }, meta, body: Box::new(file) });
        }
        let resolve =
            format!("{}/datasets/{}/resolve/{commit}/{}", endpoint(), names(url).0, encoded_path(&url.key));
        let reply = web::get(call(&resolve), span).map_err(with_access_advice)?;
        if reply.meta.size_bytes.is_some_and(|size| Some(size) != meta.size_bytes) {
            return Err(Failure::new("the hub sends a file of another size than it lists"));
        }
        Ok(Reply { meta, ..reply })
    }

    fn list(&self, folder: &Url, _: &str, is_recursive: bool) -> Result<Listing, Failure> {
        let commit = commit(folder).map_err(|failure| with_cache_advice(folder, failure))?;
        let tree = api(folder, format!("tree/{commit}/{}", encoded_path(&folder.key)).trim_end_matches('/'));
        let (mut next, mut listing) = (Some(format!("{tree}?recursive={is_recursive}")), Listing::default());
        while let Some(page) = next {
            let token = super::token().filter(|_| page.starts_with(&format!("{}/", endpoint())));
            let entries: Vec<Entry>;
            (entries, next) = match ask(&Call { token, ..Call::get(&page) }) {
                Err(failure)
                    if failure.is_not_found() && page.starts_with(&tree) && listing.files.is_empty() =>
                {
                    break;
                }
                answer => answer?,
            };
            for entry in entries {
                match &*entry.r#type {
                    // The dataset's card is no part of its data.
                    "file" if entry.path != "README.md" => {
                        listing.files.push((entry.path.clone(), entry.meta(&commit)))
                    }
                    "directory" if !is_recursive => listing.folders.push(entry.path),
                    _ => {}
                }
            }
        }
        Ok(listing)
    }
}

/// The repository's id, and the revision.
fn names(url: &Url) -> (&str, &str) {
    let Host::Dataset { id, revision } = &url.host else { unreachable!("each host has its own service") };
    (id, revision)
}

fn api(url: &Url, route: &str) -> String {
    format!("{}/api/datasets/{}/{route}", endpoint(), names(url).0)
}

/// The commit that the revision is at now.
fn commit(url: &Url) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct About {
        sha: String,
    }
    let revision = names(url).1;
    if is_offline() {
        return Err(Failure::transient("HF_HUB_OFFLINE is set"));
    } else if is_commit(revision) {
        return Ok(revision.into());
    }
    let (About { sha }, _) = ask(&call(&api(url, &format!("revision/{}?expand=sha", encoded(revision)))))?;
    Some(sha).filter(|sha| is_name(sha)).ok_or_else(|| Failure::new("the hub names no commit"))
}

/// An answer of the API, and the URL of its next page.
fn ask<T: DeserializeOwned>(call: &Call) -> Result<(T, Option<String>), Failure> {
    let asked = call.send(|answer| {
        let answer = whole(answer)?;
        let links = header(answer.headers(), "link").unwrap_or_default().split('<');
        let next =
            links.filter_map(|link| link.split_once('>')).find(|(_, about)| about.contains("rel=\"next\""));
        let value = serde_json::from_slice(answer.body()).map_err(|cause| Failure {
            is_transient: cause.is_eof(),
            ..Failure::new(format!("the hub's answer cannot be read: {cause}"))
        })?;
        Ok((value, next.map(|(url, _)| url.to_owned())))
    });
    asked.map_err(with_access_advice)
}

fn with_access_advice(failure: Failure) -> Failure {
    // A user who is signed in gets a 404 for a dataset that is private.
    match matches!(failure.status, Some(401 | 403)) || failure.text.contains("RepoNotFound") {
        true => {
            failure.and("; check the name, and for a gated or private dataset, get access and set HF_TOKEN")
        }
        false => failure,
    }
}

/// The cache does not know whether it has all of a folder, so the user has to say that it will do.
fn with_cache_advice(url: &Url, failure: Failure) -> Failure {
    let snapshot = commit_in_cache(url).and_then(|commit| in_cache(&url.with_key(""), &commit));
    match snapshot.filter(|snapshot| failure.is_transient && snapshot.is_dir()) {
        Some(snapshot) => {
            failure.and(format_args!("; to read what the cache has of it, name {}", snapshot.display()))
        }
        None => failure,
    }
}

fn commit_in_cache(url: &Url) -> Option<String> {
    cached_commit(&cache_folder("datasets", names(url).0)?, names(url).1)
}

fn in_cache(url: &Url, commit: &str) -> Option<PathBuf> {
    let snapshot = cache_folder("datasets", names(url).0)?.join("snapshots").join(commit);
    url.key.split('/').all(|name| name != "..").then(|| snapshot.join(url.key.trim_start_matches('/')))
}

fn encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

fn encoded_path(key: &str) -> String {
    encoded(key).replace("%2F", "/")
}
