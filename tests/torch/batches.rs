//! Batches as tensors: their contents, their storage, and whose generator orders them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};
use tokenloom::tch::{self, Device, Kind, Tensor, kind::FLOAT_CPU, nn};
use tokenloom::{
    Batches, InputEmbedding, Layout, Loader, Order, SAMPLE_TEXT, Special, Store, Tail, TensorBatch,
    create_dataloader, cuda_devices,
};

use super::global_generator;
use crate::support::{Finish, assert_mentions, python};

fn flat(tensor: &Tensor) -> Vec<i64> {
    Vec::try_from(tensor.flatten(0, -1).to_kind(Kind::Int64)).unwrap()
}

fn inputs(batches: Batches<TensorBatch>) -> Vec<Vec<i64>> {
    batches.map(|batch| flat(batch.unwrap().inputs())).collect()
}

fn counting(ids: std::ops::Range<u32>) -> Store {
    Store::from_documents([Vec::from_iter(ids)])
}

#[test]
fn changing_a_kept_batch_in_place_changes_no_other() {
    let loader = Loader::builder(Layout::windows(8, 1)).workers(2).build(counting(0..200)).unwrap().tensors();
    let (expected, mut batches) = (inputs(loader.epoch(0)), loader.epoch(0));
    let kept = batches.next().unwrap().unwrap();
    let targets = flat(kept.targets());
    let _ = kept.inputs().shallow_clone().fill_(-1);
    assert_eq!(inputs(batches), expected[1..]);
    assert_eq!((flat(kept.inputs()), flat(kept.targets())), (vec![-1; 32], targets));
}

#[test]
fn a_batchs_memory_comes_back_only_when_its_last_view_is_gone_and_outlives_its_loader() {
    let loader =
        Loader::builder(Layout::blocks(3)).batch_size(2).shuffle(false).workers(0).build(counting(0..99));
    let loader = loader.unwrap().tensors();
    let addresses = || {
        loader
            .epoch(0)
            .map(|batch| batch.unwrap().into_pair())
            .flat_map(|(a, b)| [a.data_ptr(), b.data_ptr()])
    };
    let row = loader.epoch(0).next().unwrap().unwrap().inputs().get(1);
    let address = row.data_ptr().wrapping_byte_sub(3 * 8);
    assert!(addresses().all(|other| other != address));
    assert_eq!(flat(&row), [3, 4, 5]);
    drop(row);
    assert!(addresses().any(|other| other == address));

    let (mut inputs, _) = loader.epoch(0).next().unwrap().unwrap().into_pair();
    drop(loader);
    assert_eq!(inputs.resize_([100, 3]).int64_value(&[1, 2]), 5);
}

#[test]
fn two_loaders_keep_their_order_while_a_third_thread_draws() {
    let _generator = global_generator();
    let settings = Loader::builder(Layout::blocks(2)).seed(9).workers(2);
    let order = || inputs(settings.build(counting(0..2000)).unwrap().tensors().epochs(0..3));
    let (alone, done) = (order(), AtomicBool::new(false));
    let together = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                drop(Tensor::randn([16], FLOAT_CPU));
            }
        });
        let orders = [scope.spawn(order), scope.spawn(order)].map(|loader| loader.join());
        done.store(true, Ordering::Relaxed);
        orders.map(Result::unwrap)
    });
    assert_eq!(together, [alone.clone(), alone]);
}

#[test]
fn a_loader_leaves_the_global_generator_alone() {
    let _generator = global_generator();
    tch::manual_seed(5);
    let expected = Tensor::randn([4], FLOAT_CPU);
    tch::manual_seed(5);
    assert!(!inputs(create_dataloader(SAMPLE_TEXT).build().unwrap().epoch(0)).is_empty());
    assert!(Tensor::randn([4], FLOAT_CPU).equal(&expected));
}

#[test]
fn asking_for_a_gpu_that_is_not_there_is_an_error() {
    let loader = Loader::builder(Layout::blocks(2)).build(counting(0..20)).unwrap();
    let batch = loader.tensors().epoch(0).next().unwrap().unwrap();
    let message = batch.to_device(Device::Cuda(99)).unwrap_err().to_string();
    assert_mentions(&message, &["move a batch to cuda:99"]);
    assert!(!message.contains('\n'), "{message}");
    let pinned = loader.tensors_for(Device::Cuda(0)).epoch(0).next().unwrap();
    assert_eq!(pinned.err(), cuda_devices().err());
}

