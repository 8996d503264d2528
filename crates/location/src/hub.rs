//! Files of a model on the Hugging Face hub, through the cache and the variables that its own clients use.
//!
//! A file in the cache is used without asking the hub, and so is the note that a file does not exist.
//! Files go straight into `snapshots`, as those clients put them where there are no symbolic links.
//! This speaks HTTP itself, since the `hf-hub` crate would bring an async runtime into every program.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokenloom_base::error::OnFile;
use tokenloom_base::files::{PendingFile, read_text, write_atomically};
use tokenloom_base::machine::{user_cache, variable};
use tokenloom_base::{Error, Result, ensure, error};
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, ProxyProtocol};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
/// The statuses after which Hugging Face's own client asks again.
const BUSY: [u16; 6] = [408, 429, 500, 502, 503, 504];
const RETRY_WAITS_SECONDS: [u64; 4] = [1, 2, 4, 8];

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
        // In the cache, `a--b` would be the folder of `a/b`.
        let well_formed = id.splitn(2, '/').chain(revision.split('/')).all(is_name) && !id.contains("--");
        ensure!(well_formed, Settings, "`hf:{name}` names no model; write it like hf:openai-community/gpt2");
        let cache = path_in(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")));
        let cache =
            cache.ok_or_else(|| error!(Io, "there is no home folder for the hub's cache; set HF_HOME"))?;
        let folder = cache.join(format!("models--{}", id.replace('/', "--")));
        Ok(Self { id: id.into(), revision: revision.into(), folder })
    }

    /// The path of the file `name`, which is fetched if it is not in the cache.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.file_if_there(name)?.ok_or_else(|| self.not_found(name))
    }

    /// The error for a file that the model does not have.
    pub fn not_found(&self, what: &str) -> Error {
        let Self { id, folder, .. } = self;
        match is_offline() {
            true => error!(Io, "{} has no {what} of {id}, and HF_HUB_OFFLINE is set", folder.display()),
            false => error!(
                Io,
                "the hub has no {what} for {id}; check the name, and set HF_TOKEN if the model is private"
            ),
        }
    }

    /// The same as [`file`](Self::file), where a model need not have it.
    pub fn file_if_there(&self, name: &str) -> Result<Option<PathBuf>> {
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
        let noted = noted.map(|commit| commit.trim().to_owned()).filter(|commit| is_name(commit));
        noted.or_else(|| is_commit.then(|| self.revision.clone()))
    }

    fn fetch(&self, name: &str, commit: Option<String>) -> Result<Option<PathBuf>> {
        let endpoint =
            variable("HF_ENDPOINT").map_or("https://huggingface.co".into(), |url| url.display().to_string());
        let url = format!(
            "{}/{}/resolve/{}/{name}",
            endpoint.trim_end_matches('/'),
            self.id,
            commit.as_ref().unwrap_or(&self.revision).replace('/', "%2F")
        );
        let failed = |cause: &dyn std::fmt::Display| {
            error!(Io, "cannot fetch {url}: {cause}; to use only what is in the cache, set HF_HUB_OFFLINE=1")
        };
        // As with the hub's own client, HEAD describes the file. Storage and mirrors name no commit on GET.
        let about = follow(Method::HEAD, &url).map_err(|cause| failed(&cause))?;
        let header = |key: &str| about.headers().get(key)?.to_str().ok();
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
                let answer = follow(Method::GET, &url).map_err(|cause| failed(&cause))?;
                if answer.status() != 200 {
                    return Err(failed(&answer.status()));
                }
                let path = self.folder.join("snapshots").join(&commit).join(name);
                create_parent(&path)?;
                let (mut file, mut body) = (PendingFile::create(&path)?, answer.into_body().into_reader());
                let (mut block, mut received) = (vec![0; 1 << 16], 0);
                while let count @ 1.. = body.read(&mut block).map_err(|cause| failed(&cause))? {
                    file.write(&block[..count])?;
                    received += count as u64;
                }
                // ureq holds a body to its own length, but one that ends with its connection has none.
                if let Some(size) = header("x-linked-size").filter(|size| size.parse() != Ok(received)) {
                    return Err(failed(&format!("{received} bytes came, and it has {size}")));
                }
                file.commit()?;
                if commit != self.revision {
                    place(&self.folder.join("refs").join(&self.revision), commit.as_bytes())?;
                }
                Ok(Some(path))
            }
            (200..=399, _, None) => Err(failed(&"the answer names no commit")),
            _ => Err(failed(&about.status())),
        }
    }
}

