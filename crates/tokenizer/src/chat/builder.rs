//! The settings of a chat format, and where its template comes from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tokenloom_base::{Result, ensure, files};

use super::jinja::Template;
use super::profiles::Profiles;
use super::{Chat, ChatSettings, Loss, Parts, chatglm3, pairs};
use crate::tokenizer::ChatTemplates;
use crate::{Special, Tokenizer};

/// What each conversation hands to the template itself.
const RESERVED: [&str; 4] = ["messages", "tools", "documents", "add_generation_prompt"];

/// The settings of a [`Chat`].
#[derive(Clone)]
#[must_use]
pub struct ChatBuilder {
    tokenizer: Tokenizer,
    source: Source,
    special: Special,
    field: Option<String>,
    settings: ChatSettings,
}

#[derive(Clone)]
enum Source {
    Tokenizer,
    Text(String),
    File(PathBuf),
}

impl ChatBuilder {
    pub(super) fn new(tokenizer: &Tokenizer) -> Self {
        let (special, field, settings) = Default::default();
        Self { tokenizer: tokenizer.clone(), source: Source::Tokenizer, special, field, settings }
    }

    /// This Jinja source, in place of the tokenizer's template.
    pub fn template(self, source: impl Into<String>) -> Self {
        Self { source: Source::Text(source.into()), ..self }
    }

    /// The template in this file: Jinja, or JSON with a `chat_template`, as `tokenizer_config.json` is.
    pub fn template_file(self, path: impl AsRef<Path>) -> Self {
        Self { source: Source::File(path.as_ref().to_owned()), ..self }
    }

    /// Gives the template a variable, such as `enable_thinking`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.settings.variables.insert(name.into(), value.into());
        self
    }

    /// Which tokens count in the loss.
    pub fn loss(mut self, loss: Loss) -> Self {
        self.settings.loss = loss;
        self
    }

    /// What becomes of a control token that a message spells. [`Special::Parse`] is transformers' way.
    pub fn special(self, special: Special) -> Self {
        Self { special, ..self }
    }

    /// The field that holds a record's messages, where it is none of the usual ones.
    pub fn field(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    /// Writes tools, calls and results into the messages' text, for a template that ignores them.
    pub fn inline_tools(mut self, inline_tools: bool) -> Self {
        self.settings.inline_tools = inline_tools;
        self
    }

    /// Accepts a conversation although the template leaves out the reasoning of an answer that is trained.
    pub fn allow_lost_reasoning(mut self, allow: bool) -> Self {
        self.settings.allow_lost_reasoning = allow;
        self
    }

    /// Makes several sequences of a conversation whose earlier turns the template rewrites, so that each
    /// answer is trained after the text that the model would have seen.
    pub fn split_turns(mut self, split_turns: bool) -> Self {
        self.settings.split_turns = split_turns;
        self
    }

    /// Reads each record as a preference pair: a prompt, with a `chosen` and a `rejected` answer.
    pub fn pairs(mut self, pairs: bool) -> Self {
        self.settings.pairs = pairs;
        self
    }

    /// Compiles the template, and tries it on a few small conversations.
    pub fn build(self) -> Result<Chat> {
        let Self { tokenizer, source, special, field, mut settings } = self;
        for name in RESERVED {
            ensure!(
                !settings.variables.contains_key(name),
                Settings,
                "`{name}` comes with each conversation, and is no variable"
            );
        }
        ensure!(
            settings.loss != Loss::Labels,
            Settings,
            "--loss labels is for records of ids; leave it out, or leave out --chat"
        );
        pairs::check_settings(&settings, field.as_deref())?;
        settings.variables.sort_keys();
        if settings.split_turns {
            super::split::check_loss(settings.loss)?;
        }
        let (sources, place) = match source {
            Source::Tokenizer => (tokenizer.chat_templates().clone(), Some(tokenizer.name().to_owned())),
            Source::Text(text) => (ChatTemplates { default: Some(text), tool_use: None }, None),
            Source::File(path) => (read(&path)?, Some(path.display().to_string())),
        };
        let is_stock = |text: &String| text.contains(chatglm3::PREFIX);
        let profiles = if tokenizer.is_chatglm3() && sources.default.as_ref().is_none_or(is_stock) {
            settings.template = "chatglm3".into();
            None
        } else {
            ensure!(
                !sources.is_empty(),
                Settings,
                "the tokenizer {} has no chat template; name a model's with --tokenizer, or pass --chat-template FILE",
                tokenizer.name()
            );
            let profiles = Profiles::new(&sources, &tokenizer, &settings.variables);
            let profiles =
                profiles.map_err(|error| place.into_iter().fold(error, tokenloom_base::Error::at))?;
            settings.template = profiles.hash();
            Some(profiles)
        };
        Ok(Chat(Arc::new(Parts { tokenizer, special, field, settings, profiles })))
    }
}

/// Refuses a source that is no template.
pub(crate) fn check(source: &str) -> Result<()> {
    ensure!(
        source.contains("{{") || source.contains("{%"),
        Settings,
        "the chat template is not Jinja that writes out `messages`"
    );
    Template::new(source).map(drop)
}

/// The one template in a file: its default, or else its only one.
pub(crate) fn read_one(path: &Path) -> Result<String> {
    read(path).map(|templates| templates.default.or(templates.tool_use).unwrap_or_default())
}

fn read(path: &Path) -> Result<ChatTemplates> {
    let text = files::read_text(path)?;
    let templates = match serde_json::from_str::<Value>(&text) {
        Ok(config) => ChatTemplates::of_config(&config),
        Err(_) => ChatTemplates { default: Some(text), tool_use: None },
    };
    let is_jinja = |source: &String| source.contains("{{") || source.contains("{%");
    ensure!(
        templates.default.iter().chain(&templates.tool_use).any(is_jinja),
        Settings,
        "{} holds no chat template, which is Jinja that writes out `messages`",
        path.display()
    );
    Ok(templates)
}
