//! Where each answer lies in a rendering, for a template that does not say.
//!
//! An answer is what a model would have to write: from the end of the generation prompt through the
//! marker that it stops on. The plain rule renders the prompt of each answer, which takes quadratic time.
//! The fast one looks for the text that such a prompt ends in, and then for the first stop. It is used
//! only for the kinds of conversation on which the two agree, and only where it finds one place for each
//! answer.

use std::ops::Range;

use tokenloom_base::{Error, Result, error};

use super::anchors::{Anchors, Partial};
use super::conversation::Conversation;
use super::openings::end_of_thought;
use super::profile::TemplateProfile;
use super::python::is_space;
use super::quotes::Rendering;
use super::render_input::RenderInput;

/// An answer's bytes in the rendering.
#[derive(Clone, PartialEq)]
pub(super) struct Span {
    /// Its place among the messages.
    pub message: usize,
    pub bytes: Range<usize>,
    /// Its text, where that is written after the results of its calls, as by Gemma 4.
    pub resumed: Option<Range<usize>>,
}

/// How an answer's generation prompt meets the whole text.
pub(super) struct Start {
    /// The bytes at the prompt's end that the text does not have, such as a forced `<think>`.
    pub unmatched: usize,
    /// The text from the prompt's end to the answer: a header, for a template with no generation prompt.
    pub header: Range<usize>,
}

/// The spans of the answers at the sorted places `wanted`.
pub(super) fn find(input: &RenderInput, rendering: &Rendering, wanted: &[usize]) -> Result<Vec<Span>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    match input.profile.suits_fast_rule(input.conversation).then(|| by_header(input, rendering)).flatten() {
        Some(mut spans) => {
            spans.retain(|span| wanted.binary_search(&span.message).is_ok());
            Ok(spans)
        }
        None => by_prompts(input, rendering, wanted),
    }
}

fn answers(conversation: &Conversation) -> Vec<usize> {
    (0..conversation.messages.len()).filter(|&index| conversation.messages[index].is_answer()).collect()
}

fn by_header(input: &RenderInput, rendering: &Rendering) -> Option<Vec<Span>> {
    let (TemplateProfile { openings, endings, .. }, text) = (input.profile, &rendering.text);
    let header = openings.header.as_ref()?;
    let starts = rendering.find(&header.text, 0..endings.answered_length(text)).map(|found| {
        let sequel = header.sequels.iter().find(|&sequel| text[found.end..].starts_with(sequel));
        found.end + sequel.map_or(0, String::len)
    });
    let (starts, answers): (Vec<_>, _) = (starts.collect(), answers(input.conversation));
    let limits = starts.iter().skip(1).copied().chain([text.len()]);
    let span = |((&message, &start), limit)| {
        let end = rendering.first_of(&endings.stops, start..limit)?.end;
        Some(Span { message, bytes: start..end, resumed: None })
    };
    (starts.len() == answers.len()).then(|| answers.iter().zip(&starts).zip(limits).map(span).collect())?
}

fn by_prompts(input: &RenderInput, rendering: &Rendering, wanted: &[usize]) -> Result<Vec<Span>> {
    input.afford(wanted.iter().sum())?;
    let (rule, mut floor) = (PlainRule::new(input, rendering)?, 0);
    let span = |&index: &usize| {
        let span = rule.span(index, rule.start(index)?.header.end)?;
        let previous = std::mem::replace(&mut floor, span.resumed.as_ref().unwrap_or(&span.bytes).end);
        if previous <= span.bytes.start { Ok(span) } else { Err(uncertain(index, OUT_OF_TURN)) }
    };
    wanted.iter().map(span).collect()
}

pub(super) struct PlainRule<'a> {
    input: &'a RenderInput<'a>,
    rendering: &'a Rendering,
    anchors: Anchors<'a>,
}

impl<'a> PlainRule<'a> {
    pub fn new(input: &'a RenderInput<'a>, rendering: &'a Rendering) -> Result<Self> {
        Ok(Self { input, rendering, anchors: Anchors::new(input, rendering)? })
    }

