//! BERT's `vocab.txt`: a WordPiece token on each line. It is read as the `tokenizer.json` that transformers makes of it.

use foldhash::HashMap;
use serde_json::{Value, json};
use tokenloom_base::{Result, ensure, error};

use super::companions::spelling;

/// Each role that transformers gives a token, with its usual spellings: BERT's, and then MPNet's.
const ROLES: [(&str, [&str; 2]); 5] = [
    ("unk_token", ["[UNK]", "<unk>"]),
    ("cls_token", ["[CLS]", "<s>"]),
    ("sep_token", ["[SEP]", "</s>"]),
    ("pad_token", ["[PAD]", "<pad>"]),
    ("mask_token", ["[MASK]", "<mask>"]),
];

/// `config` and `model_config` are the `tokenizer_config.json` and `config.json` beside it, or null.
pub fn to_json(bytes: &[u8], config: &Value, model_config: &Value) -> Result<String> {
    let text = simdutf8::basic::from_utf8(bytes).map_err(|_| error!(Input, "it is not UTF-8"))?;
    // Python ends a line at any of these, and of a token that is listed twice it keeps the later.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = || text.split_terminator('\n').zip(0_u32..).filter(|(token, _)| !token.is_empty());
    let ids: HashMap<&str, u32> = lines().collect();

    let class =
        config["tokenizer_class"].as_str().or(model_config["tokenizer_class"].as_str()).unwrap_or_default();
    ensure!(
        !["Japanese", "RoFormer", "Phobert", "Bertweet", "Esm"].iter().any(|own| class.contains(own)),
        Input,
        "its class, {class}, does not split words as BERT does, so its vocab.txt cannot be encoded exactly"
    );
    let roles = ROLES.map(|(role, usual)| {
        let mut spellings = spelling(&config[role]).into_iter().chain(usual);
        spellings.find_map(|token| Some((token, *ids.get(token)?)))
    });
    let [Some((unknown, _)), first, last, ..] = roles else {
        return Err(error!(Input, "it is no WordPiece vocabulary, or one cut short: no line has just [UNK]"));
    };
    let added = roles.iter().flatten().map(|&(content, id)| {
        let listed = &config["added_tokens_decoder"][id.to_string()];
        let flag = |key: &str| listed["content"] == content && listed[key] == true;
        json!({"id": id, "content": content, "special": true, "normalized": flag("normalized"),
            "single_word": flag("single_word"), "lstrip": flag("lstrip"), "rstrip": flag("rstrip")})
    });
    let stages = json!({
        "added_tokens": added.collect::<Value>(),
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "strip_accents": config["strip_accents"].as_bool(),
            "handle_chinese_chars": config["tokenize_chinese_chars"] != false,
            "lowercase": config["do_lower_case"].as_bool().unwrap_or(true)},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": first.zip(last).map(|(cls, sep)| json!({"type": "BertProcessing", "cls": cls, "sep": sep})),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {"type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": {}},
    });
    // The tokens go in as text, which is several times quicker than by way of a `Value`.
    let mut json = stages.to_string();
    json.truncate(json.len() - "}}}".len());
    for (token, id) in lines().filter(|(token, id)| ids[token] == *id) {
        json += &format!("{}:{id},", Value::from(token));
    }
    json.pop();
    Ok(json + "}}}")
}
