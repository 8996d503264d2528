//! Records to conversations. A record's own keys show which of the four shapes it has.

use serde_json::{Map, Value, json};
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::parse_record;

use super::conversation::{Call, Conversation, Message};
use super::preference::{self, SIDES};
use super::python::dumps;

pub(super) type Fields = Map<String, Value>;

/// The keys that hold a list of messages.
pub(super) const LISTS: [&str; 3] = ["messages", "conversations", "conversation"];
/// The keys by which data sets say whether a message is trained.
const WEIGHTS: [&str; 6] = ["weight", "loss", "loss_mask", "loss_weight", "train", "training"];

/// Each role that templates know, and the other names that data sets have for it.
const ROLES: [(&str, &[&str]); 7] = [
    ("user", &["human"]),
    ("assistant", &["gpt", "chatgpt", "bot", "model", "function_call"]),
    ("system", &[]),
    ("tool", &["function", "function_response"]),
    ("developer", &[]),
    ("ipython", &[]),
    ("observation", &[]),
];

impl Conversation {
    /// Reads one record: OpenAI's `messages`, ShareGPT's `conversations`, Alpaca's `instruction` and
    /// `output`, `prompt` and `completion`, or a bare list of messages.
    pub fn from_json(record: &str) -> Result<Self> {
        Self::from_fields(&mut fields_of(record)?, None)
    }

    /// With a `field`, that holds the messages, or else the completion of the record's prompt.
    pub(super) fn from_fields(fields: &mut Fields, field: Option<&str>) -> Result<Self> {
        Self::of_messages(messages_of(fields, field)?, fields)
    }

    /// `messages`, with what the record has beside them.
    pub(super) fn of_messages(messages: Vec<Message>, fields: &mut Fields) -> Result<Self> {
        let mut conversation = Self { messages, ..Self::default() };
        let first = conversation.messages.first().ok_or_else(|| error!(Input, "there is no message"))?;
        if !first.is_instruction()
            && let Some(system) =
                take_text(fields, &["system", "system_prompt"])?.filter(|text| !text.is_empty())
        {
            conversation.messages.insert(0, Message::new("system", system));
        }
        let tools = take_list(fields, &["tools", "functions"])?;
        let is_openai = fields.contains_key("messages") && !fields.contains_key("functions");
        let wrapped =
            |tool: Value| match is_openai || tool.get("name").is_none() || tool.get("type").is_some() {
                true => tool,
                false => json!({"type": "function", "function": tool}),
            };
        conversation.tools =
            (!tools.is_empty()).then(|| tools.into_iter().map(unquoted_object).map(wrapped).collect());
        conversation.documents = take(fields, &["documents"]).filter(Value::is_array);
        if let Some(Value::Object(variables)) = take(fields, &["chat_template_kwargs"]).map(unquoted) {
            conversation.variables = variables.into_iter().filter(|(_, value)| !value.is_null()).collect();
        }
        Ok(conversation)
    }
}

pub(super) fn fields_of(record: &str) -> Result<Fields> {
    match parse_record(record).map_err(|reason| error!(Input, "{reason}"))? {
        Value::Object(fields) => Ok(fields),
        list @ Value::Array(_) => Ok(Fields::from_iter([("messages".into(), list)])),
        other => Err(error!(Input, "expected a conversation, and found {}", brief(&other))),
    }
}

fn messages_of(fields: &mut Fields, field: Option<&str>) -> Result<Vec<Message>> {
    if let Some(name) = field.filter(|name| SIDES.contains(name)) {
        return preference::one_side(fields, name);
    }
    if let Some(path) = field {
        let (first, deeper) = path.split_once('.').unwrap_or((path, ""));
        let nested = |value: Value| value.pointer(&format!("/{}", deeper.replace('.', "/"))).cloned();
        let found = take(fields, &[path]).or_else(|| take(fields, &[first]).and_then(nested));
        let found = found.ok_or_else(|| error!(Input, "there is no field `{path}`; {}", named(fields)))?;
        let Some(prompt) = take(fields, &["prompt"]) else { return message_list(found) };
        let own = side("assistant", found).map_err(|error| error.at(format_args!("in `{path}`")))?;
        return if own.first().is_some_and(Message::is_answer) { completed(prompt, own) } else { Ok(own) };
    }
    if let Some(list) = take(fields, &LISTS) {
        return message_list(list);
    }
    if let Some(instruction) = take_text(fields, &["instruction"])? {
        let mut messages = alpaca_prompt(instruction, fields)?;
        match take_text(fields, &["output", "response"])? {
            Some(output) => messages.push(Message::new("assistant", output)),
            // Without this, the history's last answer would pass for the record's.
            None => as_context(&mut messages),
        }
        return Ok(messages);
    }
    let prompt = take(fields, &["prompt"]).ok_or_else(|| {
        error!(
            Input,
            "this is no conversation: expected `messages`, `conversations`, `instruction` or `prompt`; {}",
            named(fields)
        )
    })?;
    let completion = take(fields, &["completion", "response"]).map(|value| side("assistant", value));
    completed(
        prompt,
        completion.transpose().map_err(|error| error.at("in `completion`"))?.unwrap_or_default(),
    )
}

