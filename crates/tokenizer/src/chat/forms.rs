//! The forms in which a template takes text and tool calls, and a conversation put in those forms.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use super::conversation::{Call, Conversation};
use super::profile::TemplateProfile;
use super::render_input::RenderInput;
use super::samples::{self, ANSWER, ARGUMENT, ID, QUESTION, REPLY, TOOL};

/// What a template makes of text that comes in parts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Parts {
    /// It takes only strings.
    Joined,
    #[default]
    Kept,
    /// It writes nothing of a string.
    Needed,
}

/// The form in which a template writes a call's arguments rightly.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Arguments {
    Object,
    Text,
    #[default]
    Either,
}

/// What a template is given for a call whose `content` is null.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum NullContent {
    /// As by transformers.
    Absent,
    Null,
    #[default]
    Empty,
}

#[derive(Default)]
pub(super) struct Forms {
    pub parts: Parts,
    pub writes_calls: bool,
    pub arguments: Arguments,
    pub null_content: NullContent,
    /// Whether calls are written only beside a null `content`.
    pub needs_null: bool,
    /// Whether a call's id is all that the template writes to name the tool.
    pub names_by_id: bool,
    /// Whether it fails, or loses a part, if calls have no ids.
    needs_ids: bool,
    /// The same, if results do not name their tool.
    needs_names: bool,
    /// Whether it refuses an id that is shorter than [`ID`], and one that is longer.
    refuses_ids: [bool; 2],
}

impl Forms {
    /// Each finding is put in `profile` at once, since the next samples are rendered by it.
    pub fn learn(profile: &mut TemplateProfile) {
        profile.forms.parts = learn_parts(profile);
        let forms = [NullContent::Absent, NullContent::Null, NullContent::Empty];
        let written = forms.map(|form| {
            profile.forms.null_content = form;
            learn_arguments(profile).map(|(arguments, text)| (form, arguments, text.matches("None").count()))
        });
        profile.forms.needs_null = written[2].is_none() && written.iter().any(Option::is_some);
        if let Some((form, arguments, _)) = written.into_iter().flatten().min_by_key(|&(.., nones)| nones) {
            (profile.forms.null_content, profile.forms.arguments) = (form, arguments);
            learn_names(profile);
        }
    }

    /// `conversation`, with the ids and names that the template needs and the record lacks. A result
    /// without an id answers the earliest call that is still open.
    pub fn fit<'a>(&self, conversation: Cow<'a, Conversation>) -> Cow<'a, Conversation> {
        let is_fussy = self.needs_ids || self.needs_names || self.refuses_ids.contains(&true);
        if !is_fussy || conversation.messages.iter().all(|message| message.calls.is_empty()) {
            return conversation;
        }
        let (mut conversation, mut numbers) = (conversation.into_owned(), 0..);
        let (mut open, mut replaced) = (VecDeque::new(), HashMap::new());
        for message in &mut conversation.messages {
            if message.is_answer() {
                open.clear();
            }
            for (call, number) in message.calls.iter_mut().zip(&mut numbers) {
                if let Some(id) = self.new_id(call, number) {
                    replaced.extend(call.rest.insert("id".into(), id.clone()).map(|old| (old, id)));
                }
                open.push_back((call.rest.get("id").cloned(), call.name.clone()));
            }
            if message.is_result() {
                let own = message.rest.get("tool_call_id").map(|id| replaced.get(id).unwrap_or(id).clone());
                let place = open.iter().position(|(id, _)| *id == own).unwrap_or(0);
                let Some((id, name)) = open.remove(place) else { continue };
                message.rest.extend(id.map(|id| ("tool_call_id".into(), id)));
                if self.needs_names {
                    message.rest.entry("name").or_insert(name.into());
                }
            }
        }
        Cow::Owned(conversation)
    }

    fn new_id(&self, call: &Call, number: usize) -> Option<Value> {
        let is_needed = call.rest.get("id").map_or(self.needs_ids, |id| {
            let length = id.as_str().map_or(0, |id| id.chars().count());
            length != ID.len() && self.refuses_ids[usize::from(length > ID.len())]
        });
        is_needed.then(|| match self.names_by_id {
            true => format!("functions.{}:{number}", call.name).into(),
            false => format!("call{number:05}").into(),
        })
    }
}

