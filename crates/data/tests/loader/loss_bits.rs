//! Loss bits, through everything that holds or serves tokens.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};
use tokenloom_data::{
    Chat, Corpus, Import, Layout, Loader, Loss, Overlong, Packing, Prepare, ReadOptions, Split, Store,
    TokenizeOptions, Tokenizer,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::{all, any_builder, any_document_layout, any_layout, refused, rows, sized, trained_pairs};

const TEMPLATE: &str = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|endoftext|>{% endfor %}";

/// Each conversation's ids, and which of them count.
type Marked = Vec<(Vec<u32>, Vec<bool>)>;

fn options(loss: Loss) -> TokenizeOptions {
    TokenizeOptions::for_chat(
        &Chat::builder(&Tokenizer::gpt2()).template(TEMPLATE).loss(loss).build().unwrap(),
    )
}

/// Conversations of 6 to about 40 tokens, of which the first is as short as can be.
fn any_corpus(folder: &Path, count: usize, rng: &mut Rng) -> Corpus {
    let mut text = |most| (0..rng.usize(..=most)).map(|_| format!(" {}", rng.u32(..200))).collect::<String>();
    let mut lines = String::new();
    for index in 0..count {
        let most = [0, 2, 7][index % 3];
        let history = &[[text(most), text(most)]][..index % 2];
        lines += &format!(
            "{}\n",
            json!({"history": history, "instruction": text(2 * most), "output": text(most)})
        );
    }
    fs::write(folder.join("chat.jsonl"), lines).unwrap();
    Corpus::open([folder.join("chat.jsonl")], &ReadOptions::default()).unwrap()
}

fn marked(store: &Store) -> Marked {
    let one = |index| {
        (
            store.document(index).unwrap(),
            store.loss_mask(store.document_range(index).unwrap()).unwrap().unwrap(),
        )
    };
    (0..store.document_count()).map(one).collect()
}

#[test]
fn an_epoch_trains_each_marked_token_that_its_policy_keeps_once() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let corpus = any_corpus(folder.path(), 90, &mut rng);
    let whole = Prepare::new(&corpus, &options(Loss::Assistant), folder.path().join("out"))
        .shard_bytes(700)
        .run()
        .unwrap();
    for round in 0..300 {
        let store = if round % 2 == 0 { whole.clone() } else { whole.split(Split::Train, 0.3).unwrap() };
        let layout = any_document_layout(&mut rng);
        let (length, policy) = (layout.max_length() as usize, layout.overlong_policy());
        let (mut expected, mut lost, mut tokens) = (Vec::new(), 0, 0);
        for (ids, loss) in marked(&store) {
            let reach = match policy {
                Overlong::Drop if ids.len() > length => 0,
                Overlong::Truncate => length,
                _ => ids.len(),
            };
            let (kept, beyond): (Vec<_>, Vec<_>) =
                (1..ids.len()).filter(|&at| loss[at]).partition(|&at| at <= reach);
            tokens += if kept.is_empty() { 0 } else { reach.min(ids.len()) as u64 };
            expected.extend(kept.into_iter().map(|at| (i64::from(ids[at - 1]), i64::from(ids[at]))));
            lost += beyond.len() as u64;
        }
        expected.sort_unstable();
        let loader = match sized(&any_builder(layout, &mut rng), 3).build(store) {
            Ok(loader) => loader,
            Err(error) => {
                assert!(expected.is_empty(), "{error}");
                continue;
            }
        };
        let (batches, coverage) = (all(loader.epoch(1)), loader.coverage().unwrap());
        assert_eq!(trained_pairs(&batches), expected, "{layout:?}");
        assert_eq!(batches.iter().map(|batch| batch.info.loss_tokens).sum::<u64>(), expected.len() as u64);
        assert_eq!(
            (coverage.loss.unwrap().lost_loss_tokens, coverage.tokens - coverage.lost_tokens),
            (lost, tokens)
        );
    }
}

#[test]
fn by_default_no_conversation_is_cut() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Store::from_corpus(&any_corpus(folder.path(), 60, &mut Rng::with_seed(2)), &options(Loss::Assistant))
            .unwrap();
    let mut expected: Vec<Vec<i64>> =
        marked(&store).iter().map(|(ids, _)| ids.iter().map(|&id| id.into()).collect()).collect();
    expected.retain(|ids| ids.len() <= 24);
    assert!((20..60).contains(&expected.len()));
    let mut found = Vec::new();
    for batch in all(Loader::builder(Layout::packed(24)).build(store).unwrap().epoch(0)) {
        let segments =
            batch.info.cu_seqlens.as_ref().unwrap().windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        let used = segments.filter(|slots| batch.segment_ids.as_ref().unwrap()[slots.start] > 0);
        found.extend(used.map(|slots| batch.inputs[slots].to_vec()));
    }
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn memory_shards_and_imports_give_the_same_batches_and_states() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(3));
    // Enough that an import's blocks end inside conversations.
    let corpus = any_corpus(folder.path(), 9000, &mut rng);
    let memory = Store::from_corpus(&corpus, &options(Loss::Assistant)).unwrap();
    assert!(memory.token_count() > 1 << 17);
    let prepared = Prepare::new(&corpus, &options(Loss::Assistant), folder.path().join("a"))
        .shard_bytes(50_000)
        .run()
        .unwrap();
    let imported = Import::new(folder.path().join("b")).shard_bytes(70_001).run(&prepared).unwrap();
    assert_eq!(marked(&imported), marked(&memory));
    for _ in 0..30 {
        let builder = sized(&any_builder(any_layout(&mut rng), &mut rng), 2);
        let start =
            |store: &Store| builder.build(store.clone()).ok().map(|loader| all(loader.epoch(0).take(20)));
        assert!(start(&memory) == start(&prepared) && start(&memory) == start(&imported));
    }

    let last = Store::from_corpus(&corpus, &options(Loss::Last)).unwrap();
    let [saved, other] =
        [&memory, &last].map(|store| Loader::builder(Layout::packed(64)).build(store.clone()).unwrap());
    refused(other.resume(&saved.initial_state()), &["`loss`", "assistant", "last"]);
    let held_out =
        |store: &Store| marked(&store.split(Split::Validation, 0.1).unwrap()).into_iter().map(|(ids, _)| ids);
    assert!(held_out(&memory).eq(held_out(&last)));
    refused(Store::concat(&[memory, Store::from_documents([[1, 2]])]), &["only one holds conversations"]);
}

