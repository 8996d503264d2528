use std::collections::BTreeSet;

use tokenloom_data::{Phase, Split, State, Tail};

use super::*;

/// A store for each shard. Every id is its own place in the whole, from `first` on.
fn shards_of(lengths: &[Vec<u32>], mut first: u32) -> Vec<Store> {
    let shard = |lengths: &Vec<u32>| {
        let documents = numbered(lengths, first);
        first += lengths.iter().sum::<u32>();
        Store::from_documents(documents)
    };
    lengths.iter().map(shard).collect()
}

/// Shards of ten tokens, and so of nine one-token rows. A row's id, less `first` and over ten, is its shard.
fn tens(shards: usize, first: u32) -> Store {
    Store::concat(&shards_of(&vec![vec![10]; shards], first)).unwrap()
}

fn single_tokens() -> LoaderBuilder {
    Loader::builder(Layout::blocks(1)).order(Order::Chunked).workers(0)
}

fn inputs(batches: impl Iterator<Item = Result<Batch>>) -> Vec<i64> {
    all(batches).into_iter().flat_map(|batch| batch.inputs).collect()
}

#[test]
fn the_order_is_frozen() {
    let builder = single_tokens().lanes(2).shuffle_window(2).batch_size(6);
    let alone = builder.build(tens(7, 0)).unwrap();
    assert_eq!(
        inputs(alone.epoch(0).take(3)),
        [48, 51, 42, 57, 40, 61, 46, 52, 41, 64, 43, 65, 44, 60, 47, 50, 45, 63]
    );
    assert_eq!(inputs(alone.epoch(5).skip(9)), [53, 40, 35, 18, 54, 42, 58, 15, 50]);
    let mixed = builder.lanes(3).build_mixture([(tens(7, 0), 2.0), (tens(4, 100), 1.0)]).unwrap();
    assert_eq!(
        inputs(mixed.epoch(0).skip(20).take(3)),
        [134, 37, 41, 1, 121, 50, 16, 35, 105, 135, 28, 60, 7, 126, 61, 2, 24, 103]
    );
    let by_default = single_tokens().build(tens(100, 0)).unwrap();
    assert_eq!(
        inputs(by_default.epoch(0).skip(100).take(3)),
        [777, 3, 153, 758, 33, 476, 884, 517, 348, 547, 681, 863]
    );
}

#[test]
fn an_epoch_has_the_rows_of_each_shard_by_itself() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let lengths: Vec<_> = (0..rng.usize(1..7)).map(|_| any_lengths(&mut rng)).collect();
        let (shards, layout) = (shards_of(&lengths, 1), any_layout(&mut rng));
        if layout.kind() == LayoutKind::Random {
            refused(Loader::builder(layout).order(Order::Chunked).check(), &["--layout blocks"]);
            continue;
        }
        // Windows over shuffled documents pair other tokens.
        let (plain, documents) =
            (Loader::builder(layout).workers(0), rng.u8(..3) * u8::from(layout.has_segments()));
        let chunked = plain.clone().order(Order::Chunked).lanes(rng.u64(1..6)).shuffle_window(rng.u64(1..4));
        let chunked = chunked.seed(rng.u64(..)).shuffle_documents(documents == 1).repack(documents == 2);
        let loader = chunked.workers(rng.usize(..3)).build(Store::concat(&shards).unwrap()).unwrap();
        let apart = |shard: &Store| all(plain.build(shard.clone()).unwrap().epoch(0));
        let (expected, served) = (shards.iter().flat_map(apart).collect::<Vec<_>>(), all(loader.epoch(1)));
        assert_eq!(trained_pairs(&served), trained_pairs(&expected), "{layout:?}");
        let rows = |batches: &[Batch]| batches.iter().map(|batch| batch.info.rows as u64).sum::<u64>();
        assert_eq!([rows(&served), loader.coverage().unwrap().rows], [rows(&expected); 2]);
    }
}

#[test]
fn a_split_keeps_its_own_documents() {
    let store = Store::concat(&shards_of(&vec![vec![3; 20]; 6], 1)).unwrap();
    for side in [Split::Train, Split::Validation] {
        let (side, builder) = (store.split(side, 0.1).unwrap(), Loader::builder(Layout::padded(3)));
        let [chunked, plain] = [Order::Chunked, Order::Torch]
            .map(|order| builder.clone().order(order).build(side.clone()).unwrap());
        assert_eq!(trained_pairs(&all(chunked.epoch(0))), trained_pairs(&all(plain.epoch(0))));
    }
}

