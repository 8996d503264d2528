//! The classes of character that split patterns name, as bits. The build script makes their table.

/// `\p{L}`.
pub const LETTER: u8 = 1;
/// `\p{N}`.
pub const NUMBER: u8 = 2;
/// `\s`.
pub const SPACE: u8 = 4;
/// What o200k takes for upper case, and for lower case. Marks, and letters that have no case, are both.
pub const UPPER: u8 = 8;
pub const LOWER: u8 = 16;
/// The bits of which a character has at most one.
pub const KIND: u8 = LETTER | NUMBER | SPACE;
