//! Small conversations of known words, by which a template is asked what it does. The words are digits,
//! which come through any filter.

use serde_json::{Map, Value, json};

use super::conversation::{Call, Conversation, Message};

pub(super) const QUESTION: &str = "7401";
pub(super) const ANSWER: &str = "7402";
pub(super) const REPLY: &str = "7403";
const LAST_ANSWER: &str = "7404";
pub(super) const TOOL: &str = "f7405";
pub(super) const ARGUMENT: &str = "7406";
const REASONING: &str = "7407";
/// Mistral's templates insist on nine characters.
pub(super) const ID: &str = "a00000001";

/// What a template needs of any conversation.
#[derive(Clone, Copy, Default)]
pub(super) struct Samples {
    pub with_tools: bool,
    pub with_system: bool,
}

impl Samples {
    /// A conversation up to its first question.
    pub fn asked(self) -> Conversation {
        let key = json!({"type": "string", "description": "7408"});
        let parameters = json!({"type": "object", "properties": {"key": key}, "required": ["key"]});
        let function = json!({"name": TOOL, "description": "7409", "parameters": parameters});
        let tools = self.with_tools.then(|| json!([{"type": "function", "function": function}]));
        let start = Conversation { tools, ..Conversation::new() };
        if self.with_system { start.system("7400") } else { start }.user(QUESTION)
    }

    pub fn answered(self) -> Conversation {
        self.asked().assistant(ANSWER)
    }

    pub fn two_rounds(self) -> Conversation {
        self.answered().user(REPLY).assistant(LAST_ANSWER)
    }

    /// So many calls in one answer, their results, and a last answer.
    pub fn calling(self, calls: usize) -> Conversation {
        let (mut answer, mut results) = (Message { calls: Vec::new(), ..call(ID) }, Vec::new());
        for number in 1..=calls {
            let id = format!("a{number:08}");
            answer.calls.extend(call(&id).calls);
            results.push(result(&id));
        }
        results.into_iter().fold(self.asked().with(answer), Conversation::with).assistant(LAST_ANSWER)
    }

    /// Conversations that between them show how a template writes answers of this kind.
    pub fn like(self, calls: bool, reasoning: bool) -> Vec<Conversation> {
        let mut samples = vec![self.answered(), self.two_rounds()];
        if calls {
            let twice = self.calling(1).user(REPLY).with(call("a00000002")).with(result("a00000002"));
            // Beside a call there may be no text, an empty one or some.
            let beside = |text: &str| {
                self.asked().with(Message { text: text.into(), has_null_content: false, ..call(ID) })
            };
            let answered = ["", ANSWER].map(|text| beside(text).with(result(ID)).assistant(LAST_ANSWER));
            samples.extend([self.calling(1), self.calling(2), twice, beside("")].into_iter().chain(answered));
        }
        let answers = samples.iter_mut().flat_map(|sample| &mut sample.messages);
        for answer in answers.filter(|message| reasoning && message.is_answer()) {
            (answer.reasoning, answer.has_reasoning_key) = (Some(REASONING.into()), true);
        }
        samples
    }
}

pub(super) fn call(id: &str) -> Message {
    let rest = Map::from_iter([("id".into(), id.into()), ("type".into(), "function".into())]);
    let call = Call { name: TOOL.into(), arguments: json!({"key": ARGUMENT}), rest };
    Message { calls: vec![call], has_null_content: true, ..Message::new("assistant", "") }
}

pub(super) fn result(id: &str) -> Message {
    let rest = [("tool_call_id", id), ("name", TOOL)].map(|(key, text)| (key.into(), Value::from(text)));
    Message { rest: Map::from_iter(rest), ..Message::new("tool", REPLY) }
}