/// The answer that `start` leads to; for HEAD, the first that names a commit. The token goes only to the
/// scheme, host and port of `start`; ureq's own rule would send it to any port.
fn follow(method: Method, start: &str) -> Result<Response<Body>, ureq::Error> {
    let origin = |url: &str| url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
    let (mut url, mut redirects, mut waits) = (start.to_owned(), 0, RETRY_WAITS_SECONDS.into_iter());
    while redirects <= MAX_REDIRECTS {
        let mut request = Request::builder().method(&method).uri(&url);
        if let Some(token) = token().filter(|_| origin(&url) == origin(start)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let answer = agent(&url).run(request.body(())?)?;
        let is_described = method == Method::HEAD && answer.headers().contains_key("x-repo-commit");
        let location = answer.headers().get("location").and_then(|location| location.to_str().ok());
        if let Some(location) = location.filter(|_| answer.status().is_redirection() && !is_described) {
            url = if location.starts_with('/') { origin(&url) + location } else { location.into() };
            redirects += 1;
        } else if BUSY.contains(&answer.status().as_u16())
            && let Some(seconds) = waits.next()
        {
            std::thread::sleep(Duration::from_secs(seconds));
        } else {
            return Ok(answer);
        }
    }
    Err(ureq::Error::TooManyRedirects)
}

// rustls would rather have aws-lc, for its post-quantum key exchange, but that takes minutes to compile.
#[allow(deprecated)]
fn agent(url: &str) -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy(url))
        .max_redirects(0)
        .http_status_as_error(false)
        .accept_encoding("identity")
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .user_agent(concat!("tokenloom/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

/// The proxy for the scheme of `url`. ureq would take `ALL_PROXY` first, and then use none if that is SOCKS.
fn proxy(url: &str) -> Option<Proxy> {
    let (uri, own) = (url.parse().ok()?, format!("{}_proxy", url.split_once(':')?.0));
    let chosen = first_set(&[&own, &own.to_uppercase(), "all_proxy", "ALL_PROXY"])?;
    let proxy = Proxy::new(&chosen).ok()?;
    let speaks_http = matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    (speaks_http && !Proxy::try_from_env()?.is_no_proxy(&uri)).then_some(proxy)
}

fn token() -> Option<String> {
    let saved = || read_text(&path_in(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?).ok();
    let token = || first_set(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved);
    let allowed = !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]);
    Some(allowed.then(token)??.trim().to_owned()).filter(|token| !token.is_empty())
}

fn home() -> Option<PathBuf> {
    path_in(&["HF_HOME"]).or_else(|| Some(user_cache()?.join("huggingface")))
}

fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

fn first_set(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
}

fn is_on(names: &[&str]) -> bool {
    first_set(names).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

/// Hugging Face's clients expand `~`, which a Dockerfile or a `.env` file leaves as it is.
fn path_in(names: &[&str]) -> Option<PathBuf> {
    let path = names.iter().find_map(|name| variable(name))?;
    Some(
        path.strip_prefix("~")
            .ok()
            .zip(variable("HOME"))
            .map_or(path.clone(), |(rest, home)| home.join(rest)),
    )
}

fn is_name(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).on("create", folder))
}

fn place(path: &Path, contents: &[u8]) -> Result<()> {
    create_parent(path)?;
    write_atomically(path, contents)
}
