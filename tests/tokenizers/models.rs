//! What users ask of a model's tokenizer: roles, masks, decoding, declarations and stores.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tokenloom::{Dtype, EncodeOptions, Engine, ErrorKind, Padding, SAMPLE_TEXT, Special, Store, Tokenizer};

use super::{BERT, SMOLLM2, T5, XLM_R, made, odd_texts};
use crate::support::{Finish, Scratch, assert_mentions, python, test_data, tokenloom};

const TRANSFORMERS: &str = "
import json, sys, transformers
for name in sys.argv[1:]:
    t = transformers.AutoTokenizer.from_pretrained(name.removeprefix('hf:'))
    eos = t.sep_token_id if t.eos_token_id is None else t.eos_token_id
    roles = [len(t), t.bos_token_id, eos, t.pad_token_id, t.unk_token_id]
    t.pad_token = t.pad_token or t.eos_token
    texts = ['Hello there', 'One two three four five six seven eight nine ten']
    batches = [t(texts, padding='max_length', truncation=True, max_length=8, padding_side=side) for side in ('right', 'left')]
    decoded = t.backend_tokenizer.decode(t.encode(texts[1]), skip_special_tokens=False)
    print(json.dumps([roles, [[b.input_ids, b.attention_mask] for b in batches], decoded, t.chat_template]))
";

#[test]
fn roles_padding_and_decoding_are_those_of_transformers() {
    let names = ["hf:openai-community/gpt2", "hf:distilbert/distilgpt2", SMOLLM2, BERT, T5, XLM_R];
    for (name, expected) in names.iter().zip(python(TRANSFORMERS).args(names).finish().json_lines()) {
        let ours = Tokenizer::load(name).unwrap();
        let texts = ["Hello there", "One two three four five six seven eight nine ten"];
        let options = EncodeOptions::default().add_special(true);
        let batches = [Padding::Right, Padding::Left].map(|side| {
            let batch = ours.encode_batch(&texts, &options.max_length(8).padding(side)).unwrap();
            json!([
                [batch[0].input_ids, batch[1].input_ids],
                [batch[0].attention_mask, batch[1].attention_mask]
            ])
        });
        let decoded = ours.decode(&ours.encode_batch(&texts, &options).unwrap()[1].input_ids).unwrap();
        let roles =
            json!([ours.vocab_size(), ours.bos_id(), ours.eos_id(), ours.pad_id(), ours.unknown_id()]);
        assert_eq!(json!([roles, batches, decoded, ours.chat_template()]), expected, "{name}");
    }
}

#[test]
fn vocab_txt_is_read_as_transformers_reads_it() {
    const REFERENCE: &str = r#"
import json, shutil, sys
from pathlib import Path
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

texts, results = json.load(sys.stdin), {}
for name, model, config in [
    ("uncased", "bert-base-uncased", {}),
    ("cased", "bert-base-cased", {"do_lower_case": False}),
    ("accents", "bert-base-cased", {"strip_accents": False, "tokenize_chinese_chars": False}),
]:
    (folder := Path(sys.argv[1], name)).mkdir()
    for file in ["vocab.txt", "config.json"]:
        shutil.copy(hf_hub_download(f"google-bert/{model}", file), folder)
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    t = AutoTokenizer.from_pretrained(folder)
    results[name] = [t(texts)["input_ids"], len(t), t.sep_token_id, t.pad_token_id, t.unk_token_id]
print(json.dumps(results))"#;
    let (scratch, texts) = (Scratch::new(), &odd_texts()[..300]);
    let expected =
        python(REFERENCE).arg(scratch.root()).finish_with(json!(texts).to_string().as_bytes()).json();
    let options = EncodeOptions::default().special(Special::Parse).add_special(true);
    for name in ["uncased", "cased", "accents"] {
        let ours = Tokenizer::load(&scratch.path(name)).unwrap();
        let ids: Vec<_> =
            ours.encode_batch(texts, &options).unwrap().into_iter().map(|own| own.input_ids).collect();
        let results = json!([ids, ours.vocab_size(), ours.eos_id(), ours.pad_id(), ours.unknown_id()]);
        assert!(results == expected[name], "{name}");
    }

    let (lines, bert) =
        (fs::read_to_string(scratch.path("uncased/vocab.txt")).unwrap(), Tokenizer::load(BERT));
    let windows = format!("\u{feff}{}", lines.trim_end().replace('\n', "\r\n"));
    let ours = Tokenizer::load(&scratch.write("windows/vocab.txt", windows)).unwrap();
    assert_eq!((ours.hash(), ours.encode("Hello world").unwrap()), (bert.unwrap().hash(), vec![7592, 2088]));
    assert_eq!(ours.decode(&ours.encode("Unloomed.").unwrap()).unwrap(), "unloomed.");
    let other = scratch.write("other/vocab.txt", "the 120\nof 80\n");
    tokenloom(["encode", "--text", "hi", "--tokenizer", &other])
        .finish()
        .refuses(&["no WordPiece vocabulary"]);
}

