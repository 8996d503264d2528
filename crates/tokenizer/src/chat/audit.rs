//! Makes sure that a template kept every part of every message, and put it where the spans say.
//!
//! Most parts are simply found in the text. One that is not may have been escaped or reworded, so it
//! is changed and rendered again: the first byte that differs shows where it went, if anywhere.

use std::ops::Range;

use tokenloom_base::{Error, ErrorKind, Result, error};

use super::conversation::Message;
use super::forms::Parts;
use super::markers::common_prefix;
use super::profile::TemplateProfile;
use super::python::is_space;
use super::quotes::Rendering;
use super::render_input::RenderInput;
use super::spans::{OUT_OF_TURN, Span, uncertain};

const END_OF_THOUGHT: &str = "</think>";
/// A text of this length may be found by chance.
const CHANCE_BYTES: usize = 4;
/// What is added to a part to see where it goes.
const CHANGE: char = '~';

/// Whether a message's reasoning has to be in the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reasoning {
    Optional,
    Needed,
}

#[derive(Clone, Copy)]
enum Part {
    Reasoning,
    /// Reasoning that stands in the text, before [`END_OF_THOUGHT`].
    Thought,
    Text,
    Call(usize),
}

/// What has to be found of `message`, in the order that templates write it.
fn parts(message: &Message, reasoning: Reasoning) -> impl Iterator<Item = (Part, &str)> {
    let with_reasoning = reasoning == Reasoning::Needed;
    let (thought, text) = match message.text.rsplit_once(END_OF_THOUGHT).filter(|_| message.is_answer()) {
        Some((before, text)) => (before.rsplit("<think>").next(), text),
        None => (None, message.text.as_str()),
    };
    let reasoning = [(Part::Reasoning, message.reasoning.as_deref()), (Part::Thought, thought)];
    let reasoning =
        reasoning.into_iter().filter_map(move |(part, text)| Some((part, text.filter(|_| with_reasoning)?)));
    let calls = message.calls.iter().enumerate().map(|(index, call)| (Part::Call(index), call.name.as_str()));
    let all = reasoning.chain([(Part::Text, text)]).chain(calls);
    all.map(|(part, text)| (part, text.trim_matches(is_space))).filter(|(_, text)| !text.is_empty())
}

fn changed(message: &Message, part: Part) -> Message {
    let mut message = message.clone();
    match part {
        Part::Reasoning => message.reasoning.iter_mut().for_each(|text| text.push(CHANGE)),
        Part::Text => {
            [&mut message.text].into_iter().chain(message.parts.last_mut()).for_each(|text| text.push(CHANGE))
        }
        Part::Thought => {
            for text in [&mut message.text].into_iter().chain(&mut message.parts) {
                *text = text.replace(END_OF_THOUGHT, &format!("{CHANGE}{END_OF_THOUGHT}"));
            }
        }
        Part::Call(index) => message.calls[index].name.push(CHANGE),
    }
    message
}

const INLINE: &str = "; pass --inline-tools to write tools as text";

fn lost(what: &str, index: usize, message: &Message, advice: &'static str) -> Error {
    error!(Input, "the chat template would lose {what} message {} ({}){advice}", index + 1, message.role)
        .reworded(|text| text.naming(advice))
}

fn lost_reasoning(index: usize, message: &Message, is_kept_when_last: bool) -> Error {
    let advice = match is_kept_when_last {
        true => {
            "; pass --split-turns to train it in a sequence of its own, or --allow-lost-reasoning to train without it"
        }
        false => {
            "; it does so even in a last answer, so --split-turns cannot keep it: pass --allow-lost-reasoning to train without it"
        }
    };
    lost("the reasoning in", index, message, advice)
}

/// Says what was lost of a message, and what would keep it.
fn refusal(input: &RenderInput, index: usize, part: Part) -> Error {
    let (TemplateProfile { forms, .. }, message) = (input.profile, &input.conversation.messages[index]);
    let (what, advice) = match part {
        Part::Call(_) if forms.names_by_id => (
            "the tool's name in",
            "; it writes only a call's `id`, so leave that out, or put the name in it, as in `functions.NAME:0`",
        ),
        Part::Call(_) if forms.needs_null && !message.has_null_content => (
            "the tool call in",
            "; it writes calls only where `content` is null: make it so, or pass --inline-tools",
        ),
        Part::Call(_) => ("the tool call in", INLINE),
        Part::Text if message.is_result() => ("the tool result in", INLINE),
        Part::Text if !message.calls.is_empty() => ("the text beside the tool call in", INLINE),
        Part::Text if forms.parts == Parts::Needed && message.parts.is_empty() => {
            ("the text of", "; it takes `content` only as a list of parts")
        }
        Part::Text if message.is_instruction() && is_in_prompt(input, index) => {
            ("the text of", "; it writes that only in a prompt, so pass --split-turns")
        }
        Part::Text => ("the text of", ""),
        Part::Reasoning if reads_other_key(input, index) => (
            "the reasoning in",
            "; it reads that only from a key `reasoning`, with --split-turns too: rename it, or pass --allow-lost-reasoning",
        ),
        Part::Reasoning | Part::Thought => {
            return lost_reasoning(index, message, is_written(input, index, part, index + 1, false));
        }
    };
    lost(what, index, message, advice)
}

/// Whether a part of a message shows in the rendering of the first `count`.
fn is_written(input: &RenderInput, index: usize, part: Part, count: usize, generation_prompt: bool) -> bool {
    let mut messages = input.conversation.messages[..count].to_vec();
    messages[index] = changed(&messages[index], part);
    differs(input, &messages, generation_prompt)
}

