//! Files that the first release wrote. Never write them again.

use std::fs;

use serde_json::Value;
use tokenloom::{Store, TensorFile, Tokenizer};

use super::FIXTURES;
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

/// Its `train_gpt tests/train/checkpoint-v1/job.toml --steps 2 --record FILE`.
#[test]
fn a_recording_opens_with_every_tensor_in_its_order() {
    let path = format!("{FIXTURES}/recording.safetensors");
    let (file, bytes) = (TensorFile::open(&path).unwrap(), fs::read(&path).unwrap());
    let header_bytes = u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
    let (header, values) = bytes[8..].split_at(header_bytes);
    let header: Value = serde_json::from_slice(header).unwrap();

    // The file lays its tensors out by width, and not as they were recorded.
    let names: Vec<_> = file.tensors().map(|tensor| tensor.spec.name.as_str()).collect();
    assert_eq!(names[..6], ["inputs", "targets", "loss", "inputs#2", "targets#2", "loss#2"]);
    let order = header["__metadata__"]["tokenloom.order"].as_str().unwrap();
    assert_eq!(names, serde_json::from_str::<Vec<String>>(order).unwrap());
    for tensor in file.tensors() {
        let entry = &header[&tensor.spec.name];
        let [start, end] = [0, 1].map(|side| entry["data_offsets"][side].as_u64().unwrap() as usize);
        assert_eq!(entry["dtype"], tensor.spec.dtype);
        assert_eq!(entry["shape"], Value::from(tensor.spec.shape.clone()));
        assert_eq!(tensor.bytes, &values[start..end]);
    }
    assert_eq!(file.get("loss#2").unwrap().bytes, 2.494_250_8_f32.to_le_bytes());
    assert_mentions(&tokenloom(["diff", &path, &path]).finish().exits(0).stdout, &["all 23"]);
}

/// Its `Tokenizer.save` of GPT-2, with two more special tokens as the prefix and EOS.
#[test]
fn a_saved_tokenloom_json_opens_with_all_that_it_declares() {
    let tokenizer = Tokenizer::load(&format!("{FIXTURES}/tokenizer")).unwrap();
    assert_eq!((tokenizer.vocab_size(), tokenizer.eos_id()), (50_301, Some(50_300)));
    assert_eq!(tokenizer.prefix(), [50_257]);
    assert_eq!(tokenizer.decode(&[50_257, 732, 701, 50_256, 50_300]).unwrap(), "<go>weft<|endoftext|><end>");
}

/// Its `prepare` with a `.tiktoken` file and every flag that `tokenloom.json` keeps.
#[test]
fn a_store_opens_with_its_own_tokenizer() {
    let folder = format!("{FIXTURES}/store");
    let store = Store::open(&folder).unwrap();
    assert_eq!(store.verify(drop), []);
    let documents: Vec<_> = (0..store.document_count()).map(|index| store.document(index).unwrap()).collect();
    assert_eq!(documents, [[262, 261, 32, 256, 51, 52, 301], [262, 119, 97, 114, 112, 300, 301]]);
    let tokenizer = store.tokenizer().unwrap();
    assert_eq!((tokenizer.prefix(), tokenizer.eos_id()), (&[262][..], Some(301)));
    assert_eq!(tokenizer.decode(&documents[1]).unwrap(), "<go>warp<turn><end>");

    // The declared pattern cuts 1234 after three digits. GPT-2's would let 34 merge.
    let encoded = tokenloom(["encode", "--tokenizer", &folder, "--text", "weft 1234"]).finish().json();
    assert_eq!(encoded, Value::from([261, 32, 256, 51, 52]));

    // Saved again it is the same tokenizer, or the store would refuse it.
    let scratch = Scratch::new();
    tokenizer.save(scratch.root()).unwrap();
    assert_eq!(Tokenizer::load(&scratch.path("")).unwrap().hash(), tokenizer.hash());
}
