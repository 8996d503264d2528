//! Rows by number, on the caller's thread.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use tokenloom_base::{Result, ensure, error};

use super::sources::Sources;
use super::step::{LoaderSpec, Step};
use super::{Batch, Loader};
use crate::Store;
use crate::order::{Place, Progress};
use crate::rows::{Coverage, Layout, LayoutKind};

/// The rows of a store under a layout, with a length and an index, like a PyTorch `Dataset`.
///
/// ```
/// # use tokenloom_data::{Dataset, Layout, Store};
/// let dataset = Dataset::new(Store::from_documents([[10, 11, 12, 13, 14]]), Layout::windows(3, 1))?;
/// assert_eq!(dataset.len(), 2);
/// assert_eq!(dataset.get(1)?.targets, [12, 13, 14]);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
pub struct Dataset {
    sources: Arc<Sources>,
    /// It has no transform, so no user's code that a panic could leave halfway.
    spec: AssertUnwindSafe<Arc<LoaderSpec>>,
}

impl Clone for Dataset {
    fn clone(&self) -> Self {
        Self { sources: Arc::clone(&self.sources), spec: AssertUnwindSafe(Arc::clone(&self.spec)) }
    }
}

impl Dataset {
    /// Plans the rows. Too few tokens for one is an error.
    pub fn new(store: Store, layout: Layout) -> Result<Self> {
        ensure!(
            layout.kind != LayoutKind::Random,
            Settings,
            "random windows are drawn by a loader, and have no fixed numbers"
        );
        let builder = Loader::builder(layout).shuffle(false).workers(0);
        let loader: Loader =
            if layout.max_tokens.is_some() { builder } else { builder.batch_size(1) }.build(store)?;
        let sources = Arc::clone(loader.sources().expect("it was built from a store"));
        Ok(Self { sources, spec: AssertUnwindSafe(loader.spec) })
    }

    /// The number of rows, which is at least 1. Under a token budget, it is the number of batches.
    #[expect(clippy::len_without_is_empty, reason = "a dataset is never empty")]
    pub fn len(&self) -> u64 {
        self.sources.all[0].units
    }

    /// Row `index`, as a batch of that one row. A padded pair comes as its two rows.
    pub fn get(&self, index: u64) -> Result<Batch> {
        ensure!(
            index < self.len(),
            OutOfRange,
            "there is no row {index} among {}; they are counted from 0",
            self.len()
        );
        let [place, after] = [index, index + 1].map(|position| Place { position, ..Place::default() });
        let steps =
            self.spec.steps(Progress { steps: index, place }, 1).take(1).map(|step| Step { after, ..step });
        let run = Arc::new(self.spec.run(steps.collect(), &self.sources));
        run.plan(0, 0, &mut run.held())?.to_batch()
    }

    /// Where the store's tokens go.
    pub fn coverage(&self) -> Coverage {
        self.sources.all[0].coverage
    }
}

impl<T> Loader<T> {
    /// The rows that its batches' [indices](super::BatchInfo::indices) refer to: all of its store's, whatever the
    /// subset, and with no transform. A mixture and a stream have no such list.
    pub fn dataset(&self) -> Result<Dataset> {
        let sources = self.sources().filter(|_| !self.is_mixture());
        let source =
            &sources.ok_or_else(|| error!(Settings, "a mixture or a stream has no one list of rows"))?.all[0];
        Dataset::new(source.store.clone(), source.layout)
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dataset")
            .field("store", &self.sources.all[0].store)
            .field("layout", &self.spec.layout)
            .finish_non_exhaustive()
    }
}
