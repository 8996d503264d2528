//! A page's bytes to text. Declarations are often wrong, so each is believed only if the bytes fit it.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, ISO_2022_JP, UTF_8, WINDOWS_1252};

/// Browsers look for `<meta charset>` in the first 1,024 bytes, and pages put it later.
const META_BYTES: usize = 8 << 10;
const GUESS_BYTES: usize = 64 << 10;

/// Tries a byte-order mark, UTF-8, the charset that was `served`, the page's own, and then a guess.
pub fn decode<'a>(bytes: &'a [u8], served: Option<&str>) -> Cow<'a, str> {
    if let Some((encoding, length)) = Encoding::for_bom(bytes) {
        return encoding.decode_without_bom_handling(&bytes[length..]).0;
    }
    let declared = || {
        let labels = served.map(str::as_bytes).into_iter().chain(stated_label(bytes));
        labels.filter_map(|label| Encoding::for_label_no_replacement(label.trim_ascii()))
    };
    // This one encoding is all ASCII, and so passes for UTF-8.
    if bytes.contains(&0x1B) && declared().any(|encoding| encoding == ISO_2022_JP) {
        return ISO_2022_JP.decode_without_bom_handling(bytes).0;
    }
    let lossy = UTF_8.decode_without_bom_handling(bytes).0;
    if matches!(lossy, Cow::Borrowed(_)) || is_mostly_sound(&lossy) {
        return lossy;
    }
    // Servers say Latin-1 when they were told nothing, and any bytes fit it.
    let believable =
        declared().filter(|&encoding| encoding != WINDOWS_1252 && encoding.is_ascii_compatible());
    let mut decoded = believable.map(|encoding| encoding.decode_without_bom_handling(bytes));
    if let Some((text, _)) = decoded.find(|(text, has_faults)| !has_faults || is_mostly_sound(text)) {
        return text;
    }
    let first = bytes.iter().position(|byte| !byte.is_ascii()).unwrap_or(0).saturating_sub(16);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[first..bytes.len().min(first + GUESS_BYTES)], false);
    let mut guess = detector.guess(None, Utf8Detection::Deny);
    // A few accents are too little to overrule a declaration by.
    let accents = bytes.iter().filter(|byte| !byte.is_ascii()).count();
    if declared().any(|encoding| encoding == WINDOWS_1252)
        && accents * 10 < bytes.len()
        && (guess.is_single_byte() || accents < 16)
    {
        guess = WINDOWS_1252;
    }
    guess.decode_without_bom_handling(bytes).0
}

/// Whether faults are rare among the characters outside ASCII, as in a page that was cut short.
fn is_mostly_sound(text: &str) -> bool {
    text.matches('\u{fffd}').count() * 10 <= text.chars().filter(|character| !character.is_ascii()).count()
}

fn stated_label(bytes: &[u8]) -> Option<&[u8]> {
    let head = bytes[..bytes.len().min(META_BYTES)].to_ascii_lowercase();
    let after = |key: &str| memchr::memmem::find(&head, key.as_bytes()).map(|at| &bytes[at + key.len()..]);
    let rest = after("charset=").or_else(|| after("encoding="))?;
    rest.split(|byte| b"\"'; />?".contains(byte)).find(|label| !label.is_empty())
}
