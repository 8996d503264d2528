//! PyTorch's switches for precision and determinism. Each holds until its guard is dropped.

use std::marker::PhantomData;

use tch::{Device, Kind};
use tokenloom_base::{Result, ensure};

use crate::error::Doing;
use crate::ffi::settings::{self, AutocastState};

/// Puts a switch back as it was when it is dropped. Bind it to a name: `let _ = …` drops it at once.
#[derive(Debug)]
#[must_use = "the switch holds only while its guard lives"]
pub struct SwitchGuard {
    before: Switch,
    /// Autocast belongs to the thread.
    not_send: PhantomData<*const ()>,
}

#[derive(Debug)]
enum Switch {
    Autocast(Device, AutocastState),
    Tf32([bool; 2]),
    Deterministic(bool),
}

/// `with torch.autocast(device, dtype)`, on this thread. `kind` is `BFloat16`, or `Half` together with a
/// [`GradScaler`](super::GradScaler). `Float` is `enabled=False`, also within another region.
///
/// Cover the forward pass and the loss. The weights' casts are cached until the outermost guard is dropped, so drop it
/// before the optimizer's step.
///
/// ```
/// # use tokenloom::{tch::{Device, Kind, Tensor}, train::autocast};
/// let x = Tensor::ones([2, 2], (Kind::Float, Device::Cpu));
/// let product = {
///     let _autocast = autocast(x.device(), Kind::BFloat16)?;
///     x.matmul(&x)
/// };
/// assert_eq!([product.kind(), x.matmul(&x).kind()], [Kind::BFloat16, Kind::Float]);
/// # Ok::<(), tokenloom::Error>(())
/// ```
pub fn autocast(device: Device, kind: Kind) -> Result<SwitchGuard> {
    let is_known = matches!(kind, Kind::BFloat16 | Kind::Half | Kind::Float);
    ensure!(is_known, Settings, "autocast takes BFloat16, Half or Float, not {kind:?}");
    let before = settings::autocast(device).doing("start autocast")?;
    let state = match kind {
        Kind::Float => AutocastState { enabled: false, ..before },
        _ => AutocastState { enabled: true, bfloat16: kind == Kind::BFloat16 },
    };
    settings::set_autocast(device, state, true).doing("start autocast")?;
    Ok(SwitchGuard::new(Switch::Autocast(device, before)))
}

/// `torch.backends.cuda.matmul.allow_tf32` and `torch.backends.cudnn.allow_tf32`, for the whole process: whether a
/// GPU may multiply f32 matrices with 10 bits of mantissa.
pub fn allow_tf32(allowed: bool) -> Result<SwitchGuard> {
    Ok(SwitchGuard::new(Switch::Tf32(settings::swap_tf32([allowed; 2]).doing("switch TF32")?)))
}

/// `torch.use_deterministic_algorithms`, for the whole process. An operation that has no such algorithm then fails.
pub fn use_deterministic_algorithms(enabled: bool) -> Result<SwitchGuard> {
    let before = settings::swap_deterministic(enabled).doing("switch deterministic algorithms")?;
    Ok(SwitchGuard::new(Switch::Deterministic(before)))
}

impl SwitchGuard {
    fn new(before: Switch) -> Self {
        Self { before, not_send: PhantomData }
    }
}

impl Drop for SwitchGuard {
    fn drop(&mut self) {
        // The same call has succeeded once, with other values.
        _ = match self.before {
            Switch::Autocast(device, state) => settings::set_autocast(device, state, false),
            Switch::Tf32(allowed) => settings::swap_tf32(allowed).map(drop),
            Switch::Deterministic(enabled) => settings::swap_deterministic(enabled).map(drop),
        };
    }
}
