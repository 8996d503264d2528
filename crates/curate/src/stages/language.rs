//! Identifies a text's language with whatlang, which knows 70, and filters by it.
//!
//! Two cases come first, since whatlang gets technical writing wrong: Chinese, Japanese and Korean among
//! commands in Latin letters, and English among identifiers.

use std::sync::LazyLock;

use foldhash::HashSet;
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
/// One character that is a sign of Chinese outweighs this many kana, and any character this many in quotes.
const CHINESE_WEIGHT: usize = 3;
const UNQUOTED_WEIGHT: usize = 4;

/// whatlang's ISO 639-3 codes, each with the ISO 639-1 code that we use.
const CODES: &str = "afr:af aka:ak amh:am ara:ar aze:az bel:be ben:bn bul:bg cat:ca ces:cs cmn:zh cym:cy dan:da \
    deu:de ell:el eng:en epo:eo est:et fin:fi fra:fr guj:gu heb:he hin:hi hrv:hr hun:hu hye:hy ind:id ita:it \
    jav:jv jpn:ja kan:kn kat:ka khm:km kor:ko lat:la lav:lv lit:lt mal:ml mar:mr mkd:mk mya:my nep:ne nld:nl \
    nob:nb ori:or pan:pa pes:fa pol:pl por:pt ron:ro rus:ru sin:si slk:sk slv:sl sna:sn spa:es srp:sr swe:sv \
    tam:ta tel:te tgl:tl tha:th tuk:tk tur:tr ukr:uk urd:ur uzb:uz vie:vi yid:yi zul:zu";

/// GlotLID's codes for those that it names otherwise.
const VARIETIES: &str = "arb:ar azj:az ekk:et fas:fa fil:tl lvs:lv npi:ne ory:or twi:ak uzn:uz ydd:yi";
/// The script in which whatlang knows a language, if that is not Latin.
const SCRIPTS: &str = "am:Ethi ar:Arab be:Cyrl bg:Cyrl bn:Beng el:Grek fa:Arab gu:Gujr he:Hebr hi:Deva hy:Armn \
    ja:Jpan ka:Geor km:Khmr kn:Knda ko:Hang mk:Cyrl ml:Mlym mr:Deva my:Mymr ne:Deva or:Orya pa:Guru ru:Cyrl \
    si:Sinh sr:Cyrl ta:Taml te:Telu th:Thai uk:Cyrl ur:Arab yi:Hebr zh:Hani";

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
        tag(document, code);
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

/// Notes the language that was found. A record's own word on its language is never written over.
pub(super) fn tag(document: &mut Document, code: &str) {
    document.language = Some(code.into());
    match document.field("language") {
        Some(stated) if stated != code => document.set("detected_language", &json!(code)),
        _ => document.set("language", &json!(code)),
    }
}

/// Our code for a language that FineWeb 2 and GlotLID call `fra_Latn`, if we can identify it in that script.
pub(super) fn code_of(label: &str) -> Option<&'static str> {
    let (language, script) = label.split_once('_')?;
    let pair = CODES.split(' ').chain(VARIETIES.split(' ')).find(|pair| pair[..3] == *language)?;
    let code = &pair[4..];
    let its_script = SCRIPTS.split(' ').find(|pair| pair[..2] == *code).map_or("Latn", |pair| &pair[3..]);
    (script == its_script).then_some(code)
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
        } else if kana * 20 > han && !is_chinese_with_kana(&sample) {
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

/// Japanese keeps to a few thousand Han characters, and has kana all through. Chinese has many others, and has kana
/// only where it names or quotes. So those others are weighed against the kana, and what is quoted counts for little.
fn is_chinese_with_kana(text: &str) -> bool {
    /// The first level of JIS X 0208, which is nearly all the Han of a Japanese text.
    static COMMON_IN_JAPANESE: LazyLock<HashSet<char>> = LazyLock::new(|| {
        let codes: Vec<u8> =
            (0xb0..=0xcf).flat_map(|row| (0xa1..=0xfe).flat_map(move |cell| [row, cell])).collect();
        encoding_rs::EUC_JP.decode(&codes).0.chars().collect()
    });
    let (mut chinese, mut kana, mut weight) = (0, 0, UNQUOTED_WEIGHT);
    for (at, character) in text.char_indices() {
        match character {
            '「' | '『' | '“' | '《' | '〈' | '（' | '(' => weight = 1,
            '」' | '』' | '”' | '》' | '〉' | '）' | ')' | '\n' => weight = UNQUOTED_WEIGHT,
            // The commonest words of Chinese. Japanese has them in compounds, which kana follow.
            '的' | '是' | '這' | '我' => {
                chinese += weight * usize::from(!text[at + 3..].starts_with(is_kana))
            }
            _ if is_kana(character) => kana += weight,
            _ if is_han(character) && !COMMON_IN_JAPANESE.contains(&character) => chinese += weight,
            _ => {}
        }
    }
    chinese * CHINESE_WEIGHT > kana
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
