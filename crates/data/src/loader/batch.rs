//! A batch in host memory.

use super::pieces::PlannedStep;
use super::{Pair, Segment, State};

/// The target of a slot that counts in no loss. It is PyTorch's default `ignore_index`.
pub const IGNORE_INDEX: i64 = -100;

/// Rows of ids, each `info.width` long, one after another. It owns its storage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The ids that the model reads.
    pub inputs: Vec<i64>,
    /// The token after each input, or [`IGNORE_INDEX`]. They are already shifted.
    pub targets: Vec<i64>,
    /// For `padded` and `packed`: each slot's position.
    pub position_ids: Option<Vec<i64>>,
    /// For `padded` and `packed`: 0 for padding, then 1, 2, … within a row.
    pub segment_ids: Option<Vec<i64>>,
    /// Its shape, its counts, and the state that follows it.
    pub info: BatchInfo,
}

/// What there is to know of a batch besides its ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchInfo {
    /// The number of rows.
    pub rows: usize,
    /// The slots in a row.
    pub width: usize,
    /// For `padded` and `packed`: where each segment starts in the flattened batch, and then the
    /// end. A row's padding is a segment of its own. With `max_segments`, the end repeats up to a fixed size.
    pub cu_seqlens: Option<Vec<i32>>,
    /// The length of the longest segment, or the width where there are none.
    pub max_seqlen: u64,
    /// The targets that are not [`IGNORE_INDEX`].
    pub loss_tokens: u64,
    /// The slots that hold no token.
    pub padding: u64,
    /// The size of the tokenizer's vocabulary, if the tokenizer is known.
    pub vocab_size: Option<u64>,
    /// The epoch that the batch belongs to.
    pub epoch: u64,
    /// The state to resume from, to get the batch after this one.
    pub state: State,
    /// For preference pairs: where the two sides of each are.
    pub pairs: Option<Vec<Pair>>,
    /// For conversations that all have KTO's `label`: where each is, and whether it is desirable.
    pub labels: Option<Vec<(Segment, bool)>>,
    /// Its step's number, from 0 at the run's first start. A stream counts from where its iterator began.
    pub step: u64,
    /// Of its padding, the slots that were an excluded document's.
    pub excluded: u64,
    pub(super) planned: PlannedStep,
}

impl BatchInfo {
    /// Whether no target counts, so that a mean loss would be NaN. Such a batch is there to keep
    /// ranks in step, or holds only documents' last tokens.
    pub fn is_filler(&self) -> bool {
        self.loss_tokens == 0
    }
}

impl Batch {
    /// The inputs, a row at a time.
    pub fn input_rows(&self) -> impl ExactSizeIterator<Item = &[i64]> {
        self.inputs.chunks_exact(self.info.width)
    }

    /// The targets, a row at a time.
    pub fn target_rows(&self) -> impl ExactSizeIterator<Item = &[i64]> {
        self.targets.chunks_exact(self.info.width)
    }
}
