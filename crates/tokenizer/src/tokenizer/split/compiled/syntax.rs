//! Reads a split regex as the engine that it was written for does, or says what stands in the way.

use fancy_regex::Expr;
use fancy_regex::internal::{FLAG_MULTI, FLAG_ONIGURUMA_MODE, FLAG_UNICODE};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};
use tokenizers::utils::SysRegex;

use super::Cause;

/// Whose regex it is. They differ in `$`, `\w`, `{1,3}+` and more.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// That of a `tokenizer.json`.
    Oniguruma,
    /// That of tiktoken.
    FancyRegex,
}

impl Dialect {
    pub(super) fn parse(self, regex: &str) -> Result<Expr, Cause> {
        let flags = match self {
            Self::FancyRegex => FLAG_UNICODE,
            Self::Oniguruma => {
                SysRegex::new(regex).map_err(|cause| format!("a fault: {cause}"))?;
                doubt(regex).map_or(Ok(()), |part| Err(format!("`{part}`")))?;
                FLAG_UNICODE | FLAG_MULTI | FLAG_ONIGURUMA_MODE
            }
        };
        let tree = Expr::parse_tree_with_flags(regex, flags);
        Ok(tree.map_err(|cause| format!("syntax that only Oniguruma reads ({cause})"))?.expr)
    }

    /// The characters that a class such as `[^\s\d]` takes.
    pub(super) fn characters(self, class: &str, ignores_case: bool) -> Result<ClassUnicode, Cause> {
        let parse = |regex: &str| match regex_syntax::parse(regex).ok()?.into_kind() {
            HirKind::Class(Class::Unicode(set)) => Some(set),
            HirKind::Literal(literal) => {
                Some(set_of(str::from_utf8(&literal.0).ok()?.chars().map(|c| (c, c))))
            }
            _ => None,
        };
        let unknown = || format!("the class `{class}`");
        if self == Self::Oniguruma {
            if ignores_case {
                // There a letter such as ß may match two.
                let is_plain = !class.contains("[^") && parse(class).is_some_and(|set| set.is_ascii());
                is_plain.then_some(()).ok_or_else(|| format!("`{class}` in any case"))?;
            }
            if [r"\w", r"\W", "[:"].iter().any(|own| class.contains(own)) {
                return as_oniguruma_matches(class).filter(|_| !ignores_case).ok_or_else(unknown);
            }
        }
        parse(&format!("(?{}:{class})", if ignores_case { "i" } else { "" })).ok_or_else(unknown)
    }
}

pub(super) fn set_of(ranges: impl IntoIterator<Item = (char, char)>) -> ClassUnicode {
    ClassUnicode::new(ranges.into_iter().map(|(first, last)| ClassUnicodeRange::new(first, last)))
}

/// Oniguruma has tables of its own for these classes, so it is asked about every character.
fn as_oniguruma_matches(class: &str) -> Option<ClassUnicode> {
    let (all, regex) = (String::from_iter('\0'..=char::MAX), SysRegex::new(&format!("{class}+")).ok()?);
    let runs = regex.find_iter(&all).map(|(start, end)| &all[start..end]);
    Some(set_of(runs.filter_map(|run| run.chars().next().zip(run.chars().next_back()))))
}

/// The first part of `regex` that the parser may read otherwise than Oniguruma does.
fn doubt(regex: &str) -> Option<String> {
    let is_shared_property = |name: &str| {
        let known = |kind| regex_syntax::parse(&format!(r"\p{{{kind}={name}}}")).is_ok();
        name.starts_with(|first: char| first.is_ascii_uppercase())
            && !["Punct", "Cntrl", "Digit"].contains(&name)
            && (known("gc") || known("sc"))
    };
    let mut rest = regex.strip_prefix("(?i)").unwrap_or(regex);
    while let Some(first) = rest.chars().next() {
        let (is_plain, length) = match rest.as_bytes() {
            [b'\\', b'p' | b'P', b'{', ..] => {
                let end = rest.find('}')?;
                (is_shared_property(&rest[3..end]), end + 1)
            }
            [b'\\', b'x', digit, ..] => (matches!(digit, b'{' | b'0'..=b'7'), 2),
            [b'\\', letter, ..] if letter.is_ascii() => {
                (!letter.is_ascii_alphanumeric() || b"sSdDwWhHbBAzrntfvu".contains(letter), 2)
            }
            [b'(', b'?', b':' | b'=' | b'!' | b'>' | b'<', ..] | [b'(', b'?', b'i', b':', ..] => (true, 2),
            [b'(', b'?' | b'*', ..] | [b'-', b'-', ..] | [b'~', b'~', ..] | [b'{', b',', ..] => (false, 2),
            _ => (true, first.len_utf8()),
        };
        if !is_plain {
            return Some(rest[..rest.ceil_char_boundary(length.max(3))].into());
        }
        rest = &rest[length..];
    }
    None
}
