//! Every config key of the first release is still read, with each of its named values.

use serde::Serialize;
use serde_json::{Value, json};
use tokenloom::curate::{CurateConfig, Curator};
use tokenloom::{Config, Result};

/// A job and a curation both have these. No value is a default, unless all of a key's are listed.
fn shared_keys() -> Value {
    json!({
        "inputs": ["a", "b"], "out": "x", "field": "x", "filter": ["lang=en"], "encoding": "gb18030",
        "input_format": "text|jsonl|json|csv|tsv|parquet", "documents": "file|line|paragraph",
        "literal_quotes": true, "on_error": "stop|skip", "shard_size": 7, "memory_limit": 7, "workers": 7,
    })
}

fn job_keys() -> [Value; 3] {
    let tokens = json!({
        "weights": [0.7, 0.3],
        "sources": [{"name": "x", "inputs": ["a"], "weight": 0.5, "field": "x", "filter": ["a=b"],
            "chat": true}],
        "tokenizer": "x", "pattern": "x", "special_tokens": ["<a>=7"], "prefix": ["<a>"], "eos_token": "<a>",
        "add_special": true, "special": "text|parse", "eos": true, "dtype": "uint16|uint32", "stream": true,
        "split": "train|validation", "validation_share": 0.5, "chat": true, "chat_template": "x",
        "chat_variables": {"a": false}, "loss": "assistant|last|all", "inline_tools": true,
        "allow_lost_reasoning": true,
    });
    let batches = json!({
        "layout": "windows|blocks|random|padded|packed", "max_length": 7, "stride": 7,
        "packing": "cut|best-fit", "overlong": "split|truncate|drop|error", "attend_across": true,
        "position_ids": "restart|continue", "special_loss": false, "max_tokens": 7, "pad_id": 7,
        "batch_size": 7, "shuffle": false, "order": "torch|torch-distributed|feistel",
        "shuffle_documents": true, "repack": true,
        "drop_last": true, "tail": "repeat|mask|drop", "seed": 7, "epochs": 7, "steps": 7, "rank": 7,
        "world_size": 7, "prefetch": 7, "resume": "x", "save_state": "x", "dim": 7, "vocab_size": 7,
        "positions": "learned|sinusoidal|rotary|alibi", "device": "cuda:1",
    });
    [shared_keys(), tokens, batches]
}

fn curation_keys() -> [Value; 2] {
    let stages = json!({
        "stages": ["reading", "licence", "normalize", "language", "length", "quality", "exact-dedup",
            "fuzzy-dedup", "paragraph-dedup", "pii", "safety", "decontaminate"],
        "licence": {"allow": ["x"], "deny": ["y"], "deny_urls": ["z"], "field": "x", "keep_unknown": true},
        "normalize": {"form": "nfkc", "controls": false, "mojibake": false, "boilerplate": false,
            "drop_lines": ["x"]},
        "language": {"keep": ["en"], "min_score": 0.25},
        "length": {"min_chars": 7, "max_chars": 8, "trim": true},
        "quality": {"presets": ["zh"], "language": "en", "rules": ["c4"], "skip": ["hashes"]},
        "paragraph_dedup": {"min_bytes": 7, "lines": true},
        "fuzzy_dedup": {"threshold": 0.625},
        "pii": {"kinds": ["email"]},
        "safety": {"words": ["w"], "word_files": ["x"], "domains": ["y"], "domain_files": ["z"], "min_hits": 7,
            "min_share": 0.25, "min_links": 7},
        "decontaminate": {"benchmarks": ["x"], "fields": ["y"], "ngram": 7, "min_share": 0.25},
    });
    [shared_keys(), stages]
}

fn toml(value: &Value) -> String {
    let joined = |items: Vec<String>| items.join(", ");
    match value {
        Value::Array(items) => format!("[{}]", joined(items.iter().map(toml).collect())),
        Value::Object(keys) => {
            format!(
                "{{{}}}",
                joined(keys.iter().map(|(key, value)| format!("{key} = {}", toml(value))).collect())
            )
        }
        scalar => scalar.to_string(),
    }
}

/// Whether `found` is `given`, but for keys that a later release has added.
fn holds(found: &Value, given: &Value) -> bool {
    match (found, given) {
        (_, Value::Object(keys)) => keys.iter().all(|(key, given)| holds(&found[key], given)),
        (Value::Array(found), Value::Array(given)) => {
            found.len() == given.len() && found.iter().zip(given).all(|(found, given)| holds(found, given))
        }
        _ => found == given,
    }
}

/// Reads each key alone, spelt with `_` and with `-`. A value `"a|b"` stands for both.
fn assert_read<T: Serialize>(tables: &[Value], read: impl Fn(&str) -> Result<T>) {
    for (key, values) in tables.iter().flat_map(|table| table.as_object().unwrap()) {
        let named = values.as_str().map(|names| names.split('|').map(Value::from).collect());
        for value in named.unwrap_or_else(|| vec![values.clone()]) {
            for spelling in [key.clone(), key.replace('_', "-")] {
                let line = format!("{spelling} = {}", toml(&value));
                let config = json!(read(&line).unwrap_or_else(|error| panic!("{line}: {error}")));
                assert!(holds(&config[key], &value), "{line} was read as {}", config[key]);
            }
        }
    }
}

#[test]
fn every_key_of_a_job_is_read() {
    assert_read(&job_keys(), |line| Config::from_toml(&format!("{line}\n[curate]\nstages = []")));
}

#[test]
fn every_key_of_a_curation_is_read() {
    assert_read(&curation_keys(), CurateConfig::from_toml);
    assert_read(&curation_keys(), |line| CurateConfig::from_toml(&format!("seed = 1\n[curate]\n{line}")));
}

#[test]
fn the_looser_spellings_mean_the_same() {
    let job = |text| Config::from_toml(text).unwrap();
    assert_eq!(
        job("inputs = 'a'\nlayout = 'PACKED'\nshard_size = '2K'\nmemory_limit = '1.5MB'"),
        job("inputs = ['a']\nlayout = 'packed'\nshard_size = 2048\nmemory_limit = 1500000")
    );
    let curation = |text| CurateConfig::from_toml(text).unwrap();
    assert_eq!(
        curation("[exact_dedup]\n[license]\nallow = 'mit'"),
        curation("stages = ['licence', 'exact-dedup']\nlicence.allow = ['mit']")
    );
}

/// These names are plain strings in a config, and are checked only when their stage is made.
#[test]
fn every_name_that_a_stage_took_is_known() {
    let rules = "repeated-paragraphs repeated-paragraph-chars repeated-lines repeated-line-chars top-2-gram
        top-3-gram top-4-gram repeated-5-grams repeated-6-grams repeated-7-grams repeated-8-grams
        repeated-9-grams repeated-10-grams few-words many-words short-words long-words hashes
        ellipses bullet-lines ellipsis-lines few-letter-words few-stop-words lorem-ipsum
        curly-bracket few-sentences unpunctuated-lines short-lines copied-line-chars list-like
        keyword-stuffing few-distinct-words";
    let names = [
        ("normalize", "form", "nfc nfkc none"),
        ("pii", "kinds", "private-key api-key email chinese-id card ip phone"),
        ("quality", "presets", "en zh"),
        ("quality", "rules", "repetition gopher c4 fineweb spam"),
        ("quality", "skip", rules),
    ];
    for (stage, key, names) in names {
        let made = |name| Curator::new(&CurateConfig::from_toml(&format!("{stage}.{key} = '{name}'"))?);
        names.split_whitespace().for_each(|name| drop(made(name).unwrap()));
        assert!(made("unheard-of").is_err());
    }
}
