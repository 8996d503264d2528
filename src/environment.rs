//! Where the user's Python is.

use std::path::PathBuf;

use tokenloom_data::internal::variable;

use crate::Libtorch;

/// `TOKENLOOM_PYTHON`, else the interpreter of the virtual environment that holds libtorch, else `python3`.
pub(crate) fn python() -> PathBuf {
    let beside_libtorch = || {
        // The folder is ENVIRONMENT/lib/python3.N/site-packages/torch/lib.
        let environment = Libtorch::loaded().ok()?.folder()?.ancestors().nth(5)?;
        environment.join("pyvenv.cfg").exists().then(|| environment.join("bin/python"))
    };
    variable("TOKENLOOM_PYTHON").or_else(beside_libtorch).unwrap_or_else(|| "python3".into())
}
