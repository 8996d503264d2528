//! Generators, samplers, subsets and splits, beside PyTorch's.

use fastrand::Rng;
use serde::Serialize;
use serde_json::json;
use tokenloom::{
    Batch, Batches, Layout, Loader, LoaderBuilder, Order, State, Store, Tail, create_dataloader,
    create_dataloader_v1, random_split, tch,
};

use super::global_generator;
use crate::support::{Finish, python};

const EPOCHS: u64 = 4;

/// The arguments of `epochs` in `orders.py`.
#[derive(Clone, Debug, Default, Serialize)]
struct Case {
    rows: u64,
    /// Shares, of which the last is served.
    split: Option<Vec<f64>>,
    subset: Option<Vec<u64>>,
    row_weights: Option<Vec<f64>>,
    replacement: Option<bool>,
    num_samples: Option<u64>,
    order: Order,
    seed: u64,
    shuffle: bool,
    batch_size: u64,
    drop_last: bool,
}

impl Case {
    fn any(rng: &mut Rng) -> Self {
        let order = [Order::Torch, Order::TorchGenerator, Order::TorchSampler][rng.usize(..3)];
        let (rows, seed, batch_size) = (rng.u64(1..40), rng.u64(..1 << 40), rng.u64(1..6));
        let mut case = Self { rows, order, seed, batch_size, shuffle: true, ..Self::default() };
        let shares = [&[0.2, 0.8][..], &[0.3, 0.3, 0.4], &[0.0, 0.125, 0.25, 0.625]][rng.usize(..3)];
        case.split = (rows > 3 && rng.u8(..3) == 0).then(|| shares.to_vec());
        let size = case.size();
        case.subset = (rng.u8(..3) == 0).then(|| (0..rng.u64(1..20)).map(|_| rng.u64(..size)).collect());
        let size = case.size();
        let counts = [None, Some(1), Some(size), Some(2 * size), Some(rng.u64(1..100))];
        match rng.u8(..8) {
            0 => case.shuffle = false,
            1 => {}
            2..5 => (case.replacement, case.num_samples) = (Some(rng.bool()), counts[rng.usize(..5)]),
            _ => {
                let weights: Vec<_> = (0..size)
                    .map(|row| if row > 0 && rng.u8(..4) == 0 { 0.0 } else { 9.0 * rng.f64() })
                    .collect();
                let drawable = weights.iter().filter(|&&weight| weight > 0.0).count() as u64;
                (case.replacement, case.num_samples) = match rng.bool() {
                    true => (None, counts[rng.usize(..5)]),
                    false => (Some(false), Some(rng.u64(1..=drawable))),
                };
                case.row_weights = Some(weights);
            }
        }
        case.drop_last = case.num_samples.unwrap_or(size) >= batch_size && rng.bool();
        case
    }

    fn chosen(&self) -> Option<Vec<u64>> {
        let part = |shares: Vec<f64>| random_split(self.rows, shares, self.seed + 1).unwrap().pop().unwrap();
        match (self.split.clone().map(part), self.subset.clone()) {
            (Some(part), Some(subset)) => Some(subset.iter().map(|&place| part[place as usize]).collect()),
            (part, subset) => part.or(subset),
        }
    }

    fn size(&self) -> u64 {
        self.chosen().map_or(self.rows, |rows| rows.len() as u64)
    }

    fn settings(&self) -> LoaderBuilder {
        let builder = Loader::builder(Layout::blocks(1)).order(self.order).seed(self.seed).workers(0);
        let builder = builder.shuffle(self.shuffle).batch_size(self.batch_size).drop_last(self.drop_last);
        let builder = self.chosen().into_iter().fold(builder, LoaderBuilder::subset);
        let builder = self.row_weights.clone().into_iter().fold(builder, LoaderBuilder::row_weights);
        let builder = self.replacement.into_iter().fold(builder, LoaderBuilder::replacement);
        self.num_samples.into_iter().fold(builder, LoaderBuilder::num_samples)
    }

    /// Row i holds the id i.
    fn store(&self) -> Store {
        Store::from_documents([Vec::from_iter(0..=self.rows as u32)])
    }
}

fn ids(batches: Batches<Batch>) -> Vec<Vec<i64>> {
    batches.map(|batch| batch.unwrap().inputs).collect()
}

/// Small ones of every kind, and then some whose epochs are drawn in several stretches.
fn cases() -> Vec<Case> {
    let mut rng = Rng::with_seed(19);
    let large =
        Case { rows: 1000, num_samples: Some(70_001), batch_size: 999, shuffle: true, ..Case::default() };
    let large = [
        Case { order: Order::TorchGenerator, ..large.clone() },
        Case { replacement: Some(true), ..large.clone() },
        Case { replacement: Some(true), order: Order::TorchSampler, ..large.clone() },
        Case { row_weights: Some((0..1000).map(f64::from).collect()), ..large },
    ];
    (0..400).map(|_| Case::any(&mut rng)).chain(large).collect()
}

