//! Sizes as people write them.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::{Error, Result, error};

/// A number of bytes, written `1000`, `64K`, `256M`, `1.5G` or `2T`. `M` and `MiB` are 2^20, and `MB` is 10^6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match unit.trim().to_ascii_lowercase().as_bytes() {
            [] | [b'b'] => Some(1.0),
            [prefix, rest @ ..] => b"kmgt".iter().zip(1..).find(|(known, _)| *known == prefix).and_then(
                |(_, power)| match rest {
                    [] | [b'i', b'b'] => Some(1024_f64.powi(power)),
                    [b'b'] => Some(1000_f64.powi(power)),
                    _ => None,
                },
            ),
        };
        match (number.trim().parse::<f64>(), scale) {
            (Ok(number), Some(scale)) if number * scale >= 1.0 => Ok(Self((number * scale) as u64)),
            _ => Err(error!(Settings, "`{text}` is no size; write one as 1000, 64K, 256M or 2G")),
        }
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}
