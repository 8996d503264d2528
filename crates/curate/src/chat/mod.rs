//! Conversations, as the texts that lie in their records.
//!
//! A record is never rebuilt. `shapes` finds where its texts lie, stages see each text alone, and `edit` writes a changed
//! one back in its place. So no match spans two messages, and all else stays as it was written.

mod edit;
mod embedded;
mod messages;
mod place;
mod shapes;

use std::borrow::Cow;
use std::fmt::Write;

pub use self::edit::Change;
use self::place::{Holds, Place, Role, Side};
pub use self::shapes::COLUMNS;
use crate::json;

/// A message's content, its reasoning, a part of a call, or what goes with the messages.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Text {
    role: Role,
    side: Side,
    text: String,
}

/// The texts of one record, in the same order whatever its shape and the order of its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversation {
    /// Where the messages are, if the record's keys are not to say.
    pub field: Option<String>,
    texts: Vec<Text>,
}

impl Conversation {
    /// Reads a JSON object, or says why it is no conversation.
    pub fn read(record: &str, field: Option<&str>) -> Result<Self, String> {
        let mut conversation = Self { field: field.map(Into::into), texts: Vec::new() };
        conversation.add(record, &shapes::places(record, field)?);
        conversation.texts.retain(|text| !text.text.is_empty());
        conversation.share_prompt();
        Ok(conversation)
    }

    fn add(&mut self, source: &str, places: &[Place]) {
        for Place { range, side, holds } in places {
            let string = |range: &json::Span| json::string(&source[range.clone()]).unwrap_or_default();
            let texts = &mut self.texts;
            let text = |role, text| Text { role, side: *side, text };
            match holds {
                Holds::Text(role) => texts.push(text(*role, string(range))),
                Holds::Input => match texts.last_mut().filter(|last| last.role == Role::User) {
                    Some(instruction) => instruction.text.extend(["\n\n", &string(range)]),
                    None => texts.push(text(Role::User, string(range))),
                },
                Holds::Parts(role, parts) => texts.push(text(*role, parts.iter().map(string).collect())),
                Holds::Transcript => {
                    let whole = string(range);
                    texts.extend(
                        shapes::turns(&whole).into_iter().map(|(role, at)| text(role, whole[at].into())),
                    );
                }
                Holds::Data(role) => texts.push(text(*role, embedded::unescaped(&source[range.clone()]))),
                Holds::Quoted(inner, places) => self.add(inner, places),
            }
        }
    }

    /// Keeps once what both sides of a pair start with, so that an implicit prompt reads as an explicit one.
    fn share_prompt(&mut self) {
        let start = |side| self.texts.iter().position(|text| text.side == side);
        let (Some(chosen), Some(rejected)) = (start(Side::Chosen), start(Side::Rejected)) else { return };
        let is_shared = |(a, b): &(&Text, &Text)| {
            (a.side, b.side) == (Side::Chosen, Side::Rejected) && (a.role, &a.text) == (b.role, &b.text)
        };
        let shared = self.texts[chosen..].iter().zip(&self.texts[rejected..]).take_while(is_shared).count();
        self.texts[chosen..chosen + shared].iter_mut().for_each(|text| text.side = Side::Both);
        self.texts.drain(rejected..rejected + shared);
    }

    /// Whether it is a preference pair with something to prefer.
    pub fn has_sides(&self) -> bool {
        self.texts.iter().any(|text| text.side != Side::Both && text.role != Role::Extra)
    }

    /// Every text that a template might print, with no escapes in its JSON to hide words.
    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.texts.iter().map(|text| embedded::readable(&text.text))
    }

    /// What is said, each text with a number for who says it. With `context`, also the system prompt, tools and documents.
    pub fn spoken(&self, context: bool) -> impl Iterator<Item = (u64, &str)> {
        let counts = move |text: &&Text| match text.role {
            Role::Extra => false,
            Role::System | Role::Context => context,
            _ => true,
        };
        self.texts
            .iter()
            .filter(counts)
            .map(|text| ((text.role as u64) << 8 | text.side as u64, &text.text[..]))
    }

    /// What is said as one text, for measuring it and for showing it.
    pub fn dialogue(&self) -> String {
        self.spoken(false).map(|(_, text)| text).collect::<Vec<_>>().join("\n\n")
    }

    /// A text that only copies of this conversation share.
    pub fn identity(&self) -> String {
        self.spoken(true).fold(String::new(), |mut identity, (speaker, text)| {
            _ = write!(identity, "{speaker} {} {text}", text.len());
            identity
        })
    }

    /// Its `record` with each text as `change` has it, if any is changed.
    pub fn edited(&self, record: &str, change: Change) -> Result<Option<String>, String> {
        Ok(edit::places(record, &shapes::places(record, self.field.as_deref())?, change))
    }
}