#[test]
fn a_stream_and_windows_heed_the_bits() {
    let (folder, options) = (tempfile::tempdir().unwrap(), options(Loss::Assistant));
    let corpus = any_corpus(folder.path(), 9000, &mut Rng::with_seed(4));
    let store = Store::from_corpus(&corpus, &options).unwrap();
    let cut = Layout::packed(20).packing(Packing::Cut);
    for layout in [Layout::padded(20), cut, cut.overlong(Overlong::Split), Layout::windows(16, 21)] {
        let builder = Loader::builder(layout).batch_size(7).shuffle(false);
        let loaders =
            [builder.build_stream(&corpus, &options).unwrap(), builder.build(store.clone()).unwrap()];
        let [streamed, stored] = loaders.map(|loader| {
            (all(loader.epoch(0)).iter().flat_map(rows).collect::<Vec<_>>(), loader.coverage())
        });
        assert!(streamed.0 == stored.0, "{layout:?}");
        assert_eq!(streamed.1, stored.1);
    }
    let (ids, loss) = (store.tokens(0..161).unwrap(), store.loss_mask(0..161).unwrap().unwrap());
    let expected: Vec<i64> =
        ids.iter().zip(loss).skip(1).map(|(&id, counts)| if counts { id.into() } else { -100 }).collect();
    let blocks = Loader::builder(Layout::blocks(16)).batch_size(10).shuffle(false).build(store).unwrap();
    assert_eq!(all(blocks.epoch(0).take(1))[0].targets, expected);
}

/// A store with loss bits, which every later release has to open. Never write it again.
fn fixture() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-v1-loss")
}

/// Holds the fixture to the description in docs/store.md.
#[test]
fn the_fixture_is_as_the_manual_describes() {
    let store = Store::open(fixture()).unwrap();
    assert_eq!(store.verify(drop), []);
    let (documents, decode) = (marked(&store), |ids: &[u32]| Tokenizer::gpt2().decode(ids).unwrap());
    let trained =
        documents.iter().flat_map(|(ids, loss)| ids.iter().zip(loss)).filter(|(_, counts)| **counts);
    let trained: Vec<_> = trained.map(|(&id, _)| id).collect();
    assert_eq!(decode(&trained), "Twill.<|endoftext|>Two<|endoftext|>Three<|endoftext|>");

    let manifest: Value =
        serde_json::from_slice(&fs::read(fixture().join("manifest.json")).unwrap()).unwrap();
    assert_eq!((&manifest["requires"], &manifest["chat"]["loss"]), (&json!(["loss"]), &json!("assistant")));
    let (mut marks, mut digest) = (Vec::new(), 0_u64);
    for (ids, loss) in documents {
        let ids: Vec<u8> = ids.iter().flat_map(|&id| (id as u16).to_le_bytes()).collect();
        let loss: Vec<u8> = loss.into_iter().map(u8::from).collect();
        digest = digest.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(xxh3_64(&ids) ^ xxh3_64(&loss));
        marks.extend(loss);
    }
    let bytes: Vec<u8> =
        marks.chunks(8).map(|eight| eight.iter().rev().fold(0, |byte, bit| byte << 1 | bit)).collect();
    assert_eq!(fs::read(fixture().join("00000.loss")).unwrap(), bytes);
    assert_eq!(manifest["shards"][0]["xxh3_128"]["loss"], format!("{:032x}", xxh3_128(&bytes)));
    assert_eq!(manifest["shards"][0]["digest"], format!("{digest:016x}"));
}

#[test]
fn damaged_loss_bits_are_found() {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture()).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let [loss, manifest] = ["00000.loss", "manifest.json"].map(|name| folder.path().join(name));
    let mut bytes = fs::read(&loss).unwrap();
    bytes[1] ^= 4;
    fs::write(&loss, &bytes).unwrap();
    refused(
        Store::open(folder.path()).unwrap().verify(drop).pop().map_or(Ok(()), Err),
        &["00000.loss", "altered"],
    );
    fs::write(&loss, &bytes[1..]).unwrap();
    refused(Store::open(folder.path()), &["00000.loss", "cut"]);
    fs::remove_file(&loss).unwrap();
    refused(Store::open(folder.path()), &["00000.loss"]);

    let mut edited: Value = serde_json::from_slice(&fs::read(&manifest).unwrap()).unwrap();
    edited["requires"] = json!([]);
    fs::write(&manifest, edited.to_string()).unwrap();
    refused(Store::open(folder.path()), &["damaged", "loss bits"]);
}
