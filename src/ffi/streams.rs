//! CUDA events, and copies on a side stream.

use std::ffi::{c_int, c_void};

use tch::{Device, TchError, Tensor};

use super::{checked, checked_tensor, gpu_index};

unsafe extern "C" {
    fn tokenloom_event_record(failure: *mut c_void, gpu: c_int, timed: bool, out: *mut *mut c_void);
    fn tokenloom_event_query(failure: *mut c_void, event: *const c_void, out: *mut bool);
    fn tokenloom_event_synchronize(failure: *mut c_void, event: *const c_void);
    fn tokenloom_event_elapsed_ms(
        failure: *mut c_void,
        start: *const c_void,
        end: *const c_void,
        out: *mut f64,
    );
    fn tokenloom_event_delete(failure: *mut c_void, event: *mut c_void);
    fn tokenloom_start_copy(
        failure: *mut c_void,
        pinned: *const c_void,
        gpu: c_int,
        copy: *mut *mut c_void,
        done: *mut *mut c_void,
    );
    fn tokenloom_order_after_copy(failure: *mut c_void, copy: *const c_void, done: *const c_void);
}

/// A `c10::Event` that has been recorded, and is never recorded again.
#[derive(Debug)]
pub struct CudaEvent(*mut c_void);

// SAFETY: CUDA's events belong to no thread, and each call below only reads the `c10::Event`.
unsafe impl Send for CudaEvent {}
// SAFETY: the same.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    /// The place that this thread's stream on `device` has been filled to.
    pub fn record(device: Device, timed: bool) -> Result<Self, TchError> {
        let (gpu, mut event) = (gpu_index(device)?, std::ptr::null_mut());
        // SAFETY: the function takes only numbers.
        checked(|failure| unsafe { tokenloom_event_record(failure, gpu, timed, &raw mut event) })?;
        Ok(Self(event))
    }

    pub fn query(&self) -> Result<bool, TchError> {
        let mut is_reached = false;
        // SAFETY: `self` owns a live event.
        checked(|failure| unsafe { tokenloom_event_query(failure, self.0, &raw mut is_reached) })?;
        Ok(is_reached)
    }

    pub fn synchronize(&self) -> Result<(), TchError> {
        // SAFETY: `self` owns a live event.
        checked(|failure| unsafe { tokenloom_event_synchronize(failure, self.0) })
    }

    pub fn elapsed_ms(&self, end: &Self) -> Result<f64, TchError> {
        let mut elapsed = 0.0;
        // SAFETY: both own live events.
        checked(|failure| unsafe { tokenloom_event_elapsed_ms(failure, self.0, end.0, &raw mut elapsed) })?;
        Ok(elapsed)
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event. This fails only once CUDA has, which the next call reports.
        _ = checked(|failure| unsafe { tokenloom_event_delete(failure, self.0) });
    }
}

/// A tensor that is on its way to a GPU.
pub struct AsyncCopy {
    tensor: Tensor,
    done: CudaEvent,
}

impl AsyncCopy {
    /// Queues the copy on the device's side stream.
    pub fn start(pinned: &Tensor, device: Device) -> Result<Self, TchError> {
        let (gpu, mut done) = (gpu_index(device)?, std::ptr::null_mut());
        // SAFETY: tch's pointer is to an `at::Tensor`.
        let tensor = unsafe {
            checked_tensor(|failure, copy| {
                tokenloom_start_copy(failure, pinned.as_ptr().cast(), gpu, copy, &raw mut done);
            })
        }?;
        Ok(Self { tensor, done: CudaEvent(done) })
    }

    /// The tensor, for use on this thread's stream, which will wait for it. The thread does not.
    pub fn into_tensor(self) -> Result<Tensor, TchError> {
        // SAFETY: `self` owns both.
        checked(|failure| unsafe {
            tokenloom_order_after_copy(failure, self.tensor.as_ptr().cast(), self.done.0)
        })?;
        Ok(self.tensor)
    }
}