#[test]
fn a_long_run_of_one_character_is_encoded_as_a_short_one_is() {
    for name in [BERT, T5, &made("llama2.json"), &made("gemma.json"), &made("unigram.model")] {
        let ours = Tokenizer::load(name).unwrap();
        for run in ["a", "!", "\u{301}", " ", "\n", "织"] {
            let ids = |count| ours.encode(&format!("x {} x", run.repeat(count))).unwrap();
            let kinds =
                |ids: Vec<u32>| ids[ids.len() / 3..=ids.len() / 2].iter().copied().collect::<BTreeSet<_>>();
            assert_eq!(kinds(ids(200_000)), kinds(ids(10_000)), "{name}: {run:?}");
        }
    }
}

#[test]
fn a_file_that_is_on_no_tuned_path_gives_its_cause() {
    let llama: Value = serde_json::from_slice(&fs::read(made("llama2.json")).unwrap()).unwrap();
    let digits = json!({"type": "Replace", "pattern": {"Regex": "[0-9]"}, "content": "0"});
    for (place, value, cause) in [
        ("/normalizer", digits, "its normalizer has an unusual `Replace` step"),
        ("/pre_tokenizer", json!({"type": "Whitespace"}), "its pre-tokenizer is Whitespace"),
        ("/model/end_of_word_suffix", json!("</w>"), "its BPE marks the parts of a word"),
    ] {
        let mut file = llama.clone();
        *file.pointer_mut(place).unwrap() = value;
        let ours = Tokenizer::from_json("changed", &file.to_string()).unwrap();
        assert_eq!((ours.engine(), ours.fallback_cause()), (Engine::Tokenizers, Some(cause)));
    }
}

#[test]
fn a_spelt_special_token_stays_text_in_every_engine() {
    for name in ["o200k", SMOLLM2, BERT, T5, XLM_R, &made("unigram.model")] {
        let ours = Tokenizer::load(name).unwrap();
        let (eos, text) = (ours.eos_id().unwrap(), ours.decode(&[ours.eos_id().unwrap()]).unwrap());
        let text = format!("a {text} b{text}");
        let count =
            |special| ours.encode_with(&text, special).unwrap().iter().filter(|&&id| id == eos).count();
        assert_eq!((count(Special::Text), count(Special::Parse)), (0, 2), "{name}");
    }
}

#[test]
fn lossless_tokenizers_round_trip_long_runs_and_odd_texts() {
    let mut names = ["cl100k".into(), "o200k".into(), made("llama3.json")].to_vec();
    names.extend(test_data("tokenizers/chatglm3-6b").map(|path| path.display().to_string()));
    for name in names {
        let ours = Tokenizer::load(&name).unwrap();
        let runs =
            ["a", "A", "!", "\u{301}", " ", "\n", "\n ", "7", "织"].map(|run| run.repeat(1_000_000) + "x");
        // SentencePiece writes a blank as this character, and so cannot keep the two apart.
        for text in odd_texts().into_iter().filter(|text| !text.contains('▁')).chain(runs) {
            assert!(ours.decode(&ours.encode(&text).unwrap()).unwrap() == text, "{name}: {text:.40}");
        }
    }
}

