//! The account of one epoch: where every token went, and every slot.

use serde::Serialize;

use super::{Layout, LayoutKind, Overlong};

/// What one epoch of a layout makes of a store, before any rows are dropped to even out batches.
///
/// A pair is two neighbouring tokens, of which the first predicts the second. In `padded` and
/// `packed`, pairs lie within documents. `random` draws anew each epoch, and reports no loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The rows.
    pub rows: u64,
    /// Their slots.
    pub slots: u64,
    /// The slots that hold no token.
    pub padding: u64,
    /// The slots that hold a token which an earlier, overlapping window holds too.
    pub repeated: u64,
    /// The tokens in the store.
    pub tokens: u64,
    /// The tokens that are in no row.
    pub lost_tokens: u64,
    /// The pairs in the store.
    pub pairs: u64,
    /// The pairs that no row trains.
    pub untrained_pairs: u64,
    /// Of those, the ones that lie between windows, because the stride is longer than a window.
    pub skipped_pairs: u64,
    /// The documents that are longer than a row, or the preference pairs that are too long for one.
    pub overlong_documents: u64,
    /// For conversations: the same account of the tokens that count in the loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss: Option<LossCoverage>,
}

/// What conversations that are longer than a row cost in loss tokens, under each policy.
///
/// `split` loses none, but trains those that `truncate` loses without the start of their conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LossCoverage {
    /// The tokens in the store that count in the loss.
    pub loss_tokens: u64,
    /// Those that the layout's policy loses.
    pub lost_loss_tokens: u64,
    /// Those that `drop` loses, or would.
    pub lost_by_drop: u64,
    /// Those that `truncate` loses, or would.
    pub lost_by_truncate: u64,
    /// The conversations that `truncate` leaves no loss token of, and that are dropped for it.
    pub emptied_documents: u64,
}

impl LossCoverage {
    /// Counts a conversation that is longer than a row, by its loss tokens within a row's reach and beyond.
    pub(crate) fn add_overlong(&mut self, policy: Overlong, within: u64, beyond: u64) {
        self.lost_by_drop += within + beyond;
        self.lost_by_truncate += beyond;
        self.emptied_documents += u64::from(within == 0 && policy == Overlong::Truncate);
        self.lost_loss_tokens += match policy {
            Overlong::Drop => within + beyond,
            Overlong::Truncate => beyond,
            Overlong::Split | Overlong::Error => 0,
        };
    }

    /// The share of loss tokens that the layout's policy loses.
    pub fn lost_share(&self) -> f64 {
        self.lost_loss_tokens as f64 / self.loss_tokens.max(1) as f64
    }
}

impl Coverage {
    /// The account of `rows` windows over a stream of `tokens`.
    pub(crate) fn of_windows(tokens: u64, rows: u64, length: u64, stride: u64) -> Self {
        let (gaps, pairs) = (rows.saturating_sub(1), tokens.saturating_sub(1));
        let covered = |reach: u64| if rows == 0 { 0 } else { gaps * stride.min(reach) + reach };
        Self {
            rows,
            slots: rows.saturating_mul(length),
            repeated: rows.saturating_mul(length) - covered(length),
            tokens,
            lost_tokens: tokens - covered(length + 1),
            pairs,
            untrained_pairs: pairs - covered(length),
            skipped_pairs: gaps * stride.saturating_sub(length),
            ..Self::default()
        }
    }

    /// Counts a document of `padded` or `packed` rows, which hold `kept` of its tokens. The last `added_after` were
    /// put after its text.
    #[inline]
    pub(crate) fn add_document(&mut self, layout: &Layout, added_after: u64, length: u64, kept: u64) {
        let (pairs, untrained_end) =
            (length.saturating_sub(1), if layout.special_loss { 0 } else { added_after });
        self.tokens += length;
        self.lost_tokens += length - kept;
        self.pairs += pairs;
        self.untrained_pairs += pairs - pairs.saturating_sub(untrained_end).min(kept);
        self.overlong_documents += u64::from(length > layout.length);
    }

    /// Counts a preference pair, and says whether it goes into rows. Each side is its length, and its loss tokens
    /// within a row's reach and beyond.
    pub(crate) fn add_pair(&mut self, layout: &Layout, sides: [(u64, u64, u64); 2]) -> bool {
        let [(chosen, ..), (rejected, ..)] = sides;
        let needed = if layout.kind == LayoutKind::Padded { chosen.max(rejected) } else { chosen + rejected };
        let (is_overlong, policy) = (needed > layout.length, layout.overlong_policy());
        let all: u64 = sides.iter().map(|(_, within, beyond)| within + beyond).sum();
        // With one side's answer cut off, the other's is of no use.
        let is_emptied = sides.iter().any(|&(_, within, _)| within == 0);
        let within = if is_emptied { 0 } else { sides[0].1 + sides[1].1 };
        let is_kept = !is_overlong || policy == Overlong::Truncate && !is_emptied;

        let overlong_documents = self.overlong_documents + u64::from(is_overlong);
        for length in [chosen, rejected] {
            self.add_document(layout, 0, length, if is_kept { length.min(layout.length) } else { 0 });
        }
        self.overlong_documents = overlong_documents;
        let loss = self.loss.get_or_insert_default();
        loss.loss_tokens += all;
        if is_overlong {
            loss.add_overlong(policy, within, all - within);
        }
        is_kept
    }

    /// The account of those documents, once they are in rows.
    pub(crate) fn in_rows(self, rows: u64, slots: u64) -> Self {
        Self { rows, slots, padding: slots - (self.tokens - self.lost_tokens), ..self }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.slots += other.slots;
        self.padding += other.padding;
        self.repeated += other.repeated;
        self.tokens += other.tokens;
        self.lost_tokens += other.lost_tokens;
        self.pairs += other.pairs;
        self.untrained_pairs += other.untrained_pairs;
        self.skipped_pairs += other.skipped_pairs;
        self.overlong_documents += other.overlong_documents;
        if let Some(other) = other.loss {
            let own = self.loss.get_or_insert_default();
            own.loss_tokens += other.loss_tokens;
            own.lost_loss_tokens += other.lost_loss_tokens;
            own.lost_by_drop += other.lost_by_drop;
            own.lost_by_truncate += other.lost_by_truncate;
            own.emptied_documents += other.emptied_documents;
        }
    }

    /// The share of slots that are padding.
    pub fn padding_share(&self) -> f64 {
        self.padding as f64 / self.slots.max(1) as f64
    }

    /// The share of tokens that are in no row.
    pub fn lost_share(&self) -> f64 {
        self.lost_tokens as f64 / self.tokens.max(1) as f64
    }
}
