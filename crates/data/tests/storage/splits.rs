//! Splits, joins and histograms: views of a store that copy nothing.

use std::collections::HashSet;

use tokenloom_data::{Dtype, ErrorKind, Import, Prepare, Split, Store, TokenizeOptions};

use crate::support::*;

#[test]
fn the_sides_of_a_split_share_out_the_documents_in_order() {
    let scratch = Scratch::new();
    let input = corpus(&scratch.write("a.jsonl", jsonl(&awkward_documents(9, 3000))));
    let job = TokenizeOptions::default();
    let in_memory = Store::from_corpus(&input, &job).unwrap();
    let held_out: HashSet<_> =
        documents(&in_memory.split(Split::Validation, 0.2).unwrap()).into_iter().collect();
    assert!((520..680).contains(&held_out.len()), "{}", held_out.len());

    let sharded = Prepare::new(&input, &job, scratch.path("narrow")).shard_bytes(30_000).run().unwrap();
    let wide = Prepare::new(&input, &job.dtype(Dtype::U32), scratch.path("wide")).run().unwrap();
    let reversed = Store::from_documents(documents(&in_memory).into_iter().rev());
    let doubled = Store::concat(&[sharded.clone(), wide.clone()]).unwrap();
    for store in [in_memory, sharded, wide, reversed, doubled] {
        let (validation, train): (Vec<_>, Vec<_>) =
            documents(&store).into_iter().partition(|ids| held_out.contains(ids));
        for (side, expected) in [(Split::Train, train), (Split::Validation, validation)] {
            let part = store.split(side, 0.2).unwrap();
            assert!(documents(&part) == expected && all_tokens(&part) == expected.concat(), "{part:?}");
        }
    }
}

#[test]
fn a_lone_document_splits_by_position() {
    let store = Store::from_documents([Vec::from_iter(0..10)]);
    assert_eq!(documents(&store.split(Split::Train, 0.3).unwrap()), [[0, 1, 2, 3, 4, 5, 6]]);
    assert_eq!(documents(&store.split(Split::Validation, 0.3).unwrap()), [[7, 8, 9]]);
    for share in [0.0, 1.0, f64::NAN] {
        fails(store.split(Split::Train, share), ErrorKind::Settings, &["between 0 and 1"]);
    }
}

#[test]
fn a_side_can_be_written_as_a_store() {
    let scratch = Scratch::new();
    let side = Store::from_documents((0..500).map(|id| [id, id + 1])).split(Split::Train, 0.5).unwrap();
    let written = Import::new(scratch.path("out")).shard_bytes(300).run(&side).unwrap();
    assert_eq!(documents(&written), documents(&side));
}

#[test]
fn lengths_fall_between_powers_of_two() {
    let store = Store::from_documents([2, 3, 8, 15, 0].map(|length| vec![1; length]));
    let buckets = store.length_histogram().unwrap();
    let found: Vec<_> =
        buckets.iter().map(|found| (found.from, found.to, found.documents, found.tokens)).collect();
    assert_eq!(found, [(2, 3, 2, 5), (4, 7, 0, 0), (8, 15, 2, 23)]);
    assert_eq!(store.read_report().empty, 1);
    fails(store.document(4), ErrorKind::OutOfRange, &["no document 4 among 4"]);
    fails(store.tokens(0..29), ErrorKind::OutOfRange, &["among 28"]);
}
