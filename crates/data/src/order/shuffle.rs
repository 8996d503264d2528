//! The order of one epoch's rows.

use tokenloom_base::{Result, choice, ensure};

use crate::permute::{Feistel, TorchGenerator, mix};

/// Finding an epoch's seed takes as many draws as there were epochs before it.
const MAX_TORCH_EPOCH: u64 = 1 << 28;

choice! {
    /// How rows are shuffled. It is never picked from the world size or the data's size.
    #[derive(Default)]
    pub enum Order {
        /// As `DataLoader(shuffle=True)` does after `torch.manual_seed(seed)`. It takes 4 bytes a row.
        #[default]
        Torch = "torch",
        /// As `DistributedSampler(seed=seed)` does with `set_epoch`. It takes 4 bytes a row.
        TorchDistributed = "torch-distributed",
        /// By a keyed permutation that takes no memory and starts anywhere at once.
        Feistel = "feistel",
        /// Shards first, and then rows within a moving window of shards, so that a rank needs few shards at a time.
        /// Rows never cross the end of a shard.
        Chunked = "chunked",
        /// As `DataLoader(shuffle=True, generator=g)` does after `g.manual_seed(seed)`, or one whose sampler has the
        /// same generator as itself.
        TorchGenerator = "torch-generator",
        /// As `DataLoader(sampler=RandomSampler(dataset, generator=g))` does after `g.manual_seed(seed)`, where only
        /// the sampler has that generator.
        TorchSampler = "torch-sampler",
    }
}

impl Order {
    /// The key of each epoch from `first` on.
    pub(crate) fn keys(self, seed: u64, first: u64) -> Result<impl Iterator<Item = u64> + Send + use<>> {
        let mut generator = TorchGenerator::new(seed);
        // A DataLoader draws a seed for its workers, and then one for its sampler.
        let mut sampler_seed = move || [generator.random_i64(), generator.random_i64()][1];
        if self == Self::Torch {
            ensure!(
                first <= MAX_TORCH_EPOCH,
                Limit,
                "the torch order ends at epoch {MAX_TORCH_EPOCH}; use --order feistel"
            );
            (0..first).for_each(|_| _ = sampler_seed());
        }
        Ok((first..u64::MAX).map(move |epoch| match self {
            Self::Torch => sampler_seed(),
            Self::TorchDistributed | Self::TorchGenerator | Self::TorchSampler => seed.wrapping_add(epoch),
            Self::Feistel | Self::Chunked => mix(seed, epoch),
        }))
    }

    /// Whether one generator draws every epoch, each from where the last left it.
    pub(crate) fn keeps_generator(self) -> bool {
        matches!(self, Self::TorchGenerator | Self::TorchSampler)
    }

    pub(crate) fn check_size(self, rows: u64) -> Result<()> {
        let limit = TorchGenerator::RANDPERM_LIMIT;
        ensure!(
            matches!(self, Self::Feistel | Self::Chunked) || rows < limit,
            Limit,
            "the {self} order shuffles fewer than {limit} rows, and there are {rows}; use --order feistel"
        );
        Ok(())
    }
}

pub(crate) enum Shuffle {
    None,
    Listed(Vec<u32>),
    Feistel(Feistel),
}

impl Shuffle {
    /// `size` has passed [`Order::check_size`]. The chunked order is [`Chunked`](super::Chunked)'s, and those that
    /// keep their generator are [`Sampler`](super::Sampler)'s.
    pub fn new(order: Option<Order>, key: u64, size: u64) -> Self {
        match order {
            None => Self::None,
            Some(Order::Feistel) => Self::Feistel(Feistel::new(size, key)),
            Some(_) => Self::Listed(TorchGenerator::new(key).randperm(size as u32)),
        }
    }

    #[inline]
    pub fn get(&self, position: u64) -> u64 {
        match self {
            Self::None => position,
            Self::Listed(rows) => rows[position as usize].into(),
            Self::Feistel(feistel) => feistel.get(position),
        }
    }
}
