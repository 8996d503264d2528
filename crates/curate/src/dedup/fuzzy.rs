//! Near copies. MinHash proposes pairs, and the exact similarity of the two texts decides.
//!
//! A document is dropped only for an earlier one that itself stays, so a chain of small edits never carries
//! a verdict from one end to the other.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokenloom_base::{Error, Result, ensure};

pub use super::minhash::Signature;
use super::minhash::{self, BINS, Shingles, Spoken};
use super::sort::{Sorted, Sorter};
use super::{Entry, Id, Largest};
use crate::Document;
use crate::text::{extend, mix, operands, operators_conflict};

/// A similarity travels as a whole number of these parts.
pub const SIMILARITY_PARTS: f64 = 1000.0;
/// A pair whose estimate is this far under the threshold is not read. It is over three standard errors.
const ESTIMATE_MARGIN: f64 = 0.14;
/// A document with this many earlier near copies nearly always has one that stays.
const ENOUGH_MATCHES: usize = 4;
/// In a bucket, a document is paired with this many of the first, and with the one before it.
const BUCKET_FIRSTS: usize = 3;

/// Where the two sides of a candidate pair are looked up.
pub trait Lookup {
    fn signature(&mut self, id: Id) -> Result<Signature>;
    fn document(&mut self, id: Id) -> Result<Document>;
}

/// The settings of the `fuzzy-dedup` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FuzzyDedupConfig {
    /// The Jaccard similarity of shingles from which a text is a copy, from 0.5 to 1. The default is 0.8.
    pub threshold: f64,
}

impl Default for FuzzyDedupConfig {
    fn default() -> Self {
        Self { threshold: 0.8 }
    }
}

impl FuzzyDedupConfig {
    pub(crate) fn check(&self) -> Result<()> {
        let threshold = self.threshold;
        ensure!(
            (0.5..=1.0).contains(&threshold),
            Settings,
            "`fuzzy_dedup.threshold` is {threshold}, and should be from 0.5 to 1"
        );
        Ok(())
    }

    /// The most rows in a band at which 99% of the pairs at the threshold share one. Only multiplying
    /// gives the same answer on every machine.
    pub(crate) fn band_rows(&self) -> usize {
        let power = |base: f64, exponent| std::iter::repeat_n(base, exponent).product::<f64>();
        (1..=16).rfind(|&rows| power(1.0 - power(self.threshold, rows), BINS / rows) < 0.01).unwrap_or(1)
    }

    /// For one document's candidates `[document, earlier, _]`, gives `[document, earlier, similarity]` for
    /// those that are near copies.
    pub(crate) fn verify(
        &self,
        candidates: &[Entry],
        lookup: &mut impl Lookup,
        matches: &mut Vec<Entry>,
    ) -> Result<()> {
        let (id, before) = (candidates[0][0], matches.len());
        let (signature, mut loaded) = (lookup.signature(id)?, None);
        for &[_, earlier, _] in candidates {
            if minhash::estimate(&signature, &lookup.signature(earlier)?) < self.threshold - ESTIMATE_MARGIN {
                continue;
            }
            let (document, [dialogue, whole]) = match &mut loaded {
                Some(loaded) => loaded,
                None => loaded.insert((lookup.document(id)?, [None, None])),
            };
            let other = lookup.document(earlier)?;
            let mut similarity = jaccard(&spoken(document, false), &spoken(&other, false), dialogue);
            // A long system prompt makes no copies of two dialogues, and nor does a short dialogue of two prompts.
            if similarity >= self.threshold && document.conversation().is_some() {
                similarity = similarity.min(jaccard(&spoken(document, true), &spoken(&other, true), whole));
            }
            if similarity >= self.threshold
                && !differ_only_in_operators(&spoken(document, false), &spoken(&other, false))
            {
                matches.push([id, earlier, (similarity * SIMILARITY_PARTS) as u64]);
            }
            if matches.len() - before == ENOUGH_MATCHES {
                break;
            }
        }
        Ok(())
    }
}

