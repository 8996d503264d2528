//! Conversations to ids, through a model's own template, with a mark on each token that is trained.
//!
//! The text is rendered whole and tokenized whole, as transformers does it. Where the answers lie in
//! it is worked out from what the template does, and a conversation for which that is in any doubt is
//! refused.

mod anchors;
mod audit;
mod builder;
mod chatglm3;
mod conversation;
mod encoder;
mod endings;
mod forms;
mod jinja;
mod markers;
mod openings;
mod pairs;
mod preference;
mod profile;
mod profiles;
mod python;
mod quotes;
mod render_input;
mod samples;
mod shapes;
mod spans;
mod split;

use std::sync::Arc;

pub use builder::ChatBuilder;
pub(crate) use builder::{check as check_template, read_one as read_template};
pub use conversation::Conversation;
pub use encoder::Marked;
pub use preference::Preference;
use profiles::Profiles;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenloom_base::{Error, Result, choice};
use tokenloom_corpus::{Corpus, ReadReport};

use crate::{Special, TokenId, Tokenizer};

/// The columns by which a table's header row is known.
const COLUMNS: [&str; 6] = ["messages", "conversations", "conversation", "instruction", "prompt", "chosen"];

choice! {
    /// Which tokens of a conversation count in the loss.
    #[derive(Default)]
    pub enum Loss {
        /// Each answer, through its end-of-turn token.
        #[default]
        Assistant = "assistant",
        /// The last answer alone.
        Last = "last",
        /// Every token that follows another.
        All = "all",
        /// Those that a record of ids marks with its `labels` or its loss mask. It is not for conversations.
        Labels = "labels",
    }
}

/// A tokenizer and a chat template, which together make ids of conversations. It is cheap to clone.
///
/// ```
/// # use tokenloom_tokenizer::{Chat, Conversation, Tokenizer};
/// let template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}\
///                 {% if add_generation_prompt %}assistant:\n{% endif %}";
/// let chat = Chat::builder(&Tokenizer::gpt2()).template(template).build()?;
/// let encoded = chat.encode(&Conversation::new().user("Ready?").assistant("Yes."))?;
/// assert_eq!(chat.tokenizer().decode(&encoded.trained_ids())?, "Yes.<|endoftext|>");
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
#[derive(Clone)]
pub struct Chat(Arc<Parts>);

struct Parts {
    tokenizer: Tokenizer,
    special: Special,
    field: Option<String>,
    settings: ChatSettings,
    /// None for ChatGLM3, whose ids are built without a template.
    profiles: Option<Profiles>,
}

/// How conversations became ids and loss marks. A store records it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChatSettings {
    /// Which tokens count in the loss.
    pub loss: Loss,
    /// A hash of the template's source, `chatglm3` for that model's own builder, or `none` for ids made elsewhere.
    pub template: String,
    /// The variables that the template was given.
    pub variables: Map<String, Value>,
    /// Whether tools, calls and results were written as text.
    pub inline_tools: bool,
    /// Whether the template was allowed to leave out an answer's reasoning.
    pub allow_lost_reasoning: bool,
    /// Whether a conversation became one sequence for each stretch that the model would have seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub split_turns: bool,
    /// Whether each record was a preference pair.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pairs: bool,
}

/// The ids of one conversation, and which of them are trained.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EncodedChat {
    /// The ids.
    pub ids: Vec<TokenId>,
    /// For each id, whether predicting it counts in the loss. It is never so for the first.
    pub loss: Vec<bool>,
}

impl EncodedChat {
    /// The ids that count in the loss.
    pub fn trained_ids(&self) -> Vec<TokenId> {
        self.ids.iter().zip(&self.loss).filter(|(_, counts)| **counts).map(|(&id, _)| id).collect()
    }
}

