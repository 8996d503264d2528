//! Changes, phases, skips and resumes, against a model that keeps a plain list of each source's rows.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use serde_json::Value;
use tokenloom_data::{
    Batch, Config, Exclusion, Layout, Loader, LoaderBuilder, Order, Packing, Phase, State, Store, Tokenizer,
    Warning,
};

use super::{all, numbered, refused, rows};

const LENGTH: u64 = 12;
const SOURCES: usize = 4;

/// Source s has the ids from 1000 s + 1 on, and each is there once.
fn store(source: usize) -> Store {
    Store::from_documents(numbered(&[31, 40, 26 + 24 * source as u32], 1000 * source as u32 + 1))
}

fn name(source: usize) -> String {
    format!("s{source}")
}

fn through_json(state: &State) -> State {
    State::from_json(&state.to_json()).unwrap()
}

/// The settings of one start of a run.
#[derive(Debug)]
struct Job {
    sources: Vec<(usize, f64)>,
    is_lone: bool,
    phases: Vec<Phase>,
    world_size: u64,
    batch_size: u64,
}

impl Job {
    fn any(rng: &mut Rng, is_lone: bool, tokens: u64) -> Self {
        let mut sources: Vec<_> = (0..SOURCES).collect();
        rng.shuffle(&mut sources);
        sources.truncate(if is_lone { 1 } else { rng.usize(1..=SOURCES) });
        let weights = |rng: &mut Rng| {
            (0..sources.len()).map(|at| rng.u8(u8::from(at == 0)..4).into()).collect::<Vec<f64>>()
        };
        let mut from_tokens = tokens.saturating_sub(100);
        let phase = |_| {
            from_tokens += rng.u64(1..300);
            let phase = Phase::from_tokens(from_tokens).batch_size(rng.u64(1..4));
            let phase = if rng.bool() { phase.length([2, 3, 4, 6, 12][rng.usize(..5)]) } else { phase };
            if !is_lone && rng.bool() { phase.weights(weights(rng)) } else { phase }
        };
        let mut phases: Vec<_> = (0..3).map(phase).collect();
        phases.truncate(rng.usize(..4));
        let sources = sources.iter().copied().zip(weights(rng)).collect();
        Self { sources, is_lone, phases, world_size: rng.u64(1..4), batch_size: rng.u64(1..4) }
    }

    fn loader(&self, base: &LoaderBuilder, rank: u64) -> Loader {
        let builder = base.clone().allow_change(true).phases(self.phases.clone());
        let builder =
            builder.batch_size(self.batch_size).rank(rank, self.world_size).tail(tokenloom_data::Tail::Mask);
        match self.is_lone {
            true => builder.build(store(self.sources[0].0)),
            false => builder.build_named_mixture(
                self.sources.iter().map(|&(own, weight)| (name(own), store(own), weight)),
            ),
        }
        .unwrap()
    }

    fn at<T>(&self, tokens: u64, value: impl Fn(&Phase) -> Option<T>) -> Option<T> {
        self.phases.iter().rev().filter(|phase| phase.from_tokens <= tokens).find_map(value)
    }

    fn share(&self, source: usize, tokens: u64) -> f64 {
        let own = || self.sources.iter().map(|&(_, weight)| weight).collect();
        let weights: Vec<f64> = self.at(tokens, |phase| phase.weights.clone()).unwrap_or_else(own);
        let place = self.sources.iter().position(|&(own, _)| own == source);
        place.map_or(0.0, |place| weights[place] / weights.iter().sum::<f64>())
    }
}

/// The ids of a source's rows in a run that is never steered: alone, or at place `order` of a mixture.
fn unsteered(base: &LoaderBuilder, source: usize, order: Option<usize>) -> VecDeque<i64> {
    let batches = match order {
        None => all(base.build(store(source)).unwrap().epochs(0..u64::MAX).take(600)),
        Some(order) => {
            let stores =
                (0..=order).map(|place| if place == order { (store(source), 99.0) } else { (store(9), 1.0) });
            all(base.build_mixture(stores).unwrap().epoch(0).take(600))
        }
    };
    batches.into_iter().flat_map(|batch| batch.inputs).filter(|id| *id as usize / 1000 == source).collect()
}

