//! Records of preference data: a pair's two conversations, or one with a label.

use serde_json::Value;
use tokenloom_base::{Error, Result, ensure, error};

use super::conversation::Message;
use super::shapes::{self, Fields, LISTS, as_context, named, take, take_text};
use super::{Chat, Conversation};

pub(super) const SIDES: [&str; 2] = ["chosen", "rejected"];
/// What starts a turn in the transcripts of Anthropic's HH-RLHF.
const SPEAKERS: [(&str, &str); 2] = [("\n\nHuman:", "user"), ("\n\nAssistant:", "assistant")];

/// What a document is as preference data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preference {
    /// It is none.
    #[default]
    None,
    /// A chosen sequence, and then a rejected one.
    Pair {
        /// The length of the first.
        chosen_tokens: u32,
    },
    /// A sequence that is desirable or not, as KTO has it.
    Label(bool),
}

impl Chat {
    pub(super) fn read_labelled(&self, record: &str) -> Result<(Conversation, Preference)> {
        let (mut fields, field) = (shapes::fields_of(record)?, self.0.field.as_deref());
        let conversation = Conversation::from_fields(&mut fields, field)?;
        Ok((conversation, label(&mut fields).map_or(Preference::None, Preference::Label)))
    }
}

/// Adds the way out to the refusal of `record`, if that is a pair.
pub(super) fn advise_pairs(refusal: Error, record: &str) -> Error {
    match shapes::fields_of(record).is_ok_and(|fields| SIDES.iter().all(|&name| has(&fields, name))) {
        true => {
            error!(Input, "{refusal}; for a preference pair, pass --pairs, or --field chosen for one side")
        }
        false => refusal,
    }
}

impl Conversation {
    /// Reads a preference pair: the prompt with the `chosen` answer, and the same with the `rejected` one.
    ///
    /// Only the answers that differ are trained. A missing side, equal sides or differing prompts are an error.
    ///
    /// ```
    /// # use tokenloom_tokenizer::Conversation;
    /// let record = r#"{"prompt": "Name a knot.", "chosen": "The bowline.", "rejected": "No."}"#;
    /// let [_, rejected] = Conversation::pair_from_json(record)?;
    /// assert_eq!(rejected, Conversation::new().user("Name a knot.").assistant("No."));
    /// # Ok::<(), tokenloom_base::Error>(())
    /// ```
    pub fn pair_from_json(record: &str) -> Result<[Self; 2]> {
        let fields = &mut shapes::fields_of(record)?;
        ensure!(
            SIDES.iter().any(|&name| has(fields, name)) || !has(fields, "label"),
            Input,
            "this is one answer with a `label`, and no pair; leave out --pairs, and the label reaches the batch"
        );
        let [chosen, rejected] = SIDES.map(|name| {
            // A table has no other way to leave a side out.
            let is_empty =
                fields.get(name).is_some_and(|side| side == "" || *side == Value::Array(Vec::new()));
            ensure!(!is_empty, Input, "`{name}` is empty");
            take_side(fields, name)
        });
        let [mut chosen, mut rejected] = with_prompt([chosen?, rejected?], fields)?;
        let shared = shared_messages(&chosen, &rejected)?;
        as_context(&mut chosen[..shared]);
        as_context(&mut rejected[..shared]);

        let length = chosen.len();
        let chosen = Self::of_messages(chosen, fields)?;
        let system = &chosen.messages[..chosen.messages.len() - length];
        let rejected = Self {
            messages: system.iter().cloned().chain(rejected).collect(),
            tools: chosen.tools.clone(),
            documents: chosen.documents.clone(),
            variables: chosen.variables.clone(),
        };
        Ok([chosen, rejected])
    }
}

/// One side as a conversation of its own.
pub(super) fn one_side(fields: &mut Fields, name: &str) -> Result<Vec<Message>> {
    let own = take_side(fields, name)?;
    let prompt = if starts_with_answer(&own) { take_prompt(fields)? } else { None };
    Ok(prompt.into_iter().flatten().chain(own).collect())
}

fn has(fields: &Fields, name: &str) -> bool {
    fields.iter().any(|(key, value)| key.trim_ascii().eq_ignore_ascii_case(name) && !value.is_null())
}

