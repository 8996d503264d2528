//! Where the texts lie in each shape of record.
//!
//! It knows the keys that the tokenizer's reader knows, and looks under all that a record has, so that nothing a template
//! could print escapes redaction. Whether the messages make sense is left to that reader.

use super::messages::holds_messages;
use super::place::{Finder, Holds, Outcome, Place, Role, Side, named};
use crate::json::{self, Span};

/// What stands under one of a record's keys.
#[derive(Clone, Copy)]
enum Entry {
    Text(Role),
    History,
    Input,
    Messages,
    /// Messages, a transcript, or one text of this role.
    Turns(Role, Side),
    Context,
}

impl Entry {
    /// Whether it is still read when `field` holds the messages. One side of a pair may have any kind of prompt.
    fn goes_with(self, field: &str) -> bool {
        match self {
            Self::Text(Role::System) | Self::Turns(Role::User, _) | Self::Context => true,
            Self::Turns(..) => false,
            _ => ["chosen", "rejected"].contains(&field),
        }
    }
}

/// A conversation has one of these keys, and a table's header is known by them.
pub const COLUMNS: [&str; 6] =
    ["messages", "conversations", "conversation", "instruction", "prompt", "chosen"];

const ANSWER: Entry = Entry::Turns(Role::Assistant, Side::Both);

/// In a conversation's order, each with the keys of which one must stand beside it, if any must.
const KEYS: [(&str, Entry, &[&str]); 20] = [
    ("system", Entry::Text(Role::System), &[]),
    ("system_prompt", Entry::Text(Role::System), &[]),
    ("history", Entry::History, &["instruction", "chosen"]),
    ("instruction", Entry::Text(Role::User), &[]),
    ("question", Entry::Text(Role::User), &["chosen"]),
    ("input", Entry::Input, &["instruction", "chosen"]),
    ("context", Entry::Input, &["instruction", "chosen"]),
    ("prompt", Entry::Turns(Role::User, Side::Both), &[]),
    ("messages", Entry::Messages, &[]),
    ("conversations", Entry::Messages, &[]),
    ("conversation", Entry::Messages, &[]),
    ("output", ANSWER, &["instruction"]),
    ("completion", ANSWER, &["prompt"]),
    ("response", ANSWER, &["instruction", "prompt"]),
    ("chosen", Entry::Turns(Role::Assistant, Side::Chosen), &[]),
    ("rejected", Entry::Turns(Role::Assistant, Side::Rejected), &[]),
    ("tools", Entry::Context, &[]),
    ("functions", Entry::Context, &[]),
    ("documents", Entry::Context, &[]),
    ("chat_template_kwargs", Entry::Context, &[]),
];

/// The places in a JSON object. With a `field`, that holds the messages, or the answer to the record's `prompt`.
pub fn places(record: &str, field: Option<&str>) -> Result<Vec<Place>, String> {
    let mut finder = Finder::new(record);
    let members = finder.members(&(0..record.len()));
    let has = |keys: &[&str]| named(&members, keys).next().is_some();
    let fields = || {
        let names: Vec<_> = members.iter().take(30).map(|(name, _)| format!("`{name:.40}`")).collect();
        format!(
            "the fields with a value are {}",
            if names.is_empty() { "none".into() } else { names.join(", ") }
        )
    };
    let mut entries = Vec::new();
    for (key, entry, beside) in KEYS {
        if (beside.is_empty() || has(beside)) && field.is_none_or(|field| entry.goes_with(field)) {
            entries.extend(named(&members, &[key]).map(|range| (key, entry, range.clone())));
        }
    }
    if let Some(path) = field {
        let found = json::find(record, path).filter(|range| &record[range.clone()] != "null");
        let found = found.ok_or_else(|| format!("there is no field `{path}`; {}", fields()))?;
        entries.retain(|(.., range)| !range.contains(&found.start));
        let last = entries.partition_point(|(_, entry, _)| !matches!(entry, Entry::Context));
        entries.insert(last, (path, ANSWER, found));
    } else if !has(&COLUMNS) {
        let expected = "`messages`, `conversations`, `instruction`, `prompt` or `chosen`";
        return Err(format!("this is no conversation: expected {expected}; {}", fields()));
    }
    for (key, entry, range) in entries {
        finder.entry(entry, &range).map_err(|reason| format!("in `{key}`: {reason}"))?;
    }
    Ok(finder.places)
}

/// The turns of a transcript in the form of Anthropic's HH, `\n\nHuman: …\n\nAssistant: …`. Other text has none.
pub fn turns(text: &str) -> Vec<(Role, Span)> {
    const MARKS: [(&str, Role); 2] = [("Human:", Role::User), ("Assistant:", Role::Assistant)];
    let first = text.len() - text.trim_start().len();
    if !text[first..].starts_with(MARKS[0].0) {
        return Vec::new();
    }
    let mut marks = Vec::new();
    for (mark, role) in MARKS {
        let starts = text.match_indices(mark).filter(|&(at, _)| at == first || text[..at].ends_with("\n\n"));
        marks.extend(starts.map(|(at, _)| (at, at + mark.len(), role)));
    }
    marks.sort_by_key(|mark| mark.0);
    let ends = marks.iter().skip(1).map(|next| next.0 - "\n\n".len()).chain([text.len()]);
    let turn = |(&(_, start, role), end): (&(usize, usize, Role), usize)| {
        (role, start + usize::from(text[start..].starts_with(' '))..end)
    };
    marks.iter().zip(ends).map(turn).collect()
}

impl Finder<'_> {
    fn entry(&mut self, entry: Entry, range: &Span) -> Outcome {
        self.side = if let Entry::Turns(_, side) = entry { side } else { Side::Both };
        match entry {
            // A table's empty cell.
            _ if &self.source[range.clone()] == "\"\"" => {}
            Entry::Text(role) => self.text(range, role),
            Entry::Input if self.starts(range, '"') => self.add(range, Holds::Input),
            Entry::Input => self.add(range, Holds::Data(Role::User)),
            Entry::Context => self.add(range, Holds::Data(Role::Context)),
            Entry::History => self.unquoted(range, |finder, range| finder.history(range))?,
            Entry::Messages => self.unquoted(range, |finder, range| finder.messages(range))?,
            Entry::Turns(role, _) => match self.string(range) {
                Some(text) if !turns(&text).is_empty() => self.add(range, Holds::Transcript),
                Some(text) if holds_messages(&text) => {
                    self.unquoted(range, |finder, range| finder.messages(range))?
                }
                None if self.starts(range, '[') || self.starts(range, '{') => self.messages(range)?,
                _ => self.text(range, role),
            },
        }
        Ok(())
    }

    fn history(&mut self, range: &Span) -> Outcome {
        let pairs: Vec<_> = self.members(range).iter().map(|(_, pair)| self.members(pair)).collect();
        if !self.starts(range, '[') || pairs.iter().any(|pair| pair.len() != 2) {
            return Err(self.expected("a list of pairs of strings", range));
        }
        for pair in pairs {
            self.text(&pair[0].1, Role::User);
            self.text(&pair[1].1, Role::Assistant);
        }
        Ok(())
    }
}
