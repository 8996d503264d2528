//! Batches on their way to a device. These tests use the last GPU, or else the CPU, and `stand_in` runs them again on
//! `cuda:1`. So they compute nothing on the device.

use serde_json::{Value, json};
use tokenloom::tch::{self, Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::{
    Batch, Corpus, Error, ErrorKind, IGNORE_INDEX, InputEmbedding, Layout, Loader, Packing, ReadOptions,
    SAMPLE_TEXT, Store, TensorBatch, TokenizeOptions, Tokenizer, cuda_devices,
};

use super::global_generator;
use crate::support::{Finish, assert_mentions, python};

fn device() -> Device {
    cuda_devices().map_or(Device::Cpu, |count| Device::Cuda(count - 1))
}

fn flat(tensor: &Tensor) -> Vec<i64> {
    Vec::try_from(tensor.to_device(Device::Cpu).flatten(0, -1).to_kind(Kind::Int64)).unwrap()
}

fn documents() -> Store {
    let mut random = fastrand::Rng::with_seed(3);
    Store::from_documents(
        (0..60).map(|_| (0..random.usize(1..30)).map(|_| random.u32(..70_000)).collect::<Vec<_>>()),
    )
}

fn packed() -> Loader {
    Loader::builder(Layout::packed(12)).workers(2).build(documents()).unwrap()
}

/// Every way to tensors holds what the host's batches hold.
#[track_caller]
fn assert_tensors_equal_batches(loader: &Loader) {
    let (hosts, device) = (loader.epoch(1).map(Result::unwrap).collect::<Vec<_>>(), device());
    for (tensors, place, is_pinned) in [
        (loader.tensors(), Device::Cpu, false),
        (loader.tensors_for(device), Device::Cpu, device.is_cuda()),
        (loader.tensors_on(device), device, false),
    ] {
        let batches: Vec<_> = tensors.epoch(1).map(Result::unwrap).collect();
        assert_eq!(batches.len(), hosts.len());
        for (host, batch) in hosts.iter().zip(batches) {
            assert!(
                batch.named_tensors().all(|(_, tensor)| tensor.device() == place && tensor.is_contiguous())
            );
            assert_eq!(batch.is_pinned(), is_pinned);
            let batch = batch.to_device(device).unwrap();
            assert_eq!(batch.inputs().size(), [host.info.rows as i64, host.info.width as i64]);
            assert_eq!((&flat(batch.inputs()), &flat(batch.targets())), (&host.inputs, &host.targets));
            assert_eq!(batch.position_ids().map(flat), host.position_ids);
            assert_eq!(batch.segment_ids().map(flat), host.segment_ids);
            assert!(batch.cu_seqlens().is_none_or(|bounds| bounds.kind() == Kind::Int));
            let bounds =
                batch.cu_seqlens().map(|bounds| Vec::try_from(bounds.to_device(Device::Cpu)).unwrap());
            assert_eq!((&bounds, batch.info()), (&host.info.cu_seqlens, &host.info));
        }
    }
}

#[test]
fn tensors_hold_what_host_batches_hold_in_every_layout() {
    let packed = Layout::packed(12);
    let layouts = [Layout::windows(9, 4), Layout::blocks(7), Layout::random(5), Layout::padded(12)];
    let others =
        [Layout::padded(12).max_tokens(40), packed, packed.packing(Packing::BestFit), Layout::packed(1)];
    for (workers, layout) in layouts.into_iter().chain(others).enumerate() {
        let loader = Loader::builder(layout).workers(workers % 3).build(documents()).unwrap();
        assert_eq!(Some(loader.epoch(1).count() as u64), loader.batches_per_epoch());
        assert_tensors_equal_batches(&loader);
    }
    let corpus = Corpus::from_text(SAMPLE_TEXT, &ReadOptions::default()).unwrap();
    let stream = Loader::builder(packed).build_stream(&corpus, &TokenizeOptions::new(&Tokenizer::gpt2()));
    assert_tensors_equal_batches(&stream.unwrap());
}

#[test]
fn a_function_that_is_mapped_before_tensors_is_called() {
    let doubled = packed().map(|mut batch| {
        for values in [&mut batch.inputs, &mut batch.targets] {
            values.reverse();
            values.extend_from_within(..);
        }
        (batch.position_ids, batch.segment_ids, batch.info.cu_seqlens) = (None, None, None);
        (batch.info.rows, batch.info.max_seqlen) = (2 * batch.info.rows, 12);
        batch.info.loss_tokens *= 2;
        Ok(batch)
    });
    assert_tensors_equal_batches(&doubled);
    assert_tensors_equal_batches(&packed().map(|batch| Ok(Box::new(batch))).map(|batch| Ok(*batch)));

    let masked = packed().map(|mut batch| {
        batch.targets[1..].fill(IGNORE_INDEX);
        batch.targets[0] = 7;
        Ok(batch)
    });
    assert!(masked.tensors_on(device()).epoch(0).all(|batch| batch.unwrap().info().loss_tokens == 1));
}

#[test]
fn a_mapped_batch_whose_parts_do_not_fit_is_refused() {
    type Change = fn(&mut Batch);
    let cases: [(Change, &str); 4] = [
        (|batch| batch.targets.truncate(5), "5 targets"),
        (|batch| batch.segment_ids = None, "all of position_ids"),
        (|batch| batch.info.cu_seqlens.as_mut().unwrap().push(999), "cu_seqlens"),
        (|batch| batch.info.rows = 0, "0 × 12"),
    ];
    for (change, words) in cases {
        let loader = packed().map(move |mut batch| {
            change(&mut batch);
            Ok(batch)
        });
        assert_mentions(
            &loader.tensors_on(device()).epoch(0).next().unwrap().unwrap_err().to_string(),
            &[words],
        );
    }
}

#[test]
fn an_error_arrives_in_its_batchs_place_before_the_copy_and_after_it() {
    let fail_at_fifth = |position: u64| match position {
        20 => Err(Error::new(ErrorKind::Input, "fifth")),
        _ => Ok(()),
    };
    let before = packed().map(move |batch| fail_at_fifth(batch.info.state.position()).map(|()| batch));
    let after = packed().tensors_on(device()).map(move |batch| {
        assert_eq!(batch.device(), device());
        fail_at_fifth(batch.state().position()).map(|()| batch)
    });
    for loader in [before.tensors_on(device()), after] {
        let outcomes: Vec<_> = loader.epoch(0).map(|batch| batch.map(drop)).collect();
        assert_eq!(outcomes, [Ok(()), Ok(()), Ok(()), Ok(()), fail_at_fifth(20)]);
    }
    let missing = packed().tensors_on(Device::Cuda(300)).epoch(0).next().unwrap();
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::Torch);
}

