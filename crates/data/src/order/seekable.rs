//! PyTorch's generator at any offset. It cannot jump, so it is run forward once, and copies are kept on the way.

use tokenloom_base::{Result, ensure};

use crate::permute::TorchGenerator;

/// The outputs from one copy to the next. Going back costs no more than these, a few milliseconds.
const SPACING: u64 = 1 << 21;
/// Reaching this takes about a minute, and its copies take 80 MB.
const MAX_OFFSET: u64 = 1 << 36;

pub(super) struct SeekableGenerator {
    pub seed: u64,
    copies: Vec<TorchGenerator>,
    /// The last that was asked for, after its offset.
    latest: (u64, TorchGenerator),
}

impl SeekableGenerator {
    pub fn new(seed: u64) -> Self {
        let generator = TorchGenerator::new(seed);
        Self { seed, copies: vec![generator.clone()], latest: (0, generator) }
    }

    /// The generator after `offset` outputs of 32 bits.
    pub fn at(&mut self, offset: u64) -> Result<TorchGenerator> {
        ensure!(
            offset <= MAX_OFFSET,
            Limit,
            "this epoch lies more than {MAX_OFFSET} draws into its generator; start again with another --seed"
        );
        let copy = (offset / SPACING) as usize;
        while self.copies.len() <= copy {
            let mut next = self.copies[self.copies.len() - 1].clone();
            next.skip(SPACING);
            self.copies.push(next);
        }
        let nearest = copy as u64 * SPACING;
        if !(nearest..=offset).contains(&self.latest.0) {
            self.latest = (nearest, self.copies[copy].clone());
        }
        self.latest.1.skip(offset - self.latest.0);
        self.latest.0 = offset;
        Ok(self.latest.1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_OFFSET, SPACING, SeekableGenerator, TorchGenerator};

    #[test]
    fn any_order_of_offsets_gives_what_running_from_the_start_does() {
        let mut seekable = SeekableGenerator::new(3);
        for offset in [5, 900, 2 * SPACING + 1, 2 * SPACING, SPACING - 1, 0, SPACING + 700] {
            let mut plain = TorchGenerator::new(3);
            plain.skip(offset);
            assert_eq!(seekable.at(offset).unwrap().random_i64(), plain.random_i64(), "{offset}");
        }
        assert!(seekable.at(MAX_OFFSET + 1).is_err());
    }
}
