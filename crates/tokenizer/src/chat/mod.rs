//! Conversations to ids, through a model's own template, with a mark on each token that is trained.
//!
//! The text is rendered whole and tokenized whole, as transformers does it. Where the answers lie in
//! it is worked out from what the template does, and a conversation for which that is in any doubt is
//! refused.

mod audit;
mod builder;
mod chatglm3;
mod conversation;
mod encoder;
mod pairs;
mod preference;
mod profile;
mod python;
mod quotes;
mod render_input;
mod shapes;
mod spans;
mod template;

use std::sync::{Arc, Mutex};

pub use builder::ChatBuilder;
pub use conversation::Conversation;
pub use encoder::Marked;
pub use preference::Preference;
use profile::TemplateProfile;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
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
    profile: Option<Arc<TemplateProfile>>,
    /// The template's profile under the variables that recent records brought along.
    variants: Mutex<Vec<Variant>>,
}

type Variant = (Map<String, Value>, Arc<TemplateProfile>);

/// How conversations became ids and loss marks. A store records it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChatSettings {
    /// Which tokens count in the loss.
    pub loss: Loss,
    /// A hash of the template's source, or `chatglm3` for that model's own builder.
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
        let Some(profile) = &self.0.profile else { return Vec::new() };
        let unread = self.0.settings.variables.keys().filter(|name| !profile.template.mentions(name));
        let unknown = profile.stops.first().filter(|stop| self.tokenizer().token_id(stop).is_none());
        let unknown = unknown.map(|stop| {
            let name = self.tokenizer().name();
            format!("the chat template ends answers with `{stop}`, which is no token of {name}; is it another model's template?")
        });
        unread
            .map(|name| format!("the chat template never reads the variable `{name}`"))
            .chain(unknown)
            .collect()
    }

    /// `corpus`, read as whole records.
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
        serde_json::json!([self.0.field, self.0.profile.as_ref().map(|profile| &profile.sample)])
    }
}

impl std::fmt::Debug for Chat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Chat").field(&self.tokenizer().name()).field(self.settings()).finish()
    }
}
