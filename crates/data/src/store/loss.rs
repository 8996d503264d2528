//! Which tokens count in the loss: one bit a token, set where predicting it counts.
//!
//! A shard's `.loss` file has no header. Token t is bit t % 8 of byte t / 8, counted from the least
//! significant, and the last byte is filled with zeros.

use std::ops::Range;

use tokenloom_base::Result;
use tokenloom_tokenizer::ChatSettings;

use super::view::Cursor;
use super::{Column, Store};

/// Packs marks into bytes as they arrive.
#[derive(Default)]
pub(super) struct Packer {
    last: u8,
    used: u8,
}

impl Packer {
    pub fn extend(&mut self, marks: &[bool], bytes: &mut Vec<u8>) {
        for &mark in marks {
            self.last |= u8::from(mark) << self.used;
            self.used += 1;
            if self.used == 8 {
                self.finish(bytes);
            }
        }
    }

    /// Ends the byte that is begun.
    pub fn finish(&mut self, bytes: &mut Vec<u8>) {
        let Self { last, used } = std::mem::take(self);
        bytes.extend((used > 0).then_some(last));
    }
}

/// The bits of consecutive tokens.
pub(crate) struct Bits<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) tokens: Range<usize>,
}

impl Bits<'_> {
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = bool> {
        self.tokens.clone().map(|token| self.bytes[token / 8] >> (token % 8) & 1 == 1)
    }

    pub fn count(&self) -> u64 {
        let ones_below = |token: usize| {
            self.bytes.get(token / 8).map_or(0, |byte| (byte & !(0xff << (token % 8))).count_ones())
        };
        let whole = self.bytes[self.tokens.start / 8..self.tokens.end / 8]
            .iter()
            .map(|byte| u64::from(byte.count_ones()));
        whole.sum::<u64>() + u64::from(ones_below(self.tokens.end)) - u64::from(ones_below(self.tokens.start))
    }
}

impl Cursor<'_> {
    /// How many of these tokens count in the loss. The store has to have bits.
    pub fn count_loss(&mut self, tokens: Range<u64>) -> Result<u64> {
        let mut count = 0;
        self.read_bits(tokens.start, tokens.end.saturating_sub(tokens.start), |bits| count += bits.count())?;
        Ok(count)
    }
}

impl Store {
    /// How its conversations became ids, if it holds conversations, or ids that came with labels. Only then does
    /// it have loss bits.
    pub fn chat(&self) -> Option<&ChatSettings> {
        self.about.chat.as_ref()
    }

    /// For each of these tokens, whether predicting it counts. A store of plain text records nothing.
    pub fn loss_mask(&self, range: Range<u64>) -> Result<Option<Vec<bool>>> {
        self.check_range(&range)?;
        let mut mask = self.has_column(Column::Loss).then(Vec::new);
        if let Some(mask) = &mut mask {
            self.cursor().read_bits(range.start, range.end - range.start, |bits| mask.extend(bits.iter()))?;
        }
        Ok(mask)
    }

    /// The number of tokens that count in the loss, if the store records that. It reads every bit.
    pub fn loss_token_count(&self) -> Result<Option<u64>> {
        self.has_column(Column::Loss).then(|| self.cursor().count_loss(0..self.token_count())).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::{Bits, Packer};

    #[test]
    fn every_range_of_bits_reads_and_counts_as_it_was_packed() {
        let mut random = fastrand::Rng::with_seed(7);
        for length in [1, 7, 8, 9, 40] {
            let (marks, mut packer): (Vec<_>, _) =
                ((0..length).map(|_| random.bool()).collect(), Packer::default());
            let mut bytes = Vec::new();
            marks.chunks(3).for_each(|some| packer.extend(some, &mut bytes));
            packer.finish(&mut bytes);
            for tokens in (0..=length).flat_map(|end| (0..=end).map(move |start| start..end)) {
                let (expected, bits) = (&marks[tokens.clone()], Bits { bytes: &bytes, tokens });
                assert_eq!(bits.iter().collect::<Vec<_>>(), expected);
                assert_eq!(bits.count(), expected.iter().filter(|&&mark| mark).count() as u64);
            }
        }
    }
}
