//! Allows or denies a record by its licence, and denies it by its address.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenloom_base::{Result, ensure};

use crate::stage::{Notes, Verdict};
use crate::text::{domains_of, excerpt, host_of};
use crate::{Document, Rejection, Stage};

const FIELDS: [&str; 6] =
    ["license", "licence", "licenses", "metadata.license", "meta.license", "metadata.licence"];
/// An expression with more brackets than this is taken for one unknown name.
const MAX_BRACKETS: usize = 32;

/// The settings of the `licence` stage. Ids match in any letter case, and `*` at the end matches any ending.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LicenceConfig {
    /// The SPDX ids to keep, such as `MIT` or `CC-BY-SA-*`. With none, all are kept that are not denied.
    pub allow: Vec<String>,
    /// The SPDX ids to drop.
    pub deny: Vec<String>,
    /// Domains, each with its subdomains and perhaps the start of a path, whose pages are dropped.
    pub deny_urls: Vec<String>,
    /// The field that holds the licence. By default `license` and a few like it are tried.
    pub field: Option<String>,
    /// Whether a record that states no licence is kept. By default it is, unless `allow` is given.
    pub keep_unknown: Option<bool>,
}

impl LicenceConfig {
    pub(super) fn checked(&self) -> Result<Self> {
        let has_lists = self.allow.len() + self.deny.len() + self.deny_urls.len() > 0;
        ensure!(
            has_lists || self.keep_unknown == Some(false),
            Settings,
            "the `licence` stage needs `licence.allow`, `licence.deny` or `licence.deny_urls`, as in --set licence.allow=MIT,CC-BY-4.0"
        );
        let deny_urls = self.deny_urls.iter().map(|url| host_of(url) + path_of(url).trim_end_matches('*'));
        Ok(Self { deny_urls: deny_urls.collect(), ..self.clone() })
    }

    pub(super) fn judge(&self, document: &mut Document, notes: &mut Notes) -> Verdict {
        let reject =
            |reason, detail: &str| Err(Rejection::new(Stage::Licence, reason, excerpt(detail, 2000)));
        if let Some(url) = document.url() {
            let host = host_of(&url);
            let covers = |rule: &&String| {
                let (domain, path) = rule.split_at(rule.find('/').unwrap_or(rule.len()));
                domains_of(&host).any(|above| above == domain)
                    && (path == "/" || path_of(&url).starts_with(path))
            };
            if let Some(rule) = self.deny_urls.iter().find(covers) {
                return reject("denied-url", rule);
            }
        }
        let stated = match &self.field {
            Some(field) => document.field(field),
            None => FIELDS.iter().find_map(|field| document.field(field)),
        };
        // All the licences of a list apply.
        let listed =
            stated.iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), |list| list));
        let stated: Vec<_> = listed.filter_map(Value::as_str).filter(|text| !says_nothing(text)).collect();
        if stated.is_empty() {
            notes.add("no-licence", 1);
            let kept = self.keep_unknown.unwrap_or(self.allow.is_empty());
            return if kept { Ok(()) } else { reject("no-licence", "the record states no licence") };
        }
        let not_denied = |id: &str| !is_listed(id, &self.deny);
        let allowed = |id: &str| not_denied(id) && (self.allow.is_empty() || is_listed(id, &self.allow));
        match stated.into_iter().find(|expression| !holds(expression, &allowed)) {
            Some(expression) if holds(expression, &not_denied) => reject("not-allowed", expression),
            Some(expression) => reject("denied", expression),
            None => Ok(()),
        }
    }
}

fn path_of(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.find('/').map_or("", |at| &rest[at..])
}

fn says_nothing(text: &str) -> bool {
    ["", "unknown", "none", "noassertion"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

fn is_listed(id: &str, list: &[String]) -> bool {
    // `GPL-3.0` names `GPL-3.0-only`, `GPL-3.0-or-later` and `GPL-3.0+` too.
    let id = licence_of_link(id).unwrap_or_else(|| id.into()).to_lowercase();
    let plain = id.trim_end_matches('+').trim_end_matches("-only").trim_end_matches("-or-later");
    list.iter().map(|pattern| pattern.trim().to_lowercase()).any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => id.starts_with(start),
        None => pattern == id || pattern == plain,
    })
}

/// Whether an SPDX expression can be met with the licences that `accepts` takes.
fn holds(expression: &str, accepts: &dyn Fn(&str) -> bool) -> bool {
    if expression.matches('(').count() > MAX_BRACKETS {
        return accepts(expression);
    }
    let spaced = expression.replace('(', " ( ").replace(')', " ) ");
    evaluate(&mut spaced.split_whitespace(), accepts)
}

/// Reads up to the closing bracket. AND binds more tightly than OR, and an exception changes nothing.
fn evaluate(words: &mut std::str::SplitWhitespace, accepts: &dyn Fn(&str) -> bool) -> bool {
    let (mut any, mut all, mut name) = (false, true, Vec::new());
    loop {
        let word = words.next().unwrap_or(")");
        let operator = word.to_ascii_uppercase();
        if !["AND", "OR", "WITH", "(", ")"].contains(&&*operator) {
            // People write `CC BY-SA 4.0` for `CC-BY-SA-4.0`.
            name.push(word);
            continue;
        }
        all &= name.is_empty() || accepts(&std::mem::take(&mut name).join("-"));
        match &*operator {
            "OR" => (any, all) = (any || all, true),
            "WITH" => _ = words.next(),
            "(" => all &= evaluate(words, accepts),
            ")" => return any || all,
            _ => {}
        }
    }
}

/// The SPDX id that a link to a licence's own text stands for.
pub(crate) fn licence_of_link(link: &str) -> Option<String> {
    let (host, path) = link.trim_start_matches("//").rsplit("://").next()?.split_once('/')?;
    let mut steps = path.split(['/', '?', '#']);
    let (folder, name, version) = (steps.next()?, steps.next()?, steps.next().unwrap_or_default());
    let name = name
        .trim_end_matches(".html")
        .trim_end_matches(".txt")
        .trim_end_matches(".php")
        .trim_end_matches(".en");
    match (host.trim_start_matches("www."), folder) {
        ("creativecommons.org", "licenses") if name.starts_with("by") => {
            Some(format!("CC-{}-{version}", name.to_uppercase()).trim_end_matches('-').into())
        }
        ("creativecommons.org", "publicdomain") => {
            Some(if name == "zero" { "CC0-1.0" } else { "CC-PDM-1.0" }.into())
        }
        ("spdx.org" | "opensource.org", "licenses" | "license") if !name.is_empty() => Some(name.into()),
        ("apache.org", "licenses") => Some(format!("Apache-{}", name.strip_prefix("LICENSE-")?)),
        ("gnu.org", "licenses") if name.contains('-') => Some(name.to_uppercase().replace("FDL", "GFDL")),
        _ => None,
    }
}
