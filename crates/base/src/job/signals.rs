//! Putting off Ctrl-C and `kill` for the moment that a commit takes.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Until this is dropped, a signal that asks the process to stop waits, unless another thread takes it.
pub struct Deferred(libc::sigset_t);

impl Deferred {
    pub fn new() -> Self {
        let [mut stops, mut before] = [MaybeUninit::<libc::sigset_t>::zeroed(); 2];
        // SAFETY: both pointers are to sets, which are plain integers, and all zeros is a valid one.
        unsafe {
            libc::sigemptyset(stops.as_mut_ptr());
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                libc::sigaddset(stops.as_mut_ptr(), signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, stops.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        // SAFETY: the set is the one that the system gave, and the last argument may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, std::ptr::null_mut()) };
    }
}
