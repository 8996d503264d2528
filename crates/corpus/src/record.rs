//! Fields of records: paths to them, filters on them, and the plain way to read one from JSON.

use serde_json::Value;
use tokenloom_base::error::suggestion;
use tokenloom_base::{Result, error};

use super::lenient::{with_finite_numbers, with_whole_characters};
use super::options::Rules;

/// serde_json's limit, and so ours.
const MAX_NESTING: usize = 127;
const CHOOSE_A_FIELD: &str = "; choose one with --field";
/// Follows the reason why a row of a columnar format has no text.
pub(super) const BINARY_NOTE: &str = "; this row has bytes that are not UTF-8, which count as an array";
/// A record with one of these, and no text, is most likely a conversation.
const CHAT_KEYS: [&str; 6] = ["messages", "conversations", "conversation", "chosen", "instruction", "prompt"];

/// A field's name. Dots go down a level, unless the record has a key that is spelt with them.
pub(super) struct FieldPath(String);

impl FieldPath {
    pub fn new(path: &str) -> Self {
        Self(path.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn first(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// Which of a table's columns it is, or lies in.
    pub fn column<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
        position(names.clone(), self.as_str()).or_else(|| position(names, self.first()))
    }

    pub fn find<'a>(&self, record: &'a Value) -> Result<&'a Value, String> {
        let (mut value, mut rest) = (record, self.as_str());
        loop {
            if let Some(found) = child(value, rest) {
                return Ok(found);
            }
            let (step, deeper) = rest.split_once('.').unwrap_or((rest, ""));
            let parent = self.0[..self.0.len() - rest.len()].trim_end_matches('.');
            value = child(value, step).ok_or_else(|| match value {
                Value::Object(fields) if parent.is_empty() => {
                    missing("field", step, fields.keys().map(String::as_str))
                }
                Value::Object(fields) => {
                    format!("in `{parent}`, {}", missing("field", step, fields.keys().map(String::as_str)))
                }
                other if parent.is_empty() => {
                    format!("expected an object with a field `{step}`, and found {}", kind(other))
                }
                other => format!("`{parent}` is {}, which has no field `{step}`", kind(other)),
            })?;
            rest = deeper;
        }
    }
}

fn child<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match value {
        Value::Object(fields) => fields.values().nth(position(fields.keys().map(String::as_str), name)?),
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => None,
    }
}

/// Which of `names` is `wanted`: spelt exactly, or else the only one in another letter case.
#[doc(hidden)]
pub fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = wanted.to_lowercase();
        let mut alike = names.enumerate().filter(|(_, name)| name.trim().to_lowercase() == wanted);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}

pub(super) fn missing<'a>(noun: &str, wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    let shown: Vec<_> =
        names.clone().take(30).map(|name| format!("`{:.40}`", name.escape_debug().to_string())).collect();
    let present = if shown.is_empty() { "none".into() } else { shown.join(", ") };
    match suggestion(wanted, names) {
        near if near.is_empty() => {
            format!("there is no {noun} `{wanted}`; the {noun}s are {present}{CHOOSE_A_FIELD}")
        }
        near => format!("there is no {noun} `{wanted}`; the {noun}s are {present}{near}"),
    }
}

/// The `reason` why there is no text among the fields called `names`, with `--chat` if they are a conversation's.
pub(super) fn with_chat_advice<'a>(reason: String, mut names: impl Iterator<Item = &'a str>) -> String {
    match names.any(|name| CHAT_KEYS.iter().any(|key| key.eq_ignore_ascii_case(name.trim()))) {
        true => advise_chat(reason),
        false => reason,
    }
}

fn advise_chat(reason: String) -> String {
    let reason = match reason.rsplit_once("; did you mean ") {
        Some((fault, guess)) if guess.ends_with('?') => format!("{fault} (did you mean {guess})"),
        _ => reason,
    };
    reason + "; conversations are read with --chat"
}

