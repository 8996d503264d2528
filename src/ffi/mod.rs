//! Safe wrappers of the libtorch calls that tch lacks. Each Rust file has its C++ beside it.

#![allow(unsafe_code)]

pub mod memory;
pub mod operators;
pub mod settings;
pub mod streams;

use std::ffi::{CStr, c_char, c_int, c_void};

use tch::{Device, TchError, Tensor};

/// Where a C++ function leaves the message of an exception.
type Failure = *mut Option<String>;

#[unsafe(no_mangle)]
unsafe extern "C" fn tokenloom_fail(failure: Failure, message: *const c_char) {
    // SAFETY: `failure` is the one that `checked` made, and `message` is that of an exception which is still alive.
    unsafe { *failure = Some(CStr::from_ptr(message).to_string_lossy().into_owned()) };
}

/// Makes a call, and returns its exception as tch returns one.
fn checked(call: impl FnOnce(*mut c_void)) -> Result<(), TchError> {
    let mut failure = None::<String>;
    call((&raw mut failure).cast());
    failure.map_or(Ok(()), |message| Err(TchError::Torch(message)))
}

/// The same for a call that makes a tensor.
///
/// # Safety
/// Unless it fails, `call` must write the address of a new `at::Tensor` on the heap to its second argument.
unsafe fn checked_tensor(call: impl FnOnce(*mut c_void, *mut *mut c_void)) -> Result<Tensor, TchError> {
    let mut tensor = std::ptr::null_mut();
    checked(|failure| call(failure, &raw mut tensor))?;
    // SAFETY: that is what tch owns and deletes.
    Ok(unsafe { Tensor::from_ptr(tensor.cast()) })
}

/// A GPU's index, or -1 for the CPU.
fn gpu_index(device: Device) -> Result<c_int, TchError> {
    match device {
        Device::Cpu => Ok(-1),
        Device::Cuda(index) => Ok(c_int::try_from(index).unwrap_or(c_int::MAX)),
        other => Err(TchError::Torch(format!("this needs the CPU or CUDA, and the device is {other:?}"))),
    }
}
