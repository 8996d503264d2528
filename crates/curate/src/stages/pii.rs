//! Replaces personal data and keys with a placeholder that names their kind.
//!
//! A pattern finds candidates, and a check looks at their digits and neighbours. No pattern uses a word
//! boundary, since Han counts as a word character and `邮箱abc@example.com` has none.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tokenloom_data::Result;

use crate::Document;
use crate::config::{check_names, owned};
use crate::stage::{Notes, Verdict};

const KINDS: [&str; 7] = ["private-key", "api-key", "email", "chinese-id", "card", "ip", "phone"];

/// The settings of the `pii` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PiiConfig {
    /// What is replaced. By default all of `private-key`, `api-key`, `email`, `chinese-id`, `card`, `ip`, `phone`.
    pub kinds: Vec<String>,
}

impl Default for PiiConfig {
    fn default() -> Self {
        Self { kinds: owned(&KINDS) }
    }
}

/// A candidate, with the text on either side.
struct Found<'a> {
    before: &'a str,
    text: &'a str,
    after: &'a str,
}

type Check = fn(&Found) -> bool;

/// Each kind with a pattern and its check. If a pattern has a group, only that is replaced.
const RULES: [(&str, &str, Check); 11] = [
    (
        "private-key",
        // A key that was cut short has no last line. In JSON and YAML, its line breaks are spelt `\n`.
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:(?:[^-]|-[^-])*-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----|(?:(?:\s|\\[nr])*[A-Za-z0-9+/=]{16,})+)",
        |_| true,
    ),
    (
        "api-key",
        concat!(
            r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|npm_|pypi-|AIza|ya29\.)[A-Za-z0-9_-]{20,}",
            r"|(?:AKIA|ASIA)[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,20}|AKID[A-Za-z0-9]{32}",
            r"|eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}|SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}",
        ),
        |found| {
            found.is_apart()
                && found.text[2..].contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        },
    ),
    (
        "api-key",
        r#"(?:(?i-u:api[ _-]?key|access[_-]?key|secret(?:[_-]?key)?|token)["']? *[:=：] *["']?|Bearer +|密钥[是为]?[:：]? *)([A-Za-z0-9_+/-]{20,}=*)"#,
        |found| {
            found.digits().len() >= 2
                && found.text.contains(char::is_alphabetic)
                && !found.after.starts_with('(')
        },
    ),
    ("email", r"[A-Za-z0-9][A-Za-z0-9._%+-]{0,63}[@＠](?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}", is_email),
    ("chinese-id", r"[1-8][0-9]{5} ?(?:19|20)[0-9]{2}[01][0-9][0-3][0-9] ?[0-9]{3}[0-9Xx]", is_chinese_id),
    ("card", r"[2-6][0-9]{12,18}|[2-6][0-9]{3}(?:(?:[ -][0-9]{4}){3}|[ -][0-9]{6}[ -][0-9]{4,5})", is_card),
    ("card", r"[2-6][0-9]{3}(?:[ -][0-9]{4}){3}[ -][0-9]{3}", is_card),
    ("ip", r"(?:[0-9A-Fa-f]{0,4}:){2,7}(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{1,4})", is_ipv6),
    ("ip", r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}", is_ipv4),
    ("phone", r"\+[1-9][0-9]{0,2}(?:[ .-]?\([0-9]{1,4}\))?(?:[ .-]?[0-9]){6,12}", is_international),
    (
        "phone",
        concat!(
            r"(?:(?:00)?86[ -]?)?1[3-9][0-9][ -]?[0-9]{4}[ -]?[0-9]{4}",
            r"|(?:0[1-9][0-9]{1,2}[ -]|[(（]0[1-9][0-9]{1,2}[)）] ?)[2-9][0-9]{2,3}[ -]?[0-9]{4}|0[1-9][0-9]{3} [0-9]{6}",
            r"|(?:1[ .-])?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[.-])[0-9]{3}[.-][0-9]{4}|[48]00[ -][0-9]{3,4}[ -][0-9]{3,4}",
        ),
        |found| found.is_whole_number(),
    ),
];

impl Found<'_> {
    fn digits(&self) -> Vec<u32> {
        self.text.chars().filter_map(|character| character.to_digit(10)).collect()
    }

    /// Whether it is no part of a longer word or number.
    fn is_apart(&self) -> bool {
        let joins = |character: char| character.is_ascii_alphanumeric() || character == '_';
        !self.before.ends_with(joins) && !self.after.starts_with(joins)
    }

    /// The same, where a point or a hyphen would join it to more digits too.
    fn is_whole_number(&self) -> bool {
        self.is_apart() && !self.goes_on(&['.', '-'])
    }

    fn goes_on(&self, marks: &[char]) -> bool {
        let digit = |character: char| character.is_ascii_digit();
        self.before.strip_suffix(marks).is_some_and(|before| before.ends_with(digit))
            || self.after.strip_prefix(marks).is_some_and(|after| after.starts_with(digit))
    }
}

