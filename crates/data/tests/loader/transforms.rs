//! A user's function on rows, and fill-in-the-middle.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use tokenloom_data::{Fim, IGNORE_INDEX, Layout, Loader, Result, Row, RowRng, SAMPLE_TEXT, Store, Tokenizer};

use super::{all, any_builder, any_layout, any_lengths, merged, refused, sized, store_of};

#[test]
fn a_transform_that_changes_nothing_gives_the_same_batches() {
    let mut rng = Rng::with_seed(8);
    for _ in 0..300 {
        let builder = sized(&any_builder(any_layout(&mut rng), &mut rng), 3);
        let loader = builder.build(store_of(&any_lengths(&mut rng))).unwrap();
        let checked = loader.transform(|row: &mut Row, _: &mut RowRng| {
            assert_eq!(row.ends.last(), Some(&row.inputs.len()));
            Ok(())
        });
        assert_eq!(all(checked.epoch(0)), all(loader.epoch(0)));
    }
}

#[test]
fn a_rows_generator_depends_on_the_seed_the_epoch_and_the_row_alone() {
    let stamped = |seed, batch_size, rank, world_size, workers| {
        let builder = Loader::builder(Layout::blocks(2)).shuffle(false).seed(seed).batch_size(batch_size);
        let loader = builder.rank(rank, world_size).workers(workers).build(store_of(&[49])).unwrap();
        loader.transform(|row: &mut Row, rng: &mut RowRng| {
            row.inputs[1] = rng.below(1 << 60) as i64;
            Ok(())
        })
    };
    let expected = merged(&[all(stamped(1, 1, 0, 1, 0).epochs(0..2))], false);
    let ranks: Vec<_> = (0..3).map(|rank| all(stamped(1, 4, rank, 3, 2).epochs(0..2))).collect();
    assert_eq!(merged(&ranks, false), expected);
    let other_seed = merged(&[all(stamped(2, 1, 0, 1, 0).epoch(0))], false);
    assert_eq!(BTreeSet::from_iter(expected.iter().chain(&other_seed).map(|row| row.0[1])).len(), 3 * 24);
}

#[test]
fn a_row_that_no_longer_fits_together_is_an_error() {
    let loader = Loader::builder(Layout::padded(4)).build(store_of(&[3])).unwrap();
    let first = |change: fn(&mut Row)| {
        let transform = move |row: &mut Row, _: &mut RowRng| -> Result<()> {
            change(row);
            Ok(())
        };
        loader.transform(transform).epoch(0).next().unwrap()
    };
    refused(first(|row| row.inputs.push(1)), &["4 inputs and 3 targets"]);
    refused(
        first(|row| (row.inputs, row.targets, row.ends) = (vec![1; 5], vec![1; 5], vec![5])),
        &["has 4 slots"],
    );
    refused(first(|row| row.ends = vec![2]), &["`ends`"]);
    refused(first(|_| panic!("a user's slip")), &["a user's slip"]);
    let grown =
        first(|row| (row.inputs, row.targets, row.ends) = (vec![7; 4], vec![8; 4], vec![1, 4])).unwrap();
    assert_eq!((grown.segment_ids.unwrap(), grown.info.loss_tokens), (vec![1, 2, 2, 2], 4));
}

fn with_sentinels() -> (Tokenizer, Vec<String>, Store) {
    let builder = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
        .into_iter()
        .fold(Tokenizer::builder("gpt2"), |own, name| own.special_token(name));
    let tokenizer = builder.build().unwrap();
    let texts: Vec<_> = SAMPLE_TEXT.split(". ").map(|text| format!("{text} 经线与纬线 🧵")).collect();
    let documents = texts
        .iter()
        .map(|text| [tokenizer.encode(text).unwrap(), vec![tokenizer.eos_id().unwrap()]].concat());
    let store = Store::from_documents(documents).with_tokenizer(&tokenizer).unwrap();
    (tokenizer, texts, store)
}

