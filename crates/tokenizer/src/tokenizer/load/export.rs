//! A tokenizer's files, completed so that transformers' `AutoTokenizer` loads the same tokenizer from them.
//!
//! It needs a class and the tokens' roles in `tokenizer_config.json`, reads no `tokenloom.json`, and knows nothing of
//! tiktoken's vocabularies. Files that already say all this are left as they are.

use std::borrow::Cow;
use std::path::Path;

use foldhash::HashMap;
use serde_json::{Map, Value, json};
use tokenloom_base::files::folder_of;
use tokenloom_base::job::Output;
use tokenloom_base::{Result, error};

use super::Declared;
use super::files::{CONFIG, DECLARED, Files, JSON, MODEL_CONFIG, SPECIAL_MAP};
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::byte_level::char_of;
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::split::Words;
use crate::tokenizer::{TokenId, Tokenizer};

type Settings = Map<String, Value>;

/// Where a tokenizer's files replace others together, through the job runner.
pub fn output(folder: &Path) -> Output {
    Output::in_folder(folder, ".tokenizer.unfinished", String::new())
}

/// Finishes a stopped commit to the folder that `path` is, or whose `tokenizer.json` it is.
pub(super) fn settle(path: &Path) -> Result<()> {
    let folder = if path.ends_with(JSON) { folder_of(path) } else { path };
    if folder.is_dir() { output(folder).settle().map(drop) } else { Ok(()) }
}

/// The settings with which transformers takes a `tokenizer.json` as it is.
fn plain_settings() -> [(&'static str, Value); 3] {
    [
        ("tokenizer_class", json!("PreTrainedTokenizerFast")),
        ("model_input_names", json!(["input_ids", "attention_mask"])),
        ("clean_up_tokenization_spaces", json!(false)),
    ]
}

/// Whether a `tokenizer_config.json` is one that [`completed`] has made for a trained tokenizer, with nothing added.
pub fn is_own_config(contents: &[u8]) -> bool {
    let Ok(mut config) = serde_json::from_slice::<Settings>(contents) else { return false };
    let stated = ["bos_token", "eos_token", "pad_token", "unk_token", "chat_template"];
    plain_settings().into_iter().all(|(key, value)| config.remove(key) == Some(value))
        && config.keys().all(|key| stated.contains(&key.as_str()))
}

/// The files of `tokenizer`, with what transformers would miss in them.
pub fn completed(tokenizer: &Tokenizer) -> Result<Files> {
    let (model, mut files) = (&*tokenizer.model, tokenizer.model.files.clone());
    let declared: Declared = files.parse(DECLARED)?;
    let is_converted = declared.built_in.is_some() || declared.pattern.is_some();
    if let (true, Core::Bytes(core)) = (is_converted, &model.core) {
        files.insert(
            JSON,
            format!("{}\n", json_of_ranks(model, &core.words, declared.pattern.as_deref())).into_bytes(),
        );
    }

    let stated_eos = tokenizer.named_tokens().find(|(role, _)| *role == "eos_token");
    let stated_eos =
        stated_eos.filter(|_| declared.eos_token.is_some()).map(|(role, eos)| (role.into(), eos.into()));
    let has_model = files.get(MODEL_CONFIG).is_some();
    edit(&mut files, CONFIG, |config| {
        if is_converted || !(has_model || config.contains_key("tokenizer_class")) {
            config.extend(plain_settings().map(|(key, value)| (key.into(), value)));
            config.extend(tokenizer.named_tokens().map(|(role, token)| (role.into(), token.into())));
        }
        if !declared.special_tokens.is_empty() {
            let by_id = model.added.iter().map(|token| (token.id.to_string(), described(token)));
            config.insert("added_tokens_decoder".into(), by_id.collect());
        }
        config.extend(stated_eos.clone());
    })?;
    if files.get(SPECIAL_MAP).is_some() {
        edit(&mut files, SPECIAL_MAP, |roles| roles.extend(stated_eos))?;
    }
    Ok(files)
}

/// Changes a JSON file. One that needs no change keeps its bytes.
fn edit(files: &mut Files, name: &'static str, change: impl FnOnce(&mut Settings)) -> Result<()> {
    let before: Settings = files.parse(name)?;
    let mut after = before.clone();
    change(&mut after);
    if after != before {
        let text = serde_json::to_string_pretty(&after).map_err(|cause| error!(Input, "{name}: {cause}"))?;
        files.insert(name, (text + "\n").into_bytes());
    }
    Ok(())
}

fn described(token: &AddedToken) -> Value {
    let AddedToken { content, special, normalized, lstrip, rstrip, single_word, .. } = token;
    json!({
        "content": content, "special": special,
        "single_word": single_word, "lstrip": lstrip, "rstrip": rstrip, "normalized": normalized,
    })
}

/// tiktoken joins the neighbours whose union has the lowest rank. As merges, that is every way to cut each token in two.
fn json_of_ranks(model: &Model, words: &Words, regex: Option<&str>) -> Value {
    let spelt = |bytes: &[u8]| bytes.iter().copied().map(char_of).collect::<String>();
    let ids: HashMap<&[u8], TokenId> = model.spellings.iter().map(|(id, token)| (token, id)).collect();
    let merges = model.spellings.iter().flat_map(|(_, token)| {
        let cuts = (1..token.len()).map(|at| token.split_at(at));
        cuts.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right))
    });
    let merges: Value = merges.map(|(left, right)| format!("{} {}", spelt(left), spelt(right))).collect();

    // An added token keeps an id that follows a gap only if the vocabulary has it too.
    let spellings = model.spellings.iter().map(|(id, token)| (Cow::Owned(spelt(token)), id));
    let unlisted = model.added.iter().filter(|token| model.spellings.get(token.id).is_none());
    let vocab: Value = spellings.chain(unlisted.map(|token| (Cow::from(&token.content), token.id))).collect();
    let numbered = model.added.iter().map(|token| {
        let mut entry = described(token);
        entry["id"] = token.id.into();
        entry
    });
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false});
    let pre_tokenizer = match words {
        Words::Known(pattern) => pattern.pre_tokenizer_json(),
        Words::Compiled(_) | Words::Regex(_) => {
            let split =
                json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Removed", "invert": true});
            json!({"type": "Sequence", "pretokenizers": [split, bytes]})
        }
    };
    let mut file = json!({
        "version": "1.0",
        "added_tokens": numbered.collect::<Value>(),
        "pre_tokenizer": pre_tokenizer,
        "decoder": bytes,
        "model": {"type": "BPE", "ignore_merges": true},
    });
    (file["model"]["vocab"], file["model"]["merges"]) = (vocab, merges);
    file
}
