//! Threads that fetch files before they are read.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure};

use super::readers::{self, Claim, Reader};
use super::{Folder, RemoteFile};

/// Object storage is slow to answer and fast in parallel.
const MAX_DOWNLOADS: usize = 16;

/// A file, and how soon it is read: 0 for now, 1 for next, and so on.
pub(crate) type Wanted = (Arc<RemoteFile>, u32);

/// One reader of a cache. Once it is dropped, no further download starts.
pub(crate) struct Prefetcher {
    folder: Arc<Folder>,
    reader: Reader,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    files: VecDeque<Wanted>,
    threads: usize,
}

impl Prefetcher {
    pub(in crate::store) fn new(folder: &Arc<Folder>, claim: Claim) -> Result<Self> {
        Ok(Self { folder: Arc::clone(folder), reader: Reader::new(folder, claim)?, queue: Arc::default() })
    }

    /// Refuses a cache that cannot hold what its readers have claimed.
    pub fn check_room(&self, advice: &str) -> Result<()> {
        let _lock = self.folder.lock()?;
        let (claimed, size_bytes) = (readers::claimed_bytes(&self.folder)?, self.folder.size_bytes()?);
        ensure!(
            claimed <= size_bytes,
            Limit,
            "the cache in {} holds {size_bytes} bytes, and the loaders that use it now need {claimed}; \
             pass at least --cache-size {}K, or {advice}",
            self.folder.path.display(),
            claimed.div_ceil(1024)
        );
        Ok(())
    }

    /// Replaces the files that it wants. The nearest are fetched first, as far as there is room.
    pub fn want(&self, mut files: Vec<Wanted>) -> Result<()> {
        files.sort_by_key(|(_, distance)| *distance);
        let listed = files.iter().map(|(file, distance)| (file.name.clone(), *distance)).collect();
        self.folder.lock().and_then(|_lock| self.reader.write(listed))?;
        let mut queue = lock(&self.queue);
        queue.files = files.into_iter().filter(|(file, _)| file.mapped().is_none()).collect();
        for _ in 0..queue.files.len().min(MAX_DOWNLOADS - queue.threads) {
            let shared = Arc::clone(&self.queue);
            let thread = std::thread::Builder::new().name("download".into()).spawn(move || download(&shared));
            queue.threads += usize::from(thread.is_ok());
        }
        Ok(())
    }
}

fn download(queue: &Mutex<Queue>) {
    loop {
        let mut waiting = lock(queue);
        let Some((file, distance)) = waiting.files.pop_front() else {
            waiting.threads -= 1;
            return;
        };
        drop(waiting);
        // A file that cannot be had now is tried again when it is read, and a fault is reported then.
        let _ = file.prefetch(distance);
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        lock(&self.queue).files.clear();
    }
}