/// Whether `messages` are written otherwise than as many of the conversation's own.
fn differs(input: &RenderInput, messages: &[Message], generation_prompt: bool) -> bool {
    let other = input.with_messages(messages).and_then(|other| other.render_all(generation_prompt));
    other.is_ok_and(|other| input.render(messages.len(), generation_prompt).is_ok_and(|text| text != other))
}

fn reads_other_key(input: &RenderInput, index: usize) -> bool {
    let mut messages = input.conversation.messages[..=index].to_vec();
    messages[index].has_reasoning_key = true;
    differs(input, &messages, false)
}

fn is_in_prompt(input: &RenderInput, index: usize) -> bool {
    let answer = input.conversation.messages.iter().position(Message::is_answer);
    answer.is_some_and(|answer| index < answer && is_written(input, index, Part::Text, answer, true))
}

/// Refuses calls for a template that never writes one, before it can trip over them.
pub(super) fn check_calls_are_written(messages: &[Message], writes_calls: bool) -> Result<()> {
    match messages.iter().position(|message| !writes_calls && !message.calls.is_empty()) {
        Some(index) => Err(lost("the tool call in", index, &messages[index], INLINE)),
        None => Ok(()),
    }
}

/// Refuses reasoning that stands beside an answer's text, for a format that has no place for it.
pub(super) fn check_no_reasoning(messages: &[Message], reasoning: impl Fn(usize) -> Reasoning) -> Result<()> {
    let has_some = |&index: &usize| {
        matches!(parts(&messages[index], reasoning(index)).next(), Some((Part::Reasoning, _)))
    };
    match (0..messages.len()).find(has_some) {
        Some(index) => Err(lost_reasoning(index, &messages[index], false)),
        None => Ok(()),
    }
}

/// An answer is often in `doubt` only because the template left something out, which is then the reason.
pub(super) fn explain(input: &RenderInput, rendering: &Rendering, doubt: Error) -> Error {
    match doubt.kind() {
        ErrorKind::Limit => doubt,
        _ => check(input, rendering, &[], |_| Reasoning::Optional).err().unwrap_or(doubt),
    }
}

/// A message that has a span must lie in it, and any other between the spans around it.
pub(super) fn check(
    input: &RenderInput,
    rendering: &Rendering,
    spans: &[Span],
    reasoning: impl Fn(usize) -> Reasoning,
) -> Result<()> {
    let (mut audit, mut ahead, mut floor) = (Audit { input, rendering, spans, cursor: 0 }, spans, 0);
    for index in 0..input.conversation.messages.len() {
        match ahead.first() {
            Some(own) if own.message == index => {
                (ahead, floor) = (&ahead[1..], own.bytes.end);
                audit.message(index, own.bytes.clone(), own.resumed.is_some(), reasoning(index))?;
            }
            next => {
                let place = floor..next.map_or(rendering.text.len(), |span| span.bytes.start);
                audit.message(index, place, false, reasoning(index))?;
            }
        }
    }
    Ok(())
}

/// The same for one answer alone.
pub(super) fn check_answer(
    input: &RenderInput,
    rendering: &Rendering,
    span: &Span,
    reasoning: Reasoning,
) -> Result<()> {
    Audit { input, rendering, spans: &[], cursor: 0 }.message(
        span.message,
        span.bytes.clone(),
        false,
        reasoning,
    )
}

struct Audit<'a> {
    input: &'a RenderInput<'a>,
    rendering: &'a Rendering,
    spans: &'a [Span],
    /// Where the last part that was found ends.
    cursor: usize,
}

impl Audit<'_> {
    /// The text of an answer that `resumes` after its results has been found already.
    fn message(
        &mut self,
        index: usize,
        place: Range<usize>,
        resumes: bool,
        reasoning: Reasoning,
    ) -> Result<()> {
        let Self { input, rendering, spans, .. } = *self;
        let (message, text) = (&input.conversation.messages[index], &rendering.text);
        self.cursor = self.cursor.clamp(place.start, place.end);
        for (part, words) in
            parts(message, reasoning).filter(|(part, _)| !(resumes && matches!(part, Part::Text)))
        {
            let is_often_dropped =
                message.is_instruction() || matches!(part, Part::Reasoning | Part::Thought);
            let found = memchr::memmem::find(&text.as_bytes()[self.cursor..place.end], words.as_bytes());
            match found.filter(|_| !is_often_dropped || words.len() > CHANCE_BYTES) {
                // Some templates move a system message, so it says nothing of where the next one is.
                Some(_) if message.is_instruction() => continue,
                Some(at) => {
                    self.cursor += at + words.len();
                    continue;
                }
                None => {}
            }
            let other = input.render_with(index, &changed(message, part), rendering.generation_prompt)?;
            if other.matches(CHANGE).count() <= text.matches(CHANGE).count() {
                // A server would leave it out of this prompt too.
                if rendering.generation_prompt && message.is_instruction() && is_in_prompt(input, index) {
                    continue;
                }
                return Err(refusal(input, index, part));
            }
            let at = common_prefix(text, &other);
            let is_trained = || spans.iter().any(|span| span.bytes.contains(&at) && span.bytes.start != at);
            if !(place.start..=place.end).contains(&at) && (!message.is_instruction() || is_trained()) {
                return Err(uncertain(index, OUT_OF_TURN));
            }
        }
        Ok(())
    }
}
