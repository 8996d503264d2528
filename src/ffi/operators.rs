//! ATen's operators by name, for those that tch leaves out or gives fewer arguments: `_foreach_*`, `_fused_adamw_`.

use std::ffi::{CStr, c_char, c_void};

use tch::{TchError, Tensor};

use super::checked;

#[derive(Clone, Copy)]
pub enum Argument<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Floats(&'a [f64]),
    Tensor(&'a Tensor),
    Tensors(&'a [Tensor]),
}

/// As `Argument` in operators.cpp.
#[repr(C)]
struct RawArgument {
    tag: i64,
    integer: i64,
    real: f64,
    list: *const c_void,
}

unsafe extern "C" {
    fn tokenloom_call_operator(
        failure: *mut c_void,
        name: *const c_char,
        overload: *const c_char,
        arguments: *const RawArgument,
        count: usize,
        results: *mut c_void,
        receive: unsafe extern "C" fn(*mut c_void, *mut c_void),
    );
}

impl Argument<'_> {
    fn tensor_addresses(self) -> Vec<*const c_void> {
        let tensors = match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Tensors(tensors) => tensors,
            _ => &[],
        };
        tensors.iter().map(|tensor| tensor.as_ptr().cast()).collect()
    }

    fn raw(self, tensors: &[*const c_void]) -> RawArgument {
        let none = std::ptr::null();
        let (tag, integer, real, list) = match self {
            Self::None => (0, 0, 0.0, none),
            Self::Bool(value) => (1, value.into(), 0.0, none),
            Self::Int(value) => (2, value, 0.0, none),
            Self::Float(value) => (3, 0, value, none),
            Self::Floats(values) => (4, values.len() as i64, 0.0, values.as_ptr().cast()),
            Self::Tensor(_) => (5, 1, 0.0, tensors.as_ptr().cast()),
            Self::Tensors(_) => (6, tensors.len() as i64, 0.0, tensors.as_ptr().cast()),
        };
        RawArgument { tag, integer, real, list }
    }
}

/// Calls an operator, such as `aten::_foreach_mul_` with the overload `Scalar`, and returns the tensors among its
/// results. The arguments are in its schema's order, and those with defaults may be left off the end.
pub fn call(name: &CStr, overload: &CStr, arguments: &[Argument]) -> Result<Vec<Tensor>, TchError> {
    unsafe extern "C" fn receive(results: *mut c_void, tensor: *mut c_void) {
        // SAFETY: `results` is the vector below, and `tensor` is a new `at::Tensor` on the heap, as tch owns them.
        unsafe { (*results.cast::<Vec<Tensor>>()).push(Tensor::from_ptr(tensor.cast())) };
    }
    let addresses: Vec<_> = arguments.iter().map(|argument| argument.tensor_addresses()).collect();
    let raw: Vec<_> =
        arguments.iter().zip(&addresses).map(|(argument, tensors)| argument.raw(tensors)).collect();
    let mut results = Vec::<Tensor>::new();
    // SAFETY: each list outlives the call, and has the length and the type that its tag says.
    checked(|failure| unsafe {
        let (name, overload, results) = (name.as_ptr(), overload.as_ptr(), (&raw mut results).cast());
        tokenloom_call_operator(failure, name, overload, raw.as_ptr(), raw.len(), results, receive);
    })?;
    Ok(results)
}
