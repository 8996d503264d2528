//! A text or a conversation, and the rest of the record that it came in.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Value, json};
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::{mended_json, parse_record};

use crate::chat::Conversation;
use crate::json;
use crate::stage::{Notes, Verdict};
use crate::{Rejection, Stage};

/// Stands where the text goes. It keeps the record valid JSON, and small.
const HOLE: &str = "null";

/// One text, or one conversation, with its record's other fields, which curation carries along as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub(crate) text: String,
    /// A JSON object on one line.
    pub(crate) record: String,
    pub(crate) shape: Shape,
    /// Set by the first stage that identifies it.
    pub(crate) language: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// The record has a hole at this offset, where the text goes.
    Text(usize),
    /// The record is whole, and the text only mirrors its dialogue.
    Chat(Conversation),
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

    /// A conversation or a preference pair, in any shape of record that `--chat` reads. Stages see its messages one
    /// by one, and edit them in place. Those that are made for prose, such as `quality`, pass it.
    pub fn from_chat(record: &str) -> Result<Self> {
        Self::chat(record, None).map_err(|reason| error!(Input, "{reason}"))
    }

    /// The text, as the stages so far have left it. A conversation's is its dialogue, with blank lines between the turns.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The language's code, once the `language` or `quality` stage or a classifier has identified it.
    pub fn language(&self) -> Option<&str> {
        self.language.as_deref()
    }

    /// Another field of the record, unless it is missing or null. Dots go down a level.
    pub fn field(&self, path: &str) -> Option<Value> {
        parse_record(&self.record[json::find(&self.record, path)?]).ok().filter(|value| !value.is_null())
    }

    /// Replaces the text. A conversation has several, and takes [`edit_texts`](Self::edit_texts) instead.
    pub fn set_text(&mut self, text: impl Into<String>) -> Result<()> {
        ensure!(
            self.conversation().is_none(),
            Input,
            "a conversation has no one text to set; use `edit_texts`"
        );
        self.text = text.into();
        Ok(())
    }

    /// Replaces the text, or each text of a conversation, with what `change` returns for it, if anything.
    pub fn edit_texts(&mut self, change: impl Fn(&str) -> Option<String>) -> Result<()> {
        let edited = self.edit_each(Stage::Custom, &mut Notes::default(), |text, _| change(text));
        edited.map_err(|rejection| error!(Input, "{}", rejection.detail))
    }

    /// Gives a top-level field this value. The field that holds the text is refused.
    pub fn set_field(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        let (old, value) = (self.place_of(name), value.into());
        match &self.shape {
            Shape::Text(slot) => {
                let is_text = old.is_some_and(|old| old.contains(slot));
                ensure!(!is_text, Input, "the field `{name}` holds the text; use `set_text`");
                self.set(name, &value);
                Ok(())
            }
            Shape::Chat(_) => {
                let mut changed = self.clone();
                changed.set(name, &value);
                self.set_record(&changed.record, "")
            }
        }
    }

    /// Takes a record of these members. One without a value keeps its own, as it was written.
    #[doc(hidden)]
    pub fn set_members(&mut self, members: &[(String, Option<String>)], field: &str) -> Result<()> {
        let old = self.to_json();
        let places: HashMap<_, _> = json::members(&old, 0).into_iter().flatten().collect();
        let member = |(name, value): &(String, Option<String>)| {
            let value = value.as_deref().or_else(|| Some(&old[places.get(name)?.clone()]));
            format!("{}:{}", json!(name), value.unwrap_or(HOLE))
        };
        self.set_record(&format!("{{{}}}", Vec::from_iter(members.iter().map(member)).join(",")), field)
    }

    /// `field` is where a plain text lies. A conversation knows its own.
    fn set_record(&mut self, record: &str, field: &str) -> Result<()> {
        let new = match &self.shape {
            Shape::Chat(old) => {
                Self::chat(record, old.field.as_deref()).map_err(|reason| error!(Input, "{reason}"))?
            }
            // Reading puts a record that is a list under a key.
            Shape::Text(_) => Self::from_json(record, field)
                .or_else(|error| Self::from_json(record, &format!("record.{field}")).or(Err(error)))?,
        };
        *self = Self { language: self.language.take(), ..new };
        Ok(())
    }

    /// The whole record, as one line of JSON.
    pub fn to_json(&self) -> String {
        let mut line = Vec::new();
        self.write(&mut line);
        String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
    }

    pub(crate) fn named(field: &str, text: String) -> Self {
        let record = json!({ field: null }).to_string();
        Self { text, shape: Shape::Text(record.len() - HOLE.len() - 1), record, language: None }
    }

    /// With a `field`, that holds the messages. A bare list of them gets a key, so that it can have others.
    pub(crate) fn chat(record: &str, field: Option<&str>) -> Result<Self, String> {
        let record = one_line(&json::strict(record)?);
        Self::whole_chat(
            if record.starts_with('[') { format!("{{\"messages\":{record}}}") } else { record },
            field,
        )
    }

    /// The same, of a record that is already a strict JSON object on one line.
    pub(crate) fn whole_chat(record: String, field: Option<&str>) -> Result<Self, String> {
        let conversation = Conversation::read(&record, field)?;
        Ok(Self { text: conversation.dialogue(), record, shape: Shape::Chat(conversation), language: None })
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
            Some((slot, record)) => Self { text, record, shape: Shape::Text(slot), language: None },
            None => Self::named(field, text),
        }
    }

    /// Where a top-level field's value lies in the record.
    fn place_of(&self, name: &str) -> Option<json::Span> {
        Some(json::members(&self.record, 0)?.into_iter().rfind(|member| member.0 == name)?.1)
    }

    /// Gives a top-level field this value, in the old one's place or else at the end.
    pub(crate) fn set(&mut self, name: &str, value: &Value) {
        let Some(old) = self.place_of(name) else {
            return self.record.insert_str(self.record.len() - 1, &format!(",{}:{value}", json!(name)));
        };
        let written = value.to_string();
        match &mut self.shape {
            Shape::Text(slot) if old.contains(slot) => return self.set(&format!("{name}_"), value),
            Shape::Text(slot) if old.start < *slot => *slot = *slot + written.len() - old.len(),
            _ => {}
        }
        self.record.replace_range(old, &written);
    }

    pub(crate) fn conversation(&self) -> Option<&Conversation> {
        match &self.shape {
            Shape::Chat(conversation) => Some(conversation),
            Shape::Text(_) => None,
        }
    }

    /// The texts to search, of which no match may span two.
    pub(crate) fn texts(&self) -> Vec<Cow<'_, str>> {
        self.conversation()
            .map_or_else(|| vec![self.text().into()], |conversation| conversation.texts().collect())
    }

    /// Takes a stage's edit of a plain text, if it is one.
    pub(crate) fn edit(&mut self, text: String, notes: &mut Notes) {
        notes.add("edited", usize::from(text != self.text));
        self.text = text;
    }

    /// Takes what a `stage` makes of the text, or of each text of a conversation.
    pub(crate) fn edit_each(
        &mut self,
        stage: Stage,
        notes: &mut Notes,
        change: impl Fn(&str, &mut Notes) -> Option<String>,
    ) -> Verdict {
        let Shape::Chat(before) = &self.shape else {
            change(&self.text, notes).into_iter().for_each(|text| self.edit(text, notes));
            return Ok(());
        };
        let unreadable = |reason| Rejection::new(stage, "bad-record", reason);
        let edited = before.edited(&self.record, &mut |text| change(text, notes)).map_err(unreadable)?;
        let Some(record) = edited else { return Ok(()) };
        let after = Self::whole_chat(record, before.field.as_deref()).map_err(unreadable)?;
        if before.has_sides() && !after.conversation().is_some_and(Conversation::has_sides) {
            return Err(Rejection::new(
                stage,
                "equal-sides",
                "the two sides differ only in what is replaced",
            ));
        }
        notes.add("edited", 1);
        *self = Self { language: self.language.take(), ..after };
        Ok(())
    }

    /// The address of the page, from the fields that corpora commonly keep it in.
    pub(crate) fn url(&self) -> Option<String> {
        let found = ["url", "metadata.url", "meta.url"].iter().find_map(|path| self.field(path))?;
        found.as_str().map(Into::into)
    }

    /// Appends the record as a line of JSON.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let record = self.record.as_bytes();
        match self.shape {
            Shape::Text(slot) => {
                out.extend_from_slice(&record[..slot]);
                json::push(out, &self.text);
                out.extend_from_slice(&record[slot + HOLE.len()..]);
            }
            Shape::Chat(_) => out.extend_from_slice(record),
        }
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
