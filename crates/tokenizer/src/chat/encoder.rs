//! One conversation from messages to marked ids: render, find the answers, check, tokenize, mark.

use std::borrow::Cow;
use std::sync::Arc;

use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure};

use super::profile::TemplateProfile;
use super::quotes::Rendering;
use super::render_input::RenderInput;
use super::spans::Span;
use super::{Chat, Conversation, EncodedChat, Loss, Preference, audit, chatglm3, preference, spans};
use crate::Special;
use crate::tokenizer::{Encoder, Id};

const KEPT_VARIANTS: usize = 16;

/// Ids, and for each whether predicting it counts.
#[derive(Default)]
pub struct Marked<T> {
    /// The tokens.
    pub ids: Vec<T>,
    /// The loss mask.
    pub loss: Vec<bool>,
    /// Where each document ends.
    pub ends: Vec<usize>,
}

impl Chat {
    pub(super) fn render_with(&self, conversation: &Conversation, generation_prompt: bool) -> Result<String> {
        let conversation = &*self.as_written(conversation)?;
        match self.profile_for(conversation)? {
            Some(profile) => RenderInput::verbatim(&profile, conversation)?.render_all(generation_prompt),
            None => Ok(chatglm3::render(conversation, generation_prompt)),
        }
    }

    pub(super) fn encode_alone(
        &self,
        conversation: &Conversation,
        generation_prompt: bool,
    ) -> Result<EncodedChat> {
        let mut out = Marked::default();
        let purpose = (!generation_prompt).then_some(self.0.settings.loss);
        self.tokenizer().with_encoder(|encoder| {
            self.append(conversation, purpose, (encoder, self.0.special), &mut out)
        })?;
        Ok(EncodedChat { ids: out.ids, loss: out.loss })
    }

