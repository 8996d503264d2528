//! Rows by number, on the caller's thread.

use std::sync::Arc;

use tokenloom_base::{Result, ensure};

use super::source::{Shuffling, Source};
use super::{Batch, BatchPlan, State};
use crate::Store;
use crate::rows::{Coverage, Layout, LayoutKind, Rows};

/// The rows of a store under a layout, with a length and an index, like a PyTorch `Dataset`.
///
/// ```
/// # use tokenloom_data::{Dataset, Layout, Store};
/// let dataset = Dataset::new(Store::from_documents([[10, 11, 12, 13, 14]]), Layout::windows(3, 1))?;
/// assert_eq!(dataset.len(), 2);
/// assert_eq!(dataset.get(1)?.targets, [12, 13, 14]);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone)]
pub struct Dataset {
    source: Arc<Source>,
    layout: Layout,
}

impl Dataset {
    /// Plans the rows. Too few tokens for one is an error.
    pub fn new(store: Store, layout: Layout) -> Result<Self> {
        ensure!(
            layout.kind != LayoutKind::Random,
            Settings,
            "random windows are drawn by a loader, and have no fixed numbers"
        );
        let layout = layout.settled(store.chat());
        Ok(Self { source: Arc::new(Source::with_rows(store, layout, Shuffling::NONE)?), layout })
    }

    /// The number of rows, which is at least 1. Under a token budget, it is the number of batches.
    #[expect(clippy::len_without_is_empty, reason = "a dataset is never empty")]
    pub fn len(&self) -> u64 {
        self.source.units
    }

    /// Row `index`, as a batch of that one row. A padded pair comes as its two rows.
    pub fn get(&self, index: u64) -> Result<Batch> {
        ensure!(
            index < self.len(),
            OutOfRange,
            "there is no row {index} among {}; they are counted from 0",
            self.len()
        );
        let (store, mut rows) = (&self.source.kept, Rows::default());
        self.source.push(0, index, &mut None, &mut rows)?;
        let state = State { epoch: 0, position: index + 1, fingerprint: Arc::default() };
        let (stores, tokenizer) = (vec![store; rows.len()], store.tokenizer());
        BatchPlan { layout: &self.layout, rows, stores, tokenizer, epoch: 0, state: &state }
            .part_pairs()?
            .to_batch()
    }

    /// Where the store's tokens go.
    pub fn coverage(&self) -> Coverage {
        self.source.coverage
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dataset")
            .field("store", &self.source.store)
            .field("layout", &self.layout)
            .finish_non_exhaustive()
    }
}
