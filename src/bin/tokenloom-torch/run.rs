//! `tokenloom run`: text to batches to embeddings on the device.

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use tokenloom::tch::{self, Device, nn};
use tokenloom::{
    Config, InputEmbedding, Loader, ReadReport, Result, SourceReport, TensorBatch, choose_device,
};
use tokenloom_base::ensure;
use tokenloom_base::machine::free_memory_bytes;
use tokenloom_cli::{Outcome, grouped, note, print, print_lines};

use crate::dump::Dump;

#[derive(Default, Serialize)]
struct Summary {
    device: String,
    /// What became of the records that were read.
    read: ReadReport,
    /// The documents in the data, or in the side of a split that is served, if they are recorded.
    data_documents: Option<u64>,
    /// The tokens in the data. A stream does not count them.
    data_tokens: Option<u64>,
    batches: u64,
    /// The input tokens that were embedded, padding aside.
    tokens: u64,
    loss_tokens: u64,
    parameters: u64,
    /// Of the first batch's embeddings.
    shape: Vec<i64>,
    first_values: Vec<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<SourceReport>,
    load_seconds: f64,
    embed_seconds: f64,
}

pub fn run(config: &Config, json: bool, dump: Option<&Path>) -> Outcome {
    let choice = choose_device(config.device())?;
    let (device, mut dump) = (choice.device(), dump.map(Dump::new).transpose()?);
    if config.inputs.is_empty() && config.sources.is_empty() {
        note("no input was named, so this is the built-in sample");
    }
    let started = Instant::now();
    let loader = Loader::from(tokenloom_cli::load(config)?).tensors_on(device);
    let mut summary = Summary {
        device: choice.name(),
        load_seconds: started.elapsed().as_secs_f64(),
        ..Summary::default()
    };

    let variables = nn::VarStore::new(device);
    let embedding = InputEmbedding::for_job(config, loader.tokenizer(), variables.root())?;
    summary.parameters = variables.trainable_variables().iter().map(|weight| weight.numel() as u64).sum();
    if let Some(dump) = &mut dump {
        dump.add("token_embedding.weight", embedding.token().weight())?;
        embedding
            .position()
            .map(|position| dump.add("position_embedding.weight", position.weight()))
            .transpose()?;
    }
    if let (Some(positions), None) = (config.positions, embedding.position()) {
        note(format_args!("{positions} positions act in attention, so the embeddings are the tokens' alone"));
    }

    let (started, _no_gradients) = (Instant::now(), tch::no_grad_guard());
    let mut state = config.follow(&loader)?.state;
    // Reading them waits for the device, so that is left to the end.
    let mut first_values = Vec::new();
    for (step, batch) in config.batches(&loader)?.enumerate() {
        let batch = batch?;
        if step == 0 && device == Device::Cpu {
            check_fits(&batch, config.dim())?;
        }
        let embeddings = embedding.forward(&batch)?;
        if step == 0 {
            summary.shape = embeddings.size();
            first_values = embeddings.get(0).get(0).slice(0, 0, 4, 1).copy().unbind(0);
        }
        if let Some(dump) = &mut dump {
            let mut tensors = batch.named_tensors().chain([("embeddings", &embeddings)]);
            tensors.try_for_each(|(name, tensor)| dump.add(&format!("{name}.{step}"), tensor))?;
        }
        let info = batch.info();
        summary.batches += 1;
        summary.tokens += (info.rows * info.width) as u64 - info.padding;
        summary.loss_tokens += info.loss_tokens;
        state.clone_from(&info.state);
    }
    if let Device::Cuda(index) = device {
        tch::Cuda::synchronize(index as i64);
    }
    summary.embed_seconds = started.elapsed().as_secs_f64();
    summary.first_values = first_values.iter().map(|value| value.double_value(&[]) as f32).collect();

    dump.map(Dump::write).transpose()?;
    config.save_state.iter().try_for_each(|path| state.save(path))?;
    summary.read = loader.read_report();
    summary.data_documents = loader.document_count();
    summary.data_tokens = loader.coverage().map(|coverage| coverage.tokens);
    summary.sources = loader.mixture_report(&state);
    tokenloom_cli::streamed(config, &loader);
    match json {
        true => print(serde_json::to_string(&summary)?)?,
        false => print_lines(&summary.lines(choice.to_string()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Linux would grant the memory, and kill the process as it is filled.
fn check_fits(batch: &TensorBatch, dim: u64) -> Result<()> {
    let (rows, width) = (batch.info().rows, batch.info().width);
    let tensors = if batch.position_ids().is_some() { 2.0 } else { 1.0 };
    let (needed, free) =
        (tensors * (rows * width * size_of::<f32>()) as f64 * dim as f64, free_memory_bytes() as f64);
    ensure!(
        needed <= free,
        Limit,
        "embeddings of [{rows}, {width}, {dim}] need {:.1} GB, but {:.1} GB of memory is free; \
         lower --batch-size, --max-length or --dim",
        needed / 1e9,
        free / 1e9
    );
    Ok(())
}

impl Summary {
    fn lines(&self, device: String) -> Vec<(&'static str, String)> {
        let mut lines = vec![("device", device)];
        let documents = format!("{} document(s)", grouped(self.data_documents.unwrap_or(0)));
        lines.push(match self.data_tokens {
            Some(tokens) => (
                "data",
                format!("{} tokens in {documents}, loaded in {:.3} s", grouped(tokens), self.load_seconds),
            ),
            None => ("data", format!("a stream of {documents}")),
        });
        lines.extend(self.sources.iter().map(|SourceReport { name, share, passes, .. }| {
            ("source", format!("{name}: {:.1}% of the rows, {passes:.2} passes", share * 100.0))
        }));
        lines.push(("weights", format!("{} trainable numbers", grouped(self.parameters))));
        let rate = (self.tokens as f64 / self.embed_seconds) as u64;
        let [batches, tokens, rate] = [self.batches, self.tokens, rate].map(grouped);
        lines.push((
            "batches",
            format!("{batches}, with {tokens} tokens, in {:.3} s ({rate} tokens/s)", self.embed_seconds),
        ));
        if self.batches > 0 {
            lines.push(("embeddings", format!("{:?}, starting {:.4?}", self.shape, self.first_values)));
        }
        lines
    }
}
