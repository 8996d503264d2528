//! Dates and times of Parquet and Arrow, as a record spells them. One that no calendar has, such as a database's
//! `infinity`, stays the number that was stored.

use arrow_array::temporal_conversions::timestamp_s_to_datetime;
use serde_json::Value;

pub(super) const SECONDS_A_DAY: i64 = 24 * 60 * 60;

/// Of days since 1970.
pub(super) fn date(days: i64) -> Value {
    let moment = timestamp_s_to_datetime(days.saturating_mul(SECONDS_A_DAY));
    moment.map_or(days.into(), |moment| moment.format("%Y-%m-%d").to_string().into())
}

/// Of the time since 1970, counted to so many `digits` of a second.
pub(super) fn timestamp(count: i64, digits: u32) -> Value {
    let (seconds, fraction) = parted(count, digits);
    timestamp_s_to_datetime(seconds).map_or(count.into(), |moment| {
        format!("{}.{fraction} +00:00", moment.format("%Y-%m-%d %H:%M:%S")).into()
    })
}

/// Of the time since midnight, counted in the same way.
pub(super) fn time(count: i64, digits: u32) -> Value {
    match parted(count, digits) {
        (..0, _) => count.into(),
        (seconds, fraction) => {
            format!("{:02}:{:02}:{:02}.{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60).into()
        }
    }
}

fn parted(count: i64, digits: u32) -> (i64, String) {
    let (unit, width) = (10_i64.pow(digits), digits.max(3) as usize);
    (count.div_euclid(unit), format!("{:0width$}", count.rem_euclid(unit)))
}