#[test]
fn ranks_share_few_shards_alone_or_in_a_mixture() {
    let builder = |rank| single_tokens().batch_size(5).tail(Tail::Mask).rank(rank, 4);
    let shards = |ids: Vec<i64>| ids.into_iter().map(|id| id / 10).collect::<BTreeSet<_>>();
    let alone = (0..4).map(|rank| shards(inputs(builder(rank).build(tens(203, 10)).unwrap().epoch(0))));
    let counts: usize = alone.map(|own| own.range(1..).count()).sum();
    assert!((203..203 + 8).contains(&counts), "{counts}");

    // These weights would pin ranks to sources if all lanes followed one pattern.
    let mixture =
        |rank| builder(rank).build_mixture([(tens(300, 0), 0.75), (tens(100, 3000), 0.25)]).unwrap();
    let mixed: Vec<_> = (0..4).map(|rank| inputs(mixture(rank).epoch(0).take(175))).collect();
    assert!(mixed.iter().all(|ids| ids.iter().filter(|&&id| id >= 3000).count().abs_diff(219) <= 2));
    let counts: usize = mixed.into_iter().map(|ids| shards(ids).len()).sum();
    assert!((400..400 + 16).contains(&counts), "{counts}");
}

#[test]
fn any_number_of_ranks_resumes_and_no_change_repeats_or_skips_a_row() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..100 {
        let (lanes, stores) = (rng.u64(1..7), [tens(rng.usize(1..9), 0), tens(rng.usize(1..9), 1000)]);
        let builder = single_tokens().lanes(lanes).shuffle_window(rng.u64(1..4)).allow_change(true);
        let mix = |builder: LoaderBuilder, weights: [f64; 2]| {
            builder.build_mixture(stores.iter().cloned().zip(weights))
        };
        let (mut state, mut served) = (None::<State>, Vec::new());
        for _ in 0..4 {
            let (world_size, batch_size, steps) = (rng.u64(1..5), rng.u64(1..4), rng.usize(1..20));
            let weights = [rng.f64() + 0.01, rng.u8(..3).into()];
            let phase = Phase::from_tokens(rng.u64(1..200)).weights([1.0, rng.f64() + 0.01]);
            let rank = |rank| {
                let own =
                    builder.clone().rank(rank, world_size).batch_size(batch_size).phases([phase.clone()]);
                let loader = mix(own, weights).unwrap();
                all(loader.resume(state.as_ref().unwrap_or(&loader.initial_state())).unwrap().take(steps))
            };
            let ranks: Vec<_> = (0..world_size).map(rank).collect();
            served.extend(merged(&ranks, false).into_iter().map(|(inputs, _)| inputs[0]));
            state = Some(State::from_json(&ranks[0][steps - 1].info.state.to_json()).unwrap());
        }
        // Each lane takes that lane's rows of each source in turn, as it would if that source had all the weight.
        for (source, weights) in [[1.0, 0.0], [0.0, 1.0]].into_iter().enumerate() {
            let whole =
                inputs(mix(builder.clone().batch_size(1), weights).unwrap().epoch(0).take(served.len()));
            for lane in 0..lanes as usize {
                let of_lane =
                    |ids: &[i64]| ids.iter().copied().skip(lane).step_by(lanes as usize).collect::<Vec<_>>();
                let own: Vec<_> =
                    of_lane(&served).into_iter().filter(|id| id / 1000 == source as i64).collect();
                assert_eq!(own, of_lane(&whole)[..own.len()]);
            }
        }
    }
}

#[test]
fn a_state_knows_the_lanes_the_window_and_where_shards_end() {
    let store =
        |ends: [u32; 2]| Store::concat(&shards_of(&ends.map(|count| vec![5; count as usize]), 0)).unwrap();
    let state = all(single_tokens().build(store([3, 5])).unwrap().epoch(0))[1].info.state.clone();
    for (builder, ends, key) in [
        (single_tokens(), [4, 4], "`shards`"),
        (single_tokens().lanes(2), [3, 5], "`lanes` was 8"),
        (single_tokens().shuffle_window(2), [3, 5], "`shuffle_window` was 4"),
    ] {
        refused(builder.build(store(ends)).unwrap().resume(&state), &[key]);
    }
    refused(single_tokens().lanes(0).check(), &["lanes is 0"]);
    refused(single_tokens().order(Order::Feistel).lanes(2).check(), &["--order chunked"]);
    refused(Loader::builder(Layout::blocks(12)).order(Order::Chunked).build(tens(5, 0)), &["--shard-size"]);
}
