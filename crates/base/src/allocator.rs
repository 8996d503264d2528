//! Running out of memory, as under `ulimit -v`, without an abort.
//!
//! The few allocations that grow with the data are [`fallible`], and become errors. Any other may be the one
//! that fails, and a library cannot go on from that. A program can still end as it does for any other error.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

thread_local! {
    static IS_HANDLED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a `try_reserve`, whose failure the caller reports in its own words.
pub fn fallible<T>(reserve: impl FnOnce() -> T) -> T {
    let before = IS_HANDLED.replace(true);
    let outcome = reserve();
    IS_HANDLED.set(before);
    outcome
}

/// Ends the program as its allocator would, for memory that was asked of the system directly.
pub fn exhausted(layout: Layout) -> ! {
    let mut never = Vec::<u8>::new();
    let _ = never.try_reserve(isize::MAX as usize);
    std::hint::black_box(never);
    std::alloc::handle_alloc_error(layout)
}

/// The system's allocator, for a program: when memory runs out, it says so and exits with status 2.
pub struct ExitWhenFull;

#[inline]
fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        exit_unless_handled();
    }
    memory
}

#[cold]
fn exit_unless_handled() {
    // Neither step allocates, and if one did, it would find the flag set.
    if !IS_HANDLED.replace(true) {
        let _ = std::io::stderr().write_all(
            b"error: out of memory; raise the limit (see `ulimit -v` and `ulimit -d`), or use fewer --workers\n",
        );
        std::process::exit(2);
    }
}

// SAFETY: each call goes to `System` as it came, and returns what that returned.
unsafe impl GlobalAlloc for ExitWhenFull {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` asks for.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size_bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(memory, layout, size_bytes) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
