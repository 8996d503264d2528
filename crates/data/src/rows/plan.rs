//! The rows of one layout over some documents.
//!
//! What gets shuffled and divided among ranks is a unit: one row, or under a token budget one bundle of rows.

use tokenloom_base::{Result, ensure};

use super::best_fit::BestFit;
use super::budget::Bundles;
use super::by_length::Histogram;
use super::limited_cut::LimitedCut;
use super::prefix_sums::PrefixSums;
use super::{Coverage, Documents, Layout, LayoutKind, Overlong, Piece, Rows};
use crate::permute::draw_below;
use crate::store::Span;

pub(crate) struct Plan {
    sizes: Sizes,
    method: Method,
    /// Over the documents, of tokens or of rows as the method has it.
    sums: PrefixSums,
    pub units: u64,
    pub coverage: Coverage,
}

enum Method {
    Windows {
        stride: u64,
    },
    /// Windows over documents that do not lie one after another in the store.
    Joined {
        stride: u64,
    },
    Random {
        starts: u64,
    },
    Cut,
    LimitedCut(LimitedCut),
    Padded,
    /// Rows that one document fills come first, and then the rows of last pieces.
    BestFit {
        sorted: Vec<u32>,
        fit: BestFit,
    },
    Budget {
        sorted: Vec<u32>,
        bundles: Bundles,
    },
}

/// What a layout makes of a document's length.
#[derive(Clone, Copy)]
struct Sizes {
    row: u64,
    overlong: Overlong,
    /// The tokens at a document's end that are no one's target.
    untrained_end: u64,
    /// A piece is fitted as if it had at least this many slots, so that no more than `max_segments` share a row.
    least: u64,
    /// A bundle's width is a multiple of this.
    multiple: u64,
}

impl Sizes {
    #[inline]
    fn kept(self, length: u64) -> u64 {
        match self.overlong {
            Overlong::Truncate => length.min(self.row),
            Overlong::Drop if length > self.row => 0,
            _ => length,
        }
    }

    /// The rows that a document fills, and the length of what is left over.
    #[inline]
    fn divide(self, length: u64) -> (u64, u64) {
        match self.kept(length) {
            kept if kept < self.row => (0, kept),
            kept => (kept / self.row, kept % self.row),
        }
    }

    /// The slots that a document's last piece is sorted and fitted by.
    #[inline]
    fn last_slots(self, length: u64) -> u64 {
        match self.divide(length).1 {
            0 => 0,
            left_over if self.multiple > 1 => left_over.next_multiple_of(self.multiple),
            left_over => left_over.max(self.least),
        }
    }

    /// Up to `room` of a document's tokens, from `offset`.
    #[inline]
    fn piece(self, document: Span, offset: u64, room: u64) -> Piece {
        let (start, length) = (document.start + offset, room.min(self.kept(document.length) - offset));
        let trained = document.length.saturating_sub(self.untrained_end + offset + 1).min(length);
        Piece { start, length, trained, last_target: start + length }
    }

    fn last_piece(self, document: Span) -> Piece {
        self.piece(document, self.divide(document.length).0 * self.row, self.row)
    }
}

impl Plan {
    /// `added_after` tokens were put after each document. With a `stir` key, best-fit trades pieces
    /// between rows at random.
    pub fn new(
        layout: &Layout,
        documents: &mut Documents,
        added_after: u64,
        stir: Option<u64>,
    ) -> Result<Self> {
        let untrained_end = if layout.special_loss { 0 } else { added_after };
        let sizes = Sizes {
            row: layout.length,
            overlong: layout.overlong_policy(),
            untrained_end,
            least: layout.max_documents().map_or(1, |most| layout.length / (most + 1) + 1),
            multiple: layout.max_tokens.and(layout.pad_multiple).unwrap_or(1),
        };
        match layout.has_segments() {
            true => Self::of_documents(layout, sizes, documents, stir),
            false => Self::of_stream(layout, sizes, documents),
        }
    }

    fn of_stream(layout: &Layout, sizes: Sizes, documents: &mut Documents) -> Result<Self> {
        let (mut sums, stride) = (PrefixSums::for_documents(documents.count()), layout.stride);
        let (tokens, mut method) = match documents {
            Documents::Stored { tokens, .. } => (*tokens, Method::Windows { stride }),
            Documents::Listed(spans) => {
                spans.iter().for_each(|span| sums.add(span.length));
                (sums.total, Method::Joined { stride })
            }
        };
        let starts = tokens.saturating_sub(sizes.row);
        let units = starts.div_ceil(stride);
        let mut coverage = Coverage::of_windows(tokens, units, sizes.row, stride);
        if layout.kind == LayoutKind::Random {
            method = Method::Random { starts };
            (coverage.lost_tokens, coverage.untrained_pairs) = (0, 0);
        }
        Ok(Self { sizes, method, sums, units, coverage })
    }