    /// Appends the documents that `record` holds to `out`, or nothing if it is refused.
    #[doc(hidden)]
    pub fn encode_record<T: Id>(
        &self,
        record: &str,
        encoder: (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<Preference> {
        let (start, documents) = (out.ids.len(), out.ends.len());
        let appended = match self.0.settings.pairs {
            true => self.append_pair(&Conversation::pair_from_json(record)?, encoder, out),
            false => self
                .read_labelled(record)
                .and_then(|(read, label)| self.append_documents(&read, encoder, out).map(|()| label))
                .map_err(|refusal| match self.0.field {
                    None => preference::advise_pairs(refusal, record),
                    Some(_) => refusal,
                }),
        };
        appended.inspect_err(|_| {
            out.ids.truncate(start);
            out.loss.truncate(start);
            out.ends.truncate(documents);
        })
    }

    fn append_documents<T: Id>(
        &self,
        conversation: &Conversation,
        encoder: (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<()> {
        self.append(conversation, Some(self.0.settings.loss), encoder, out)?;
        out.ends.push(out.ids.len());
        Ok(())
    }

    /// With no `loss`, the ids are a generation prompt.
    pub(super) fn append<T: Id>(
        &self,
        conversation: &Conversation,
        loss: Option<Loss>,
        (encoder, special): (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<()> {
        let (conversation, start) = (&*self.as_written(conversation)?, out.ids.len());
        let wanted = trained_answers(conversation, loss)?;
        match self.profile_for(conversation)? {
            Some(profile) => {
                let (rendering, spans) = self.locate(&profile, conversation, loss, &wanted)?;
                let (quotes, mut ends) =
                    (if special == Special::Text { &rendering.quotes[..] } else { &[] }, Vec::new());
                encoder.encode_aligned(&rendering.text, quotes, &mut out.ids, &mut ends)?;
                out.loss.resize(out.ids.len(), false);
                self.mark(&spans, &ends, &out.ids[start..], &mut out.loss[start..]);
            }
            None => {
                audit::check_calls_are_written(&conversation.messages, false)?;
                audit::check_no_reasoning(&conversation.messages, self.needs_reasoning(loss, &wanted))?;
                let encoder = (self.tokenizer(), encoder, special);
                chatglm3::encode(encoder, conversation, (&wanted, loss.is_none()), out)?;
            }
        }
        let marks = &mut out.loss[start..];
        if loss == Some(Loss::All) {
            marks.fill(true);
        }
        marks.iter_mut().take(1).for_each(|first| *first = false);
        ensure!(loss.is_none() || marks.contains(&true), Input, "no token is left to count in the loss");
        Ok(())
    }

    fn locate(
        &self,
        profile: &TemplateProfile,
        conversation: &Conversation,
        loss: Option<Loss>,
        wanted: &[usize],
    ) -> Result<(Rendering, Vec<Span>)> {
        if let Some(fault) = profile.fault.as_ref().filter(|_| !wanted.is_empty()) {
            return Err(fault.clone().at("its answers cannot be found for certain"));
        }
        audit::check_calls_are_written(&conversation.messages, profile.writes_calls)?;
        let (input, mut rendering) = Rendering::new(profile, conversation, loss.is_none())?;
        if loss.is_some() {
            spans::close(&input, &mut rendering);
        }
        let spans = if wanted.is_empty() { Vec::new() } else { spans::find(&input, &rendering, wanted)? };
        audit::check(&input, &rendering, &spans, self.needs_reasoning(loss, wanted))?;
        Ok((rendering, spans))
    }

    /// Whether the message at a place may not lose its reasoning.
    fn needs_reasoning(&self, loss: Option<Loss>, wanted: &[usize]) -> impl Fn(usize) -> bool {
        let is_trained = move |index| loss == Some(Loss::All) || wanted.binary_search(&index).is_ok();
        move |index| !self.0.settings.allow_lost_reasoning && is_trained(index)
    }

    /// A token counts if it overlaps a span. `ends` has the byte at which each token ends.
    fn mark<T: Id>(&self, spans: &[Span], ends: &[usize], ids: &[T], loss: &mut [bool]) {
        for (_, span) in spans.iter().filter(|(_, span)| !span.is_empty()) {
            let mut first = ends.partition_point(|&end| end <= span.start);
            // The pieces of one character all end where it does.
            let past = ends
                .partition_point(|&end| end <= span.end)
                .max(ends.partition_point(|&end| end < span.end) + 1);
            // A role token may take in the space after it, which does not make it part of the answer.
            let straddles = first.checked_sub(1).map_or(0, |before| ends[before]) < span.start;
            if straddles
                && self
                    .tokenizer()
                    .special_tokens()
                    .any(|(_, id)| ids.get(first).is_some_and(|&own| own.into() == id))
            {
                first += 1;
            }
            loss.iter_mut().take(past).skip(first).for_each(|counts| *counts = true);
        }
    }

    fn as_written<'a>(&self, conversation: &'a Conversation) -> Result<Cow<'a, Conversation>> {
        ensure!(!conversation.messages.is_empty(), Input, "there is no message");
        let inlines = self.0.settings.inline_tools && conversation.uses_tools();
        Ok(if inlines { Cow::Owned(conversation.with_tools_inline()) } else { Cow::Borrowed(conversation) })
    }

    fn profile_for(
        &self,
        Conversation { variables, .. }: &Conversation,
    ) -> Result<Option<Arc<TemplateProfile>>> {
        let Some(usual) = self.0.profile.as_ref().filter(|_| !variables.is_empty()) else {
            return Ok(self.0.profile.clone());
        };
        if let Some((_, profile)) = lock(&self.0.variants).iter().find(|(known, _)| known == variables) {
            return Ok(Some(Arc::clone(profile)));
        }
        let all = self.0.settings.variables.clone().into_iter().chain(variables.clone()).collect();
        let profile = Arc::new(TemplateProfile::of(Arc::clone(&usual.template), self.tokenizer(), &all)?);
        let mut variants = lock(&self.0.variants);
        variants.truncate(KEPT_VARIANTS - 1);
        variants.insert(0, (variables.clone(), Arc::clone(&profile)));
        Ok(Some(profile))
    }
}

/// The places of the answers that have to be found.
fn trained_answers(conversation: &Conversation, loss: Option<Loss>) -> Result<Vec<usize>> {
    let messages = &conversation.messages;
    let mut answers =
        (0..messages.len()).filter(|&index| messages[index].is_answer() && messages[index].trained);
    let wanted: Vec<_> = match loss {
        None | Some(Loss::All) => return Ok(Vec::new()),
        Some(Loss::Assistant) => answers.collect(),
        Some(Loss::Last) => answers.next_back().into_iter().collect(),
    };
    ensure!(
        !wanted.is_empty(),
        Input,
        "there is no answer of the assistant's to train on, so no token counts in the loss"
    );
    Ok(wanted)
}
