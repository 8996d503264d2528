//! The counts of a batch, a task or a job. Adding them in input order gives the same for any split of the work.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use tokenloom_base::Result;

use super::{Cluster, Sample};
use crate::chat::Conversation;
use crate::dedup::{Id, Largest};
use crate::stage::{Name, Notes};
use crate::stages::Pii;
use crate::text::excerpt;
use crate::{CurateConfig, Document, PiiConfig, Rejection, Stage};

pub const SAMPLES_A_RULE: usize = 3;
const EXCERPT_CHARS: usize = 300;

/// JSON has only strings for keys, so these are stored as pairs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<(K, V)>", into = "Vec<(K, V)>")]
pub struct Counts<K: Ord + Clone, V: Clone = u64>(pub BTreeMap<K, V>);

impl<K: Ord + Clone, V: Clone + Default + AddAssign> Counts<K, V> {
    fn add(&mut self, key: K, count: V) {
        *self.0.entry(key).or_default() += count;
    }

    fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|(key, count)| self.add(key, count));
    }
}

impl<K: Ord + Clone, V: Clone> Default for Counts<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone, V: Clone> From<Vec<(K, V)>> for Counts<K, V> {
    fn from(pairs: Vec<(K, V)>) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl<K: Ord + Clone, V: Clone> From<Counts<K, V>> for Vec<(K, V)> {
    fn from(counts: Counts<K, V>) -> Self {
        counts.0.into_iter().collect()
    }
}

/// Some documents, and the size of their text.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "StoredTally")]
pub struct Tally {
    pub documents: u64,
    /// Before any stage.
    pub read_bytes: u64,
    /// As they were kept or dropped.
    pub end_bytes: u64,
    /// Whether the sizes leave some out. The first release counted only documents, and its work can be resumed.
    pub is_partial: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredTally {
    Documents(u64),
    Whole { documents: u64, read_bytes: u64, end_bytes: u64, is_partial: bool },
}

impl From<StoredTally> for Tally {
    fn from(stored: StoredTally) -> Self {
        match stored {
            StoredTally::Documents(documents) => Self { documents, is_partial: true, ..Self::default() },
            StoredTally::Whole { documents, read_bytes, end_bytes, is_partial } => {
                Self { documents, read_bytes, end_bytes, is_partial }
            }
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.documents += other.documents;
        self.read_bytes += other.read_bytes;
        self.end_bytes += other.end_bytes;
        self.is_partial |= other.is_partial;
    }
}

/// What became of a document.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct End {
    pub group: String,
    pub language: Option<String>,
    /// The stage's name, and the rule's.
    pub dropped_by: Option<(Name, Name)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stats {
    pub ends: Counts<End, Tally>,
    pub notes: Counts<(Name, Name)>,
    /// The text that each stage let through.
    pub text_bytes: Counts<Name>,
    /// By the number of bits in a text's length.
    pub read_lengths: Counts<u32>,
    pub kept_lengths: Counts<u32>,
    pub samples: Vec<Sample>,
    /// Each with what orders it among others of its size.
    pub clusters: Vec<((Id, u64), Cluster)>,
    /// The sizes of a task's files.
    pub alive_bytes: u64,
    pub rejected_bytes: u64,
}

fn length_bits(text: &str) -> u32 {
    usize::BITS - text.chars().count().leading_zeros()
}

impl Stats {
    pub fn read(&mut self, text: &str) {
        self.read_lengths.add(length_bits(text), 1);
    }

    /// Takes a stage's notes on some documents, and the size of the text that it let through.
    pub fn stage(&mut self, stage: &Name, notes: Notes, passed_bytes: u64) {
        notes.0.into_iter().for_each(|(name, count)| self.notes.add((stage.clone(), name), count));
        self.text_bytes.add(stage.clone(), passed_bytes);
    }

    pub fn end(
        &mut self,
        group: String,
        read_bytes: Option<u64>,
        document: &Document,
        rejection: Option<&Rejection>,
    ) {
        let dropped_by =
            rejection.map(|rejection| (rejection.stage_name.clone().into(), rejection.reason.into()));
        let tally = Tally {
            documents: 1,
            read_bytes: read_bytes.unwrap_or(0),
            end_bytes: document.text.len() as u64,
            is_partial: read_bytes.is_none(),
        };
        self.ends.add(End { group, language: document.language.clone(), dropped_by }, tally);
        if rejection.is_none() {
            self.kept_lengths.add(length_bits(&document.text), 1);
        }
    }

