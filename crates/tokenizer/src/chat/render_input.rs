//! One conversation as a template sees it, ready to be rendered whole or up to any message.

use std::cell::Cell;

use minijinja::Value;
use serde_json::Value as Json;
use tokenloom_base::{Result, ensure, error};

use super::conversation::{Call, Conversation, Message};
use super::forms::{Arguments, NullContent, Parts};
use super::profile::TemplateProfile;
use super::python::dumps;

/// The most messages that are rendered for one conversation, over all its renderings.
const MAX_RENDERED_MESSAGES: usize = 1 << 20;

/// Every string of a record passes through this on its way to the template.
pub(super) type Rewrite<'a> = &'a mut dyn FnMut(&str) -> Value;

pub(super) struct RenderInput<'a> {
    pub profile: &'a TemplateProfile,
    pub conversation: &'a Conversation,
    messages: Vec<Value>,
    tools: Value,
    documents: Value,
    rendered_messages: Cell<usize>,
}

impl<'a> RenderInput<'a> {
    pub fn new(
        profile: &'a TemplateProfile,
        conversation: &'a Conversation,
        rewrite: Rewrite,
    ) -> Result<Self> {
        let messages = (1..).zip(&conversation.messages).map(|(number, message)| {
            message_value(profile, message, rewrite)
                .map_err(|error| error.at(format_args!("message {number}")))
        });
        let messages = messages.collect::<Result<_>>()?;
        let [tools, documents] = [&conversation.tools, &conversation.documents]
            .map(|list| value(list.as_ref().unwrap_or(&Json::Null), rewrite));
        Ok(Self { profile, conversation, messages, tools, documents, rendered_messages: Cell::new(0) })
    }

    pub fn verbatim(profile: &'a TemplateProfile, conversation: &'a Conversation) -> Result<Self> {
        Self::new(profile, conversation, &mut |text| text.into())
    }

    /// The same conversation, with `messages` in the place of its own.
    pub fn with_messages(&self, messages: &[Message]) -> Result<Self> {
        let messages =
            messages.iter().map(|message| message_value(self.profile, message, &mut |text| text.into()));
        let (tools, documents) = (self.tools.clone(), self.documents.clone());
        Ok(Self {
            messages: messages.collect::<Result<_>>()?,
            tools,
            documents,
            rendered_messages: Cell::new(0),
            ..*self
        })
    }

    pub fn render_all(&self, generation_prompt: bool) -> Result<String> {
        self.render(self.messages.len(), generation_prompt)
    }

    /// The first `count` messages.
    pub fn render(&self, count: usize, generation_prompt: bool) -> Result<String> {
        self.render_these(self.messages[..count].to_vec(), generation_prompt)
    }

    /// Every message, with `other` in the place of message `index`.
    pub fn render_with(&self, index: usize, other: &Message, generation_prompt: bool) -> Result<String> {
        let mut messages = self.messages.clone();
        messages[index] = message_value(self.profile, other, &mut |text| text.into())?;
        self.render_these(messages, generation_prompt)
    }

    /// Refuses to render this many more messages, if that passes the limit.
    pub fn afford(&self, messages: usize) -> Result<()> {
        afford(self.rendered_messages.get() + messages, self.messages.len())
    }

    fn render_these(&self, messages: Vec<Value>, generation_prompt: bool) -> Result<String> {
        self.afford(messages.len())?;
        self.rendered_messages.update(|count| count + messages.len());
        let own = [
            ("messages", Value::from(messages)),
            ("tools", self.tools.clone()),
            ("documents", self.documents.clone()),
            ("add_generation_prompt", generation_prompt.into()),
        ];
        let variables = self.profile.variables.iter().cloned();
        self.profile
            .template
            .render(Value::from_pairs(variables.chain(own.map(|(name, value)| (name.into(), value)))))
    }
}

/// Refuses to render so many messages in all for a conversation of this `length`, if that passes the limit.
pub(super) fn afford(rendered: usize, length: usize) -> Result<()> {
    ensure!(
        rendered <= MAX_RENDERED_MESSAGES,
        Limit,
        "this template has to be rendered again for each turn, and {length} messages are too many for that"
    );
    Ok(())
}

fn message_value(profile: &TemplateProfile, message: &Message, rewrite: Rewrite) -> Result<Value> {
    let is_spoken = matches!(message.role, "user" | "assistant");
    // A spelling may lie across two parts, where it could not be set aside.
    let parts = match profile.forms.parts {
        _ if message.parts.is_empty() => &[],
        Parts::Kept if is_spoken && !profile.spellings.is_match(&message.text) => &message.parts[..],
        Parts::Needed if profile.spellings.is_match(&message.text) => std::slice::from_ref(&message.text),
        Parts::Needed => &message.parts,
        _ => &[],
    };
    let is_null = message.has_null_content && message.text.is_empty();
    let content = match (parts, profile.forms.null_content) {
        ([], NullContent::Absent) if is_null => None,
        ([], NullContent::Null) if is_null => Some(().into()),
        ([], _) => Some(rewrite(&message.text)),
        _ => Some(
            parts
                .iter()
                .map(|text| Value::from_pairs([("type", "text".into()), ("text", rewrite(text))]))
                .collect(),
        ),
    };
    let mut pairs = vec![("role".into(), message.role.into())];
    pairs.extend(content.map(|content| ("content".into(), content)));
    if let Some(reasoning) = message.reasoning.as_deref().map(&mut *rewrite) {
        let keys = ["thinking", "reasoning_content"]
            .into_iter()
            .chain(message.has_reasoning_key.then_some("reasoning"));
        pairs.extend(keys.map(|key| (key.into(), reasoning.clone())));
    }
    if !message.calls.is_empty() {
        let calls = message.calls.iter().map(|call| call_value(profile, call, rewrite));
        pairs.push(("tool_calls".into(), calls.collect::<Result<_>>()?));
    }
    pairs.extend(message.rest.iter().map(|(key, json)| (rewrite(key), value(json, rewrite))));
    Ok(Value::from_pairs::<_, Value, Value>(pairs))
}

/// Arguments go to a template in the form that it writes rightly. Text that is handed to one that
/// expects an object comes out quoted twice.
fn call_value(profile: &TemplateProfile, call: &Call, rewrite: Rewrite) -> Result<Value> {
    let arguments = match (profile.forms.arguments, &call.arguments) {
        (Arguments::Object, Json::String(_)) => {
            let not_json = || error!(Input, "the arguments of the call to `{:.40}` are not JSON", call.name);
            value(&call.parsed_arguments().ok_or_else(not_json)?, rewrite)
        }
        (Arguments::Text, object) if !object.is_string() => rewrite(&dumps(object)),
        (_, arguments) => value(arguments, rewrite),
    };
    let function = Value::from_pairs([("name", rewrite(&call.name)), ("arguments", arguments)]);
    let rest = call.rest.iter().map(|(key, json)| (rewrite(key), value(json, rewrite)));
    Ok(Value::from_pairs(rest.chain([("function".into(), function)])))
}

pub(super) fn value(json: &Json, rewrite: Rewrite) -> Value {
    match json {
        Json::String(text) => rewrite(text),
        Json::Array(items) => items.iter().map(|item| value(item, rewrite)).collect(),
        Json::Object(fields) => {
            Value::from_pairs(fields.iter().map(|(key, json)| (rewrite(key), value(json, rewrite))))
        }
        scalar => minijinja::value::Serde(scalar).into(),
    }
}
