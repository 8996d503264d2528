//! A model's own tokenizer: its ids, mask and positions, and a JSONL field stored as ids.
//!
//! Run it as `model_tokenizer TEXT TOKENIZER`. Courses use ChatGLM3's, whose licence forbids shipping
//! it: download `tokenizer.model` from the hub's `THUDM/chatglm3-6b`, and name the folder that holds
//! it. With no second argument, the built-in cl100k stands in.

mod common;

use std::error::Error;

use serde_json::json;
use tokenloom::{Corpus, EncodeOptions, Prepare, ReadOptions, TokenizeOptions, Tokenizer};

const TEST: &str = "这是一个测试";

fn main() -> Result<(), Box<dyn Error>> {
    let text = common::text()?;
    let tokenizer = Tokenizer::load(&std::env::args().nth(2).unwrap_or_else(|| "cl100k".into()))?;
    println!("tokenizer: {}\nvocabulary: {}", tokenizer.name(), tokenizer.vocab_size());

    let plain = tokenizer.encode(TEST)?;
    println!("\n{TEST}\nplain ids: {plain:?}");
    println!("pieces: {}", common::each_quoted(&tokenizer, &plain)?);

    // A model expects whatever its tokenizer added in training. ChatGLM3's adds [gMASK] and sop.
    let encoding = &tokenizer.encode_batch(&[TEST], &EncodeOptions::default().add_special(true))?[0];
    println!("input ids: {:?}", encoding.input_ids);
    println!("attention mask: {:?}", encoding.attention_mask);
    println!("positions: {:?}", encoding.position_ids);
    println!("decoded: {}", tokenizer.decode(&encoding.input_ids)?);

    // For pretraining, each record's text is stored with EOS after it, in the narrowest type that fits.
    let folder = tempfile::tempdir()?;
    let records = folder.path().join("records.jsonl");
    std::fs::write(&records, format!("{}\n", json!({"completion": text})))?;
    let corpus = Corpus::open([records], &ReadOptions::default().field("completion"))?;
    let store =
        Prepare::new(&corpus, &TokenizeOptions::new(&tokenizer), folder.path().join("store")).run()?;
    let (ids, dtype) = (store.document(0)?, store.info().dtype);
    println!("\nthe text as a record, {} bytes of UTF-8:", text.len());
    println!("  {} ids with EOS, as {dtype}: {} bytes", ids.len(), store.token_count() * dtype.size_bytes());
    println!("  starts {:?}, ends {:?}", &ids[..ids.len().min(4)], &ids[ids.len().saturating_sub(4)..]);
    println!("  gpt2 needs {} ids for the text alone", Tokenizer::gpt2().encode(&text)?.len());
    Ok(())
}
