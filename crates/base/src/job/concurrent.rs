//! Work that mostly waits for a server, done side by side.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Maps `items` in order on up to `threads` threads, the caller's among them. After an error no more are begun.
pub fn concurrently<T: Sync, U: Send, E: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let done = indices.map_while(|index| Some((index, work(items.get(index)?))));
        done.inspect(|(_, outcome)| _ = outcome.is_err().then(|| next.store(items.len(), Relaxed))).collect()
    };
    let mut done: Vec<(usize, Result<U, E>)> = thread::scope(|scope| {
        // A thread that the system refuses only leaves more to the others.
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let others: Vec<_> = (1..threads.min(items.len())).filter_map(start).collect();
        let mut done: Vec<_> = take_turns();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