/// A prompt or a completion: the text of a message of `role`, a message, or a list. A table's cell holds a list as JSON text.
pub(super) fn side(role: &'static str, value: Value) -> Result<Vec<Message>> {
    let is_list = |text: &str| {
        text.trim_start().starts_with('[')
            && serde_json::from_str::<Vec<Fields>>(text).is_ok_and(|items| {
                let is_message = |item: &Fields| item.contains_key("role") && item.contains_key("content");
                items.first().is_some_and(is_message)
            })
    };
    match value {
        Value::String(text) if !is_list(&text) => Ok(vec![Message::new(role, text)]),
        one @ Value::Object(_) => Ok(vec![message(one)?]),
        list => message_list(list),
    }
}

fn completed(prompt: Value, completion: Vec<Message>) -> Result<Vec<Message>> {
    let mut messages = side("user", prompt).map_err(|error| error.at("in `prompt`"))?;
    as_context(&mut messages);
    messages.extend(completion);
    Ok(messages)
}

/// Keeps the answers among `messages` out of the loss.
pub(super) fn as_context(messages: &mut [Message]) {
    messages.iter_mut().for_each(|message| message.trained = !message.is_answer());
}

pub(super) fn alpaca_prompt(mut instruction: String, fields: &mut Fields) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    for pair in take_list(fields, &["history"])? {
        let (question, answer): (String, String) = serde_json::from_value(pair)
            .map_err(|_| error!(Input, "`history` should be a list of pairs of strings"))?;
        messages.extend([Message::new("user", question), Message::new("assistant", answer)]);
    }
    if let Some(input) = take_text(fields, &["input", "context"])?.filter(|input| !input.is_empty()) {
        instruction += if instruction.is_empty() { "" } else { "\n\n" };
        instruction += &input;
    }
    messages.push(Message::new("user", instruction));
    Ok(messages)
}

pub(super) fn message_list(list: Value) -> Result<Vec<Message>> {
    match unquoted(list) {
        Value::Array(items) => (1..)
            .zip(items)
            .map(|(number, item)| message(item).map_err(|error| error.at(format_args!("message {number}"))))
            .collect(),
        other => Err(error!(Input, "expected a list of messages, and found {}", brief(&other))),
    }
}

fn message(item: Value) -> Result<Message> {
    let mut fields = match unquoted_object(item) {
        Value::Object(fields) => fields,
        other => return Err(error!(Input, "expected an object with a `role`, and found {}", brief(&other))),
    };
    let is_sharegpt = fields.contains_key("from");
    let name = take_text(&mut fields, &["role", "from"])?
        .ok_or_else(|| error!(Input, "there is no `role` or `from`; {}", named(&fields)))?;
    let is = |known: &&str| known.eq_ignore_ascii_case(name.trim());
    let role = match ROLES.iter().find(|(role, others)| is(role) || others.iter().any(is)) {
        Some(("observation", _)) if is_sharegpt => "tool",
        Some((role, _)) => role,
        None => {
            let near = tokenloom_base::error::suggestion(&name, ROLES.map(|(role, _)| role));
            return Err(error!(Input, "the role `{name:.40}` is not system, user, assistant or tool{near}"));
        }
    };
    let mut message = Message::new(role, "");
    let mut content = take(&mut fields, &["content", "value"]);
    let calls = match is(&"function_call") {
        true => content.take(),
        false => take(&mut fields, &["tool_calls", "function_call"]),
    };
    message.calls = match calls.map(unquoted) {
        Some(Value::Array(calls)) => calls.into_iter().map(call).collect::<Result<_>>()?,
        one => one.into_iter().map(call).collect::<Result<_>>()?,
    };
    ensure!(message.is_answer() || message.calls.is_empty(), Input, "only the assistant can call a tool");
    match content {
        Some(Value::String(text)) => message.text = text,
        Some(Value::Array(parts))
            if !message.is_result() || parts.iter().all(|part| part["type"] == "text") =>
        {
            message.parts = parts.into_iter().map(text_part).collect::<Result<_>>()?;
            message.text = message.parts.concat();
        }
        Some(result) if message.is_result() => message.text = dumps(&result),
        Some(other) => {
            return Err(error!(
                Input,
                "the content should be a string or a list of parts, and is {}",
                brief(&other)
            ));
        }
        None if message.calls.is_empty() => {
            return Err(error!(Input, "there is no `content`, or it is null"));
        }
        None => message.has_null_content = true,
    }
    // Most messages end here, and each look-up has a price.
    if fields.values().any(|value| !value.is_null()) {
        message.has_reasoning_key = fields.get("reasoning").is_some_and(Value::is_string);
        message.reasoning = take_text(&mut fields, &["reasoning_content", "thinking", "reasoning"])?;
        for name in WEIGHTS {
            message.trained &= match take(&mut fields, &[name]) {
                None => true,
                Some(Value::Bool(counts)) => counts,
                Some(weight) if matches!(weight.as_f64(), Some(0.0 | 1.0)) => weight.as_f64() == Some(1.0),
                Some(weight) => {
                    return Err(error!(Input, "`{name}` should be 0 or 1, and is {}", brief(&weight)));
                }
            };
        }
        message.rest = without_nulls(fields);
    }
    Ok(message)
}

