//! Files of a model on the Hugging Face hub, through the cache and the variables that its own clients use.
//!
//! A file in the cache is used without asking the hub, and so is the note that a file does not exist.
//! This speaks HTTP itself, since the `hf-hub` crate would bring an async runtime into every program.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::error::OnFile;
use crate::files::{PendingFile, read_text, write_atomically};
use crate::machine::{user_cache, variable};
use crate::{Error, Result, ensure, error};

const PATIENCE: Duration = Duration::from_secs(30);
/// A download may take [`PATIENCE`], and a second more for this many bytes.
const SLOWEST_BYTES_A_SECOND: u64 = 50_000;

/// A model's main branch, or with `@REVISION` after its name, another branch, a tag or a commit.
pub struct Repository {
    id: String,
    revision: String,
    folder: PathBuf,
}

impl Repository {
    /// Checks the name, and finds its place in the cache.
    pub fn new(name: &str) -> Result<Self> {
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        let well_formed = id.splitn(2, '/').chain([revision]).all(is_name);
        ensure!(well_formed, Settings, "`hf:{name}` names no model; write it like hf:openai-community/gpt2");
        let cache = variable("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")));
        let cache =
            cache.ok_or_else(|| error!(Io, "there is no home folder for the hub's cache; set HF_HOME"))?;
        let folder = cache.join(format!("models--{}", id.replace('/', "--")));
        Ok(Self { id: id.into(), revision: revision.into(), folder })
    }

    /// The path of the file `name`, which is fetched if it is not in the cache.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.file_if_there(name)?.ok_or_else(|| self.not_found(name))
    }

    pub(crate) fn not_found(&self, what: &str) -> Error {
        let Self { id, folder, .. } = self;
        match is_offline() {
            true => error!(Io, "{} has no {what} of {id}, and HF_HUB_OFFLINE is set", folder.display()),
            false => error!(
                Io,
                "the hub has no {what} for {id}; check the name, and set HF_TOKEN if the model is private"
            ),
        }
    }

    pub(crate) fn file_if_there(&self, name: &str) -> Result<Option<PathBuf>> {
        let commit = self.commit();
        let cached = |kind: &str| {
            Some(self.folder.join(kind).join(commit.as_ref()?).join(name)).filter(|path| path.is_file())
        };
        if let Some(path) = cached("snapshots") {
            return Ok(Some(path));
        }
        if cached(".no_exist").is_some() || is_offline() {
            return Ok(None);
        }
        self.fetch(name, commit)
    }

    /// The commit that the cache holds. Later files come from it too, so that they belong together.
    fn commit(&self) -> Option<String> {
        let noted = read_text(&self.folder.join("refs").join(&self.revision)).ok();
        let is_commit =
            self.revision.len() == 40 && self.revision.bytes().all(|digit| digit.is_ascii_hexdigit());
        noted.map(|commit| commit.trim().to_owned()).or_else(|| is_commit.then(|| self.revision.clone()))
    }

    fn fetch(&self, name: &str, commit: Option<String>) -> Result<Option<PathBuf>> {
        let endpoint =
            variable("HF_ENDPOINT").map_or("https://huggingface.co".into(), |url| url.display().to_string());
        let url = format!(
            "{}/{}/resolve/{}/{name}",
            endpoint.trim_end_matches('/'),
            self.id,
            commit.as_ref().unwrap_or(&self.revision)
        );
        let failed = |cause: &dyn std::fmt::Display| {
            error!(Io, "cannot fetch {url}: {cause}; to use only what is in the cache, set HF_HUB_OFFLINE=1")
        };
        let about = describe(&url).map_err(|cause| failed(&cause))?;
        let header = |key: &str| about.headers().get(key).and_then(|value| value.to_str().ok());
        let commit =
            commit.or_else(|| header("x-repo-commit").filter(|commit| is_name(commit)).map(str::to_owned));
        match (about.status().as_u16(), commit) {
            (404, commit) => {
                // The note only saves asking again, so a cache that cannot be written to does no harm.
                let _ =
                    commit.map(|commit| place(&self.folder.join(".no_exist").join(commit).join(name), b""));
                Ok(None)
            }
            (401 | 403, _) => Err(error!(
                Io,
                "the hub refuses {name} of {}; check the name, and for a gated or private model, get access and set HF_TOKEN",
                self.id
            )),
            (200..=399, Some(commit)) => {
                let path = self.folder.join("snapshots").join(&commit).join(name);
                let size =
                    header("x-linked-size").or(header("content-length")).and_then(|size| size.parse().ok());
                create_parent(&path)?;
                let mut file = PendingFile::create(&path)?;
                let mut body = download(&url, size).map_err(|cause| failed(&cause))?;
                let mut block = vec![0; 1 << 16];
                while let count @ 1.. = body.read(&mut block).map_err(|cause| failed(&cause))? {
                    file.write(&block[..count])?;
                }
                file.commit()?;
                if commit != self.revision {
                    place(&self.folder.join("refs").join(&self.revision), commit.as_bytes())?;
                }
                Ok(Some(path))
            }
            (200..=399, None) => Err(failed(&"the answer names no commit")),
            _ => Err(failed(&about.status())),
        }
    }
}

/// The hub's own answer about a file. It is not followed to storage elsewhere, which knows no commit.
fn describe(url: &str) -> Result<Response<Body>, ureq::Error> {
    let ask = |url: &str| {
        authorized(agent().head(url)).config().max_redirects(0).http_status_as_error(false).build().call()
    };
    let answer = ask(url)?;
    // A model that was renamed is sent on within the hub.
    let moved = answer
        .headers()
        .get("location")
        .and_then(|path| path.to_str().ok())
        .filter(|path| path.starts_with('/'));
    match moved.filter(|_| !answer.headers().contains_key("x-repo-commit")) {
        Some(path) => ask(&(url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/") + path)),
        None => Ok(answer),
    }
}

fn download(url: &str, size_bytes: Option<u64>) -> Result<impl Read + use<>, ureq::Error> {
    let limit =
        PATIENCE + Duration::from_secs(size_bytes.unwrap_or(0).max(32 << 20) / SLOWEST_BYTES_A_SECOND);
    Ok(authorized(agent().get(url))
        .config()
        .timeout_recv_body(Some(limit))
        .build()
        .call()?
        .into_body()
        .into_reader())
}

// rustls would rather have aws-lc, for its post-quantum key exchange, but that takes minutes to compile.
#[allow(deprecated)]
fn agent() -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(PATIENCE))
        .timeout_recv_response(Some(PATIENCE))
        .user_agent(concat!("tokenloom/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

fn authorized<B>(request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
    let saved = || read_text(&variable("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    match std::env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()).or_else(saved) {
        Some(token) => request.header("authorization", format!("Bearer {}", token.trim())),
        None => request,
    }
}

fn home() -> Option<PathBuf> {
    variable("HF_HOME").or_else(|| Some(user_cache()?.join("huggingface")))
}

fn is_offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

fn is_name(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric())
        && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).on("create", folder))
}

fn place(path: &Path, contents: &[u8]) -> Result<()> {
    create_parent(path)?;
    write_atomically(path, contents)
}