/// A step's ids on all ranks, by source, and the slots that they lead on by.
fn ids_of(step: &[Batch]) -> BTreeMap<usize, Vec<i64>> {
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    for (id, target) in
        step.iter().flat_map(|batch| batch.inputs.iter().zip(&batch.targets)).filter(|(id, _)| **id > 0)
    {
        assert!(*target > 0);
        by_source.entry(*id as usize / 1000).or_default().push(*id);
    }
    by_source.values_mut().for_each(|ids| ids.sort_unstable());
    by_source
}

fn tokens_of(state: &State, epoch_rows: u64) -> u64 {
    let offset = serde_json::from_str::<Value>(&state.to_json()).unwrap()["offset"].as_u64().unwrap_or(0);
    (state.epoch() * epoch_rows + state.position()) * LENGTH + offset
}

#[test]
fn each_source_goes_on_in_its_own_order_whatever_changes() {
    let (mut rng, mut cut_rows) = (Rng::with_seed(16), 0);
    for _ in 0..150 {
        let order = *rng.choice(&[Order::Torch, Order::TorchDistributed, Order::Feistel]).unwrap();
        let base = Loader::builder(Layout::blocks(LENGTH))
            .order(order)
            .seed(rng.u64(..))
            .repack(rng.bool())
            .workers(0);
        let (mut lists, mut served) = (BTreeMap::<usize, VecDeque<i64>>::new(), Vec::<BTreeMap<_, _>>::new());
        let (mut state, mut tokens, mut epoch_rows, mut begun) = (None::<State>, 0, 0, None);
        for start in 0..4 {
            let is_lone = start == 0 && rng.bool();
            let job = Job::any(&mut rng, is_lone, tokens);
            let loaders: Vec<_> = (0..job.world_size).map(|rank| job.loader(&base, rank)).collect();
            if is_lone {
                epoch_rows = loaders[0].coverage().unwrap().rows;
            }
            for &(source, _) in &job.sources {
                let order = (!is_lone).then_some(lists.len());
                lists.entry(source).or_insert_with(|| unsteered(&base, source, order));
            }
            let from = state.take().map_or_else(|| loaders[0].initial_state(), |state| through_json(&state));
            let steps = rng.usize(1..12);
            let ranks: Vec<_> = loaders
                .iter()
                .map(|own| all(own.resume_until(&from, u64::MAX).unwrap().take(steps)))
                .collect();

            // The rest of a row whose source is removed is padding.
            if let Some(source) = begun.filter(|&begun| job.sources.iter().all(|&(own, _)| own != begun)) {
                lists.get_mut(&source).unwrap().drain(..(LENGTH - tokens % LENGTH) as usize);
            }
            let (first_row, mut wanted, mut given) = (tokens.div_ceil(LENGTH), [0.0; SOURCES], [0; SOURCES]);
            for index in 0..steps {
                let step: Vec<_> = ranks.iter().map(|own| own[index].clone()).collect();
                let info = &step[0].info;
                let length = job.at(tokens, |phase| phase.length).unwrap_or(LENGTH);
                let batch_size = job.at(tokens, |phase| phase.batch_size).unwrap_or(job.batch_size);
                let mut end = (tokens / length + batch_size * job.world_size) * length;
                if is_lone {
                    end = end.min((tokens + 1).next_multiple_of(epoch_rows * LENGTH));
                }
                let rows = (end / length - tokens / length).div_ceil(job.world_size);
                assert_eq!(
                    (info.step, info.width as u64, info.rows as u64),
                    (served.len() as u64, length, rows),
                    "{job:?}"
                );
                assert!(step.iter().all(|batch| batch.info.state.to_json() == info.state.to_json()));
                (tokens, cut_rows) =
                    (tokens_of(&info.state, epoch_rows), cut_rows + u32::from(tokens % length > 0));
                assert_eq!((tokens, info.state.steps()), (end, Some(info.step + 1)));

                let ids = ids_of(&step);
                for (source, ids) in &ids {
                    let mut next: Vec<_> = lists.get_mut(source).unwrap().drain(..ids.len()).collect();
                    next.sort_unstable();
                    assert_eq!(*ids, next, "{job:?}");
                    given[*source] += ids.len();
                }
                served.push(ids);
                state = Some(info.state.clone());
            }
            begun = lists
                .iter()
                .find(|(_, list)| !list.len().is_multiple_of(LENGTH as usize))
                .map(|(&source, _)| source);
            for source in 0..SOURCES {
                (first_row..tokens.div_ceil(LENGTH))
                    .for_each(|row| wanted[source] += job.share(source, row * LENGTH));
                let slack = 2.0 + job.phases.len() as f64;
                assert!((given[source] as f64 / LENGTH as f64 - wanted[source]).abs() <= slack, "{job:?}");
            }

            // Skipping leaves the other steps as they were, and any state of the start resumes it.
            let (first, own) = (ranks[0][0].info.step, &ranks[0]);
            let skipped = first + rng.u64(..6)..=first + rng.u64(3..9);
            let kept: Vec<_> =
                own.iter().filter(|batch| !skipped.contains(&batch.info.step)).cloned().collect();
            let skipping = job.loader(&base.clone().skip_steps([skipped]), 0);
            assert_eq!(all(skipping.resume_until(&from, u64::MAX).unwrap().take(kept.len())), kept);
            let again = loaders[0].resume_until(&through_json(&own[0].info.state), u64::MAX).unwrap();
            assert_eq!(all(again.take(steps - 1)), own[1..]);
        }

        // A job that lists every source traces each step since the first start.
        let sources = (0..SOURCES).map(|source| (source, 1.0)).collect();
        let job = Job { sources, is_lone: false, phases: Vec::new(), world_size: 1, batch_size: 1 };
        let trace = job.loader(&base, 0).trace(&through_json(&state.unwrap())).unwrap();
        for (step, ids) in served.iter().enumerate() {
            let mut traced = BTreeMap::<usize, Vec<i64>>::new();
            for piece in trace.step(step as u64).unwrap() {
                let source = piece.source[1..].parse().unwrap();
                let document = store(source).document(piece.document.unwrap()).unwrap();
                let own = document.into_iter().skip(piece.start as usize).take(piece.tokens as usize);
                traced.entry(source).or_default().extend(own.map(i64::from));
            }
            // Where a source was removed inside a row, the trace has the rest of that row too.
            assert!(ids.iter().all(|(source, ids)| ids.iter().all(|id| traced[source].contains(id))));
            let count = |all: &BTreeMap<usize, Vec<i64>>| all.values().map(Vec::len).sum::<usize>();
            assert!(count(&traced) - count(ids) < LENGTH as usize);
        }
    }
    assert!(cut_rows > 10, "the length changes inside a short row");
}

