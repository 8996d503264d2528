use tokenloom_data::{Corpus, Dataset, PositionIds, ReadOptions, Special, TokenizeOptions};

use super::*;

fn in_order(layout: Layout, store: Store) -> Batch {
    let builder = Loader::builder(layout).shuffle(false);
    all(sized(&builder, 100).build(store).unwrap().epoch(0)).remove(0)
}

#[test]
fn windows_are_the_slices_that_range_gives() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let (lengths, length, stride) = (any_lengths(&mut rng), rng.usize(1..=12), rng.usize(1..=15));
        let ids: Vec<i64> = numbered(&lengths, 1).concat().into_iter().map(i64::from).collect();
        let window = |start: usize| (ids[start..][..length].to_vec(), ids[start + 1..][..length].to_vec());
        let expected: Vec<Row> = (0..ids.len() - length).step_by(stride).map(window).collect();

        let dataset =
            Dataset::new(store_of(&lengths), Layout::windows(length as u64, stride as u64)).unwrap();
        let batches = all((0..dataset.len()).map(|index| dataset.get(index)));
        assert_eq!(batches.iter().flat_map(rows).collect::<Vec<_>>(), expected);
        refused(dataset.get(dataset.len()), &["no row"]);

        let (coverage, mut pairs) = (dataset.coverage(), trained_pairs(&batches));
        pairs.dedup();
        let seen: std::collections::BTreeSet<_> =
            pairs.iter().flat_map(|&(input, target)| [input, target]).collect();
        assert_eq!(coverage.pairs - coverage.untrained_pairs, pairs.len() as u64);
        assert_eq!(coverage.slots - coverage.repeated, pairs.len() as u64);
        assert_eq!(coverage.tokens - coverage.lost_tokens, seen.len() as u64);
    }
}

#[test]
fn too_few_tokens_for_a_window_is_an_error_with_both_numbers() {
    refused(Dataset::new(store_of(&[]), Layout::blocks(4)), &["has 0 tokens", "max_length 4"]);
    refused(Dataset::new(store_of(&[4]), Layout::blocks(4)), &["has 4 tokens", "needs 5"]);
    assert_eq!(Dataset::new(store_of(&[5]), Layout::blocks(4)).unwrap().len(), 1);
}

#[test]
fn each_pair_is_trained_exactly_once_or_counted() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1500 {
        let (lengths, layout) = (any_lengths(&mut rng), any_document_layout(&mut rng));
        let (documents, length) = (numbered(&lengths, 1), layout.max_length() as usize);
        let policy = |policy| layout == layout.overlong(policy);
        let kept = |document: &Vec<u32>| match document.len() > length {
            true if policy(Overlong::Truncate) => length,
            true if policy(Overlong::Drop) => 0,
            _ => document.len(),
        };
        let placed: Vec<i64> =
            documents.iter().flat_map(|ids| ids[..kept(ids)].iter().map(|&id| id.into())).collect();
        let pairs = documents.iter().flat_map(|ids| ids.windows(2).take(kept(ids)));
        let pairs: Vec<(i64, i64)> = pairs.map(|pair| (pair[0].into(), pair[1].into())).collect();

        let loader = sized(&any_builder(layout, &mut rng), rng.u64(1..6)).build(store_of(&lengths)).unwrap();
        let (batches, coverage) = (all(loader.epoch(rng.u64(..3))), loader.coverage().unwrap());
        let mut inputs: Vec<i64> =
            batches.iter().flat_map(|batch| batch.inputs.clone()).filter(|&id| id != 0).collect();
        inputs.sort_unstable();
        assert_eq!((inputs, trained_pairs(&batches)), (placed.clone(), pairs.clone()), "{layout:?}");

        let total = |count: fn(&Batch) -> u64| batches.iter().map(count).sum::<u64>();
        assert_eq!(coverage.tokens - coverage.lost_tokens, placed.len() as u64);
        assert_eq!(coverage.pairs - coverage.untrained_pairs, pairs.len() as u64);
        assert_eq!(coverage.pairs, lengths.iter().map(|&length| u64::from(length) - 1).sum::<u64>());
        assert_eq!(total(|batch| batch.info.loss_tokens), pairs.len() as u64);
        assert_eq!(total(|batch| batch.info.rows as u64), coverage.rows);
        assert_eq!(total(|batch| batch.info.padding), coverage.padding);
        assert_eq!(loader.batches_per_epoch(), Some(batches.len() as u64));
        batches.iter().for_each(|batch| check_segments(batch, &documents));
    }
}

