//! Batches that are no wider than they have to be, and batches of one shape.

use fastrand::Rng;
use tokenloom_data::{Layout, Loader, Packing, PadTo};

use super::{all, any_builder, any_lengths, refused, rows, store_of, trained_pairs};

#[test]
fn trimming_takes_only_padding_and_keeps_the_state() {
    let mut rng = Rng::with_seed(9);
    for _ in 0..100 {
        let (store, multiple) = (store_of(&any_lengths(&mut rng)), [1, 4, 8][rng.usize(..3)]);
        let trimmed = if multiple == 1 {
            Layout::padded(48).pad_to(PadTo::Longest)
        } else {
            Layout::padded(48).pad_multiple(multiple)
        };
        let [full, trimmed] = [Layout::padded(48), trimmed]
            .map(|layout| all(Loader::builder(layout).build(store.clone()).unwrap().epoch(0)));
        for (full, trimmed) in full.iter().zip(&trimmed) {
            let longest =
                full.input_rows().map(|row| row.iter().filter(|&&id| id > 0).count()).max().unwrap();
            let width = longest.next_multiple_of(multiple as usize);
            let cut: Vec<_> = rows(full)
                .into_iter()
                .map(|(inputs, targets)| (inputs[..width].to_vec(), targets[..width].to_vec()))
                .collect();
            assert_eq!((rows(trimmed), &trimmed.info.state), (cut, &full.info.state));
        }
        let budgeted =
            Loader::builder(Layout::padded(48).max_tokens(100).pad_multiple(multiple)).build(store).unwrap();
        let budgeted = all(budgeted.epoch(0));
        assert!(
            budgeted
                .iter()
                .all(|batch| batch.inputs.len() <= 100 && batch.info.width.is_multiple_of(multiple as usize))
        );
        assert_eq!(trained_pairs(&budgeted), trained_pairs(&full));
    }
    refused(Loader::builder(Layout::padded(10).pad_multiple(4)).check(), &["divide max_length"]);
    refused(
        Loader::builder(Layout::blocks(8).pad_to(PadTo::Longest)).check(),
        &["pad_to", "padded and packed"],
    );
}

#[test]
fn max_segments_bounds_a_row_and_fixes_the_shape_and_loses_nothing() {
    let mut rng = Rng::with_seed(10);
    for _ in 0..300 {
        let (store, length) = (store_of(&any_lengths(&mut rng)), rng.u64(6..30));
        let (most, packing) = (rng.u64(1..6), if rng.bool() { Packing::Cut } else { Packing::BestFit });
        let free = Layout::packed(length).packing(packing);
        let builder = any_builder(free.max_segments(most), &mut rng).batch_size(3);
        let builder =
            if packing == Packing::Cut { builder.repack(false).shuffle_documents(false) } else { builder };
        let loader = builder.build(store.clone()).unwrap();
        let batches = all(loader.epoch(0));
        for batch in &batches {
            let (bounds, positions) =
                (batch.info.cu_seqlens.as_ref().unwrap(), batch.position_ids.as_ref().unwrap());
            let starts = (0..).zip(positions).filter(|&(_, &position)| position == 0).map(|(slot, _)| slot);
            let size = batch.info.rows * (most as usize + 1) + 1;
            assert_eq!(
                *bounds,
                starts.chain(std::iter::repeat(positions.len() as i32)).take(size).collect::<Vec<_>>()
            );
            assert!(
                batch.segment_ids.iter().flatten().all(|&segment| segment <= most as i64)
                    && batch.info.max_seqlen == length
            );
        }
        assert_eq!(
            batches.iter().map(|batch| batch.info.padding).sum::<u64>(),
            loader.coverage().unwrap().padding
        );
        assert_eq!(
            trained_pairs(&batches),
            trained_pairs(&all(Loader::builder(free).build(store).unwrap().epoch(0)))
        );
    }
    let loader = Loader::builder(Layout::packed(8).max_segments(2))
        .shuffle(false)
        .build(store_of(&[1, 2, 3, 9, 1]))
        .unwrap();
    let segments = [[1, 2, 2, 0, 0, 0, 0, 0], [1, 1, 1, 2, 2, 2, 2, 2], [1, 1, 1, 1, 2, 0, 0, 0]];
    assert_eq!(all(loader.epoch(0))[0].segment_ids, Some(segments.concat()));
    refused(
        Loader::builder(Layout::packed(8).max_segments(2)).repack(true).build(store_of(&[9])),
        &["best-fit"],
    );
    refused(Loader::builder(Layout::packed(8).max_segments(2).pad_multiple(2)).check(), &["one shape"]);
}