fn text_part(part: Value) -> Result<String> {
    let is_text = part["type"].as_str().is_none_or(|kind| kind.ends_with("text"));
    let text = part.as_str().or(part["text"].as_str()).or(part["value"].as_str()).filter(|_| is_text);
    text.map(String::from)
        .ok_or_else(|| error!(Input, "only text parts can be read, and one is {}", brief(&part)))
}

fn call(item: Value) -> Result<Call> {
    let malformed = || error!(Input, "a tool call should be JSON with a `name` and `arguments`");
    let Value::Object(mut rest) = unquoted_object(item) else { return Err(malformed()) };
    let mut function = take(&mut rest, &["function"]);
    let own = function.as_mut().and_then(Value::as_object_mut).unwrap_or(&mut rest);
    let name = take_text(own, &["name"])?.ok_or_else(malformed)?;
    let arguments = take(own, &["arguments", "parameters"]).unwrap_or_else(|| json!({}));
    let mut rest = without_nulls(rest);
    rest.entry("type").or_insert_with(|| "function".into());
    Ok(Call { name, arguments, rest })
}

/// The first of `names` that has a value, in any letter case. It leaves null behind.
pub(super) fn take(fields: &mut Fields, names: &[&str]) -> Option<Value> {
    names.iter().find_map(|name| {
        let mut fields = fields.iter_mut().filter(|(_, value)| !value.is_null());
        fields.find(|(key, _)| key.trim_ascii().eq_ignore_ascii_case(name)).map(|(_, value)| value.take())
    })
}

pub(super) fn take_text(fields: &mut Fields, names: &[&str]) -> Result<Option<String>> {
    match take(fields, names) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(other) => Err(error!(Input, "`{}` should be a string, and is {}", names[0], brief(&other))),
    }
}

fn take_list(fields: &mut Fields, names: &[&str]) -> Result<Vec<Value>> {
    match take(fields, names).filter(|value| value != "").map(unquoted) {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(items)) => Ok(items),
        Some(other) => Err(error!(Input, "`{}` should be a list, and is {}", names[0], brief(&other))),
    }
}

/// ShareGPT files and table cells hold lists as JSON text.
fn unquoted(value: Value) -> Value {
    value.as_str().and_then(|text| parse_record(text).ok()).unwrap_or(value)
}

/// A column of JSON holds each item of a list as text.
pub(super) fn unquoted_object(value: Value) -> Value {
    value.as_str().and_then(|text| parse_record(text).ok()).filter(Value::is_object).unwrap_or(value)
}

fn without_nulls(mut fields: Fields) -> Fields {
    fields.retain(|_, value| !value.is_null());
    fields
}

pub(super) fn named(fields: &Fields) -> String {
    let name = |(key, value): (&String, &Value)| {
        format!("`{key:.40}`{}", if value.is_null() { " (null)" } else { "" })
    };
    let names: Vec<_> = fields.iter().take(30).map(name).collect();
    format!("the fields are {}", if names.is_empty() { "none".into() } else { names.join(", ") })
}

fn brief(value: &Value) -> String {
    format!("`{:.60}`", value.to_string())
}