/// A segment is consecutive tokens of one document with positions from 0, or the padding at a row's end.
fn check_segments(batch: &Batch, documents: &[Vec<u32>]) {
    let (segments, positions) = (batch.segment_ids.as_ref().unwrap(), batch.position_ids.as_ref().unwrap());
    let (bounds, width) = (batch.info.cu_seqlens.as_ref().unwrap(), batch.info.width);
    assert_eq!((bounds[0], bounds[bounds.len() - 1] as usize), (0, batch.inputs.len()));
    assert_eq!(bounds.windows(2).map(|pair| (pair[1] - pair[0]) as u64).max(), Some(batch.info.max_seqlen));
    for slots in bounds.windows(2).map(|pair| pair[0] as usize..pair[1] as usize) {
        assert_eq!(slots.start / width, (slots.end - 1) / width);
        assert!(positions[slots.clone()].iter().copied().eq(0..slots.len() as i64));
        let (segment, ids) = (segments[slots.start], &batch.inputs[slots.clone()]);
        assert!(segments[slots.clone()].iter().all(|&other| other == segment));
        if segment == 0 {
            assert!(
                slots.end % width == 0 && batch.targets[slots].iter().all(|&target| target == IGNORE_INDEX)
            );
        } else {
            assert_eq!(segment, if slots.start % width == 0 { 1 } else { segments[slots.start - 1] + 1 });
            let ids: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
            assert!(documents.iter().any(|document| document.windows(ids.len()).any(|part| part == ids)));
        }
    }
}

#[test]
fn documents_of_4_2_3_and_1_in_rows_of_3() {
    let cut = in_order(Layout::packed(3), store_of(&[4, 2, 3, 1]));
    assert_eq!(cut.inputs, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 0]);
    assert_eq!(cut.targets, [2, 3, 4, -100, 6, -100, 8, 9, -100, -100, -100, -100]);
    assert_eq!(cut.info.cu_seqlens.unwrap(), [0, 3, 4, 6, 9, 10, 12]);
    let fitted = in_order(Layout::packed(3).packing(Packing::BestFit), store_of(&[4, 2, 3, 1]));
    assert_eq!(fitted.inputs, [1, 2, 3, 7, 8, 9, 5, 6, 4, 10, 0, 0]);
}

