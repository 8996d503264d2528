//! Learning rates by step: PyTorch's `LambdaLR`, and the schedules that transformers makes with it.

use std::f64::consts::PI;
use std::fmt;

use tokenloom_base::Result;

use super::AdamW;

/// A factor of each group's first learning rate. It is a function of the step, so it has no state to save.
///
/// ```
/// let schedule = tokenloom::train::LambdaLR::cosine_with_warmup(100, 1100, 0.1);
/// assert_eq!([50, 100, 1100].map(|step| schedule.factor(step)), [0.5, 1.0, 0.1]);
/// ```
pub struct LambdaLR(Box<dyn Fn(u64) -> f64 + Send + Sync>);

impl LambdaLR {
    /// With a function from the step to the factor.
    pub fn new(factor: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Self {
        Self(Box::new(factor))
    }

    /// `get_constant_schedule_with_warmup`: evenly from 0 to 1, and then 1.
    pub fn constant_with_warmup(warmup_steps: u64) -> Self {
        Self::with_warmup(warmup_steps, |_| 1.0)
    }

    /// `get_linear_schedule_with_warmup`: after the warm-up, evenly down to 0 at `total_steps`.
    pub fn linear_with_warmup(warmup_steps: u64, total_steps: u64) -> Self {
        let decay_steps = total_steps.saturating_sub(warmup_steps).max(1) as f64;
        Self::with_warmup(warmup_steps, move |step| total_steps.saturating_sub(step) as f64 / decay_steps)
    }

    /// `get_cosine_with_min_lr_schedule_with_warmup`: after the warm-up, half a cosine down to `min_lr_rate` at
    /// `total_steps`. There it stays, as nanoGPT's does, where transformers' would rise again.
    pub fn cosine_with_warmup(warmup_steps: u64, total_steps: u64, min_lr_rate: f64) -> Self {
        let decay_steps = total_steps.saturating_sub(warmup_steps).max(1) as f64;
        Self::with_warmup(warmup_steps, move |step| {
            let progress = ((step - warmup_steps) as f64 / decay_steps).min(1.0);
            0.5 * (1.0 + (PI * progress).cos()) * (1.0 - min_lr_rate) + min_lr_rate
        })
    }

    fn with_warmup(warmup_steps: u64, then: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Self {
        Self::new(
            move |step| if step < warmup_steps { step as f64 / warmup_steps as f64 } else { then(step) },
        )
    }

    /// The factor after `step` calls of PyTorch's `scheduler.step()`. Under a warm-up it is 0 at step 0.
    pub fn factor(&self, step: u64) -> f64 {
        (self.0)(step)
    }

    /// Sets the learning rate of each group for that step.
    pub fn apply(&self, optimizer: &mut AdamW, step: u64) -> Result<()> {
        optimizer.set_learning_rates(|first| first * self.factor(step))
    }
}

impl fmt::Debug for LambdaLR {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LambdaLR").finish_non_exhaustive()
    }
}
