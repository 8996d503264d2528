//! Makes sure that a template kept every part of every message, and put it where the spans say.
//!
//! Most parts are simply found in the text. One that is not may have been escaped or reworded, so it
//! is changed and rendered again: the first byte that differs shows where it went, if anywhere.

use std::ops::Range;

use tokenloom_base::{Error, Result, error};

use super::conversation::Message;
use super::python::is_space;
use super::quotes::Rendering;
use super::render_input::RenderInput;
use super::spans::{Span, common_prefix, uncertain};

const END_OF_THOUGHT: &str = "</think>";

#[derive(Clone, Copy)]
enum Part {
    Reasoning,
    /// Reasoning that stands in the text, before [`END_OF_THOUGHT`].
    Thought,
    Text,
    Call(usize),
}

/// What has to be found of `message`, in the order that templates write it.
fn parts(message: &Message, with_reasoning: bool) -> impl Iterator<Item = (Part, &str)> {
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
        Part::Reasoning => message.reasoning.iter_mut().for_each(|text| text.push('~')),
        Part::Text => {
            [&mut message.text].into_iter().chain(message.parts.last_mut()).for_each(|text| text.push('~'))
        }
        Part::Thought => {
            for text in [&mut message.text].into_iter().chain(&mut message.parts) {
                *text = text.replace(END_OF_THOUGHT, &format!("~{END_OF_THOUGHT}"));
            }
        }
        Part::Call(index) => message.calls[index].name.push('~'),
    }
    message
}

fn lost(index: usize, message: &Message, part: Part) -> Error {
    let inline = "; pass --inline-tools to write tools as text";
    let (what, advice) = match part {
        Part::Call(_) => ("the tool call in", inline),
        Part::Text if message.is_result() => ("the tool result in", inline),
        Part::Text if !message.calls.is_empty() => ("the text beside the tool call in", inline),
        Part::Text => ("the text of", ""),
        Part::Reasoning | Part::Thought => {
            ("the reasoning in", "; pass --allow-lost-reasoning to train without it")
        }
    };
    error!(Input, "the chat template would lose {what} message {} ({}){advice}", index + 1, message.role)
        .reworded(|text| text.naming(advice))
}

/// Refuses calls for a template that never writes one, before it can trip over them.
pub(super) fn check_calls_are_written(messages: &[Message], writes_calls: bool) -> Result<()> {
    match messages.iter().position(|message| !writes_calls && !message.calls.is_empty()) {
        Some(index) => Err(lost(index, &messages[index], Part::Call(0))),
        None => Ok(()),
    }
}

/// Refuses reasoning that stands beside an answer's text, for a format that has no place for it.
pub(super) fn check_no_reasoning(
    messages: &[Message],
    needs_reasoning: impl Fn(usize) -> bool,
) -> Result<()> {
    let has_some =
        |index: &usize| matches!(parts(&messages[*index], true).next(), Some((Part::Reasoning, _)));
    match (0..messages.len()).filter(has_some).find(|&index| needs_reasoning(index)) {
        Some(index) => Err(lost(index, &messages[index], Part::Reasoning)),
        None => Ok(()),
    }
}

/// A message that has a span must lie in it, and any other between the spans around it. Reasoning is
/// looked for in the messages that `needs_reasoning` picks.
pub(super) fn check(
    input: &RenderInput,
    rendering: &Rendering,
    mut spans: &[Span],
    needs_reasoning: impl Fn(usize) -> bool,
) -> Result<()> {
    let (text, all_spans) = (&rendering.text, spans);
    let (mut floor, mut cursor) = (0, 0);
    for (index, message) in input.conversation.messages.iter().enumerate() {
        let place: Range<usize> = match spans.first() {
            Some((own, span)) if *own == index => {
                (spans, floor) = (&spans[1..], span.end);
                span.clone()
            }
            next => floor..next.map_or(text.len(), |(_, span)| span.start),
        };
        cursor = cursor.clamp(place.start, place.end);
        for (part, words) in parts(message, needs_reasoning(index)) {
            match memchr::memmem::find(&text.as_bytes()[cursor..place.end], words.as_bytes()) {
                // Some templates move a system message, so it says nothing of where the next one is.
                Some(_) if message.is_instruction() => continue,
                Some(at) => {
                    cursor += at + words.len();
                    continue;
                }
                None => {}
            }
            let other = input.render_with(index, &changed(message, part), rendering.generation_prompt)?;
            let at = common_prefix(text, &other);
            let is_trained = || all_spans.iter().any(|(_, span)| span.contains(&at) && span.start != at);
            match at == other.len() {
                true => return Err(lost(index, message, part)),
                false
                    if (place.start..=place.end).contains(&at)
                        || message.is_instruction() && !is_trained() => {}
                false => return Err(uncertain(index, "the template writes it out of turn")),
            }
        }
    }
    Ok(())
}
