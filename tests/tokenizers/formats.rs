//! Vocabularies that come in other files than `tokenizer.json`, against the libraries that read those.

use std::fs;

use base64::Engine as _;
use serde_json::{Value, json};
use tokenloom::{EncodeOptions, Engine, Special, Tokenizer};

use super::{made, odd_texts};
use crate::support::{Finish, Scratch, python, tokenloom};

/// Makes a folder of `vocab.json` and `merges.txt` for each class, and prints the ids that transformers gives.
const TWO_FILES: &str = r#"
import json, shutil, sys
from pathlib import Path
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

texts, ids = json.load(sys.stdin), {}
for name, model, config in [
    ("gpt2", "openai-community/gpt2", None),
    ("bos", "openai-community/gpt2", {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}),
    ("qwen", "openai-community/gpt2", {"tokenizer_class": "Qwen2Tokenizer"}),
    ("roberta", "FacebookAI/roberta-base", None),
]:
    (folder := Path(sys.argv[1], name)).mkdir()
    for file in ["vocab.json", "merges.txt"] + ["config.json"] * (config is None):
        shutil.copy(hf_hub_download(model, file), folder)
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    ids[name] = AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
print(json.dumps(ids))
"#;

#[test]
fn vocab_json_with_merges_txt_is_read_as_its_class_reads_it() {
    let (scratch, texts) = (Scratch::new(), &odd_texts()[..300]);
    let expected =
        python(TWO_FILES).arg(scratch.root()).finish_with(json!(texts).to_string().as_bytes()).json();
    let options = EncodeOptions::default().special(Special::Parse).add_special(true);
    for name in ["gpt2", "bos", "qwen", "roberta"] {
        let ours = Tokenizer::load(&scratch.path(name)).unwrap();
        assert_eq!(ours.engine(), Engine::TunedBpe);
        for (index, encoding) in ours.encode_batch(texts, &options).unwrap().iter().enumerate() {
            assert_eq!(json!(encoding.input_ids), expected[name][index], "{name}: {:?}", texts[index]);
        }
    }

    let merges = fs::read_to_string(scratch.path("gpt2/merges.txt")).unwrap();
    let encode = |name: &str| {
        tokenloom(["encode", "--text", "Hello world", "--tokenizer", &scratch.path(name)]).finish()
    };
    scratch.write("gpt2/merges.txt", format!("\u{feff}{}", merges.replace('\n', "\r\n")));
    assert_eq!(encode("gpt2/merges.txt").json(), json!([15496, 995]));
    scratch.write("gpt2/merges.txt", merges.lines().take(40_000).collect::<Vec<_>>().join("\n"));
    encode("gpt2/vocab.json").refuses(&["merges.txt is cut short"]);
    scratch.write("gpt2/merges.txt", format!("{merges}qqq zzz\n"));
    encode("gpt2").refuses(&["line 50002 of its merges.txt"]);
    scratch.write("qwen/tokenizer_config.json", r#"{"tokenizer_class": "CLIPTokenizer"}"#);
    encode("qwen").refuses(&["CLIPTokenizer", "tokenizer.json"]);
    fs::remove_file(scratch.path("gpt2/merges.txt")).unwrap();
    encode("gpt2").refuses(&["no merges.txt"]);
}

/// GPT-2's ranks in Mistral's layout, of which only the first 30,000 count.
fn tekken(special_tokens: Option<Value>) -> String {
    let ranks = fs::read_to_string(made("r50k_base.tiktoken")).unwrap();
    let token = |(line, rank): (&str, u32)| json!({"rank": rank, "token_bytes": line.split(' ').next()});
    let mut file = json!({
        "config": {"pattern": r"\p{N}|\P{N}+", "default_vocab_size": 30_100, "default_num_special_tokens": 100},
        "vocab": ranks.lines().zip(0..).map(token).collect::<Value>(),
    });
    special_tokens.into_iter().for_each(|tokens| file["special_tokens"] = tokens);
    file.to_string()
}

#[test]
fn tekken_json_is_tiktokens_ranks_after_its_special_tokens() {
    const REFERENCE: &str = r#"
import base64, json, sys, tiktoken
file = json.load(open(sys.argv[1]))
ranks = {base64.b64decode(token["token_bytes"]): token["rank"] for token in file["vocab"][:30_000]}
encoding = tiktoken.Encoding("", pat_str=file["config"]["pattern"], mergeable_ranks=ranks, special_tokens={})
print(json.dumps([[id + 100 for id in encoding.encode(text)] for text in json.load(sys.stdin)]))"#;
    let (scratch, texts) = (Scratch::new(), &odd_texts()[..300]);
    let file = scratch.write("model/tekken.json", tekken(None));
    let expected = python(REFERENCE).arg(&file).finish_with(json!(texts).to_string().as_bytes()).json();
    Tokenizer::load(&scratch.path("model")).unwrap().save(scratch.path("saved")).unwrap();
    for name in ["model", "saved"] {
        let ours = Tokenizer::load(&scratch.path(name)).unwrap();
        assert!(texts.iter().map(|text| ours.encode(text).unwrap()).collect::<Value>() == expected);
        assert_eq!((ours.vocab_size(), ours.prefix(), ours.eos_id()), (30_100, &[1][..], Some(2)));
        assert_eq!(ours.encode_with("[INST]<SPECIAL_99>", Special::Parse).unwrap(), [3, 99]);
    }
    let listed = scratch.write("listed.json", tekken(Some(json!([{"rank": 3, "token_str": "[THINK]"}]))));
    assert_eq!(Tokenizer::load(&listed).unwrap().token_id("[THINK]"), Some(3));
    let cut = scratch.write("cut.json", &tekken(None)[..500_000]);
    tokenloom(["encode", "--text", "hi", "--tokenizer", &cut])
        .finish()
        .refuses(&["tekken.json", "cut short"]);
}

/// Every byte, and then these tokens.
fn ranks(scratch: &Scratch, tokens: &[&str]) -> String {
    let spelt = |token: &[u8]| base64::engine::general_purpose::STANDARD.encode(token);
    let bytes = (0..=255).map(|byte| spelt(&[byte]));
    let all = bytes.chain(
        tokens.iter().map(|token| if token.is_empty() { "=".into() } else { spelt(token.as_bytes()) }),
    );
    scratch.write(
        "own.tiktoken",
        all.zip(0..).map(|(token, rank)| format!("{token} {rank}\n")).collect::<String>(),
    )
}

#[test]
fn an_empty_token_keeps_its_rank() {
    let scratch = Scratch::new();
    let ours = Tokenizer::builder(&ranks(&scratch, &["hi", ""])).pattern("gpt2").build().unwrap();
    assert_eq!((ours.vocab_size(), ours.encode("hi!").unwrap()), (258, vec![256, 33]));
}

#[test]
fn a_token_that_no_merge_makes_is_only_a_whole_word() {
    let scratch = Scratch::new();
    let ours = Tokenizer::builder(&ranks(&scratch, &["中"])).pattern("gpt2").build().unwrap();
    let bytes = |text: &str| text.bytes().map(u32::from).collect::<Vec<_>>();
    // Between the two characters a word may be cut for the cache, and the first is then no word.
    for _ in 0..2 {
        assert_eq!(ours.encode("中文").unwrap(), bytes("中文"));
        assert_eq!(ours.encode("中.").unwrap(), [256, 46]);
    }
}

#[test]
fn a_regex_that_does_not_compile_still_runs_and_gives_its_cause() {
    let scratch = Scratch::new();
    let load = |regex| Tokenizer::builder(&ranks(&scratch, &["aa", "ab"])).pattern(regex).build();
    let (slow, fast) = (load(r"(.)\1|b").unwrap(), load("aa|b").unwrap());
    assert!(slow.fallback_cause().unwrap().contains("back reference"));
    assert_eq!(fast.fallback_cause(), None);
    assert_eq!([slow.encode("aaab").unwrap(), fast.encode("aaab").unwrap()], [[256, 98]; 2]);
    assert!(load("(a").unwrap_err().to_string().contains("no regex"));
}

#[test]
fn gguf_is_refused_by_name_whatever_its_size() {
    let scratch = Scratch::new();
    let file = scratch.write("model/weights.gguf", b"GGUF\x03\0\0\0");
    fs::File::options().write(true).open(&file).unwrap().set_len(1 << 30).unwrap();
    for name in [file, scratch.path("model")] {
        tokenloom(["encode", "--text", "hi", "--tokenizer", &name]).finish().refuses(&["is a GGUF file"]);
    }
}
