//! Where each answer lies in a rendering, for a template that does not say.
//!
//! An answer is what a model would have to write: from the end of the generation prompt through the
//! end-of-turn marker. The plain rule renders the prompt of each answer, which takes quadratic time.
//! The fast one looks for the text that such a prompt ends in. It is used only for templates on which
//! the two agree, and only where it finds one place for each answer.

use std::ops::Range;

use tokenloom_base::{Result, error};

use super::conversation::Conversation;
use super::profile::TemplateProfile;
use super::quotes::Rendering;
use super::render_input::RenderInput;

/// An answer's place among the messages, and its bytes in the rendering.
pub(super) type Span = (usize, Range<usize>);

/// The spans of the answers at the sorted places `wanted`.
pub(super) fn find(input: &RenderInput, rendering: &Rendering, wanted: &[usize]) -> Result<Vec<Span>> {
    match by_header(input, rendering) {
        Some(mut spans) => {
            spans.retain(|(index, _)| wanted.binary_search(index).is_ok());
            Ok(spans)
        }
        None => by_prompts(input, rendering, wanted),
    }
}

fn answers(conversation: &Conversation) -> Vec<usize> {
    (0..conversation.messages.len()).filter(|&index| conversation.messages[index].is_answer()).collect()
}

fn by_header(input: &RenderInput, rendering: &Rendering) -> Option<Vec<Span>> {
    let (header, text) = (input.profile.header.as_ref()?, &rendering.text);
    let starts = rendering.find(&header.text, 0..text.len()).map(|found| {
        let sequel = header.sequels.iter().find(|&sequel| text[found.end..].starts_with(sequel));
        found.end + sequel.map_or(0, String::len)
    });
    let (starts, answers): (Vec<_>, _) = (starts.collect(), answers(input.conversation));
    (starts.len() == answers.len()).then(|| ended(input, rendering, &answers, &starts).ok())?
}

fn by_prompts(input: &RenderInput, rendering: &Rendering, wanted: &[usize]) -> Result<Vec<Span>> {
    let TemplateProfile { extras, opening, .. } = input.profile;
    input.afford(wanted.iter().sum())?;
    let start = |&index: &usize| {
        let prompt = input.render(index, true).map_err(|error| uncertain(index, &error.to_string()))?;
        let shorter = extras.iter().filter_map(|extra| prompt.strip_suffix(extra));
        let fits =
            |prompt: &&str| rendering.text.strip_prefix(prompt).is_some_and(|rest| rest.starts_with(opening));
        let found = [prompt.as_str()].into_iter().chain(shorter).find(fits);
        let differs =
            || uncertain(index, "the template writes what comes before it differently once more follows");
        Ok(found.ok_or_else(differs)?.len() + opening.len())
    };
    ended(input, rendering, wanted, &wanted.iter().map(start).collect::<Result<Vec<_>>>()?)
}

fn ended(
    input: &RenderInput,
    rendering: &Rendering,
    answers: &[usize],
    starts: &[usize],
) -> Result<Vec<Span>> {
    let (stops, text) = (&input.profile.stops, &rendering.text);
    let limits = starts.iter().skip(1).copied().chain([text.len()]);
    let span = |((&index, &start), limit): ((&usize, &usize), usize)| {
        let end = match stops.is_empty() {
            _ if limit < start => None,
            false => stops.iter().fold(None, |end, stop| {
                rendering.find(stop, start..end.unwrap_or(limit)).next().map(|found| found.end).or(end)
            }),
            // A template of plain words has no marker, and an answer ends where its rendering does.
            true if index + 1 == input.conversation.messages.len() => Some(text.len()),
            true => Some(input.render(index + 1, false)?)
                .filter(|said| text.starts_with(said))
                .map(|said| said.len()),
        };
        let unended = || uncertain(index, "the template does not end it before the next one starts");
        Ok((index, start..end.filter(|end| (start..=limit).contains(end)).ok_or_else(unended)?))
    };
    answers.iter().zip(starts).zip(limits).map(span).collect()
}

pub(super) fn uncertain(index: usize, reason: &str) -> tokenloom_base::Error {
    error!(Input, "message {} cannot be found for certain in the rendered text: {reason}", index + 1)
}

/// Gives a last answer the end-of-turn marker that some templates write only when more follows.
pub(super) fn close(input: &RenderInput, rendering: &mut Rendering) {
    if let Some(last) = input.conversation.messages.last().filter(|last| last.is_answer()) {
        rendering.text += &input.profile.closings[usize::from(!last.calls.is_empty())];
    }
}

/// The answers by the fast rule and by the plain one.
fn by_both(profile: &TemplateProfile, conversation: &Conversation) -> Option<[Option<Vec<Span>>; 2]> {
    let (input, mut rendering) = Rendering::new(profile, conversation, false).ok()?;
    close(&input, &mut rendering);
    Some([by_header(&input, &rendering), by_prompts(&input, &rendering, &answers(conversation)).ok()])
}

pub(super) fn rules_agree(profile: &TemplateProfile, conversation: &Conversation) -> bool {
    by_both(profile, conversation).is_some_and(|[fast, plain]| fast.is_some() && fast == plain)
}

/// The length of what both texts start with.
pub(super) fn common_prefix(text: &str, other: &str) -> usize {
    text.floor_char_boundary(text.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count())
}
