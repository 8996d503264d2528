//! Preference data in rows. A pair is planned as one document, and only then parted into its two sides.

use serde::Serialize;
use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::Preference;

use super::BatchPlan;
use crate::rows::{Coverage, Layout, LayoutKind, Overlong, Piece, Rows};
use crate::store::{Column, Span, Store};

/// The slots of a batch's `row` whose segment id is `segment`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Segment {
    /// The row, counted from 0.
    pub row: usize,
    /// Its value in `segment_ids`, counted from 1.
    pub segment: usize,
}

/// Where the two sides of a preference pair are in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// The prompt with the answer that is preferred.
    pub chosen: Segment,
    /// The prompt with the other answer.
    pub rejected: Segment,
}

/// The account of a store of pairs, and the pairs that are left out.
pub(super) fn survey(store: &Store, layout: &Layout) -> Result<(Coverage, Vec<(u64, Span)>)> {
    layout.check_for_pairs()?;
    let (mut coverage, mut dropped, mut cursor) = (Coverage::default(), Vec::new(), store.cursor());
    for document in 0..store.document_count() {
        let pair = cursor.span(document)?;
        let [chosen, rejected] = cursor.sides(pair.start)?.map(|side| -> Result<_> {
            // A row's last slot predicts the token after it.
            let reach = side.end().min(side.start + layout.length + 1);
            Ok((side.length, cursor.count_loss(side.start..reach)?, cursor.count_loss(reach..side.end())?))
        });
        if !coverage.add_pair(layout, [chosen?, rejected?]) {
            dropped.push((document, pair));
        }
    }
    ensure!(
        layout.overlong_policy() != Overlong::Error || dropped.is_empty(),
        Input,
        "{} pairs are too long for max_length {}; raise it, or choose another --overlong",
        dropped.len(),
        layout.length
    );
    Ok((coverage, dropped))
}

impl BatchPlan<'_> {
    /// Makes two pieces of each pair: in its row if rows are packed, and else in two rows, the chosen ones first.
    pub(super) fn part_pairs(mut self) -> Result<Self> {
        if !self.spec.layout.pairs {
            return Ok(self);
        }
        let sides_by_pass: &[&[usize]] =
            if self.spec.layout.kind == LayoutKind::Padded { &[&[0], &[1]] } else { &[&[0, 1]] };
        let mut rows = Rows::default();
        for wanted in sides_by_pass {
            for (row, from) in self.rows.iter().zip(&self.sources) {
                let mut cursor = from.store.cursor();
                for &piece in row {
                    if piece.is_padding() {
                        rows.push_piece(piece);
                        continue;
                    }
                    let sides = cursor.sides(piece.start)?;
                    for Span { start, length: whole } in wanted.iter().map(|&side| sides[side]) {
                        let length = whole.min(self.spec.layout.length);
                        rows.push_piece(Piece {
                            trained: length.min(whole - 1),
                            ..Piece::window(start, length)
                        });
                    }
                }
                rows.end_row();
            }
        }
        (self.rows, self.sources) = (rows, self.sources.repeat(sides_by_pass.len()));
        Ok(self)
    }

    /// Each piece's place, in order.
    fn segments(&self) -> impl Iterator<Item = (Segment, &Piece)> {
        let rows = self.rows.iter().enumerate();
        rows.flat_map(|(row, pieces)| {
            (1..)
                .zip(pieces.iter().filter(|piece| !piece.is_padding()))
                .map(move |(segment, piece)| (Segment { row, segment }, piece))
        })
    }

    pub(super) fn pairs(&self) -> Option<Vec<Pair>> {
        let all: Vec<_> =
            self.spec.layout.pairs.then(|| self.segments().map(|(segment, _)| segment).collect())?;
        let (count, is_padded) = (all.len() / 2, self.spec.layout.kind == LayoutKind::Padded);
        let places = |pair| if is_padded { (pair, count + pair) } else { (2 * pair, 2 * pair + 1) };
        Some(
            (0..count)
                .map(places)
                .map(|(own, other)| Pair { chosen: all[own], rejected: all[other] })
                .collect(),
        )
    }

    /// The label of each sequence, if each has one and is a segment of its own.
    pub(super) fn labels(&self) -> Result<Option<Vec<(Segment, bool)>>> {
        let are_apart = self.spec.layout.has_segments() && !self.spec.layout.attend_across;
        if !are_apart || !self.sources.iter().all(|from| from.store.has_column(Column::Label)) {
            return Ok(None);
        }
        let labelled = self.segments().map(|(segment, piece)| {
            Ok(match self.sources[segment.row].store.cursor().locate(piece.start)?.preference {
                Preference::Label(label) => Some((segment, label)),
                _ => None,
            })
        });
        labelled.collect()
    }
}
