//! Text in, training tensors out, with the same numbers as PyTorch.

#[cfg(feature = "torch")]
mod device;
#[cfg(feature = "torch")]
mod error;
#[cfg(feature = "torch")]
mod link;
#[cfg(feature = "torch")]
mod mask;

#[cfg(feature = "torch")]
pub use tch;
pub use tokenloom_data::*;

#[cfg(feature = "torch")]
pub use crate::{
    device::{DeviceChoice, choose_device, cuda_devices},
    link::Libtorch,
    mask::{additive_mask, block_diagonal_mask, causal_mask},
};
