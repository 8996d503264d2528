//! A version 1 store, which every later release has to open. Never write the fixture again.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tokenloom_data::{Split, Store};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::support::*;

const TEXTS: [&str; 5] = [
    "The loom stood by the window.",
    "Warp first, then weft.",
    "Größe: 织布机 🙂",
    "She wrote <|endoftext|> on the wall.",
    "Two\nlines",
];
const IDS: [&[u32]; 5] = [
    &[464, 2376, 296, 6204, 416, 262, 4324, 13, EOS],
    &[54, 5117, 717, 11, 788, 356, 701, 13, EOS],
    &[8642, 9101, 39683, 68, 25, 13328, 119, 229, 30585, 225, 17312, 118, 32485, EOS],
    &[3347, 2630, 1279, 91, 437, 1659, 5239, 91, 29, 319, 262, 3355, 13, EOS],
    &[7571, 198, 6615, EOS],
];

fn fixture() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-v1")
}

#[test]
fn the_fixture_opens_verifies_and_has_its_ids() {
    let store = Store::open(fixture()).unwrap();
    assert_eq!(store.verify(drop), []);
    assert_eq!((store.info().shards, store.info().added_after), (3, vec![EOS]));
    assert_eq!(documents(&store), IDS);
    for (ids, text) in IDS.iter().zip(TEXTS) {
        assert_eq!(store.tokenizer().unwrap().decode(&ids[..ids.len() - 1]).unwrap(), text);
    }
    let held_out = |store: &Store| documents(&store.split(Split::Validation, 0.5).unwrap());
    assert!(!held_out(&store).is_empty());
    assert_eq!(held_out(&store), held_out(&Store::from_documents(IDS)));
}

#[test]
fn this_release_writes_the_same_shards() {
    let scratch = Scratch::new();
    prepare(&scratch.write("loom.jsonl", jsonl(&TEXTS)), &scratch.path("out"), 70).run().unwrap();
    let [written, kept] = [scratch.path("out"), fixture()].map(|folder| {
        let mut files = snapshot(&folder);
        let mut manifest: Value =
            serde_json::from_slice(&files.remove("manifest.json").unwrap().unwrap()).unwrap();
        // Origins are a column that a reader may pass over.
        files.retain(|name, _| !name.ends_with(".origins"));
        for shard in manifest["shards"].as_array_mut().unwrap() {
            shard.as_object_mut().unwrap().remove("lines_before");
            shard["xxh3_128"].as_object_mut().unwrap().remove("origins");
        }
        (files, manifest["shards"].clone())
    });
    assert_eq!(written, kept);
}

/// Builds each file from the description in docs/store.md alone.
#[test]
fn the_fixture_is_as_the_manual_describes() {
    let file = |name: &str| fs::read(fixture().join(name)).unwrap();
    let (manifest, mut rest): (Value, _) =
        (serde_json::from_slice(&file("manifest.json")).unwrap(), &IDS[..]);
    for shard in manifest["shards"].as_array().unwrap() {
        let own = rest.split_off(..shard["documents"].as_u64().unwrap() as usize).unwrap();
        let (mut bin, mut offsets, mut keys, mut digest) = (Vec::new(), vec![0; 8], Vec::new(), 0_u64);
        for ids in own {
            let bytes: Vec<u8> = ids.iter().flat_map(|&id| (id as u16).to_le_bytes()).collect();
            let hash = xxh3_64(&bytes);
            bin.extend(bytes);
            offsets.extend((bin.len() as u64 / 2).to_le_bytes());
            keys.extend(((hash >> 32) as u32).to_le_bytes());
            digest = digest.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(hash);
        }
        let counts = [own.len() as u64, bin.len() as u64 / 2].map(u64::to_le_bytes).concat();
        let idx = [&b"TLOOMIDX\x01\0\0\0\x02\0\0\0"[..], &counts, &offsets].concat();
        for (extension, bytes) in [("bin", bin), ("idx", idx), ("keys", keys)] {
            assert_eq!(shard["xxh3_128"][extension], format!("{:032x}", xxh3_128(&bytes)));
            assert_eq!(file(&format!("{}.{extension}", shard["name"].as_str().unwrap())), bytes);
        }
        assert_eq!(shard["digest"], format!("{digest:016x}"));
    }
    assert!(rest.is_empty());
}
