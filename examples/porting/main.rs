//! A port of `original.py` with one planted bug, which docs/porting.md finds.
//!
//!     cargo run --release --example porting -- rust.safetensors [--fixed]

use std::path::PathBuf;

use clap::Parser;
use tokenloom::tch::{self, Device, Tensor, nn};
use tokenloom::train::{AdamW, LayerNorm, Linear, Recorder, record_output};
use tokenloom::{Result, TokenEmbedding, create_dataloader};

#[derive(Parser)]
struct Flags {
    /// The safetensors file to write
    out: PathBuf,
    /// Leave the bug out
    #[arg(long)]
    fixed: bool,
}

struct Model {
    embedding: TokenEmbedding,
    norm: LayerNorm,
    up: Linear,
    approximate: &'static str,
    down: Linear,
}

impl Model {
    fn new(root: &nn::Path, is_fixed: bool) -> Result<Self> {
        Ok(Self {
            embedding: TokenEmbedding::new(root / "embedding", 50_257, 16)?,
            norm: LayerNorm::new(root / "norm", 16)?,
            up: Linear::new(root / "up", 16, 64)?,
            approximate: if is_fixed { "tanh" } else { "none" },
            down: Linear::new(root / "down", 64, 16)?,
        })
    }

    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self.up.forward(&self.norm.forward(&self.embedding.forward_ids(ids)?)?)?;
        // tokenloom's layers record themselves. Any other takes this call.
        let x = record_output("activation", x.gelu(self.approximate));
        self.down.forward(&x)
    }
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let text = "The ferry crossed at noon, and again when the bell rang on the far bank.";
    let loader = create_dataloader(text).batch_size(2).max_length(4).stride(4).shuffle(false).build()?;
    let batch = loader.epoch(0).next().expect("the text fills a batch")?;

    tch::manual_seed(123);
    let variables = nn::VarStore::new(Device::Cpu);
    let model = Model::new(&variables.root(), flags.fixed)?;
    let mut optimizer = AdamW::builder().learning_rate(0.01).build(&variables)?;

    let mut recorder = Recorder::new().gradients(true);
    recorder.watch(&variables);
    for _ in 0..3 {
        recorder.record("inputs", batch.inputs())?;
        let loss = model.forward(batch.inputs())?.square().mean(None);
        recorder.record("loss", &loss)?;
        loss.backward();
        recorder.step()?;
        optimizer.step()?;
        optimizer.zero_grad()?;
    }
    recorder.save(flags.out)
}
