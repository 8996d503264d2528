//! The command line and the config file, folded together and checked.

use std::path::PathBuf;

use clap::Parser;
use serde::{Deserialize, Serialize};
use tokenloom::tch::Kind;
use tokenloom::train::LambdaLR;
use tokenloom::{Config, Positions};

use crate::Result;

/// Trains a GPT, with the losses of its PyTorch twin
#[derive(Parser)]
pub struct Flags {
    /// A TOML file, such as configs/train_gpt.toml
    pub config: PathBuf,
    /// Files, folders or stores to train on, in place of the config's
    pub inputs: Vec<PathBuf>,
    /// The step to stop after
    #[arg(long)]
    pub steps: Option<u64>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long)]
    pub device: Option<String>,
    /// The folder for the checkpoint and the plot
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Go on from that folder's checkpoint
    #[arg(long, conflicts_with = "overwrite")]
    pub resume: bool,
    /// Start afresh, and replace that folder's checkpoint
    #[arg(long)]
    pub overwrite: bool,
    /// Write each batch, each loss and the last weights, for `tokenloom diff`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Print the summary as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tables {
    pub model: Model,
    pub optimizer: Optimizer,
    pub precision: Precision,
    pub validation: Validation,
    pub checkpoint: Saving,
    pub sample: Sample,
}

/// Declares a table, with each key beside its default.
macro_rules! table {
    ($name:ident { $($key:ident: $type:ty = $default:expr),+ $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $(pub $key: $type),+ }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default),+ }
            }
        }
    };
}

table!(Model {
    layers: u16 = 2,
    heads: u16 = 4,
    dropout: f64 = 0.1,
    bias: bool = true,
    norm: NormKind = NormKind::Layer,
    activation: Activation = Activation::GeluPytorchTanh,
    tie_weights: bool = false,
    context_length: u64 = 0,
    init_std: f64 = 0.0,
    pretrained: String = String::new(),
});
table!(Optimizer {
    learning_rate: f64 = 1e-3,
    warmup_steps: u32 = 0,
    beta1: f64 = 0.9,
    beta2: f64 = 0.999,
    weight_decay: f64 = 0.1,
    decay: Decay = Decay::None,
    decay_steps: u64 = 0,
    min_lr_rate: f64 = 0.1,
    max_grad_norm: f64 = 0.0,
    micro_batches: usize = 1,
    fused: bool = false,
});
table!(Precision { autocast: Autocast = Autocast::None, tf32: bool = false, deterministic: bool = false });
table!(Validation { every: u64 = 20, batches: usize = 4, inputs: Vec<PathBuf> = Vec::new() });
table!(Saving { every: u64 = 50 });
table!(Sample { prompt: String = "The".into(), tokens: u32 = 40, temperature: f64 = 0.8, top_k: u64 = 0 });

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NormKind {
    Layer,
    Rms,
}

/// Two forms of one function, under transformers' names. They differ in the last bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    GeluPytorchTanh,
    GeluNew,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decay {
    None,
    Cosine,
    Linear,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Autocast {
    None,
    Bf16,
    Fp16,
}

impl Optimizer {
    pub fn schedule(&self, steps: u64) -> LambdaLR {
        let (warmup, total) =
            (self.warmup_steps.into(), if self.decay_steps > 0 { self.decay_steps } else { steps });
        match self.decay {
            Decay::None => LambdaLR::constant_with_warmup(warmup),
            Decay::Cosine => LambdaLR::cosine_with_warmup(warmup, total, self.min_lr_rate),
            Decay::Linear => LambdaLR::linear_with_warmup(warmup, total),
        }
    }
}

impl Precision {
    pub fn kind(&self) -> Kind {
        match self.autocast {
            Autocast::None => Kind::Float,
            Autocast::Bf16 => Kind::BFloat16,
            Autocast::Fp16 => Kind::Half,
        }
    }
}

pub struct Settings {
    pub flags: Flags,
    pub job: Config,
    pub tables: Tables,
    pub steps: u64,
    pub out: PathBuf,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let flags = Flags::parse();
        let (job, mut tables) = Config::load_with::<Tables>(&flags.config)?;
        for input in &mut tables.validation.inputs {
            *input = flags.config.with_file_name("").join(&*input);
        }
        let pretrained = &mut tables.model.pretrained;
        if !pretrained.is_empty() && !pretrained.starts_with("hf:") {
            *pretrained = flags.config.with_file_name("").join(&*pretrained).display().to_string();
        }
        let mut given = Config::default();
        (given.inputs, given.steps) = (flags.inputs.clone(), flags.steps);
        (given.device, given.out) = (flags.device.clone(), flags.out.clone());
        let job = job.overlaid(&given)?;
        if let Some(fault) = fault(&job, &tables) {
            return Err(format!("{}: {fault}", flags.config.display()).into());
        }
        // With no step, it only samples from pretrained weights.
        let steps = job.steps.filter(|&steps| steps > 0 || !tables.model.pretrained.is_empty());
        let steps = steps.ok_or("set `steps` or pass --steps, to at least 1")?;
        let out = job.out.clone().ok_or("set `out` or pass --out, to a folder for the checkpoint")?;
        Ok(Self { flags, job, tables, steps, out })
    }

    /// The rows of the position table.
    pub fn context_length(&self) -> u64 {
        self.tables.model.context_length.max(self.job.max_length())
    }
}

fn fault(job: &Config, Tables { model, optimizer, validation, sample, .. }: &Tables) -> Option<String> {
    let unused = [
        ("resume", job.resume.is_some()),
        ("save_state", job.save_state.is_some()),
        ("split", job.split.is_some()),
        ("stream", job.stream.is_some()),
        ("rank", job.rank.is_some()),
        ("world_size", job.world_size.is_some()),
        ("epochs", job.epochs.is_some()),
    ];
    if let Some((key, _)) = unused.iter().find(|(_, given)| *given) {
        return Some(format!("train_gpt has no use for `{key}`; leave it out"));
    }
    let (dim, heads) = (job.dim(), u64::from(model.heads));
    let added = matches!(job.positions.unwrap_or_default(), Positions::Learned | Positions::Sinusoidal);
    let rules = [
        (added, "this model's positions must be `learned` or `sinusoidal`".into()),
        (heads > 0 && dim % heads == 0, format!("{heads} heads do not divide a dim of {dim}")),
        (
            (0.0..1.0).contains(&model.dropout),
            format!("dropout is {}, and must be from 0 to below 1", model.dropout),
        ),
        (
            (1e-3..f64::INFINITY).contains(&sample.temperature) || sample.temperature == 0.0,
            format!("temperature is {}, and must be 0 or at least 0.001", sample.temperature),
        ),
        (
            model.context_length == 0 || model.context_length >= job.max_length(),
            format!("context_length is {}, and must be at least max_length", model.context_length),
        ),
        (model.init_std >= 0.0, format!("init_std is {}, and must be a number from 0", model.init_std)),
        (
            (0.0..=1.0).contains(&optimizer.min_lr_rate),
            format!("min_lr_rate is {}, and must be from 0 to 1", optimizer.min_lr_rate),
        ),
        (
            optimizer.max_grad_norm >= 0.0,
            format!("max_grad_norm is {}, and must be a number from 0", optimizer.max_grad_norm),
        ),
        (optimizer.micro_batches > 0, "micro_batches is 0, and must be at least 1".into()),
        (!sample.prompt.is_empty(), "the sample's prompt is empty".into()),
        (validation.batches > 0, "validation needs at least 1 batch; `every = 0` turns it off".into()),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
}
