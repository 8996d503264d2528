//! Where the texts lie in a list of messages, OpenAI's or ShareGPT's.

use serde_json::Value;

use super::embedded::held_json;
use super::place::{Finder, Holds, Outcome, Role, named};
use crate::json::Span;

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

fn role_named(name: &str) -> Role {
    let is_named = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name.trim()));
    ROLES.iter().find(|(_, names)| is_named(names)).map_or(Role::Unknown, |known| known.0)
}

/// Whether `text` is a message or a list of them as JSON. An answer may well be other JSON.
pub fn holds_messages(text: &str) -> bool {
    let Some(Ok(value)) = held_json(text).map(|inner| serde_json::from_str::<Value>(&inner)) else {
        return false;
    };
    let first = value.get(0).unwrap_or(&value);
    [["role", "content"], ["role", "tool_calls"], ["from", "value"]].iter().any(|[speaker, said]| {
        first.get(said).is_some()
            && first[speaker].as_str().is_some_and(|name| role_named(name) != Role::Unknown)
    })
}

impl Finder<'_> {
    /// A list of them, or one alone.
    pub fn messages(&mut self, range: &Span) -> Outcome {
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
        // Its text may stand under some other key, and all such messages would pass for copies.
        if named(&members, &CONTENT)
            .chain(named(&members, &CALLS))
            .chain(named(&members, &REASONING))
            .next()
            .is_none()
        {
            return Err(self.expected("a message with a `content`", range));
        } else if role == Role::Unknown {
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
