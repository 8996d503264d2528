//! Arrow's values of a fixed width as JSON, spelt as Parquet's are.

use arrow_array::types::{ArrowPrimitiveType, Float16Type};
use arrow_buffer::i256;
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use serde_json::json;

use super::column::unsigned;
use crate::calendar::{self, SECONDS_A_DAY};
use crate::record::push;

type Half = <Float16Type as ArrowPrimitiveType>::Native;

#[inline]
fn signed(bytes: &[u8]) -> i64 {
    let unused_bits = 64 - 8 * bytes.len();
    (unsigned(bytes) as i64) << unused_bits >> unused_bits
}

/// Appends the value of this type that `bytes` hold.
#[inline]
pub fn push_fixed(out: &mut Vec<u8>, data_type: &DataType, bytes: &[u8]) {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    let part = |start: usize, end: usize| signed(&bytes[start..end]);
    let value = match data_type {
        DataType::UInt8 | DataType::UInt16 | DataType::UInt32 | DataType::UInt64 => {
            return push(out, &unsigned(bytes));
        }
        DataType::Float16 => return push(out, &Half::from_bits(unsigned(bytes) as u16).to_f32()),
        DataType::Float32 => return push(out, &f32::from_bits(unsigned(bytes) as u32)),
        DataType::Float64 => return push(out, &f64::from_bits(unsigned(bytes) as u64)),
        DataType::Date32 => calendar::date(signed(bytes)),
        DataType::Date64 => calendar::date(signed(bytes).div_euclid(1000 * SECONDS_A_DAY)),
        DataType::Timestamp(unit, _) => calendar::timestamp(signed(bytes), digits(unit)),
        DataType::Time32(unit) | DataType::Time64(unit) => calendar::time(signed(bytes), digits(unit)),
        DataType::Interval(IntervalUnit::YearMonth) => json!({"months": part(0, 4)}),
        DataType::Interval(IntervalUnit::DayTime) => json!({"days": part(0, 4), "milliseconds": part(4, 8)}),
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            json!({"months": part(0, 4), "days": part(4, 8), "nanoseconds": part(8, 16)})
        }
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => decimal(bytes, *scale).into(),
        _ => return push(out, &signed(bytes)),
    };
    push(out, &value);
}

/// A string, since a JSON number would be rounded.
fn decimal(bytes: &[u8], scale: i8) -> String {
    let is_negative = bytes.last().is_some_and(|&last| last >= 0x80);
    let mut widened = [if is_negative { 0xFF } else { 0 }; 32];
    widened[..bytes.len()].copy_from_slice(bytes);
    let (number, places) = (i256::from_le_bytes(widened).to_string(), usize::from(scale.unsigned_abs()));
    if scale <= 0 {
        return number + &"0".repeat(places);
    }
    let (sign, digits) = number.split_at(usize::from(is_negative));
    let digits = format!("{digits:0>0$}", places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{whole}.{fraction}")
}
