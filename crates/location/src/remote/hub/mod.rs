//! The Hugging Face hub, through the cache and the variables that its own clients use.
//!
//! This speaks HTTP itself, since the `hf-hub` crate would bring an async runtime into every program.

mod dataset;
mod model;

use std::path::{Path, PathBuf};

use tokenloom_base::files::read_text;
use tokenloom_base::machine::{user_cache, variable};

pub use self::dataset::Datasets;
pub use self::model::Repository;
use super::http::Call;
use super::{first_set, is_on};
use crate::url::is_name;

fn endpoint() -> String {
    first_set(&["HF_ENDPOINT"])
        .map_or("https://huggingface.co".into(), |url| url.trim_end_matches('/').into())
}

/// A GET with the user's token.
fn call(url: &str) -> Call<'_> {
    Call { token: token(), ..Call::get(url) }
}

/// A repository's place in the cache. `kind` is `models` or `datasets`.
fn cache_folder(kind: &str, id: &str) -> Option<PathBuf> {
    let cache = path_in(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")))?;
    Some(cache.join(format!("{kind}--{}", id.replace('/', "--"))))
}

/// The commit that the cache in `folder` holds for `revision`.
fn cached_commit(folder: &Path, revision: &str) -> Option<String> {
    let noted = read_text(&folder.join("refs").join(revision)).ok();
    let noted = noted.map(|commit| commit.trim().to_owned()).filter(|commit| is_name(commit));
    noted.or_else(|| is_commit(revision).then(|| revision.into()))
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn token() -> Option<String> {
    let saved = || read_text(&path_in(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?).ok();
    let token = || first_set(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved);
    let allowed = !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]);
    Some(allowed.then(token)??.trim().to_owned()).filter(|token| !token.is_empty())
}

fn home() -> Option<PathBuf> {
    let caches = || path_in(&["XDG_CACHE_HOME"]).or_else(user_cache);
    path_in(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

/// Hugging Face's clients expand `~` and `$NAME`, which a Dockerfile or a `.env` file may leave as they are.
fn path_in(names: &[&str]) -> Option<PathBuf> {
    let path = names.iter().find_map(|name| variable(name))?;
    let path = path.to_str().map(with_variables).map_or(path.clone(), PathBuf::from);
    Some(
        path.strip_prefix("~")
            .ok()
            .zip(variable("HOME"))
            .map_or(path.clone(), |(rest, home)| home.join(rest)),
    )
}

/// `text` with the value of each `$NAME` and `${NAME}` that is set.
fn with_variables(text: &str) -> String {
    let mut parts = text.split('$');
    let mut all = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(part.split_at(end.unwrap_or(part.len())));
        match std::env::var(name) {
            Ok(value) => all.extend([value.as_str(), rest]),
            Err(_) => all.extend(["$", part]),
        }
    }
    all
}
