//! The numbers of a model's file, which are little-endian and unaligned. No size is believed before its bytes are seen.

use std::ops::{Range, RangeInclusive};

/// A part of a model, or what is wrong with the file.
pub type Parsed<T> = Result<T, String>;

const CUT_SHORT: &str = "it ends too early, as a download that was cut short does";

pub fn require(holds: bool, fault: impl FnOnce() -> String) -> Parsed<()> {
    if holds { Ok(()) } else { Err(fault()) }
}

pub fn within(what: &str, number: impl Into<i64>, range: RangeInclusive<usize>) -> Parsed<usize> {
    let number = number.into();
    let fits = usize::try_from(number).ok().filter(|number| range.contains(number));
    fits.ok_or_else(|| format!("it is damaged, since {what} is {number}"))
}

pub fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

/// A file has no checksum, so a wild weight is the only sign of damage to them.
#[inline(always)]
pub fn check_weights(bytes: &[u8]) -> Parsed<()> {
    /// No product of three weights, summed over a row, then overflows.
    const LIMIT: f32 = 1e8;
    let are_sane = floats(bytes).fold(true, |all, weight| all & (weight.abs() < LIMIT));
    require(are_sane, || "it is damaged, since a weight is huge or no number".into())
}

pub struct Cursor<'a> {
    pub bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn left(&self) -> usize {
        self.bytes.len() - self.at
    }

    /// Refuses a count of things of at least `size_bytes` that the rest of the file has no room for.
    pub fn has_room(&self, count: usize, size_bytes: usize) -> Parsed<()> {
        require(count.saturating_mul(size_bytes) <= self.left(), || CUT_SHORT.into())
    }

    /// Where the next `count` things lie.
    pub fn take(&mut self, count: usize, size_bytes: usize) -> Parsed<Range<usize>> {
        self.has_room(count, size_bytes)?;
        let start = self.at;
        self.at += count * size_bytes;
        Ok(start..self.at)
    }

    fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let array = *self.bytes[self.at..].first_chunk().ok_or(CUT_SHORT)?;
        self.at += N;
        Ok(array)
    }

    pub fn i32s<const N: usize>(&mut self) -> Parsed<[i32; N]> {
        let (numbers, _) = self.bytes[self.take(N, 4)?].as_chunks();
        Ok(std::array::from_fn(|index| i32::from_le_bytes(numbers[index])))
    }

    pub fn i64(&mut self) -> Parsed<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub fn flag(&mut self) -> Parsed<bool> {
        Ok(within("a flag", self.array::<1>()?[0], 0..=1)? == 1)
    }

    /// The bytes up to the next zero.
    pub fn word(&mut self) -> Parsed<&'a [u8]> {
        let rest = &self.bytes[self.at..];
        let length = rest.iter().position(|&byte| byte == 0).ok_or(CUT_SHORT)?;
        self.at += length + 1;
        Ok(&rest[..length])
    }
}
