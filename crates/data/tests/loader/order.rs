use std::collections::BTreeSet;

use tokenloom_data::{Dtype, ErrorKind, Tail};

use super::*;

/// The numbers of the rows that a loader of `count` one-token windows gives in an epoch.
fn row_numbers(builder: LoaderBuilder, count: u32, epoch: u64) -> Vec<i64> {
    let loader = builder.build(Store::from_documents(numbered(&[count + 1], 0))).unwrap();
    all(loader.epoch(epoch)).into_iter().flat_map(|batch| batch.inputs).collect()
}

fn single_tokens() -> LoaderBuilder {
    Loader::builder(Layout::blocks(1))
}

#[test]
fn the_torch_orders_are_pytorchs() {
    assert_eq!(row_numbers(single_tokens(), 10, 0), [8, 2, 6, 7, 0, 3, 9, 1, 5, 4]);
    assert_eq!(row_numbers(single_tokens(), 10, 1), [5, 9, 2, 7, 8, 6, 4, 0, 1, 3]);
    let rank =
        |rank| row_numbers(single_tokens().order(Order::TorchDistributed).seed(5).rank(rank, 3), 10, 2);
    assert_eq!([0, 1, 2].map(rank), [[5, 4, 9, 2], [0, 1, 6, 5], [3, 7, 8, 0]]);
}

#[test]
fn nothing_depends_on_workers_or_prefetch() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..150 {
        let (store, layout) = (store_of(&any_lengths(&mut rng)), any_layout(&mut rng));
        let builder = sized(&any_builder(layout, &mut rng), rng.u64(1..4));
        let alone = builder.build(store.clone()).unwrap();
        let expected = [all(alone.epoch(0)), all(alone.epoch(1))].concat();
        for workers in [1, 2, 8] {
            let loader =
                builder.clone().workers(workers).prefetch(rng.usize(1..4)).build(store.clone()).unwrap();
            assert_eq!(all(loader.epochs(0..2)), expected);
        }
    }
}

#[test]
fn each_order_gives_each_epoch_another_permutation() {
    for order in [Order::Torch, Order::TorchDistributed, Order::Feistel] {
        let epochs: BTreeSet<_> =
            (0..5).map(|epoch| row_numbers(single_tokens().order(order), 100, epoch)).collect();
        assert_eq!(epochs.len(), 5);
        assert!(epochs.into_iter().all(
            |rows| rows.len() == 100 && rows.into_iter().collect::<BTreeSet<_>>().into_iter().eq(0..100)
        ));
    }
}

#[test]
fn the_ranks_together_equal_the_single_run() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..600 {
        let (store, layout) = (store_of(&any_lengths(&mut rng)), any_layout(&mut rng));
        let (builder, world_size, batch_size) = (any_builder(layout, &mut rng), rng.u64(1..6), rng.u64(1..4));
        let single = all(sized(&builder, 1).build(store.clone()).unwrap().epoch(1));
        let (tail, drop_last) =
            (*rng.choice(&[Tail::Repeat, Tail::Mask, Tail::Drop]).unwrap(), rng.u8(..4) == 0);
        let by_batch = builder.clone().batch_size(1).check().is_err();
        let (units, step) = (single.len(), (world_size * if by_batch { 1 } else { batch_size }) as usize);
        let dealt = match (drop_last, tail) {
            (true, _) => units - units % step,
            (false, Tail::Drop) => units - units % world_size as usize,
            (false, _) => units.next_multiple_of(world_size as usize),
        };
        let build = |rank| {
            sized(&builder, batch_size)
                .tail(tail)
                .drop_last(drop_last)
                .rank(rank, world_size)
                .build(store.clone())
        };
        if dealt == 0 {
            refused(build(0), &["no batch"]);
            continue;
        }

        let ranks: Vec<_> = (0..world_size).map(|rank| all(build(rank).unwrap().epoch(1))).collect();
        let states =
            |batches: &[Batch]| batches.iter().map(|batch| batch.info.state.clone()).collect::<Vec<_>>();
        assert!(ranks.iter().all(|batches| states(batches) == states(&ranks[0])));
        let width = if by_batch { 1 } else { layout.max_length() as usize };
        let unit = |position: usize| match (position < units, tail) {
            (false, Tail::Mask) => vec![(vec![0; width], vec![IGNORE_INDEX; width])],
            _ => rows(&single[position % units]),
        };
        assert_eq!(merged(&ranks, by_batch), (0..dealt).flat_map(unit).collect::<Vec<_>>(), "{layout:?}");
        let report = build(0).unwrap().tail_report();
        assert_eq!(
            units as u64 + report.repeated_rows + report.filler_rows - report.dropped_rows,
            dealt as u64
        );
    }
}

#[test]
fn nine_rows_on_four_ranks_and_five_scored_on_two() {
    let rank = |rank| row_numbers(single_tokens().shuffle(false).batch_size(2).rank(rank, 4), 9, 0);
    assert_eq!([0, 1, 2, 3].map(rank), [[0, 4, 8], [1, 5, 0], [2, 6, 1], [3, 7, 2]]);
    let scoring = |rank| {
        all(single_tokens()
            .batch_size(1)
            .tail(Tail::Mask)
            .rank(rank, 2)
            .build(store_of(&[6]))
            .unwrap()
            .epoch(0))
    };
    let [first, second] = [0, 1].map(scoring);
    assert!(first.len() == 3 && second.len() == 3 && second[2].info.is_filler());
    assert_eq!(trained_pairs(&[first, second].concat()), [(1, 2), (2, 3), (3, 4), (4, 5), (5, 6)]);
}

