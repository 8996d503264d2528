//! Chat data: shapes, templates, spans and the commands, and all of it against transformers.

mod calls;
mod commands;
mod jinja;
mod preferences;
mod shapes;
mod spans;
mod split;
mod sweep;
mod templates;
mod transformers;

use serde_json::{Value, json};
use tokenloom_data::{Chat, ChatBuilder, Conversation, EncodedChat, Result, Tokenizer};

use crate::support::assert_mentions;

const CHATML: &str = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}\
                      {% if add_generation_prompt %}<|start|>assistant\n{% endif %}";
const SPECIALS: [&str; 7] = ["<s>", "</s>", "<|start|>", "<|end|>", "<|user|>", "<|assistant|>", "</think>"];

/// A tokenizer.json of single bytes and [`SPECIALS`], which puts `<s>` before a text as Llama's does.
fn tokenizer_json() -> String {
    tokenizer_json_with(&SPECIALS)
}

fn tokenizer_json_with(specials: &[&str]) -> String {
    let is_printed = |byte: &u32| matches!(byte, 33..=126 | 161..=172 | 174..);
    let letters =
        (0..256).filter(is_printed).chain(256..324).map(|code| char::from_u32(code).unwrap().to_string());
    let vocabulary: serde_json::Map<_, _> = letters.zip((0..256).map(Value::from)).collect();
    let added = specials.iter().zip(256..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
    let [bos, text] = [
        json!({"SpecialToken": {"id": "<s>", "type_id": 0}}),
        json!({"Sequence": {"id": "A", "type_id": 0}}),
    ];
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": bytes,
        "post_processor": {
            "type": "TemplateProcessing", "single": [bos, text], "pair": [bos, text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [256], "tokens": ["<s>"]}},
        },
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    });
    tokenizer.to_string()
}

fn with_template(template: &str) -> ChatBuilder {
    let tokenizer = Tokenizer::from_json("bytes", &tokenizer_json()).unwrap();
    Chat::builder(&tokenizer).template(template).variable("bos_token", "<s>").variable("eos_token", "</s>")
}

fn record(record: Value) -> Conversation {
    Conversation::from_json(&record.to_string()).unwrap()
}

/// The conversation's text, with «marks» around what is trained.
fn marked(chat: &Chat, conversation: &Conversation) -> Result<String> {
    Ok(show(chat, &chat.encode(conversation)?))
}

fn show(chat: &Chat, encoded: &EncodedChat) -> String {
    let mut ids = &encoded.ids[..];
    let stretches = encoded.loss.chunk_by(|a, b| a == b).map(|stretch| {
        let text = chat.tokenizer().decode(ids.split_off(..stretch.len()).unwrap()).unwrap();
        if stretch[0] { format!("«{text}»") } else { text }
    });
    stretches.collect()
}

/// The first block of code in this language in the manual's page.
fn manual_block(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../docs/chat.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T>, words: &[&str]) {
    assert_mentions(&outcome.unwrap_err().to_string(), words);
}
