//! A URL, with what is secret kept apart from what is shown.

use std::fmt;

use tokenloom_base::{Result, ensure, error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cloud {
    Amazon,
    Google,
    Azure,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Host {
    Bucket {
        cloud: Cloud,
        name: String,
    },
    /// `user` ends in its `@`, and `query` starts with its `?`. Either may hold a key.
    Web {
        user: String,
        query: String,
    },
    Dataset {
        id: String,
        revision: String,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    pub host: Host,
    /// What is shown before the key, such as `s3://bucket`.
    pub root: String,
    /// The path below that. Only over HTTP is it percent-encoded.
    pub key: String,
}

impl Url {
    /// No error shows `rest`, since what cannot be parsed may hold a key anywhere.
    pub fn parse(scheme: &str, rest: &str) -> Result<Self> {
        let scheme = &*scheme.to_lowercase();
        let cloud = match scheme {
            "s3" => Cloud::Amazon,
            "gs" => Cloud::Google,
            "az" => Cloud::Azure,
            "http" | "https" => return Self::web(scheme, rest),
            "hf" => return Self::dataset(rest),
            _ => {
                return Err(error!(
                    Settings,
                    "{scheme}:// is not known; name a path, or a URL with s3://, gs://, az://, https:// or hf://datasets/"
                ));
            }
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let query = key.split_once('?').unwrap_or_default().1.to_lowercase();
        ensure!(
            is_name(name) && !["sig=", "signature=", "token="].iter().any(|mark| query.contains(mark)),
            Settings,
            "a URL of a bucket is {scheme}://BUCKET/PATH; keys go in the environment, and globs in the path"
        );
        Self::below(Host::Bucket { cloud, name: name.into() }, format!("{scheme}://{name}"), key)
    }

    fn web(scheme: &str, rest: &str) -> Result<Self> {
        let rest = rest.split('#').next().unwrap_or(rest);
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, server) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let port = server.rsplit(']').next().and_then(|end| end.split_once(':'));
        ensure!(
            !server.is_empty() && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok()),
            Settings,
            "an {scheme}:// URL has no valid host and port; in a password, write / as %2F, ? as %3F and # as %23"
        );
        let host = Host::Web { user: user.into(), query: query.into() };
        Ok(Self { host, root: format!("{scheme}://{server}"), key: key.into() })
    }

    fn dataset(rest: &str) -> Result<Self> {
        let malformed =
            || error!(Settings, "a dataset on the hub is hf://datasets/OWNER/NAME[@REVISION]/PATH");
        let names: Vec<_> = rest.strip_prefix("datasets/").ok_or_else(malformed)?.split('/').collect();
        let has_slashes = matches!(names[..], [_, name, "convert" | "pr", _, ..] if name.ends_with("@refs"));
        let (repository, key) =
            names.split_at_checked(if has_slashes { 4 } else { 2 }).ok_or_else(malformed)?;
        let repository = repository.join("/");
        let (id, revision) = repository.split_once('@').unwrap_or((&repository, "main"));
        let revision = revision.replace("%2F", "/");
        if !is_repository(id, &revision) {
            return Err(malformed());
        }
        Self::below(
            Host::Dataset { id: id.into(), revision },
            format!("hf://datasets/{repository}"),
            &key.join("/"),
        )
    }

    fn below(host: Host, root: String, key: &str) -> Result<Self> {
        let names: Vec<_> = key.split('/').filter(|name| !["", "."].contains(name)).collect();
        ensure!(!names.contains(&".."), Settings, "a path in {root} has `..`; write it out in full");
        Ok(Self { host, root, key: names.join("/") })
    }

    pub fn with_key(&self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    /// What the keys in this folder start with.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key.trim_end_matches('/')) }
    }

    pub fn join(&self, below: &str) -> Self {
        self.with_key((self.prefix() + below).trim_end_matches('/'))
    }

    pub fn parent(&self) -> Option<Self> {
        (!self.key.is_empty()).then(|| self.with_key(self.key.rsplit_once('/').unwrap_or_default().0))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.root, if self.key.is_empty() { "" } else { "/" }, self.key)
    }
}

/// Whether the hub could have such a repository. In its cache, `a--b` would be the folder of `a/b`.
pub fn is_repository(id: &str, revision: &str) -> bool {
    id.splitn(2, '/').chain(revision.split('/')).all(is_name) && !id.contains("--")
}

pub fn is_name(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}
