//! What a template does, found out once by rendering small conversations of known words.
//!
//! Nothing here knows any model. The template is asked how it opens and ends an answer, and what it
//! makes of text parts and tool calls.

use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use minijinja::Value;
use serde_json::{Map, json};
use tokenloom_base::{Error, ErrorKind, Result, error};

use super::conversation::{Call, Conversation, Message};
use super::render_input::{self, RenderInput};
use super::spans;
use super::template::Template;
use crate::Tokenizer;

const QUESTION: &str = "7401";
const ANSWER: &str = "7402";
const REPLY: &str = "7403";
const LAST_ANSWER: &str = "7404";
const TOOL: &str = "f7405";
const ARGUMENT: &str = "7406";
const MAX_MARKER_BYTES: usize = 64;

/// The form in which a template writes a call's arguments rightly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arguments {
    Object,
    Text,
    Either,
}

pub(super) struct TemplateProfile {
    pub template: Arc<Template>,
    pub variables: Vec<(Value, Value)>,
    pub takes_parts: bool,
    pub writes_calls: bool,
    pub arguments: Arguments,
    /// What must not be taken for the template's own words when a message has it.
    pub spellings: AhoCorasick,
    /// The markers that end an answer. The first is the one before a user's turn.
    pub stops: Vec<String>,
    /// What a last answer lacks, if it does not call a tool and if it does.
    pub closings: [String; 2],
    /// What a generation prompt may end in that a finished turn does not have, shortest first.
    pub extras: Vec<String>,
    /// What opens an answer, where the template has no generation prompt to say so.
    pub opening: String,
    pub header: Option<Header>,
    /// Why no answer can be found with this template.
    pub fault: Option<Error>,
    /// A rendering that shows the variables and the date at work.
    pub sample: String,
    needs_system: bool,
}

/// The text that stands before every answer, and nowhere else.
pub(super) struct Header {
    pub text: String,
    /// What may follow it that is still the prompt's, longest first.
    pub sequels: Vec<String>,
}

fn call(arguments: serde_json::Value) -> Message {
    // Mistral's templates insist on an id of nine characters.
    let rest = Map::from_iter([("id".into(), "a00000001".into()), ("type".into(), "function".into())]);
    Message { calls: vec![Call { name: TOOL.into(), arguments, rest }], ..Message::new("assistant", "") }
}

