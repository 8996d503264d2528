//! What a model needs in order to train as it does in PyTorch, and to prove that it does.
//!
//! Under one seed the layers start with PyTorch's weights, and [`AdamW`] takes PyTorch's steps. A
//! [`Checkpoint`] resumes a run exactly. A [`Recorder`] writes tensors for `tokenloom diff`.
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

mod adamw;
mod checkpoint;
mod layers;
mod recorder;
pub(crate) mod weights;

pub use adamw::{AdamW, AdamWBuilder};
pub use checkpoint::Checkpoint;
pub use layers::{LayerNorm, Linear};
pub use recorder::Recorder;
pub use weights::{load_weights, save_weights};