fn is_email(found: &Found) -> bool {
    const FILES: [&str; 7] = [".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".service"];
    !FILES.iter().any(|ending| found.text.ends_with(ending)) && !found.text.starts_with("git@")
}

/// GB 11643: the last character is the remainder of a weighted sum.
fn is_chinese_id(found: &Found) -> bool {
    let values =
        found.text.chars().filter(|&c| c != ' ').map(|character| character.to_digit(10).unwrap_or(10));
    found.is_apart() && !found.goes_on(&['.']) && values.fold(0, |sum, value| (sum * 2 + value) % 11) == 1
}

/// One number in ten passes Luhn's check by chance, so the issuer's prefix and length must fit too.
fn is_card(found: &Found) -> bool {
    let digits = found.digits();
    let issued = matches!(
        (digits[0] * 10 + digits[1], digits.len()),
        (40..=49, 13 | 16 | 19) | (22..=27 | 51..=55, 16) | (34 | 37, 15) | (30 | 36 | 38, 14) | (35 | 60 | 62 | 64 | 65, 16..=19)
    );
    let doubled =
        |(place, digit): (usize, &u32)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    issued && found.is_whole_number() && digits.iter().rev().enumerate().map(doubled).sum::<u32>() % 10 == 0
}

/// Addresses that are the same on every machine, and net masks, say nothing of anyone.
fn is_ipv4(found: &Found) -> bool {
    const LABELS: [&str; 8] = ["version", "release", "section", "chapter", "table", "figure", "§", "版本"];
    let near = found.before[found.before.floor_char_boundary(found.before.len().saturating_sub(16))..]
        .to_lowercase();
    let near = near.trim_end_matches([' ', '\u{a0}', ':', '：', '=', '"', '为', '号']);
    let is_personal = |address: Ipv4Addr| !matches!(address.octets()[0], 0 | 127 | 224..);
    // The heading of a numbered section starts its line, and has small numbers.
    let is_heading = |address: Ipv4Addr| {
        (found.before.is_empty() || found.before.ends_with('\n'))
            && found.after.starts_with('.')
            && address.octets()[3] < 30
    };
    found.text.parse().is_ok_and(|address| is_personal(address) && !is_heading(address))
        && found.is_apart()
        && !found.goes_on(&['.'])
        && !LABELS.iter().any(|label| near.ends_with(label))
}

/// It takes three groups to tell an address from `a::b` in code and `[1::2]` in a slice.
fn is_ipv6(found: &Found) -> bool {
    let groups = found.text.split([':', '.']).filter(|group| !group.is_empty()).count();
    let is_routed = |address: Ipv6Addr| address.segments()[0] >= 0x2000 || address.to_ipv4_mapped().is_some();
    let in_longer_run =
        found.after.strip_prefix(':').is_some_and(|after| after.starts_with(|c: char| c.is_ascii_hexdigit()));
    found.text.parse().is_ok_and(is_routed)
        && (groups >= 3 || found.text.starts_with("fe80"))
        && found.is_apart()
        && !in_longer_run
}

/// A plus also comes before a signed number, which has one point and no other mark.
fn is_international(found: &Found) -> bool {
    let is_decimal =
        found.text.matches('.').count() == 1 && !found.text.contains([' ', '-']) && found.digits().len() < 11;
    (9..=15).contains(&found.digits().len()) && found.is_apart() && !is_decimal
}

pub struct Pii {
    rules: Vec<(&'static str, Regex, Check)>,
}

impl Pii {
    pub fn new(config: &PiiConfig) -> Result<Self> {
        check_names("pii.kinds", &config.kinds, &KINDS)?;
        let wanted = RULES.iter().filter(|(kind, ..)| config.kinds.iter().any(|name| name == kind));
        let compile =
            |&(kind, pattern, check)| (kind, Regex::new(pattern).expect("the patterns are valid"), check);
        Ok(Self { rules: wanted.map(compile).collect() })
    }

    pub fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        if let Some(text) = self.replace(&document.text, notes) {
            document.edit(text, notes);
        }
        Ok(())
    }

    /// `text` with placeholders, if it holds anything to replace.
    pub fn replace(&self, text: &str, notes: &mut Notes) -> Option<String> {
        let mut spans: Vec<(Range<usize>, &'static str)> = Vec::new();
        for (kind, pattern, check) in &self.rules {
            let mut at = 0;
            while let Some(whole) = pattern.find_at(text, at) {
                let group =
                    (pattern.captures_len() > 1).then(|| pattern.captures_at(text, whole.start())?.get(1));
                let span = group.flatten().unwrap_or(whole).range();
                let found = Found {
                    before: &text[..span.start],
                    text: &text[span.clone()],
                    after: &text[span.end..],
                };
                if check(&found) {
                    at = span.end;
                    spans.push((span, kind));
                } else {
                    // A true one may start inside a false one, though not in its first word.
                    let first_word = text[span.start..].bytes().take_while(u8::is_ascii_alphanumeric).count();
                    at = text.ceil_char_boundary(span.start + first_word.max(1));
                }
            }
        }
        // The sort is stable, so of two that are the same the earlier rule's comes first.
        spans.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
        let (mut replaced, mut done) = (String::new(), 0);
        for (span, kind) in &spans {
            if span.start >= done {
                replaced.extend([&text[done..span.start], "<", &kind.to_uppercase().replace('-', "_"), ">"]);
                notes.add(kind, 1);
            }
            done = done.max(span.end);
        }
        (done > 0).then(|| replaced + &text[done..])
    }
}