/// Whether `value` is a message, or a list that starts with one.
fn holds_messages(value: &Value) -> bool {
    let first = value.get(0).unwrap_or(value);
    let has = |keys: [&str; 2]| keys.iter().all(|key| child(first, key).is_some());
    has(["role", "content"]) || has(["from", "value"])
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

/// Whether a record meets every filter.
pub(super) fn passes(record: &Value, rules: &Rules) -> Result<bool, String> {
    for filter in &rules.filters {
        let spelling = match filter.field.find(record).map_err(|reason| filter.explain(&reason))? {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        if !filter.accepts(spelling.as_deref())? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A record's text, or nothing if a filter turns it away. Null is an empty document.
pub(super) fn text_of<'a>(record: &'a Value, rules: &Rules) -> Result<Option<&'a str>, String> {
    if !passes(record, rules)? {
        return Ok(None);
    }
    let path = rules.field.as_str();
    match rules.field.find(record) {
        Ok(Value::String(text)) => Ok(Some(text)),
        Ok(Value::Null) => Ok(Some("")),
        Ok(other) => {
            let reason = format!("the field `{path}` should be a string, and is {}", kind(other));
            Err(if holds_messages(other) {
                advise_chat(reason)
            } else {
                with_chat_advice(reason, path.rsplit('.').take(1))
            })
        }
        Err(reason) if holds_messages(record) => Err(advise_chat(reason)),
        Err(reason) => Err(with_chat_advice(
            reason,
            record.as_object().into_iter().flat_map(|fields| fields.keys()).map(String::as_str),
        )),
    }
}

/// Names what pasting and editing by hand leave in a file of records, if `line` starts with it.
pub(super) fn stray_line(line: &[u8]) -> Option<&'static str> {
    match line.trim_ascii_start() {
        [b'`', b'`', b'`', ..] => Some("this is a Markdown code fence and no record; remove it"),
        [b'#', ..] | [b'/', b'/' | b'*', ..] => {
            Some("this is a comment, which the format does not allow; remove it")
        }
        _ => None,
    }
}

/// Parses one record. The error is how many lines into it the fault lies, and what it is.
pub(super) fn parse_json(text: &str) -> Result<Value, (u64, String)> {
    serde_json::from_str(text).or_else(|fault| {
        let whole = with_whole_characters(text);
        if whole != text {
            return parse_json(&whole);
        }
        if let Ok(value) = serde_json::from_str(&with_finite_numbers(text)) {
            return Ok(value);
        }
        let message = fault.to_string();
        let reason = match message.split(" at line ").next().unwrap_or_default() {
            "recursion limit exceeded" => {
                format!("a record is nested deeper than the limit of {MAX_NESTING} levels")
            }
            _ if fault.is_eof() => "bad JSON: the record stops before it is closed".to_owned(),
            _ if let Some(reason) = stray_line(text.as_bytes()) => reason.to_owned(),
            reason => format!("bad JSON at column {}: {reason}", fault.column()),
        };
        Err((fault.line().saturating_sub(1) as u64, reason))
    })
}

/// Appends `value` as JSON.
#[inline]
#[doc(hidden)]
pub fn push(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain data is written to memory");
}

/// A condition on a field, such as `lang=en`.
pub(super) struct Filter {
    pub field: FieldPath,
    source: String,
    /// Whether a field that is less than, equal to, or greater than the value passes.
    passes: [bool; 3],
    value: String,
    number: Option<f64>,
}

impl Filter {
    pub fn parse(source: &str) -> Result<Self> {
        const OPERATORS: [(&str, [bool; 3]); 7] = [
            ("==", [false, true, false]),
            ("!=", [true, false, true]),
            ("<=", [true, true, false]),
            (">=", [false, true, true]),
            ("=", [false, true, false]),
            ("<", [true, false, false]),
            (">", [false, false, true]),
        ];
        let malformed = || {
            error!(Settings, "the filter `{source}` should be a field, one of = != < <= > >=, and a value")
        };
        let (field, rest) =
            source.split_at(source.find(['=', '!', '<', '>']).filter(|&at| at > 0).ok_or_else(malformed)?);
        let (value, passes) = OPERATORS
            .iter()
            .find_map(|(sign, passes)| Some((rest.strip_prefix(sign)?, *passes)))
            .ok_or_else(malformed)?;
        let value = value.trim();
        Ok(Self {
            field: FieldPath::new(field.trim()),
            source: source.into(),
            passes,
            value: value.into(),
            number: value.parse().ok().filter(|number: &f64| number.is_finite()),
        })
    }

    /// The `reason` why a field is missing, said of this filter's.
    pub fn explain(&self, reason: &str) -> String {
        format!("in the filter `{}`: {}", self.source, reason.trim_end_matches(CHOOSE_A_FIELD))
    }

    /// Numbers compare as numbers, `true` and `false` in any letter case, and the rest as text.
    pub fn accepts(&self, found: Option<&str>) -> Result<bool, String> {
        let is_equality = self.passes[0] == self.passes[2];
        let ordering = match (found, self.number) {
            (Some(found), Some(wanted)) => match (found.parse::<i128>(), self.value.parse::<i128>()) {
                // Long ids lose digits as floats.
                (Ok(found), Ok(wanted)) => Some(found.cmp(&wanted)),
                _ => match found.parse::<f64>() {
                    Ok(found) => found.partial_cmp(&wanted),
                    Err(_) if is_equality || found.is_empty() => None,
                    // Such as `0,7`, which would otherwise fail both `>0.5` and `<=0.5`.
                    Err(_) => {
                        let reason = format!("expected a number such as 1234.5, and found `{found:.40}`");
                        return Err(self.explain(&reason));
                    }
                },
            },
            (Some(found), None) if ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(found)) => {
                Some(found.to_ascii_lowercase().cmp(&self.value.to_ascii_lowercase()))
            }
            (Some(found), None) => Some(found.cmp(&self.value)),
            (None, _) => (self.value == "null").then_some(std::cmp::Ordering::Equal),
        };
        // What cannot be compared is unequal, and neither less nor greater.
        Ok(ordering
            .map_or(is_equality && self.passes[0], |ordering| self.passes[(ordering as i8 + 1) as usize]))
    }
}