/// A table's cell holds it as text. Any other `label`, such as a topic, is not a preference.
fn label(fields: &mut Fields) -> Option<bool> {
    let label = take(fields, &["label"])?;
    match label.as_str().map_or_else(|| label.to_string(), str::to_ascii_lowercase).trim() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

fn take_side(fields: &mut Fields, name: &str) -> Result<Vec<Message>> {
    let Some(value) = take(fields, &[name]) else {
        return Err(error!(Input, "there is no field `{name}`; {}", named(fields)));
    };
    messages("assistant", value).map_err(|error| error.at(format_args!("in `{name}`")))
}

fn messages(role: &'static str, value: Value) -> Result<Vec<Message>> {
    if let Some(turns) = value.as_str().and_then(transcript) {
        return Ok(turns);
    }
    // A table's cell holds ShareGPT's one message as JSON text. Any other JSON is an answer's own text.
    let object = shapes::unquoted_object(value.clone());
    let is_message = [["from", "value"], ["role", "content"]]
        .iter()
        .any(|keys| keys.iter().all(|key| object.get(key).is_some()));
    shapes::side(role, if is_message { object } else { value })
}

/// The turns of `text`, if it is a transcript.
fn transcript(text: &str) -> Option<Vec<Message>> {
    let mut starts: Vec<_> = SPEAKERS
        .iter()
        .flat_map(|&(marker, role)| text.match_indices(marker).map(move |(at, _)| (at, marker, role)))
        .collect();
    starts.sort_unstable();
    starts.first().filter(|&&(at, _, role)| at == 0 && role == "user")?;
    let ends = starts.iter().skip(1).map(|&(at, ..)| at).chain([text.len()]);
    let turn = |(&(at, marker, role), end): (&(usize, &str, _), usize)| {
        let words = &text[at + marker.len()..end];
        Message::new(role, words.strip_prefix(' ').unwrap_or(words))
    };
    Some(starts.iter().zip(ends).map(turn).collect())
}

fn starts_with_answer(messages: &[Message]) -> bool {
    messages.first().is_some_and(Message::is_answer)
}

fn take_prompt(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let mut prompt = if let Some(prompt) = take(fields, &["prompt"]) {
        messages("user", prompt).map_err(|error| error.at("in `prompt`"))?
    } else if let Some(list) = take(fields, &LISTS) {
        shapes::message_list(list)?
    } else if let Some(instruction) = take_text(fields, &["instruction", "question", "input"])? {
        shapes::alpaca_prompt(instruction, fields)?
    } else {
        return Ok(None);
    };
    // A transcript that is a prompt ends by giving the assistant its turn.
    prompt.pop_if(|last| *last == Message::new("assistant", ""));
    as_context(&mut prompt);
    Ok(Some(prompt))
}

fn no_prompt(fields: &Fields) -> Error {
    error!(
        Input,
        "the answer has no prompt: expected `prompt`, `messages`, `conversations`, `instruction` or `question`; {}",
        named(fields).replace(" (null)", "")
    )
}

/// Each side is a whole conversation, or else only what follows the record's prompt.
fn with_prompt(sides: [Vec<Message>; 2], fields: &mut Fields) -> Result<[Vec<Message>; 2]> {
    if !sides.iter().any(|own| starts_with_answer(own)) {
        return Ok(sides);
    }
    if let Some(prompt) = take_prompt(fields)? {
        let whole = |own: Vec<_>| if starts_with_answer(&own) { [prompt.clone(), own].concat() } else { own };
        return Ok(sides.map(whole));
    }
    match [&sides[0][..], &sides[1][..]] {
        // Any other text may be the prompt under a name that is not known here.
        [[chosen], [rejected]] if !fields.values().any(Value::is_string) => {
            part_at_prompt([&chosen.text, &rejected.text]).ok_or_else(|| no_prompt(fields))
        }
        [[_], _] | [_, [_]] => Err(no_prompt(fields)),
        // The assistant may open a conversation.
        _ => Ok(sides),
    }
}

/// Two texts with an implicit prompt, which is the start that they share, less a last space.
fn part_at_prompt(texts: [&str; 2]) -> Option<[Vec<Message>; 2]> {
    let shared = texts[0].chars().zip(texts[1].chars()).take_while(|(own, other)| own == other);
    let prompt = &texts[0][..shared.map(|(own, _)| own.len_utf8()).sum()];
    let prompt = prompt.strip_suffix(' ').unwrap_or(prompt);
    let side =
        |text: &str| vec![Message::new("user", prompt), Message::new("assistant", &text[prompt.len()..])];
    (!prompt.is_empty()).then(|| texts.map(side))
}

/// The number of messages before the answers that differ.
fn shared_messages(chosen: &[Message], rejected: &[Message]) -> Result<usize> {
    let is_same = |(own, other): &(&Message, &Message)| {
        (own.role, &own.text, &own.reasoning, &own.calls)
            == (other.role, &other.text, &other.reasoning, &other.calls)
    };
    let shared = chosen.iter().zip(rejected).take_while(is_same).count();
    match [chosen.get(shared), rejected.get(shared)] {
        [None, None] => Err(error!(Input, "`chosen` and `rejected` are equal")),
        [None, _] => Err(error!(Input, "`chosen` has no answer of its own: it is the start of `rejected`")),
        [_, None] => Err(error!(Input, "`rejected` has no answer of its own: it is the start of `chosen`")),
        [Some(own), Some(other)] if own.is_answer() && other.is_answer() => Ok(shared),
        _ => Err(error!(Input, "the prompts of `chosen` and `rejected` differ, in message {}", shared + 1)),
    }
}