    pub fn add(&mut self, later: Self) {
        self.ends.merge(later.ends);
        self.notes.merge(later.notes);
        self.text_bytes.merge(later.text_bytes);
        self.read_lengths.merge(later.read_lengths);
        self.kept_lengths.merge(later.kept_lengths);
        self.alive_bytes += later.alive_bytes;
        self.rejected_bytes += later.rejected_bytes;
        for sample in later.samples {
            let alike = self
                .samples
                .iter()
                .filter(|other| other.stage_name == sample.stage_name && other.reason == sample.reason);
            if alike.count() < SAMPLES_A_RULE {
                self.samples.push(sample);
            }
        }
        for (order, cluster) in later.clusters {
            let rank = |order, cluster: &Cluster| (cluster.stage, std::cmp::Reverse(cluster.size), order);
            let (stage, place) = (
                cluster.stage,
                self.clusters.partition_point(|other| rank(other.0, &other.1) < rank(order, &cluster)),
            );
            self.clusters.insert(place, (order, cluster));
            let mut count = 0;
            self.clusters.retain(|(_, other)| {
                count += usize::from(other.stage == stage);
                other.stage != stage || count <= Largest::KEPT
            });
        }
    }
}

/// The one way by which users' text gets into a report. In a job with the `pii` stage it replaces what that
/// stage would, since a document that was dropped earlier may hold the same secret as one that was kept.
pub struct Scrubber(Option<Pii>);

impl Scrubber {
    pub fn new(config: &CurateConfig) -> Result<Self> {
        config.stages.contains(&Stage::Pii).then(|| Pii::new(&PiiConfig::default())).transpose().map(Self)
    }

    /// A document's text, to be shown. Some secrets of a conversation are known only in their places, as under a key.
    pub fn text_of<'a>(&self, document: &'a Document) -> Cow<'a, str> {
        let (Some(pii), Some(conversation)) = (&self.0, document.conversation()) else {
            return document.text().into();
        };
        let edited =
            conversation.edited(&document.record, &mut |text| pii.replace(text, &mut Notes::default()));
        let read = |record: Option<String>| {
            Conversation::read(record.as_ref().unwrap_or(&document.record), conversation.field.as_deref())
        };
        edited.and_then(read).map(|scrubbed| scrubbed.dialogue()).unwrap_or_default().into()
    }

    /// The text is cut only afterwards, since half a secret would not be known for one.
    pub fn show(&self, text: &str) -> String {
        let replaced = self.0.as_ref().and_then(|pii| pii.replace(text, &mut Notes::default()));
        excerpt(replaced.as_deref().unwrap_or(text), EXCERPT_CHARS)
    }

    pub fn sample(&self, rejection: &Rejection, source: &str, text: &str) -> Sample {
        Sample {
            stage: rejection.stage,
            stage_name: rejection.stage_name.clone(),
            reason: rejection.reason.into(),
            detail: self.show(&rejection.detail),
            duplicate_of: rejection.duplicate_of.as_deref().map(|name| self.show(name)),
            source: self.show(source),
            // A record that could not be parsed may spell a secret with escapes.
            text: if self.0.is_some() && rejection.reason == "bad-record" {
                String::new()
            } else {
                self.show(text)
            },
        }
    }

    /// `text` is all of `whole`, or one paragraph of it.
    pub fn cluster(&self, stage: Stage, size: u64, first: &str, text: &str, whole: &str) -> Cluster {
        // A line from the middle of a private key is a secret only in its place.
        let in_place = self
            .0
            .as_ref()
            .filter(|_| text.len() < whole.len())
            .and_then(|pii| pii.replace(whole, &mut Notes::default()));
        let shown = self.show(text);
        let is_hidden = in_place.is_some_and(|whole| !whole.contains(shown.trim_end_matches('…')));
        Cluster {
            stage,
            size,
            first: self.show(first),
            text: if is_hidden { "<PRIVATE_KEY>".into() } else { shown },
        }
    }
}
