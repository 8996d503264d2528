//! Step 5: an embedding is a table with one trainable row for each token id.
//!
//! Looking up a row gives what multiplying a one-hot vector by the table gives, without the
//! multiplications. Under one seed, the table is the one that PyTorch draws.

mod common;

use tokenloom::tch::{self, Device, Kind, Tensor, nn};
use tokenloom::{Result, TokenEmbedding, Tokenizer};

fn print_rows(title: &str, rows: &Tensor) {
    println!("{title}:");
    for row in rows.unbind(0) {
        let cells: Vec<_> =
            row.unbind(0).iter().map(|cell| format!("{:7.4}", cell.double_value(&[]))).collect();
        println!("  {}", cells.join(" "));
    }
}

fn main() -> Result<()> {
    tch::manual_seed(123);
    let variables = nn::VarStore::new(Device::Cpu);
    let toy = TokenEmbedding::new(variables.root() / "toy", 6, 3)?;
    print_rows("6 ids, 3 numbers each", toy.weight());
    print_rows("id 3", &toy.forward_ids(&Tensor::from_slice(&[3_i64]))?);

    let ids = Tensor::from_slice(&[5_i64, 1, 3, 2]);
    let looked_up = toy.forward_ids(&ids)?;
    print_rows("ids 5, 1, 3, 2", &looked_up);
    let multiplied = ids.one_hot(6).to_kind(Kind::Float).matmul(toy.weight());
    println!("equals one-hot times the table: {}\n", looked_up.equal(&multiplied));

    let tokenizer = Tokenizer::gpt2();
    let real = TokenEmbedding::new(variables.root() / "real", tokenizer.vocab_size(), 3)?;
    let start: Vec<i64> = tokenizer.encode(&common::text()?)?.into_iter().take(4).map(i64::from).collect();
    print_rows(&format!("the text starts with {start:?}"), &real.forward_ids(&Tensor::from_slice(&start))?);
    Ok(())
}
