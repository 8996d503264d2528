//! What a state knows its job by.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::history::Fingerprint;
use super::source::{DocumentOrder, Shuffling};
use super::sources::Sources;
use crate::Store;
use crate::order::{Phase, Sampling};
use crate::permute::mix;
use crate::rows::{Layout, LayoutKind};

/// `given` is the layout before it was `settled` for these sources. Settings come before the data, so that a mismatch
/// names the cause and not its effect.
pub(super) fn of(
    given: Layout,
    settled: Layout,
    shuffling: Shuffling,
    sampling: &Sampling,
    phases: &[Phase],
    sources: &Sources,
) -> Fingerprint {
    let Shuffling { seed, rows, documents, .. } = shuffling;
    let chunking = shuffling.chunked();
    let is_random = rows.is_some() || documents != DocumentOrder::Stored || given.kind == LayoutKind::Random;
    let each =
        |value: fn(&Store) -> Value| Some(sources.all.iter().map(|source| value(&source.store)).collect());
    let is_split = sources.all.iter().any(|source| source.store.split_taken().is_some());
    let has_text = sources.all.iter().any(|source| source.store.chat().is_none());
    let has_chat = sources.all.iter().any(|source| source.store.chat().is_some());
    let entries = [
        ("text_layout", (has_text && has_chat).then(|| given.fingerprint().into())),
        ("shuffle", Some(json!(rows.is_some()))),
        ("order", rows.map(|order| json!(order))),
        ("subset", sampling.subset.as_deref().map(summary)),
        ("row_weights", sampling.row_weights.as_deref().map(summary)),
        ("replacement", sampling.replaces().then_some(json!(true))),
        ("num_samples", sampling.num_samples.map(|count| json!(count))),
        ("lanes", chunking.map(|chunking| json!(chunking.lanes))),
        ("shuffle_window", chunking.map(|chunking| json!(chunking.window))),
        ("repack", (documents == DocumentOrder::ShuffledEachEpoch).then_some(json!(true))),
        ("shuffle_documents", (documents == DocumentOrder::ShuffledOnce).then_some(json!(true))),
        ("seed", is_random.then_some(json!(seed))),
        ("weights", sources.quotas.as_ref().map(|quotas| json!(quotas[0].1))),
        ("phases", (!phases.is_empty()).then(|| json!(phases))),
        ("split", each(|store| json!(store.split_taken())).filter(|_| is_split)),
        ("eos", each(|store| json!(!store.added().after.is_empty()))),
        ("loss", each(|store| json!(store.chat().map(|chat| chat.loss))).filter(|_| has_chat)),
        (
            "data",
            each(
                |store| json!({"documents": store.document_count(), "tokens": store.token_count(), "hash": format!("{:016x}", store.digest())}),
            ),
        ),
        ("shards", chunking.and_then(|_| each(shard_ends))),
    ];
    let mut fingerprint = settled.fingerprint();
    fingerprint.extend(entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    fingerprint
}

/// What stands for a list with a value for each row.
fn summary<T: bytemuck::Pod>(values: &[T]) -> Value {
    json!({"count": values.len(), "hash": format!("{:016x}", xxh3_64(bytemuck::cast_slice(values)))})
}

/// Where a store's shards end.
fn shard_ends(store: &Store) -> Value {
    let shards = store.shard_ranges();
    let hash = shards.iter().fold(0, |hash, shard| mix(hash, shard.tokens.end));
    json!({"count": shards.len(), "hash": format!("{hash:016x}")})
}
