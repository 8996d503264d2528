//! An ordered parallel map: workers take jobs as they come free, and results arrive in job order.
//!
//! A worker that takes a job also puts a ticket for its result on one bounded channel, in the same
//! turn. The consumer reads tickets in order, so at most `capacity` results are ever waiting.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::error::catch_panic;
use crate::machine::MAX_WORKERS;
use crate::{Error, Result, ensure, error};

/// Locks a mutex whose contents stay valid when a holder panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How a [`Pipeline`] runs.
#[derive(Clone, Copy)]
pub struct WorkerOptions {
    /// What the threads' names begin with.
    pub name: &'static str,
    /// With none, jobs run on the consumer's thread.
    pub workers: usize,
    /// Results that may wait for each worker.
    pub prefetch: usize,
    /// Jobs wait for a pipe or for the network, which may take for ever, so dropping must not wait for it.
    pub may_block: bool,
}

impl WorkerOptions {
    /// The results that may wait for the consumer.
    pub fn capacity(&self) -> usize {
        self.workers * self.prefetch.clamp(1, MAX_WORKERS)
    }
}

type Ticket<T> = Receiver<Result<T>>;

/// The results of mapping jobs, in order. It ends after the first error.
pub struct Pipeline<T> {
    feed: Option<Feed<T>>,
    to_join: Vec<JoinHandle<()>>,
}

enum Feed<T> {
    Inline(Box<dyn FnMut() -> Option<Result<T>> + Send>),
    /// `None` on the channel is the end of the jobs. A channel that merely closes is an error.
    Threads(Receiver<Option<Ticket<T>>>),
}

impl<T: Send + 'static> Pipeline<T> {
    /// Maps `jobs` with one function for each worker, made by `new_worker`.
    pub fn start<J, W>(
        worker_options: WorkerOptions,
        mut jobs: impl Iterator<Item = Result<J>> + Send + 'static,
        mut new_worker: impl FnMut() -> W,
    ) -> Result<Self>
    where
        W: FnMut(J) -> Result<T> + Send + 'static,
    {
        let WorkerOptions { name, workers, may_block, .. } = worker_options;
        ensure!(workers <= MAX_WORKERS, Settings, "workers is {workers}, and the limit is {MAX_WORKERS}");
        if workers == 0 {
            let mut work = new_worker();
            let next = move || take(&mut jobs).map(|job| guarded(|| work(job?)));
            return Ok(Self { feed: Some(Feed::Inline(Box::new(next))), to_join: Vec::new() });
        }
        let (sender, tickets) = bounded(worker_options.capacity());
        let jobs = Arc::new(Mutex::new(Some(jobs)));
        let mut pipeline = Self { feed: Some(Feed::Threads(tickets)), to_join: Vec::new() };
        for index in 0..workers {
            let (jobs, sender, work) = (Arc::clone(&jobs), sender.clone(), new_worker());
            let thread = Builder::new()
                .name(format!("{name}-{index}"))
                .spawn(move || serve(&jobs, &sender, work))
                .map_err(|cause| error!(Worker, "cannot start worker {index}: {cause}; use fewer workers"))?;
            if !may_block {
                pipeline.to_join.push(thread);
            }
        }
        Ok(pipeline)
    }
}

fn serve<J, T>(
    jobs: &Mutex<Option<impl Iterator<Item = Result<J>>>>,
    tickets: &Sender<Option<Ticket<T>>>,
    mut work: impl FnMut(J) -> Result<T>,
) {
    loop {
        let mut turn = lock(jobs);
        let Some(source) = turn.as_mut() else { return };
        let Some(job) = take(source) else {
            *turn = None;
            let _ = tickets.send(None);
            return;
        };
        let (result, ticket) = bounded(1);
        let abandoned = tickets.send(Some(ticket)).is_err();
        if abandoned || job.is_err() {
            *turn = None;
        }
        drop(turn);
        if abandoned || result.send(guarded(|| work(job?))).is_err() {
            return;
        }
    }
}

fn take<J>(jobs: &mut impl Iterator<Item = Result<J>>) -> Option<Result<J>> {
    guarded(|| jobs.next().transpose()).transpose()
}

/// Runs `work`, and turns a panic in it into an error.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).map_err(|message| error!(Worker, "a worker panicked: {message}"))?
}

fn vanished() -> Error {
    error!(Worker, "a worker stopped without delivering its result")
}

impl<T> Iterator for Pipeline<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let next = match self.feed.as_mut()? {
            Feed::Inline(next) => next(),
            Feed::Threads(tickets) => match tickets.recv() {
                Ok(ticket) => ticket.map(|ticket| ticket.recv().unwrap_or_else(|_| Err(vanished()))),
                Err(_) => Some(Err(vanished())),
            },
        };
        if !matches!(next, Some(Ok(_))) {
            self.feed = None;
        }
        next
    }
}

impl<T> Drop for Pipeline<T> {
    fn drop(&mut self) {
        // Closing the channel first wakes the workers that wait for room on it.
        self.feed = None;
        for thread in self.to_join.drain(..) {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn worker_options(workers: usize) -> WorkerOptions {
        WorkerOptions { name: "test", workers, prefetch: 2, may_block: false }
    }

    #[test]
    fn results_keep_job_order_however_long_each_takes() {
        for workers in [0, 1, 2, 8] {
            let slow_at_times = |job: u64| {
                std::thread::sleep(std::time::Duration::from_micros(job * 7919 % 300));
                Ok(job * job)
            };
            let results =
                Pipeline::start(worker_options(workers), (0..200).map(Ok), || slow_at_times).unwrap();
            assert!(results.map(Result::unwrap).eq((0..200).map(|job| job * job)));
        }
    }

    #[test]
    fn a_panic_arrives_in_its_place_and_ends_the_results() {
        for workers in [0, 3] {
            let work = |job: u32| if job == 5 { panic!("five") } else { Ok(job) };
            let results: Vec<_> =
                Pipeline::start(worker_options(workers), (0..).map(Ok), || work).unwrap().collect();
            assert_eq!(results.len(), 6);
            let error = results[5].clone().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Worker);
            assert!(error.to_string().contains("five"));
        }
    }

    #[test]
    fn dropping_joins_the_workers_and_bounds_their_lead() {
        let taken = Arc::new(Mutex::new(0));
        let counter = Arc::clone(&taken);
        let jobs = (0..).map(Ok).inspect(move |_: &Result<u32>| *lock(&counter) += 1);
        let mut results = Pipeline::start(worker_options(3), jobs, || Ok).unwrap();
        results.next();
        drop(results);
        assert_eq!(Arc::strong_count(&taken), 1);
        assert!(*lock(&taken) <= 1 + 3 * 2 + 1);
    }
}
