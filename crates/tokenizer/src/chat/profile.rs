//! What a template does, found out once by rendering [samples](super::samples).
//!
//! Nothing here knows any model. The template is asked in what [forms](super::forms) it takes messages,
//! how it [opens](super::openings) an answer and how it [ends](super::endings) one.

use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use minijinja::Value;
use serde_json::Map;
use tokenloom_base::{Error, ErrorKind, Result, error};

use super::conversation::Conversation;
use super::endings::Endings;
use super::forms::{Forms, Parts};
use super::jinja::Template;
use super::markers::Markers;
use super::openings::Openings;
use super::render_input::{self, RenderInput};
use super::samples::{QUESTION, Samples};
use super::spans;
use crate::Tokenizer;

pub(super) struct TemplateProfile {
    pub template: Arc<Template>,
    pub variables: Vec<(Value, Value)>,
    pub samples: Samples,
    pub forms: Forms,
    pub openings: Openings,
    pub endings: Endings,
    pub markers: Markers,
    /// What must not be taken for the template's own words when a message has it.
    pub spellings: AhoCorasick,
    /// Why no answer can be found with this template.
    pub fault: Option<Error>,
    /// A rendering that shows the variables and the date at work.
    pub sample: String,
    /// Whether the fast rule finds answers: with calls or without, and with reasoning or without.
    fast_rule_holds: [[OnceLock<bool>; 2]; 2],
}

fn matcher<'a>(spellings: impl Iterator<Item = &'a str>) -> Result<AhoCorasick> {
    let built = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(spellings.filter(|text| !text.is_empty()));
    built.map_err(|cause| error!(Limit, "the special tokens are too many to search for: {cause}"))
}

impl TemplateProfile {
    /// It fails only for a template that does not end. Any other fault waits until answers are needed.
    pub fn of(
        template: Arc<Template>,
        tokenizer: &Tokenizer,
        variables: &Map<String, serde_json::Value>,
        with_tools: bool,
    ) -> Result<Self> {
        let specials = || tokenizer.special_tokens().map(|(spelling, _)| spelling);
        let named = tokenizer.template_tokens();
        let given = named
            .iter()
            .chain(variables)
            .map(|(name, json)| (name.into(), render_input::value(json, &mut |text| text.into())));
        let spellings = matcher(specials())?;
        let mut profile = Self {
            template,
            variables: given.collect(),
            samples: Samples { with_tools, with_system: false },
            forms: Forms::default(),
            openings: Openings::default(),
            endings: Endings::default(),
            markers: Markers(spellings.clone()),
            spellings,
            fault: None,
            sample: String::new(),
            fast_rule_holds: Default::default(),
        };
        // Some templates fail without a system message, and others take the first message for one.
        let merit = |with_system| match profile.render(Samples { with_tools, with_system }.answered(), false)
        {
            Err(endless) if endless.kind() == ErrorKind::Limit => Err(endless),
            rendered => Ok(rendered.ok().map(|text| text.contains(QUESTION))),
        };
        profile.samples.with_system = merit(false)? < merit(true)?;
        Forms::learn(&mut profile);
        profile.fault = profile.learn_turns(tokenizer).err();
        let own = profile.endings.stops.iter().chain(profile.openings.header.as_ref().map(|one| &one.text));
        profile.spellings = matcher(specials().chain(own.map(String::as_str)))?;
        Ok(profile)
    }

    fn learn_turns(&mut self, tokenizer: &Tokenizer) -> Result<()> {
        self.endings = Endings::learn(self, tokenizer)?;
        self.sample = self.render(self.samples.answered(), false)?;
        self.openings = Openings::learn(self)?;
        Ok(())
    }

    /// Renders a sample.
    pub fn render(&self, sample: Conversation, generation_prompt: bool) -> Result<String> {
        RenderInput::verbatim(self, &self.fitted(sample))?.render_all(generation_prompt)
    }

    fn fitted(&self, mut sample: Conversation) -> Conversation {
        if self.forms.parts == Parts::Needed {
            let spoken = sample.messages.iter_mut().filter(|message| !message.text.is_empty());
            spoken.for_each(|message| message.parts = vec![message.text.clone()]);
        }
        sample
    }

    /// Whether the fast rule and the plain one agree on samples of the same kind as `conversation`.
    pub fn suits_fast_rule(&self, conversation: &Conversation) -> bool {
        let messages = || conversation.messages.iter();
        let calls = messages().any(|message| !message.calls.is_empty());
        let reasoning = messages().any(|message| message.reasoning.is_some());
        *self.fast_rule_holds[usize::from(calls)][usize::from(reasoning)].get_or_init(|| {
            let samples = self.samples.like(calls, reasoning);
            samples.into_iter().all(|sample| spans::rules_agree(self, &self.fitted(sample)))
        })
    }
}
