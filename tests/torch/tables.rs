//! What can be done to an embedding table, against the same in PyTorch.

use std::collections::HashMap;

use tokenloom::tch::nn::{self, OptimizerConfig};
use tokenloom::tch::{self, Device, Kind, Tensor};
use tokenloom::{ErrorKind, InputEmbedding, InputEmbeddingBuilder};

use super::global_generator;
use crate::support::{Finish, Scratch, assert_mentions, python};

fn sizes() -> InputEmbeddingBuilder {
    InputEmbedding::builder().vocab_size(11).max_length(4).dim(5)
}

fn ids() -> Tensor {
    Tensor::from_slice2(&[[1_i64, 2, 2, 10], [0, 2, 7, 7]])
}

#[test]
fn spread_padding_kinds_and_tying_give_pytorchs_bits() {
    const PYTORCH: &str = "
import sys, torch
from safetensors.torch import save_file
from torch import nn
ids, made = torch.tensor([[1, 2, 2, 10], [0, 2, 7, 7]]), {}
for kind, dtype in (('Float', torch.float32), ('BFloat16', torch.bfloat16), ('Half', torch.float16)):
    torch.manual_seed(3)
    token, position = nn.Embedding(11, 5, padding_idx=2).to(dtype), nn.Embedding(4, 5).to(dtype)
    x = token(ids) + position(torch.arange(4))
    x.float().square().sum().backward()
    made |= {f'{kind} x': x, f'{kind} token': token.weight, f'{kind} gradient': token.weight.grad}

torch.manual_seed(3)
token, position = [nn.Embedding(n, 5, _weight=torch.empty(n, 5).normal_(0, 0.02)) for n in (11, 4)]
head = nn.Linear(5, 11, bias=False, device='meta')
head.weight = token.weight
logits = head(token(ids) + position(torch.arange(4)))
logits.square().sum().backward()
made |= {'logits': logits, 'tied gradient': token.weight.grad}
made['redrawn'] = nn.init.normal_(position.weight, std=0.5)
save_file(made, sys.argv[1])
";
    let scratch = Scratch::new();
    python(PYTORCH).arg(scratch.path("made")).finish().exits(0);
    let theirs: HashMap<_, _> = Tensor::read_safetensors(scratch.path("made")).unwrap().into_iter().collect();
    let expect = |name: &str, ours: &Tensor| {
        assert!(ours.kind() == theirs[name].kind() && ours.equal(&theirs[name]), "{name}")
    };
    let (_generator, variables) = (global_generator(), || nn::VarStore::new(Device::Cpu));

    for kind in [Kind::Float, Kind::BFloat16, Kind::Half] {
        tch::manual_seed(3);
        let embed = sizes().padding_idx(2).kind(kind).build(variables().root()).unwrap();
        let x = embed.forward_ids(&ids()).unwrap();
        x.to_kind(Kind::Float).square().sum(None).backward();
        expect(&format!("{kind:?} x"), &x);
        expect(&format!("{kind:?} token"), embed.token().weight());
        expect(&format!("{kind:?} gradient"), &embed.token().weight().grad());
    }

    tch::manual_seed(3);
    let embed = sizes().init_std(0.02).build(variables().root()).unwrap();
    let logits = embed.token().logits(&embed.forward_ids(&ids()).unwrap()).unwrap();
    logits.square().sum(None).backward();
    expect("logits", &logits);
    expect("tied gradient", &embed.token().weight().grad());
    embed.position().unwrap().redraw(0.5).unwrap();
    expect("redrawn", embed.position().unwrap().weight());
}

#[test]
fn a_frozen_table_stays_as_it_is_until_it_is_thawed() {
    let (_generator, variables) = (global_generator(), nn::VarStore::new(Device::Cpu));
    let embed = sizes().build(variables.root()).unwrap();
    let mut optimizer = nn::AdamW::default().build(&variables, 0.1).unwrap();
    for trainable in [false, true, false] {
        embed.token().set_trainable(trainable);
        let (tokens, places) = (embed.token().weight(), embed.position().unwrap().weight());
        let before = [tokens.copy(), places.copy()];
        optimizer.backward_step(&embed.forward_ids(&ids()).unwrap().sum(None));
        assert_eq!([!before[0].equal(tokens), !before[1].equal(places)], [trainable, true]);
    }
}

#[test]
fn a_grown_table_keeps_its_rows_and_trains_the_new_ones() {
    let (_generator, variables) = (global_generator(), nn::VarStore::new(Device::Cpu));
    let mut embed = sizes().build(variables.root()).unwrap();
    let (old, added) = (embed.token().weight().detach().copy(), Tensor::from_slice(&[12_i64]));
    assert!(embed.forward_ids(&added).is_err());
    assert_mentions(&embed.token_mut().grow(10).unwrap_err().to_string(), &["11", "10"]);
    assert_eq!(embed.token_mut().grow(u64::MAX).unwrap_err().kind(), ErrorKind::Limit);

    embed.token_mut().grow(13).unwrap();
    let (stored, mean) = (&variables.variables()["token_embedding.weight"], old.mean_dim(0, true, None));
    assert!(stored.equal(&Tensor::cat(&[&old, &mean, &mean], 0)));
    let mut optimizer = nn::Sgd::default().build(&variables, 1.0).unwrap();
    optimizer.backward_step(&embed.forward_ids(&added).unwrap().sum(None));
    assert!(stored.equal(&Tensor::cat(&[&old, &mean, &(&mean - 1.0)], 0)));
    assert_mentions(&embed.token_mut().grow(14).unwrap_err().to_string(), &["before training"]);
}

#[test]
fn bad_settings_are_errors() {
    let variables = nn::VarStore::new(Device::Cpu);
    for (settings, word) in [
        (sizes().padding_idx(11), "padding_idx 11"),
        (sizes().init_std(-1.0), "spread"),
        (sizes().init_std(f64::NAN), "spread"),
        (sizes().kind(Kind::Int64), "Int64"),
    ] {
        assert_mentions(&settings.build(variables.root()).unwrap_err().to_string(), &[word]);
    }
}
