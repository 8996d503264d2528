//! How the tables are laid out. The build script writes them by these rules and the encoder reads them.

/// Character classes: none of the others, `\p{L}`, `\p{N}` and `\s`.
pub const OTHER: u8 = 0;
pub const LETTER: u8 = 1;
pub const NUMBER: u8 = 2;
pub const SPACE: u8 = 4;

/// An entry of the pair table is the left id, the right id and the merged id, in this many bits each.
pub const ID_BITS: u32 = 21;
/// An unused entry of the pair table.
pub const VACANT: u64 = u64::MAX;
/// Stands for the merged id of two tokens that do not merge. It ranks after every id.
pub const NO_MERGE: u32 = (1 << ID_BITS) - 1;

#[inline(always)]
pub fn byte_pair(first: u8, second: u8) -> usize {
    usize::from(first) | usize::from(second) << 8
}

#[inline(always)]
pub fn pair_key(left: u32, right: u32) -> u64 {
    u64::from(left) << ID_BITS | u64::from(right)
}

/// Where linear probing for `key` starts, in a table whose size is a power of two.
#[inline(always)]
pub fn home_slot(key: u64, slots: usize) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize & (slots - 1)
}
