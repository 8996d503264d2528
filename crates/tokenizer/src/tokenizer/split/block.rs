//! Sorts the bytes of a 64-byte block into classes, one bit a byte, with AVX2 or portably.
#![allow(unsafe_code)]

pub const BLOCK_BYTES: usize = 64;

/// Bit i describes byte i. All but the last two masks cover ASCII only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Masks {
    pub letter: u64,
    pub upper: u64,
    pub digit: u64,
    /// Any white space.
    pub white: u64,
    /// The space character alone.
    pub blank: u64,
    /// A line feed or a carriage return.
    pub newline: u64,
    pub apostrophe: u64,
    pub slash: u64,
    /// The first byte of a character of several.
    pub lead: u64,
    /// Its other bytes.
    pub continuation: u64,
}

/// A way to compute [`Masks`]. Holding one proves that this CPU can run it.
pub trait Classifier: Copy {
    fn masks(self, block: &[u8; BLOCK_BYTES]) -> Masks;

    /// The low bits of `bits`, each moved to the next set bit of `places`.
    #[inline(always)]
    fn deposit(self, mut bits: u64, mut places: u64) -> u64 {
        if places == u64::MAX {
            return bits;
        }
        let mut deposited = 0;
        while places != 0 {
            deposited |= (bits & 1) << places.trailing_zeros();
            (bits, places) = (bits >> 1, places & (places - 1));
        }
        deposited
    }

    /// The masks of the start of `rest`. White space after its end keeps a last run of white space whole.
    #[inline(always)]
    fn padded_masks(self, rest: &[u8]) -> Masks {
        match rest.first_chunk() {
            Some(block) => self.masks(block),
            None => {
                let mut padded = [b'\n'; BLOCK_BYTES];
                padded[..rest.len()].copy_from_slice(rest);
                self.masks(&padded)
            }
        }
    }
}

/// Evaluates `$work` with the widest instructions that this CPU has, and `$classifier` as their classifier.
macro_rules! with_widest {
    (|$classifier:pat_param| $work:expr) => {
        'widest: {
            #[cfg(target_arch = "x86_64")]
            if let Some(avx2) = $crate::tokenizer::split::Avx2::detect() {
                let $classifier = avx2;
                break 'widest avx2.run(
                    #[inline(always)]
                    || $work,
                );
            }
            let $classifier = $crate::tokenizer::split::Portable;
            $work
        }
    };
}
pub(crate) use with_widest;

#[derive(Clone, Copy)]
pub struct Portable;

impl Classifier for Portable {
    #[inline(always)]
    fn masks(self, block: &[u8; BLOCK_BYTES]) -> Masks {
        Masks {
            letter: mask(block, |byte| byte.is_ascii_alphabetic()),
            upper: mask(block, |byte| byte.is_ascii_uppercase()),
            digit: mask(block, |byte| byte.is_ascii_digit()),
            white: mask(block, |byte| matches!(byte, b'\t'..=b'\r' | b' ')),
            blank: mask(block, |byte| byte == b' '),
            newline: mask(block, |byte| matches!(byte, b'\n' | b'\r')),
            apostrophe: mask(block, |byte| byte == b'\''),
            slash: mask(block, |byte| byte == b'/'),
            lead: mask(block, |byte| byte >= 0xC0),
            continuation: mask(block, |byte| matches!(byte, 0x80..0xC0)),
        }
    }
}

#[inline(always)]
fn mask(block: &[u8; BLOCK_BYTES], test: impl Fn(u8) -> bool) -> u64 {
    let flags: [[u8; 8]; 8] = bytemuck::cast(block.map(|byte| u8::from(test(byte))));
    // The product gathers the low bit of each byte into the top byte.
    let gather = |eight| (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    u64::from_le_bytes(flags.map(gather))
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

        /// Runs `work`, whose inlined code may then use these instructions.
        #[inline(always)]
        pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
            fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `detect` found each feature that `with_avx2` enables.
            unsafe { with_avx2(work) }
        }
    }

    impl Classifier for Avx2 {
        #[inline(always)]
        fn masks(self, block: &[u8; BLOCK_BYTES]) -> Masks {
            // SAFETY: an `Avx2` exists only where `detect` found the instructions.
            unsafe { masks(block) }
        }

        #[inline(always)]
        fn deposit(self, bits: u64, places: u64) -> u64 {
            // SAFETY: the same. Some CPUs are slow at this, and ASCII does not need it.
            if places == u64::MAX { bits } else { unsafe { _pdep_u64(bits, places) } }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn masks(block: &[u8; BLOCK_BYTES]) -> Masks {
        let [low, high]: [__m256i; 2] = bytemuck::cast(*block);
        let splat = |byte: u8| _mm256_set1_epi8(byte as i8);
        let bits = |low, high| {
            let mut bits = u64::from(_mm256_movemask_epi8(low) as u32)
                | u64::from(_mm256_movemask_epi8(high) as u32) << 32;
            // SAFETY: this does nothing. It hides from the optimizer that the bits come from vectors, which
            // it would otherwise take apart one by one for some of the splitters' sums and reversals.
            unsafe {
                std::arch::asm!("/* {0} */", inout(reg) bits, options(pure, nomem, nostack, preserves_flags))
            };
            bits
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
            upper: range(b'A', b'Z'),
            digit: range(b'0', b'9'),
            white: range(b'\t', b'\r') | blank,
            blank,
            newline: equal(b'\n') | equal(b'\r'),
            apostrophe: equal(b'\''),
            slash: equal(b'/'),
            lead: bits(low, high) & !continuation,
            continuation,
        }
    }
}
