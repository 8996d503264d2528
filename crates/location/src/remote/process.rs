//! State that a forked child does not inherit: it must not use its parent's connections, nor wait for its locks.

use std::sync::{Mutex, MutexGuard, OnceLock};

use tokenloom_base::pipeline::lock;

/// A value for each process, of which the ancestors' are never touched again.
pub struct PerProcess<T>(OnceLock<Box<(u32, Mutex<T>, Self)>>);

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let own = std::process::id();
        let (process, value, later) =
            &**self.0.get_or_init(|| Box::new((own, Mutex::default(), Self::new())));
        if *process == own { lock(value) } else { later.lock() }
    }
}
