//! Copies of whole texts and of paragraphs, known by a 128-bit hash.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tokenloom_base::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::sort::Sorter;
use super::{Entry, Id, Largest};
use crate::Document;

/// The settings of the `paragraph-dedup` stage. Blank lines part paragraphs, or line breaks in a text with none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ParagraphDedupConfig {
    /// A shorter paragraph, such as a heading, may repeat. It is in UTF-8, so that the default of 50 is
    /// about as much to say in any script.
    pub min_bytes: usize,
    /// Whether each line is a paragraph, even in a text with blank lines.
    pub lines: bool,
}

impl Default for ParagraphDedupConfig {
    fn default() -> Self {
        Self { min_bytes: 50, lines: false }
    }
}

/// The key that a document shares with its copies.
pub fn document_key(document: &Document, id: Id) -> Entry {
    document
        .conversation()
        .map_or_else(|| key(&document.text, id), |conversation| key(&conversation.identity(), id))
}

fn key(text: &str, id: Id) -> Entry {
    let hash = xxh3_128(text.as_bytes());
    [hash as u64, (hash >> 64) as u64, id]
}

impl ParagraphDedupConfig {
    /// Each paragraph with the line breaks that follow it, and its key if it is long enough to count.
    pub(crate) fn paragraphs<'a>(
        &self,
        text: &'a str,
        id: Id,
    ) -> impl Iterator<Item = (&'a str, Option<Entry>)> {
        let is_blank = |line: &str| line.trim_start().is_empty();
        let by_lines = self.lines || !text.trim().lines().any(is_blank);
        let (mut rest, min_bytes) = (text, self.min_bytes.max(1));
        std::iter::from_fn(move || {
            let mut lines = rest.split_inclusive('\n').peekable();
            let mut length = lines.next()?.len();
            length += std::iter::from_fn(|| lines.next_if(|line| !by_lines && !is_blank(line)))
                .map(str::len)
                .sum::<usize>();
            length += lines.take_while(|line| is_blank(line)).map(str::len).sum::<usize>();
            let paragraph;
            (paragraph, rest) = rest.split_at(length);
            Some((
                paragraph,
                Some(paragraph.trim()).filter(|text| text.len() >= min_bytes).map(|text| key(text, id)),
            ))
        })
    }

    /// One key for each distinct paragraph.
    pub(crate) fn keys(&self, text: &str, id: Id) -> impl Iterator<Item = Entry> {
        let mut seen = HashSet::default();
        self.paragraphs(text, id).filter_map(move |(_, key)| key.filter(|key| seen.insert(*key)))
    }

    /// `text` without the paragraphs that `verdicts` name and those that it repeats itself, and their number.
    pub(crate) fn without_repeats(&self, text: &str, verdicts: &[Entry]) -> (String, usize) {
        let mut seen: HashSet<u64> = verdicts.iter().map(|verdict| verdict[1]).collect();
        let (mut kept, mut removed, mut last_is_removed) = (String::with_capacity(text.len()), 0, false);
        for (paragraph, key) in self.paragraphs(text, 0) {
            last_is_removed = key.is_some_and(|key| !seen.insert(key[0]));
            removed += usize::from(last_is_removed);
            kept.push_str(if last_is_removed { "" } else { paragraph });
        }
        kept.truncate(if last_is_removed { kept.trim_end().len() } else { kept.len() });
        (kept, removed)
    }
}

/// Gives a verdict, with the hash as its detail, on each document that has the key of an earlier one.
pub fn find_copies(keys: impl Iterator<Item = Result<Entry>>, verdicts: &mut Sorter) -> Result<Largest> {
    let (mut largest, mut first, mut size) = (Largest::default(), Entry::default(), 0);
    for key in keys {
        let key = key?;
        if size > 0 && key[..2] == first[..2] {
            verdicts.push([key[2], key[0], first[2]])?;
            size += 1;
        } else {
            largest.add(size, first[2], first[0]);
            (first, size) = (key, 1);
        }
    }
    largest.add(size, first[2], first[0]);
    Ok(largest)
}