#[test]
fn an_id_in_a_gap_of_the_vocabulary_is_an_error() {
    let cl100k = Tokenizer::load("cl100k").unwrap();
    assert_eq!(cl100k.vocab_size(), 100_277);
    assert_eq!(cl100k.decode_lossy(&[100_256]).unwrap_err().kind(), ErrorKind::OutOfRange);
}

#[test]
fn chatglm3_gives_the_tutorials_values_from_its_bare_folder() {
    let (Some(folder), Some(values)) =
        (test_data("tokenizers/chatglm3-6b"), test_data("tutorial_values.json"))
    else {
        return;
    };
    let values = &serde_json::from_slice::<Value>(&fs::read(values).unwrap()).unwrap()["chatglm3"];
    let (folder, text) = (folder.to_str().unwrap(), values["text"].as_str().unwrap());
    let ours = Tokenizer::load(folder).unwrap();
    assert_eq!(
        json!([ours.vocab_size(), ours.unknown_id(), ours.bos_id(), ours.eos_id()]),
        json!([values["vocab_size"], values["unk"], values["bos"], values["eos"]])
    );
    assert_eq!(
        json!(
            ours.special_tokens()
                .skip(3)
                .map(|(name, id)| (name.to_owned(), json!(id)))
                .collect::<serde_json::Map<_, _>>()
        ),
        values["special_ids"]
    );
    assert_eq!(json!(ours.encode(text).unwrap()), values["ids_plain"]);
    assert_eq!(json!(ours.encode_with("sop", Special::Parse).unwrap()), values["sop_as_text"]);
    assert_eq!(json!(ours.encode_with("[gMASK]sop", Special::Parse).unwrap()), values["prefix_ids"]);

    let line = tokenloom(["encode", "--tokenizer", folder, "--text", text, "--add-special", "--mask"])
        .finish()
        .json();
    assert_eq!(line["input_ids"], json!([64790, 64792, 30910, 36037, 32882]));
    assert_eq!(
        [&line["attention_mask"], &line["position_ids"]],
        [&values["attention_mask"], &values["position_ids"]]
    );

    let ids: Vec<u32> = serde_json::from_value(values["story"]["ids"].clone()).unwrap();
    let story = ours.decode(&ids[..ids.len() - 1]).unwrap();
    assert_eq!(story.len(), values["story"]["utf8_bytes"]);
    let scratch = Scratch::new();
    let input = scratch.write("story.jsonl", json!({"text": story}).to_string());
    tokenloom(["prepare", &input, "--tokenizer", folder, "--out", &scratch.path("store")]).finish().exits(0);
    let store = Store::open(scratch.path("store")).unwrap();
    assert_eq!((store.info().dtype, store.document(0).unwrap()), (Dtype::U16, ids));
}

#[test]
fn a_sentencepiece_model_puts_its_blank_where_its_settings_say() {
    const REFERENCE: &str = "import sys, transformers
for folder in sys.argv[2:]:
    print(transformers.AutoTokenizer.from_pretrained(folder).encode(sys.argv[1], add_special_tokens=False))";
    let (scratch, text) = (Scratch::new(), "the ferry</s>the<s>ferry</s>\nthe");
    let settings =
        [json!({"legacy": false}), json!({"legacy": true}), json!({}), json!({"add_prefix_space": false})];
    let folders = settings.into_iter().enumerate().map(|(number, mut config)| {
        config["tokenizer_class"] = "LlamaTokenizer".into();
        scratch.write(&format!("{number}/tokenizer_config.json"), config.to_string());
        scratch.write(&format!("{number}/tokenizer.model"), fs::read(made("llama.model")).unwrap());
        scratch.path(&number.to_string())
    });
    let folders: Vec<_> = folders.collect();
    let expected = python(REFERENCE).arg(text).args(&folders).finish().json_lines();
    assert_ne!(expected[0], expected[1]);
    for (folder, expected) in folders.iter().zip(expected) {
        let ours = Tokenizer::load(folder).unwrap();
        let ids = ours.encode_with(text, Special::Parse).unwrap();
        assert_eq!((json!(ids), &*ours.decode(&ids).unwrap()), (expected, text), "{folder}");
    }
}

