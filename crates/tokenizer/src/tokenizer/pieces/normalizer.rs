//! The steps that rewrite text before a model sees it, and what each may do to a character's neighbours.

use std::iter::once;

use unicode_normalization_alignments::char::{canonical_combining_class, is_combining_mark};
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};
use unicode_segmentation::UnicodeSegmentation;

use super::bert::BertNormalizer;
use super::character_map::CharacterMap;
use super::{BLANK, Place, Start, sole_character};
use crate::tokenizer::sentencepiece::ModelNormalizer;

/// All but the first are the normalizers of a `tokenizer.json`.
pub enum Step {
    SentencePiece(Box<ModelNormalizer>),
    Precompiled(CharacterMap),
    Bert(BertNormalizer),
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    Lowercase,
    StripAccents,
    Nmt,
    Replace {
        pattern: String,
        content: String,
    },
    /// Replaces each run of two or more blanks by this character, which is a blank in either spelling.
    Squeeze(char),
    Strip {
        left: bool,
        right: bool,
    },
    /// Puts a blank, in either spelling, before the text.
    Prepend(char),
}

/// What the steps make of one character.
pub struct Image {
    /// The one character that it becomes, if it never combines with what precedes it.
    pub character: Option<char>,
    /// Whether it leaves a blank that follows it alone.
    pub is_closed: bool,
    /// Whether it is white space or a blank at any step.
    pub is_white: bool,
    /// Whether it gets a blank on each side.
    pub is_padded: bool,
}

/// Runs `steps` on `text`, to and fro between two buffers.
pub fn normalize<'a>(steps: &[Step], text: &'a str, place: Place, buffers: &'a mut [String; 2]) -> &'a str {
    let [latest, next] = buffers;
    for (index, step) in steps.iter().enumerate() {
        next.clear();
        step.apply(if index == 0 { text } else { latest }, place, next);
        std::mem::swap(latest, next);
    }
    if steps.is_empty() { text } else { latest }
}

pub fn image(steps: &[Step], character: char) -> Image {
    let is_white = |text: &str| text.contains(|own: char| own.is_whitespace() || own == BLANK);
    let mut text = String::from(character);
    let mut image = Image { character: None, is_closed: true, is_white: is_white(&text), is_padded: false };
    let mut is_inert = true;
    for step in steps {
        let sole = sole_character(&text);
        is_inert &= sole.is_some_and(|own| step.is_inert(own));
        image.is_closed &= text.chars().all(|own| step.is_closed(own));
        let mut next = String::new();
        match step {
            Step::Squeeze(_) | Step::Strip { .. } | Step::Prepend(_) => continue,
            Step::SentencePiece(own) => next.push_str(own.map.rewrite_start(&text).0),
            _ => step.apply(&text, Place::INSIDE, &mut next),
        }
        let is_padded = matches!(step, Step::Bert(bert) if sole.is_some_and(|own| bert.pads(own)));
        text = if is_padded { next.trim().into() } else { next };
        image.is_padded |= is_padded;
        image.is_white |= is_white(&text);
    }
    Image { character: sole_character(&text).filter(|_| is_inert), ..image }
}

