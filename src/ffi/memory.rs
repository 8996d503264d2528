//! Tensors over our own memory, and pinned ones.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use tch::{Device, TchError, Tensor};

use super::{checked, checked_tensor, gpu_index};

unsafe extern "C" {
    fn tokenloom_int64_tensor(
        failure: *mut c_void,
        data: *mut c_void,
        rows: i64,
        width: i64,
        owner: *mut c_void,
        release: unsafe extern "C" fn(*mut c_void),
        out: *mut *mut c_void,
    );
    fn tokenloom_pinned_tensor(failure: *mut c_void, slots: i64, gpu: c_int, out: *mut *mut c_void);
    fn tokenloom_is_pinned(failure: *mut c_void, tensor: *const c_void, out: *mut bool);
}

/// A tensor of `[rows, width]` at `data`, which drops `owner` when its storage dies, on any thread.
///
/// # Safety
/// `data` must have that many written slots, which stay where they are and untouched while `owner` lives.
pub unsafe fn int64_tensor<T: Send + 'static>(
    data: *mut i64,
    [rows, width]: [usize; 2],
    owner: T,
) -> Result<Tensor, TchError> {
    unsafe extern "C" fn release<T>(owner: *mut c_void) {
        // SAFETY: `owner` is the box that was leaked below, and libtorch releases it once.
        drop(unsafe { Box::from_raw(owner.cast::<T>()) });
    }
    let owner = Box::into_raw(Box::new(owner)).cast();
    // SAFETY: the caller vouches for `data`.
    unsafe {
        checked_tensor(|failure, out| {
            tokenloom_int64_tensor(failure, data.cast(), rows as i64, width as i64, owner, release::<T>, out);
        })
    }
}

/// int64 slots from libtorch's pinned allocator, which uses them again only once the copies from them have run.
pub struct Pinned(Tensor);

impl Pinned {
    /// Pinned for `device`, whose context it starts.
    pub fn new(slots: usize, device: Device) -> Result<Self, TchError> {
        let gpu = gpu_index(device)?;
        // SAFETY: the function takes only numbers.
        unsafe { checked_tensor(|failure, out| tokenloom_pinned_tensor(failure, slots as i64, gpu, out)) }
            .map(Self)
    }

    pub fn slots(&mut self) -> &mut [MaybeUninit<i64>] {
        // SAFETY: the tensor is dense and on the host, and `&mut self` is the only way to it.
        unsafe { std::slice::from_raw_parts_mut(self.0.data_ptr().cast(), self.0.numel()) }
    }

    /// The slots as a tensor of one axis. Like `Tensor::empty`'s, those that were not written may hold anything.
    pub fn into_tensor(self) -> Tensor {
        self.0
    }
}

pub fn is_pinned(tensor: &Tensor) -> bool {
    let mut is_pinned = false;
    // SAFETY: tch's pointer is to an `at::Tensor`.
    checked(|failure| unsafe { tokenloom_is_pinned(failure, tensor.as_ptr().cast(), &raw mut is_pinned) })
        .is_ok()
        && is_pinned
}
