//! Our ids against those of Python's tiktoken, on whole corpora.

use tokenloom::{Corpus, ReadOptions, Store, TokenizeOptions, Tokenizer};

use crate::support::{Finish, Scratch, python, test_data};

/// Reads the corpus on its own, and writes the ids as uint16 with an end of text after each document.
const TIKTOKEN: &str = "
import array, io, json, sys, pyarrow, tiktoken
gpt2 = tiktoken.get_encoding('r50k_base')
with open(sys.argv[2], 'wb') as out:
    for line in io.BufferedReader(pyarrow.input_stream(sys.argv[1], compression='zstd')):
        if text := json.loads(line)['text']:
            array.array('H', [*gpt2.encode_ordinary(text), gpt2.eot_token]).tofile(out)
";

fn ids_equal_tiktokens(name: &str) {
    let Some(path) = test_data(&format!("corpus/{name}.jsonl.zst")) else { return };
    let scratch = Scratch::new();
    python(TIKTOKEN).arg(&path).arg(scratch.path("ids")).finish().exits(0);
    let bytes = std::fs::read(scratch.path("ids")).unwrap();
    let mut theirs = bytes.as_chunks().0.iter().map(|&id| u32::from(u16::from_ne_bytes(id)));

    let corpus = Corpus::open([path], &ReadOptions::default()).unwrap();
    let store = Store::from_corpus(&corpus, &TokenizeOptions::new(&Tokenizer::gpt2())).unwrap();
    assert!(store.token_count() > 1_000_000);
    for index in 0..store.document_count() {
        let ours = store.document(index).unwrap();
        assert!(theirs.by_ref().take(ours.len()).eq(ours), "document {index} of {name} differs");
    }
    assert_eq!(theirs.next(), None);
}

#[test]
fn english() {
    ids_equal_tiktokens("en");
}

#[test]
fn chinese() {
    ids_equal_tiktokens("zh");
}

#[test]
fn code() {
    ids_equal_tiktokens("code");
}
