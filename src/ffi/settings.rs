//! libtorch's switches, and its generators' states.

use std::ffi::{c_int, c_void};

use tch::{Device, TchError, Tensor};

use super::{checked, checked_tensor, gpu_index};

/// One thread's autocast for one type of device. Its type is bf16, or else fp16.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AutocastState {
    pub enabled: bool,
    pub bfloat16: bool,
}

unsafe extern "C" {
    fn tokenloom_autocast_get(failure: *mut c_void, gpu: c_int, out: *mut AutocastState);
    fn tokenloom_autocast_set(failure: *mut c_void, gpu: c_int, state: AutocastState, entering: bool);
    fn tokenloom_swap_tf32(failure: *mut c_void, matmul: *mut bool, cudnn: *mut bool);
    fn tokenloom_swap_deterministic(failure: *mut c_void, enabled: *mut bool);
    fn tokenloom_get_rng_state(failure: *mut c_void, gpu: c_int, out: *mut *mut c_void);
    fn tokenloom_set_rng_state(failure: *mut c_void, gpu: c_int, state: *const c_void, only_check: bool);
}

pub fn autocast(device: Device) -> Result<AutocastState, TchError> {
    let (gpu, mut state) = (gpu_index(device)?, AutocastState::default());
    // SAFETY: the struct is laid out as the C++ one.
    checked(|failure| unsafe { tokenloom_autocast_get(failure, gpu, &raw mut state) })?;
    Ok(state)
}

/// Sets autocast on entering a region, or on leaving it.
pub fn set_autocast(device: Device, state: AutocastState, entering: bool) -> Result<(), TchError> {
    let gpu = gpu_index(device)?;
    // SAFETY: the struct is laid out as the C++ one.
    checked(|failure| unsafe { tokenloom_autocast_set(failure, gpu, state, entering) })
}

/// Allows TF32 in cuBLAS and in cuDNN, or forbids it. Returns what was set before.
pub fn swap_tf32([mut matmul, mut cudnn]: [bool; 2]) -> Result<[bool; 2], TchError> {
    // SAFETY: both point to booleans.
    checked(|failure| unsafe { tokenloom_swap_tf32(failure, &raw mut matmul, &raw mut cudnn) })?;
    Ok([matmul, cudnn])
}

/// Returns what was set before.
pub fn swap_deterministic(mut enabled: bool) -> Result<bool, TchError> {
    // SAFETY: it points to a boolean.
    checked(|failure| unsafe { tokenloom_swap_deterministic(failure, &raw mut enabled) })?;
    Ok(enabled)
}

pub fn rng_state(device: Device) -> Result<Tensor, TchError> {
    let gpu = gpu_index(device)?;
    // SAFETY: the function takes only a number.
    unsafe { checked_tensor(|failure, out| tokenloom_get_rng_state(failure, gpu, out)) }
}

/// With `only_check`, it fails as it would otherwise, and changes nothing.
pub fn set_rng_state(device: Device, state: &Tensor, only_check: bool) -> Result<(), TchError> {
    let gpu = gpu_index(device)?;
    // SAFETY: tch's pointer is to an `at::Tensor`, whose type and size libtorch checks.
    checked(|failure| unsafe { tokenloom_set_rng_state(failure, gpu, state.as_ptr().cast(), only_check) })
}
