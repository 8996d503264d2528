//! Layers that start with PyTorch's weights, under PyTorch's names, and that never panic.
//!
//! Weights are drawn on the CPU in f32 and then moved, as `nn.Linear(…).to(device)` does it.

use std::borrow::Borrow;

use tch::{TchError, Tensor, kind::FLOAT_CPU, nn};
use tokenloom_base::machine::free_memory_bytes;
use tokenloom_base::{Result, ensure};

use super::record_output;
use crate::Libtorch;
use crate::checks::check_name_is_free;
use crate::error::Doing;

/// PyTorch's `nn.Linear`.
#[derive(Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
    /// Its weight has another layer's path.
    is_tied: bool,
}

impl Linear {
    /// Draws `weight`, then `bias`, from libtorch's global generator, and adds them to `path`.
    pub fn new<'a>(path: impl Borrow<nn::Path<'a>>, inputs: u64, outputs: u64) -> Result<Self> {
        let layer = Self::without_bias(path.borrow(), inputs, outputs)?;
        let bound = 1.0 / (inputs as f64).sqrt();
        let bias = variable(path.borrow(), "bias", &[outputs], |blank| blank.f_uniform_(-bound, bound))?;
        Ok(Self { bias: Some(bias), ..layer })
    }

    /// The same with `bias=False`.
    pub fn without_bias<'a>(path: impl Borrow<nn::Path<'a>>, inputs: u64, outputs: u64) -> Result<Self> {
        Ok(Self {
            weight: variable(path.borrow(), "weight", &[outputs, inputs], kaiming_uniform_)?,
            bias: None,
            is_tied: false,
        })
    }

    /// A layer with no bias whose weight is another's, such as the token table. It adds no variable.
    ///
    /// It is `head = nn.Linear(inputs, outputs, bias=False); head.weight = weight`, so it draws a weight and drops it.
    /// It has no path, so it records no output unless you call [`record_output`].
    pub fn tied(weight: &Tensor) -> Result<Self> {
        let size = if weight.defined() { weight.size() } else { Vec::new() };
        ensure!(size.len() == 2, Input, "a tied weight must be [outputs, inputs], but is {size:?}");
        drop(
            Tensor::f_empty(size, FLOAT_CPU)
                .and_then(|mut blank| kaiming_uniform_(&mut blank))
                .doing("draw a weight")?,
        );
        Ok(Self { weight: weight.shallow_clone(), bias: None, is_tied: true })
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// `[outputs]`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// `[…, outputs]` for `[…, inputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let output = x.f_linear(&self.weight, self.bias()).doing("apply a linear layer")?;
        Ok(if self.is_tied { output } else { record_output(&self.weight, output) })
    }
}

/// PyTorch's `nn.LayerNorm` over the last axis.
#[derive(Debug)]
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    eps: f64,
}

impl LayerNorm {
    /// Adds a `weight` of ones and a `bias` of zeros to `path`. It draws nothing.
    pub fn new<'a>(path: impl Borrow<nn::Path<'a>>, dim: u64) -> Result<Self> {
        let layer = Self::without_bias(path.borrow(), dim)?;
        Ok(Self { bias: variable(path.borrow(), "bias", &[dim], Tensor::f_zero_)?, ..layer })
    }

    /// The same with `bias=False`.
    pub fn without_bias<'a>(path: impl Borrow<nn::Path<'a>>, dim: u64) -> Result<Self> {
        Ok(Self { weight: ones(path.borrow(), dim)?, bias: Tensor::new(), eps: 1e-5 })
    }

    /// What is added to the variance, by default 1e-5.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// `[dim]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// `[dim]`, or without a bias a tensor that is not `defined()`.
    pub fn bias(&self) -> &Tensor {
        &self.bias
    }

    /// `[…, dim]` for `[…, dim]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let bias = self.bias.defined().then_some(&self.bias);
        let output = x.f_layer_norm(self.weight.size(), Some(&self.weight), bias, self.eps, true);
        Ok(record_output(&self.weight, output.doing("apply a layer norm")?))
    }
}

/// PyTorch's `nn.RMSNorm` over the last axis.
#[derive(Debug)]
pub struct RMSNorm {
    weight: Tensor,
    eps: Option<f64>,
}

impl RMSNorm {
    /// Adds a `weight` of ones to `path`. It draws nothing.
    pub fn new<'a>(path: impl Borrow<nn::Path<'a>>, dim: u64) -> Result<Self> {
        Ok(Self { weight: ones(path.borrow(), dim)?, eps: None })
    }

    /// What is added to the mean square. By default it is the machine epsilon of the type that is computed in.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }

    /// `[dim]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// `[…, dim]` for `[…, dim]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let output = x.f_rms_norm(self.weight.size(), Some(&self.weight), self.eps);
        Ok(record_output(&self.weight, output.doing("apply an RMS norm")?))
    }
}

/// `nn.init.normal_` on a variable of any device and type, with the numbers that the CPU draws in f32.
pub fn normal_(variable: &Tensor, mean: f64, std: f64) -> Result<()> {
    ensure!(variable.defined(), Input, "an undefined tensor cannot be drawn");
    let draw =
        || variable.f_detach()?.f_copy_(&Tensor::f_empty(variable.size(), FLOAT_CPU)?.f_normal_(mean, std)?);
    draw().doing("draw a variable")
}

/// Uniform in ±1/√inputs, rounded as `kaiming_uniform_(a=√5)` rounds that.
fn kaiming_uniform_(weight: &mut Tensor) -> Result<Tensor, TchError> {
    let gain = (2.0 / (1.0 + 5_f64.sqrt().powi(2))).sqrt();
    let bound = 3_f64.sqrt() * (gain / (weight.size2()?.1 as f64).sqrt());
    weight.f_uniform_(-bound, bound)
}

fn ones(path: &nn::Path, dim: u64) -> Result<Tensor> {
    variable(path, "weight", &[dim], |blank| blank.f_fill_(1.0))
}

fn variable(
    path: &nn::Path,
    name: &str,
    shape: &[u64],
    fill: impl FnOnce(&mut Tensor) -> Result<Tensor, TchError>,
) -> Result<Tensor> {
    Libtorch::loaded()?;
    let full_name = path.path(name);
    check_name_is_free(path, name)?;
    let needed = shape.iter().fold(size_of::<f32>() as u64, |bytes, &size| bytes.saturating_mul(size));
    ensure!(needed > 0, Settings, "`{full_name}` cannot be {shape:?}: each size must be at least 1");
    // Asking the system for its free memory takes longer than making a small layer.
    ensure!(
        needed < 1 << 24 || needed <= free_memory_bytes(),
        Limit,
        "`{full_name}` of {shape:?} needs {:.1} GB, which is more than is free; make it smaller",
        needed as f64 / 1e9
    );
    let size: Vec<_> = shape.iter().map(|&size| size as i64).collect();
    let made = Tensor::f_empty(size, FLOAT_CPU)
        .and_then(|mut blank| fill(&mut blank)?.f_to_device_(path.device(), path.kind(), false, false))
        .and_then(|mut moved| moved.f_requires_grad_(true))
        .doing(&format!("make `{full_name}` of {shape:?}"))?;
    Ok(path.add(name, made, true))
}
