//! What a run has been through: the sources that it has had, and each start with other settings.
//!
//! From that alone follow the steps before any place, and the rows that each source has given there.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::order::{Chunking, ENDLESS, Mixing, Place, Progress, Schedule, Timeline};

/// The data, and the settings that shape rows. A setting at its default is left out.
pub(super) type Fingerprint = Map<String, Value>;

/// The keys of a fingerprint that have a value for each source.
pub(super) const PER_SOURCE: [&str; 5] = ["split", "eos", "loss", "data", "shards"];
/// The keys whose defaults are not the same for conversations as for text.
pub(super) const PER_KIND: [&str; 2] = ["packing", "overlong"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    /// The present job's.
    #[serde(skip)]
    pub fingerprint: Fingerprint,
    /// The tokenizer's hash, if that is known.
    pub tokenizer: Option<String>,
    pub sources: Vec<KnownSource>,
    /// None in a stream's state, or in one of 0.1.0.
    pub starts: Vec<Start>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KnownSource {
    /// The one that the user gave it.
    pub name: Option<String>,
    /// What keys its order in a mixture. None for one that began alone, and keeps the order of its epochs.
    pub order: Option<u64>,
    pub identity: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Start {
    pub at: Progress,
    pub schedule: Schedule,
    /// None for a lone source.
    pub mixing: Option<Mixing>,
}

/// What must not change of each source in `fingerprint`.
pub(super) fn identities(fingerprint: &Fingerprint) -> Vec<Fingerprint> {
    let count = fingerprint.get("data").and_then(Value::as_array).map_or(0, Vec::len);
    let identity = |index: usize| {
        let own = PER_SOURCE.map(|key| (key, fingerprint.get(key).and_then(|values| values.get(index))));
        let is_text = fingerprint.get("loss").is_none_or(|losses| losses[index].is_null());
        let layout = fingerprint.get("text_layout").and_then(Value::as_object).filter(|_| is_text);
        let entries =
            PER_KIND.map(|key| (key, layout.unwrap_or(fingerprint).get(key))).into_iter().chain(own);
        entries
            .filter_map(|(key, value)| Some((key.into(), value.filter(|value| !value.is_null())?.clone())))
            .collect()
    };
    (0..count).map(identity).collect()
}

impl History {
    /// That of a run which starts now. `names` may be fewer than the sources.
    pub fn new(
        fingerprint: Fingerprint,
        names: &[Option<String>],
        schedule: Schedule,
        mixing: Option<Mixing>,
    ) -> Self {
        let known = |(index, identity): (usize, _)| KnownSource {
            name: names.get(index).cloned().flatten(),
            order: mixing.as_ref().map(|_| index as u64),
            identity,
        };
        let sources = identities(&fingerprint).into_iter().enumerate().map(known).collect();
        let starts = vec![Start { at: Progress::default(), schedule, mixing }];
        Self { fingerprint, tokenizer: None, sources, starts }
    }

    /// It has one, unless it is a stream's or was saved by 0.1.0.
    pub fn last(&self) -> &Start {
        &self.starts[self.starts.len() - 1]
    }

    /// Whether one that was read from a file is such as a run leaves.
    pub fn is_sound(&self) -> bool {
        let is_start = |Start { at, schedule, mixing }: &Start| {
            schedule.is_sound()
                && schedule.epoch_rows.is_some() == mixing.is_none()
                && at.place.position < ENDLESS
                && at.place.offset < schedule.row_slots
        };
        self.starts.iter().all(is_start)
            && self.starts.is_sorted_by_key(|start| start.mixing.is_some())
            && self.starts.is_sorted_by_key(|start| start.at.steps)
            && self.timeline().is_some()
    }

    /// Whether it holds a change or a phase, which 0.1.0 could not follow.
    pub fn is_steered(&self) -> bool {
        let has_phases = |Start { schedule, mixing, .. }: &Start| {
            schedule.shapes.len() > 1 || mixing.as_ref().is_some_and(|mixing| mixing.quotas.len() > 1)
        };
        let Some(Start { mixing: first, .. }) = self.starts.first() else { return false };
        let as_listed = |(index, source): (usize, &KnownSource)| {
            let number = first.as_ref().map_or(Some(&0), |mixing| mixing.sources.get(index));
            number == Some(&index) && source.order == first.as_ref().map(|_| index as u64)
        };
        self.starts.iter().any(|start| has_phases(start) || start.mixing != *first)
            || !self.sources.iter().enumerate().all(as_listed)
    }

    /// The positions of a lone source's epochs lie end to end in it.
    pub fn timeline(&self) -> Option<Timeline> {
        let alone = Mixing { sources: vec![0], quotas: vec![(0, vec![1])] };
        let mut changes: Vec<_> = (self.starts.iter())
            .map(|Start { at: Progress { place, .. }, mixing, .. }| match mixing {
                // A row that is begun stays its source's.
                Some(mixing) => (place.position + u64::from(place.offset > 0), mixing),
                None => (0, &alone),
            })
            .collect();
        changes.dedup_by_key(|(_, mixing)| *mixing);
        let lanes = self.fingerprint.get("lanes").map_or(Some(1), Value::as_u64)?;
        (1..=Chunking::MAX_LANES)
            .contains(&lanes)
            .then(|| Timeline::new(self.sources.len(), lanes, changes))?
    }

    /// The first place between two steps that is not before `place`.
    pub fn progress_at(&self, place: Place) -> Option<Progress> {
        let is_mixed = self.starts.last()?.mixing.is_some();
        let mut starts = self.starts.iter().filter(|start| start.mixing.is_some() == is_mixed);
        let start = starts.clone().rfind(|start| start.at.place <= place).or_else(|| starts.next())?;
        Some(start.schedule.seek(start.at, |at| at.place >= place))
    }
}