#[test]
fn a_state_is_its_batchs_and_not_that_of_one_copied_ahead() {
    let loader = packed().tensors_on(device());
    let inputs = |batch: tokenloom::Result<TensorBatch>| flat(batch.unwrap().inputs());
    let third = loader.epoch(0).nth(2).unwrap().unwrap();
    assert!(loader.resume(third.state()).unwrap().map(inputs).eq(loader.epoch(0).skip(3).map(inputs)));
}

#[test]
fn ids_and_positions_outside_their_tables_are_errors_on_the_host() {
    let _generator = global_generator();
    let batch = packed().tensors_on(device()).epoch(0).next().unwrap().unwrap();
    let greatest = |tensor| flat(tensor).into_iter().max().unwrap() as u64;
    let (id, position) = (greatest(batch.inputs()), greatest(batch.position_ids().unwrap()));
    let embed = |vocab_size, max_length| {
        let sizes = InputEmbedding::builder().vocab_size(vocab_size).max_length(max_length).dim(2);
        sizes.build(nn::VarStore::new(device()).root())?.forward(&batch)
    };
    assert_mentions(&embed(id, position + 1).unwrap_err().to_string(), &[&format!("token id {id}")]);
    assert_mentions(&embed(id + 1, position).unwrap_err().to_string(), &[&format!("position {position}")]);

    // Autograd keeps the inputs, and must not take this for a change to them.
    let embedded = embed(id + 1, position + 1).unwrap();
    drop(batch.targets().shallow_clone().fill_(IGNORE_INDEX));
    embedded.sum(None).f_backward().unwrap();
}

#[test]
fn random_windows_from_the_global_generator_are_nanogpts() {
    const NANOGPT: &str = "
import json, torch
torch.manual_seed(1337)
data, seen = torch.arange(100, 150), []
for _ in range(12):
    starts = torch.randint(len(data) - 6, (3,))
    seen.append([torch.cat([data[at + shift : at + shift + 6] for at in starts]).tolist() for shift in (0, 1)])
    torch.rand(5)
print(json.dumps(seen))
";
    let theirs = python(NANOGPT).finish().json();
    let _generator = global_generator();
    let store = Store::from_documents([Vec::from_iter(100..120), Vec::from_iter(120..150)]);
    let loader = Loader::builder(Layout::random(6))
        .batch_size(3)
        .workers(2)
        .build(store)
        .unwrap()
        .tensors_on(device());
    tch::manual_seed(1337);
    let ours = (0..4).flat_map(|_| loader.epoch_from_global_rng()).map(|batch| {
        let batch = batch.unwrap();
        drop(Tensor::rand([5], FLOAT_CPU));
        json!([flat(batch.inputs()), flat(batch.targets())])
    });
    assert_eq!(ours.collect::<Value>(), theirs);
}
