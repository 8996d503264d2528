//! Rare options of Hugging Face's files, against its own libraries.

use std::fs;

use serde_json::{Value, json};
use tokenloom::{Corpus, Engine, ReadOptions, Special, Store, TokenizeOptions, Tokenizer};

use super::made;
use crate::support::{Finish, Scratch, python};

/// Writes a byte-level BPE with one change in each file, and prints each name, text, ids and decoded text.
const VARIED: &str = r##"
import json, sys
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["12", "34", "1234", "ĠĊ", "Ġa", "ab", "bc"]
merges = [("1", "2"), ("3", "4"), ("12", "34"), ("Ġ", "Ċ"), ("Ġ", "a"), ("a", "b"), ("b", "c")]
plain = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
plain.pre_tokenizer, plain.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
plain, size = json.loads(plain.to_str()), len(pieces)

def split(regex):
    own = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    steps = [own, plain["pre_tokenizer"] | {"use_regex": False}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}

def added(*tokens):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"added_tokens": [{"id": id, "content": content, **flags} for content, id in tokens]}

def model(**changes):
    return {"model": plain["model"] | changes}

stripping = [plain["decoder"], {"type": "Strip", "content": " ", "start": 1, "stop": 0}]
for name, changes, text in [
    ("plain", {}, " abc 1234"),
    ("merge-twice", model(merges=merges + [("a", "b")]), "abc"),
    ("line-end", split(r" $"), "a \nb"),
    ("repeated-repeat", split(r"\p{N}{1,3}+"), "1234"),
    ("long-run", split(r"\s+(?!\S)|\s+|\w"), "\t" * 1_100_000 + "ab"),
    ("decoder", {"decoder": {"type": "Sequence", "decoders": stripping}}, " a"),
    ("added-twice", added(("<a>", size), ("<a>", size + 1), ("<b>", size + 2)), "<a><b>"),
    ("gap", model(vocab=plain["model"]["vocab"] | {"<a>": 300}) | added(("<a>", 300), ("<b>", 301)), "<a><b>"),
]:
    file = json.dumps(plain | changes)
    open(f"{sys.argv[1]}/{name}", "w").write(file)
    theirs = Tokenizer.from_str(file)
    ids = theirs.encode(text).ids
    print(json.dumps([name, text, ids, theirs.decode(ids)]))
"##;

#[test]
fn rare_options_and_regexes_mean_what_they_mean_to_tokenizers() {
    let (scratch, mut differing) = (Scratch::new(), Vec::new());
    let cases = python(VARIED).arg(scratch.root()).finish().json_lines();
    for case in &cases {
        let (name, text) = (case[0].as_str().unwrap(), case[1].as_str().unwrap());
        let ours = Tokenizer::load(&scratch.path(name)).unwrap();
        let ids = ours.encode(text).unwrap();
        differing.extend((json!([name, text, ids, ours.decode(&ids).unwrap()]) != *case).then_some(name));
    }
    assert_eq!((cases.len(), differing), (8, vec![]));

    assert_eq!(Tokenizer::load(&scratch.path("plain")).unwrap().engine(), Engine::TunedBpe);
    let later = fs::read_to_string(scratch.path("plain")).unwrap().replace("\"1.0\"", "\"2.0\"");
    let refusal = Tokenizer::load(&scratch.write("later", later)).unwrap_err().to_string();
    assert!(refusal.contains("version '2.0'"), "{refusal}");
}

#[test]
fn no_cut_falls_inside_an_added_token_that_is_spelt_in_another_case() {
    let file = json!({
        "added_tokens": [{"id": 1, "content": "new york", "normalized": true, "special": false,
                          "single_word": false, "lstrip": false, "rstrip": false}],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    });
    let scratch = Scratch::new();
    let ours = Tokenizer::load(&scratch.write("city.json", file.to_string())).unwrap();
    let corpus = Corpus::from_text(&"NEW YORK".repeat(200_000), &ReadOptions::default()).unwrap();
    let store = Store::from_corpus(&corpus, &TokenizeOptions::new(&ours)).unwrap();
    assert!(store.document(0).unwrap() == [1; 200_000]);
}

#[test]
fn of_the_tokens_in_an_older_list_only_those_that_the_settings_name_are_special() {
    const FLAGS: &str = "
import json, sys, transformers
added = transformers.LlamaTokenizer.from_pretrained(sys.argv[1]).added_tokens_decoder.values()
print(json.dumps({token.content: token.special for token in added}))";
    let scratch = Scratch::new();
    let model = scratch.write("tokenizer.model", fs::read(made("bytes.model")).unwrap());
    let size = Tokenizer::load(&model).unwrap().vocab_size() as u32;
    let tokens = ["<word>", "<pad>", "<turn>"];
    let listed: Value = tokens.into_iter().zip(size..).collect();
    scratch.write("added_tokens.json", listed.to_string());
    scratch
        .write("tokenizer_config.json", r#"{"pad_token": "<pad>", "additional_special_tokens": ["<turn>"]}"#);
    let (ours, special) =
        (Tokenizer::load(&model).unwrap(), python(FLAGS).arg(scratch.root()).finish().json());
    for (token, id) in tokens.into_iter().zip(size..) {
        let is_found = |mode| ours.encode_with(&format!("the {token} ferry"), mode).unwrap().contains(&id);
        assert!(is_found(Special::Parse), "{token}");
        assert_eq!(special[token], !is_found(Special::Text), "{token}");
    }
}
