//! A conversation as the sequences that a model would really have seen.
//!
//! Each answer is put after its own generation prompt, as the template writes it when it is the last.
//! One whose text is the start of a later one's is trained there, so the sequences are as few as the
//! template allows. It takes quadratic time.

use std::ops::Range;

use tokenloom_base::{Result, ensure};

use super::Loss;
use super::audit::{self, Reasoning};
use super::conversation::{Conversation, Message};
use super::openings::end_of_thought;
use super::profile::TemplateProfile;
use super::quotes::Rendering;
use super::spans::PlainRule;

/// A text, and the bytes of it that are trained.
pub(super) struct Sequence {
    pub rendering: Rendering,
    pub trained: Vec<Range<usize>>,
}

pub(super) fn check_loss(loss: Loss) -> Result<()> {
    ensure!(
        loss != Loss::All,
        Settings,
        "--split-turns repeats earlier turns, which --loss all would train again each time; leave out one of them"
    );
    Ok(())
}

/// The sequences that train the answers at the sorted places `wanted`, in the order of their last answers.
pub(super) fn sequences(
    profile: &TemplateProfile,
    conversation: &Conversation,
    wanted: &[usize],
    reasoning: Reasoning,
) -> Result<Vec<Sequence>> {
    super::render_input::afford(4 * wanted.iter().sum::<usize>(), conversation.messages.len())?;
    let (mut sequences, mut so_far) = (Vec::<Sequence>::new(), conversation.clone());
    for &index in wanted.iter().rev() {
        so_far.messages.truncate(index + 1);
        let (rendering, answer) = last_turn(profile, &so_far, reasoning)?;
        let seen = &rendering.text[..answer.end];
        match sequences.iter_mut().find(|later| later.rendering.text.starts_with(seen)) {
            Some(later) => later.trained.push(answer),
            None => sequences.push(Sequence { rendering, trained: vec![answer] }),
        }
    }
    sequences.reverse();
    Ok(sequences)
}

/// The prompt of the last message, which is an answer, and then that answer with its bytes.
fn last_turn(
    profile: &TemplateProfile,
    conversation: &Conversation,
    reasoning: Reasoning,
) -> Result<(Rendering, Range<usize>)> {
    let mut before = conversation.clone();
    let answer = before.messages.pop().expect("the conversation ends with an answer");
    let index = before.messages.len();
    let (input, mut whole) = Rendering::new(profile, conversation, false)?;
    whole.close(&input);
    let found = PlainRule::new(&input, &whole).and_then(|rule| {
        let start = rule.start(index)?;
        Ok((rule.span(index, start.header.end)?, start))
    });
    let (span, start) = found.map_err(|doubt| audit::explain(&input, &whole, doubt))?;
    audit::check_answer(&input, &whole, &span, reasoning)?;
    if index == 0 {
        // No server prompts for an answer that nothing comes before.
        return Ok((whole, span.bytes));
    }
    let (input, mut prompt) = Rendering::new(profile, &before, true)?;
    audit::check(&input, &prompt, &[], |_| Reasoning::Optional)?;

    let matched = prompt.text.len().saturating_sub(start.unmatched);
    let unmatched = prompt.text.get(matched..).unwrap_or_default();
    if !can_follow(profile, unmatched, &answer, &whole.text[span.bytes.clone()]) {
        prompt.text.truncate(prompt.text.floor_char_boundary(matched));
    }
    let moved = |at: usize| at - start.header.start + prompt.text.len();
    let trained = moved(span.bytes.start)..moved(span.bytes.end);
    let quotes = whole.quotes.iter().filter(|quote| quote.start >= start.header.start);
    prompt.quotes.extend(quotes.map(|quote| moved(quote.start)..moved(quote.end)).collect::<Vec<_>>());
    prompt.text += &whole.text[start.header.start..];
    Ok((prompt, trained))
}

/// Whether an answer, as it is `written`, can follow the end of a prompt that its finished turn lacks. A
/// thought that the prompt opens has to be closed once, by the one or the other.
fn can_follow(profile: &TemplateProfile, end_of_prompt: &str, answer: &Message, written: &str) -> bool {
    if let Some(close) = end_of_thought(&profile.markers, end_of_prompt) {
        return answer.reasoning.is_none() && !written.contains(close);
    }
    let (TemplateProfile { openings, endings, .. }, end) = (profile, end_of_prompt.trim());
    let mut known = endings.stops.iter().chain(openings.header.as_ref().map(|header| &header.text));
    let is_closed =
        end.strip_prefix('<').is_some_and(|name| written.trim_start().starts_with(&format!("</{name}")));
    end.is_empty() || is_closed || known.any(|marker| marker.trim() == end)
}
