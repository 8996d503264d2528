//! From `auto`, `cpu` or `cuda[:N]` to a device that works, or to the reason why there is none.

use std::fmt;

use tch::{Cuda, Device, Kind, Tensor};
use tokenloom_base::{Error, Result, ensure, error};

use crate::Libtorch;
use crate::error::reason;

/// A device that is known to work. It prints as its name, with the reason where `auto` chose it.
#[derive(Clone, Debug)]
pub struct DeviceChoice {
    device: Device,
    reason: Option<String>,
}

impl DeviceChoice {
    /// The device, for `nn::VarStore::new`.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Its name as PyTorch spells it: `cpu` or `cuda:N`.
    pub fn name(&self) -> String {
        device_name(self.device)
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.reason.iter().try_for_each(|reason| write!(f, " (auto: {reason})"))
    }
}

/// The device called `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back on the CPU.
///
/// ```
/// let choice = tokenloom::choose_device("auto")?;
/// println!("training on {choice}");
/// let variables = tokenloom::tch::nn::VarStore::new(choice.device());
/// # Ok::<(), tokenloom::Error>(())
/// ```
pub fn choose_device(name: &str) -> Result<DeviceChoice> {
    let libtorch = Libtorch::loaded()?;
    let (device, reason) = match name.to_ascii_lowercase().as_str() {
        "cpu" => (Device::Cpu, None),
        "auto" => match gpu_count(libtorch) {
            Ok(count) => (Device::Cuda(0), Some(format!("CUDA has {count} GPU(s)"))),
            Err(missing) => (Device::Cpu, Some(missing.what)),
        },
        other => {
            let index = if other == "cuda" { Some("0") } else { other.strip_prefix("cuda:") };
            let index: usize = index.and_then(|index| index.parse().ok()).ok_or_else(|| {
                error!(Settings, "there is no device `{name}`; use auto, cpu, cuda or cuda:N")
            })?;
            check_exists(Device::Cuda(index))?;
            (Device::Cuda(index), None)
        }
    };
    Ok(DeviceChoice { device, reason })
}

/// The number of GPUs. If there is none, the error says whether the link, the driver or the GPU is missing.
pub fn cuda_devices() -> Result<usize> {
    Ok(gpu_count(Libtorch::loaded()?)?)
}

/// Refuses a GPU that is not there.
pub(crate) fn check_exists(device: Device) -> Result<()> {
    if let Device::Cuda(index) = device {
        let count = cuda_devices()?;
        ensure!(index < count, Torch, "there is no cuda:{index}; the last GPU is cuda:{}", count - 1);
    }
    Ok(())
}

pub(crate) fn device_name(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("cuda:{index}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

fn gpu_count(libtorch: &Libtorch) -> Result<usize, Missing> {
    if let Ok(count @ 1..) = usize::try_from(Cuda::device_count()) {
        return Ok(count);
    }
    // The count is 0 whatever the cause. Only an attempt makes libtorch name it.
    let attempt = Tensor::f_empty([1], (Kind::Float, Device::Cuda(0)));
    Err(Missing::diagnose(libtorch.cuda_linked(), &attempt.err().as_ref().map(reason).unwrap_or_default()))
}

struct Missing {
    what: String,
    remedy: &'static str,
}

impl Missing {
    fn diagnose(linked: bool, refusal: &str) -> Self {
        let (what, remedy) = if !linked {
            (
                "CUDA is not linked into this program".into(),
                "build again with LIBTORCH at a CUDA build of PyTorch",
            )
        } else if refusal.contains("no NVIDIA driver") {
            (
                "CUDA is linked, but there is no NVIDIA driver".into(),
                "install one (`nvidia-smi` should work), start a container with `--gpus all`",
            )
        } else if refusal.contains("too old") {
            ("CUDA is linked, but the NVIDIA driver is too old for this libtorch".into(), "update the driver")
        } else {
            (
                format!("CUDA is linked, but the driver offers no GPU ({refusal})"),
                "check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            )
        };
        Self { what, remedy }
    }
}

impl From<Missing> for Error {
    fn from(Missing { what, remedy }: Missing) -> Self {
        error!(Torch, "{what}; {remedy}, or use the device `cpu`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_part_is_told_from_the_others() {
        for (linked, refusal, expected) in [
            (false, "Cannot initialize CUDA without ATen_cuda library.", "is not linked"),
            (true, "Found no NVIDIA driver on your system.", "there is no NVIDIA driver"),
            (true, "The NVIDIA driver on your system is too old (found version 11040).", "driver is too old"),
            (true, "No CUDA GPUs are available", "offers no GPU (No CUDA GPUs are available)"),
        ] {
            let message = Error::from(Missing::diagnose(linked, refusal)).to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