#[test]
fn attention_and_positions_can_run_across_documents() {
    let across = in_order(Layout::packed(6).attend_across(true), store_of(&[2, 3]));
    assert_eq!(across.segment_ids.unwrap(), [1, 1, 1, 1, 1, 0]);
    assert_eq!(across.position_ids.unwrap(), [0, 1, 0, 1, 2, 0]);
    assert_eq!((across.info.cu_seqlens.unwrap(), across.info.max_seqlen), (vec![0, 5, 6], 5));
    let running =
        in_order(Layout::packed(6).position_ids(PositionIds::Continue).pad_id(77), store_of(&[2, 3]));
    assert_eq!((running.segment_ids.unwrap(), running.inputs[5]), (vec![1, 1, 2, 2, 2, 0], 77));
    assert_eq!(running.position_ids.unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn eos_inside_a_document_is_no_boundary_and_padding_takes_no_loss_from_the_real_one() {
    const EOS: i64 = 50256;
    let corpus = Corpus::from_text("a<|endoftext|>b", &ReadOptions::default()).unwrap();
    let store =
        Store::from_corpus(&corpus, &TokenizeOptions::default().special(Special::Parse).eos(true)).unwrap();
    let batch = in_order(Layout::packed(6), store.clone());
    assert_eq!(batch.inputs, [64, EOS, 65, EOS, EOS, EOS]);
    assert_eq!(batch.targets, [EOS, 65, EOS, -100, -100, -100]);
    assert_eq!(batch.segment_ids.unwrap(), [1, 1, 1, 1, 0, 0]);
    for length in [1, 2, 3, 6] {
        let layout = Layout::packed(length).special_loss(false);
        assert_eq!(trained_pairs(&[in_order(layout, store.clone())]), [(64, EOS), (EOS, 65)]);
        assert_eq!(Dataset::new(store.clone(), layout).unwrap().coverage().untrained_pairs, 1);
    }
}

#[test]
fn a_run_of_overlong_documents_makes_progress_and_an_empty_loss_is_flagged() {
    let lengths = [[9; 200].as_slice(), &[2], &[9; 200], &[1]].concat();
    let loader = Loader::builder(Layout::padded(3).overlong(Overlong::Drop)).batch_size(1).shuffle(false);
    let batches = all(loader.build(store_of(&lengths)).unwrap().epoch(0));
    assert_eq!(batches.iter().map(|batch| batch.info.is_filler()).collect::<Vec<_>>(), [false, true]);
    refused(loader.build(store_of(&[9, 9])), &["every document", "max_length 3"]);
    refused(
        Dataset::new(store_of(&lengths), Layout::packed(3).overlong(Overlong::Error)),
        &["400 documents", "9 tokens"],
    );
}

#[test]
fn a_token_budget_puts_like_lengths_together() {
    let mut rng = Rng::with_seed(3);
    let lengths: Vec<u32> = (0..3000).map(|_| rng.u32(1..=128)).collect();
    let loader = Loader::builder(Layout::padded(128).max_tokens(1024)).build(store_of(&lengths)).unwrap();
    let batches = all(loader.epoch(0));
    assert!(batches.iter().all(|batch| batch.inputs.len() <= 1024));
    assert!(batches.iter().filter(|batch| batch.inputs.len() + batch.info.width <= 1024).count() <= 1);
    assert!(loader.coverage().unwrap().padding_share() < 0.02);
    assert!(
        !batches.is_sorted_by_key(|batch| std::cmp::Reverse(batch.info.width)),
        "the batches are shuffled"
    );
}

#[test]
fn random_windows_start_anywhere_and_follow_the_seed() {
    let starts = |seed, epoch| -> Vec<i64> {
        let loader = Loader::builder(Layout::random(4)).seed(seed).build(store_of(&[41])).unwrap();
        let rows: Vec<Row> = all(loader.epochs(epoch..epoch + 100)).iter().flat_map(rows).collect();
        assert!(rows.iter().all(|(inputs, targets)| inputs.iter().copied().eq(inputs[0]..inputs[0] + 4)
            && targets[3] == inputs[0] + 4));
        rows.iter().map(|(inputs, _)| inputs[0]).collect()
    };
    assert_eq!(starts(1, 0).len(), 100 * 10);
    assert!(starts(1, 0).into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().eq(1..=37));
    assert!(starts(1, 0) == starts(1, 0) && starts(1, 0) != starts(2, 0) && starts(1, 0) != starts(1, 1));
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let build = |builder: LoaderBuilder| builder.build(store_of(&[50, 50]));
    refused(build(Loader::builder(Layout::windows(4, 0))), &["stride is 0"]);
    refused(build(Loader::builder(Layout::blocks(0))), &["max_length is 0"]);
    refused(build(Loader::builder(Layout::blocks(4)).batch_size(0)), &["batch_size is 0"]);
    refused(build(Loader::builder(Layout::blocks(4)).rank(2, 2)), &["no rank 2"]);
    refused(
        build(Loader::builder(Layout::blocks(4).packing(Packing::BestFit))),
        &["packing", "blocks", "packed"],
    );
    refused(build(Loader::builder(Layout::padded(8).max_tokens(4))), &["max_tokens is 4"]);
    refused(build(Loader::builder(Layout::padded(8).max_tokens(16)).batch_size(2)), &["only one"]);
    refused(build(Loader::builder(Layout::blocks(4)).batch_size(99).drop_last(true)), &["24 rows", "99"]);
    let huge = Loader::builder(Layout::padded(1 << 24)).batch_size(1 << 20);
    refused(huge.build(store_of(&[2; 200])), &["too much", "--batch-size"]);
}
