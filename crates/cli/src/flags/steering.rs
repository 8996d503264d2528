//! The flags that change a run on its way.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use tokenloom_data::StepRanges;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Steering")]
pub struct SteeringFlags {
    /// With --resume: let the job's weights, sources and phases replace the state's
    #[arg(long, overrides_with = "no_allow_change")]
    allow_change: bool,
    #[arg(long, hide = true)]
    no_allow_change: bool,
    /// A phase, such as 'from_tokens=1e9, weights=[1,3], length=512, batch_size=8'; may be repeated
    #[arg(long = "phase", value_name = "KEYS", value_parser = table)]
    phases: Vec<Value>,
    /// Pass over these steps, such as 1200-1250,4000, counted from 0 at the run's first start
    #[arg(long, value_name = "STEPS")]
    skip_steps: Option<StepRanges>,
    /// Make padding of the documents in this output of `trace --json`; may be repeated
    #[arg(long, value_name = "FILE")]
    exclude: Vec<PathBuf>,
    /// Serve this source's held-out rows, each once over all ranks
    #[arg(long, value_name = "SOURCE")]
    validate: Option<String>,
}

fn table(keys: &str) -> Result<Value, String> {
    let parsed = tokenloom_base::settings::parse_toml::<Value>(&format!("phase = {{ {keys} }}"));
    parsed.map(|mut all| all["phase"].take()).map_err(|_| "expected KEY=VALUE, KEY=VALUE".into())
}
