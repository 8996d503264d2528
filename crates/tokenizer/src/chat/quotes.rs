//! Tells the control tokens that a template wrote from those that a message merely spells.
//!
//! A conversation that spells none is rendered once. Otherwise it is rendered again with a stand-in
//! for each spelling, and the places of the stand-ins are believed only if putting the spellings back
//! gives the first rendering byte for byte.

use std::ops::Range;

use tokenloom_base::{Result, error};

use super::conversation::Conversation;
use super::markers;
use super::profile::TemplateProfile;
use super::render_input::RenderInput;

/// A conversation's text, and the sorted ranges in it that only spell a control token.
pub(super) struct Rendering {
    pub text: String,
    pub quotes: Vec<Range<usize>>,
    pub generation_prompt: bool,
    /// How many bytes at the end are ours, and not the template's.
    closing_bytes: usize,
}

impl Rendering {
    pub fn new<'a>(
        profile: &'a TemplateProfile,
        conversation: &'a Conversation,
        generation_prompt: bool,
    ) -> Result<(RenderInput<'a>, Self)> {
        let mut spelt = Vec::<String>::new();
        let input = RenderInput::new(profile, conversation, &mut |text| {
            for found in profile.spellings.find_iter(text).map(|found| &text[found.range()]) {
                if !spelt.iter().any(|known| known == found) {
                    spelt.push(found.to_owned());
                }
            }
            text.into()
        })?;
        let text = input.render_all(generation_prompt)?;
        let mut rendering = Self { text, quotes: Vec::new(), generation_prompt, closing_bytes: 0 };
        if !spelt.is_empty() {
            rendering.quotes = rendering.find_quotes(&input, spelt)?;
        }
        Ok((input, rendering))
    }

    /// Gives a last answer the end-of-turn marker that some templates write only when more follows.
    pub fn close(&mut self, input: &RenderInput) {
        if let Some(last) = input.conversation.messages.last().filter(|last| last.is_answer()) {
            let closing = input.profile.endings.closing(last);
            self.text += closing;
            self.closing_bytes = closing.len();
        }
    }

    /// The text as the template wrote it.
    pub fn written(&self) -> &str {
        &self.text[..self.text.len() - self.closing_bytes]
    }

    fn find_quotes(&self, input: &RenderInput, mut spelt: Vec<String>) -> Result<Vec<Range<usize>>> {
        if let Some(quotes) = self.places_of(input, &spelt, &[]) {
            return Ok(quotes);
        }
        // Templates look for `</think>` and the like in an answer, and write it out as their own.
        input.afford(spelt.len() * input.conversation.messages.len())?;
        let mut read: Vec<_> = spelt
            .iter()
            .filter(|&one| self.places_of(input, std::slice::from_ref(one), &[]).is_none())
            .cloned()
            .collect();
        if read.is_empty() {
            // It may be content with any one of several.
            let suffices =
                |&one: &&String| self.places_of(input, &spelt, std::slice::from_ref(one)).is_some();
            read = spelt.iter().filter(suffices).cloned().collect();
        }
        self.places_of(input, &spelt, &read).ok_or_else(|| {
            let spelling = read.into_iter().next().unwrap_or_else(|| spelt.swap_remove(0));
            error!(Input, "a message spells `{spelling}`, and the chat template acts on that, so it cannot be kept as text")
        })
    }

    /// Where `spellings` stand in the text, leaving out the ones in answers that the template `reads`.
    fn places_of(
        &self,
        input: &RenderInput,
        spellings: &[String],
        reads: &[String],
    ) -> Option<Vec<Range<usize>>> {
        let RenderInput { profile, conversation, .. } = input;
        let mark = markers::absent_from(&self.text);
        let answers = conversation.messages.iter().filter(|message| message.is_answer());
        let answers: std::collections::HashSet<_> = answers.map(|answer| answer.text.as_ptr()).collect();
        let disguised = RenderInput::new(profile, conversation, &mut |text| {
            let mut disguised = String::new();
            profile.spellings.replace_all_with(text, &mut disguised, |_, found, out| {
                let stays = reads.iter().any(|read| read == found) && answers.contains(&text.as_ptr());
                match spellings.iter().position(|spelling| spelling == found).filter(|_| !stays) {
                    Some(index) => *out += &format!("{mark}{index:08}"),
                    None => *out += found,
                }
                true
            });
            disguised.into()
        });
        let disguised = disguised.ok()?.render_all(self.generation_prompt).ok()?;

        let mut pieces = disguised.split(&mark);
        let (mut restored, mut quotes) = (pieces.next()?.to_owned(), Vec::new());
        for piece in pieces {
            let (index, rest) = piece.split_at_checked(8)?;
            let spelling = spellings.get(index.parse::<usize>().ok()?)?;
            quotes.push(restored.len()..restored.len() + spelling.len());
            restored.extend([spelling, rest]);
        }
        (restored == self.text).then_some(quotes)
    }

    /// The first place in `range` where the template itself wrote one of the `markers`.
    pub fn first_of(&self, markers: &[String], range: Range<usize>) -> Option<Range<usize>> {
        markers.iter().fold(None, |first: Option<Range<usize>>, marker| {
            let end = first.as_ref().map_or(range.end, |first| first.end);
            self.find(marker, range.start..end).next().or(first)
        })
    }

    /// Each place in `range` where the template itself wrote `marker`.
    pub fn find<'a>(
        &'a self,
        marker: &'a str,
        range: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        let places =
            memchr::memmem::find_iter(self.text.as_bytes().get(range.clone()).unwrap_or_default(), marker);
        places.map(move |at| range.start + at..range.start + at + marker.len()).filter(|found| {
            let next = self.quotes.partition_point(|quote| quote.end <= found.start);
            self.quotes.get(next).is_none_or(|quote| quote.start >= found.end)
        })
    }
}
