//! `torch.amp.GradScaler`, which keeps small gradients from vanishing in fp16. bf16 needs none.

use serde::{Deserialize, Serialize};
use tch::{Device, Kind, TchError, Tensor};
use tokenloom_base::{Result, ensure};

use super::AdamW;
use super::adamw::Scaling;
use super::gradients::gradient_lists;
use super::weights::by_name;
use crate::error::Doing;
use crate::ffi::operators::{Argument, call};

/// Scales the loss up, and skips a step whose gradients have overflowed. It serves one optimizer.
///
/// With a [fused](super::AdamWBuilder::fused) optimizer it never waits for a GPU. With another it does, once a step.
///
/// ```
/// # use tokenloom::{tch::{Device, Kind, Tensor, nn}, train::{AdamW, GradScaler, Linear, autocast}};
/// # let variables = nn::VarStore::new(Device::Cpu);
/// # let (layer, x) = (Linear::new(variables.root(), 4, 2)?, Tensor::ones([3, 4], (Kind::Float, Device::Cpu)));
/// let mut optimizer = AdamW::builder().fused(true).build(&variables)?;
/// let mut scaler = GradScaler::builder().build(variables.device())?;
/// let loss = {
///     let _autocast = autocast(variables.device(), Kind::Half)?;
///     layer.forward(&x)?.mean(Kind::Float)
/// };
/// scaler.scale(&loss)?.backward();
/// scaler.step(&mut optimizer)?;
/// scaler.update()?;
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct GradScaler {
    settings: GradScalerBuilder,
    scale: Tensor,
    growth_tracker: Tensor,
    found_inf: Tensor,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Ready,
    Unscaled,
    Stepped,
}

/// The settings of a [`GradScaler`]. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GradScalerBuilder {
    enabled: bool,
    init_scale: f64,
    growth_factor: f64,
    backoff_factor: f64,
    growth_interval: u32,
}

/// What a [`GradScaler`] has learnt, for a [`Checkpoint`](super::Checkpoint).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GradScalerState {
    /// What the loss is multiplied by.
    pub scale: f64,
    /// The steps since the scale last changed.
    pub growth_tracker: u32,
}

impl GradScaler {
    /// Starts on the settings.
    pub fn builder() -> GradScalerBuilder {
        GradScalerBuilder {
            enabled: true,
            init_scale: 65_536.0,
            growth_factor: 2.0,
            backoff_factor: 0.5,
            growth_interval: 2000,
        }
    }

    /// The loss to call `backward` on.
    pub fn scale(&self, loss: &Tensor) -> Result<Tensor> {
        if self.settings.enabled {
            loss.f_mul(&self.scale).doing("scale the loss")
        } else {
            Ok(loss.shallow_clone())
        }
    }

    /// Takes the scale out of the gradients before [`step`](Self::step) would, so that they can be clipped.
    pub fn unscale_(&mut self, optimizer: &AdamW) -> Result<()> {
        if self.settings.enabled {
            ensure!(
                self.stage == Stage::Ready,
                Settings,
                "`unscale_` comes once between `update` and `step`"
            );
            let inverse = || self.scale.f_to_kind(Kind::Double)?.f_reciprocal()?.f_to_kind(Kind::Float);
            self.check_and_multiply(optimizer, inverse(), false)?;
            self.stage = Stage::Unscaled;
        }
        Ok(())
    }

    /// The optimizer's step, unless a gradient is infinite or NaN.
    pub fn step(&mut self, optimizer: &mut AdamW) -> Result<()> {
        if !self.settings.enabled {
            return optimizer.step();
        }
        ensure!(
            self.stage != Stage::Stepped,
            Settings,
            "the scaler has stepped already; call its `update` first"
        );
        let is_scaled = self.stage == Stage::Ready;
        if optimizer.is_fused() {
            if is_scaled {
                self.check_and_multiply(optimizer, self.scale.f_ones_like(), true)?;
            }
            let grad_scale = is_scaled.then_some(&self.scale);
            optimizer.step_scaled(Scaling { grad_scale, found_inf: Some(&self.found_inf) })?;
        } else {
            if is_scaled {
                self.unscale_(optimizer)?;
            }
            if self.found_inf.f_double_value(&[]).doing("look for overflow")? == 0.0 {
                optimizer.step()?;
            }
        }
        self.stage = Stage::Stepped;
        Ok(())
    }

