//! A run's whole state in one safetensors file, so that one rename replaces all of it or none.
//!
//! The weights have their own names. AdamW's moments are `optimizer.exp_avg.NAME` and
//! `optimizer.exp_avg_sq.NAME`. The rest is JSON under the metadata key `tokenloom.checkpoint`, the generators'
//! states included: as tensors they would be refused by a release that does not know them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::{Device, Tensor};
use tokenloom_base::{Result, ensure, error};
use tokenloom_data::{State, TensorFile};

use super::adamw::{Moments, Steps};
use super::rng::{SavedGenerators, set_rng_state};
use super::weights::{by_name, write_tensors};
use super::{AdamW, GradScalerState, StateDict};
use crate::error::Doing;

const KEY: &str = "tokenloom.checkpoint";
const VERSION: u64 = 1;

/// Where a run stands. It is saved together with an optimizer's state, the variables that it trains, and the
/// states of libtorch's global generators: the CPU's, and that of the variables' GPU.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The steps that are done.
    pub step: u64,
    /// The state of the last batch that was trained on.
    pub loader: State,
    /// Any text that the program wants back, such as its losses so far.
    pub note: String,
    /// For training in fp16.
    pub scaler: Option<GradScalerState>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    step: u64,
    loader: String,
    note: String,
    optimizer_steps: BTreeMap<String, u64>,
    #[serde(default)]
    generators: SavedGenerators,
    #[serde(skip_serializing_if = "Option::is_none")]
    scaler: Option<GradScalerState>,
}

impl Checkpoint {
    /// The place after `step` steps, with an empty note.
    pub fn new(step: u64, loader: State) -> Self {
        Self { step, loader, note: String::new(), scaler: None }
    }

    /// Writes this, the optimizer's moments and its variables, and the generators as they are now. If that fails, or
    /// the process is killed, the file that was at `path` is still whole.
    pub fn save(&self, path: impl AsRef<Path>, optimizer: &AdamW) -> Result<()> {
        let variables = by_name(&optimizer.variables);
        let steps = optimizer.moments.iter().map(|(name, held)| Ok((name.clone(), held.steps.count()?)));
        let record = Record {
            version: VERSION,
            step: self.step,
            loader: self.loader.to_json(),
            note: self.note.clone(),
            optimizer_steps: steps.collect::<Result<_, _>>().doing("read the optimizer's steps")?,
            generators: SavedGenerators::get(device_of(&variables))?,
            scaler: self.scaler,
        };
        let tensors = listed(variables, &optimizer.moments);
        write_tensors(path.as_ref(), &tensors, &[("format", "pt".into()), (KEY, json!(record).to_string())])
    }

    /// Sets the optimizer's moments, its variables and the generators from a file, and returns the rest. The
    /// optimizer's settings stay as they are, and so does a generator that the file has no state of. After an error
    /// about the file, nothing has changed.
    pub fn restore(path: impl AsRef<Path>, optimizer: &mut AdamW) -> Result<Self> {
        let file = TensorFile::open(&path)?;
        let in_file = |error: tokenloom_base::Error| error.at(path.as_ref().display());
        let record = read_record(&file).map_err(in_file)?;
        let loader = State::from_json(&record.loader).map_err(in_file)?;

        let (variables, mut moments) = (by_name(&optimizer.variables), BTreeMap::new());
        let generators = record.generators.checked(device_of(&variables)).map_err(in_file)?;
        for (name, steps) in record.optimizer_steps {
            // A variable that the model lacks is reported below, with its shape.
            let Some(variable) = variables.get(&name) else { continue };
            let blank =
                || variable.f_detach().and_then(|like| like.f_empty_like()).doing("make room for moments");
            moments
                .insert(name, Moments { steps: Steps::Host(steps), exp_avg: blank()?, exp_avg_sq: blank()? });
        }
        StateDict::of_file(file)?.fill(&listed(variables, &moments).into_iter().collect(), false)?;
        optimizer.moments = moments;
        generators.iter().try_for_each(|(state, device)| set_rng_state(state, *device))?;
        Ok(Self { step: record.step, loader, note: record.note, scaler: record.scaler })
    }
}

fn device_of(variables: &BTreeMap<String, Tensor>) -> Device {
    variables.values().map(Tensor::device).find(|device| device.is_cuda()).unwrap_or(Device::Cpu)
}

fn listed(variables: BTreeMap<String, Tensor>, moments: &BTreeMap<String, Moments>) -> Vec<(String, Tensor)> {
    let moments = moments.iter().flat_map(|(name, held)| {
        [("exp_avg", &held.exp_avg), ("exp_avg_sq", &held.exp_avg_sq)]
            .map(|(part, tensor)| (format!("optimizer.{part}.{name}"), tensor.shallow_clone()))
    });
    variables.into_iter().chain(moments).collect()
}

fn read_record(file: &TensorFile) -> Result<Record> {
    let text = file.metadata(KEY).ok_or_else(|| {
        error!(State, "this holds tensors, but is no checkpoint; read weights with `load_weights`")
    })?;
    let damaged = |cause| error!(State, "the checkpoint's record is damaged: {cause}");
    let record: Value = serde_json::from_str(text).map_err(damaged)?;
    let version = &record["version"];
    ensure!(
        *version == VERSION,
        State,
        "the checkpoint has version {version}, and this release reads {VERSION}; upgrade tokenloom"
    );
    serde_json::from_value(record).map_err(damaged)
}
