//! Rows that are cut in order, and that end early once they hold the most documents that a row may.
//!
//! Where a row starts then depends on all the rows before it, so the start of every few is kept.

use tokenloom_base::Result;

use super::Documents;
use crate::store::Span;

const ROWS_A_MARK: u64 = 16;

pub(super) struct LimitedCut {
    length: u64,
    limit: u64,
    /// A document's number, and the tokens of it that earlier rows hold.
    marks: Vec<(u64, u64)>,
    pub rows: u64,
}

/// Part of a document, in a row that is counted from where a walk began.
struct Placed {
    row: u64,
    number: u64,
    document: Span,
    offset: u64,
    room: u64,
}

impl LimitedCut {
    /// Rows hold `kept` of a document's length.
    pub fn new(
        length: u64,
        limit: u64,
        documents: &mut Documents,
        kept: impl Fn(u64) -> u64,
    ) -> Result<Self> {
        let (mut marks, mut rows) = (Vec::new(), 0);
        Self { length, limit, marks: Vec::new(), rows }.walk((0, 0), documents, kept, |placed| {
            if placed.row == rows {
                marks.extend(rows.is_multiple_of(ROWS_A_MARK).then_some((placed.number, placed.offset)));
                rows += 1;
            }
            true
        })?;
        Ok(Self { length, limit, marks, rows })
    }

    /// Calls `visit` with each document of `row`, its tokens in earlier rows, and the room that is left for it.
    pub fn pieces(
        &self,
        row: u64,
        documents: &mut Documents,
        kept: impl Fn(u64) -> u64,
        mut visit: impl FnMut(Span, u64, u64),
    ) -> Result<()> {
        self.walk(self.marks[(row / ROWS_A_MARK) as usize], documents, kept, |placed| {
            if placed.row == row % ROWS_A_MARK {
                visit(placed.document, placed.offset, placed.room);
            }
            placed.row <= row % ROWS_A_MARK
        })
    }

    fn walk(
        &self,
        (mut number, mut offset): (u64, u64),
        documents: &mut Documents,
        kept: impl Fn(u64) -> u64,
        mut goes_on: impl FnMut(Placed) -> bool,
    ) -> Result<()> {
        let (mut row, mut room, mut held) = (0, self.length, 0);
        documents.scan(number..documents.count(), |document| {
            while offset < kept(document.length) {
                if room == 0 || held == self.limit {
                    (row, room, held) = (row + 1, self.length, 0);
                }
                if !goes_on(Placed { row, number, document, offset, room }) {
                    return false;
                }
                let length = room.min(kept(document.length) - offset);
                (offset, room, held) = (offset + length, room - length, held + 1);
            }
            (number, offset) = (number + 1, 0);
            true
        })
    }
}