    fn render(&self, index: usize, count: usize, generation_prompt: bool) -> Result<Partial> {
        self.anchors.render(count, generation_prompt).map_err(|error| match error.kind() {
            tokenloom_base::ErrorKind::Limit => error,
            _ => uncertain(index, &error.to_string()),
        })
    }

    pub fn start(&self, index: usize) -> Result<Start> {
        let (TemplateProfile { openings, markers, .. }, text) = (self.input.profile, &self.rendering.text);
        let prompt = match (self.render(index, index, true), &openings.header) {
            // Few templates can prompt for an answer that nothing comes before.
            (Err(_), Some(header)) if index == 0 => Partial { text: header.text.clone(), own: 0, whole: 0 },
            (prompt, _) => prompt?,
        };
        let first = self.anchors.of(index).first().map(|anchor| anchor.at);
        let place = prompt.whole..first.or_else(|| self.anchors.after(index, 0)).unwrap_or(text.len());
        if place.start > place.end {
            return Err(uncertain(index, OUT_OF_TURN));
        }
        let tail = &prompt.text[prompt.own..];
        let (matched, end) = self.meet(index, tail, place.clone()).ok_or_else(|| {
            uncertain(index, "the template does not write the header before it that a prompt for it has")
        })?;
        let after = &text[end..place.end];
        // A finished turn may have only the end of an empty thought that the prompt has whole.
        if let Some(close) =
            end_of_thought(markers, &tail[matched..]).filter(|close| after.starts_with(close))
        {
            return Ok(Start { unmatched: 0, header: end + close.len()..end + close.len() });
        }
        // A header is never the model's, even where the prompt lacks it.
        let header = openings.header.as_ref().filter(|header| !tail[..matched].contains(&header.text));
        let found = header.and_then(|header| self.rendering.find(&header.text, end..place.end).next());
        let found = found.filter(|found| text[end..found.start].trim().is_empty());
        Ok(Start { unmatched: tail.len() - matched, header: end..found.map_or(end, |found| found.end) })
    }

    /// How much of a prompt's `tail` the text has in `place`, and where that ends.
    fn meet(&self, index: usize, tail: &str, place: Range<usize>) -> Option<(usize, usize)> {
        let (TemplateProfile { openings, markers, .. }, text) = (self.input.profile, &self.rendering.text);
        if let Some((matched, length)) = openings.shared(markers, tail, &text[place.clone()]) {
            return Some((matched, place.start + length));
        }
        let (matched, length) = markers.loose_parting(tail, &text[place.clone()]);
        let parting = (matched, place.start + length);
        let follows_result = index > 0 && self.input.conversation.messages[index - 1].is_result();
        let header =
            openings.header.as_ref().and_then(|header| Some((&header.text, tail.rfind(&header.text)?)));
        let Some((header, at)) = header else {
            // After a result there may be no header, and the prompt may have one marker more.
            let lacking = tail[matched..].trim();
            return (follows_result && markers.spellings(lacking) == [lacking]).then_some(parting);
        };
        let floor = parting.1.min(place.start + at);
        if let Some(found) = self.rendering.find(header, place.clone()).find(|found| found.end > floor) {
            let (sequel, rest) = (&tail[at + header.len()..], &text[found.end..place.end]);
            let (matched, length) =
                openings.shared(markers, sequel, rest).unwrap_or_else(|| markers.loose_parting(sequel, rest));
            return Some((at + header.len() + matched, found.end + length));
        }
        // An answer may think where the header closes the thought, or go on from a result with no header.
        (matched > at || follows_result && matched == at).then(|| self.before_thought(tail, parting))
    }

    /// An answer that fills a thought which the prompt leaves empty has to open it too.
    fn before_thought(&self, tail: &str, (matched, end): (usize, usize)) -> (usize, usize) {
        let open = tail[matched..].trim().strip_prefix("</").map(|name| format!("<{name}"));
        let before = |text: &str| {
            let rest = text.trim_end().strip_suffix(open.as_ref()?)?;
            // White space after a marker is the model's, and after a role's name it ends the header.
            Some(if rest.trim_end().ends_with('>') { rest.trim_end().len() } else { rest.len() })
        };
        before(&tail[..matched]).zip(before(&self.rendering.text[..end])).unwrap_or((matched, end))
    }

