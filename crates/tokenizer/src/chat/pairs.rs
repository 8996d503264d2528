//! A preference pair to ids: one document, which is the chosen sequence and then the rejected one.

use tokenloom_base::{Result, ensure, error};

use super::preference::SIDES;
use super::{Chat, ChatSettings, Conversation, EncodedChat, Loss, Marked, Preference};
use crate::Special;
use crate::tokenizer::{Encoder, Id};

pub(super) fn check_settings(settings: &ChatSettings, field: Option<&str>) -> Result<()> {
    if settings.pairs {
        ensure!(field.is_none(), Settings, "--pairs reads `chosen` and `rejected`; leave out --field");
        ensure!(
            !settings.split_turns,
            Settings,
            "each side of --pairs is one sequence; leave out --split-turns"
        );
        ensure!(
            settings.loss != Loss::All,
            Settings,
            "with --pairs only the answers that differ count in the loss; leave out --loss all"
        );
    }
    Ok(())
}

impl Chat {
    /// The ids of the chosen and the rejected side of a pair that [`Conversation::pair_from_json`] has read.
    ///
    /// As in TRL, the last answer is trained through the end of the text, and not only through the end of its turn.
    pub fn encode_pair(&self, pair: &[Conversation; 2]) -> Result<[EncodedChat; 2]> {
        let mut out = Marked::default();
        let chosen_tokens = self
            .tokenizer()
            .with_encoder(|encoder| self.append_sides(pair, (encoder, self.0.special), &mut out))?;
        let rejected =
            EncodedChat { ids: out.ids.split_off(chosen_tokens), loss: out.loss.split_off(chosen_tokens) };
        Ok([EncodedChat { ids: out.ids, loss: out.loss }, rejected])
    }

    pub(super) fn append_pair<T: Id>(
        &self,
        pair: &[Conversation; 2],
        encoder: (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<Preference> {
        let chosen_tokens = u32::try_from(self.append_sides(pair, encoder, out)?)
            .map_err(|_| error!(Limit, "`chosen` has 2^32 tokens or more"))?;
        out.ends.push(out.ids.len());
        Ok(Preference::Pair { chosen_tokens })
    }

    /// Returns the length of the chosen side.
    fn append_sides<T: Id>(
        &self,
        pair: &[Conversation; 2],
        (encoder, special): (&mut Encoder<T>, Special),
        out: &mut Marked<T>,
    ) -> Result<usize> {
        let (start, mut middle) = (out.ids.len(), 0);
        for (name, side) in SIDES.iter().zip(pair) {
            middle = out.ids.len();
            self.append(side, Some(self.0.settings.loss), (encoder, special), out)
                .map_err(|error| error.at(format_args!("in `{name}`")))?;
            if side.messages.last().is_some_and(|last| last.is_answer() && last.trained) {
                out.loss.iter_mut().rev().take_while(|counts| !**counts).for_each(|counts| *counts = true);
            }
        }
        let bytes = bytemuck::cast_slice::<T, u8>;
        let (chosen, rejected) = out.ids[start..].split_at(middle - start);
        ensure!(
            bytes(chosen) != bytes(rejected),
            Input,
            "`chosen` and `rejected` are equal once the template has written them"
        );
        Ok(chosen.len())
    }
}
