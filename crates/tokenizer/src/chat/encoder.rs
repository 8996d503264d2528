//! One conversation from messages to marked ids: render, find the answers, check, tokenize, mark.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use tokenloom_base::{Result, ensure};

use super::audit::Reasoning;
use super::profile::TemplateProfile;
use super::quotes::Rendering;
use super::render_input::RenderInput;
use super::{Chat, Conversation, EncodedChat, Loss, Preference, audit, chatglm3, preference, spans, split};
use crate::Special;
use crate::tokenizer::{Encoder, Id};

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
        match self.as_written(conversation)? {
            (written, Some(profile)) => {
                RenderInput::verbatim(&profile, &written)?.render_all(generation_prompt)
            }
            (written, None) => Ok(chatglm3::render(&written, generation_prompt)),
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
        if self.0.settings.split_turns {
            return self.append_turns(conversation, encoder, out);
        }
        self.append(conversation, Some(self.0.settings.loss), encoder, out)?;
        out.ends.push(out.ids.len());
        Ok(())
    }

    /// Appends each stretch that the model would have seen as a document.
    pub(super) fn append_turns<T: Id>(
        &self,
        conversation: &Conversation,
        (encoder, special): (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<()> {
        let loss = self.0.settings.loss;
        split::check_loss(loss)?;
        let (written, Some(profile)) = self.as_written(conversation)? else {
            self.append(conversation, Some(loss), (encoder, special), out)?;
            out.ends.push(out.ids.len());
            return Ok(());
        };
        let wanted = trained_answers(&written, Some(loss))?;
        check_profile(&profile, &written, &wanted)?;
        for sequence in split::sequences(&profile, &written, &wanted, self.reasoning(true))? {
            let start = out.ids.len();
            self.append_text(&sequence.rendering, &sequence.trained, (encoder, special), out)?;
            finish(&mut out.loss[start..], Some(loss))?;
            out.ends.push(out.ids.len());
        }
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
        let ((conversation, profile), start) = (self.as_written(conversation)?, out.ids.len());
        let wanted = trained_answers(&conversation, loss)?;
        let reasoning =
            |index| self.reasoning(loss == Some(Loss::All) || wanted.binary_search(&index).is_ok());
        match profile {
            Some(profile) => {
                check_profile(&profile, &conversation, &wanted)?;
                let (input, mut rendering) = Rendering::new(&profile, &conversation, loss.is_none())?;
                if loss.is_some() {
                    rendering.close(&input);
                }
                let spans = spans::find(&input, &rendering, &wanted)
                    .map_err(|doubt| audit::explain(&input, &rendering, doubt))?;
                audit::check(&input, &rendering, &spans, reasoning)?;
                let trained: Vec<_> =
                    spans.into_iter().flat_map(|span| [span.bytes].into_iter().chain(span.resumed)).collect();
                self.append_text(&rendering, &trained, (encoder, special), out)?;
            }
            None => {
                audit::check_calls_are_written(&conversation.messages, false)?;
                audit::check_no_reasoning(&conversation.messages, reasoning)?;
                let encoder = (self.tokenizer(), encoder, special);
                chatglm3::encode(encoder, &conversation, (&wanted, loss.is_none()), out)?;
            }
        }
        finish(&mut out.loss[start..], loss)
    }

    fn append_text<T: Id>(
        &self,
        rendering: &Rendering,
        trained: &[Range<usize>],
        (encoder, special): (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<()> {
        let quotes = if special == Special::Text { &rendering.quotes[..] } else { &[] };
        let (start, mut ends) = (out.ids.len(), Vec::new());
        encoder.encode_aligned(&rendering.text, quotes, &mut out.ids, &mut ends)?;
        out.loss.resize(out.ids.len(), false);
        self.mark(trained, &ends, &out.ids[start..], &mut out.loss[start..]);
        Ok(())
    }

    fn reasoning(&self, is_trained: bool) -> Reasoning {
        if is_trained && !self.0.settings.allow_lost_reasoning {
            Reasoning::Needed
        } else {
            Reasoning::Optional
        }
    }

    /// A token counts if it overlaps a span. `ends` has the byte at which each token ends.
    fn mark<T: Id>(&self, spans: &[Range<usize>], ends: &[usize], ids: &[T], loss: &mut [bool]) {
        for span in spans.iter().filter(|span| !span.is_empty()) {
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

    /// The conversation in the form that its template takes, and that template's profile.
    fn as_written<'a>(
        &self,
        conversation: &'a Conversation,
    ) -> Result<(Cow<'a, Conversation>, Option<Arc<TemplateProfile>>)> {
        ensure!(!conversation.messages.is_empty(), Input, "there is no message");
        let inlines = self.0.settings.inline_tools && conversation.uses_tools();
        let written =
            if inlines { Cow::Owned(conversation.with_tools_inline()) } else { Cow::Borrowed(conversation) };
        let Some(profiles) = &self.0.profiles else { return Ok((written, None)) };
        let profile = profiles.of(&written)?;
        Ok((profile.forms.fit(written), Some(profile)))
    }
}

/// Refuses what the template is known not to do.
fn check_profile(profile: &TemplateProfile, conversation: &Conversation, wanted: &[usize]) -> Result<()> {
    if let Some(fault) = profile.fault.as_ref().filter(|_| !wanted.is_empty()) {
        let (input, rendering) = Rendering::new(profile, conversation, false)?;
        return Err(audit::explain(
            &input,
            &rendering,
            fault.clone().at("its answers cannot be found for certain"),
        ));
    }
    audit::check_calls_are_written(&conversation.messages, profile.forms.writes_calls)
}

/// Settles the marks of one sequence.
fn finish(marks: &mut [bool], loss: Option<Loss>) -> Result<()> {
    if loss == Some(Loss::All) {
        marks.fill(true);
    }
    marks.iter_mut().take(1).for_each(|first| *first = false);
    ensure!(loss.is_none() || marks.contains(&true), Input, "no token is left to count in the loss");
    Ok(())
}

/// The places of the answers that have to be found.
fn trained_answers(conversation: &Conversation, loss: Option<Loss>) -> Result<Vec<usize>> {
    let messages = &conversation.messages;
    let mut answers =
        (0..messages.len()).filter(|&index| messages[index].is_answer() && messages[index].trained);
    let wanted: Vec<_> = match loss {
        None | Some(Loss::All | Loss::Labels) => return Ok(Vec::new()),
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
