//! The command line and the config file, folded together and checked.

use std::path::PathBuf;

use clap::Parser;
use serde::{Deserialize, Serialize};
use tokenloom::{Config, Positions};

use crate::Result;

/// Trains a small GPT, with the losses of its PyTorch twin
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

table!(Model { layers: u16 = 2, heads: u16 = 4, dropout: f64 = 0.1 });
table!(Optimizer {
    learning_rate: f64 = 1e-3,
    warmup_steps: u32 = 0,
    beta1: f64 = 0.9,
    beta2: f64 = 0.999,
    weight_decay: f64 = 0.1,
});
table!(Validation { every: u64 = 20, batches: usize = 4, inputs: Vec<PathBuf> = Vec::new() });
table!(Saving { every: u64 = 50 });
table!(Sample { prompt: String = "The".into(), tokens: u32 = 40, temperature: f64 = 0.8 });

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
        let mut given = Config::default();
        (given.inputs, given.steps) = (flags.inputs.clone(), flags.steps);
        (given.device, given.out) = (flags.device.clone(), flags.out.clone());
        let job = job.overlaid(&given)?;
        if let Some(fault) = fault(&job, &tables) {
            return Err(format!("{}: {fault}", flags.config.display()).into());
        }
        let steps =
            job.steps.filter(|&steps| steps > 0).ok_or("set `steps` or pass --steps, to at least 1")?;
        let out = job.out.clone().ok_or("set `out` or pass --out, to a folder for the checkpoint")?;
        Ok(Self { flags, job, tables, steps, out })
    }
}

fn fault(job: &Config, Tables { model, validation, sample, .. }: &Tables) -> Option<String> {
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
            sample.temperature >= 1e-3,
            format!("temperature is {}, and must be at least 0.001", sample.temperature),
        ),
        (!sample.prompt.is_empty(), "the sample's prompt is empty".into()),
        (validation.batches > 0, "validation needs at least 1 batch; `every = 0` turns it off".into()),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
}
