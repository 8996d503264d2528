//! Lines up the rendering of a conversation's start with that of the whole.
//!
//! The one need not be a prefix of the other: templates drop earlier reasoning, and move tools or the
//! system message to the last question. So a number is put after each message's text and each call's
//! name, and two renderings are compared from the last number that both have. The numbers' places are
//! believed only if taking them out gives the true rendering byte for byte.

use std::collections::HashMap;

use tokenloom_base::Result;

use super::conversation::Message;
use super::markers;
use super::python::is_space;
use super::quotes::Rendering;
use super::render_input::RenderInput;

const NUMBER_DIGITS: usize = 8;

/// A part of a message: its text, or one of its calls.
#[derive(Clone, Copy)]
struct Part {
    message: usize,
    call: Option<usize>,
}

/// Where a part of a message ends in the whole text.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    pub at: usize,
    pub is_text: bool,
}

/// A rendering without its numbers, and where each first stood.
struct Unnumbered {
    text: String,
    places: HashMap<usize, usize>,
}

/// The rendering of a conversation's start.
pub(super) struct Partial {
    pub text: String,
    /// The last place in it that is known in the whole text.
    pub own: usize,
    /// That place in the whole text.
    pub whole: usize,
}

pub(super) struct Anchors<'a> {
    numbered: RenderInput<'a>,
    sign: String,
    places: HashMap<usize, usize>,
    /// For each message, in the order of the text.
    anchors: Vec<Vec<Anchor>>,
}

impl<'a> Anchors<'a> {
    pub fn new(input: &RenderInput<'a>, rendering: &Rendering) -> Result<Self> {
        let (messages, sign) = (&input.conversation.messages, markers::absent_from(&rendering.text));
        let attempt = |parts: &[Part]| {
            let numbered = input.with_messages(&numbered(input, parts, &sign)).ok()?;
            let whole = unnumbered(&numbered.render_all(false).ok()?, &sign);
            (whole.text == rendering.written()).then_some((numbered, whole.places))
        };
        let mut parts: Vec<_> = messages.iter().enumerate().flat_map(parts_of).collect();
        let mut found = attempt(&parts);
        if found.is_none() {
            // Templates act on some texts and names, such as a question that ends in `</tool_response>`.
            input.afford(parts.len() * messages.len())?;
            parts.retain(|part| attempt(&[*part]).is_some());
            found = attempt(&parts);
        }
        let (numbered, places) = match found {
            Some(found) => found,
            None => (input.with_messages(messages)?, HashMap::new()),
        };
        let mut anchors = vec![Vec::new(); messages.len()];
        for (number, part) in parts.iter().enumerate() {
            let anchor = places.get(&number).map(|&at| Anchor { at, is_text: part.call.is_none() });
            anchors[part.message].extend(anchor);
        }
        anchors.iter_mut().for_each(|own| own.sort_by_key(|anchor| anchor.at));
        Ok(Self { numbered, sign, places, anchors })
    }

    pub fn of(&self, message: usize) -> &[Anchor] {
        &self.anchors[message]
    }

    /// The first anchor of the messages after this one, from the place `floor` on.
    pub fn after(&self, message: usize, floor: usize) -> Option<usize> {
        self.anchors[message + 1..].iter().flatten().map(|anchor| anchor.at).find(|&at| at >= floor)
    }

    /// The first `count` messages.
    pub fn render(&self, count: usize, generation_prompt: bool) -> Result<Partial> {
        let Unnumbered { text, places } =
            unnumbered(&self.numbered.render(count, generation_prompt)?, &self.sign);
        let shared = places.iter().filter_map(|(number, &own)| Some((own, *self.places.get(number)?)));
        let (own, whole) = shared.max().unwrap_or_default();
        Ok(Partial { text, own, whole })
    }
}

/// A system message may be moved, and an empty answer may be written otherwise than any other.
fn parts_of((index, message): (usize, &Message)) -> impl Iterator<Item = Part> {
    let is_blank = message.text.trim_matches(is_space).is_empty();
    let text = (!(message.is_instruction() || message.is_answer() && is_blank)).then_some(None);
    text.into_iter().chain((0..message.calls.len()).map(Some)).map(move |call| Part { message: index, call })
}

fn numbered(input: &RenderInput, parts: &[Part], sign: &str) -> Vec<Message> {
    let mut messages = input.conversation.messages.clone();
    for (number, part) in parts.iter().enumerate() {
        let (message, number) = (&mut messages[part.message], format!("{sign}{number:0NUMBER_DIGITS$}"));
        let append = |text: &mut String| text.insert_str(text.trim_end_matches(is_space).len(), &number);
        match part.call.map(|call| &mut message.calls[call]) {
            Some(call) => match call.rest.get_mut("id") {
                Some(serde_json::Value::String(id)) if input.profile.forms.names_by_id => append(id),
                _ => append(&mut call.name),
            },
            None => [&mut message.text].into_iter().chain(message.parts.last_mut()).for_each(append),
        }
    }
    messages
}

fn unnumbered(mut numbered: &str, sign: &str) -> Unnumbered {
    let (mut text, mut places) = (String::with_capacity(numbered.len()), HashMap::new());
    while let Some((before, rest)) = numbered.split_once(sign) {
        text += before;
        let (number, rest) = rest.split_at_checked(NUMBER_DIGITS).unwrap_or(("", rest));
        if let Ok(number) = number.parse() {
            places.entry(number).or_insert(text.len());
        }
        numbered = rest;
    }
    Unnumbered { text: text + numbered, places }
}
