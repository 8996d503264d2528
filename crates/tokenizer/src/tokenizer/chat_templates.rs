//! The chat templates that come with a tokenizer.

use serde_json::Value;

/// Of a model's named templates, the two that transformers chooses between.
#[derive(Clone, Default)]
pub(crate) struct ChatTemplates {
    pub default: Option<String>,
    /// For a conversation that has tools.
    pub tool_use: Option<String>,
}

impl ChatTemplates {
    /// Those under `chat_template`: one alone, a list of names and templates, or an object of them.
    pub fn of_config(config: &Value) -> Self {
        let templates = &config["chat_template"];
        let named = |name: &str| {
            let listed =
                templates.as_array().and_then(|list| list.iter().find(|entry| entry["name"] == name));
            listed.map_or(&templates[name], |entry| &entry["template"]).as_str()
        };
        Self {
            default: templates.as_str().or(named("default")).map(String::from),
            tool_use: named("tool_use").map(String::from),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.default.is_none() && self.tool_use.is_none()
    }
}