    fn of_documents(
        layout: &Layout,
        sizes: Sizes,
        documents: &mut Documents,
        stir: Option<u64>,
    ) -> Result<Self> {
        let sorts = layout.fits_whole() || layout.max_tokens.is_some();
        let count = documents.count();
        ensure!(
            !sorts || count < u32::MAX.into(),
            Limit,
            "{count} documents are too many to sort at once; pass --repack"
        );
        let (mut sums, mut histogram, mut coverage, mut longest) =
            (PrefixSums::for_documents(documents.count()), Histogram::default(), Coverage::default(), 0);
        documents.for_each(|Span { length, .. }| {
            let (kept, (full_rows, left_over)) = (sizes.kept(length), sizes.divide(length));
            coverage.add_document(layout, sizes.untrained_end, length, kept);
            longest = longest.max(length);
            sums.add(match layout.kind {
                _ if sorts => {
                    histogram.add(sizes.last_slots(length));
                    full_rows
                }
                LayoutKind::Padded => full_rows + u64::from(left_over > 0),
                _ => kept,
            });
        })?;
        ensure!(
            sizes.overlong != Overlong::Error || longest <= sizes.row,
            Input,
            "{} documents are longer than max_length {}, and the longest has {longest} tokens; raise it, or choose another --overlong",
            coverage.overlong_documents,
            sizes.row
        );

        let mut sort = || histogram.sort(documents, |length| sizes.last_slots(length));
        let (units, method) = match (layout.max_tokens, layout.kind) {
            (Some(budget), _) => {
                let bundles =
                    Bundles::new([(sizes.row, sums.total)].into_iter().chain(histogram.descending()), budget);
                (bundles.bundles, Method::Budget { sorted: sort()?, bundles })
            }
            _ if sorts => {
                let (mut sorted, fit) = (sort()?, BestFit::new(&histogram, sizes.row));
                if let Some(key) = stir {
                    fit.stir(&mut sorted, &histogram, sizes.row, key);
                }
                (sums.total + fit.rows, Method::BestFit { sorted, fit })
            }
            (_, LayoutKind::Padded) => (sums.total, Method::Padded),
            _ => match layout.max_documents() {
                None => (sums.total.div_ceil(sizes.row), Method::Cut),
                Some(most) => {
                    let cut = LimitedCut::new(sizes.row, most, documents, |length| sizes.kept(length))?;
                    (cut.rows, Method::LimitedCut(cut))
                }
            },
        };
        let coverage = match &method {
            Method::Budget { bundles, .. } => coverage.in_rows(bundles.rows, bundles.slots),
            _ => coverage.in_rows(units, units * sizes.row),
        };
        Ok(Self { sizes, method, sums, units, coverage })
    }

    /// Appends the rows of `unit`. `documents` are the ones that were planned, and `key` seeds the
    /// starts of random windows.
    #[inline]
    pub fn push(&self, unit: u64, key: u64, documents: &mut Documents, rows: &mut Rows) -> Result<()> {
        let (sizes, pieces, length) = (self.sizes, &mut rows.pieces, self.sizes.row);
        let window = |start| Piece::window(start, length);
        match &self.method {
            Method::Windows { stride } => pieces.push(window(unit * stride)),
            Method::Random { starts } => pieces.push(window(draw_below(key, unit, *starts))),
            Method::Joined { stride } => self.push_joined(unit * stride, documents, pieces)?,
            Method::Cut => {
                let mut room = length;
                self.sums.scan_from(
                    unit * length,
                    documents,
                    |length| sizes.kept(length),
                    |document, offset| {
                        let piece = sizes.piece(document, offset, room);
                        pieces.push(piece);
                        room -= piece.length;
                        room > 0
                    },
                )?;
            }
            Method::LimitedCut(cut) => cut.pieces(
                unit,
                documents,
                |length| sizes.kept(length),
                |document, offset, room| pieces.push(sizes.piece(document, offset, room)),
            )?,
            Method::Padded => {
                self.push_own_row(unit, documents, |length| sizes.kept(length).div_ceil(sizes.row), pieces)?
            }
            Method::BestFit { sorted, fit } => match unit.checked_sub(self.sums.total) {
                None => self.push_own_row(unit, documents, |length| sizes.divide(length).0, pieces)?,
                Some(row) => {
                    let first = pieces.len();
                    for place in fit.pieces(row) {
                        pieces.push(sizes.last_piece(documents.get(sorted[place].into())?));
                    }
                    pieces[first..].reverse();
                }
            },
            Method::Budget { sorted, bundles } => {
                for row in bundles.rows_of(unit) {
                    match row.checked_sub(self.sums.total) {
                        None => self.push_own_row(
                            row,
                            documents,
                            |length| sizes.divide(length).0,
                            &mut rows.pieces,
                        )?,
                        Some(place) => {
                            rows.pieces.push(sizes.last_piece(documents.get(sorted[place as usize].into())?))
                        }
                    }
                    rows.end_row();
                }
                return Ok(());
            }
        }
        rows.end_row();
        Ok(())
    }

    /// A row that one document has to itself, where each document has `rows_of` its length.
    fn push_own_row(
        &self,
        row: u64,
        documents: &mut Documents,
        rows_of: impl Fn(u64) -> u64,
        pieces: &mut Vec<Piece>,
    ) -> Result<()> {
        self.sums.scan_from(row, documents, rows_of, |document, rows_before| {
            pieces.push(self.sizes.piece(document, rows_before * self.sizes.row, self.sizes.row));
            false
        })
    }

    fn push_joined(&self, start: u64, documents: &mut Documents, pieces: &mut Vec<Piece>) -> Result<()> {
        let (first, mut room) = (pieces.len(), self.sizes.row);
        self.sums.scan_from(
            start,
            documents,
            |length| length,
            |document, offset| {
                let (start, length) = (document.start + offset, room.min(document.length - offset));
                if let Some(before) = pieces[first..].last_mut() {
                    before.last_target = start;
                }
                if length > 0 {
                    pieces.push(Piece::window(start, length));
                }
                room -= length;
                // A piece that ends with its document takes its last target from the next one.
                start + length == document.end()
            },
        )
    }
}