/// Unlike [`TemplateProfile::render`], this changes nothing in the sample.
fn render(profile: &TemplateProfile, sample: &Conversation) -> Option<String> {
    RenderInput::verbatim(profile, sample).and_then(|input| input.render_all(false)).ok()
}

fn learn_parts(profile: &TemplateProfile) -> Parts {
    let whole = profile.samples.answered();
    let mut in_parts = whole.clone();
    in_parts.messages.iter_mut().for_each(|message| message.parts = vec![message.text.clone()]);
    let writes = |sample| render(profile, sample).is_some_and(|text| text.contains(ANSWER));
    if !writes(&whole) && writes(&in_parts) {
        return Parts::Needed;
    }
    in_parts.messages.iter_mut().for_each(|message| message.parts.push(message.text.clone()));
    let is_whole = |text: String| {
        let is_printed = ["'text'", "\"text\""].iter().any(|key| text.contains(&format!("{key}: ")));
        !is_printed && [QUESTION, ANSWER].iter().all(|word| text.matches(word).count() >= 2)
    };
    if render(profile, &in_parts).is_some_and(is_whole) { Parts::Kept } else { Parts::Joined }
}

/// The form in which arguments are written, and a rendering that shows it.
fn learn_arguments(profile: &TemplateProfile) -> Option<(Arguments, String)> {
    let written = |arguments, wanted: &str| {
        let mut answer = samples::call(ID);
        answer.calls[0].arguments = arguments;
        let called = profile.samples.asked().with(answer);
        // A call may be written otherwise once a question follows it.
        let later = called.clone().with(samples::result(ID)).assistant(ANSWER).user(REPLY);
        let fails_later =
            profile.forms.null_content != NullContent::Empty && render(profile, &later).is_none();
        render(profile, &called).filter(|text| text.contains(wanted) && !fails_later)
    };
    let text = format!("{{\"key\":  \"{ARGUMENT}\"}}");
    let is_pythons = |text: &String| text.contains(&format!("{{'key': '{ARGUMENT}"));
    match (written(json!({"key": ARGUMENT}), ARGUMENT), written(json!(text), &text)) {
        (Some(object), Some(text)) if is_pythons(&object) => Some((Arguments::Text, text)),
        (Some(object), Some(_)) => Some((Arguments::Either, object)),
        (Some(object), None) => Some((Arguments::Object, object)),
        (None, text) => text.map(|text| (Arguments::Text, text)),
    }
}

fn learn_names(profile: &mut TemplateProfile) {
    let called = |id: &str, name: &str| {
        let mut answer = samples::call(id);
        answer.calls[0].name = name.into();
        profile.render(profile.samples.asked().with(answer), false).ok()
    };
    let usual = called(ID, TOOL);
    let writes_name = called(ID, "g") != usual;
    let names_by_id = !writes_name && usual.is_some_and(|text| text.contains(ID));
    let refuses_ids = ["a", &ID.repeat(4)].map(|id| called(id, TOOL).is_none());

    let results_without = |keys: &[&str]| {
        let mut sample = profile.samples.calling(1).user(ANSWER);
        sample.messages.extend([samples::call("a00000002"), samples::result("a00000002")]);
        for message in &mut sample.messages {
            let calls = message.calls.iter_mut().map(|call| &mut call.rest);
            calls.chain([&mut message.rest]).for_each(|rest| rest.retain(|key, _| !keys.contains(&&**key)));
        }
        profile.render(sample, false).ok().map(|text| text.matches(REPLY).count())
    };
    let [all, no_ids, no_names] = [&[][..], &["id", "tool_call_id"], &["name"]].map(results_without);
    profile.forms = Forms {
        writes_calls: writes_name || names_by_id,
        names_by_id,
        needs_ids: names_by_id || no_ids < all,
        needs_names: no_names < all,
        refuses_ids,
        ..profile.forms
    };
}
