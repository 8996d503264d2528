//! Sends a request, on a pooled connection, until it is answered or the retries are spent.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ureq::http::{HeaderMap, Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, ProxyProtocol, Timeout};
use url::Url;

use super::first_set;
use super::process::PerProcess;
use crate::retry::{Failure, Retries, number_in};

const DEFAULT_TIMEOUT_SECONDS: u32 = 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 10;
const IDLE_CONNECTIONS: usize = 64;
/// A server that was never reached is more likely misnamed, or this machine offline, than down for a moment.
const RETRIES_TO_REACH: u32 = 2;
/// Of a reply that is no object, such as a page of a listing.
const MAX_WHOLE_BYTES: u64 = 256 << 20;

/// By proxy and timeout.
static AGENTS: PerProcess<HashMap<(Option<String>, Duration), Agent>> = PerProcess::new();
static REACHED: PerProcess<HashSet<String>> = PerProcess::new();

/// The first answer that is not a reason to ask again, as `receive` makes it. A failure of `receive` is retried too.
pub fn send<T>(
    request: &Request<&[u8]>,
    receive: impl Fn(Response<Body>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (agent, mut retries) = (agent(request.uri())?, Retries::default());
    let server =
        format!("{}:{}", request.uri().host().unwrap_or_default(), request.uri().port_u16().unwrap_or(0));
    loop {
        let answer = match *request.method() {
            Method::GET | Method::HEAD | Method::DELETE => agent.run(request.clone().map(drop)),
            _ => agent.run(request.clone()),
        };
        let is_reached = answer.as_ref().err().is_none_or(was_connected);
        if is_reached {
            REACHED.lock().insert(server.clone());
        }
        let outcome = match answer {
            Ok(answer) if is_busy(answer.status().as_u16()) => Err(refusal(answer)),
            Ok(answer) => receive(answer),
            Err(cause) if is_reached => Err(broken(cause)),
            Err(cause) => Err(broken(cause).and(format_args!(" at {}", server.trim_end_matches(":0")))),
        };
        match outcome {
            Ok(received) => return Ok(received),
            Err(failure) if retries.count >= RETRIES_TO_REACH && !REACHED.lock().contains(&server) => {
                return Err(retries.give_up(failure));
            }
            Err(failure) => retries.wait(failure)?,
        }
    }
}

/// A request that follows redirects.
pub struct Call<'a> {
    pub method: Method,
    pub url: &'a str,
    pub headers: Vec<(&'static str, String)>,
    /// It goes only to the scheme, host and port of `url`; ureq's own rule would send it to any port.
    pub token: Option<String>,
    pub body: &'a [u8],
}

impl<'a> Call<'a> {
    pub fn get(url: &'a str) -> Self {
        Self { method: Method::GET, url, headers: Vec::new(), token: None, body: &[] }
    }

    /// [`send`] for the answer that it leads to. For HEAD, that is the first in which the hub names a commit.
    pub fn send<T>(&self, receive: impl Fn(Response<Body>) -> Result<T, Failure>) -> Result<T, Failure> {
        let invalid = |cause: url::ParseError| Failure::new(format!("the URL is not valid: {cause}"));
        let start = Url::parse(self.url).map_err(invalid)?;
        let mut url = start.clone();
        for _ in 0..=MAX_REDIRECTS {
            let token = self.token.as_ref().filter(|_| url.origin() == start.origin());
            let token = token.map(|token| ("authorization", format!("Bearer {token}")));
            let mut request = Request::builder().method(&self.method).uri(url.as_str());
            for (name, value) in self.headers.iter().chain(&token) {
                request = request.header(*name, value);
            }
            let request = request.body(self.body).map_err(|cause| Failure::new(cause.to_string()))?;
            let received = send(&request, |answer| {
                let is_described =
                    self.method == Method::HEAD && answer.headers().contains_key("x-repo-commit");
                match header(answer.headers(), "location") {
                    Some(next) if answer.status().is_redirection() && !is_described => {
                        Ok(Err(url.join(next)))
                    }
                    _ => receive(answer).map(Ok),
                }
            })?;
            match received {
                Ok(received) => return Ok(received),
                Err(next) => url = next.map_err(invalid)?,
            }
        }
        Err(Failure::new("too many redirects"))
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The answer if it is a success, with all of its body.
pub fn whole(answer: Response<Body>) -> Result<Response<Vec<u8>>, Failure> {
    let (head, body) = success(answer)?.into_parts();
    let body = body.into_with_config().limit(MAX_WHOLE_BYTES).read_to_vec().map_err(broken)?;
    Ok(Response::from_parts(head, body))
}

pub fn success(answer: Response<Body>) -> Result<Response<Body>, Failure> {
    if answer.status().is_success() { Ok(answer) } else { Err(refusal(answer)) }
}

/// The code in the XML of an error, as S3 and Azure write it.
pub fn error_code(body: &str) -> Option<&str> {
    Some(body.split_once("<Code>")?.1.split_once('<')?.0)
}

/// What an answer says is wrong. Of its body only the error's code is taken, since S3 quotes keys in the rest.
pub fn refusal(answer: Response<Body>) -> Failure {
    let (head, body) = answer.into_parts();
    let (status, mut text) = (head.status.as_u16(), String::new());
    let _ = body.into_reader().take(4096).read_to_string(&mut text);
    let named = ["x-error-code", "x-ms-error-code"].into_iter().find_map(|name| header(&head.headers, name));
    let code = named.or_else(|| error_code(&text));
    let code = code.filter(|code| code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    Failure {
        kind: match status {
            401 | 403 => io::ErrorKind::PermissionDenied,
            404 | 410 => io::ErrorKind::NotFound,
            _ => io::ErrorKind::Other,
        },
        text: format!(
            "the server answers {}{}",
            head.status,
            code.map(|code| format!(" ({code})")).unwrap_or_default()
        ),
        status: Some(status),
        // S3 says so with a 400 when an upload was too slow, and with a 409 when a conditional one met another request.
        is_transient: is_busy(status)
            || matches!(code, Some("RequestTimeout" | "ConditionalRequestConflict")),
        retry_after: rate_limit(&head.headers)
            .filter(|_| status == 429)
            .or_else(|| retry_after(&head.headers)),
        region: header(&head.headers, "x-amz-bucket-region").map(Into::into),
    }
}

fn is_busy(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..=599)
}

/// The hub's `RateLimit: "api";r=0;t=55`, where `t` is the seconds until requests are counted anew.
fn rate_limit(headers: &HeaderMap) -> Option<Duration> {
    let seconds =
        header(headers, "ratelimit")?.split([';', ',']).find_map(|part| part.trim().strip_prefix("t="));
    seconds?.parse().ok().map(Duration::from_secs)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = header(headers, "retry-after")?.trim();
    let date = || {
        SystemTime::from(chrono::DateTime::parse_from_rfc2822(value).ok()?)
            .duration_since(SystemTime::now())
            .ok()
    };
    value.parse().ok().map(Duration::from_secs).or_else(date)
}

fn was_connected(cause: &ureq::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match cause {
        ureq::Error::Io(cause) => {
            matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
        }
        ureq::Error::Timeout(stage) => !matches!(stage, Timeout::Resolve | Timeout::Connect),
        cause => matches!(cause, ureq::Error::Protocol(_)),
    }
}

fn broken(cause: ureq::Error) -> Failure {
    use ureq::Error::{BadUri, ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
    match cause {
        // That is how a bad certificate shows.
        Io(cause) if cause.kind() == io::ErrorKind::InvalidData => Failure::new(cause.to_string()),
        Io(cause) => Failure::transient(format!("the connection failed: {cause}")),
        Timeout(_) => Failure::transient("the connection timed out"),
        ConnectionFailed | HostNotFound | Protocol(_) => Failure::transient(cause.to_string()),
        BadUri(_) => Failure::new("the URL is not valid"),
        _ => Failure::new(cause.to_string()),
    }
}

// rustls would rather have aws-lc, for its post-quantum key exchange, but that takes minutes to compile.
#[allow(deprecated)]
fn agent(uri: &Uri) -> Result<Agent, Failure> {
    let seconds = number_in("TOKENLOOM_TIMEOUT")?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let (proxy, timeout) = (proxy(uri), Duration::from_secs(seconds.max(1).into()));
    let key = (proxy.as_ref().map(|proxy| proxy.uri().to_string()), timeout);
    let new = || {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .max_redirects(0)
            .http_status_as_error(false)
            .accept_encoding("identity")
            .max_idle_connections(IDLE_CONNECTIONS)
            .max_idle_connections_per_host(IDLE_CONNECTIONS)
            .timeout_connect(Some(timeout.min(CONNECT_TIMEOUT)))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout))
            .user_agent(concat!("tokenloom/", env!("CARGO_PKG_VERSION")));
        config.build().into()
    };
    Ok(AGENTS.lock().entry(key).or_insert_with(new).clone())
}

/// The proxy for the scheme of `uri`. ureq would take `ALL_PROXY` first, and then use none if that is SOCKS.
fn proxy(uri: &Uri) -> Option<Proxy> {
    // A proxy would give its own instance's credentials.
    uri.host().filter(|host| !host.starts_with("169.254.") && *host != "metadata.google.internal")?;
    let own = format!("{}_proxy", uri.scheme_str()?);
    let chosen = first_set(&[&own, &own.to_uppercase(), "all_proxy", "ALL_PROXY"])?;
    let proxy = Proxy::new(&chosen).ok()?;
    let speaks_http = matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    (speaks_http && !Proxy::try_from_env()?.is_no_proxy(uri)).then_some(proxy)
}
