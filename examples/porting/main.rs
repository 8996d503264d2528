//! A port of `original.py` with one planted bug, which docs/porting.md finds.
//!
//!     cargo run --release --example porting -- rust.safetensors [--fixed]

use std::path::PathBuf;

use clap::Parser;
use tokenloom::tch::{self, Device, nn};
use tokenloom::train::{LayerNorm, Linear, Recorder};
use tokenloom::{InputEmbedding, create_dataloader};

#[derive(Parser)]
struct Flags {
    /// The safetensors file to write
    out: PathBuf,
    /// Leave the bug out
    #[arg(long)]
    fixed: bool,
}

fn main() -> tokenloom::Result<()> {
    let flags = Flags::parse();
    let text = "The ferry crossed at noon, and again when the bell rang on the far bank.";
    let loader = create_dataloader(text).batch_size(2).max_length(4).stride(4).shuffle(false).build()?;
    let batch = loader.epoch(0).next().expect("the text fills a batch")?;

    tch::manual_seed(123);
    let variables = nn::VarStore::new(Device::Cpu);
    let root = variables.root();
    let embedding = InputEmbedding::builder().vocab_size(50_257).max_length(4).dim(16).build(&root)?;
    let norm = LayerNorm::new(&root / "norm", 16)?;
    let up = Linear::new(&root / "up", 16, 64)?;
    let down = Linear::new(&root / "down", 64, 16)?;

    let mut recorder = Recorder::new();
    recorder.record("inputs", batch.inputs())?;
    let x = embedding.forward(&batch)?;
    recorder.record("embedded", &x)?;
    let x = up.forward(&norm.forward(&x)?)?;
    recorder.record("up", &x)?;
    let x = x.gelu(if flags.fixed { "tanh" } else { "none" });
    recorder.record("activated", &x)?;
    let loss = down.forward(&x)?.square().mean(None);
    recorder.record("loss", &loss)?;
    loss.backward();
    recorder.record("up.weight.grad", &up.weight().grad())?;
    recorder.save(flags.out)
}
