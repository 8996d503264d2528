//! How a template opens an answer: what its generation prompt ends in, and how much of that a finished
//! turn still has.

use tokenloom_base::Result;

use super::markers::Markers;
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
        let TemplateProfile { samples, markers, .. } = profile;
        // What stands before the question may move, as the tools do in Mistral's templates.
        let after_question = |sample, generation_prompt| -> Result<String> {
            let text = profile.render(sample, generation_prompt)?;
            Ok(text.split_once(QUESTION).unwrap_or_default().1.to_owned())
        };
        let (prompt, unprompted) =
            (after_question(samples.asked(), true)?, after_question(samples.asked(), false)?);
        let calling = profile.forms.writes_calls.then(|| samples.calling(1));
        let texts = [samples.answered(), samples.two_rounds()].into_iter().chain(calling);
        // Each is cut at the answer's first known word.
        let texts: Vec<_> = texts
            .filter_map(|sample| {
                let text = after_question(sample, false).ok()?;
                Some(text[..[ANSWER, ARGUMENT].iter().filter_map(|word| text.find(word)).min()?].to_owned())
            })
            .collect();

        let added = markers.parting(&prompt, &unprompted);
        // A prompt may have more before its header than a finished turn does, as Command R+'s has.
        let end = |text: &String| match markers.loose_parting(&prompt, text).0 {
            end if end < added => {
                let starts = text.char_indices().map(|(at, _)| &text[at..]);
                let shared = starts.map(|text| markers.parting(&prompt[added..], text)).max();
                shared.filter(|&shared| shared > 0).map_or(end, |shared| added + shared)
            }
            end => end,
        };
        let mut ends: Vec<_> = texts.iter().map(end).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        ends.dedup();
        let Some(&shortest) = ends.last() else { return Ok(Self::default()) };

        let mut opened = prompt[..shortest].to_owned();
        if prompt == unprompted && shortest == prompt.len() {
            // With no generation prompt to say so, the header is what every answer starts with.
            let shared = texts.iter().map(|text| markers.parting(&texts[0], text)).min().unwrap_or(shortest);
            let opening = texts[0].get(markers.loose_parting(&prompt, &texts[0]).1..shared);
            // A space belongs to the answer's first word.
            opened += opening
                .filter(|opening| !opening.trim().is_empty())
                .unwrap_or_default()
                .trim_end_matches(' ');
        }
        let own = Some(added.min(shortest)).filter(|&at| !opened[at..].trim().is_empty());
        // A template may write the header whether it is asked to or not.
        let trailer = &profile.endings.trailer;
        let unasked =
            prompt.rfind(trailer).filter(|&at| prompt == unprompted && !trailer.is_empty() && at < shortest);
        let start = own.or(unasked).or_else(|| Some(markers.find(&opened).last()?.start));
        let sequels =
            [prompt.len()].iter().chain(&ends).map(|&end| &prompt[shortest..end]).collect::<Vec<_>>();
        let sequels = sequels.into_iter().chain(end_of_thought(markers, &prompt[shortest..]));
        let mut sequels: Vec<_> = sequels.map(String::from).collect();
        sequels.sort_by_key(|sequel| std::cmp::Reverse(sequel.len()));
        // A question too may be ended only when more follows.
        let after_stop = |header: &str| {
            let rest = profile.endings.stops.iter().find_map(|stop| header.trim_start().strip_prefix(stop));
            rest.filter(|rest| !rest.trim().is_empty()).unwrap_or(header).trim_start().to_owned()
        };
        Ok(Self {
            extras: ends
                .iter()
                .filter(|&&end| end < prompt.len())
                .map(|&end| prompt[end..].to_owned())
                .collect(),
            header: start.map(|start| Header { text: after_stop(&opened[start..]), sequels }),
        })
    }

    /// How much of `prompt` and of the finished `text` are the same, if that is all of the prompt but for an extra.
    pub fn shared(&self, markers: &Markers, prompt: &str, text: &str) -> Option<(usize, usize)> {
        let shorter = self.extras.iter().filter_map(|extra| prompt.strip_suffix(extra));
        [prompt].into_iter().chain(shorter).find_map(|prompt| {
            let (own, other) = markers.loose_parting(prompt, text);
            prompt[own..].trim().is_empty().then_some((prompt.len(), other))
        })
    }
}

/// The marker that closes a thought, where the end of a prompt both opens and closes one.
pub(super) fn end_of_thought<'a>(markers: &Markers, end_of_prompt: &'a str) -> Option<&'a str> {
    match markers.spellings(end_of_prompt)[..] {
        [_, close] => Some(close),
        _ => None,
    }
}
