//! How a template opens an answer: what its generation prompt ends in, and how much of that a finished
//! turn still has.

use tokenloom_base::Result;

use super::markers;
use super::profile::TemplateProfile;
use super::samples::{ANSWER, ARGUMENT, QUESTION};

#[derive(Default)]
pub(super) struct Openings {
    /// What a generation prompt may end in that a finished turn does not have, shortest first.
    extras: Vec<String>,
    pub header: Option<Header>,
}

/// The text that stands before an answer.
pub(super) struct Header {
    pub text: String,
    /// What may follow it that is still the prompt's, longest first.
    pub sequels: Vec<String>,
}

impl Openings {
    pub fn learn(profile: &TemplateProfile) -> Result<Self> {
        let (samples, parting) = (profile.samples, |a: &str, b: &str| markers::parting(&profile.spellings, a, b));
        // What stands before the question may move, as the tools do in Mistral's templates.
        let after_question = |sample, generation_prompt| -> Result<String> {
            let text = profile.render(sample, generation_prompt)?;
            Ok(text.split_once(QUESTION).unwrap_or_default().1.to_owned())
        };
        let (prompt, unprompted) = (after_question(samples.asked(), true)?, after_question(samples.asked(), false)?);
        let calling = profile.forms.writes_calls.then(|| samples.calling(1));
        let texts = [samples.answered(), samples.two_rounds()].into_iter().chain(calling);
        // Each is cut at the answer's first known word.
        let texts: Vec<_> = texts
            .filter_map(|sample| {
                let text = after_question(sample, false).ok()?;
                Some(text[..[ANSWER, ARGUMENT].iter().find_map(|word| text.find(word))?].to_owned())
            })
            .collect();

        let added = parting(&prompt, &unprompted);
        // A prompt may have more before its header than a finished turn does, as Command R+'s has.
        let end = |text: &String| {
            let starts = (0..=text.len()).filter(|&at| text.is_char_boundary(at));
            let shared = starts.map(|at| parting(&prompt[added..], &text[at..])).max().unwrap_or(0);
            let end = parting(&prompt, text);
            if end < added && shared > 0 { added + shared } else { end }
        };
        let mut ends: Vec<_> = texts.iter().map(end).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        ends.dedup();
        let Some(&shortest) = ends.last() else { return Ok(Self::default()) };

        let mut opened = prompt[..shortest].to_owned();
        if prompt == unprompted && shortest == prompt.len() {
            // With no generation prompt to say so, the header is what every answer starts with.
            let shared = texts.iter().map(|text| parting(&texts[0], text)).min().unwrap_or(shortest);
            let opening = texts[0].get(shortest..shared).filter(|opening| !opening.trim().is_empty());
            // A space belongs to the answer's first word.
            opened += opening.unwrap_or_default().trim_end_matches(' ');
        }
        let own = Some(added.min(shortest)).filter(|&at| !opened[at..].trim().is_empty());
        let start = own.or_else(|| Some(markers::find(&profile.spellings, &opened).last()?.start));
        let sequels = [prompt.len()].iter().chain(&ends).map(|&end| prompt[shortest..end].to_owned()).collect();
        Ok(Self {
            extras: ends.iter().filter(|&&end| end < prompt.len()).map(|&end| prompt[end..].to_owned()).collect(),
            header: start.map(|start| Header { text: opened[start..].to_owned(), sequels }),
        })
    }

    /// How much of `prompt` the finished `text` starts with, if that is all of it but for an extra.
    pub fn shared(&self, prompt: &str, text: &str) -> Option<usize> {
        let shorter = self.extras.iter().filter_map(|extra| prompt.strip_suffix(extra));
        [prompt].into_iter().chain(shorter).find(|prompt| text.starts_with(prompt)).map(str::len)
    }
}