#[test]
fn fill_in_the_middle_keeps_every_character_in_either_order() {
    let (tokenizer, texts, store) = with_sentinels();
    for (spm_rate, rate) in [(0.0, 0.5), (1.0, 0.5), (0.0, 1.0)] {
        let builder = Loader::builder(Layout::padded(200))
            .shuffle(false)
            .batch_size(1)
            .fim(Fim::new(rate).spm_rate(spm_rate));
        let (batches, mut changed, mut inside_words) =
            (all(builder.build(store.clone()).unwrap().epochs(0..10)), 0.0, 0);
        for (batch, text) in batches.iter().zip(texts.iter().cycle()) {
            let count = 200 - batch.info.padding as usize;
            assert_eq!(batch.targets[..count], [&batch.inputs[1..count], &[IGNORE_INDEX]].concat());
            let ids: Vec<_> = batch.inputs[..count].iter().map(|&id| id as u32).collect();
            let shown = tokenizer.decode(&ids).unwrap();
            let shown = shown.strip_suffix("<|endoftext|>").unwrap();
            let Some(rest) = shown.strip_prefix("<fim_prefix>") else {
                assert_eq!(shown, text);
                continue;
            };
            let (prefix, rest) = rest.split_once("<fim_suffix>").unwrap();
            let (suffix, middle) = rest.split_once("<fim_middle>").unwrap();
            assert_eq!([prefix, middle, suffix].concat(), *text);
            assert!(spm_rate == 0.0 || prefix.is_empty());
            inside_words +=
                usize::from(suffix.starts_with(char::is_lowercase) && middle.ends_with(char::is_lowercase));
            changed += 1.0;
        }
        assert!((changed / batches.len() as f64 - rate).abs() < 0.07 && inside_words > 20);
    }
}

#[test]
fn in_full_rows_it_trims_the_suffix_and_trains_only_what_follows() {
    let (tokenizer, _, store) = with_sentinels();
    let sentinel = i64::from(tokenizer.token_id("<fim_middle>").unwrap());
    for layout in [Layout::blocks(24), Layout::packed(24)] {
        let batches = all(Loader::builder(layout).fim(Fim::new(1.0)).build(store.clone()).unwrap().epoch(0));
        for (inputs, targets) in batches.iter().flat_map(super::rows) {
            assert!(
                inputs[1..]
                    .iter()
                    .zip(&targets)
                    .all(|(next, target)| target == next || *target == IGNORE_INDEX)
            );
        }
        assert!(batches.iter().flat_map(|batch| &batch.inputs).filter(|&&id| id == sentinel).count() > 60);
    }
    let plain = Store::from_text(SAMPLE_TEXT, &Tokenizer::gpt2()).unwrap();
    refused(Loader::builder(Layout::blocks(8)).fim(Fim::new(0.5)).build(plain), &["--fim-tokens"]);
    refused(Loader::builder(Layout::blocks(8)).fim(Fim::new(1.5)).check(), &["fim_rate"]);
}

#[test]
fn a_tokenizer_that_puts_a_space_before_a_text_adds_none_at_a_cut() {
    let text = "the weft and the warp";
    // Without a token for a line break, no part can be spelt by itself unless it starts with a space.
    for letters in ["▁thewfandrp\n", "▁thewfandrp"] {
        let names =
            letters.chars().map(String::from).chain(["▁t", "▁w", "<P>", "<S>", "<M>"].map(String::from));
        let vocabulary: serde_json::Map<_, _> = names.zip((0..).map(Value::from)).collect();
        let blanks =
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": false});
        let model = json!({"type": "BPE", "vocab": vocabulary, "merges": ["▁ t", "▁ w"]});
        let file = json!({"version": "1.0", "added_tokens": [], "pre_tokenizer": blanks, "decoder": blanks, "model": model});
        let tokenizer = Tokenizer::from_json("blanks", &file.to_string()).unwrap();
        let builder = Loader::builder(Layout::padded(40))
            .fim(Fim::new(1.0).spm_rate(1.0).tokens(["<P>", "<S>", "<M>"]));
        for batch in all(builder.build(Store::from_text(text, &tokenizer).unwrap()).unwrap().epochs(0..50)) {
            let ids = &batch.inputs[2..40 - batch.info.padding as usize];
            let bytes =
                ids.iter().flat_map(|&id| tokenizer.token_bytes(id as u32).unwrap().to_vec()).collect();
            let spelt = String::from_utf8(bytes).unwrap();
            let (suffix, rest) = spelt.split_once("<M>").unwrap();
            assert_eq!([rest, suffix].concat(), format!(" {text}"));
        }
    }
}