impl Chat {
    /// The tokenizer's own template, with the loss on the assistant.
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        Self::builder(tokenizer).build()
    }

    /// The settings of a chat format for this tokenizer.
    pub fn builder(tokenizer: &Tokenizer) -> ChatBuilder {
        ChatBuilder::new(tokenizer)
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// What a store of these conversations records.
    pub fn settings(&self) -> &ChatSettings {
        &self.0.settings
    }

    /// The text, byte for byte as transformers renders it. Nothing is checked, and nothing is added.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        self.render_with(conversation, false)
    }

    /// The same, and then what asks the model for the next answer.
    pub fn render_prompt(&self, conversation: &Conversation) -> Result<String> {
        self.render_with(conversation, true)
    }

    /// The ids to train on. It refuses a conversation whose answers cannot be found for certain, that
    /// the template would lose a part of, or in which nothing counts.
    pub fn encode(&self, conversation: &Conversation) -> Result<EncodedChat> {
        self.encode_alone(conversation, false)
    }

    /// One sequence for each stretch that the model would really have seen, as `--split-turns` makes them.
    ///
    /// Each answer is trained once, with its reasoning, after the text that a server would have given it.
    /// A template that leaves earlier turns as they were gives one sequence.
    ///
    /// ```
    /// # use tokenloom_tokenizer::{Chat, Conversation, Tokenizer};
    /// let template = "{% for m in messages %}{{ m.role }}:\n{{ m.content if loop.last else m.content.split('</think>')[-1] }}\
    ///                 {{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}";
    /// let chat = Chat::builder(&Tokenizer::gpt2()).template(template).build()?;
    /// let first = Conversation::new().user("2 + 2?").assistant("Easy.</think>4");
    /// let turns = chat.encode_turns(&first.user("And 3?").assistant("4 + 3.</think>7"))?;
    /// assert_eq!(chat.tokenizer().decode(&turns[0].trained_ids())?, "Easy.</think>4<|endoftext|>");
    /// assert_eq!(turns.len(), 2);
    /// # Ok::<(), tokenloom_base::Error>(())
    /// ```
    pub fn encode_turns(&self, conversation: &Conversation) -> Result<Vec<EncodedChat>> {
        let mut out = Marked::default();
        self.tokenizer()
            .with_encoder(|encoder| self.append_turns(conversation, (encoder, self.0.special), &mut out))?;
        let starts = [0].into_iter().chain(out.ends.iter().copied());
        let sequence = |(start, &end)| EncodedChat {
            ids: out.ids[start..end].to_vec(),
            loss: out.loss[start..end].to_vec(),
        };
        Ok(starts.zip(&out.ends).map(sequence).collect())
    }

    /// The ids to generate the next answer from.
    pub fn encode_prompt(&self, conversation: &Conversation) -> Result<Vec<TokenId>> {
        self.encode_alone(conversation, true).map(|encoded| encoded.ids)
    }

    /// Reads each conversation of `corpus` on this thread, and hands `visit` what `make` makes of it.
    /// An error from `make` is a bad record, with its file and line. One from `visit` stops the reading.
    pub fn for_each<T, E: From<Error>>(
        &self,
        corpus: &Corpus,
        make: impl Fn(&Self, &Conversation) -> Result<T>,
        visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<ReadReport, E> {
        let corpus = self.records(corpus)?;
        let report = corpus.for_each_record(|record| make(self, &self.read(record)?), visit)?;
        if report.documents == 0 { Err(corpus.nothing_found(&report).into()) } else { Ok(report) }
    }

    /// What the user may not have meant: a variable that the template never reads, or an end-of-turn
    /// marker that the tokenizer does not have.
    pub fn warnings(&self) -> Vec<String> {
        let Some(profiles) = &self.0.profiles else { return Vec::new() };
        let unread = self.0.settings.variables.keys().filter(|name| !profiles.mention(name));
        let unknown =
            profiles.usual.endings.stops.first().filter(|stop| self.tokenizer().token_id(stop).is_none());
        let unknown = unknown.map(|stop| {
            let name = self.tokenizer().name();
            format!("the chat template ends answers with `{stop}`, which is no token of {name}; is it another model's template?")
        });
        unread
            .map(|name| format!("the chat template never reads the variable `{name}`"))
            .chain(unknown)
            .collect()
    }

    /// `corpus`, read_one as whole records.
    #[doc(hidden)]
    pub fn records(&self, corpus: &Corpus) -> Result<Corpus> {
        corpus.whole_records(&self.0.field.as_deref().into_iter().chain(COLUMNS).collect::<Vec<_>>())
    }

    /// Reads one record, as [`Conversation::from_json`] does, or from the field that this format names.
    pub fn read(&self, record: &str) -> Result<Conversation> {
        self.read_labelled(record).map(|(conversation, _)| conversation)
    }

    #[doc(hidden)]
    pub fn special(&self) -> Special {
        self.0.special
    }

    /// What shapes the ids besides the settings, so that work from another day is not taken for today's.
    #[doc(hidden)]
    pub fn identity(&self) -> Value {
        let profiles = self.0.profiles.as_ref();
        let mut identity = vec![json!(self.0.field), json!(profiles.map(|profiles| &profiles.usual.sample))];
        // These have a part only where they apply, so that other work is still known.
        identity.extend(profiles.and_then(Profiles::late_stops).map(Value::from));
        identity.extend(self.tokenizer().adds_blank_once().then(|| "legacy = false".into()));
        identity.into()
    }
}

impl std::fmt::Debug for Chat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Chat").field(&self.tokenizer().name()).field(self.settings()).finish()
    }
}
