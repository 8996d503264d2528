//! Where the user's Python and caches are.

use std::path::PathBuf;

use crate::Libtorch;

/// A path from the environment. An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(crate) fn user_cache() -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))
}

/// `TOKENLOOM_PYTHON`, else the interpreter of the virtual environment that holds libtorch, else `python3`.
pub(crate) fn python() -> PathBuf {
    let beside_libtorch = || {
        // The folder is ENVIRONMENT/lib/python3.N/site-packages/torch/lib.
        let environment = Libtorch::loaded().ok()?.folder()?.ancestors().nth(5)?;
        environment.join("pyvenv.cfg").exists().then(|| environment.join("bin/python"))
    };
    variable("TOKENLOOM_PYTHON").or_else(beside_libtorch).unwrap_or_else(|| "python3".into())
}
