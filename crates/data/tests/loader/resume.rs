use tokenloom_data::{Batch, Corpus, Import, ReadOptions, Split, State, TokenizeOptions};

use super::*;

fn through_json(state: &State) -> State {
    State::from_json(&state.to_json()).unwrap()
}

/// One store, or a mixture of two.
fn any_build(rng: &mut Rng) -> impl Fn(LoaderBuilder) -> Loader + use<> {
    let (first, second) =
        (store_of(&any_lengths(rng)), Store::from_documents(numbered(&any_lengths(rng), 70_000)));
    let weight = (rng.u8(..3) == 0).then(|| rng.f64() + 0.1);
    move |builder| match weight {
        Some(weight) => builder.build_mixture([(first.clone(), weight), (second.clone(), 0.5)]).unwrap(),
        None => builder.build(first.clone()).unwrap(),
    }
}

#[test]
fn a_state_from_any_step_continues_as_the_unbroken_run() {
    const STEPS: usize = 40;
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let (build, layout) = (any_build(&mut rng), any_layout(&mut rng));
        let builder = sized(&any_builder(layout, &mut rng), rng.u64(3..12)).rank(1, 2);
        let unbroken = all(build(builder.clone().workers(2)).epochs(0..u64::MAX).take(STEPS));
        let resumed = build(builder.workers(rng.usize(..2)));
        let states = [resumed.initial_state()]
            .into_iter()
            .chain(unbroken.iter().map(|batch| through_json(&batch.info.state)));
        for (step, state) in states.enumerate() {
            let rest = all(resumed.resume_until(&state, u64::MAX).unwrap().take(STEPS - step));
            assert_eq!(rest, unbroken[step..], "{layout:?} at step {step}");
        }
    }
}

#[test]
fn other_ranks_and_batch_sizes_go_on_with_the_same_rows() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let (build, layout) = (any_build(&mut rng), any_layout(&mut rng));
        let builder = any_builder(layout, &mut rng);
        let by_batch = builder.clone().batch_size(1).check().is_err();
        let before = build(sized(&builder, rng.u64(1..4)).rank(0, rng.u64(1..4)));
        let state =
            through_json(&before.epochs(0..u64::MAX).nth(rng.usize(..30)).unwrap().unwrap().info.state);

        let (world_size, batch_size) = (rng.u64(1..5), rng.u64(1..5));
        let after = |rank| {
            all(build(sized(&builder, batch_size).rank(rank, world_size)).resume(&state).unwrap().take(20))
        };
        let (ranks, single): (Vec<_>, _) = ((0..world_size).map(after).collect(), build(sized(&builder, 1)));
        let expected = all(single.epoch(state.epoch()).skip(state.position() as usize).take(20));
        if single.is_mixture() {
            // Its ranks take turns, so it is each step's rows over all ranks that are the same.
            let sorted = |batches: Vec<&Batch>| {
                let mut rows: Vec<_> = batches.into_iter().flat_map(rows).collect();
                rows.sort();
                rows
            };
            let stride = world_size * if by_batch { 1 } else { batch_size };
            for (step, expected) in expected.chunks_exact(stride as usize).enumerate() {
                assert_eq!(
                    sorted(ranks.iter().map(|own| &own[step]).collect()),
                    sorted(expected.iter().collect())
                );
            }
            continue;
        }
        let (found, expected): (_, Vec<Row>) =
            (merged(&ranks, by_batch), expected.iter().flat_map(rows).collect());
        assert!(!expected.is_empty() && found.starts_with(&expected), "{layout:?}");
    }
}

#[test]
fn resuming_reads_none_of_the_skipped_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let (out, builder) = (folder.path().join("store"), Loader::builder(Layout::blocks(5)).shuffle(false));
    let unbroken = all(builder.build(store_of(&[50; 4])).unwrap().epoch(0));
    let store = Import::new(&out).shard_bytes(1).run(&store_of(&[50; 4])).unwrap();
    for passed in ["00000.bin", "00001.bin"] {
        std::fs::remove_file(out.join(passed)).unwrap();
    }
    let loader = builder.build(store).unwrap();
    assert_eq!(all(loader.resume(&unbroken[4].info.state).unwrap()), unbroken[5..]);
    refused(loader.epoch(0).next().unwrap(), &["00000.bin"]);
}

