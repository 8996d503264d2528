//! Mends a text's encoding, and takes out what is no part of it. Clean text passes unchanged.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use serde::{Deserialize, Serialize};
use tokenloom_base::{Result, error};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick, is_nfkc_quick};

use super::mojibake;
use crate::config::check_names;
use crate::stage::{Notes, Verdict};
use crate::{Document, Rejection, Stage};

/// A longer line is prose, even if it speaks of cookies or rights.
const BOILERPLATE_BYTES: usize = 200;
/// These are matched against a trimmed line with its ASCII letters in lower case.
const BOILERPLATE: [&str; 8] = [
    r"^(skip to (main )?content|back to top|read more|click here|advertisement|sponsored|share this( (article|post|page))?|(accept|reject) (all )?cookies)([ !:>»…]|\.\.\.)*$",
    r"^(this (web)?site|our (web)?site|we) uses? cookies",
    r"^(©|copyright|\(c\)).*all rights reserved|^all rights reserved\.?$|^(copyright )?© ?[0-9]{4}",
    r"^(please enable javascript|(subscribe to|sign up for) our newsletter|(follow us|share) on (facebook|twitter|instagram|linkedin))",
    r"^(privacy policy|cookie policy|terms of (use|service))( *[|·•] .*)?$",
    r"^版权所有|(版权所有|保留所有权利)[。.]?$|icp[备证] ?[0-9]+|公网安备 ?[0-9]+",
    r"^(返回顶部|回到顶部|阅读全文|点击查看更多|分享到|广告)[ ：:>»]*$",
    r"^(扫码|扫一扫|长按二维码|欢迎).{0,12}关注.{0,12}公众号|^未经.{0,8}(不得|禁止)转载|^本网?站使用 ?cookie",
];

/// The sequences of ECMA-48: control sequences such as colours, strings such as titles and links, and short ones. A
/// string that its line does not end is none, so that a stray byte costs no text.
static TERMINAL_ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    // 0x9B starts one too, but in text it is as a rule a misread `›`, so there it has to have parameters.
    let control = r"(\x1b\[[0-?]*|\x9b[0-?]+)[ -/]*[@-~]";
    let (string, short) = (r"\x1b[\]PX^_][^\x07\x1b\x9c\n]*(\x07|\x1b\\|\x9c)", r"\x1b[#%()*+]?[0-~]");
    Regex::new(&[control, string, short].join("|")).expect("the patterns are valid")
});

/// The settings of the `normalize` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NormalizeConfig {
    /// The Unicode form: `nfc` (the default), `nfkc` or `none`. NFKC narrows Chinese punctuation too.
    pub form: String,
    /// Whether terminal escapes and control and invisible characters are removed, and lines ended with LF. By default they are.
    pub controls: bool,
    /// Whether UTF-8 that was misread as another encoding is mended. By default it is.
    pub mojibake: bool,
    /// Whether short cookie, copyright and sharing lines are removed. By default they are.
    pub boilerplate: bool,
    /// Regular expressions. A line in which one matches is removed.
    pub drop_lines: Vec<String>,
}

impl Default for NormalizeConfig {
    fn default() -> Self {
        Self { form: "nfc".into(), controls: true, mojibake: true, boilerplate: true, drop_lines: Vec::new() }
    }
}

pub struct Normalize {
    config: NormalizeConfig,
    boilerplate: Regex,
    drop_lines: RegexSet,
}

impl Normalize {
    pub fn new(config: &NormalizeConfig) -> Result<Self> {
        let config = NormalizeConfig { form: config.form.to_lowercase(), ..config.clone() };
        check_names("normalize.form", [&config.form], &["nfc", "nfkc", "none"])?;
        let drop_lines = RegexSet::new(&config.drop_lines)
            .map_err(|cause| error!(Settings, "in `normalize.drop_lines`: {cause}"))?;
        Ok(Self {
            config,
            boilerplate: Regex::new(&BOILERPLATE.join("|")).expect("the patterns are valid"),
            drop_lines,
        })
    }

    pub fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        let nothing_left = || {
            Err(Rejection::new(Stage::Normalize, "nothing-left", "only boilerplate or control characters"))
        };
        if document.conversation().is_some() {
            // A message has no page around it, and may well be about cookies or be a licence's text.
            document.edit_each(Stage::Normalize, notes, |text, notes| self.cleaned(text, false, notes))?;
            return if document.text.trim().is_empty() { nothing_left() } else { Ok(()) };
        }
        let cleaned = self.cleaned(&document.text, true, notes);
        if cleaned.as_ref().unwrap_or(&document.text).trim().is_empty() {
            return nothing_left();
        }
        cleaned.into_iter().for_each(|text| document.edit(text, notes));
        Ok(())
    }

    /// `text` as it should be, if it is not.
    fn cleaned(&self, text: &str, removes_lines: bool, notes: &mut Notes) -> Option<String> {
        let (config, mut text) = (&self.config, Cow::from(text));
        let mut apply = |name, wanted: bool, change: &dyn Fn(&str) -> Option<String>| {
            if let Some(changed) = wanted.then(|| change(&text)).flatten().filter(|changed| *changed != text)
            {
                notes.add(name, 1);
                text = changed.into();
            }
        };
        // Mojibake comes first, since it is spelt with control characters.
        apply("mojibake", config.mojibake, &mojibake::mend);
        apply("control-characters", config.controls, &without_controls);
        apply("unicode-form", true, &|text| match &*config.form {
            _ if text.is_ascii() => None,
            "nfc" if is_nfc_quick(text.chars()) != IsNormalized::Yes => Some(text.nfc().collect()),
            "nfkc" if is_nfkc_quick(text.chars()) != IsNormalized::Yes => Some(text.nfkc().collect()),
            _ => None,
        });
        apply(
            "boilerplate",
            removes_lines && (config.boilerplate || !config.drop_lines.is_empty()),
            &|text| self.without_lines(text),
        );
        match text {
            Cow::Owned(text) => Some(text),
            Cow::Borrowed(_) => None,
        }
    }

    fn without_lines(&self, text: &str) -> Option<String> {
        let mut lower = String::new();
        let mut is_kept = |line: &&str| {
            let line = line.trim_end_matches(['\r', '\n']);
            lower.clear();
            if self.config.boilerplate && line.len() <= BOILERPLATE_BYTES {
                lower.push_str(line.trim());
                lower.make_ascii_lowercase();
            }
            !self.boilerplate.is_match(&lower)
                && (self.drop_lines.is_empty() || !self.drop_lines.is_match(line))
        };
        let lines = || text.split_inclusive('\n');
        (!lines().all(|line| is_kept(&line)))
            .then(|| lines().filter(is_kept).collect::<String>().trim_matches('\n').into())
    }
}

/// Joiners and direction marks stay, since Persian, Indic scripts and emoji need them.
fn is_unwanted(character: char) -> bool {
    matches!(character, '\0'..='\x08' | '\x0b'..='\x1f' | '\x7f'..='\u{9f}' | '\u{ad}' | '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
}

fn without_controls(text: &str) -> Option<String> {
    let replace = |character| match character {
        '\r' | '\x0b' | '\x0c' | '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
        _ => Some(character).filter(|&character| !is_unwanted(character)),
    };
    text.contains(is_unwanted).then(|| {
        TERMINAL_ESCAPE.replace_all(text, "").replace("\r\n", "\n").chars().filter_map(replace).collect()
    })
}
