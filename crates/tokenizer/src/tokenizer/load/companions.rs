//! What the files beside a vocabulary say: more tokens, the tokens' roles, and the chat template.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tokenloom_base::{Result, error};

use super::add_token;
use super::files::{ADDED, CONFIG, Files, JSON, MODEL_CONFIG, SPECIAL_MAP, TEMPLATE};
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::model::{Core, Model, Roles};
use crate::tokenizer::{ChatTemplates, TokenId};

pub fn apply(files: &Files, model: &mut Model) -> Result<()> {
    if matches!(&model.core, Core::Pieces(pieces) if pieces.is_chatglm3()) {
        chatglm3(model);
    }
    let (config, special_map): (Value, Value) = (files.parse(CONFIG)?, files.parse(SPECIAL_MAP)?);
    let listed: BTreeMap<TokenId, AddedToken> =
        serde_json::from_value::<Option<_>>(config["added_tokens_decoder"].clone())
            .map_err(|cause| error!(Input, "its {CONFIG} is damaged: {cause}"))?
            .unwrap_or_default();
    let older: BTreeMap<String, TokenId> = files.parse(ADDED)?;
    // That file does not say which are special. For transformers, they are those that the settings name.
    let named = [&config, &special_map].into_iter().filter_map(Value::as_object).flatten();
    let specials: Vec<_> = named
        .filter(|(key, _)| key.ends_with("_token") || key.ends_with("_special_tokens"))
        .flat_map(|(_, value)| match value {
            Value::Array(several) => several.iter().collect(),
            Value::Object(by_role) if spelling(value).is_none() => by_role.values().collect(),
            one => vec![one],
        })
        .filter_map(spelling)
        .collect();
    let described = |(content, id): (String, TokenId)| {
        let special = specials.contains(&&*content);
        (id, AddedToken { id, content, special, normalized: !special, ..AddedToken::default() })
    };
    let mut tokens: BTreeMap<_, _> = older.into_iter().map(described).collect();
    tokens.extend(listed);
    for (id, token) in tokens {
        if model.added.get(id).is_none() {
            add_token(model, AddedToken { id, ..token })?;
        }
    }

    // The model's own settings only help, so damage there is not the tokenizer's fault.
    let settings: Value = files.parse(MODEL_CONFIG).unwrap_or_default();
    let role = |name: &str, own: Option<TokenId>, usual: &[&str]| {
        let key = format!("{name}_token");
        let spelt = [&config[&key], &special_map[&key]].into_iter().find_map(spelling);
        let numbered = || {
            let id = &settings[format!("{key}_id")];
            TokenId::try_from(id.as_u64().or(id[0].as_u64())?)
                .ok()
                .filter(|&id| model.added.get(id).is_some())
        };
        let special =
            |spelling: &&str| model.added.iter().find(|token| token.special && token.content == *spelling);
        // A role that is written as null is one that the model does without.
        let guessed =
            || usual.iter().find_map(special).filter(|_| config.get(&key).is_none()).map(|token| token.id);
        spelt.and_then(|spelling| model.token_id(spelling)).or(own).or_else(numbered).or_else(guessed)
    };
    let own = model.roles;
    model.roles = Roles {
        bos: role("bos", own.bos, &["<s>", "<|begin_of_text|>", "<bos>", "[BOS]"]),
        eos: role("eos", own.eos, &["<|endoftext|>", "</s>", "<|end_of_text|>", "<eos>", "[EOS]"])
            .or_else(|| role("sep", None, &["[SEP]"])),
        pad: role("pad", own.pad, &["<pad>", "[PAD]", "<|pad|>"]),
        unknown: role(
            "unk",
            own.unknown,
            if settings["model_type"] == "gpt2" { &["<|endoftext|>"] } else { &[] },
        ),
    };

    // A tokenizer.json has its own template. Without one, the settings say what is added.
    if files.get(JSON).is_none() {
        let class = config["tokenizer_class"].as_str().unwrap_or_default();
        if config["add_bos_token"].as_bool().unwrap_or(class.contains("Llama") || class.contains("Gemma")) {
            model.prefix = model.roles.bos.into_iter().collect();
        }
        if config["add_eos_token"].as_bool().unwrap_or(class.starts_with("T5")) {
            model.suffix = model.roles.eos.into_iter().collect();
        }
        settle_blanks(&config, class, model);
    }

    let in_file = files
        .get(TEMPLATE)
        .map(|bytes| str::from_utf8(bytes).map_err(|_| error!(Input, "its {TEMPLATE} is not UTF-8")));
    model.chat_templates = match in_file.transpose()? {
        Some(default) => ChatTemplates { default: Some(default.into()), tool_use: None },
        None => ChatTemplates::of_config(&config),
    };
    model.named_in_settings = named_tokens(&config, &special_map);
    Ok(())
}

/// Every `…_token` of the settings, with those in `extra_special_tokens`.
fn named_tokens(config: &Value, special_map: &Value) -> Map<String, Value> {
    let mut tokens = Map::new();
    for file in [config, special_map] {
        let own = file.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_token"));
        for (key, token) in own.chain(file["extra_special_tokens"].as_object().into_iter().flatten()) {
            if (token.is_null() || spelling(token).is_some()) && tokens.get(key).is_none_or(Value::is_null) {
                tokens.insert(key.clone(), spelling(token).into());
            }
        }
    }
    tokens
}

/// Where a SentencePiece model puts its blank. `legacy` is false by default for Llama's class, and T5's ignores it.
fn settle_blanks(config: &Value, class: &str, model: &mut Model) {
    let Core::Pieces(pieces) = &mut model.core else { return };
    if config["add_prefix_space"] == false && class.contains("Llama") {
        pieces.add_no_blank();
    }
    let is_legacy = config["legacy"].as_bool().unwrap_or(!class.starts_with("Llama"));
    model.adds_blank_once = pieces.adds_blank() && !is_legacy && !class.contains("T5");
}

/// Settings give a token as its spelling, or as an object that holds it.
pub(super) fn spelling(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// ChatGLM3's special tokens and prefix are in its Python code, and in none of its files.
fn chatglm3(model: &mut Model) {
    const MASK: TokenId = 64_789;
    const GENERATION_MASK: TokenId = MASK + 1;
    const START: TokenId = MASK + 3;
    let spellings = [
        "[MASK]",
        "[gMASK]",
        "[sMASK]",
        "sop",
        "eop",
        "<|system|>",
        "<|user|>",
        "<|assistant|>",
        "<|observation|>",
    ];
    for (spelling, id) in spellings.into_iter().zip(MASK..) {
        let only_after = matches!(spelling, "sop" | "eop").then_some(GENERATION_MASK);
        model.added.insert(AddedToken { only_after, ..AddedToken::special(spelling, id) });
    }
    model.prefix = vec![GENERATION_MASK, START];
    model.roles.pad = model.roles.unknown;
}
