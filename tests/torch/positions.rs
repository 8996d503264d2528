//! Sinusoidal, rotary and ALiBi positions against Hugging Face's models, on packed rows.

use std::collections::HashMap;

use tokenloom::tch::{Device, IndexOp, Kind, Tensor, nn};
use tokenloom::{Alibi, ErrorKind, InputEmbedding, Layout, Positions, Rotary, Store, TensorBatch};

use super::first_batch;
use crate::support::{Finish, Scratch, assert_mentions, python};

const TRANSFORMERS: &str = "
import sys, torch
from safetensors.torch import save_file
from transformers import LlamaConfig
from transformers.models.bloom.modeling_bloom import build_alibi_tensor
from transformers.models.distilbert.modeling_distilbert import create_sinusoidal_embeddings
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

made = {f'waves {dim}': create_sinusoidal_embeddings(3000, dim, torch.empty(3000, dim)) for dim in (7, 32)}
torch.manual_seed(0)
made['queries'] = torch.randn(2, 3, 6, 16)
cases = {'packed': [[0, 1, 2, 3, 0, 1], [0, 1, 2, 0, 1, 2]], 'windows': [range(6)], 'far': [range(99_000, 99_006)]}
for base in (10_000, 500_000):
    rotary = LlamaRotaryEmbedding(LlamaConfig(head_dim=16, rope_parameters={'rope_type': 'default', 'rope_theta': float(base)}))
    for name, positions in cases.items():
        for kind, dtype in (('Float', torch.float32), ('BFloat16', torch.bfloat16)):
            queries = made['queries'].to(dtype)
            cos, sin = rotary(queries, torch.tensor(positions))
            made[f'{name} {base} {kind}'] = apply_rotary_pos_emb(queries, queries, cos, sin)[0]
for heads in range(1, 41):
    made[f'alibi {heads}'] = build_alibi_tensor(torch.ones(1, 4), heads, torch.float32)
save_file(made, sys.argv[1])
";

/// Rows of documents of 4 and 2 tokens, and of 3 and 3.
fn packed() -> TensorBatch {
    first_batch(
        Layout::packed(6),
        2,
        Store::from_documents([&[1, 2, 3, 4][..], &[5, 6], &[7, 8, 9], &[1, 2, 3]]),
    )
}

#[test]
fn each_kind_equals_that_of_transformers() {
    let scratch = Scratch::new();
    python(TRANSFORMERS).arg(scratch.path("made")).finish().exits(0);
    let theirs: HashMap<_, _> = Tensor::read_safetensors(scratch.path("made")).unwrap().into_iter().collect();
    let (packed, windows) = (packed(), first_batch(Layout::blocks(6), 2, Store::from_documents([[1; 13]])));

    let variables = nn::VarStore::new(Device::Cpu);
    for dim in [7, 32] {
        let settings = InputEmbedding::builder().positions(Positions::Sinusoidal).max_length(3000).dim(dim);
        let (waves, table) =
            (settings.build_position(variables.root()).unwrap(), &theirs[&format!("waves {dim}")]);
        // numpy and libtorch have sines of their own, which may round to neighbouring f32 values.
        assert!(waves.weight().allclose(table, 0.0, 1e-7, false));
        let expected = table.index(&[packed.position_ids()]);
        assert!(waves.forward(&packed).unwrap().allclose(&expected, 0.0, 1e-7, false));
        waves.set_trainable(true);
        assert!(variables.is_empty() && !waves.weight().requires_grad() && waves.redraw(1.0).is_err());
    }

    for base in [10_000, 500_000] {
        let rotary = Rotary::new(16, base.into()).unwrap();
        let far = rotary
            .at_positions(&Tensor::arange_start(99_000, 99_006, (Kind::Int64, Device::Cpu)).unsqueeze(0));
        for (name, rotation) in
            [("packed", rotary.at(&packed)), ("windows", rotary.at(&windows)), ("far", far)]
        {
            for kind in [Kind::Float, Kind::BFloat16] {
                let ours = rotation.as_ref().unwrap().apply(&theirs["queries"].to_kind(kind)).unwrap();
                assert!(ours.equal(&theirs[&format!("{name} {base} {kind:?}")]), "{name} {base} {kind:?}");
            }
        }
    }

    for heads in 1..=40 {
        let (alibi, bloom) = (Alibi::new(heads).unwrap(), &theirs[&format!("alibi {heads}")]);
        assert!(alibi.slopes().equal(&bloom.i((.., 0, 1))), "{heads} heads");
        let weights = alibi.bias(&packed, Kind::Float).unwrap().softmax(-1, None);
        for (row, start, length) in [(0, 0, 4), (0, 4, 2), (1, 0, 3), (1, 3, 3)] {
            let causal =
                Tensor::full([length, length], f64::NEG_INFINITY, (Kind::Float, Device::Cpu)).triu(1);
            let alone = (bloom.narrow(2, 0, length) + causal).softmax(-1, None);
            let own = weights.get(row).narrow(1, start, length).narrow(2, start, length);
            assert!(own.allclose(&alone, 0.0, 1e-6, false), "{heads} heads");
        }
    }
}

#[test]
fn bad_sizes_and_shapes_are_errors() {
    for (head_dim, base) in [(0, 1e4), (7, 1e4), (u64::MAX - 1, 1e4), (8, 0.0), (8, f64::NAN)] {
        assert_eq!(Rotary::new(head_dim, base).unwrap_err().kind(), ErrorKind::Settings);
    }
    assert!(Alibi::new(0).is_err() && Alibi::new(u64::MAX).is_err());
    assert!(Alibi::new(2).unwrap().bias(&packed(), Kind::Int64).is_err());

    let rotation = Rotary::new(8, 1e4).unwrap().at(&packed()).unwrap();
    for shape in [&[2, 6, 3, 8][..], &[2, 6, 8], &[1, 3, 6, 8], &[2, 3, 6, 4]] {
        let message =
            rotation.apply(&Tensor::ones(shape, (Kind::Float, Device::Cpu))).unwrap_err().to_string();
        assert_mentions(&message, &["[2, heads, 6, 8]", &format!("{shape:?}")]);
    }
}