#[test]
fn every_rank_sees_every_source() {
    let builder = Loader::builder(Layout::blocks(LENGTH)).batch_size(4);
    for rank in 0..8 {
        let loader =
            builder.clone().rank(rank, 8).build_mixture([(store(0), 0.75), (store(1), 0.25)]).unwrap();
        let firsts: Vec<_> =
            all(loader.epoch(0).take(250)).iter().flat_map(rows).map(|row| row.0[0]).collect();
        let share = firsts.iter().filter(|&&id| id > 1000).count() as f64 / 1000.0;
        assert!((share - 0.25).abs() < 0.05, "rank {rank} has {share}");
    }
}

fn named(builder: LoaderBuilder, sources: &[(usize, f64)]) -> Loader {
    builder
        .build_named_mixture(sources.iter().map(|&(source, weight)| (name(source), store(source), weight)))
        .unwrap()
}

#[test]
fn a_change_is_told_and_only_then_is_the_state_of_version_2() {
    let builder = Loader::builder(Layout::blocks(LENGTH));
    let version = |state: &State| serde_json::from_str::<Value>(&state.to_json()).unwrap()["version"].clone();
    let state = all(named(builder.clone(), &[(0, 3.0), (1, 1.0)]).epoch(0).take(2))[1].info.state.clone();
    let other_ranks = named(builder.clone().rank(1, 3), &[(0, 3.0), (1, 1.0)]).follow(&state).unwrap();
    assert_eq!(
        (version(&other_ranks.state), other_ranks.state.steps(), other_ranks.changes),
        (1.into(), Some(2), vec![])
    );

    refused(named(builder.clone(), &[(0, 1.0), (1, 1.0)]).resume(&state), &["`weights`", "--allow-change"]);
    let changed = named(builder.clone().allow_change(true), &[(2, 1.0), (1, 1.0)]).follow(&state).unwrap();
    let told = [
        "s2 is added with 50.0% of the rows",
        "s1 goes from 25.0% of the rows to 50.0%, at its row 2",
        "s0 is removed, and remembered at its row 6",
    ];
    assert_eq!((version(&changed.state), changed.changes), (2.into(), told.map(String::from).to_vec()));
    assert!(named(builder, &[(2, 1.0), (1, 1.0)]).resume(&changed.state).is_ok());
}

