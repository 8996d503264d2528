//! Step 4: a window slides over the tokens, and each stop is one row of inputs and targets.
//!
//! A stride below the length shows tokens more than once. A stride equal to it trains each pair of
//! neighbours once. A longer stride leaves pairs between the windows that are never trained.

mod common;

use tokenloom::tch::Tensor;
use tokenloom::{Dataset, Layout, Result, Store, TensorBatch, Tokenizer, create_dataloader};

fn print_batch(batch: &TensorBatch) {
    let ids = |row: &Tensor| row.iter::<i64>().into_iter().flatten().collect::<Vec<_>>();
    for (inputs, targets) in batch.inputs().unbind(0).iter().zip(&batch.targets().unbind(0)) {
        println!("  {:?} -> {:?}", ids(inputs), ids(targets));
    }
}

fn main() -> Result<()> {
    let text = common::text()?;
    let windows = create_dataloader(&text).max_length(4).shuffle(false);
    for (title, arguments, batches) in [
        ("stride 1, two batches of 1", windows.stride(1).batch_size(1), 2),
        ("stride 5, a batch of 8", windows.stride(5).batch_size(8), 1),
        ("the same, shuffled with seed 123", windows.stride(5).batch_size(8).shuffle(true), 1),
    ] {
        println!("{title}:");
        for batch in arguments.build()?.epoch(0).take(batches) {
            print_batch(&batch?);
        }
    }

    println!("\nunder the loader is a dataset, with a length and an index:");
    let store = Store::from_text(&text, &Tokenizer::gpt2())?;
    for stride in [1, 4, 5] {
        let dataset = Dataset::new(store.clone(), Layout::windows(4, stride))?;
        let coverage = dataset.coverage();
        println!(
            "  stride {stride}: {} windows, window 1 is {:?}, {} of {} pairs untrained",
            dataset.len(),
            dataset.get(1)?.inputs,
            coverage.untrained_pairs,
            coverage.pairs
        );
    }
    Ok(())
}
