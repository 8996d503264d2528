//! A text, and the rest of the record that it came in.

use serde_json::{Value, json};
use tokenloom_base::{Result, error};
use tokenloom_corpus::{mended_json, parse_record};

use crate::json;

/// Stands where the text goes. It keeps the record valid JSON, and small.
const HOLE: &str = "null";

/// One text with its record's other fields, which curation carries along as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub(crate) text: String,
    /// A JSON object on one line, with a hole at `slot`.
    pub(crate) record: String,
    pub(crate) slot: usize,
    /// Set by the first stage that identifies it.
    pub(crate) language: Option<String>,
}

impl Document {
    /// A record with only a `text` field.
    pub fn new(text: impl Into<String>) -> Self {
        Self::named("text", text.into())
    }

    /// A JSON record whose text is the string at `field`. Dots go down a level.
    pub fn from_json(record: &str, field: &str) -> Result<Self> {
        parse_record(record).map_err(|reason| error!(Input, "{reason}"))?;
        let document = Self::around(record, field, String::new());
        let strict = mended_json(record);
        let text = json::find(&strict, field).and_then(|place| serde_json::from_str(&strict[place]).ok());
        let text = text.ok_or_else(|| error!(Input, "the record has no string in the field `{field}`"))?;
        Ok(Self { text, ..document })
    }

    /// The text, as the stages so far have left it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The language's code, once the `language` or `quality` stage has identified it.
    pub fn language(&self) -> Option<&str> {
        self.language.as_deref()
    }

    /// Another field of the record, unless it is missing or null. Dots go down a level.
    pub fn field(&self, path: &str) -> Option<Value> {
        parse_record(&self.record[json::find(&self.record, path)?]).ok().filter(|value| !value.is_null())
    }

    /// The whole record, as one line of JSON.
    pub fn to_json(&self) -> String {
        let mut line = Vec::new();
        self.write(&mut line);
        String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
    }

    pub(crate) fn named(field: &str, text: String) -> Self {
        let record = json!({ field: null }).to_string();
        Self { text, slot: record.len() - HOLE.len() - 1, record, language: None }
    }

    /// A record that reading has checked, and the `text` that it found at `field`.
    pub(crate) fn around(record: &str, field: &str, text: String) -> Self {
        let cut = |record: &str| {
            let place = json::find(record, field)?;
            let (mut before, mut after) = (one_line(&record[..place.start]), one_line(&record[place.end..]));
            if !before.starts_with('{') {
                (before, after) = (format!("{{\"record\":{before}"), after + "}");
            }
            Some((before.len(), before + HOLE + &after))
        };
        match cut(record).or_else(|| cut(&mended_json(record))) {
            Some((slot, record)) => Self { text, record, slot, language: None },
            None => Self::named(field, text),
        }
    }

    /// Gives a top-level field this value, in the old one's place or else at the end.
    pub(crate) fn set(&mut self, name: &str, value: &Value) {
        let members = json::members(&self.record, 0).unwrap_or_default();
        match members.into_iter().rfind(|member| member.0 == name).map(|member| member.1) {
            Some(old) if !(old.start..old.end).contains(&self.slot) => {
                let value = value.to_string();
                if old.start < self.slot {
                    self.slot = self.slot + value.len() - old.len();
                }
                self.record.replace_range(old, &value);
            }
            Some(_) => self.set(&format!("{name}_"), value),
            None => self.record.insert_str(self.record.len() - 1, &format!(",{}:{value}", json!(name))),
        }
    }

    /// The address of the page, from the fields that corpora commonly keep it in.
    pub(crate) fn url(&self) -> Option<String> {
        let found = ["url", "metadata.url", "meta.url"].iter().find_map(|path| self.field(path))?;
        found.as_str().map(Into::into)
    }

    /// Appends the record as a line of JSON.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.record.as_bytes()[..self.slot]);
        json::push(out, &self.text);
        out.extend_from_slice(&self.record.as_bytes()[self.slot + HOLE.len()..]);
        out.push(b'\n');
    }
}

/// JSON has no line break inside a string, so any is layout.
fn one_line(json: &str) -> String {
    json.split(['\n', '\r']).map(str::trim_ascii).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_fields_stay_as_they_were_written() {
        let record = "{\n \"n\": 123456789012345678901234567890, \"tag\": 1,\r\n \"page\": {\"Body\": [\"a\\n\", 1.10]}, \"x\": NaN}";
        let mut document = Document::from_json(record, "page.body.0").unwrap();
        assert_eq!(document.text(), "a\n");
        document.text = "é\"".into();
        document.set("tag", &json!("longer"));
        document.set("new", &json!(2));
        let expected = r#"{"n": 123456789012345678901234567890, "tag": "longer","page": {"Body": ["é\"", 1.10]}, "x": null,"new":2}"#;
        assert_eq!(document.to_json(), expected);
        assert!(Document::from_json(record, "tag").is_err());
    }
}