#[test]
fn a_state_with_no_history_is_changed_by_its_data_and_counts_its_steps_anew() {
    let (builder, mut old) = (Loader::builder(Layout::blocks(LENGTH)).allow_change(true), Vec::new());
    for loader in [builder.build(store(0)).unwrap(), named(builder.clone(), &[(1, 1.0), (0, 1.0)])] {
        let state = all(loader.epochs(0..9).take(5))[4].info.state.clone();
        let mut saved: Value = serde_json::from_str(&state.to_json()).unwrap();
        ["steps", "history"]
            .into_iter()
            .for_each(|key| _ = saved.as_object_mut().unwrap().remove(key).unwrap());
        old.push((state, State::from_json(&saved.to_string()).unwrap()));
    }
    let changed = named(builder.clone(), &[(0, 2.0), (2, 1.0)]);
    for (state, old) in &old {
        let [expected, found] = [state, old].map(|own| all(changed.resume(own).unwrap().take(9)));
        assert_eq!(found, expected);
    }
    let halved = builder.batch_size(2).build(store(0)).unwrap();
    assert_eq!((old[0].1.steps(), halved.follow(&old[0].1).unwrap().state.steps()), (None, Some(10)));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let builder = |layout| Loader::builder(layout).allow_change(true);
    let blocks = || builder(Layout::blocks(LENGTH));
    let state = named(blocks(), &[(0, 1.0), (1, 1.0)]).initial_state();
    refused(named(blocks().seed(1), &[(0, 2.0)]).resume(&state), &["`seed`"]);
    refused(named(builder(Layout::packed(LENGTH)), &[(0, 2.0)]).resume(&state), &["`layout`"]);
    refused(named(builder(Layout::blocks(6)), &[(0, 2.0)]).resume(&state), &["`max_length`"]);
    let edited = blocks().build_named_mixture([("s0", store(0), 1.0), ("s1", store(2), 1.0)]).unwrap();
    refused(edited.resume(&state), &["the source `s1`", "`data`"]);
    refused(blocks().build(store(3)).unwrap().resume(&state), &["`data`", "none of its sources"]);

    let of_text = |name| {
        let store = Store::from_text(tokenloom_data::SAMPLE_TEXT, &Tokenizer::load(name).unwrap()).unwrap();
        blocks().build_named_mixture([(name, store, 1.0)]).unwrap()
    };
    refused(of_text("cl100k_base").resume(&of_text("gpt2").initial_state()), &["tokenizer"]);

    let short = [Phase::from_tokens(0).length(4)];
    refused(
        builder(Layout::packed(LENGTH).packing(Packing::BestFit)).phases(short).build(store(0)),
        &["stay whole"],
    );
    refused(
        blocks().phases([Phase::from_tokens(7).length(5)]).check(),
        &["from 7 tokens", "divide max_length"],
    );
    refused(blocks().phases([9, 9].map(|from| Phase::from_tokens(from).batch_size(1))).check(), &["larger"]);
    refused(blocks().phases([Phase::from_tokens(0).weights([1.0])]).build(store(0)), &["no mixture"]);
    refused(
        blocks().phases([Phase::from_tokens(0).weights([0.0])]).build_mixture([(store(0), 1.0)]),
        &["above 0"],
    );
    refused(blocks().exclude([Exclusion::new(None, 3)]).build(store(0)), &["no document 3"]);
    let of_another = blocks().exclude([Exclusion::new(Some("s9"), 0)]);
    refused(of_another.clone().allow_change(false).build(store(0)), &["no source `s9`"]);
    let warnings = Warning::of_loader(&Config::default(), &of_another.build(store(0)).unwrap());
    assert!(warnings[0].to_string().contains("no source `s9`"));
    let twins = blocks().build_named_mixture([("s", store(0), 1.0), ("s", store(1), 1.0)]).unwrap();
    assert_eq!(twins.source_names(), ["s", "s (2)"]);
}

