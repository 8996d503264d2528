//! A conversation, whatever shape its record had.

use serde_json::{Map, Value, json};

use super::python::dumps;

/// Messages, with the tools and documents that go with them.
///
/// ```
/// # use tokenloom_tokenizer::Conversation;
/// let alpaca = Conversation::from_json(r#"{"instruction": "Name a knot.", "output": "The bowline."}"#)?;
/// assert_eq!(alpaca, Conversation::new().user("Name a knot.").assistant("The bowline."));
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Conversation {
    pub(super) messages: Vec<Message>,
    pub(super) tools: Option<Value>,
    pub(super) documents: Option<Value>,
    /// The record's own template variables.
    pub(super) variables: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Message {
    /// As templates spell it.
    pub role: &'static str,
    pub text: String,
    /// The same text, if the record gave it in parts.
    pub parts: Vec<String>,
    /// Whether the record gave no text beside the calls, as opposed to an empty one.
    pub has_null_content: bool,
    pub reasoning: Option<String>,
    /// Whether the record has that under `reasoning`, which is the only key that some templates read.
    pub has_reasoning_key: bool,
    pub calls: Vec<Call>,
    /// False for an answer that the record marks as context only.
    pub trained: bool,
    /// The keys that only a template may know, such as `name`.
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub name: String,
    /// An object, or the JSON text of one.
    pub arguments: Value,
    /// The keys beside `function`, such as `id`.
    pub rest: Map<String, Value>,
}

impl Message {
    pub fn new(role: &'static str, text: impl Into<String>) -> Self {
        let (parts, calls, rest) = Default::default();
        Self {
            role,
            text: text.into(),
            parts,
            has_null_content: false,
            reasoning: None,
            has_reasoning_key: false,
            calls,
            trained: true,
            rest,
        }
    }

    pub fn is_answer(&self) -> bool {
        self.role == "assistant"
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.role, "system" | "developer")
    }

    pub fn is_result(&self) -> bool {
        matches!(self.role, "tool" | "ipython" | "observation")
    }

    fn append(&mut self, text: &str) {
        self.text += if self.text.is_empty() { "" } else { "\n" };
        self.text += text;
        self.parts.clear();
    }
}

impl Call {
    /// The arguments as a value, if they are one or are JSON text.
    pub fn parsed_arguments(&self) -> Option<Value> {
        match &self.arguments {
            Value::String(text) if text.trim().is_empty() => Some(json!({})),
            Value::String(text) => serde_json::from_str(text).ok(),
            value => Some(value.clone()),
        }
    }
}

impl Conversation {
    /// A conversation with no message yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a system message.
    pub fn system(self, text: impl Into<String>) -> Self {
        self.with(Message::new("system", text))
    }

    /// Adds a message of the user's.
    pub fn user(self, text: impl Into<String>) -> Self {
        self.with(Message::new("user", text))
    }

    /// Adds an answer.
    pub fn assistant(self, text: impl Into<String>) -> Self {
        self.with(Message::new("assistant", text))
    }

    pub(super) fn with(mut self, message: Message) -> Self {
        self.messages.push(message);
        self
    }

    pub(super) fn ends_with_answer(&self) -> bool {
        self.messages.last().is_some_and(Message::is_answer)
    }

    pub(super) fn uses_tools(&self) -> bool {
        self.tools.is_some()
            || self.messages.iter().any(|message| message.is_result() || !message.calls.is_empty())
    }

    /// The same conversation with its tools, calls and results as text, in the tags that Hermes and
    /// Qwen models use. Results become the user's, and those in a row share a turn, so roles alternate.
    pub(super) fn with_tools_inline(&self) -> Self {
        let (mut messages, mut follows_result) = (Vec::<Message>::new(), false);
        for mut message in self.messages.iter().cloned() {
            for call in std::mem::take(&mut message.calls) {
                let arguments = call.parsed_arguments().unwrap_or(call.arguments);
                let call = dumps(&json!({"name": call.name, "arguments": arguments}));
                message.append(&format!("<tool_call>\n{call}\n</tool_call>"));
            }
            let joins = std::mem::replace(&mut follows_result, message.is_result());
            if message.is_result() {
                message =
                    Message::new("user", format!("<tool_response>\n{}\n</tool_response>", message.text));
            }
            match messages.last_mut() {
                Some(last) if joins && message.role == "user" => last.append(&message.text),
                _ => messages.push(message),
            }
        }
        // Some templates refuse a system message, and others would lose their default one to it.
        if let (Some(Value::Array(tools)), Some(first)) = (&self.tools, messages.first_mut()) {
            let lines: String = tools.iter().map(|tool| dumps(tool) + "\n").collect();
            let (tools, text) = (format!("<tools>\n{lines}</tools>"), &first.text);
            first.text = if first.is_instruction() {
                format!("{text}\n\n{tools}")
            } else {
                format!("{tools}\n\n{text}")
            };
            first.parts.clear();
        }
        Self { messages, tools: None, documents: self.documents.clone(), variables: self.variables.clone() }
    }
}
