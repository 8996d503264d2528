//! How a template ends an answer.
//!
//! What follows an answer is rendered twice: with the answer last, and with another turn after it. What
//! both have, short of the next turn's header, is the answer's own, and its last marker is the one that
//! the model stops on. Where they have nothing in common, the next marker is.

use std::ops::Range;

use tokenloom_base::{Result, error};

use super::conversation::Message;
use super::profile::TemplateProfile;
use super::samples::{self, ANSWER, ARGUMENT, ID, QUESTION, REPLY, Samples};
use crate::Tokenizer;

#[derive(Default)]
pub(super) struct Endings {
    /// The markers that end an answer. The first is the one before a user's turn.
    pub stops: Vec<String>,
    /// What a last answer lacks, if it does not call a tool and if it does.
    pub closings: [String; 2],
    /// What is written after the last turn and is no part of it, such as a header that nobody asked for.
    pub trailer: String,
    /// Whether an answer's first marker may be none of the stops.
    pub ends_late: bool,
}

/// The text after an answer's last word.
struct Sequel {
    when_last: String,
    /// Up to the next message's text.
    when_followed: String,
    /// The length of what both start with, short of the next header.
    own: usize,
    /// The markers of `when_followed`, short of the next header.
    markers: Vec<Range<usize>>,
}

impl Sequel {
    /// The marker that comes straight after the answer's own text.
    fn next_marker(&self) -> Option<&Range<usize>> {
        let next = self.markers.iter().find(|marker| marker.start >= self.own);
        next.filter(|marker| self.when_followed[self.own..marker.start].trim().is_empty())
    }

    fn own_markers(&self) -> impl DoubleEndedIterator<Item = &Range<usize>> {
        self.markers.iter().filter(|marker| marker.end <= self.own)
    }

    fn spelling(&self, marker: &Range<usize>) -> String {
        self.when_followed[marker.clone()].to_owned()
    }
}

struct Learner<'a> {
    profile: &'a TemplateProfile,
    /// The marker with which every header starts, if there is one.
    opener: Option<String>,
    endings: Endings,
}

impl Endings {
    pub fn learn(profile: &TemplateProfile, tokenizer: &Tokenizer) -> Result<Self> {
        let answered = profile.render(profile.samples.answered(), false)?;
        let lost = || error!(Input, "the chat template does not write an answer after its question");
        answered.split_once(QUESTION).filter(|(_, rest)| rest.contains(ANSWER)).ok_or_else(lost)?;
        let mut learner = Learner { profile, opener: opener(profile), endings: Self::default() };
        let is_open = learner.learn_text(tokenizer)?;
        learner.learn_call(is_open);
        Ok(learner.endings)
    }

    /// The length of `text`, which ends with an answer, less what the template wrote after that.
    pub fn answered_length(&self, text: &str) -> usize {
        match self.stops.is_empty() {
            true => text.len(),
            false => text.trim_end().strip_suffix(&self.trailer).unwrap_or(text).trim_end().len(),
        }
    }

    pub fn closing(&self, answer: &Message) -> &str {
        &self.closings[usize::from(!answer.calls.is_empty())]
    }

    fn add_stop(&mut self, stop: String) {
        if !self.stops.contains(&stop) {
            self.stops.push(stop);
        }
    }
}

