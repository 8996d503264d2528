//! Masks, through libtorch's real attention: a packed row gives each document the output it gets alone.

use tokenloom::tch::{self, Device, IndexOp, Kind, Tensor, nn};
use tokenloom::{InputEmbedding, Layout, Loader, Store, additive_mask, block_diagonal_mask, causal_mask};

use super::{first_batch, global_generator};

const LENGTH: u64 = 16;

fn embedding() -> InputEmbedding {
    let _generator = global_generator();
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    InputEmbedding::builder().vocab_size(100).max_length(LENGTH).dim(8).build(variables.root()).unwrap()
}

/// Self-attention with two heads, from and to `[rows, length, dim]`. With no mask it is causal.
fn attend(x: &Tensor, mask: Option<&Tensor>) -> Tensor {
    let heads = x.unflatten(2, [2, -1]).transpose(1, 2);
    let attended =
        Tensor::scaled_dot_product_attention(&heads, &heads, &heads, mask, 0.0, mask.is_none(), None, false);
    attended.transpose(1, 2).flatten(2, 3)
}

#[test]
fn a_packed_row_gives_each_document_the_output_it_gets_alone() {
    let (embed, mut random) = (embedding(), fastrand::Rng::with_seed(2));
    let documents: Vec<Vec<u32>> =
        (0..40).map(|_| (0..random.u64(2..=LENGTH)).map(|_| random.u32(..100)).collect()).collect();
    for layout in [Layout::packed(LENGTH).packing(tokenloom::Packing::BestFit), Layout::padded(LENGTH)] {
        let loader = Loader::builder(layout).batch_size(3).build(Store::from_documents(&documents)).unwrap();
        let mut seen = Vec::new();
        for batch in loader.tensors().epoch(0) {
            let batch = batch.unwrap();
            let (x, mask) = (embed.forward(&batch).unwrap(), batch.attention_mask().unwrap());
            assert!(mask.any_dim(-1, false).all().is_nonzero(), "a row of the mask is wholly masked");
            let bias = batch.additive_attention_mask(Kind::Float).unwrap();
            let outputs = [attend(&x, Some(&mask)), attend(&x, Some(&bias))];
            assert!(outputs.iter().all(|output| output.isfinite().all().is_nonzero()));

            for (row, segments) in (0..).zip(batch.segment_ids().unwrap().unbind(0)) {
                for segment in 1..=segments.max().int64_value(&[]) {
                    let slots = segments.eq(segment).nonzero().squeeze_dim(1);
                    let ids = batch.inputs().get(row).index_select(0, &slots);
                    let alone = attend(&embed.forward_ids(&ids.unsqueeze(0)).unwrap(), None).get(0);
                    for output in &outputs {
                        assert!(output.get(row).index_select(0, &slots).allclose(&alone, 1e-5, 1e-5, false));
                    }
                    seen.push(
                        Vec::<i64>::try_from(ids).unwrap().iter().map(|&id| id as u32).collect::<Vec<_>>(),
                    );
                }
            }
        }
        let mut expected = documents.clone();
        expected.sort();
        seen.sort();
        assert_eq!(seen, expected);
    }
}

#[test]
fn changing_one_document_leaves_the_output_of_the_next_unchanged() {
    let embed = embedding();
    let second_document = |changed: u32, masked: bool| {
        let batch =
            first_batch(Layout::packed(8), 1, Store::from_documents([[1, changed, 3, 4], [5, 6, 7, 8]]));
        let mask = masked.then(|| batch.attention_mask().unwrap());
        attend(&embed.forward(&batch).unwrap(), mask.as_ref()).i((0, 4..))
    };
    assert!(second_document(2, true).equal(&second_document(50, true)));
    assert!(!second_document(2, false).equal(&second_document(50, false)));
}

#[test]
fn windows_get_the_causal_mask() {
    let batch = first_batch(Layout::blocks(4), 2, Store::from_documents([[1, 2, 3], [4, 5, 6], [7, 8, 9]]));
    let (x, mask) = (embedding().forward(&batch).unwrap(), batch.attention_mask().unwrap());
    assert_eq!(mask.size(), [2, 1, 4, 4]);
    assert!(mask.i((1, 0)).equal(&causal_mask(4, Device::Cpu).unwrap()));
    assert!(attend(&x, Some(&mask)).allclose(&attend(&x, None), 1e-5, 1e-5, false));
}

#[test]
fn additive_masks_are_zero_and_minus_infinity_in_every_float_kind() {
    let mask = causal_mask(2, Device::Cpu).unwrap();
    for kind in [Kind::Half, Kind::BFloat16, Kind::Float, Kind::Double] {
        let expected = Tensor::from_slice2(&[[0.0, f64::NEG_INFINITY], [0.0, 0.0]]).to_kind(kind);
        assert!(additive_mask(&mask, kind).unwrap().equal(&expected));
    }
    assert!(additive_mask(&mask, Kind::Int64).is_err());
    assert!(additive_mask(&mask.to_kind(Kind::Float), Kind::Float).is_err());
    assert!(block_diagonal_mask(&Tensor::from_slice(&[1_i64, 1])).is_err());
}
