//! Rotary positions, in Llama's form: channel i of a head turns with channel i + head_dim / 2.
//!
//! The operations are those of Hugging Face's Llama, in their order, so that the bits are too.

use tch::{Kind, Tensor, kind::FLOAT_CPU};
use tokenloom_base::{Result, ensure, error};

use crate::TensorBatch;
use crate::error::Doing;

/// Turns queries and keys so that their product depends only on how far apart they stand.
/// It has no weights and no longest position.
///
/// ```
/// # use tokenloom::{Rotary, tch::{Tensor, kind::FLOAT_CPU}};
/// # let loader = tokenloom::create_dataloader(tokenloom::SAMPLE_TEXT).max_length(16).build()?;
/// # let batch = loader.epoch(0).next().unwrap()?;
/// # let [queries, keys] = [0; 2].map(|_| Tensor::ones([4, 2, 16, 64], FLOAT_CPU));
/// let rotation = Rotary::new(64, 10_000.0)?.at(&batch)?; // once for all layers
/// let (queries, keys) = (rotation.apply(&queries)?, rotation.apply(&keys)?);
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct Rotary {
    frequencies: Tensor,
}

/// The angles of one batch.
#[derive(Debug)]
pub struct Rotation {
    cos: Tensor,
    sin: Tensor,
}

impl Rotary {
    /// For heads of `head_dim` channels. `base` is Hugging Face's `rope_theta`, most often 10,000.
    pub fn new(head_dim: u64, base: f64) -> Result<Self> {
        let fits = (2..=1 << 20).contains(&head_dim) && head_dim.is_multiple_of(2);
        ensure!(
            fits,
            Settings,
            "rotary positions turn pairs of channels, so a head needs an even number up to 2^20, not {head_dim}"
        );
        ensure!(base.is_finite() && base > 0.0, Settings, "the rotary base is {base}, and must be above 0");
        let frequencies = || {
            let exponents = Tensor::f_arange_start_step(0, head_dim as i64, 2, FLOAT_CPU)?
                .f_div_scalar(head_dim as i64)?;
            Tensor::f_pow_scalar(base, &exponents)?.f_reciprocal()
        };
        Ok(Self { frequencies: frequencies().doing("make rotary frequencies")? })
    }

    /// The angles for a batch, at its own positions if it has any, on its device.
    pub fn at(&self, batch: &TensorBatch) -> Result<Rotation> {
        self.at_positions(&batch.positions()?)
    }

    /// The angles for positions of `[rows, length]`, or of `[1, length]` for all rows.
    pub fn at_positions(&self, positions: &Tensor) -> Result<Rotation> {
        ensure!(
            positions.dim() == 2,
            Input,
            "positions must be [rows, length], but are {:?}",
            positions.size()
        );
        let rotation = || {
            let device = positions.device();
            let frequencies = self.frequencies.f_to_device_(device, Kind::Float, device.is_cuda(), false)?;
            let half =
                positions.f_unsqueeze(1)?.f_unsqueeze(3)?.f_to_kind(Kind::Float)?.f_mul(&frequencies)?;
            let angles = Tensor::f_cat(&[&half, &half], -1)?;
            Ok(Rotation { cos: angles.f_cos()?, sin: angles.f_sin()? })
        };
        rotation().doing("make rotary angles")
    }
}

impl Rotation {
    /// Turns queries or keys of `[rows, heads, length, head_dim]`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let (expected, found) = (self.cos.size(), x.size());
        if found.len() != 4 || found[2..] != expected[2..] || ![1, found[0]].contains(&expected[0]) {
            let rows = if expected[0] == 1 { "rows".into() } else { expected[0].to_string() };
            return Err(error!(
                Input,
                "expected [{rows}, heads, {}, {}] to rotate, found {found:?}", expected[2], expected[3]
            ));
        }
        let rotate = || {
            let (kind, halves) = (x.f_kind()?, x.f_chunk(2, -1)?);
            let turned = Tensor::f_cat(&[&halves[1].f_neg()?, &halves[0]], -1)?;
            x.f_mul(&self.cos.f_to_kind(kind)?)?.f_add(&turned.f_mul(&self.sin.f_to_kind(kind)?)?)
        };
        rotate().doing("apply rotary positions")
    }
}