fn result() -> Message {
    Message {
        rest: Map::from_iter([("tool_call_id".into(), "a00000001".into())]),
        ..Message::new("tool", REPLY)
    }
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
    ) -> Result<Self> {
        let specials = || tokenizer.special_tokens().map(|(spelling, _)| spelling);
        let named = tokenizer.named_tokens().map(|(name, spelling)| (name.into(), spelling.into()));
        let given = variables
            .iter()
            .map(|(name, json)| (name.into(), render_input::value(json, &mut |text| text.into())));
        let mut profile = Self {
            template,
            variables: named.chain(given).collect(),
            takes_parts: true,
            writes_calls: false,
            arguments: Arguments::Either,
            spellings: matcher(specials())?,
            stops: Vec::new(),
            closings: Default::default(),
            extras: Vec::new(),
            opening: String::new(),
            header: None,
            fault: None,
            sample: String::new(),
            needs_system: false,
        };
        match profile.render(profile.asked().assistant(ANSWER), false) {
            Err(endless) if endless.kind() == ErrorKind::Limit => return Err(endless),
            Err(_) => profile.needs_system = true,
            Ok(_) => {}
        }
        profile.learn_forms();
        profile.fault = profile.learn_stops(tokenizer).and_then(|()| profile.learn_prompt()).err();
        let header = profile.header.iter().map(|header| &header.text);
        profile.spellings =
            matcher(specials().chain(profile.stops.iter().chain(header).map(String::as_str)))?;
        Ok(profile)
    }

    fn asked(&self) -> Conversation {
        let start = Conversation::new();
        if self.needs_system { start.system("7400") } else { start }.user(QUESTION)
    }

    fn render(&self, conversation: Conversation, generation_prompt: bool) -> Result<String> {
        RenderInput::verbatim(self, &conversation)?.render_all(generation_prompt)
    }

    fn learn_forms(&mut self) {
        let mut in_parts = self.asked().assistant(ANSWER);
        for message in &mut in_parts.messages {
            message.parts = vec![message.text[..2].into(), message.text[2..].into()];
        }
        let whole = self.render(self.asked().assistant(ANSWER), false);
        self.takes_parts = whole.is_ok() && self.render(in_parts, false) == whole;

        let (object, text) = (json!({"key": ARGUMENT}), format!("{{\"key\":  \"{ARGUMENT}\"}}"));
        let writes = |arguments, wanted: &str| {
            let rendered = self.render(self.asked().with(call(arguments)), false);
            rendered
                .is_ok_and(|text| text.contains(TOOL) && text.contains(wanted) && !text.contains("{'key': "))
        };
        (self.writes_calls, self.arguments) = match (writes(object, ARGUMENT), writes(json!(text), &text)) {
            (true, false) => (true, Arguments::Object),
            (false, true) => (true, Arguments::Text),
            (both, _) => (both, Arguments::Either),
        };
    }

    /// The first special token in `text`. A tokenizer may not have the template's markers, and then
    /// the first word that looks like one serves.
    fn first_stop(&self, text: &str) -> Option<String> {
        let found = self.spellings.find(text).map(|found| found.range()).or_else(|| markers(text).next());
        found.map(|range| text[range].to_owned())
    }

    fn learn_stops(&mut self, tokenizer: &Tokenizer) -> Result<()> {
        let answered = self.render(self.asked().assistant(ANSWER), false)?;
        let lost = || error!(Input, "the chat template does not write an answer after its question");
        let ending =
            answered.split_once(QUESTION).and_then(|(_, rest)| rest.split_once(ANSWER)).ok_or_else(lost)?.1;
        let gap = |first: Message, word: &str, second: Message| {
            let text = self.render(self.asked().with(first).with(second), false).ok()?;
            Some(text.split_once(word)?.1.split_once(REPLY)?.0.to_owned())
        };
        let [before_user, before_result, before_system] =
            [Message::new("user", REPLY), result(), Message::new("system", REPLY)]
                .map(|next| self.first_stop(&gap(Message::new("assistant", ANSWER), ANSWER, next)?));
        let mut stops: Vec<_> =
            [&before_user, &before_result, &before_system].into_iter().flatten().cloned().collect();
        stops.truncate(if before_user.is_some() { stops.len() } else { 0 });
        let is_closed = |text: &str, stops: &[String]| stops.iter().any(|stop| text.contains(stop));
        // Llama 3.1 can end a call with a marker of its own.
        let after_call = gap(call(json!({"key": ARGUMENT})), ARGUMENT, result());
        if let Some(gap) = after_call.filter(|gap| !stops.is_empty() && !is_closed(gap, &stops)) {
            stops.extend(self.spellings.find(&gap).map(|found| gap[found.range()].to_owned()));
        }

        match (self.first_stop(ending), before_user) {
            (Some(_), _) if is_closed(ending, &stops) => {}
            (Some(last), _) => stops.extend((!stops.is_empty()).then_some(last)),
            (None, Some(stop)) => self.closings = [stop.clone(), before_result.unwrap_or(stop)],
            (None, None) => {
                let eos = tokenizer.special_tokens().find(|&(_, id)| Some(id) == tokenizer.eos_id());
                let endless = || {
                    error!(
                        Input,
                        "the chat template puts nothing after an answer, and there is no EOS token to end it with"
                    )
                };
                self.closings.fill(eos.ok_or_else(endless)?.0.to_owned());
            }
        }
        (self.stops, self.sample) = (stops, answered);
        Ok(())
    }

    fn learn_prompt(&mut self) -> Result<()> {
        let (prompt, unprompted) = (self.render(self.asked(), true)?, self.render(self.asked(), false)?);
        let asked = prompt.find(QUESTION).map_or(usize::MAX, |at| at + QUESTION.len());
        let samples = [
            self.asked().assistant(ANSWER),
            self.asked().assistant(ANSWER).user(REPLY).assistant(LAST_ANSWER),
        ];
        let calling = self.asked().with(call(json!({}))).with(result()).assistant(LAST_ANSWER);
        let texts = samples.iter().chain(self.writes_calls.then_some(&calling));
        let texts: Vec<_> = texts.filter_map(|sample| self.render(sample.clone(), false).ok()).collect();
        let mut ends: Vec<_> =
            texts.iter().map(|text| parting(&prompt, text)).filter(|&end| end >= asked).collect();
        let Some(&shortest) = ends.iter().min() else { return Ok(()) };
        if prompt == unprompted {
            let opening =
                self.sample.get(ends[0]..).and_then(|rest| rest.split_once(ANSWER)).unwrap_or_default().0;
            // A space belongs to the answer's first word.
            self.opening =
                if opening.trim().is_empty() { "" } else { opening.trim_end_matches(' ') }.to_owned();
        }
        ends.sort_unstable_by(|a, b| b.cmp(a));
        ends.dedup();
        self.extras =
            ends.iter().map(|&end| prompt[end..].to_owned()).filter(|extra| !extra.is_empty()).collect();

        let opened = format!("{}{}", &prompt[..shortest], self.opening);
        let own = Some(parting(&prompt, &unprompted).clamp(asked, shortest))
            .filter(|&at| !opened[at..].trim().is_empty());
        let start = own.or_else(|| Some(asked + markers(&opened[asked..]).last()?.start));
        let sequels =
            [prompt.len()].into_iter().chain(ends).map(|end| prompt[shortest..end].to_owned()).collect();
        self.header = start.map(|start| Header { text: opened[start..].to_owned(), sequels });
        if !samples.iter().all(|sample| spans::rules_agree(self, sample)) {
            self.header = None;
        }
        Ok(())
    }
}

/// The words that look like control tokens: `<|eot_id|>`, `</s>`, `[/INST]`.
fn markers(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(['<', '[']).filter_map(|(start, open)| {
        let close = if open == "<" { '>' } else { ']' };
        let length = text[start + 1..]
            .find(|character: char| character.is_whitespace() || "<>[]".contains(character))?;
        let is_marker =
            (1..MAX_MARKER_BYTES).contains(&length) && text[start + 1 + length..].starts_with(close);
        is_marker.then_some(start..start + length + 2)
    })
}

/// Where two texts part, moved back to the start of a marker that it falls in.
fn parting(text: &str, other: &str) -> usize {
    let at = spans::common_prefix(text, other);
    markers(text).find(|marker| marker.start < at && at < marker.end).map_or(at, |marker| marker.start)
}
