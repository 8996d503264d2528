//! What a batch can tell of itself when it is asked, by planning its step again. Training pays nothing for it.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use serde::Serialize;
use tokenloom_base::{Result, ensure, error};
use tokenloom_tokenizer::TokenId;

use super::batch_plan::RowSource;
use super::step::Run;
use super::{BatchInfo, BatchPlan};
use crate::store::Located;
use crate::token_text::TokenText;

/// Consecutive tokens of one document, in one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BatchPiece {
    /// The row, counted from 0.
    pub row: usize,
    /// Its first slot in that row, before any transform.
    pub slot: u64,
    /// Its source's name, or else path.
    pub source: String,
    /// The document's number in that source's whole store, unless the format has no boundaries.
    pub document: Option<u64>,
    /// The document's tokens before it.
    pub start: u64,
    /// Its length.
    pub tokens: u64,
}

/// A batch's step. It is no part of the batch's value.
pub(super) struct PlannedStep(AssertUnwindSafe<Arc<Run>>, usize);

impl PlannedStep {
    pub fn new(run: &Arc<Run>, index: usize) -> Self {
        Self(AssertUnwindSafe(Arc::clone(run)), index)
    }

    fn is_streamed(&self) -> bool {
        self.0.spec.history.starts.is_empty()
    }

    fn plan(&self) -> Result<BatchPlan<'_>> {
        Run::plan(&self.0.0, self.1, self.0.spec.rank, &mut self.0.held())
    }
}

impl Clone for PlannedStep {
    fn clone(&self) -> Self {
        Self::new(&self.0, self.1)
    }
}

impl PartialEq for PlannedStep {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for PlannedStep {}

impl std::fmt::Debug for PlannedStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl BatchInfo {
    /// For each row, its index in its source's [`Dataset`](super::Dataset), whatever the subset. A row that only
    /// evens out the ranks with padding has none.
    pub fn indices(&self) -> Result<Vec<Option<u64>>> {
        ensure!(
            !self.planned.is_streamed(),
            Settings,
            "a stream does not number its rows; leave out --stream"
        );
        let plan = self.planned.plan()?;
        let index = |&RowSource { source, key: [key, position, _], .. }: &RowSource| {
            source.map(|source| plan.run.sources.all[source].index(key, position)).transpose()
        };
        plan.sources.iter().map(index).collect()
    }

    /// The source and the document of each piece, row by row. A stream does not number its documents.
    pub fn pieces(&self) -> Result<Vec<BatchPiece>> {
        ensure!(
            !self.planned.is_streamed(),
            Settings,
            "a stream does not number its documents; leave out --stream"
        );
        let mut pieces = Vec::new();
        self.planned.plan()?.for_each_piece(
            |_, _| true,
            |piece, _, _| {
                pieces.push(piece);
                Ok(())
            },
        )?;
        Ok(pieces)
    }

    /// The bytes of text that the loss tokens stand for, of which a special token has none. The summed loss over this
    /// and over ln 2 is the bits per byte, which compare across tokenizers. It is as before any [`map`](super::Loader::map).
    pub fn loss_bytes(&self) -> Result<u64> {
        let plan = self.planned.plan()?.transformed()?;
        let tokenizer =
            plan.spec.tokenizer.as_ref().ok_or_else(|| error!(Settings, "bytes need the --tokenizer"))?;
        let mut special: Vec<_> = tokenizer.special_tokens().map(|(_, id)| id).collect();
        special.sort_unstable();
        let texts = TokenText::of(tokenizer);
        let ids = plan.to_batch()?.targets.into_iter().filter_map(|target| TokenId::try_from(target).ok());
        ids.filter(|id| special.binary_search(id).is_err()).map(|id| Ok(texts.get(id)?.len() as u64)).sum()
    }
}

impl BatchPlan<'_> {
    /// Calls `visit` with each piece of a document whose source and tokens are `wanted`, and with those two.
    pub(super) fn for_each_piece(
        &self,
        wanted: impl Fn(usize, Range<u64>) -> bool,
        mut visit: impl FnMut(BatchPiece, usize, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        for (row, (pieces, from)) in self.rows.iter().zip(&self.sources).enumerate() {
            let (Some(index), mut slots) = (from.source, 0) else { continue };
            for piece in pieces {
                let (mut at, first_slot) = (piece.start, slots);
                slots += piece.length;
                if piece.is_padding() || !wanted(index, at..at + piece.length) {
                    continue;
                }
                // A window may cross documents.
                while at < piece.start + piece.length {
                    let Located { document, offset: start, remaining, .. } =
                        from.store.cursor().locate(at)?;
                    let (tokens, slot) =
                        (remaining.min(piece.start + piece.length - at), first_slot + at - piece.start);
                    if wanted(index, at..at + tokens) {
                        let source = self.run.sources.names[index].clone();
                        visit(
                            BatchPiece { row, slot, source, document, start, tokens },
                            index,
                            at..at + tokens,
                        )?;
                    }
                    at += tokens;
                }
            }
        }
        Ok(())
    }
}