    /// Lowers the scale after a skipped step, and raises it after `growth_interval` good ones.
    pub fn update(&mut self) -> Result<()> {
        let GradScalerBuilder { enabled, growth_factor, backoff_factor, growth_interval, .. } = self.settings;
        if enabled {
            ensure!(self.stage != Stage::Ready, Settings, "the scaler's `update` comes after its `step`");
            let (tracker, interval) = (&self.growth_tracker, growth_interval.into());
            let updated = self.scale.f_internal_amp_update_scale_(
                tracker,
                &self.found_inf,
                growth_factor,
                backoff_factor,
                interval,
            );
            updated.map(drop).doing("update the scale")?;
            self.stage = Stage::Ready;
        }
        Ok(())
    }

    /// Its state, unless it is disabled. This waits for a GPU.
    pub fn state_dict(&self) -> Result<Option<GradScalerState>> {
        let read = || {
            let growth_tracker = self.growth_tracker.f_int64_value(&[])? as u32;
            Ok(GradScalerState { scale: self.scale.f_double_value(&[])?, growth_tracker })
        };
        self.settings.enabled.then(read).transpose().doing("read the scale")
    }

    /// Goes on from a saved state.
    pub fn load_state_dict(&mut self, state: GradScalerState) -> Result<()> {
        let filled =
            self.scale.f_fill_(state.scale).and(self.growth_tracker.f_fill_(i64::from(state.growth_tracker)));
        filled.map(drop).doing("set the scale")
    }

    fn check_and_multiply(
        &mut self,
        optimizer: &AdamW,
        factor: Result<Tensor, TchError>,
        allows_fp16: bool,
    ) -> Result<()> {
        let _untracked = tch::no_grad_guard();
        let lists = gradient_lists(by_name(&optimizer.variables).values()).doing("read the gradients")?;
        ensure!(
            allows_fp16 || lists.iter().all(|list| list[0].kind() != Kind::Half),
            Settings,
            "gradients in fp16 cannot be unscaled; keep the weights in f32, and use autocast"
        );
        let check = || {
            let (found_inf, factor) = (self.found_inf.f_zero_()?, factor?);
            lists.iter().try_for_each(|list| {
                let arguments =
                    [Argument::Tensors(list), Argument::Tensor(&found_inf), Argument::Tensor(&factor)];
                call(c"aten::_amp_foreach_non_finite_check_and_unscale_", c"", &arguments).map(drop)
            })
        };
        check().doing("unscale the gradients")
    }
}

impl GradScalerBuilder {
    /// With `false`, the scaler does nothing but call the optimizer, so one loop serves every precision.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// The first scale, by default 65,536.
    pub fn init_scale(self, init_scale: f64) -> Self {
        Self { init_scale, ..self }
    }

    /// What the scale grows by, by default 2.
    pub fn growth_factor(self, growth_factor: f64) -> Self {
        Self { growth_factor, ..self }
    }

    /// What it is multiplied by after an overflow, by default 0.5.
    pub fn backoff_factor(self, backoff_factor: f64) -> Self {
        Self { backoff_factor, ..self }
    }

    /// The good steps after which it grows, by default 2,000.
    pub fn growth_interval(self, growth_interval: u32) -> Self {
        Self { growth_interval, ..self }
    }

    /// The scaler of a model on `device`.
    pub fn build(self, device: Device) -> Result<GradScaler> {
        let Self { init_scale, growth_factor, backoff_factor, growth_interval, .. } = self;
        for (name, value, holds, range) in [
            ("init_scale", init_scale, init_scale > 0.0, "above 0"),
            ("growth_factor", growth_factor, growth_factor > 1.0, "above 1"),
            (
                "backoff_factor",
                backoff_factor,
                backoff_factor > 0.0 && backoff_factor < 1.0,
                "between 0 and 1",
            ),
            ("growth_interval", growth_interval.into(), growth_interval > 0, "above 0"),
        ] {
            ensure!(holds && value.is_finite(), Settings, "{name} is {value}, and must be a number {range}");
        }
        let scalar = |value: f64, kind| Tensor::f_full([0; 0], value, (kind, device)).doing("make a scaler");
        Ok(GradScaler {
            settings: self,
            scale: scalar(init_scale, Kind::Float)?,
            growth_tracker: scalar(0.0, Kind::Int)?,
            found_inf: scalar(0.0, Kind::Float)?,
            stage: Stage::Ready,
        })
    }
}
