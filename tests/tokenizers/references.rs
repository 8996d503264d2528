//! Ids against those of tiktoken, tokenizers and SentencePiece, with no document differing.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::json;
use tokenloom::{Corpus, EncodeOptions, Engine, ReadOptions, Special, Store, TokenizeOptions, Tokenizer};

use super::{BERT, SMOLLM2, T5, XLM_R, made, odd_texts};
use crate::support::{Finish, Scratch, python, test_data};

/// Our tokenizer, the engine that it should take, and its reference library and file.
type Case = (Tokenizer, Engine, &'static str, String);

fn tiktoken() -> Vec<Case> {
    let case = |name| {
        (Tokenizer::load(name).unwrap(), Engine::TunedBpe, "tiktoken", made(&format!("{name}.tiktoken")))
    };
    let mut cases = ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"].map(case).to_vec();
    // The second is no spelling that is known, and so runs as a regex.
    let regex = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\n\r]|\s+(?!\S)|\s";
    for pattern in ["cl100k", regex] {
        let file = made("cl100k_base.tiktoken");
        let builder = Tokenizer::builder(&file).pattern(pattern);
        let specials = cases[2].0.special_tokens();
        let ours =
            specials.fold(builder, |builder, (spelling, id)| builder.special_token_at(spelling, id)).build();
        cases.push((ours.unwrap(), Engine::TunedBpe, "tiktoken", file));
    }
    cases
}

fn json_files(sources: &[&str], engine: Engine) -> Vec<Case> {
    sources
        .iter()
        .map(|&source| (Tokenizer::load(source).unwrap(), engine, "tokenizers", source.into()))
        .collect()
}

fn made_files(names: &[&str], engine: Engine) -> Vec<Case> {
    names.iter().flat_map(|name| json_files(&[&made(&format!("{name}.json"))], engine)).collect()
}

fn tuned() -> Vec<Case> {
    let names = ["llama3", "qwen", "prefix-space", "o200k", "unknown-pattern", "deepseek"];
    let made = made_files(&names, Engine::TunedBpe);
    [json_files(&["hf:openai-community/gpt2", SMOLLM2], Engine::TunedBpe), made].concat()
}

fn sentencepiece() -> Vec<Case> {
    let fetch = "from huggingface_hub import hf_hub_download as get
print(get('google-t5/t5-small', 'spiece.model'))
print(get('FacebookAI/xlm-roberta-base', 'sentencepiece.bpe.model'))";
    let mut files: Vec<String> = python(fetch).finish().exits(0).stdout.lines().map(Into::into).collect();
    files.extend(["bpe.model", "bytes.model", "llama.model", "unigram.model"].map(made));
    files.extend(test_data("tokenizers/chatglm3-6b/tokenizer.model").map(|path| path.display().to_string()));
    files
        .into_iter()
        .map(|file| (Tokenizer::load(&file).unwrap(), Engine::SentencePiece, "sentencepiece", file))
        .collect()
}

/// Documents of the three corpora, and the texts in 35 languages. The references are slow, so of the
/// corpora one document in 40 is taken, unless `TOKENLOOM_TEST_EVERY_DOCUMENT` is set.
fn real_texts() -> Vec<String> {
    let step = if std::env::var_os("TOKENLOOM_TEST_EVERY_DOCUMENT").is_some() { 1 } else { 40 };
    let mut texts = Vec::new();
    for (name, step) in [
        ("corpus/en.jsonl.zst", step),
        ("corpus/zh.jsonl.zst", step),
        ("corpus/code.jsonl.zst", step),
        ("langid/udhr.jsonl", 1),
    ] {
        let (Some(path), mut index) = (test_data(name), 0..) else { continue };
        let keep = |text: &str| {
            texts.extend(index.next().filter(|index| index % step == 0).map(|_| text.to_owned()));
            Ok::<_, tokenloom::Error>(())
        };
        Corpus::open([path], &ReadOptions::default()).unwrap().try_for_each(keep).unwrap();
    }
    texts
}

fn agree(cases: &[Case]) {
    let (scratch, texts) = (Scratch::new(), [odd_texts(), real_texts()].concat());
    let corpus = scratch.write(
        "texts.jsonl",
        texts.iter().map(|text| format!("{}\n", json!({"text": text}))).collect::<String>(),
    );
    let output = |index: usize| scratch.path(&format!("{index}.ids"));
    let job = |(index, (_, _, library, source)): (usize, &Case)| {
        format!("{}\n", json!([library, source, corpus, output(index)]))
    };
    let jobs: String = cases.iter().enumerate().map(job).collect();
    python(include_str!("reference.py")).finish_with(jobs.as_bytes()).exits(0);

    for (index, (ours, engine, library, source)) in cases.iter().enumerate() {
        assert_eq!(ours.engine(), *engine, "{source}");
        // SentencePiece never reads a special token, and only tokenizers adds any.
        let special = if *library == "sentencepiece" { Special::Text } else { Special::Parse };
        let options = EncodeOptions::default().special(special).add_special(*library == "tokenizers");
        let mut theirs = BufReader::new(File::open(output(index)).unwrap()).lines();
        for text in &texts {
            let expected: Vec<u32> = serde_json::from_str(&theirs.next().unwrap().unwrap()).unwrap();
            let ids = &ours.encode_batch(&[text], &options).unwrap()[0].input_ids;
            let same = ids.iter().zip(&expected).take_while(|(ours, theirs)| ours == theirs).count();
            let near = |ids: &[u32]| {
                ids[same..].iter().take(8).map(|&id| (id, ours.decode_lossy(&[id]))).collect::<Vec<_>>()
            };
            assert!(
                *ids == expected,
                "{source}, token {same} of {:?}: {:?}, and not {:?}",
                text.chars().take(200).collect::<String>(),
                near(ids),
                near(&expected)
            );
        }
        cuts_change_nothing(ours);
    }
}

/// One document of several chunks, which workers share.
fn cuts_change_nothing(tokenizer: &Tokenizer) {
    let text = odd_texts().concat().repeat(5);
    assert!(text.len() > 1 << 20);
    let corpus = Corpus::from_text(&text, &ReadOptions::default()).unwrap();
    for special in [Special::Text, Special::Parse] {
        let options = TokenizeOptions::new(tokenizer).special(special).add_special(true);
        let whole =
            tokenizer.encode_batch(&[&text], &EncodeOptions::default().special(special).add_special(true));
        let in_parts = Store::from_corpus(&corpus, &options).unwrap().document(0).unwrap();
        assert!(in_parts == whole.unwrap()[0].input_ids, "{tokenizer:?}, {special}");
    }
}

#[test]
fn tiktokens_encodings_and_files() {
    agree(&tiktoken());
}

#[test]
fn byte_level_files_take_the_tuned_encoder() {
    agree(&tuned());
}

#[test]
fn bpe_on_characters() {
    agree(&made_files(&["llama2", "phi3", "mistral", "gemma", "fused"], Engine::CharacterBpe));
}

#[test]
fn wordpiece() {
    agree(&json_files(&[BERT, "hf:google-bert/bert-base-multilingual-cased"], Engine::WordPiece));
}

#[test]
fn unigram() {
    agree(&json_files(&[T5, "hf:google/flan-t5-small", XLM_R], Engine::Unigram));
}

#[test]
fn other_files_take_the_tokenizers_crate() {
    agree(&made_files(&["nfkc"], Engine::Tokenizers));
}

#[test]
fn sentencepiece_models() {
    agree(&sentencepiece());
}
