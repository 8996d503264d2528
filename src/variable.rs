//! What every layer checks before it adds a variable to a `VarStore`.

use tch::nn;
use tokenloom_data::{Result, ensure};

/// Refuses a name that is taken. tch would rename the second, and the names would no longer be PyTorch's.
pub(crate) fn check_name_is_free(path: &nn::Path, name: &str) -> Result<()> {
    let is_free = path.get(name).is_none();
    ensure!(is_free, Settings, "`{}` exists already; give each layer its own path", path.path(name));
    Ok(())
}
