//! Which neighbouring bytes some token holds. Between any others a word may be cut, and no id changes.

use std::borrow::Cow;

use super::TokenBytes;
use super::tables::byte_pair;

const SPAN_BITS: u32 = 21;

/// Which of the eight bytes around a place a token covers, if it has 1, 2 or more on either side.
const SPAN_SHAPES: [u64; 9] = {
    let mut shapes = [0; 9];
    let mut shape = 0;
    while shape < 9 {
        let (before, after) = (shape / 3 + 1, shape % 3 + 1);
        shapes[shape] = ((1 << (8 * (before + after))) - 1) << (8 * (4 - before));
        shape += 1;
    }
    shapes
};

pub struct Spans {
    /// For two bytes, one bit for each of [`SPAN_SHAPES`] in which some token holds them side by side.
    pub shapes: Cow<'static, [u16]>,
    /// A hashed set of the bytes that tokens have around the start of a character outside ASCII.
    pub hashed: Cow<'static, [u64]>,
}

impl Spans {
    pub fn new(tokens: &TokenBytes) -> Self {
        let (mut shapes, mut hashed) = (vec![0; 1 << 16], vec![0; 1 << (SPAN_BITS - 6)]);
        let mut is_lacking = [true; 256];
        for (_, byte) in tokens.iter().filter(|(_, token)| token.len() == 1) {
            is_lacking[usize::from(byte[0])] = false;
        }
        // A byte with no token is dropped, and then the text shows only a token's nearest two for certain.
        let is_in_text = |byte: &u8| !matches!(byte, 0xC0 | 0xC1 | 0xF5..);
        let lacking: Vec<u8> =
            (0..=255).filter(|&byte| is_lacking[usize::from(byte)]).filter(is_in_text).collect();
        let reach = if lacking.is_empty() { 3 } else { 1 };
        let mut add = |token: &[u8]| {
            for at in 1..token.len() {
                let shape = (at.min(reach) - 1) * 3 + (token.len() - at).min(reach) - 1;
                shapes[byte_pair(token[at - 1], token[at])] |= 1 << shape;
                if token[at] >= 0xC0 {
                    let bit = span_bit(around(token, at), shape);
                    hashed[bit / 64] |= 1 << (bit % 64);
                }
            }
        };
        tokens.iter().for_each(|(_, token)| add(token));
        lacking.into_iter().for_each(|byte| (0..=255).for_each(|other| add(&[other, byte, other])));
        Self { shapes: shapes.into(), hashed: hashed.into() }
    }

    /// Whether any merge could join these two bytes. If not, a word may be cut between them.
    #[inline(always)]
    pub fn joinable(&self, first: u8, second: u8) -> bool {
        self.shapes[byte_pair(first, second)] != 0
    }

    /// The same, and more exactly, for the place `at` where a character outside ASCII starts.
    #[inline(always)]
    pub fn spanned(&self, text: &[u8], at: usize) -> bool {
        let window = around(text, at);
        let (mut shapes, mut found) = (self.shapes[usize::from((window >> 24) as u16)], 0);
        while shapes != 0 {
            let bit = span_bit(window, shapes.trailing_zeros() as usize);
            found |= self.hashed[bit / 64] >> (bit % 64);
            shapes &= shapes - 1;
        }
        found & 1 != 0
    }
}

/// The four bytes before `at` and the four from it on, with zeros past either end.
#[inline(always)]
fn around(text: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(match text.get(at.wrapping_sub(4)..).and_then(<[u8]>::first_chunk) {
        Some(bytes) => *bytes,
        None => std::array::from_fn(|index| *text.get((at + index).wrapping_sub(4)).unwrap_or(&0)),
    })
}

#[inline(always)]
fn span_bit(window: u64, shape: usize) -> usize {
    ((window & SPAN_SHAPES[shape]).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SPAN_BITS)) as usize
}
