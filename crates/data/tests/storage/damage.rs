//! A store that was cut, altered or made by a later release is refused by name.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokenloom_data::{ErrorKind, Import, Store, Tokenizer};

use crate::support::*;

fn small_store(scratch: &Scratch) -> PathBuf {
    let input = scratch.write("a.jsonl", jsonl(&awkward_documents(8, 30)));
    assert!(prepare(&input, &scratch.path("out"), 1000).run().unwrap().info().shards > 2);
    scratch.path("out")
}

fn edit_manifest(store: &Path, change: impl FnOnce(&mut Value)) {
    edit(&store.join("manifest.json"), |bytes| {
        let mut manifest = serde_json::from_slice(bytes).unwrap();
        change(&mut manifest);
        *bytes = manifest.to_string().into();
    });
}

#[test]
fn a_cut_grown_or_missing_file_is_named_on_opening() {
    for name in ["00001.bin", "00001.idx", "00001.keys"] {
        let scratch = Scratch::new();
        let store = small_store(&scratch);
        edit(&store.join(name), |bytes| bytes.extend([0; 8]));
        fails(Store::open(&store), ErrorKind::Store, &[name, "cut or altered"]);
        edit(&store.join(name), |bytes| bytes.truncate(bytes.len() - 10));
        fails(Store::open(&store), ErrorKind::Store, &[name, "cut or altered"]);
        fs::remove_file(store.join(name)).unwrap();
        fails(Store::open(&store), ErrorKind::Io, &[name]);
    }
}

#[test]
fn a_file_that_is_cut_after_opening_is_named_on_first_use() {
    let scratch = Scratch::new();
    let store = Store::open(small_store(&scratch)).unwrap();
    edit(&scratch.path("out/00001.bin"), Vec::clear);
    fails(store.tokens(0..store.token_count()), ErrorKind::Store, &["00001.bin"]);
}

#[test]
fn any_flipped_bit_is_found_and_none_makes_a_reader_panic() {
    let scratch = Scratch::new();
    let folder = small_store(&scratch);
    assert_eq!(Store::open(&folder).unwrap().verify(drop), []);
    for name in ["00001.bin", "00001.idx", "00001.keys"] {
        let path = folder.join(name);
        for at in 0..path.metadata().unwrap().len().min(200) as usize {
            let flip = || edit(&path, |bytes| bytes[at] ^= 1 << (at % 7));
            flip();
            let mut faults = Vec::new();
            match Store::open(&folder) {
                Err(fault) => faults.push(fault),
                Ok(store) => {
                    faults = store.verify(drop);
                    assert_eq!(faults.len(), 1, "byte {at} of {name}");
                    faults
                        .extend((0..store.document_count()).filter_map(|index| store.document(index).err()));
                }
            }
            assert!(faults.iter().all(|fault| fault.to_string().contains(name)), "{faults:?}");
            flip();
        }
    }
}

#[test]
fn a_manifest_that_cannot_be_honoured_is_refused() {
    let cases = [
        ("/version", json!(2), "version 2"),
        ("/requires", json!(["sparse-loss"]), "requires `sparse-loss`"),
        ("/format", json!("other"), "found `other`"),
        ("/tokens", json!(1), "do not add up"),
        ("/shards/0/name", json!("../00000"), "damaged"),
        ("/shards", json!(null), "damaged"),
        ("/dtype", json!("uint32"), "00000.bin"),
        ("/tokenizer/hash", json!("0123"), "another tokenizer"),
    ];
    for (key, value, reason) in cases {
        let scratch = Scratch::new();
        let store = small_store(&scratch);
        edit_manifest(&store, |manifest| *manifest.pointer_mut(key).unwrap() = value);
        fails(Store::open(&store), ErrorKind::Store, &[reason]);
    }
    let scratch = Scratch::new();
    let store = small_store(&scratch);
    edit(&store.join("manifest.json"), |bytes| bytes.truncate(bytes.len() / 2));
    fails(Store::open(&store), ErrorKind::Store, &["manifest.json", "damaged"]);
    fails(Store::open(scratch.path("")), ErrorKind::Store, &["no store"]);
}

#[test]
fn unknown_keys_are_ignored() {
    let scratch = Scratch::new();
    let store = small_store(&scratch);
    edit_manifest(&store, |manifest| {
        for place in ["", "/tokenizer", "/added", "/shards/0", "/inputs/0", "/report"] {
            manifest.pointer_mut(place).unwrap()["later"] = json!([1]);
        }
    });
    let store = Store::open(&store).unwrap().with_tokenizer(&Tokenizer::gpt2()).unwrap();
    assert_eq!(store.document_count(), 30);
}

#[test]
fn a_sparse_shard_of_5_gib_is_read_past_2_and_4_gib() {
    const TOKENS: u64 = 5 << 29;
    let (scratch, starts) = (Scratch::new(), [0, (1 << 30) + 1, (1 << 31) + 1, TOKENS - 2]);
    let folder = scratch.path("out");
    Import::new(&folder).run(&Store::from_documents([[1]; 4])).unwrap();
    let ids = File::create(folder.join("00000.bin")).unwrap();
    for (id, start) in (1..).zip(starts) {
        ids.write_all_at(&[id, 0, id, 1], start * 2).unwrap();
    }
    edit(&folder.join("00000.idx"), |bytes| {
        bytes.truncate(24);
        bytes.extend([TOKENS].iter().chain(&starts).chain(&[TOKENS]).flat_map(|word| word.to_le_bytes()));
    });
    edit_manifest(&folder, |manifest| {
        manifest["tokens"] = TOKENS.into();
        manifest["shards"][0]["tokens"] = TOKENS.into();
        manifest["shards"][0]["bin_bytes"] = (TOKENS * 2).into();
    });

    let store = Store::open(&folder).unwrap();
    let raw = Store::open_foreign(folder.join("00000.bin"), None).unwrap();
    for (id, start) in (1..).zip(starts) {
        assert_eq!(store.document_range(u64::from(id) - 1).unwrap().start, start);
        assert_eq!(store.tokens(start..start + 2).unwrap(), [id, id + 256]);
        assert_eq!(raw.tokens(start..start + 2).unwrap(), [id, id + 256]);
    }
    // Two copies take token offsets past 2^32 too.
    let twice = Store::concat(&[store.clone(), store]).unwrap();
    assert_eq!((twice.token_count(), twice.document(7).unwrap()), (2 * TOKENS, vec![4, 260]));
}
