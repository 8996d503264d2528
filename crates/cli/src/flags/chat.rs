//! The flags for conversations.

use std::path::PathBuf;

use clap::Args;
use clap::builder::PossibleValuesParser as OneOf;
use serde::{Serialize, Serializer};
use serde_json::Value;
use tokenloom_data::Loss;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Chat")]
pub struct ChatFlags {
    /// Read conversations (OpenAI messages, ShareGPT, Alpaca, prompt/completion) through a chat template
    #[arg(long, overrides_with = "no_chat")]
    chat: bool,
    #[arg(long, hide = true)]
    no_chat: bool,
    /// The Jinja template [default: the tokenizer's own]
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// A variable for the template, such as enable_thinking=false; may be repeated
    #[arg(long = "chat-variable", visible_alias = "chat-var", value_name = "NAME=VALUE", value_parser = variable)]
    #[serde(serialize_with = "as_table")]
    chat_variables: Vec<(String, Value)>,
    /// Which tokens count in the loss [default: assistant; labels for records of ids that have them]
    #[arg(long, value_name = "TOKENS", value_parser = OneOf::new(Loss::NAMES))]
    loss: Option<String>,
    /// Write tools, calls and results as text, for a template that ignores them
    #[arg(long, overrides_with = "no_inline_tools")]
    inline_tools: bool,
    #[arg(long, hide = true)]
    no_inline_tools: bool,
    /// Accept that the template leaves out the reasoning of an answer that is trained
    #[arg(long, overrides_with = "no_allow_lost_reasoning")]
    allow_lost_reasoning: bool,
    #[arg(long, hide = true)]
    no_allow_lost_reasoning: bool,
    /// Make one sequence for each stretch that the model would have seen, where the template rewrites earlier turns
    #[arg(long, overrides_with = "no_split_turns")]
    split_turns: bool,
    #[arg(long, hide = true)]
    no_split_turns: bool,
    /// Read each record as a preference pair, with a chosen and a rejected answer
    #[arg(long, overrides_with = "no_pairs")]
    pairs: bool,
    #[arg(long, hide = true)]
    no_pairs: bool,
}

/// A value is JSON or else text. Python's constants count too, since the text `False` would be true.
fn variable(text: &str) -> Result<(String, Value), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    let value = match value.trim() {
        "True" | "TRUE" => true.into(),
        "False" | "FALSE" => false.into(),
        "None" => Value::Null,
        _ => serde_json::from_str(value).unwrap_or_else(|_| value.into()),
    };
    Ok((name.trim().into(), value))
}

fn as_table<S: Serializer>(variables: &[(String, Value)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(variables.iter().map(|(name, value)| (name, value)))
}
