//! The printable characters by which a byte-level `tokenizer.json` spells bytes.

/// A printable byte of Latin-1 is itself, and the 68 others follow U+00FF in their order.
pub fn char_of(byte: u8) -> char {
    let moved = match byte {
        ..=0x20 => byte,
        0x7F..=0xA0 => byte - 0x5E,
        0xAD => 0x43,
        _ => return byte.into(),
    };
    char::from_u32(0x100 + u32::from(moved)).unwrap_or_default()
}

pub const fn byte_of(character: char) -> Option<u8> {
    match character as u32 {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF | 0x100..=0x120) => Some(code as u8),
        code @ 0x121..=0x142 => Some(code as u8 + 0x5E),
        0x143 => Some(0xAD),
        _ => None,
    }
}

/// The byte that a fallback token such as `<0x0A>` stands for.
pub(super) fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