impl Step {
    /// Appends the new form of `text`.
    fn apply(&self, text: &str, place: Place, out: &mut String) {
        let is_first = place.start != Start::Inside;
        let character = |(character, _): (char, isize)| character;
        match self {
            Self::SentencePiece(own) => own.normalize(text, place, out, None),
            Self::Precompiled(map) => map.rewrite_graphemes(text, out),
            Self::Bert(bert) => bert.rewrite(text, out),
            Self::Nfc | Self::Nfd | Self::Nfkc | Self::Nfkd if text.is_ascii() => out.push_str(text),
            Self::Nfc => out.extend(text.nfc().map(character)),
            Self::Nfd => out.extend(text.nfd().map(character)),
            Self::Nfkc => out.extend(text.nfkc().map(character)),
            Self::Nfkd => out.extend(text.nfkd().map(character)),
            Self::Lowercase => out.extend(text.chars().flat_map(char::to_lowercase)),
            Self::StripAccents => out.extend(text.chars().filter(|&own| !is_combining_mark(own))),
            Self::Nmt => out.extend(text.chars().filter_map(nmt)),
            Self::Replace { pattern, content } => match sole_character(pattern) {
                Some(pattern) => text
                    .chars()
                    .for_each(|own| if own == pattern { out.push_str(content) } else { out.push(own) }),
                None => out.push_str(&text.replace(pattern, content)),
            },
            &Self::Squeeze(blank) => {
                // What ends in blanks and is not last is followed by a blank, which stands for the whole run.
                let mut rest = if place.is_last { text } else { text.trim_end_matches(' ') };
                while let Some(at) = rest.as_bytes().windows(2).position(|pair| pair == b"  ") {
                    out.push_str(&rest[..at]);
                    out.push(blank);
                    rest = rest[at..].trim_start_matches(' ');
                }
                out.push_str(rest);
            }
            &Self::Strip { left, right } => {
                let text = if left && is_first { text.trim_start() } else { text };
                out.push_str(if right && place.is_last { text.trim_end() } else { text });
            }
            &Self::Prepend(blank) => {
                out.extend((is_first && !text.is_empty()).then_some(blank));
                out.push_str(text);
            }
        }
    }

    /// Whether `character` never combines with what precedes it, or moves past it.
    fn is_inert(&self, character: char) -> bool {
        let is_starter =
            |own: char| canonical_combining_class(own) == 0 && is_nfc_quick(once(own)) != IsNormalized::Maybe;
        match self {
            Self::SentencePiece(own) => own.is_inert(character),
            Self::Precompiled(_) => are_apart('a', character) && are_apart(character, character),
            Self::Bert(_) | Self::Nfc | Self::Nfd | Self::Nfkc | Self::Nfkd => {
                is_starter(character) && once(character).nfkd().take(1).all(|(own, _)| is_starter(own))
            }
            Self::Replace { pattern, .. } => {
                sole_character(pattern).is_some() || !pattern.contains(character)
            }
            _ => true,
        }
    }

    /// Whether `character` never takes in an inert one that follows it.
    fn is_closed(&self, character: char) -> bool {
        match self {
            Self::SentencePiece(own) => own.is_closed(character),
            Self::Precompiled(_) => are_apart(character, ' '),
            _ => true,
        }
    }

    /// Whether it makes one character of each, whatever its neighbours are, and leaves the text's end alone.
    pub fn is_context_free(&self) -> bool {
        match self {
            Self::SentencePiece(own) => own.is_plain(),
            Self::Replace { pattern, content } => {
                sole_character(pattern).and(sole_character(content)).is_some()
            }
            _ => matches!(self, Self::Prepend(_)),
        }
    }

    /// Whether it treats the start of a text differently from the rest.
    pub fn minds_start(&self) -> bool {
        matches!(self, Self::SentencePiece(_) | Self::Strip { .. } | Self::Prepend(_))
    }

    /// The same for its end.
    pub fn minds_end(&self) -> bool {
        match self {
            Self::SentencePiece(own) => !own.is_plain(),
            _ => matches!(self, Self::Strip { .. } | Self::Squeeze(_)),
        }
    }
}

/// Whether these are two graphemes.
fn are_apart(first: char, second: char) -> bool {
    String::from_iter([first, second]).graphemes(true).count() == 2
}

fn nmt(character: char) -> Option<char> {
    match u32::from(character) {
        0x01..=0x08 | 0x0B | 0x0E..=0x1F | 0x7F | 0x8F | 0x9F => None,
        0x09..=0x0D | 0x1680 | 0x200B..=0x200F | 0x2028 | 0x2029 | 0x2581 | 0xFEFF | 0xFFFD => Some(' '),
        _ => Some(character),
    }
}