#[test]
fn a_store_keeps_its_tokenizer_and_what_a_config_declared() {
    let scratch = Scratch::new();
    scratch.write("job/words.model", fs::read(made("bytes.model")).unwrap());
    scratch.write("job/texts.jsonl", "{\"text\": \"the ferry\"}\n{\"text\": \"  \"}\n");
    let settings = "inputs = ['texts.jsonl']\ntokenizer = 'words.model'\nspecial_tokens = ['<go>', '<stop>=65536']\n\
                    prefix = ['<s>', '<go>']\neos_token = '<stop>'\nadd_special = true";
    let (config, store) = (scratch.write("job/job.toml", settings), scratch.path("store"));
    tokenloom(["prepare", "--config", &config, "--out", &store, "--dtype", "uint16"])
        .finish()
        .refuses(&["65536"]);
    tokenloom(["prepare", "--config", &config, "--out", &store]).finish().exits(0);
    fs::remove_dir_all(scratch.path("job")).unwrap();

    // The second document has only blanks, of which this model makes no token.
    let opened = Store::open(&store).unwrap();
    assert_eq!(
        (opened.info().dtype, opened.document_count(), opened.read_report().empty),
        (Dtype::U32, 1, 1)
    );
    let shown = tokenloom(["inspect", &store]).finish().exits(0).stdout;
    assert_mentions(&shown, &["words.model, 65,537 ids, engine sentencepiece", "<s><go>the ferry<stop>"]);
    assert_eq!(Tokenizer::load(&store).unwrap().hash(), opened.tokenizer().unwrap().hash());
    tokenloom(["batches", &store, "--tokenizer", "gpt2"]).finish().refuses(&["words.model", "gpt2"]);

    let declared = fs::read_to_string(scratch.path("store/tokenloom.json")).unwrap();
    scratch.write("store/tokenloom.json", declared.replace("<go>", "<no>"));
    tokenloom(["inspect", &store]).finish().refuses(&["tokenloom.json was altered"]);
    let text = scratch.write("text.txt", SAMPLE_TEXT);
    tokenloom(["prepare", &text, "--tokenizer", "o200k", "--out", &store, "--overwrite"]).finish().exits(0);
    assert!(!scratch.root().join("store/tokenizer.model").exists());
}

#[test]
fn saving_gives_the_same_tokenizer_back_and_replaces_no_other() {
    let scratch = Scratch::new();
    for (index, name) in ["cl100k", SMOLLM2, BERT].into_iter().enumerate() {
        let ours = Tokenizer::builder(name).special_token("<new>").build().unwrap();
        let folder = scratch.path(&index.to_string());
        ours.save(&folder).unwrap();
        let back = Tokenizer::load(&folder).unwrap();
        assert_eq!(
            (back.hash(), back.eos_id(), back.chat_template()),
            (ours.hash(), ours.eos_id(), ours.chat_template())
        );
        assert_eq!(back.encode_with("<new>", Special::Parse).unwrap(), [ours.vocab_size() as u32 - 1]);
        assert_eq!(Tokenizer::gpt2().save(&folder).unwrap_err().kind(), ErrorKind::Settings);
    }
}

#[test]
fn encode_cuts_pads_and_says_what_it_cut() {
    let encode =
        |text| tokenloom(["encode", "--text", text, "--eos", "--length=3", "--pad=left", "--mask"]).finish();
    let short = json!({"input_ids": [50256, 5303, 50256], "attention_mask": [0, 1, 1], "position_ids": [0, 0, 1], "cut_tokens": 0});
    assert_eq!(encode("hi").json(), short);
    let long = encode("a b c d");
    assert_mentions(&long.stderr, &["cut off 2 tokens"]);
    assert_eq!(long.json()["input_ids"], json!([64, 275, 50256]));
}
