//! ChatGLM3's own way to build ids, which no template gives: role, metadata line and text are each
//! encoded apart.

use tokenloom_base::{Result, error};

use super::Marked;
use super::conversation::{Conversation, Message};
use super::python::dumps_indented;
use crate::tokenizer::{Encoder, Id};
use crate::{Special, Tokenizer};

/// What the model's stock template starts with.
pub(super) const PREFIX: &str = "[gMASK]sop";
const ASSISTANT: &str = "<|assistant|>";

/// A message's role token, its metadata line and its text.
fn pieces(message: &Message) -> (&'static str, String, String) {
    let role = match message.role {
        "assistant" => ASSISTANT,
        "user" => "<|user|>",
        _ if message.is_result() => "<|observation|>",
        _ => "<|system|>",
    };
    let metadata = message.rest.get("metadata").and_then(|metadata| metadata.as_str()).unwrap_or_default();
    let tools = message.rest.get("tools").filter(|_| message.is_instruction());
    let tools = tools.map(|tools| format!("\n{}", dumps_indented(tools, Some(4)))).unwrap_or_default();
    (role, format!("{metadata}\n"), format!("{}{tools}", message.text))
}

/// The ids as text, for reading. The space stands for the one that SentencePiece puts before a text.
pub(super) fn render(conversation: &Conversation, generation_prompt: bool) -> String {
    let turns =
        conversation.messages.iter().map(pieces).map(|(role, line, text)| format!("{role}{line} {text}"));
    format!("{PREFIX}{}{}", turns.collect::<String>(), if generation_prompt { ASSISTANT } else { "" })
}

/// Appends the ids, and for each whether it belongs to one of the `wanted` answers. The token after
/// an answer ends it: the next role, or EOS, as in the model's own fine-tuning.
pub(super) fn encode<T: Id>(
    (tokenizer, encoder, special): (&Tokenizer, &mut Encoder<T>, Special),
    conversation: &Conversation,
    (wanted, generation_prompt): (&[usize], bool),
    Marked { ids, loss, .. }: &mut Marked<T>,
) -> Result<()> {
    let id = |id: Option<u32>| {
        id.map(T::narrow).ok_or_else(|| error!(Settings, "this tokenizer lacks ChatGLM3's roles"))
    };
    ids.extend(tokenizer.prefix().iter().copied().map(T::narrow));
    loss.resize(ids.len(), false);
    let mut counts = false;
    for (index, message) in conversation.messages.iter().enumerate() {
        let (role, line, text) = pieces(message);
        ids.push(id(tokenizer.token_id(role))?);
        loss.push(counts);
        counts = wanted.binary_search(&index).is_ok();
        encoder.encode(&line, Special::Text, ids)?;
        encoder.encode(&text, special, ids)?;
        loss.resize(ids.len(), counts);
    }
    if generation_prompt {
        ids.push(id(tokenizer.token_id(ASSISTANT))?);
    } else if conversation.ends_with_answer() {
        ids.push(id(tokenizer.eos_id())?);
    }
    loss.resize(ids.len(), counts);
    Ok(())
}
