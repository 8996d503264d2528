//! Files of a model on the hub.
//!
//! A file in the cache is used without asking the hub, and so is the note that a file does not exist.
//! Files go straight into `snapshots`, as the hub's clients put them where there are no symbolic links.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tokenloom_base::error::OnFile;
use tokenloom_base::files::{PendingFile, write_atomically};
use tokenloom_base::{Error, Result, ensure, error};
use ureq::Body;
use ureq::http::{Method, Response};

use super::{cache_folder, cached_commit, call, endpoint, is_offline};
use crate::Location;
use crate::download::{Download, Meta, Span};
use crate::remote::http::{Call, header};
use crate::remote::web;
use crate::retry::Failure;
use crate::url::{is_name, is_repository};

/// Notes of the files that could not be fetched. Without one of them the cache is known to be incomplete.
const FAILED_FOLDER: &str = ".failed";

/// A model's main branch, or with `@REVISION` after its name, another branch, a tag or a commit.
pub struct Repository {
    id: String,
    revision: String,
    folder: PathBuf,
    /// Whether the cache held the model before anything was fetched.
    was_cached: bool,
    /// Why the hub could not be reached, after which only the cache is used.
    unreachable: OnceLock<Error>,
}

impl Repository {
    /// Checks the name, and finds its place in the cache.
    pub fn new(name: &str) -> Result<Self> {
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        ensure!(
            is_repository(id, revision),
            Settings,
            "`hf:{name}` names no model; write it like hf:openai-community/gpt2"
        );
        let folder = cache_folder("models", id)
            .ok_or_else(|| error!(Io, "there is no home folder for the hub's cache; set HF_HOME"))?;
        let was_cached = cached_commit(&folder, revision)
            .is_some_and(|commit| folder.join("snapshots").join(commit).is_dir());
        Ok(Self {
            id: id.into(),
            revision: revision.into(),
            folder,
            was_cached,
            unreachable: OnceLock::new(),
        })
    }

    /// The path of the file `name`, which is fetched if it is not in the cache.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.file_if_there(name)?.ok_or_else(|| self.not_found(name))
    }

    /// The error for a file that the model does not have.
    pub fn not_found(&self, what: &str) -> Error {
        let Self { id, folder, .. } = self;
        match self.unreachable.get() {
            Some(cause) => cause.clone().at(format_args!("{} has no {what} of {id}", folder.display())),
            None if is_offline() => {
                error!(Io, "{} has no {what} of {id}, and HF_HUB_OFFLINE is set", folder.display())
            }
            None => error!(
                Io,
                "the hub has no {what} for {id}; check the name, and set HF_TOKEN if the model is private"
            ),
        }
    }

    /// The same as [`file`](Self::file), where a model need not have it.
    pub fn file_if_there(&self, name: &str) -> Result<Option<PathBuf>> {
        // Later files come from the commit that the cache holds, so that they belong together.
        let commit = cached_commit(&self.folder, &self.revision);
        let in_cache = |kind: &str| Some(self.folder.join(kind).join(commit.as_ref()?).join(name));
        let cached = |kind: &str| in_cache(kind).filter(|path| path.is_file());
        if let Some(path) = cached("snapshots") {
            return Ok(Some(path));
        }
        let can_do_without = self.was_cached && cached(FAILED_FOLDER).is_none();
        if cached(".no_exist").is_some() || is_offline() || can_do_without && self.unreachable.get().is_some()
        {
            return Ok(None);
        }
        let revision = commit.as_ref().unwrap_or(&self.revision).replace('/', "%2F");
        let url = format!("{}/{}/resolve/{revision}/{name}", endpoint(), self.id);
        // As with the hub's own client, HEAD describes the file. Storage and mirrors name no commit on GET.
        let fetched = match (Call { method: Method::HEAD, ..call(&url) }).send(Ok) {
            Ok(about) => self.fetch(name, &url, &about, commit.clone()),
            Err(failure) if failure.is_transient && can_do_without => {
                self.unreachable.get_or_init(|| failed(&url, &failure));
                return Ok(None);
            }
            Err(failure) => Err(failed(&url, &failure)),
        };
        fetched.inspect_err(|_| _ = in_cache(FAILED_FOLDER).map(|note| place(&note, b"")))
    }

    fn fetch(
        &self,
        name: &str,
        url: &str,
        about: &Response<Body>,
        commit: Option<String>,
    ) -> Result<Option<PathBuf>> {
        let header = |key: &str| header(about.headers(), key);
        let answered_commit = header("x-repo-commit").filter(|commit| is_name(commit)).map(str::to_owned);
        match (about.status().as_u16(), header("x-error-code"), commit.or(answered_commit.clone())) {
            (_, Some("RevisionNotFound"), commit) => Err(error!(
                Io,
                "the hub has no revision {} of {}; check it, or if it came from the cache, remove {}",
                commit.unwrap_or(self.revision.clone()),
                self.id,
                self.folder.join("refs").join(&self.revision).display()
            )),
            // A user who is signed in gets a 404 for a model that is private.
            (401 | 403, ..) | (_, Some("RepoNotFound"), _) => Err(error!(
                Io,
                "the hub refuses {name} of {}; check the name, and for a gated or private model, get access and set HF_TOKEN",
                self.id
            )),
            (404, None | Some("EntryNotFound"), _) => {
                // The note only saves asking again, so a cache that cannot be written to does no harm.
                let _ = answered_commit
                    .map(|commit| place(&self.folder.join(".no_exist").join(commit).join(name), b""));
                Ok(None)
            }
            (200..=399, _, Some(commit)) => {
                let path = self.folder.join("snapshots").join(&commit).join(name);
                download(url, header("x-linked-size").and_then(|size| size.parse().ok()), &path)?;
                if commit != self.revision {
                    place(&self.folder.join("refs").join(&self.revision), commit.as_bytes())?;
                }
                Ok(Some(path))
            }
            (200..=399, _, None) => Err(failed(url, &"the answer names no commit")),
            _ => Err(failed(url, &about.status())),
        }
    }
}

fn download(url: &str, size_bytes: Option<u64>, path: &Path) -> Result<()> {
    let own = url.to_owned();
    let get = move |_: Option<&Meta>, span| {
        let mut reply = web::get(call(&own), span)?;
        reply.meta.size_bytes = reply.meta.size_bytes.or(size_bytes);
        match size_bytes.zip(reply.meta.size_bytes) {
            Some((size, sent)) if size != sent => {
                Err(Failure::new(format!("{sent} bytes come, and it has {size}")))
            }
            _ => Ok(reply),
        }
    };
    let mut body =
        Download::start(Box::new(get), Span { start: 0, end: None }).map_err(|cause| failed(url, &cause))?;
    create_parent(path)?;
    let (mut file, mut block) = (PendingFile::create(path)?, vec![0; 1 << 16]);
    while let count @ 1.. = body.read(&mut block).map_err(|cause| failed(url, &cause))? {
        file.write(&block[..count])?;
    }
    file.commit()
}

fn failed(url: &str, cause: &dyn std::fmt::Display) -> Error {
    let url = Location::shown(url.as_ref());
    error!(Io, "cannot fetch {url}: {cause}; to use only what is in the cache, set HF_HUB_OFFLINE=1")
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).on("create", folder))
}

fn place(path: &Path, contents: &[u8]) -> Result<()> {
    create_parent(path)?;
    write_atomically(path, contents)
}
