//! A model's rewriting of text: its character map, and its rules for blanks.

use aho_corasick::AhoCorasick;
use foldhash::HashSet;
use tokenloom_base::{Result, error};

use super::proto::NormalizerSpec;
use crate::tokenizer::added::longest_matcher;
use crate::tokenizer::pieces::{BLANK, CharacterMap, Place, Start};

pub struct ModelNormalizer {
    pub map: CharacterMap,
    pub adds_blank: bool,
    squeezes: bool,
    pub blank: char,
    /// The symbols that the model's trainer was told to keep whole, if they would otherwise be rewritten.
    kept: Option<AhoCorasick>,
    /// The characters that a rule has after its first.
    followers: HashSet<char>,
    /// The characters of the kept symbols that are not rewritten as they would be elsewhere.
    guarded: HashSet<char>,
}

impl ModelNormalizer {
    pub fn new(spec: &NormalizerSpec, kept: &[&str]) -> Result<Self> {
        let map = CharacterMap::new(&spec.character_map);
        let map = map.ok_or_else(|| error!(Input, "its character map is damaged"))?;
        let (squeezes, followers) = (spec.remove_extra_white_space(), map.followers());
        let differs = |symbol: &&&str| {
            let is_rewritten = |(at, own): (usize, char)| {
                map.rewrite_start(&symbol[at..]).0 != &symbol[at..at + own.len_utf8()]
            };
            symbol.char_indices().any(is_rewritten) || squeezes && symbol.contains("  ")
        };
        let guarded = kept.iter().filter(differs).flat_map(|symbol| symbol.chars()).collect();
        let is_needed = !kept.is_empty() && (squeezes || !map.is_empty());
        Ok(Self {
            map,
            adds_blank: spec.add_dummy_prefix(),
            squeezes,
            blank: if spec.escape_white_space() { BLANK } else { ' ' },
            kept: is_needed.then(|| longest_matcher(kept.iter().copied())).transpose()?,
            followers,
            guarded,
        })
    }

    /// Whether it does no more than write blanks in its own way.
    pub fn is_plain(&self) -> bool {
        self.map.is_empty() && !self.squeezes
    }

    /// Whether what precedes `character` has no bearing on what it becomes.
    pub fn is_inert(&self, character: char) -> bool {
        !self.followers.contains(&character) && self.is_closed(character)
    }

    /// Whether it has none on an inert character that follows it.
    pub fn is_closed(&self, character: char) -> bool {
        !self.guarded.contains(&character)
    }

    /// Rewrites `text` into `out`, which is empty. `origins` gets each new byte's offset in `text`.
    pub fn normalize(
        &self,
        text: &str,
        place: Place,
        out: &mut String,
        mut origins: Option<&mut Vec<usize>>,
    ) {
        let mut write = |character: char, origin: usize| {
            out.push(if character == ' ' { self.blank } else { character });
            origins.iter_mut().for_each(|origins| origins.resize(out.len(), origin));
        };
        let is_first = place.start != Start::Inside;
        if self.adds_blank && is_first && !text.is_empty() {
            write(' ', 0);
        }
        if self.is_plain() {
            return text.char_indices().for_each(|(at, character)| write(character, at));
        }
        let (mut at, mut after_blank) = (0, is_first);
        let find_kept = |from| self.kept.as_ref()?.find(aho_corasick::Input::new(text).range(from..));
        let mut next_kept = find_kept(0);
        while at < text.len() {
            if next_kept.is_some_and(|found| found.start() < at) {
                next_kept = find_kept(at);
            }
            let (mut part, length) = match next_kept {
                Some(found) if found.start() == at => (&text[found.range()], found.len()),
                _ => self.map.rewrite_start(&text[at..]),
            };
            if self.squeezes && after_blank {
                part = part.trim_start_matches(' ');
            }
            for character in part.chars() {
                after_blank = character == ' ';
                write(character, at);
            }
            at += length;
        }
        if self.squeezes && place.is_last {
            out.truncate(out.trim_end_matches(self.blank).len());
            origins.iter_mut().for_each(|origins| origins.truncate(out.len()));
        } else if self.squeezes && after_blank {
            // What ends in a blank and is not last is followed by one, which stands for both.
            out.pop();
        }
    }
}