#[test]
fn every_epoch_is_pytorchs_and_resumes() {
    let (cases, mut rng) = (cases(), Rng::with_seed(1));
    let lines: String = cases.iter().map(|case| format!("{}\n", json!(case))).collect();
    let theirs = python(include_str!("orders.py")).finish_with(lines.as_bytes()).json_lines();
    assert_eq!(theirs.len(), cases.len());
    for (case, theirs) in cases.iter().zip(theirs) {
        let theirs: Vec<Vec<Vec<i64>>> = serde_json::from_value(theirs).unwrap();
        let loader = case.settings().build(case.store()).unwrap();
        assert_eq!(loader.batches_per_epoch(), Some(theirs[0].len() as u64), "{case:?}");
        // Backwards, so that no epoch can rest on the one before.
        for epoch in (0..EPOCHS).rev() {
            assert!(ids(loader.epoch(epoch)) == theirs[epoch as usize], "epoch {epoch} of {case:?}");
        }

        let theirs = theirs.concat();
        let step = rng.usize(..theirs.len());
        let info = loader.epochs(0..EPOCHS).nth(step).unwrap().unwrap().info;
        assert_eq!(json!(info.indices().unwrap()), json!(theirs[step]), "{case:?}");
        let resumed = case.settings().workers(2).build(case.store()).unwrap();
        let state = State::from_json(&info.state.to_json()).unwrap();
        assert!(
            ids(resumed.resume_until(&state, EPOCHS).unwrap()) == theirs[step + 1..],
            "step {step} of {case:?}"
        );
    }
}

#[test]
fn ranks_divide_what_one_would_draw_and_a_masked_row_has_no_index() {
    let case = Case { rows: 9, replacement: Some(true), num_samples: Some(7), ..Case::default() };
    let settings = case.settings().shuffle(true).order(Order::TorchGenerator).batch_size(8).tail(Tail::Mask);
    let indices = |rank, world_size| {
        let loader = settings.clone().rank(rank, world_size).build(case.store()).unwrap();
        loader.epoch(2).next().unwrap().unwrap().info.indices().unwrap()
    };
    let in_turn = indices(0, 2).into_iter().zip(indices(1, 2)).flat_map(<[_; 2]>::from);
    assert_eq!(Vec::from_iter(in_turn), [indices(0, 1), vec![None]].concat());
}

#[test]
fn a_sampler_of_a_subset_follows_the_global_generator() {
    let subset = Some(vec![8, 1, 5]);
    let case = Case { rows: 9, subset, replacement: Some(true), num_samples: Some(40), ..Case::default() };
    let settings = case.settings().shuffle(true).batch_size(3);
    let (seeded, drawing) =
        (settings.clone().seed(7).build(case.store()), settings.build(case.store()).unwrap());
    let _generator = global_generator();
    tch::manual_seed(7);
    let drawn: Vec<_> = (0..3).flat_map(|_| ids(drawing.epoch_from_global_rng())).collect();
    assert_eq!(drawn, ids(seeded.unwrap().epochs(0..3)));
}

#[test]
fn the_courses_function_drops_a_short_batch_and_has_its_dataset() {
    let text = "The cat sat on the mat and the dog lay by the door.";
    let [kept, dropped] = [create_dataloader(text), create_dataloader_v1(text)]
        .map(|arguments| arguments.batch_size(4).max_length(4).stride(1).generator(42).build().unwrap());
    assert_eq!([kept.batches_per_epoch(), dropped.batches_per_epoch()], [Some(3), Some(2)]);
    let (dataset, batch) = (dropped.dataset().unwrap(), dropped.epoch(1).next().unwrap().unwrap());
    assert_eq!((dataset.len(), dropped.batch_size()), (10, 4));
    let indices = batch.info().indices().unwrap();
    let rows: Vec<_> = indices.iter().map(|index| dataset.get(index.unwrap()).unwrap().inputs).collect();
    assert_eq!(rows, Vec::<Vec<i64>>::try_from(batch.inputs()).unwrap());

    let case = Case {
        rows: 10,
        order: Order::TorchGenerator,
        seed: 42,
        shuffle: true,
        batch_size: 4,
        ..Case::default()
    };
    assert_eq!(json!(indices), json!(ids(case.settings().build(case.store()).unwrap().epoch(1))[0]));
}

#[test]
fn random_split_refuses_lengths_that_do_not_add_up() {
    for lengths in [&[][..], &[3.0, 6.0], &[0.5, 0.4], &[1.5, -0.5], &[2.5, 7.5], &[11.0, -1.0], &[f64::NAN]]
    {
        let refusal = random_split(10, lengths.iter().copied(), 0).unwrap_err().to_string();
        assert!(refusal.contains("add up to the 10 rows"), "{refusal}");
    }
}
