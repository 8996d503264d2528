//! Saved loader states.

use std::sync::LazyLock;

use tokenloom_data::{Layout, Loader, Order, Packing, Phase, State, Store, Tail};

use crate::{Target, accepted};

/// A state's JSON, which each kind of loader then tries to resume.
pub const STATE: Target = Target { check: resume, seeds: states };

static LOADERS: LazyLock<[Loader; 8]> = LazyLock::new(|| {
    let store = Store::from_documents((1..12).map(|length| vec![length; length as usize]));
    let best_fit = Layout::packed(6).packing(Packing::BestFit);
    let of = |layout| Loader::builder(layout).workers(0);
    [
        of(Layout::windows(3, 2)).build(store.clone()),
        of(Layout::random(2)).rank(2, 3).tail(Tail::Mask).build(store.clone()),
        of(Layout::padded(8).max_tokens(16)).build(store.clone()),
        of(Layout::packed(5)).order(Order::TorchDistributed).drop_last(true).build(store.clone()),
        of(best_fit).order(Order::Feistel).repack(true).rank(1, 2).build(store.clone()),
        of(Layout::blocks(4)).build_mixture([(store.clone(), 0.7), (store.clone(), 0.3)]),
        of(best_fit)
            .order(Order::Feistel)
            .rank(3, 4)
            .build_mixture([(store.clone(), 0.1), (store.clone(), 0.9)]),
        of(Layout::blocks(4))
            .allow_change(true)
            .phases([Phase::from_tokens(0).length(1), Phase::from_tokens(30).length(2).weights([1.0, 0.0])])
            .build_mixture([(store.clone(), 0.5), (store, 0.5)]),
    ]
    .map(Result::unwrap)
});

fn resume(input: &[u8]) -> bool {
    let Some(state) = accepted(State::from_json(&String::from_utf8_lossy(input))) else { return false };
    for trace in LOADERS.iter().filter_map(|loader| accepted(loader.trace(&state))) {
        accepted(trace.step(1));
    }
    let resumed = LOADERS.iter().filter_map(|loader| accepted(loader.resume_until(&state, u64::MAX)));
    let batches = resumed.flat_map(|batches| batches.take(12)).filter_map(accepted);
    let states: Vec<State> = batches.map(|batch| batch.info.state).collect();
    for state in &states {
        assert_eq!(&State::from_json(&state.to_json()).unwrap(), state);
    }
    !states.is_empty()
}

fn states() -> Vec<Vec<u8>> {
    let second = |loader: &Loader| loader.epochs(0..2).nth(1).unwrap().unwrap().info.state.to_json();
    let mut states: Vec<_> = LOADERS.iter().map(second).collect();
    // Changing one digit at a time, a fuzzer would seldom reach the largest numbers.
    states.push(states[4].replace("\"epoch\":0", &format!("\"epoch\":{}", u64::MAX - 1)));
    states.into_iter().map(String::into_bytes).collect()
}
