//! A file of a model on the Hugging Face hub, as a local path.
//!
//! The hub's cache is read directly. Downloading is left to Hugging Face's own `hf` program, so its
//! tokens, mirrors, proxies and offline mode all apply, and this crate needs no HTTP or TLS.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tokenloom_data::{Result, ensure, error};

use crate::environment::{python, user_cache, variable};

/// `name` in the main branch of `repository`. A copy in the cache is used without asking the hub.
pub(crate) fn file(repository: &str, name: &str) -> Result<PathBuf> {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    let well_formed = repository.splitn(2, '/').all(is_name);
    ensure!(
        well_formed,
        Settings,
        "`hf:{repository}` names no model; write it like hf:openai-community/gpt2"
    );
    let cache =
        cache().ok_or_else(|| error!(Io, "there is no home folder for the hub's cache; set HF_HOME"))?;
    let folder = cache.join(format!("models--{}", repository.replace('/', "--")));
    let cached = || {
        let commit = std::fs::read_to_string(folder.join("refs/main")).ok()?;
        Some(folder.join("snapshots").join(commit.trim()).join(name)).filter(|path| path.is_file())
    };
    if let Some(path) = cached() {
        return Ok(path);
    }

    let program = Some(python().with_file_name("hf")).filter(|path| path.is_absolute() && path.exists());
    let mut command = Command::new(program.unwrap_or_else(|| "hf".into()));
    command.args(["download", repository, name, "--cache-dir"]).arg(&cache);
    // Its progress bar and its reasons go to our stderr.
    let outcome = match command.stdin(Stdio::null()).stdout(Stdio::null()).status() {
        Ok(status) => format!("`hf download {repository} {name}` did not fetch it ({status})"),
        Err(cause) => format!("`hf` cannot start ({cause}); `pip install huggingface_hub` provides it"),
    };
    cached().ok_or_else(|| error!(Io, "{name} of {repository} is not in {}, and {outcome}", cache.display()))
}

fn cache() -> Option<PathBuf> {
    let home = || variable("HF_HOME").or_else(|| Some(user_cache()?.join("huggingface")));
    variable("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")))
}