/// The pairs of tokens from two documents that stand side by side in a row.
fn neighbours(loader: &Loader, epoch: u64) -> BTreeSet<(i64, i64)> {
    let rows: Vec<Row> = all(loader.epoch(epoch)).iter().flat_map(rows).collect();
    let pairs = rows.iter().flat_map(|(inputs, _)| inputs.windows(2).map(|pair| (pair[0], pair[1])));
    pairs.filter(|&(before, after)| after != before + 1 && after != 0).collect()
}

#[test]
fn repacking_gives_new_neighbours_each_epoch_and_shuffling_once_does_not() {
    let mut rng = Rng::with_seed(3);
    let store = store_of(&(0..600).map(|_| rng.u32(2..400)).collect::<Vec<_>>());
    for layout in [Layout::blocks(512), Layout::packed(512), Layout::packed(512).packing(Packing::BestFit)] {
        let repacked = Loader::builder(layout).repack(true).build(store.clone()).unwrap();
        let (first, second) = (neighbours(&repacked, 0), neighbours(&repacked, 1));
        assert!(first.len() > 300 && first.intersection(&second).count() * 2 < first.len(), "{layout:?}");
        let once = Loader::builder(layout).shuffle_documents(true).build(store.clone()).unwrap();
        assert_eq!(neighbours(&once, 0), neighbours(&once, 1));
        assert_ne!(
            neighbours(&once, 0),
            neighbours(&Loader::builder(layout).build(store.clone()).unwrap(), 0)
        );
    }
}

#[test]
fn blocks_over_shuffled_documents_are_one_unbroken_stream() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..200 {
        let (lengths, layout) = (any_lengths(&mut rng), Layout::blocks(rng.u64(1..=12)));
        let loader =
            Loader::builder(layout).shuffle(false).repack(true).workers(0).build(store_of(&lengths)).unwrap();
        let (inputs, targets): (Vec<_>, Vec<_>) =
            all(loader.epoch(1)).into_iter().map(|batch| (batch.inputs, batch.targets)).unzip();
        let (inputs, targets, documents) = (inputs.concat(), targets.concat(), numbered(&lengths, 1));
        assert_eq!(inputs[1..], targets[..targets.len() - 1]);
        assert_eq!(inputs.iter().collect::<BTreeSet<_>>().len(), inputs.len());
        for (&input, &target) in inputs.iter().zip(&targets) {
            let ends_document = documents.iter().any(|ids| ids.last() == Some(&(input as u32)));
            assert!(if ends_document {
                documents.iter().any(|ids| i64::from(ids[0]) == target)
            } else {
                target == input + 1
            });
        }
    }
}

#[test]
fn several_groups_cover_every_document_and_resume_inside_any() {
    let lengths: Vec<u32> = (0..600_000).map(|index| 1 + index % 3).collect();
    let (store, tokens) = (store_of(&lengths), 1_200_000);
    for packing in [Packing::Cut, Packing::BestFit] {
        let loader = Loader::builder(Layout::packed(64).packing(packing))
            .repack(true)
            .batch_size(500)
            .build(store.clone())
            .unwrap();
        let batches = all(loader.epoch(1));
        let mut inputs: Vec<i64> =
            batches.iter().flat_map(|batch| batch.inputs.clone()).filter(|&id| id != 0).collect();
        assert!(
            inputs[..64].iter().any(|&id| id < tokens / 3)
                && inputs[..64].iter().any(|&id| id > tokens * 2 / 3)
        );
        inputs.sort_unstable();
        assert!(inputs.into_iter().eq(1..=tokens));
        assert!(all(loader.resume(&batches[20].info.state).unwrap()) == batches[21..]);
    }
}

#[test]
fn a_billion_windows_need_feistel() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sparse.bin");
    std::fs::File::create(&path).unwrap().set_len(2 * 1_000_000_008).unwrap();
    let (store, builder) =
        (Store::open_foreign(&path, Some(Dtype::U16)).unwrap(), Loader::builder(Layout::windows(8, 1)));
    refused(builder.build(store.clone()), &["214748364", "1000000000", "feistel"]);
    let loader = builder.order(Order::Feistel).build(store).unwrap();
    assert_eq!(loader.batches_per_epoch(), Some(250_000_000));
    assert_eq!(loader.epoch(7).next().unwrap().unwrap().inputs, [0; 32]);
}

#[test]
fn an_error_or_a_panic_on_a_worker_arrives_in_its_batchs_place() {
    for (workers, panics) in [(0, false), (0, true), (3, false), (3, true)] {
        let loader =
            single_tokens().shuffle(false).batch_size(1).workers(workers).build(store_of(&[500])).unwrap();
        let failing = loader.map(move |batch| match batch.inputs[0] {
            100 if panics => panic!("a hundred"),
            100 => Err(tokenloom_data::Error::new(ErrorKind::Input, "a hundred")),
            id => Ok(id),
        });
        let mut results: Vec<_> = failing.epoch(0).collect();
        refused(results.pop().unwrap(), &["a hundred"]);
        assert!(results.into_iter().map(Result::unwrap).eq(1..100));
    }
}
