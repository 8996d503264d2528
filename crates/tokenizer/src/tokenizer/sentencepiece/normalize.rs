//! A model's rewriting of text: its character map, and its rules for blanks.

use aho_corasick::AhoCorasick;
use tokenloom_base::{Result, error};

use super::proto::NormalizerSpec;

/// How a blank is written in a piece.
pub const BLANK: &str = "▁";

pub struct Normalizer {
    /// A double-array trie from text to an offset in `replacements`, where each ends with a NUL.
    trie: Vec<u32>,
    replacements: String,
    pub adds_blank: bool,
    squeezes: bool,
    pub blank: &'static str,
}

impl Normalizer {
    pub fn new(spec: &NormalizerSpec) -> Result<Self> {
        let parts = || {
            let (size, rest) = spec.character_map.split_first_chunk()?;
            let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            let units = trie.as_chunks().0.iter().map(|unit| u32::from_le_bytes(*unit));
            Some((units.collect(), str::from_utf8(replacements).ok()?.to_owned()))
        };
        let parts = if spec.character_map.is_empty() { Some(Default::default()) } else { parts() };
        let (trie, replacements) = parts.ok_or_else(|| error!(Input, "its character map is damaged"))?;
        Ok(Self {
            trie,
            replacements,
            adds_blank: spec.add_dummy_prefix(),
            squeezes: spec.remove_extra_white_space(),
            blank: if spec.escape_white_space() { BLANK } else { " " },
        })
    }

    /// Whether it does no more than write blanks in its own way.
    pub fn is_plain(&self) -> bool {
        self.trie.is_empty() && !self.squeezes
    }

    /// What `normalize` gives where that is plain, and sooner.
    pub fn with_blanks(&self, text: &str, continues: bool) -> String {
        let mut out = String::with_capacity(2 * text.len() + BLANK.len());
        out.push_str(if self.adds_blank && !continues { self.blank } else { "" });
        let mut done = 0;
        for at in memchr::memchr_iter(b' ', text.as_bytes()) {
            out.push_str(&text[std::mem::replace(&mut done, at + 1)..at]);
            out.push_str(self.blank);
        }
        out + &text[done..]
    }

    /// Rewrites `text`, but for what `kept` finds. `origins` gets each new byte's offset in `text`.
    pub fn normalize(
        &self,
        text: &str,
        continues: bool,
        kept: Option<&AhoCorasick>,
        mut origins: Option<&mut Vec<usize>>,
    ) -> String {
        let mut out = String::with_capacity(text.len() + text.len() / 2 + BLANK.len());
        let mut write = |part: &str, origin: usize| {
            out.push_str(part);
            origins.iter_mut().for_each(|origins| origins.resize(out.len(), origin));
        };
        if self.adds_blank && !continues && !text.is_empty() {
            write(self.blank, 0);
        }
        let (mut at, mut after_blank) = (0, !continues);
        let find_kept = |from| kept.and_then(|kept| kept.find(aho_corasick::Input::new(text).range(from..)));
        let mut next_kept = find_kept(0);
        while at < text.len() {
            if next_kept.is_some_and(|found| found.start() < at) {
                next_kept = find_kept(at);
            }
            let (mut part, length) = match next_kept {
                Some(found) if found.start() == at => (&text[found.range()], found.len()),
                _ => self.rewrite_start(&text[at..]),
            };
            if self.squeezes && after_blank {
                part = part.trim_start_matches(' ');
            }
            for (offset, character) in part.char_indices() {
                after_blank = character == ' ';
                write(
                    if after_blank { self.blank } else { &part[offset..offset + character.len_utf8()] },
                    at,
                );
            }
            at += length;
        }
        if self.squeezes {
            out.truncate(out.trim_end_matches(self.blank).len());
            origins.iter_mut().for_each(|origins| origins.truncate(out.len()));
        }
        out
    }

    /// What the longest rule makes of the start of `text`, and how many bytes it takes.
    pub fn rewrite_start<'a>(&'a self, text: &'a str) -> (&'a str, usize) {
        let first = text.ceil_char_boundary(1);
        let mut longest = (&text[..first], first);
        let children = |unit: u32| ((unit >> 10) << ((unit & 1 << 9) >> 6)) as usize;
        let Some(mut node) = self.trie.first().map(|&root| children(root)) else { return longest };
        for (length, byte) in (1..).zip(text.bytes()) {
            node ^= usize::from(byte);
            let Some(&unit) = self.trie.get(node).filter(|&&unit| unit & (1 << 31 | 0xFF) == u32::from(byte))
            else {
                break;
            };
            node ^= children(unit);
            if unit & 1 << 8 != 0
                && text.is_char_boundary(length)
                && let Some(rest) =
                    self.trie.get(node).and_then(|leaf| self.replacements.get((leaf & !(1 << 31)) as usize..))
            {
                longest = (rest.split('\0').next().unwrap_or(rest), length);
            }
        }
        longest
    }
}
