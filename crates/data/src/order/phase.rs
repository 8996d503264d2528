//! Settings that change at a given point of a run.

use serde::{Deserialize, Deserializer, Serialize, de};

/// What changes once a run has taken so many slots: a `[[phases]]` table. What it leaves out stays as it was.
///
/// ```
/// # use tokenloom_data::{Layout, Loader, Phase, Store};
/// let warm_up = [Phase::from_tokens(0).length(2), Phase::from_tokens(4).length(4)];
/// let builder = Loader::builder(Layout::blocks(4)).batch_size(1).phases(warm_up);
/// let loader = builder.build(Store::from_documents([[1; 9]]))?;
/// assert_eq!(loader.epoch(0).map(|batch| batch.unwrap().info.width).collect::<Vec<_>>(), [2, 2, 4]);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct Phase {
    /// The slots, over all ranks and epochs, that come before it.
    #[serde(deserialize_with = "whole_number")]
    pub from_tokens: u64,
    /// A mixture's weights, in the sources' order. They change at that exact row.
    pub weights: Option<Vec<f64>>,
    /// The slots in a row, which divide `max_length`. They change at the next step.
    pub length: Option<u64>,
    /// The rows in a batch, on each rank. They change at the next step.
    pub batch_size: Option<u64>,
}

impl Phase {
    /// A phase that starts after this many slots, and as yet changes nothing.
    pub fn from_tokens(from_tokens: u64) -> Self {
        Self { from_tokens, ..Self::default() }
    }

    /// Sets the weights, of which some may be 0.
    pub fn weights(self, weights: impl Into<Vec<f64>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Serves each row as several of this length.
    pub fn length(self, length: u64) -> Self {
        Self { length: Some(length), ..self }
    }

    /// Sets the batch size.
    pub fn batch_size(self, batch_size: u64) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }
}

/// TOML and Python both make a float of `2e9`.
fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    let whole = number.as_f64().filter(|float| float.fract() == 0.0 && (0.0..1e19).contains(float));
    let whole = number.as_u64().or(whole.map(|float| float as u64));
    whole.ok_or_else(|| {
        de::Error::custom(format_args!("`from_tokens` is {number}, and must be a whole number"))
    })
}