    pub fn span(&self, index: usize, start: usize) -> Result<Span> {
        let (text, stops) = (&self.rendering.text, &self.input.profile.endings.stops);
        let (own, limit) = (self.anchors.of(index), self.anchors.after(index, 0).unwrap_or(text.len()));
        let (early, late) = own.split_at(own.partition_point(|anchor| anchor.at <= limit));
        let stop = |bytes: Range<usize>| self.rendering.first_of(stops, bytes).map(|found| found.end);
        let unended = || uncertain(index, "the template does not end it before the next one starts");
        let last = early.last().map(|anchor| anchor.at);
        let (end, resumed) = match (last, late) {
            (_, []) => (self.end(index, start, last, limit)?, None),
            (Some(last), [late]) if late.is_text => {
                let words = self.input.conversation.messages[index].text.trim_matches(is_space);
                let from =
                    text[..late.at].strip_suffix(words).ok_or_else(|| uncertain(index, OUT_OF_TURN))?;
                let next = self.anchors.after(index, late.at).unwrap_or(text.len());
                (stop(last..limit), Some(from.len()..stop(late.at..next).unwrap_or(late.at)))
            }
            _ => return Err(uncertain(index, OUT_OF_TURN)),
        };
        let end = end.filter(|end| (start..=limit).contains(end)).ok_or_else(unended)?;
        Ok(Span { message: index, bytes: start..end, resumed })
    }

    /// An answer ends as it would if it were the last, or else at the first stop after its `last` anchor.
    fn end(&self, index: usize, start: usize, last: Option<usize>, limit: usize) -> Result<Option<usize>> {
        let (messages, TemplateProfile { endings, markers, .. }) =
            (&self.input.conversation.messages, self.input.profile);
        let (answer, text) = (&messages[index], &self.rendering.text);
        let stop = |stops, bytes| self.rendering.first_of(stops, bytes).map(|found| found.end);
        // Within a call, only the stop that ends any turn is sure to end it.
        let sure =
            if answer.calls.is_empty() { &endings.stops } else { endings.stops.get(..1).unwrap_or_default() };
        if let Some(end) = last.filter(|_| answer.calls.is_empty()).and_then(|last| stop(sure, last..limit)) {
            return Ok(Some(end));
        }
        let is_open = !endings.stops.is_empty() && !endings.closing(answer).is_empty();
        let end = if index + 1 == messages.len() {
            Some(if is_open { text.len() } else { endings.answered_length(text) })
        } else {
            let said = self.render(index, index + 1, false)?;
            let own = said.text.get(said.own..endings.answered_length(&said.text)).unwrap_or_default();
            let rest = text.get(said.whole..limit).unwrap_or_default();
            match rest.starts_with(own) {
                // A template of plain words may put EOS after the last answer alone.
                false if endings.stops.is_empty() => Some(said.whole + markers.parting(own, rest)),
                true if is_open => stop(&endings.stops, said.whole + own.len()..limit),
                true => Some(said.whole + own.len()),
                false => stop(&endings.stops, last.unwrap_or(start)..limit),
            }
        };
        Ok(end.map(|end| last.and_then(|last| stop(sure, last..end)).unwrap_or(end)))
    }
}

pub(super) const OUT_OF_TURN: &str = "the template writes it out of turn";

pub(super) fn uncertain(index: usize, reason: &str) -> Error {
    error!(Input, "message {} cannot be found for certain in the rendered text: {reason}", index + 1)
}

/// Whether the fast rule finds what the plain one does. A sample that the template refuses says nothing.
pub(super) fn rules_agree(profile: &TemplateProfile, sample: &Conversation) -> bool {
    let Ok((input, mut rendering)) = Rendering::new(profile, sample, false) else { return true };
    rendering.close(&input);
    by_header(&input, &rendering)
        .is_none_or(|fast| by_prompts(&input, &rendering, &answers(sample)) == Ok(fast))
}
