//! Identifies a text's language with whatlang, which knows 70, and filters by it.
//!
//! Two cases come first, since whatlang gets technical writing wrong: Chinese, Japanese and Korean among
//! commands in Latin letters, and English among identifiers.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokenloom_base::Result;

use crate::config::{check_names, check_share};
use crate::stage::{Notes, Verdict};
use crate::text::{is_han, is_kana};
use crate::{Document, Rejection, Stage};

/// The code of a text with no letters, or in a script that is not known.
const UNDETERMINED: &str = "und";
/// A long text is judged by this many stretches of this many bytes, evenly spread.
const STRETCHES: usize = 8;
const STRETCH_BYTES: usize = 400;
/// One Han, kana or Hangul character outweighs this many other letters.
const CJK_WEIGHT: usize = 8;

/// whatlang's ISO 639-3 codes, each with the ISO 639-1 code that we use.
const CODES: &str = "afr:af aka:ak amh:am ara:ar aze:az bel:be ben:bn bul:bg cat:ca ces:cs cmn:zh cym:cy dan:da \
    deu:de ell:el eng:en epo:eo est:et fin:fi fra:fr guj:gu heb:he hin:hi hrv:hr hun:hu hye:hy ind:id ita:it \
    jav:jv jpn:ja kan:kn kat:ka khm:km kor:ko lat:la lav:lv lit:lt mal:ml mar:mr mkd:mk mya:my nep:ne nld:nl \
    nob:nb ori:or pan:pa pes:fa pol:pl por:pt ron:ro rus:ru sin:si slk:sk slv:sl sna:sn spa:es srp:sr swe:sv \
    tam:ta tel:te tgl:tl tha:th tuk:tk tur:tr ukr:uk urd:ur uzb:uz vie:vi yid:yi zul:zu";

/// The settings of the `language` stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LanguageConfig {
    /// The ISO 639-1 codes of the languages to keep, such as `en` and `zh`. With none, all are kept.
    pub keep: Vec<String>,
    /// The least confidence that is kept, from 0 to 1. The default is 0.
    pub min_score: f64,
}

impl LanguageConfig {
    pub(super) fn checked(&self) -> Result<Self> {
        let keep: Vec<_> = self.keep.iter().map(|code| code.to_lowercase()).collect();
        let mut known: Vec<_> = CODES.split(' ').map(|pair| &pair[4..]).chain([UNDETERMINED]).collect();
        known.sort_unstable();
        check_names("language.keep", &keep, &known)?;
        check_share("language.min_score", self.min_score)?;
        Ok(Self { keep, ..*self })
    }

    pub(super) fn judge(&self, document: &mut Document, _: &mut Notes) -> Verdict {
        let (code, score) = identify(&document.text);
        let score = (score * 1000.0).round() / 1000.0;
        document.language = Some(code.into());
        // A record's own word on its language is never written over.
        match document.field("language") {
            Some(stated) if stated != code => document.set("detected_language", &json!(code)),
            _ => document.set("language", &json!(code)),
        }
        if document.field("language_score").is_none() {
            document.set("language_score", &json!(score));
        }
        let reason = match () {
            () if !self.keep.is_empty() && !self.keep.iter().any(|kept| kept == code) => "other-language",
            () if score < self.min_score => "low-score",
            () => return Ok(()),
        };
        Err(Rejection::new(Stage::Language, reason, format!("{code}, with a score of {score}")))
    }
}

/// The language's code, and a confidence from 0 to 1.
pub(super) fn identify(text: &str) -> (&'static str, f64) {
    let sample = sample_of(text);
    let (mut han, mut kana, mut hangul, mut others) = (0, 0, 0, 0);
    for character in sample.chars() {
        match character {
            _ if character.is_ascii() => others += usize::from(character.is_ascii_alphabetic()),
            _ if is_han(character) => han += 1,
            _ if is_kana(character) => kana += 1,
            '\u{ac00}'..='\u{d7a3}' => hangul += 1,
            _ => others += usize::from(character.is_alphabetic()),
        }
    }
    let weight = (han + kana + hangul) * CJK_WEIGHT;
    if weight > others {
        let code = if hangul > han + kana {
            "ko"
        } else if kana * 10 > han {
            "ja"
        } else {
            "zh"
        };
        return (code, weight as f64 / (weight + others) as f64);
    }
    if is_plainly_english(&sample) {
        return ("en", 1.0);
    }
    let named = |found: whatlang::Info| {
        let pair = CODES.split(' ').find(|pair| pair.starts_with(found.lang().code()))?;
        Some((&pair[4..], found.confidence()))
    };
    whatlang::detect(&sample).and_then(named).unwrap_or((UNDETERMINED, 0.0))
}

fn sample_of(text: &str) -> String {
    if text.len() <= STRETCHES * STRETCH_BYTES {
        return text.into();
    }
    let starts = (0..STRETCHES).map(|index| text.len() / STRETCHES * index);
    let stretch =
        |start| &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + STRETCH_BYTES)];
    starts.flat_map(|start| [stretch(start), " "]).collect()
}

/// Whether an eighth of the words are ones that are common in English and rare elsewhere.
fn is_plainly_english(text: &str) -> bool {
    let (mut words, mut english) = (0, 0);
    for word in text.split_ascii_whitespace() {
        words += 1;
        english += usize::from(matches!(
            word,
            "the"
                | "The"
                | "and"
                | "of"
                | "that"
                | "with"
                | "this"
                | "This"
                | "which"
                | "from"
                | "you"
                | "not"
                | "it"
                | "It"
                | "she"
                | "his"
                | "they"
                | "would"
                | "been"
                | "were"
                | "when"
                | "can"
                | "or"
        ));
    }
    english >= 4 && english * 8 >= words
}