#[test]
fn a_state_from_another_job_is_refused_by_the_field_that_differs() {
    let store = store_of(&[9; 40]);
    let builder = || Loader::builder(Layout::packed(8));
    let state = builder().build(store.clone()).unwrap().epoch(0).next().unwrap().unwrap().info.state;
    for (field, other) in [
        ("layout", Loader::builder(Layout::padded(8))),
        ("max_length", Loader::builder(Layout::packed(9))),
        ("packing", Loader::builder(Layout::packed(8).packing(Packing::BestFit))),
        ("overlong", Loader::builder(Layout::packed(8).overlong(Overlong::Truncate))),
        ("special_loss", Loader::builder(Layout::packed(8).special_loss(false))),
        ("seed", builder().seed(1)),
        ("order", builder().order(Order::Feistel)),
        ("shuffle", builder().shuffle(false)),
        ("repack", builder().repack(true)),
    ] {
        refused(other.build(store.clone()).unwrap().resume(&state), &[&format!("`{field}`")]);
    }
    let mut edited = numbered(&[9; 40], 1);
    edited[20][3] += 1;
    refused(builder().build(Store::from_documents(edited)).unwrap().resume(&state), &["`data`"]);
    refused(builder().build(store.split(Split::Train, 0.3).unwrap()).unwrap().resume(&state), &["`split`"]);
    refused(builder().build_mixture([(store, 1.0)]).unwrap().resume(&state), &["`weights`"]);
}

#[test]
fn a_damaged_or_later_state_is_a_clear_error() {
    let loader = Loader::builder(Layout::blocks(2)).build(store_of(&[20])).unwrap();
    let text = loader.initial_state().to_json();
    (0..text.len()).for_each(|cut| refused(State::from_json(&text[..cut]), &["damaged"]));
    refused(State::from_json(&text.replace("\"version\":1", "\"version\":3")), &["version 3", "upgrade"]);
    let edited = |from: &str, to: &str| State::from_json(&text.replace(from, to)).unwrap();
    refused(loader.resume(&edited("\"position\":0", "\"position\":9")), &["`position` is 9"]);
    refused(
        loader.resume(&edited("\"epoch\":0", "\"epoch\":999999999999")).unwrap().next().unwrap(),
        &["feistel"],
    );
}

#[test]
fn saving_replaces_the_file_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (path, loader) = (
        folder.path().join("state.json"),
        Loader::builder(Layout::blocks(1)).build(store_of(&[200])).unwrap(),
    );
    loader.initial_state().save(&path).unwrap();
    std::thread::scope(|scope| {
        let saver =
            scope.spawn(|| loader.epoch(0).for_each(|batch| batch.unwrap().info.state.save(&path).unwrap()));
        while !saver.is_finished() {
            State::load(&path).unwrap();
        }
    });
    assert_eq!(State::load(&path).unwrap().epoch(), 1);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

/// Every later release has to resume these files to these very ids.
#[test]
fn version_1_states_resume() {
    let store = |first| Store::from_documents(numbered(&[5, 2, 9, 3, 3, 7, 1, 4, 6, 2], first));
    let fitted =
        Loader::builder(Layout::packed(6).packing(Packing::BestFit)).order(Order::Feistel).repack(true);
    let windows = Loader::builder(Layout::windows(3, 2));
    let text =
        "The Ferry Ledger\n\nFor thirty-one years Oda Marrin kept the ledger at the Sallow Point ferry";
    let text = Corpus::from_text(text, &ReadOptions::default()).unwrap();
    let jobs: [(&str, Result<Loader>, &[i64]); 4] = [
        (
            "windows",
            windows
                .clone()
                .batch_size(2)
                .build(Store::from_corpus(&text, &TokenizeOptions::default()).unwrap()),
            &[812, 440, 6814, 262, 37208, 379],
        ),
        ("repacked", fitted.batch_size(2).build(store(1)), &[17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28]),
        (
            "random",
            Loader::builder(Layout::random(2)).build(store(1).split(Split::Train, 0.3).unwrap()),
            &[14, 15, 14, 15, 27, 28, 10, 11],
        ),
        (
            "mixture",
            windows.shuffle_documents(true).build_mixture([(store(1), 0.7), (store(101), 0.3)]),
            &[14, 15, 16, 116, 123, 124, 12, 13, 14, 24, 25, 26],
        ),
    ];
    for (name, loader, expected) in jobs {
        let path = format!("{}/tests/fixtures/state-v1/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let batch = loader.unwrap().resume(&State::load(path).unwrap()).unwrap().next().unwrap().unwrap();
        assert_eq!(batch.inputs, expected, "{name}");
    }
}
