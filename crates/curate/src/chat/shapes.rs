//! Where the texts lie in each shape of record.
//!
//! It knows the keys that the tokenizer's reader knows, and looks under all that a record has, so that nothing a template
//! could print escapes redaction. Whether the messages make sense is left to that reader.

use serde_json::Value;

use super::embedded::{MAX_QUOTING, held_json};
use crate::json::{self, Span};
use crate::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Reasoning,
    Call,
    Result,
    /// A speaker with some other name, which is a text too.
    Unknown,
    /// Tools, documents and template variables.
    Context,
    /// A message's other keys, such as `name`. They are searched and edited, and never compared.
    Extra,
}

/// Of a preference pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Both,
    Chosen,
    Rejected,
}

/// A JSON value with text in it.
pub struct Place {
    pub range: Span,
    pub side: Side,
    pub holds: Holds,
}

pub enum Holds {
    Text(Role),
    /// Alpaca's, which goes on with the instruction.
    Input,
    /// A list, in which these strings together are one text.
    Parts(Role, Vec<Span>),
    /// A string with [`turns`].
    Transcript,
    /// Any JSON.
    Data(Role),
    /// A string that is this JSON text, with these places in it.
    Quoted(String, Vec<Place>),
}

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

const ROLES: [(Role, &[&str]); 5] = [
    (Role::User, &["user", "human"]),
    (Role::Assistant, &["assistant", "gpt", "chatgpt", "bot", "model"]),
    (Role::System, &["system", "developer"]),
    (Role::Call, &["function_call"]),
    (Role::Result, &["tool", "function", "function_response", "ipython", "observation"]),
];
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
const CONTENT: [&str; 2] = ["content", "value"];
const CALLS: [&str; 2] = ["tool_calls", "function_call"];
/// Templates match these, and no one says them.
const LABELS: [&str; 6] = ["role", "from", "type", "id", "tool_call_id", "index"];

type Members = Vec<(String, Span)>;
type Outcome = Result<(), String>;

/// The places in a JSON object. With a `field`, that holds the messages, or the answer to the record's `prompt`.
pub fn places(record: &str, field: Option<&str>) -> Result<Vec<Place>, String> {
    let mut finder = Finder { source: record, side: Side::Both, quoting: 0, places: Vec::new() };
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

fn role_named(name: &str) -> Role {
    let is_named = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name.trim()));
    ROLES.iter().find(|(_, names)| is_named(names)).map_or(Role::Unknown, |known| known.0)
}

/// Whether `text` is a message or a list of them as JSON. An answer may well be other JSON.
fn holds_messages(text: &str) -> bool {
    let Some(Ok(value)) = held_json(text).map(|inner| serde_json::from_str::<Value>(&inner)) else {
        return false;
    };
    let first = value.get(0).unwrap_or(&value);
    [["role", "content"], ["role", "tool_calls"], ["from", "value"]].iter().any(|[speaker, said]| {
        first.get(said).is_some()
            && first[speaker].as_str().is_some_and(|name| role_named(name) != Role::Unknown)
    })
}

fn named<'a>(members: &'a Members, keys: &'a [&str]) -> impl Iterator<Item = &'a Span> {
    members.iter().filter(|(name, _)| keys.contains(&name.as_str())).map(|(_, range)| range)
}

struct Finder<'a> {
    source: &'a str,
    side: Side,
    /// How many strings `source` lies in.
    quoting: usize,
    places: Vec<Place>,
}