impl Learner<'_> {
    fn sequel(&self, answer: Message, word: &str, next: Message) -> Option<Sequel> {
        let Self { profile, opener, .. } = self;
        let sample = profile.samples.asked().with(answer);
        let after = |sample| Some(profile.render(sample, false).ok()?.split_once(word)?.1.to_owned());
        let when_last = after(sample.clone())?;
        let when_followed =
            after(sample.with(next)).and_then(|text| Some(text.split_once(REPLY)?.0.to_owned()));
        let when_followed = when_followed.unwrap_or_else(|| when_last.clone());
        let header =
            opener.as_ref().and_then(|opener| when_followed.find(opener)).unwrap_or(when_followed.len());
        let own = profile.markers.parting(&when_followed, &when_last).min(header);
        let markers = profile.markers.find(&when_followed[..header]);
        Some(Sequel { when_last, when_followed, own, markers })
    }

    fn after_text(&self, next: Message) -> Option<Sequel> {
        self.sequel(Message::new("assistant", ANSWER), ANSWER, next)
    }

    /// A tag such as `</answer>` closes only a part of an answer, unless the prompt opens it.
    fn can_stop(&self, marker: &str) -> bool {
        let Self { profile, .. } = self;
        let is_opened = |name| {
            let prompt = profile.render(profile.samples.asked(), true).unwrap_or_default();
            prompt.split_once(QUESTION).is_some_and(|(_, header)| header.contains(&format!("<{name}")))
        };
        marker
            .strip_prefix("</")
            .is_none_or(|name| name == "s>" || profile.markers.has_special(marker) || is_opened(name))
    }

    /// Returns whether answers are left open, so that it is the next turn's first marker that ends them.
    fn learn_text(&mut self, tokenizer: &Tokenizer) -> Result<bool> {
        let sequel = self.after_text(Message::new("user", REPLY));
        let sequel = sequel.ok_or_else(|| error!(Input, "the chat template does not write an answer"))?;
        let (own, after) = sequel.when_last.split_at(sequel.own);
        let stop = sequel.own_markers().rfind(|marker| self.can_stop(&own[(*marker).clone()]));
        let is_unknown_marker = own.trim().len() > 2 && own.contains(['<', '[']);
        let next = sequel.next_marker();
        if stop.is_some() || next.is_none() && is_unknown_marker {
            let stop = stop.cloned().unwrap_or(own.len() - own.trim_start().len()..own.trim_end().len());
            self.endings.ends_late = sequel.markers.first().is_some_and(|first| first.start < stop.start);
            self.endings.trailer = sequel.when_last[stop.end..].trim().to_owned();
            self.endings.add_stop(sequel.spelling(&stop));
            return Ok(false);
        }

        self.endings.stops.extend(next.map(|marker| sequel.spelling(marker)));
        // A last answer may have a marker of its own, as gpt-oss's has.
        if let Some(last) = self.profile.markers.find(after).first() {
            if next.is_some() {
                self.endings.add_stop(after[last.clone()].to_owned());
                self.endings.trailer = after[last.end..].trim().to_owned();
            }
            return Ok(false);
        }
        let Some(next) = next else {
            let eos = tokenizer.special_tokens().find(|&(_, id)| Some(id) == tokenizer.eos_id());
            let endless = || {
                error!(
                    Input,
                    "the chat template puts nothing after an answer, and there is no EOS token to end it with"
                )
            };
            self.endings.closings.fill(eos.ok_or_else(endless)?.0.to_owned());
            return Ok(false);
        };
        self.endings.closings[0] = sequel.when_followed[sequel.own..next.end].to_owned();
        for role in [samples::result(ID), Message::new("system", REPLY)] {
            if let Some(stop) = self.after_text(role).and_then(|one| Some(one.spelling(one.next_marker()?))) {
                self.endings.add_stop(stop);
            }
        }
        Ok(true)
    }

    /// A call may end with a marker of its own, on which a server runs the tool.
    fn learn_call(&mut self, is_open: bool) {
        let sequel = self.sequel(samples::call(ID), ARGUMENT, samples::result(ID));
        let endings = &mut self.endings;
        let Some(sequel) = sequel.filter(|_| !endings.stops.is_empty()) else { return };
        let said = &sequel.when_last[..endings.answered_length(&sequel.when_last)];
        if endings.stops.iter().any(|stop| said.contains(stop)) {
            return;
        }
        let known = sequel.markers.iter().find(|marker| endings.stops.contains(&sequel.spelling(marker)));
        if let Some(stop) = known.or(sequel.next_marker().filter(|_| is_open)) {
            let start = sequel.when_followed[..stop.start].trim_end().len().max(sequel.own);
            endings.closings[1] = sequel.when_followed[start..stop.end].to_owned();
            endings.add_stop(sequel.spelling(stop));
        } else if let Some(last) = sequel.own_markers().next_back().filter(|last| last.end == said.len()) {
            endings.ends_late |= self.profile.markers.has_special(&said[..last.start]);
            endings.add_stop(sequel.spelling(last));
        }
    }
}

/// It comes before a conversation's first word, and again between turns, though not as the first there.
fn opener(profile: &TemplateProfile) -> Option<String> {
    let instructed = Samples { with_system: true, ..profile.samples };
    let text = [instructed, profile.samples]
        .into_iter()
        .find_map(|one| profile.render(one.two_rounds(), false).ok())?;
    let between = text.split_once(ANSWER)?.1.split_once(REPLY)?.0;
    let mut recurring = profile.markers.spellings(between).into_iter();
    let first = recurring.next()?;
    let recurring: Vec<_> = recurring.filter(|&marker| marker != first).collect();
    let mut end = 0;
    let leading =
        profile.markers.find(&text).into_iter().take_while(|marker| {
            text[std::mem::replace(&mut end, marker.end)..marker.start].trim().is_empty()
        });
    leading.map(|marker| &text[marker]).find(|marker| recurring.contains(marker)).map(String::from)
}
