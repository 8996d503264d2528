//! Random numbers and permutations. Saved states rest on them, so their outputs may never change.

/// Mixes two numbers into one, every bit of which depends on every bit of both (SplitMix64's finish).
#[inline]
pub(crate) fn mix(key: u64, value: u64) -> u64 {
    let scramble = |mut x: u64| {
        x = (x ^ x >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        x = (x ^ x >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        x ^ x >> 31
    };
    scramble(scramble(key).wrapping_add(value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15)))
}

/// Draw number `index` of the sequence `key`, below `bound`.
#[inline]
pub(crate) fn draw_below(key: u64, index: u64, bound: u64) -> u64 {
    ((u128::from(mix(key, index)) * u128::from(bound)) >> 64) as u64
}

/// Fisher and Yates's shuffle.
pub(crate) fn shuffle<T>(items: &mut [T], key: u64) {
    for last in (1..items.len()).rev() {
        items.swap(last, draw_below(key, last as u64, last as u64 + 1) as usize);
    }
}

/// A keyed bijection of `0..size` that takes no memory: a Feistel network over the next power of
/// two, applied again until the result is in range.
#[derive(Clone, Copy)]
pub(crate) struct Feistel {
    size: u64,
    key: u64,
    bits: u32,
}

impl Feistel {
    const ROUNDS: u64 = 8;
    /// Narrower halves have too few round functions to reach all permutations evenly.
    const LEAST_BITS: u32 = 8;

    pub fn new(size: u64, key: u64) -> Self {
        Self { size, key, bits: (u64::BITS - size.saturating_sub(1).leading_zeros()).max(Self::LEAST_BITS) }
    }

    /// `index` has to be below the size.
    pub fn get(&self, mut index: u64) -> u64 {
        loop {
            let (mut low_bits, mut high_bits) = (self.bits / 2, self.bits.div_ceil(2));
            for round in 0..Self::ROUNDS {
                let (low, high) = (index & ((1 << low_bits) - 1), index >> low_bits);
                index = low << high_bits | (high ^ mix(self.key, low << 8 | round)) & ((1 << high_bits) - 1);
                (low_bits, high_bits) = (high_bits, low_bits);
            }
            if index < self.size {
                return index;
            }
        }
    }
}

/// PyTorch's CPU generator: the Mersenne Twister MT19937 on a seed's low 32 bits.
#[derive(Clone)]
pub(crate) struct TorchGenerator {
    state: Box<[u32; Self::WORDS]>,
    next: usize,
}

impl TorchGenerator {
    const WORDS: usize = 624;
    /// From this size on, `torch.randperm` draws 64 bits at a time, and shuffles in another way.
    pub const RANDPERM_LIMIT: u64 = u32::MAX as u64 / 20;

    pub fn new(seed: u64) -> Self {
        let mut state = Box::new([seed as u32; Self::WORDS]);
        for index in 1..Self::WORDS {
            let before = state[index - 1];
            state[index] = (before ^ before >> 30).wrapping_mul(1_812_433_253).wrapping_add(index as u32);
        }
        Self { state, next: Self::WORDS }
    }

    #[inline]
    fn next_u32(&mut self) -> u32 {
        if self.next == Self::WORDS {
            self.twist();
        }
        let mut word = self.state[self.next];
        self.next += 1;
        word ^= word >> 11;
        word ^= word << 7 & 0x9D2C_5680;
        word ^= word << 15 & 0xEFC6_0000;
        word ^ word >> 18
    }

    fn twist(&mut self) {
        for index in 0..Self::WORDS {
            let joined = self.state[index] & 1 << 31 | self.state[(index + 1) % Self::WORDS] & !(1 << 31);
            self.state[index] =
                self.state[(index + 397) % Self::WORDS] ^ joined >> 1 ^ ((joined & 1) * 0x9908_B0DF);
        }
        self.next = 0;
    }

    /// Passes over so many outputs of 32 bits.
    pub fn skip(&mut self, words: u64) {
        let mut next = self.next as u64 + words;
        while next > Self::WORDS as u64 {
            self.twist();
            next -= Self::WORDS as u64;
        }
        self.next = next as usize;
    }

    /// What `torch.empty((), dtype=torch.int64).random_()` gives. It takes two outputs.
    pub fn random_i64(&mut self) -> u64 {
        (u64::from(self.next_u32()) << 32 | u64::from(self.next_u32())) & i64::MAX as u64
    }

    /// What `torch.rand((), dtype=torch.float64)` gives. It takes two outputs.
    pub fn rand(&mut self) -> f64 {
        const STEPS: u64 = 1 << f64::MANTISSA_DIGITS;
        (self.random_i64() % STEPS) as f64 / STEPS as f64
    }

    /// What `torch.randint(high, ())` gives, below [`Self::RANDPERM_LIMIT`]. It takes one output.
    pub fn randint(&mut self, high: u32) -> u32 {
        self.next_u32() % high
    }

    /// What `torch.randperm(size)` gives, below [`Self::RANDPERM_LIMIT`]. It takes `size - 1` outputs.
    pub fn randperm(&mut self, size: u32) -> Vec<u32> {
        let mut order: Vec<u32> = (0..size).collect();
        for index in 0..size.saturating_sub(1) {
            order.swap(index as usize, (index + self.next_u32() % (size - index)) as usize);
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_draws_what_pytorch_draws() {
        let mut generator = TorchGenerator::new(123);
        let draws = [generator.random_i64(), generator.random_i64()];
        assert_eq!(draws, [3_624_216_819_017_203_053, 5_278_339_153_051_796_802]);
        assert_eq!(TorchGenerator::new(draws[1]).randperm(10), [8, 2, 6, 7, 0, 3, 9, 1, 5, 4]);
    }

    #[test]
    fn skipping_arrives_where_drawing_does() {
        for (before, words) in [(0, 0), (0, 624), (1, 623), (1, 624), (624, 1), (7, 5000)] {
            let mut drawing = TorchGenerator::new(9);
            (0..before).for_each(|_| _ = drawing.next_u32());
            let mut skipping = drawing.clone();
            (0..words).for_each(|_| _ = drawing.next_u32());
            skipping.skip(words);
            assert_eq!(skipping.random_i64(), drawing.random_i64(), "{before}, {words}");
        }
    }

    #[test]
    fn feistel_is_a_bijection_at_every_size() {
        let around_powers = (8..18).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for size in (1..300).chain(around_powers) {
            let feistel = Feistel::new(size, size ^ 77);
            let mut images: Vec<u64> = (0..size).map(|index| feistel.get(index)).collect();
            images.sort_unstable();
            assert!(images.into_iter().eq(0..size), "size {size}");
        }
        for size in [(1 << 40) + 1, (1 << 63) - 1, (1 << 63) + 1, u64::MAX] {
            let images: std::collections::BTreeSet<_> =
                (0..1000).map(|index| Feistel::new(size, 1).get(index)).collect();
            assert!(images.len() == 1000 && images.last() < Some(&size));
        }
    }

    /// How many standard deviations the counts lie from even, by the chi-squared test.
    fn unevenness(counts: &[u64], freedom: f64) -> f64 {
        let expected = counts.iter().sum::<u64>() as f64 / counts.len() as f64;
        let chi_squared: f64 = counts.iter().map(|&count| (count as f64 - expected).powi(2) / expected).sum();
        ((chi_squared - freedom) / (2.0 * freedom).sqrt()).abs()
    }

    #[test]
    fn feistel_mixes_like_a_random_permutation() {
        for size in [50_000, (1 << 16) + 1, 1 << 17] {
            let (feistel, bin) = (Feistel::new(size, 5), |place: u64| (place * 32 / size) as usize);
            let (mut by_place, mut by_neighbour) = ([0; 1024], [0; 1024]);
            for index in 1..size {
                by_place[bin(index) * 32 + bin(feistel.get(index))] += 1;
                by_neighbour[bin(feistel.get(index - 1)) * 32 + bin(feistel.get(index))] += 1;
            }
            assert!(
                unevenness(&by_place, 961.0) < 4.0 && unevenness(&by_neighbour, 961.0) < 4.0,
                "size {size}"
            );
        }
        // Over many keys, each of the 24 orders of four items is as likely as any other.
        let mut orders = std::collections::BTreeMap::new();
        for key in 0..12_000 {
            *orders.entry([0, 1, 2, 3].map(|index| Feistel::new(4, key).get(index))).or_insert(0) += 1;
        }
        assert!(orders.len() == 24 && unevenness(&orders.into_values().collect::<Vec<_>>(), 23.0) < 4.0);
    }

    #[test]
    fn outputs_are_frozen() {
        let first = |size, key| [0, 1, 2, 3].map(|index| Feistel::new(size, key).get(index));
        let mut items = [0, 1, 2, 3, 4, 5];
        shuffle(&mut items, 9);
        assert_eq!(
            (first(10, 123), first(1_000_000_007, 0), items),
            ([3, 9, 7, 8], [385_268_131, 749_659_781, 962_918_018, 38_895_598], [1, 0, 4, 2, 5, 3])
        );
    }
}
