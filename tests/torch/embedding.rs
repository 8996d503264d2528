//! The embedding layers: training, and indices that are checked before a device sees them.

use tokenloom::tch::nn::{self, Module, OptimizerConfig};
use tokenloom::tch::{Device, Kind, Tensor};
use tokenloom::{
    ErrorKind, InputEmbedding, Layout, Loader, PositionEmbedding, SAMPLE_TEXT, Store, TensorBatch,
    TokenEmbedding, Tokenizer,
};

use super::{first_batch, global_generator};
use crate::support::assert_mentions;

fn embedding(variables: &nn::VarStore, vocab_size: u64, max_length: u64) -> InputEmbedding {
    InputEmbedding::builder()
        .vocab_size(vocab_size)
        .max_length(max_length)
        .dim(5)
        .build(variables.root())
        .unwrap()
}

fn cpu() -> nn::VarStore {
    nn::VarStore::new(Device::Cpu)
}

fn batch_of(ids: &[u32]) -> TensorBatch {
    first_batch(Layout::blocks(4), 1, Store::from_documents([ids]))
}

#[track_caller]
fn out_of_range(result: tokenloom::Result<Tensor>, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfRange, "{error}");
    assert_mentions(&error.to_string(), words);
}

#[test]
fn an_id_outside_the_table_is_an_error_with_the_id_and_the_size() {
    let _generator = global_generator();
    let embed = embedding(&cpu(), 8, 4);
    assert_eq!(embed.forward(&batch_of(&[0, 1, 7, 3, 4])).unwrap().size(), [1, 4, 5]);
    out_of_range(embed.forward(&batch_of(&[0, 1, 8, 3, 4])), &["id 8", "8 rows"]);
    out_of_range(embed.forward_ids(&Tensor::from_slice(&[8_i32])), &["id 8", "8 rows"]);
    out_of_range(embed.forward_ids(&Tensor::from_slice(&[3_i64, -100])), &["id -100", "8 rows", "targets"]);
}

#[test]
fn ids_that_were_changed_in_place_are_checked_as_they_now_are() {
    let _generator = global_generator();
    let (embed, batch) = (embedding(&cpu(), 8, 4), batch_of(&[0, 1, 2, 3, 4]));
    let moved = batch.to_device(Device::cuda_if_available()).unwrap().to_device(Device::Cpu).unwrap();
    let _ = moved.inputs().get(0).get(2).fill_(99);
    out_of_range(embed.forward(&moved), &["id 99"]);
}

#[test]
fn a_position_past_the_table_is_an_error_with_the_position_and_the_size() {
    let _generator = global_generator();
    let embed = embedding(&cpu(), 8, 3);
    out_of_range(embed.forward(&batch_of(&[0, 1, 2, 3, 4])), &["position 3", "3 rows"]);
    let packed = first_batch(Layout::packed(6), 1, Store::from_documents([&[1, 2, 3, 4][..], &[5, 6]]));
    out_of_range(embed.forward(&packed), &["position 3", "3 rows"]);
    out_of_range(
        embed.position().unwrap().forward_positions(&Tensor::from_slice(&[-1_i64])),
        &["position -1"],
    );
    out_of_range(embed.position().unwrap().first(u64::MAX), &["3 rows"]);
}

#[test]
fn a_table_smaller_than_the_vocabulary_is_refused_before_a_large_id_turns_up() {
    let _generator = global_generator();
    let store = Store::from_text("a b c d e f", &Tokenizer::gpt2()).unwrap();
    let batch = first_batch(Layout::blocks(4), 1, store);
    assert!(batch.inputs().max().int64_value(&[]) < 50_000);
    out_of_range(embedding(&cpu(), 50_000, 4).forward(&batch), &["50000 rows", "50257"]);
    assert!(embedding(&cpu(), 50_304, 4).forward(&batch).is_ok());
}

#[test]
fn a_table_that_is_empty_unset_or_too_large_is_an_error_and_leaves_no_variable() {
    let variables = cpu();
    let sized = |vocab_size, max_length, dim| {
        InputEmbedding::builder().vocab_size(vocab_size).max_length(max_length).dim(dim)
    };
    for (builder, kind, word) in [
        (sized(50_257, 4, 1 << 40), ErrorKind::Limit, "GB"),
        (sized(u64::MAX, 4, u64::MAX), ErrorKind::Limit, "token table"),
        (sized(8, u64::MAX, 8), ErrorKind::Limit, "position table"),
        (sized(8, 4, 0), ErrorKind::Settings, "8 x 0"),
        (InputEmbedding::builder().vocab_size(8).dim(4), ErrorKind::Settings, "max_length"),
    ] {
        let error = builder.build(variables.root()).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(&error.to_string(), &[word]);
    }
    assert!(variables.is_empty());
}

