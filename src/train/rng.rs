//! The states of libtorch's global generators, which dropout and `epoch_from_global_rng` draw from.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};
use tokenloom_base::{Result, error};

use crate::device::{check_exists, device_name};
use crate::error::Doing;
use crate::ffi::settings;

/// `torch.get_rng_state()`, or for a GPU `torch.cuda.get_rng_state(device)`: the same bytes, as a tensor on the CPU.
pub fn get_rng_state(device: Device) -> Result<Tensor> {
    check_exists(device)?;
    settings::rng_state(device).doing(&format!("read the generator of {}", device_name(device)))
}

/// `torch.set_rng_state(state)`, or for a GPU `torch.cuda.set_rng_state(state, device)`.
pub fn set_rng_state(state: &Tensor, device: Device) -> Result<()> {
    set(state, device, false)
}

fn set(state: &Tensor, device: Device, only_check: bool) -> Result<()> {
    check_exists(device)?;
    settings::set_rng_state(device, state, only_check)
        .doing(&format!("set the generator of {}", device_name(device)))
}

/// As a checkpoint holds them, in base64. `cuda` is of the model's GPU, whichever that is.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SavedGenerators {
    cpu: Option<String>,
    cuda: Option<String>,
}

impl SavedGenerators {
    pub fn get(model: Device) -> Result<Self> {
        let text = |device| -> Result<String> {
            let bytes = Vec::<u8>::try_from(get_rng_state(device)?).doing("read a generator's state")?;
            Ok(BASE64_STANDARD.encode(bytes))
        };
        Ok(Self { cpu: Some(text(Device::Cpu)?), cuda: model.is_cuda().then(|| text(model)).transpose()? })
    }

    /// The states that apply to a model on this device, each known to be one that its generator takes.
    pub fn checked(&self, model: Device) -> Result<Vec<(Tensor, Device)>> {
        let states =
            [(self.cpu.as_ref(), Device::Cpu), (self.cuda.as_ref().filter(|_| model.is_cuda()), model)];
        let decode = |text: &String, device| {
            let bytes = BASE64_STANDARD.decode(text);
            let bytes = bytes.map_err(|cause| error!(State, "a generator's state is damaged: {cause}"))?;
            let state = Tensor::f_from_slice(&bytes).doing("hold a generator's state")?;
            set(&state, device, true).map(|()| (state, device))
        };
        states.into_iter().filter_map(|(text, device)| Some(decode(text?, device))).collect()
    }
}
