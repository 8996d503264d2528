//! A row as the JSON record that it stands for.

use parquet::basic::ConvertedType;
use parquet::data_type::Decimal;
use parquet::record::{Field, Row};
use parquet::schema::types::{Type, TypePtr};
use serde_json::{Value, json};

use crate::calendar;
use crate::options::Rules;
use crate::record;

/// The library has no value for an INTERVAL, so one comes as a decimal that no writer makes: twelve bytes for one digit.
const INTERVAL_BYTES: usize = 12;

/// The same type as the library can read it. No column is marked as text, so that only JSON comes as a string. At text that is not UTF-8, which
/// Spark can write, the library gives up the rest of the file. As bytes, it is one bad row.
pub fn readable(field: &TypePtr) -> parquet::errors::Result<TypePtr> {
    let info = field.get_basic_info().clone();
    Ok(TypePtr::new(match &**field {
        Type::GroupType { fields, .. } => Type::GroupType {
            basic_info: info,
            fields: fields.iter().map(readable).collect::<Result<_, _>>()?,
        },
        _ if matches!(info.converted_type(), ConvertedType::UTF8 | ConvertedType::ENUM) => {
            Type::primitive_type_builder(field.name(), field.get_physical_type())
                .with_repetition(info.repetition())
                .build()?
        }
        _ if info.converted_type() == ConvertedType::INTERVAL => {
            Type::primitive_type_builder(field.name(), field.get_physical_type())
                .with_repetition(info.repetition())
                .with_converted_type(ConvertedType::DECIMAL)
                .with_length(INTERVAL_BYTES as i32)
                .with_precision(1)
                .with_scale(1)
                .build()?
        }
        other => other.clone(),
    }))
}

/// The record, and whether it has bytes that are not UTF-8.
pub fn from_row(row: &Row, rules: &Rules) -> (Value, bool) {
    let mut conversion = Conversion { rules, column: "", parses_json: true, has_binary: false };
    let columns = || row.get_column_iter();
    let mut record: Value = columns().map(|(name, field)| (name, conversion.column(name, field))).collect();
    // Where text is wanted of a JSON column that holds something else, the JSON itself is the text.
    if rules.wants_text()
        && !rules.field.find(&record).is_ok_and(|found| found.is_string() || found.is_null())
        && let Some(index) =
            rules.field.column(Vec::from_iter(columns().map(|(name, _)| name.as_str())).into_iter())
        && let Some((name, field)) = columns().nth(index)
    {
        conversion.parses_json = false;
        let parsed = std::mem::replace(&mut record[name], conversion.column(name, field));
        if !rules.field.find(&record).is_ok_and(Value::is_string) {
            record[name] = parsed;
        }
    }
    (record, conversion.has_binary)
}

/// The library's own conversion would turn text that is stored as bytes into Base64.
struct Conversion<'a> {
    rules: &'a Rules,
    column: &'a str,
    parses_json: bool,
    has_binary: bool,
}

impl<'a> Conversion<'a> {
    fn column(&mut self, name: &'a str, field: &Field) -> Value {
        self.column = name;
        self.value(field)
    }

    fn value(&mut self, field: &Field) -> Value {
        match field {
            Field::Str(json) => {
                let parsed = self.parses_json.then(|| record::parse_json(json).ok()).flatten();
                parsed.unwrap_or_else(|| json.as_str().into())
            }
            Field::Bytes(bytes) => bytes.as_utf8().map(Value::from).unwrap_or_else(|_| {
                self.has_binary = true;
                // Only a whole record has a use for them.
                if self.rules.whole.is_some() { bytes.data().into() } else { Value::Array(Vec::new()) }
            }),
            // Widened, 0.9 would be 0.8999999762 and fail the filter `score>=0.9`.
            Field::Float(number) => number.to_string().parse::<f64>().map_or(Value::Null, Value::from),
            Field::Group(row) => {
                let mut fields = serde_json::Map::new();
                for (name, field) in row.get_column_iter() {
                    if !matches!(field, Field::Null) || !self.rules.is_padding(self.column, name) {
                        fields.insert(name.clone(), self.value(field));
                    }
                }
                fields.into()
            }
            Field::ListInternal(list) => list.elements().iter().map(|item| self.value(item)).collect(),
            Field::MapInternal(map) => {
                let entry = |(key, value): &(Field, Field)| match self.value(key) {
                    Value::String(name) => (name, self.value(value)),
                    other => (other.to_string(), self.value(value)),
                };
                map.entries().iter().map(entry).collect()
            }
            Field::Date(days) => calendar::date((*days).into()),
            Field::TimestampMillis(count) => calendar::timestamp(*count, 3),
            Field::TimestampMicros(count) => calendar::timestamp(*count, 6),
            Field::Decimal(decimal) if let Some(interval) = interval(decimal) => interval,
            other => other.to_json_value(),
        }
    }
}

fn interval(decimal: &Decimal) -> Option<Value> {
    let ([months, days, milliseconds], []) = decimal.data().as_chunks() else { return None };
    let [months, days, milliseconds] = [months, days, milliseconds].map(|part| i32::from_le_bytes(*part));
    (decimal.precision() == 1).then(|| json!({"months": months, "days": days, "milliseconds": milliseconds}))
}
