//! `vocab.json` with `merges.txt`, as the `tokenizer.json` that transformers makes of them.
//!
//! They do not say how text is split. That follows from the model's class, which is GPT-2's if none is named.

use serde_json::{Map, Value, json};
use tokenloom_base::{Result, ensure, error};

use super::files::{ADDED, CONFIG, Files, MODEL_CONFIG, SPECIAL_MAP};
use crate::tokenizer::Pattern;

/// The start of a class's name or a model's type, in lower case, for each kind of tokenizer.
#[rustfmt::skip]
const LIKE_GPT2: [&str; 9] =
    ["gpt2", "gpt_neo", "gptj", "gpt_bigcode", "opt", "codegen", "starcoder2", "phi", "pretrainedtokenizer"];
const LIKE_ROBERTA: [&str; 4] = ["roberta", "bart", "longformer", "led"];
const LIKE_QWEN: [&str; 2] = ["qwen2", "qwen3"];
/// The bytes, and room for special tokens. A vocabulary with more that no merge makes has lost merges.
const MAX_UNMERGED: usize = 256 + 128;

pub fn to_json(vocab: &[u8], merges: &[u8], files: &Files) -> Result<String> {
    let vocab: Map<String, Value> = serde_json::from_slice(vocab)
        .map_err(|cause| error!(Input, "its vocab.json is damaged or cut short: {cause}"))?;
    let merges = str::from_utf8(merges).map_err(|_| error!(Input, "its merges.txt is not UTF-8"))?;
    let (config, special_map): (Value, Value) = (files.parse(CONFIG)?, files.parse(SPECIAL_MAP)?);
    let settings: Value = files.parse(MODEL_CONFIG).unwrap_or_default();
    let class = [&config["tokenizer_class"], &settings["tokenizer_class"], &settings["model_type"]];
    let class = class.into_iter().find_map(Value::as_str).unwrap_or("gpt2");
    let is = |kinds: &[&str]| kinds.iter().any(|kind| class.to_lowercase().starts_with(kind));
    let is_known = (is(&LIKE_GPT2) || is(&LIKE_ROBERTA) || is(&LIKE_QWEN)) && !is(&["gpt_neox", "qwen3_5"]);
    ensure!(
        is_known && vocab.contains_key("Ġ") && !vocab.contains_key("a</w>"),
        Input,
        "vocab.json and merges.txt are read as GPT-2's, RoBERTa's or Qwen2's byte-level BPE, and these are another \
         kind (of a `{class}` model); save it as a tokenizer.json with transformers"
    );

    let mut pairs = Vec::new();
    for (number, line) in (1..).zip(merges.replace("\r\n", "\n").split(['\n', '\r'])) {
        if !line.trim().is_empty() && !line.starts_with("#version") {
            let is_known = |&(left, right): &(&str, &str)| {
                [left, right, &[left, right].concat()].iter().all(|token| vocab.contains_key(*token))
            };
            let fault =
                || error!(Input, "line {number} of its merges.txt is no merge of the tokens in vocab.json");
            pairs.push(json!(line.trim().split_once(' ').filter(is_known).ok_or_else(fault)?));
        }
    }
    let listed = files.parse::<Map<String, Value>>(ADDED)?.len()
        + config["added_tokens_decoder"].as_object().map_or(0, Map::len);
    ensure!(
        vocab.len() <= pairs.len() + listed + MAX_UNMERGED,
        Input,
        "its merges.txt is cut short: it has {} merges for {} tokens",
        pairs.len(),
        vocab.len()
    );

    let usual: &[_] = match is(&LIKE_ROBERTA) {
        true => &["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        false => &["<|endoftext|>"],
    };
    let named = [&config, &special_map].into_iter().filter_map(Value::as_object).flatten();
    let named = named.filter(|(key, _)| key.ends_with("_token") || key.ends_with("_special_tokens"));
    let named =
        named.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let named = named.filter_map(|token| token.as_str().or(token["content"].as_str()));
    let mut specials: Vec<_> =
        named.chain(usual.iter().copied()).filter(|token| vocab.contains_key(*token)).collect();
    specials.sort_by_key(|token| vocab[*token].as_u64());
    specials.dedup();
    let added = specials.into_iter().map(|content| {
        let flag = |name| config["added_tokens_decoder"][vocab[content].to_string()][name].as_bool();
        json!({
            "id": vocab[content], "content": content, "special": true, "single_word": false, "normalized": false,
            "lstrip": flag("lstrip").unwrap_or(false), "rstrip": flag("rstrip").unwrap_or(false),
        })
    });

    let adds_blank = config["add_prefix_space"] == true && !is(&LIKE_QWEN);
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": adds_blank, "trim_offsets": true, "use_regex": true});
    let mut file = json!({
        "version": "1.0", "added_tokens": added.collect::<Value>(), "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE"},
    });
    let token = |content: &str| vocab.get(content).map(|id| json!([content, id]));
    let bos = &config["bos_token"];
    if is(&LIKE_QWEN) {
        (file["normalizer"], file["pre_tokenizer"]) =
            (json!({"type": "NFC"}), Pattern::Qwen.pre_tokenizer_json());
    } else if let Some((first, last)) = token("<s>").zip(token("</s>")).filter(|_| is(&LIKE_ROBERTA)) {
        file["post_processor"] = json!({
            "type": "RobertaProcessing", "cls": first, "sep": last, "trim_offsets": true, "add_prefix_space": adds_blank,
        });
    } else if config["add_bos_token"] == true
        && let Some((bos, id)) =
            vocab.get_key_value(bos.as_str().or(bos["content"].as_str()).unwrap_or(usual[0]))
    {
        let (first, text) = (
            json!({"SpecialToken": {"id": bos, "type_id": 0}}),
            |id| json!({"Sequence": {"id": id, "type_id": 0}}),
        );
        file["post_processor"] = json!({
            "type": "TemplateProcessing", "single": [first, text("A")], "pair": [first, text("A"), first, text("B")],
            "special_tokens": {bos: {"id": bos, "ids": [id], "tokens": [bos]}},
        });
    }
    (file["model"]["vocab"], file["model"]["merges"]) = (vocab.into(), pairs.into());
    Ok(format!("{file}\n"))
}
