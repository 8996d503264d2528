//! The settings that are for conversations, and whether a store agrees with them.

use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::{Chat, Loss, Tokenizer};

use super::Config;
use crate::{LayoutKind, Store};

impl Config {
    /// The chat format, if the inputs are conversations.
    pub fn chat(&self) -> Result<Option<Chat>> {
        // Whether the records are of ids, which have a use for `loss`, shows only once they are read.
        Self { loss: self.loss.filter(|_| self.loss_of_ids().is_none()), ..self.clone() }
            .check_chat_keys()?;
        self.is_chat().then(|| self.chat_for(&self.tokenizer()?)).transpose()
    }

    pub(super) fn is_chat(&self) -> bool {
        self.chat == Some(true)
    }

    /// The setting, if it is one that records of ids take.
    pub(super) fn loss_of_ids(&self) -> Option<Loss> {
        self.loss.filter(|loss| self.chat.is_none() && matches!(loss, Loss::All | Loss::Labels))
    }

    fn chat_for(&self, tokenizer: &Tokenizer) -> Result<Chat> {
        let builder = apply!(Chat::builder(tokenizer), self; loss, special, field, inline_tools, allow_lost_reasoning, split_turns, pairs);
        let builder = self.chat_template.iter().fold(builder, |builder, path| builder.template_file(path));
        self.chat_variables
            .iter()
            .fold(builder, |builder, (name, value)| builder.variable(name, value.clone()))
            .build()
    }

    /// The first setting that is given and that only conversations have a use for.
    fn chat_key(&self) -> Option<&'static str> {
        let keys = [
            ("loss", self.loss.is_some()),
            ("chat_template", self.chat_template.is_some()),
            ("chat_variables", !self.chat_variables.is_empty()),
            ("inline_tools", self.inline_tools == Some(true)),
            ("allow_lost_reasoning", self.allow_lost_reasoning == Some(true)),
            ("split_turns", self.split_turns == Some(true)),
            ("pairs", self.pairs == Some(true)),
        ];
        keys.into_iter().find(|(_, given)| *given).map(|(key, _)| key)
    }

    /// `chat = false` sets those aside, as a text source of a mixture has to.
    fn check_chat_keys(&self) -> Result<()> {
        let key = self.chat_key().filter(|_| self.chat.is_none());
        ensure!(
            key.is_none(),
            Settings,
            "`{}` is for conversations; pass --chat too",
            key.unwrap_or_default()
        );
        Ok(())
    }

    /// The layout that conversations get if none is named. A stream cannot fit whole ones into rows.
    pub(super) fn chat_layout(&self, has_pairs: bool) -> LayoutKind {
        let is_padded =
            self.max_tokens.is_some() || (has_pairs || self.stream == Some(true)) && self.packing.is_none();
        if is_padded { LayoutKind::Padded } else { LayoutKind::Packed }
    }

    /// Refuses settings that ask for other conversations than `store` holds.
    pub(super) fn check_stored_chat(&self, store: &Store) -> Result<()> {
        let name = store.name();
        let Some(stored) = store.chat() else {
            ensure!(!self.is_chat(), Settings, "{name} holds no conversations; prepare it with --chat");
            return self.check_chat_keys();
        };
        let template =
            self.chat_template.as_ref().and(store.tokenizer()).map(|tokenizer| self.chat_for(tokenizer));
        let other_template =
            template.transpose()?.is_some_and(|chat| chat.settings().template != stored.template);
        for (differs, what) in [
            (self.loss.is_some_and(|loss| loss != stored.loss), format!("--loss {}", stored.loss)),
            (other_template, "another chat template".into()),
            (
                self.chat_variables.iter().any(|(name, value)| stored.variables.get(name) != Some(value)),
                "other template variables".into(),
            ),
            (
                self.inline_tools.is_some_and(|inline| inline != stored.inline_tools),
                format!("inline_tools = {}", stored.inline_tools),
            ),
            (
                self.split_turns.is_some_and(|split| split != stored.split_turns),
                format!("split_turns = {}", stored.split_turns),
            ),
            (self.pairs.is_some_and(|pairs| pairs != stored.pairs), format!("pairs = {}", stored.pairs)),
        ] {
            ensure!(
                !differs,
                Settings,
                "{name} was stored with {what}, which cannot be changed now; prepare it again"
            );
        }
        Ok(())
    }
}
