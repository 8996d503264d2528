//! Steps, as a user lists them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use tokenloom_base::{Error, Result, error};

/// Steps such as `1200-1250,4000`. They count from 0, and a range includes both ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepRanges(Vec<RangeInclusive<u64>>);

impl StepRanges {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last step of the range that holds `step`.
    pub(crate) fn end_of(&self, step: u64) -> Option<u64> {
        let range = self.0.get(self.0.partition_point(|range| *range.end() < step))?;
        range.contains(&step).then_some(*range.end())
    }

    /// The step that follows `count` steps which are not among these, counted from step `from`.
    pub(crate) fn after_others(&self, from: u64, count: u64) -> u64 {
        self.0.iter().filter(|range| *range.end() >= from).fold(from.saturating_add(count), |end, range| {
            let first = from.max(*range.start());
            if first < end { end.saturating_add(range.end() - first).saturating_add(1) } else { end }
        })
    }
}

impl FromIterator<RangeInclusive<u64>> for StepRanges {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|later, kept| {
            let touches = *later.start() <= kept.end().saturating_add(1);
            if touches {
                *kept = *kept.start()..=*kept.end().max(later.end());
            }
            touches
        });
        Self(ranges)
    }
}

impl IntoIterator for StepRanges {
    type Item = RangeInclusive<u64>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromStr for StepRanges {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let ends = first.trim().parse::<u64>().ok().zip(last.trim().parse().ok());
            ends.filter(|(first, last)| first <= last).map(|(first, last)| first..=last).ok_or_else(|| {
                error!(Settings, "expected steps such as 1200-1250,4000, and found `{:.40}`", item.trim())
            })
        };
        text.split(',').filter(|item| !item.trim().is_empty()).map(range).collect()
    }
}

impl fmt::Display for StepRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(|range| format!("{}-{}", range.start(), range.end())).collect();
        f.write_str(&items.join(","))
    }
}

impl Serialize for StepRanges {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// From such a text, a number, or a list of either.
impl<'de> Deserialize<'de> for StepRanges {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
        items.iter().map(text).collect::<Vec<_>>().join(",").parse().map_err(de::Error::custom)
    }
}
