//! Which characters stand side by side in some piece. Between any others, text can be cut.

/// A hashed set of pairs. It may take a pair for one of its own, which only costs a cut.
pub struct Neighbours {
    bits: Vec<u64>,
    shift: u32,
    /// Whether a piece has a blank, in either spelling, after its first character.
    pub has_inner_blank: bool,
}

impl Neighbours {
    /// An empty set, for a vocabulary of so many pieces.
    pub fn new(piece_count: usize) -> Self {
        let bits = (8 * piece_count).next_power_of_two().clamp(1 << 19, 1 << 26);
        Self { bits: vec![0; bits / 64], shift: 64 - bits.ilog2(), has_inner_blank: false }
    }

    pub fn insert(&mut self, first: char, second: char) {
        let bit = self.bit(first, second);
        self.bits[bit / 64] |= 1 << (bit % 64);
        self.has_inner_blank |= matches!(second, ' ' | super::BLANK);
    }

    pub fn insert_all(&mut self, piece: &str) {
        piece.chars().reduce(|first, second| {
            self.insert(first, second);
            second
        });
    }

    #[inline(always)]
    pub fn contains<C: Into<u64>>(&self, first: C, second: C) -> bool {
        let bit = self.bit(first, second);
        self.bits[bit / 64] >> (bit % 64) & 1 != 0
    }

    #[inline(always)]
    fn bit<C: Into<u64>>(&self, first: C, second: C) -> usize {
        let pair = first.into() << 21 | second.into();
        (pair.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> self.shift) as usize
    }
}