fn spoken(document: &Document, context: bool) -> Vec<Spoken<'_>> {
    let plain = || vec![(0, document.text())];
    document.conversation().map_or_else(plain, |conversation| conversation.spoken(context).collect())
}

/// `shingles` are those of `texts`, once they have been needed.
fn jaccard(texts: &[Spoken], others: &[Spoken], shingles: &mut Option<Shingles>) -> f64 {
    if texts == others {
        return 1.0;
    }
    minhash::jaccard(shingles.get_or_insert_with(|| minhash::shingles(texts)), &minhash::shingles(others))
}

/// `a < b` is no copy of `a > b`, however much text stands around it.
fn differ_only_in_operators(texts: &[Spoken], others: &[Spoken]) -> bool {
    if texts == others {
        return false;
    }
    let [ours, theirs] =
        [texts, others].map(|texts| texts.iter().flat_map(|(_, text)| operands(text)).collect::<Vec<_>>());
    ours.iter().map(|one| one.word).eq(theirs.iter().map(|other| other.word))
        && operators_conflict(&ours, &theirs)
}

/// Nothing, for a document with no letter or digit. A conversation's is its dialogue's.
pub fn signature(document: &Document) -> Option<Signature> {
    minhash::signature(&spoken(document, false))
}

/// One key for each band of `rows` bins.
pub fn keys(signature: &Signature, rows: usize, id: Id) -> impl Iterator<Item = Entry> {
    let bands = (1..).zip(signature.chunks_exact(rows));
    bands.map(move |(band, bins)| [mix(bins.iter().copied().map(u64::from).fold(mix(band), extend)), 0, id])
}

/// Gives `[document, earlier, 0]` for documents that share a key. Pairing all with all would take for ever
/// in a large bucket, and near copies share several.
pub fn find_candidates(keys: impl Iterator<Item = Result<Entry>>, candidates: &mut Sorter) -> Result<()> {
    let (mut bucket, mut earlier) = (0, Vec::with_capacity(BUCKET_FIRSTS + 1));
    for key in keys {
        let [hash, _, id] = key?;
        if std::mem::replace(&mut bucket, hash) != hash {
            earlier.clear();
        }
        earlier
            .iter()
            .filter(|&&other| other != id)
            .try_for_each(|&other| candidates.push([id, other, 0]))?;
        earlier.truncate(BUCKET_FIRSTS);
        earlier.push(id);
    }
    Ok(())
}

/// Goes through the matches in order, and gives a verdict on each document that matches one that stays.
/// `rank` numbers documents closely enough for each to have a byte in a sparse file, which says if it is dropped.
pub fn resolve(
    matches: impl Iterator<Item = Result<Entry>>,
    rank: impl Fn(Id) -> u64,
    folder: &Path,
) -> Result<impl Iterator<Item = Result<Entry>>> {
    let failed = |cause| Error::io("write to", folder, &cause);
    let (mut dropped, mut last_dropped) = (tempfile::tempfile_in(folder).map_err(failed)?, None);
    let mut judge = move |[id, earlier, similarity]: Entry| {
        let mut is_dropped = [u8::from(last_dropped == Some(id))];
        if is_dropped == [0] {
            dropped.seek(SeekFrom::Start(rank(earlier))).and_then(|_| dropped.read(&mut is_dropped))?;
        }
        if is_dropped == [1] {
            return Ok(None);
        }
        dropped.seek(SeekFrom::Start(rank(id))).and_then(|_| dropped.write_all(&[1]))?;
        last_dropped = Some(id);
        Ok(Some([id, similarity, earlier]))
    };
    Ok(matches.filter_map(move |found| found.and_then(|found| judge(found).map_err(failed)).transpose()))
}

/// The largest clusters, from one entry for each dropped document that starts with the one it repeats.
pub fn largest_clusters(firsts: Sorted) -> Result<Largest> {
    let (mut largest, mut first, mut size) = (Largest::default(), 0, 1);
    for entry in firsts {
        let [id, ..] = entry?;
        if id != first {
            largest.add(size, first, 0);
            (first, size) = (id, 1);
        }
        size += 1;
    }
    largest.add(size, first, 0);
    Ok(largest)
}
