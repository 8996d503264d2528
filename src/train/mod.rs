//! What a model needs in order to train as it does in PyTorch, and to prove that it does.
//!
//! Under one seed the layers start with PyTorch's weights, and [`AdamW`] takes PyTorch's steps. A
//! [`Checkpoint`] resumes a run exactly. A [`Recorder`] writes tensors for `tokenloom diff`.
//! The pieces have PyTorch's names, and the loop is yours.
//!
//! ```
//! use tokenloom::tch::{self, Device, Kind, Tensor, nn};
//! use tokenloom::train::{AdamW, Linear};
//!
//! tch::manual_seed(123);
//! let variables = nn::VarStore::new(Device::Cpu);
//! let layer = Linear::new(variables.root() / "layer", 4, 2)?;
//! let mut optimizer = AdamW::builder().learning_rate(0.01).build(&variables)?;
//! layer.forward(&Tensor::ones([3, 4], (Kind::Float, Device::Cpu)))?.square().mean(None).backward();
//! optimizer.step()?;
//! optimizer.zero_grad()?;
//! # Ok::<(), tokenloom::Error>(())
//! ```

mod accumulation;
mod adamw;
mod checkpoint;
mod clip;
mod gradients;
mod layers;
pub(crate) mod recorder;
mod rng;
mod sampling;
mod scaler;
mod schedule;
mod state_dict;
mod switches;
pub(crate) mod weights;

pub use accumulation::MicroBatches;
pub use adamw::{AdamW, AdamWBuilder};
pub use checkpoint::Checkpoint;
pub use clip::clip_grad_norm_;
pub use layers::{LayerNorm, Linear, RMSNorm, normal_};
pub use recorder::{LayerName, Recorder, record_output};
pub use rng::{get_rng_state, set_rng_state};
pub use sampling::sample_top_k;
pub use scaler::{GradScaler, GradScalerBuilder, GradScalerState};
pub use schedule::LambdaLR;
pub use state_dict::StateDict;
pub use switches::{SwitchGuard, allow_tf32, autocast, use_deterministic_algorithms};
pub use weights::{load_weights, save_weights};