#[test]
fn ids_of_the_wrong_kind_or_shape_are_errors() {
    let _generator = global_generator();
    let embed = embedding(&cpu(), 8, 4);
    assert_eq!(embed.forward_ids(&Tensor::from_slice(&[1.0_f32])).unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(embed.forward_ids(&Tensor::from(1_i64)).unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(
        embed.forward_ids(&Tensor::zeros([0, 4], (Kind::Int64, Device::Cpu))).unwrap().size(),
        [0, 4, 5]
    );
}

#[test]
fn the_sum_in_place_equals_the_plain_sum_of_two_tch_layers() {
    let _generator = global_generator();
    let mut random = fastrand::Rng::with_seed(1);
    let embed = embedding(&cpu(), 50, 12);
    let tables = [embed.token().weight().copy(), embed.position().unwrap().weight().copy()];
    for layout in [Layout::windows(12, 5), Layout::packed(12), Layout::padded(12)] {
        let documents =
            (0..30).map(|_| (0..random.usize(2..20)).map(|_| random.u32(..50)).collect::<Vec<_>>());
        let loader = Loader::builder(layout).batch_size(3).build(Store::from_documents(documents)).unwrap();
        for batch in loader.tensors().epoch(0) {
            let batch = batch.unwrap();
            let counted = Tensor::arange(batch.info().width as i64, (Kind::Int64, Device::Cpu));
            let positions =
                embed.position().unwrap().layer().forward(batch.position_ids().unwrap_or(&counted));
            assert!(
                embed
                    .forward(&batch)
                    .unwrap()
                    .equal(&(embed.token().layer().forward(batch.inputs()) + positions))
            );
        }
    }
    assert!(tables[0].equal(embed.token().weight()) && tables[1].equal(embed.position().unwrap().weight()));
}

#[test]
fn the_layers_alone_draw_what_they_draw_together_under_pytorchs_names() {
    let _generator = global_generator();
    let (together, alone) = (cpu(), cpu());
    tokenloom::tch::manual_seed(7);
    embedding(&together, 9, 4);
    tokenloom::tch::manual_seed(7);
    let token = TokenEmbedding::new(alone.root() / "wte", 9, 5).unwrap();
    let position = PositionEmbedding::new(alone.root() / "wpe", 4, 5).unwrap();
    assert!(together.variables()["token_embedding.weight"].equal(token.weight()));
    assert!(together.variables()["position_embedding.weight"].equal(position.weight()));
    assert!(alone.variables()["wte.weight"].equal(token.weight()));
}

#[test]
fn an_optimizer_trains_both_tables() {
    let _generator = global_generator();
    let variables = cpu();
    let embed = embedding(&variables, 50_257, 8);
    let batch = first_batch(Layout::blocks(8), 4, Store::from_text(SAMPLE_TEXT, &Tokenizer::gpt2()).unwrap());
    let tables = [embed.token().weight().copy(), embed.position().unwrap().weight().copy()];
    let loss = || embed.forward(&batch).unwrap().square().mean(Kind::Float);
    let (before, mut optimizer) =
        (loss().double_value(&[]), nn::Sgd::default().build(&variables, 5.0).unwrap());
    (0..50).for_each(|_| optimizer.backward_step(&loss()));
    assert!(loss().double_value(&[]) < before / 10.0);
    assert!(!tables[0].equal(embed.token().weight()) && !tables[1].equal(embed.position().unwrap().weight()));
}

#[test]
fn two_tables_cannot_share_a_name() {
    let _generator = global_generator();
    let variables = nn::VarStore::new(Device::Cpu);
    TokenEmbedding::new(variables.root(), 9, 5).unwrap();
    let refusal = PositionEmbedding::new(variables.root(), 4, 5).unwrap_err();
    assert_mentions(&refusal.to_string(), &["`weight` exists already"]);
    assert_eq!(variables.len(), 1);
}
