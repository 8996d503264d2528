//! Tells quickly that text is in Unicode's form C, as nearly all text is.

use unicode_normalization_alignments::{IsNormalized, is_nfc_quick};

const STRIDE: usize = 32;

/// Unicode's quick check, on only the strides that hold a character which could fail it.
pub fn is_surely_composed(text: &str) -> bool {
    let (bytes, mut checked) = (text.as_bytes(), 0);
    for start in (0..bytes.len()).step_by(STRIDE) {
        let is_plain = bytes[start..].first_chunk::<{ STRIDE + 2 }>().is_some_and(|stride| {
            !(0..STRIDE)
                .fold(false, |any, at| any | starts_doubtful(stride[at], stride[at + 1], stride[at + 2]))
        });
        if !is_plain {
            // The order of marks is a matter of neighbours, so the character before is read again.
            let from =
                text.floor_char_boundary(text.floor_char_boundary(start.max(checked)).saturating_sub(1));
            checked = text.ceil_char_boundary(start + STRIDE);
            if is_nfc_quick(text[from..checked].chars()) != IsNormalized::Yes {
                return false;
            }
        }
    }
    true
}

/// Whether these bytes start a character that is not Latin, Han, or their common punctuation.
#[inline(always)]
fn starts_doubtful(first: u8, second: u8, third: u8) -> bool {
    let punctuation =
        (second == 0x80) & ((first == 0xE2) & (third >= 0x82) | (first == 0xE3) & (third < 0xAA));
    let full_width = (first == 0xEF) & (second >= 0xBC);
    (first >= 0xCC) & !matches!(first, 0xE4..=0xE9) & !punctuation & !full_width
}

#[test]
fn it_says_what_the_quick_check_does_wherever_a_character_stands() {
    let check = |text: &str| {
        assert_eq!(is_surely_composed(text), is_nfc_quick(text.chars()) == IsNormalized::Yes, "{text:?}")
    };
    let blanks = " ".repeat(2 * STRIDE);
    for character in '\u{80}'..='\u{FFFF}' {
        // These two marks pass alone, and are out of order before a mark of a lower class.
        check(&format!("\u{315}{character}{blanks}"));
        check(&format!("{blanks:.31}\u{35D}{character}{blanks}"));
    }
    (0..2 * STRIDE).for_each(|lead| check(&format!("{}\u{315}\u{316}{blanks}", &blanks[..lead])));
}
