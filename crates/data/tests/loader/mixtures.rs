use super::*;

/// Source i has ids from 1000 i + 1, and this many one-token rows.
fn mixture(sources: &[(u32, f64)]) -> Result<Loader> {
    let store = |(&(rows, weight), index): (&(u32, f64), u32)| {
        (Store::from_documents(numbered(&[rows + 1], 1000 * index + 1)), weight)
    };
    Loader::builder(Layout::blocks(1)).batch_size(10).build_mixture(sources.iter().zip(0..).map(store))
}

#[test]
fn shares_hold_at_every_step_and_each_source_runs_through_its_own_epochs() {
    let loader = mixture(&[(30, 7.0), (30, 2.0), (11, 1.0)]).unwrap();
    let batches = all(loader.epoch(0).take(100));
    let ids: Vec<i64> = batches.iter().flat_map(|batch| batch.inputs.clone()).collect();
    let of_source = |ids: &[i64], source: i64| -> Vec<i64> {
        ids.iter().filter(|&id| id / 1000 == source).map(|id| id % 1000).collect()
    };
    assert!(
        batches
            .iter()
            .all(|batch| [0, 1, 2].map(|source| of_source(&batch.inputs, source).len()) == [7, 2, 1])
    );
    for (source, rows) in [(0, 30), (1, 30), (2, 11)] {
        let own = of_source(&ids, source);
        assert!(own.chunks_exact(rows).all(|pass| (1..=rows as i64).all(|row| pass.contains(&row))));
        assert_ne!(own[..rows], own[rows..2 * rows]);
    }
    assert_ne!(of_source(&ids, 0)[..30], of_source(&ids, 1)[..30], "sources of one size are not in step");
    assert_eq!(loader.batches_per_epoch(), None);
}

#[test]
fn a_tiny_weight_is_served_and_reported() {
    let loader = mixture(&[(2, 0.001), (500, 0.999)]).unwrap();
    let batches = all(loader.epoch(0).take(500));
    assert_eq!(batches.iter().flat_map(|batch| &batch.inputs).filter(|&&id| id < 1000).count(), 5);
    let report = loader.mixture_report(&batches[499].info.state);
    let figures: Vec<_> = report.iter().map(|source| (source.rows, source.share, source.passes)).collect();
    assert_eq!(figures, [(5, 0.001, 2.5), (4995, 0.999, 9.99)]);
}

#[test]
fn an_empty_source_or_an_unusable_weight_is_an_error() {
    refused(mixture(&[(5, 1.0), (0, 1.0)]), &["has 1 tokens"]);
    refused(mixture(&[(5, 1.0), (5, 1e-9)]), &["rounds to no share"]);
    for weight in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        refused(mixture(&[(5, 1.0), (5, weight)]), &["above 0"]);
    }
    refused(mixture(&[]), &["at least one"]);
    refused(mixture(&[(5, 1.0)]).unwrap().epoch(1).next().unwrap(), &["endless"]);
}