#[test]
fn epochs_from_the_global_generator_follow_a_script_with_dropout_and_validation() {
    let theirs = python(include_str!("global_rng.py")).finish().json();
    let _generator = global_generator();
    for workers in [0, 2] {
        let settings = Loader::builder(Layout::windows(4, 2)).batch_size(3).workers(workers);
        let train = settings.clone().drop_last(true).build(counting(0..60)).unwrap().tensors();
        let validation = settings.shuffle(false).build(counting(60..80)).unwrap().tensors();
        tch::manual_seed(123);
        let variables = nn::VarStore::new(Device::Cpu);
        let embed =
            InputEmbedding::builder().vocab_size(80).max_length(4).dim(6).build(variables.root()).unwrap();

        let mut ours = Vec::new();
        let mut step = |batch: tokenloom::Result<TensorBatch>, training: bool| {
            let batch = batch.unwrap();
            let x = embed.forward(&batch).unwrap().dropout(0.25, training);
            ours.push(json!([flat(batch.inputs()), flat(&x.detach().view_dtype(Kind::Int))]));
        };
        for _ in 0..3 {
            for (number, batch) in train.epoch_from_global_rng().enumerate() {
                step(batch, true);
                if number % 4 == 1 {
                    validation.epoch_from_global_rng().for_each(|batch| step(batch, false));
                }
            }
            step(train.epoch_from_global_rng().next().unwrap(), false);
        }
        assert_eq!(Value::from(ours), theirs);
    }
}

#[test]
fn create_dataloader_reads_the_end_of_text_as_the_course_does() {
    const COURSE: &str = "import sys, tiktoken
print(tiktoken.get_encoding('r50k_base').encode(sys.argv[1], allowed_special={'<|endoftext|>'}))";
    let text = "Tea? <|endoftext|> In the sunlit terraces";
    let loader = create_dataloader(text).max_length(1).stride(1).batch_size(99).shuffle(false);
    let (ours, theirs) =
        (inputs(loader.build().unwrap().epoch(0)).concat(), python(COURSE).arg(text).finish().json());
    assert!(ours.contains(&50_256));
    assert_eq!(json!(ours).as_array().unwrap(), theirs.as_array().unwrap().split_last().unwrap().1);
    assert!(!inputs(loader.special(Special::Text).build().unwrap().epoch(0)).concat().contains(&50_256));
}

#[test]
fn the_distributed_order_is_distributed_samplers() {
    const SAMPLER: &str = "
import json, sys
from torch.utils.data import DataLoader, DistributedSampler
for line in sys.stdin:
    rows, world, rank, seed, epoch, batch_size, shuffle, drop = json.loads(line)
    sampler = DistributedSampler(range(rows), world, rank, shuffle, seed, drop)
    sampler.set_epoch(epoch)
    print([batch.tolist() for batch in DataLoader(range(rows), batch_size, sampler=sampler)])
";
    let (mut random, mut cases, mut ours) = (fastrand::Rng::with_seed(4), String::new(), Vec::new());
    for _ in 0..150 {
        let (rows, world, seed, epoch) =
            (random.u32(1..40), random.u64(1..7), random.u64(..1 << 40), random.u64(..5));
        let (batch_size, shuffle) = (random.u64(1..6), random.u8(..4) > 0);
        let drop = u64::from(rows) >= world && random.bool();
        let settings = Loader::builder(Layout::blocks(1)).order(Order::TorchDistributed).seed(seed);
        let settings = settings.batch_size(batch_size).shuffle(shuffle).tail(if drop {
            Tail::Drop
        } else {
            Tail::Repeat
        });
        for rank in 0..world {
            cases += &format!("{}\n", json!([rows, world, rank, seed, epoch, batch_size, shuffle, drop]));
            let loader = settings.clone().rank(rank, world).build(counting(0..rows + 1)).unwrap();
            ours.push(json!(inputs(loader.tensors().epoch(epoch))));
        }
    }
    let theirs = python(SAMPLER).finish_with(cases.as_bytes()).json_lines();
    assert_eq!(ours.len(), theirs.len());
    for ((ours, theirs), case) in ours.iter().zip(&theirs).zip(cases.lines()) {
        assert_eq!(ours, theirs, "{case}");
    }
}