impl Finder<'_> {
    fn starts(&self, range: &Span, mark: char) -> bool {
        self.source[range.clone()].starts_with(mark)
    }

    fn string(&self, range: &Span) -> Option<String> {
        json::string(&self.source[range.clone()])
    }

    /// Those that are not null, with their names in lower case.
    fn members(&self, range: &Span) -> Members {
        let members = json::members(self.source, range.start).unwrap_or_default().into_iter();
        let filled = members.filter(|(_, range)| &self.source[range.clone()] != "null");
        filled.map(|(name, range)| (name.trim_ascii().to_ascii_lowercase(), range)).collect()
    }

    fn expected(&self, what: &str, range: &Span) -> String {
        format!("expected {what}, and found `{}`", excerpt(&self.source[range.clone()], 60))
    }

    fn add(&mut self, range: &Span, holds: Holds) {
        self.places.push(Place { range: range.clone(), side: self.side, holds });
    }

    /// A string as text, and any other value as data.
    fn text(&mut self, range: &Span, role: Role) {
        self.add(range, if self.starts(range, '"') { Holds::Text(role) } else { Holds::Data(role) });
    }

    /// Looks into a list or an object, which ShareGPT files and table cells hold as JSON text.
    fn unquoted(&mut self, range: &Span, find: impl Fn(&mut Finder, &Span) -> Outcome) -> Outcome {
        let text = self.string(range).unwrap_or_default();
        let Some(inner) = held_json(&text).filter(|_| self.quoting < MAX_QUOTING) else {
            return find(self, range);
        };
        let mut finder =
            Finder { source: &inner, side: self.side, quoting: self.quoting + 1, places: Vec::new() };
        find(&mut finder, &(inner.len() - inner.trim_start().len()..inner.len()))?;
        let places = finder.places;
        self.add(range, Holds::Quoted(inner.into_owned(), places));
        Ok(())
    }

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

    /// A list of them, or one alone.
    fn messages(&mut self, range: &Span) -> Outcome {
        if self.starts(range, '{') {
            return self.message(range);
        } else if !self.starts(range, '[') {
            return Err(self.expected("a list of messages", range));
        }
        (1..).zip(self.members(range)).try_for_each(|(number, (_, item))| {
            let found = self.unquoted(&item, |finder, range| finder.message(range));
            found.map_err(|reason| format!("message {number}: {reason}"))
        })
    }

    fn message(&mut self, range: &Span) -> Outcome {
        let members = self.members(range);
        let speaker = named(&members, &["role", "from"]).find_map(|range| Some((self.string(range)?, range)));
        let (name, speaker) = speaker.ok_or_else(|| self.expected("an object with a `role`", range))?;
        let role = role_named(&name);
        if role == Role::Unknown {
            self.text(speaker, role);
        }
        named(&members, &REASONING).for_each(|range| self.text(range, Role::Reasoning));
        named(&members, &CONTENT).try_for_each(|range| self.content(range, role))?;
        named(&members, &CALLS).try_for_each(|range| self.content(range, Role::Call))?;
        for (name, range) in &members {
            let is_known =
                [&REASONING[..], &CONTENT, &CALLS, &LABELS].iter().any(|keys| keys.contains(&&**name));
            if !is_known && ['"', '[', '{'].into_iter().any(|mark| self.starts(range, mark)) {
                self.add(range, Holds::Data(Role::Extra));
            }
        }
        Ok(())
    }

    fn content(&mut self, range: &Span, role: Role) -> Outcome {
        match role {
            Role::Call => self.unquoted(range, |finder, range| finder.calls(range))?,
            _ if self.starts(range, '[') => {
                let parts = self.members(range).into_iter().map(|(_, part)| self.text_part(&part, role));
                match parts.collect() {
                    Ok(parts) => self.add(range, Holds::Parts(role, parts)),
                    Err(_) if role == Role::Result => self.add(range, Holds::Data(role)),
                    Err(reason) => return Err(reason),
                }
            }
            Role::Result if self.string(range).is_some_and(|text| held_json(&text).is_some()) => {
                self.add(range, Holds::Data(role))
            }
            _ => self.text(range, role),
        }
        Ok(())
    }

    /// A tool's result may be a list of anything, so its parts must say that they are text.
    fn text_part(&self, range: &Span, role: Role) -> Result<Span, String> {
        let members = self.members(range);
        let kind = named(&members, &["type"]).find_map(|range| self.string(range));
        let is_text = kind.map_or(role != Role::Result, |kind| kind.ends_with("text"));
        let text = named(&members, &["text", "value"]).chain([range]).find(|range| self.starts(range, '"'));
        text.filter(|_| is_text).cloned().ok_or_else(|| self.expected("a part that is text", range))
    }

    /// A call, its `function`, or a list of calls.
    fn calls(&mut self, range: &Span) -> Outcome {
        let (members, is_list) = (self.members(range), self.starts(range, '['));
        if !is_list && !self.starts(range, '{') {
            self.text(range, Role::Call);
        }
        named(&members, &["name"]).for_each(|name| self.text(name, Role::Call));
        for (name, range) in members.iter().filter(|(name, _)| name != "name" && !LABELS.contains(&&**name)) {
            match is_list || name == "function" {
                true => self.content(range, Role::Call)?,
                false => self.add(range, Holds::Data(Role::Call)),
            }
        }
        Ok(())
    }
}
