//! The files that a URL names: an object, those in a folder, or those that a glob matches.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind::{NotFound, PermissionDenied};

use tokenloom_base::{Result, ensure};

use crate::Location;
use crate::destination::CLAIM_FILE;
use crate::download::Meta;
use crate::object::{Listing, Object, service};
use crate::pattern::{self, Part, WILDCARDS};
use crate::url::{Host, Url};

/// What our jobs write last.
const MANIFESTS: [&str; 2] = ["manifest.json", "report.json"];

type IsWanted<'a> = &'a dyn Fn(&Location) -> bool;

/// The folder that names are relative to, and the files in no set order.
pub fn find(object: &Object, is_wanted: IsWanted) -> Result<(Location, Vec<Location>)> {
    let (url, own) = (&*object.url, Location::from(object.clone()));
    let as_file = || Ok((own.parent().unwrap_or(own.clone()), vec![own.clone()]));
    let has_star = url.key.contains('*');
    if matches!(url.host, Host::Web { .. }) {
        ensure!(!has_star, Settings, "{url} is a glob, and an HTTP server cannot be listed; name each file");
        return object.meta().map_or_else(|cause| Err(own.failed("read", &cause)), |_| as_file());
    }
    // As on disk, what exists is meant literally, even with brackets in its name.
    if !has_star {
        let missing = match object.meta() {
            // Some servers show a folder as an empty object.
            Ok(meta) if meta.size_bytes == Some(0) => None,
            Ok(_) => return as_file(),
            // Keys for one folder alone may be refused the folder's own name.
            Err(cause) if matches!(cause.kind(), NotFound | PermissionDenied) => Some(cause),
            Err(cause) => return Err(own.failed("read", &cause)),
        };
        match (matches_below(url, "", is_wanted), missing) {
            (Ok(files), _) if !files.is_empty() => return Ok((own, files)),
            (_, None) => return as_file(),
            (Ok(_), Some(_)) if url.key.contains(WILDCARDS) => {}
            (Ok(_), Some(cause)) => return Err(own.failed("read", &cause)),
            (Err(error), Some(_)) => return Err(error),
        }
    }
    let literal = &url.key[..url.key.find(WILDCARDS).unwrap_or(0)];
    let root = url.with_key(literal.rsplit_once('/').unwrap_or_default().0);
    let files = matches_below(&root, &url.key[root.prefix().len()..], is_wanted)?;
    Ok((root.into(), files))
}

/// The files below `root` that `glob` matches, and those in the folders that it matches. An empty one matches `root`.
fn matches_below(root: &Url, glob: &str, is_wanted: IsWanted) -> Result<Vec<Location>> {
    let (parts, prefix) = (pattern::parse(glob, &root.join(glob))?, root.prefix());
    let files = listed(root, glob, &parts)?;
    let mut folders = HashMap::new();
    let mut keep = |(key, meta): (String, Meta)| {
        let names: Vec<_> = key.strip_prefix(&prefix)?.split('/').collect();
        let matched = (0..=names.len()).find(|&depth| pattern::matches(&parts, &names[..depth]))?;
        let is_named = pattern::matches(&parts, &names) && !matches!(parts.last(), Some(Part::Folders));
        let is_folder_wanted = |depth: usize| {
            *folders
                .entry(names[..depth].join("/"))
                .or_insert_with_key(|below| is_wanted(&root.join(below).into()))
        };
        let file = Object::listed(root.with_key(&key), meta).into();
        (is_named || (matched + 1..names.len()).all(is_folder_wanted) && is_wanted(&file)).then_some(file)
    };
    Ok(files.into_iter().filter_map(&mut keep).collect())
}

/// All that could match. As on disk, what a job has not committed is not seen.
fn listed(root: &Url, glob: &str, parts: &[Part]) -> Result<Vec<(String, Meta)>> {
    let list = |folder: &Url, start: &str, is_recursive| {
        let listing = service(folder).and_then(|service| service.list(folder, start, is_recursive));
        listing.map_err(|failure| Location::from(folder.clone()).failed("list", &failure.into()))
    };
    // `*.jsonl` should not list all that lies in the folders beside those files.
    let is_shallow = matches!(parts, [Part::Wildcard(_)]);
    let Listing { mut files, folders } = list(root, &glob[..glob.find(WILDCARDS).unwrap_or(0)], !is_shallow)?;
    for folder in folders {
        if folder.strip_prefix(&root.prefix()).is_some_and(|name| pattern::matches(parts, &[name])) {
            files.extend(list(&root.with_key(folder), "", true)?.files);
        }
    }
    if matches!(root.host, Host::Bucket { .. }) {
        // A result is at most one folder deep.
        for folder in [root.clone()].into_iter().chain(root.parent()) {
            let has = |name: &str| Location::from(folder.join(name)).is_file() == Ok(true);
            ensure!(
                !has(CLAIM_FILE) || MANIFESTS.into_iter().any(has),
                Store,
                "{folder} is unfinished; run the job that writes it again"
            );
        }
    }
    let keys: HashSet<_> = files.iter().map(|(key, _)| &key[..]).collect();
    let is_committed =
        |prefix: &&str| MANIFESTS.iter().any(|name| keys.contains(&*format!("{prefix}{name}")));
    let claimed =
        keys.iter().filter_map(|key| key.strip_suffix(CLAIM_FILE).filter(|prefix| prefix.ends_with('/')));
    let unfinished: Vec<_> = claimed.filter(|prefix| !is_committed(prefix)).map(str::to_owned).collect();
    files.retain(|(key, _)| !unfinished.iter().any(|prefix| key.starts_with(prefix)));
    Ok(files)
}
