//! Subsets and samplers as flags and keys. `tests/torch/orders.rs` holds their rows to PyTorch's.

use serde_json::{Value, json};

use super::{run, with_texts};
use crate::support::assert_mentions;

const JOB: &str = "batches book.txt --max-length 8 --stride 8";

#[test]
fn a_subset_is_served_in_its_order_and_accounted_for() {
    let scratch = with_texts();
    let lines = |flags: &str| run(&scratch, &format!("{JOB} --no-shuffle --details {flags}")).json_lines();
    let (all, some) = (lines("--batch-size 1"), lines("--subset 5,2,5"));
    assert_eq!(some[0]["indices"], json!([5, 2, 5]));
    assert_eq!(some[0]["inputs"], Value::from_iter([5, 2, 5].map(|row| all[row]["inputs"][0].clone())));
    assert_eq!(lines("--layout random --steps 1")[0]["indices"], Value::Null);
    let stats = run(&scratch, &format!("{JOB} --subset 5,2,5 --num-samples 7 --stats")).exits(0).stdout;
    assert_mentions(&stats, &["rows        7\n", "7 rows are served an epoch"]);
}

#[test]
fn the_indices_of_every_layout_with_fixed_rows_are_the_datasets() {
    let scratch = with_texts();
    for layout in ["blocks", "padded", "packed", "packed --packing best-fit"] {
        let job = format!("batches docs.jsonl --max-length 32 --layout {layout} --details");
        let all = run(&scratch, &format!("{job} --no-shuffle --batch-size 1")).json_lines();
        for flags in ["", "--order feistel --subset 9,3,4,7", "--replacement --order torch-sampler"] {
            let batch = run(&scratch, &format!("{job} --steps 1 {flags}")).json();
            let row = |index: &Value| all[index.as_u64().unwrap() as usize]["inputs"][0].clone();
            assert_eq!(
                batch["inputs"],
                Value::from_iter(batch["indices"].as_array().unwrap().iter().map(row))
            );
        }
    }
}

#[test]
fn a_state_is_refused_by_another_sampler() {
    let scratch = with_texts();
    let saved = "--subset 1,2,3 --row-weights 1,2,3 --num-samples 20";
    run(&scratch, &format!("{JOB} {saved} --steps 1 --save-state state.json")).exits(0);
    let resume = |flags: &str| run(&scratch, &format!("{JOB} {flags} --resume state.json --allow-change"));
    assert_eq!(resume(saved).json_lines().len(), 4);
    for (was, is, key) in
        [("t 1,2,3", "t 1,3,2", "subset"), ("s 1,2,3", "s 1,2,4", "row_weights"), ("20", "21", "num_samples")]
    {
        resume(&saved.replace(was, is)).refuses(&["another job", key]);
    }
}

#[test]
fn what_cannot_be_drawn_is_refused() {
    let scratch = with_texts();
    scratch.write("empty.toml", "subset = []");
    let far = json!(1_u64 << 40);
    run(&scratch, &format!("{JOB} --order torch-generator --steps 1 --save-state far.json")).exits(0);
    let mut state: Value = serde_json::from_slice(&std::fs::read(scratch.path("far.json")).unwrap()).unwrap();
    state["epoch"] = far;
    scratch.write("far.json", state.to_string());
    for (flags, words) in [
        ("--subset 1,99999", "the subset has row 99999"),
        ("--config empty.toml", "the subset has no row"),
        ("--row-weights 1,2", "there are 2 row_weights"),
        ("--subset 1,2 --row-weights=1,-2", "-2 for row 1"),
        ("--subset 1,2 --row-weights 0,0", "sum above 0"),
        ("--subset 1,2 --row-weights 1,0 --no-replacement", "1 have a weight above 0"),
        ("--num-samples 0", "num_samples is 0"),
        ("--replacement --no-shuffle", "replacement needs shuffled rows"),
        ("--num-samples 5 --order feistel", "num_samples needs shuffled rows, in the order torch"),
        ("--subset 1 --order chunked", "not fixed with the chunked order"),
        ("--subset 1 --layout random", "not fixed with the random layout"),
        ("--order torch-generator --repack", "not fixed with shuffled documents"),
        ("--subset 1 --stream", "not for a stream"),
        ("--order torch-sampler --weights 1 --steps 1", "not for a mixture"),
        ("--order torch-generator --resume far.json --steps 1", "draws into its generator"),
    ] {
        run(&scratch, &format!("{JOB} {flags}")).refuses(&[words]);
    }
}
