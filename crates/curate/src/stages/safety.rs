//! Drops by the user's lists of words and domains. No list is built in.

use std::path::PathBuf;

use aho_corasick::AhoCorasick;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tokenloom_base::files::read_text;
use tokenloom_base::{Result, ensure, error};

use crate::config::check_share;
use crate::stage::{Notes, Verdict};
use crate::text::{continues_word, domains_of, for_each_token, host_of, is_unspaced};
use crate::{Document, Rejection, Stage};

/// The settings of the `safety` stage. A file has one entry a line, and `#` starts a comment line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SafetyConfig {
    /// Words and phrases. They match in any letter case, as whole words where the script has spaces.
    pub words: Vec<String>,
    /// Files of more.
    pub word_files: Vec<PathBuf>,
    /// Domains whose pages are dropped, with those of their subdomains.
    pub domains: Vec<String>,
    /// Files of more.
    pub domain_files: Vec<PathBuf>,
    /// A text is dropped if it has this many listed words. The default is 1.
    pub min_hits: usize,
    /// They must also be this share of its words. The default is 0.
    pub min_share: f64,
    /// A text is dropped if it has this many links to listed domains. The default is 1.
    pub min_links: usize,
}

impl Default for SafetyConfig {
    fn default() -> Self {
        let (words, word_files, domains, domain_files) = Default::default();
        Self { words, word_files, domains, domain_files, min_hits: 1, min_share: 0.0, min_links: 1 }
    }
}

pub struct Safety {
    config: SafetyConfig,
    words: Vec<String>,
    finder: AhoCorasick,
    domains: HashSet<String>,
}

fn entries(given: &[String], files: &[PathBuf], tidy: fn(&str) -> String) -> Result<Vec<String>> {
    let mut entries: Vec<_> = given.iter().map(|entry| tidy(entry)).collect();
    for file in files {
        let (text, before) = (read_text(file)?, entries.len());
        let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
        entries.extend(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(tidy));
        ensure!(entries.len() > before, Input, "the list {} is empty", file.display());
    }
    entries.retain(|entry| !entry.is_empty());
    entries.sort_unstable();
    entries.dedup();
    Ok(entries)
}

/// Lower case, with one space between words.
fn folded(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

impl Safety {
    pub fn new(config: &SafetyConfig) -> Result<Self> {
        check_share("safety.min_share", config.min_share)?;
        ensure!(
            config.min_hits > 0 && config.min_links > 0,
            Settings,
            "`safety.min_hits` and `min_links` start at 1"
        );
        let words = entries(&config.words, &config.word_files, folded)?;
        // A line of a hosts file has an address before the domain.
        let domain = |line: &str| {
            host_of(
                line.split_whitespace().take_while(|word| !word.starts_with('#')).last().unwrap_or_default(),
            )
        };
        let domains = entries(&config.domains, &config.domain_files, domain)?;
        ensure!(
            words.len() + domains.len() > 0,
            Settings,
            "the `safety` stage needs a list of words or domains, as in --set safety.word_files=words.txt"
        );
        let finder =
            AhoCorasick::new(&words).map_err(|cause| error!(Limit, "the word list is too large: {cause}"))?;
        Ok(Self { config: config.clone(), words, finder, domains: domains.into_iter().collect() })
    }

    pub fn judge(&self, document: &mut Document, _: &mut Notes) -> Verdict {
        let reject = |reason, detail| Err(Rejection::new(Stage::Safety, reason, detail));
        let listed = |url: &str| domains_of(&host_of(url)).find_map(|domain| self.domains.get(domain));
        if let Some(domain) = document.url().and_then(|url| listed(&url)) {
            return reject("listed-domain", domain.clone());
        }
        // No phrase holds a line break, so none is found across two messages.
        let text = document.texts().iter().map(|text| folded(text)).collect::<Vec<_>>().join("\n ");
        let starts = text
            .match_indices("://")
            .map(|(at, _)| at + 3)
            .chain(text.match_indices(" www.").map(|(at, _)| at + 1));
        let ends_host = |character: char| {
            is_unspaced(character) || !character.is_alphanumeric() && !".-".contains(character)
        };
        let links: Vec<_> = starts.filter_map(|at| listed(text[at..].split(ends_host).next()?)).collect();
        if links.len() >= self.config.min_links {
            return reject("listed-links", format!("{} links, the first to {}", links.len(), links[0]));
        }

        let joins =
            |left: &str, right: &str| left.ends_with(continues_word) && right.starts_with(continues_word);
        let is_cut = |at: usize| !joins(&text[..at], &text[at..]);
        let (mut hits, mut end) = (Vec::new(), 0);
        for found in self.finder.find_overlapping_iter(&text) {
            if found.start() >= end && is_cut(found.start()) && is_cut(found.end()) {
                hits.push(found.pattern());
                end = found.end();
            }
        }
        if hits.len() < self.config.min_hits {
            return Ok(());
        }
        let mut words = 0;
        for_each_token(&text, |_, _| words += 1);
        match (hits.len() as f64) < self.config.min_share * f64::from(words) {
            true => Ok(()),
            false => reject(
                "listed-words",
                format!("{} of {words} words, first `{}`", hits.len(), self.words[hits[0]]),
            ),
        }
    }
}
