//! Sorts the bytes of a 64-byte block into classes, one bit a byte, with AVX2 or portably.
#![allow(unsafe_code)]

pub const BLOCK_BYTES: usize = 64;

/// Bit i describes byte i. The first five masks cover ASCII only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Masks {
    pub letter: u64,
    pub digit: u64,
    /// Any white space.
    pub white: u64,
    /// The space character alone.
    pub blank: u64,
    pub apostrophe: u64,
    /// The first byte of a character of several.
    pub lead: u64,
    /// Its other bytes.
    pub continuation: u64,
}

/// A way to compute [`Masks`]. Holding one proves that this CPU can run it.
pub trait Classifier: Copy {
    fn masks(self, block: &[u8; BLOCK_BYTES]) -> Masks;
}

#[derive(Clone, Copy)]
pub struct Portable;

/// One bit for each field of [`Masks`], in order.
const FLAGS: [u8; 256] = {
    let mut flags = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        flags[byte] = match byte as u8 {
            b'a'..=b'z' | b'A'..=b'Z' => 1,
            b'0'..=b'9' => 2,
            b'\t'..=b'\r' => 4,
            b' ' => 4 | 8,
            b'\'' => 16,
            0xC0.. => 32,
            0x80.. => 64,
            _ => 0,
        };
        byte += 1;
    }
    flags
};

impl Classifier for Portable {
    #[inline(always)]
    fn masks(self, block: &[u8; BLOCK_BYTES]) -> Masks {
        let mut masks = [0_u64; 7];
        for (index, eight) in block.as_chunks::<8>().0.iter().enumerate() {
            let flags = u64::from_le_bytes(eight.map(|byte| FLAGS[usize::from(byte)]));
            for (bit, mask) in masks.iter_mut().enumerate() {
                // The product gathers the low bit of each byte into the top byte.
                let gathered =
                    (flags >> bit & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56;
                *mask |= gathered << (8 * index);
            }
        }
        let [letter, digit, white, blank, apostrophe, lead, continuation] = masks;
        Masks { letter, digit, white, blank, apostrophe, lead, continuation }
    }
}

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2;

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{BLOCK_BYTES, Classifier, Masks};

    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        /// Also checks for the bit instructions that every CPU with AVX2 has come with.
        pub fn detect() -> Option<Self> {
            let present = is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("lzcnt")
                && is_x86_feature_detected!("popcnt");
            present.then_some(Self(()))
        }
    }

    impl Classifier for Avx2 {
        #[inline(always)]
        fn masks(self, block: &[u8; BLOCK_BYTES]) -> Masks {
            // SAFETY: an `Avx2` exists only where `detect` found the instructions.
            unsafe { masks(block) }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn masks(block: &[u8; BLOCK_BYTES]) -> Masks {
        let [low, high]: [__m256i; 2] = bytemuck::cast(*block);
        let splat = |byte: u8| _mm256_set1_epi8(byte as i8);
        let bits = |low, high| {
            u64::from(_mm256_movemask_epi8(low) as u32) | u64::from(_mm256_movemask_epi8(high) as u32) << 32
        };
        let equal = |byte| bits(_mm256_cmpeq_epi8(low, splat(byte)), _mm256_cmpeq_epi8(high, splat(byte)));
        // Moving `first` to the least signed byte turns a range test into one comparison.
        let within = |half, first: u8, last: u8| {
            let moved = _mm256_add_epi8(half, splat(0x80_u8.wrapping_sub(first)));
            _mm256_cmpgt_epi8(splat(0x81 + (last - first)), moved)
        };
        let range = |first, last| bits(within(low, first, last), within(high, first, last));
        let letters = |half| within(_mm256_or_si256(half, splat(0x20)), b'a', b'z');
        let (blank, continuation) = (equal(b' '), range(0x80, 0xBF));
        Masks {
            letter: bits(letters(low), letters(high)),
            digit: range(b'0', b'9'),
            white: range(b'\t', b'\r') | blank,
            blank,
            apostrophe: equal(b'\''),
            lead: bits(low, high) & !continuation,
            continuation,
        }
    }
}