#[test]
fn the_plan_is_what_a_run_then_takes() {
    let phases =
        [Phase::from_tokens(100).weights([1.0, 3.0]).batch_size(3), Phase::from_tokens(500).length(4)];
    let loader =
        named(Loader::builder(Layout::blocks(LENGTH)).batch_size(2).phases(phases), &[(0, 1.0), (1, 0.0)]);
    let plan = loader.plan(&loader.initial_state(), Some(40), None).unwrap();
    let batches = all(loader.epoch(0).take(40));
    let ids: Vec<_> =
        batches.iter().flat_map(|batch| batch.inputs.iter().map(|&id| (id, batch.info.step))).collect();
    assert_eq!(
        plan.iter().map(|phase| (phase.from_step, phase.length, phase.batch_size)).collect::<Vec<_>>(),
        [(0, 12, 2), (5, 12, 3), (16, 4, 3)]
    );
    assert_eq!(plan[2].to_tokens, Some(ids.len() as u64));
    for source in 0..2 {
        let is_own = |&(id, _): &(i64, u64)| id as usize / 1000 == source;
        for phase in &plan {
            let [from, to] = [phase.from_tokens, phase.to_tokens.unwrap()]
                .map(|own| own.next_multiple_of(LENGTH) as usize);
            assert_eq!(
                phase.sources[source].tokens,
                Some(ids[from..to].iter().filter(|id| is_own(id)).count() as u64)
            );
        }
        let again = (0..ids.len())
            .find(|&at| is_own(&ids[at]) && ids[..at].iter().any(|own| own.0 == ids[at].0))
            .unwrap();
        let repeats = plan.iter().filter_map(|phase| {
            phase.sources[source].repeats_from_tokens.zip(phase.sources[source].repeats_from_step)
        });
        assert_eq!(repeats.collect::<Vec<_>>(), [(again as u64, ids[again].1)]);
    }
}

#[test]
fn a_far_step_is_reached_by_arithmetic() {
    let far = 1_000_000_000_000;
    let builder = Loader::builder(Layout::blocks(LENGTH)).order(Order::Feistel).skip_steps([0..=far - 1]);
    for loader in [builder.build(store(0)).unwrap(), named(builder, &[(0, 1.0), (1, 2.0)])] {
        let batch = loader.epochs(0..u64::MAX).next().unwrap().unwrap();
        let traced = loader.trace(&loader.initial_state()).unwrap().step(far).unwrap();
        let pieces = batch.info.pieces().unwrap();
        assert_eq!(batch.info.step, far);
        assert!(
            traced
                .iter()
                .map(|own| (own.document, own.start))
                .eq(pieces.iter().map(|own| (own.document, own.start)))
        );
    }
}
