//! Step 6: a token's vector is the same wherever the token stands, so a vector for its place is added.
//!
//! GPT-2 learns one for each position, and can go no further than its table. The first Transformer
//! added fixed waves, which exist for any position. Relative schemes add nothing to the input: they
//! tell attention how far apart two tokens are.

mod common;

use tokenloom::tch::{self, Device, Kind, Tensor, nn};
use tokenloom::{InputEmbedding, Positions, Result, create_dataloader};

const LENGTH: i64 = 4;
const DIM: i64 = 256;

/// The first four numbers of a tensor.
fn start(tensor: &Tensor) -> String {
    let flat = tensor.flatten(0, -1);
    (0..4).map(|at| format!("{:.4}", flat.double_value(&[at]))).collect::<Vec<_>>().join(" ")
}

fn main() -> Result<()> {
    let text = common::text()?;
    let loader =
        create_dataloader(&text).batch_size(8).max_length(LENGTH as u64).stride(5).shuffle(false).build()?;
    let batch = loader.epoch(0).next().expect("an epoch has at least one batch")?;

    tch::manual_seed(123);
    let variables = nn::VarStore::new(Device::Cpu);
    let sizes = InputEmbedding::builder().vocab_size(50_257).max_length(LENGTH as u64).dim(DIM as u64);
    let embed = sizes.build(variables.root())?;
    let learned = embed.position().expect("learned positions have a table");
    let (tokens, places) = (embed.token().forward(&batch)?, learned.forward(&batch)?);
    let sum = embed.forward(&batch)?;
    println!("inputs: {:?}", batch.inputs().size());
    println!("token embeddings: {:?}", tokens.size());
    println!("position embeddings: {:?}", places.size());
    println!("input embeddings: {:?}", sum.size());
    println!("every row gets the same positions: {}", sum.equal(&(tokens + &places)));
    println!("the sum starts: {}", start(&sum));
    println!("spread of the token table: {:.4}\n", embed.token().weight().std(true).double_value(&[]));

    let positions = Tensor::arange(LENGTH, (Kind::Int64, Device::Cpu));
    let list = |row: &Tensor| row.iter::<i64>().into_iter().flatten().collect::<Vec<_>>();
    println!("positions: {:?}", list(&positions));
    println!("learned, position 1: {}", start(&places.get(1)));
    if let Err(refusal) = learned.first(LENGTH as u64 + 1) {
        println!("learned, position {LENGTH}: {refusal}");
    }
    let fixed = sizes.positions(Positions::Sinusoidal).max_length(1001).build_position(variables.root())?;
    println!("fixed, position 1: {}", start(&fixed.weight().get(1)));
    println!("fixed, position 1000: {}", start(&fixed.weight().get(1000)));
    println!("relative, from each token back to those it sees:");
    for (row, distances) in (positions.unsqueeze(1) - &positions).unbind(0).iter().enumerate() {
        println!("  {:?}", &list(distances)[..=row]);
    }
    Ok(())
}
