//! The checks on names and kinds that layers and masks have in common.

use tch::{Kind, nn};
use tokenloom_base::{Result, ensure};

/// Refuses a name that is taken. tch would rename the second, and the names would no longer be PyTorch's.
pub(crate) fn check_name_is_free(path: &nn::Path, name: &str) -> Result<()> {
    let is_free = path.get(name).is_none();
    ensure!(is_free, Settings, "`{}` exists already; give each layer its own path", path.path(name));
    Ok(())
}

pub(crate) fn is_float(kind: Kind) -> bool {
    matches!(kind, Kind::Half | Kind::BFloat16 | Kind::Float | Kind::Double)
}

pub(crate) fn check_float(what: &str, kind: Kind) -> Result<()> {
    ensure!(is_float(kind), Settings, "{what} must be Half, BFloat16, Float or Double, not {kind:?}");
    Ok(())
}
