//! Divides an epoch's positions among ranks: at position p, rank r of W takes p + r + jW for j below B.

use tokenloom_base::choice;

choice! {
    /// How ranks are evened out when the last step's rows do not divide among them.
    #[derive(Default)]
    pub enum Tail {
        /// With rows from the epoch's start, as `DistributedSampler` does.
        #[default]
        Repeat = "repeat",
        /// With rows that count in no loss, so that each real row is scored once.
        Mask = "mask",
        /// By leaving out the rows that do not divide.
        Drop = "drop",
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RankSampler {
    pub world_size: u64,
    pub batch_size: u64,
    pub drop_last: bool,
    pub tail: Tail,
}

impl RankSampler {
    /// The positions in a full step, over all ranks.
    pub fn stride(&self) -> u64 {
        self.world_size * self.batch_size
    }

    /// The rows on each rank in the step at `position` of an epoch that ends at `end`, if there is one.
    pub fn step_at(&self, position: u64, end: u64) -> Option<u64> {
        let size = match end.saturating_sub(position) {
            left if left >= self.stride() => self.batch_size,
            _ if self.drop_last => 0,
            left if self.tail == Tail::Drop => left / self.world_size,
            left => left.div_ceil(self.world_size),
        };
        (size > 0).then_some(size)
    }

    pub fn steps(&self, end: u64) -> u64 {
        end / self.stride() + u64::from(self.step_at(end - end % self.stride(), end).is_some())
    }

    /// The positions that all ranks together take in an epoch, those of the tail included.
    pub fn positions_taken(&self, end: u64) -> u64 {
        let full = end - end % self.stride();
        full + self.step_at(full, end).map_or(0, |size| size * self.world_size)
    }
}
