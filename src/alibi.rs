//! ALiBi: each head's attention scores fall in proportion to distance.
//!
//! The slopes are BLOOM's. BLOOM adds slope × the key's position, which differs from slope × distance
//! by one constant a query, and so gives the same attention. Distances stay exact in 16 bits where it counts.

use tch::{Device, Kind, TchError, Tensor};
use tokenloom_base::{Result, ensure};

use crate::TensorBatch;
use crate::checks::check_float;
use crate::error::Doing;

/// Makes a bias for attention's scores. It has no weights and no longest position.
///
/// ```
/// # use tokenloom::{Alibi, tch::Kind};
/// # let loader = tokenloom::create_dataloader(tokenloom::SAMPLE_TEXT).max_length(16).build()?;
/// # let batch = loader.epoch(0).next().unwrap()?;
/// let bias = Alibi::new(12)?.bias(&batch, Kind::Float)?; // attention's `attn_mask`
/// assert_eq!(bias.size(), [4, 12, 16, 16]);
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct Alibi {
    slopes: Tensor,
}

impl Alibi {
    /// For this many heads.
    pub fn new(heads: u64) -> Result<Self> {
        ensure!((1..=1 << 16).contains(&heads), Settings, "ALiBi needs from 1 to 65536 heads, not {heads}");
        let (heads, whole) = (heads as i64, 1_i64 << heads.ilog2());
        // Powers of 2^(-8 / of), from the first.
        let powers = |of: i64, count: i64, step: i64| -> Result<Tensor, TchError> {
            let base = Tensor::from(2_f64.powf(-8.0 / of as f64) as f32);
            base.f_pow(&Tensor::f_arange_start_step(1, 1 + count * step, step, (Kind::Int, Device::Cpu))?)
        };
        // Heads past a power of two take every other slope of the next one.
        let slopes = || Tensor::f_cat(&[powers(whole, whole, 1)?, powers(2 * whole, heads - whole, 2)?], 0);
        Ok(Self { slopes: slopes().doing("make ALiBi slopes")? })
    }

    /// Each head's slope, on the CPU.
    pub fn slopes(&self) -> &Tensor {
        &self.slopes
    }

    /// `[rows, heads, width, width]` on the batch's device: minus slope × distance where the batch's
    /// [mask](TensorBatch::attention_mask) allows attention, and minus infinity elsewhere.
    pub fn bias(&self, batch: &TensorBatch, kind: Kind) -> Result<Tensor> {
        check_float("an ALiBi bias", kind)?;
        let (positions, mask, device) = (batch.positions()?, batch.attention_mask()?, batch.device());
        let bias = || {
            let ahead = positions.f_unsqueeze(1)?.f_sub(&positions.f_unsqueeze(2)?)?.f_unsqueeze(1)?;
            let slopes =
                self.slopes.f_to_device_(device, Kind::Float, device.is_cuda(), false)?.f_view([-1, 1, 1])?;
            slopes.f_mul(&ahead)?.f_to_kind(kind)?.f_masked_fill(&mask.f_logical_not()?, f64::NEG_INFINITY)
        };
        bias().doing("make an ALiBi bias")
    }
}
