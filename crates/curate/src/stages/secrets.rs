//! What personal data and keys look like.
//!
//! A pattern finds candidates, and a check looks at their digits and neighbours. No pattern uses a word
//! boundary, since Han counts as a word character and `邮箱abc@example.com` has none. Patterns are for ASCII, and meet
//! full-width text once it is narrowed.

use std::net::{Ipv4Addr, Ipv6Addr};

/// A candidate, with the text on either side.
pub struct Found<'a> {
    pub before: &'a str,
    pub text: &'a str,
    pub after: &'a str,
}

pub type Check = fn(&Found) -> bool;

/// Each kind with a pattern and its check. If a pattern has a group, only that is replaced.
pub const RULES: [(&str, &str, Check); 12] = [
    (
        "private-key",
        // A key that was cut short has no last line. In JSON and YAML, its line breaks are spelt `\n`.
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:(?:[^-]|-[^-])*-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----|(?:(?:\s|\\[nr])*[A-Za-z0-9+/=]{16,})+)",
        |_| true,
    ),
    (
        "api-key",
        concat!(
            r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|npm_|pypi-Ag|AIza|ya29\.)[A-Za-z0-9_-]{20,}",
            r"|(?:AKIA|ASIA)[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,20}|AKID[A-Za-z0-9]{32}",
            r"|eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}|SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}",
        ),
        |found| found.is_apart() && found.looks_random(),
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
    ("email", r"[A-Za-z0-9][A-Za-z0-9._%+-]{0,63}@(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}", is_email),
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
            r"|(?:1[ .-])?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[.-])[0-9]{3}[.-][0-9]{4}|[48]00-[0-9]{3,4}-[0-9]{3,4}",
        ),
        |found| found.is_whole_number() && !found.is_amount(),
    ),
    // After a label, any grouping will do.
    (
        "phone",
        r"(?:(?i-u:phone|tel|fax|mobile)|电话|手机|传真|热线)[.:：] *([0-9](?:[ -]?[0-9]){6,11})",
        |found| found.is_whole_number(),
    ),
];

impl Found<'_> {
    fn digits(&self) -> Vec<u32> {
        self.text.chars().filter_map(|character| character.to_digit(10)).collect()
    }

    /// Enough of what comes before to hold a label, in lower case.
    fn just_before(&self) -> String {
        self.before[self.before.floor_char_boundary(self.before.len().saturating_sub(24))..].to_lowercase()
    }

    /// Whether it is no part of a longer word or number.
    fn is_apart(&self) -> bool {
        let joins = |character: char| character.is_ascii_alphanumeric() || character == '_';
        // In quoted code and JSON, a line break is spelt with a letter.
        let starts_apart =
            !self.before.ends_with(joins) || ["\\n", "\\t"].iter().any(|mark| self.before.ends_with(mark));
        starts_apart && !self.after.starts_with(joins)
    }

    /// Words that hyphens join, as in `sk-learn-2-0-release-notes`, have no capitals and no long run.
    fn looks_random(&self) -> bool {
        let is_long_run = |run: &str| run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit());
        self.text.contains(char::is_uppercase) || self.text.split(['-', '_']).any(is_long_run)
    }

    /// Whether it is a setting's value or has a unit, as sizes with eleven digits often do.
    fn is_amount(&self) -> bool {
        let near = self.just_before();
        let key = near.strip_suffix('=').and_then(|before| before.rsplit(['&', '?', ' ', '\n']).next());
        let names_a_phone = |key: &str| ["phone", "tel", "mobile"].iter().any(|name| key.contains(name));
        let is_setting = key.is_some_and(|key| key.is_ascii() && !names_a_phone(key));
        is_setting || [" bytes", "字节"].iter().any(|unit| self.after.starts_with(unit))
    }

    /// Whether it stands apart, and no point or hyphen joins it to more digits.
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
    !FILES.iter().any(|ending| found.text.ends_with(ending))
        && !found.text.starts_with("git@")
        && !found.after.starts_with("()")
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
    const LABELS: [&str; 12] = [
        "chrome/", "edg/", "~", "第", "version", "release", "section", "chapter", "table", "figure", "§",
        "版本",
    ];
    let near = found.just_before();
    let near = near.trim_end_matches([' ', '\u{a0}', ':', '：', '=', '"', '为', '号']);
    let is_personal = |address: Ipv4Addr| !matches!(address.octets()[0], 0 | 127 | 224..);
    // The heading of a numbered section starts its line, and has small numbers.
    let is_heading = |address: Ipv4Addr| {
        matches!(found.before.trim_end_matches(' ').chars().next_back(), None | Some('\n'))
            && found.after.starts_with('.')
            && address.octets()[3] < 30
    };
    // Versions and object ids have small numbers, as one address in four thousand does.
    let is_version = |address: Ipv4Addr| matches!(address.octets(), [..10, ..20, ..20, _]);
    found
        .text
        .parse()
        .is_ok_and(|address| is_personal(address) && !is_heading(address) && !is_version(address))
        && !found.before.strip_suffix('.').is_some_and(|before| before.ends_with(char::is_uppercase))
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

/// A plus also comes before a signed number, such as +2147483647, which has no spaces or hyphens.
fn is_international(found: &Found) -> bool {
    let has_marks = found.text.contains([' ', '-', '(']);
    let fewest = if has_marks { 9 } else { 11 };
    (fewest..=15).contains(&found.digits().len()) && found.is_apart() && (has_marks || !found.goes_on(&['.']))
}
