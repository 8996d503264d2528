//! The hub's routes for datasets, written from its API's reference. Files are sent from a second server, as from a CDN.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::http::{decoded, hash};
use super::{Reply, Request, Server};
use crate::remote::Files;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const TOKEN: &str = "hf_dummy_token";
const REVISIONS: [&str; 3] = ["main", "refs/convert/parquet", COMMIT];
const PAGE_ENTRIES: usize = 2;

/// Every dataset has the same files. The owner `private` needs [`TOKEN`], and `nobody` has none.
pub struct Hub {
    pub api: Server,
    pub storage: Server,
}

impl Hub {
    pub fn start(files: Files) -> Self {
        let files = Arc::new(files);
        let stored = Arc::clone(&files);
        let storage = Server::start(move |request| Reply::file(request, &stored[&request.path()[1..]]));
        let storage_url = storage.url.clone();
        Self { api: Server::start(move |request| answer(request, &files, &storage_url)), storage }
    }
}

fn answer(request: &Request, files: &Files, storage: &str) -> Reply {
    let missing = |code: &str| Reply::new(404, "").with("x-error-code", code);
    let path = request.target.split('?').next().unwrap();
    let parts: Vec<_> = path.trim_start_matches("/api").splitn(7, '/').collect();
    let ["", "datasets", owner, name, ref route @ ..] = parts[..] else { return Reply::new(404, "") };
    let is_signed_in = request.header("authorization") == format!("Bearer {TOKEN}");
    if owner == "nobody" || owner == "private" && !is_signed_in {
        return Reply { status: if is_signed_in { 404 } else { 401 }, ..missing("RepoNotFound") };
    } else if route.get(1).is_some_and(|revision| !REVISIONS.contains(&&*decoded(revision))) {
        return missing("RevisionNotFound");
    }
    let (all, below) = (entries(files), decoded(route.get(2).unwrap_or(&"")));
    let path_of = |entry: &Value| entry["path"].as_str().unwrap().to_owned();
    match route.first().copied().unwrap_or("revision") {
        "revision" => Reply::new(200, json!({"id": format!("{owner}/{name}"), "sha": COMMIT}).to_string()),
        "paths-info" => {
            let form = String::from_utf8_lossy(&request.body).replace('+', " ");
            let paths: Vec<_> =
                form.split('&').filter_map(|pair| pair.strip_prefix("paths=")).map(decoded).collect();
            Reply::new(
                200,
                Value::from_iter(all.into_iter().filter(|entry| paths.contains(&path_of(entry)))).to_string(),
            )
        }
        "tree" => {
            let is_recursive =
                request.parameter("recursive").is_some_and(|value| value.eq_ignore_ascii_case("true"));
            let prefix = if below.is_empty() { below } else { format!("{below}/") };
            let is_listed = |entry: &Value| {
                path_of(entry).strip_prefix(&prefix).is_some_and(|rest| is_recursive || !rest.contains('/'))
            };
            let listed: Vec<_> = all.into_iter().filter(is_listed).collect();
            let page = request.parameter("cursor").map_or(0, |page| page.parse().unwrap());
            let Some(own) = listed.chunks(PAGE_ENTRIES).nth(page) else { return missing("EntryNotFound") };
            let (reply, host) = (Reply::new(200, json!(own).to_string()), request.header("host"));
            let next =
                format!("<http://{host}{path}?recursive={is_recursive}&cursor={}>; rel=\"next\"", page + 1);
            if (page + 1) * PAGE_ENTRIES < listed.len() { reply.with("link", next) } else { reply }
        }
        "resolve" if files.contains_key(&below) => Reply::new(302, "")
            .with("location", format!("{storage}/{}?Signature=dummy-signature", route[2]))
            .with("x-repo-commit", COMMIT)
            .with("x-linked-etag", hash(&files[&below]))
            .with("x-linked-size", files[&below].len()),
        _ => missing("EntryNotFound"),
    }
}

fn entries(files: &Files) -> Vec<Value> {
    let folders = files.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    let folder = |path| json!({"type": "directory", "oid": COMMIT, "size": 0, "path": path});
    let file = |(path, bytes): (_, &Vec<u8>)| json!({"type": "file", "oid": hash(bytes), "size": bytes.len(), "path": path});
    BTreeSet::from_iter(folders).into_iter().map(folder).chain(files.iter().map(file)).collect()
}
