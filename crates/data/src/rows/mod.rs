//! Which tokens go in which row. It is arithmetic on lengths, and never looks at an id.
//!
//! A [`Plan`] numbers the rows of some documents and gives any of them, as a list of [`Piece`]s, at
//! once. Over many documents it holds a quarter of a byte for each, or four bytes more where it sorts by length.

mod best_fit;
mod budget;
mod by_length;
mod coverage;
mod layout;
mod limited_cut;
mod plan;
mod prefix_sums;

pub use coverage::{Coverage, LossCoverage};
pub use layout::{Layout, LayoutKind, Overlong, Packing, PadTo, PositionIds};
pub(crate) use plan::Plan;
use tokenloom_base::Result;

use std::ops::Range;

use crate::store::{Cursor, Span};

/// Consecutive tokens that take consecutive slots of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub start: u64,
    pub length: u64,
    /// How many of the slots, from the first, have a target that counts.
    pub trained: u64,
    /// Where the target of the last slot is. Every other slot's is the next token.
    pub last_target: u64,
}

impl Piece {
    /// A row of its own, in which every slot's target is the next token.
    pub fn window(start: u64, length: u64) -> Self {
        Self { start, length, trained: length, last_target: start + length }
    }

    /// Slots inside a row that hold no token.
    pub fn padding(length: u64) -> Self {
        Self { start: u64::MAX, length, trained: 0, last_target: 0 }
    }

    #[inline(always)]
    pub fn is_padding(&self) -> bool {
        self.start == u64::MAX
    }

    /// These of its slots, with the targets that they had.
    pub fn slice(self, slots: Range<u64>) -> Self {
        let (start, length) = (self.start + slots.start, slots.end - slots.start);
        let last_target = if slots.end == self.length { self.last_target } else { start + length };
        Self { start, length, trained: self.trained.saturating_sub(slots.start).min(length), last_target }
    }

    pub fn without_last_target(self) -> Self {
        Self { trained: self.trained.min(self.length - 1), last_target: self.start + self.length, ..self }
    }
}

/// Rows, one after another.
#[derive(Default)]
pub(crate) struct Rows {
    pieces: Vec<Piece>,
    ends: Vec<usize>,
}

impl Rows {
    pub fn with_capacity(rows: usize) -> Self {
        Self { pieces: Vec::with_capacity(rows), ends: Vec::with_capacity(rows) }
    }

    pub fn end_row(&mut self) {
        self.ends.push(self.pieces.len());
    }

    pub fn push_piece(&mut self, piece: Piece) {
        self.pieces.push(piece);
    }

    pub fn push_window(&mut self, start: u64, length: u64) {
        self.pieces.push(Piece::window(start, length));
        self.end_row();
    }

    /// Cuts the last row down to these of its slots.
    pub fn keep_of_last(&mut self, slots: Range<u64>) {
        self.ends.pop();
        let mut at = 0;
        for piece in self.pieces.split_off(self.ends.last().copied().unwrap_or(0)) {
            let [from, to] = [slots.start, slots.end].map(|slot| slot.saturating_sub(at).min(piece.length));
            self.pieces.extend((from < to).then(|| piece.slice(from..to)));
            at += piece.length;
        }
        self.end_row();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Piece]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.pieces[start..end])
    }
}

/// The documents that a plan is made of: a store's in their own order, or a list of them.
pub(crate) enum Documents<'a> {
    Stored { cursor: Cursor<'a>, count: u64, tokens: u64 },
    Listed(&'a [Span]),
}

impl Documents<'_> {
    fn count(&self) -> u64 {
        match self {
            Self::Stored { count, .. } => *count,
            Self::Listed(spans) => spans.len() as u64,
        }
    }

    /// Calls `visit` with each document in `range` in turn, for as long as it returns true.
    #[inline]
    fn scan(&mut self, range: Range<u64>, mut visit: impl FnMut(Span) -> bool) -> Result<()> {
        match self {
            Self::Stored { cursor, .. } => cursor.spans(range, visit),
            Self::Listed(spans) => {
                spans[range.start as usize..range.end as usize].iter().all(|&span| visit(span));
                Ok(())
            }
        }
    }

    #[inline]
    fn for_each(&mut self, mut visit: impl FnMut(Span)) -> Result<()> {
        self.scan(0..self.count(), |span| {
            visit(span);
            true
        })
    }

    #[inline]
    fn get(&mut self, index: u64) -> Result<Span> {
        match self {
            Self::Stored { cursor, .. } => cursor.span(index),
            Self::Listed(spans) => Ok(spans[index as usize]),
        }
    }
}
