//! `torch.optim.AdamW`, following its single-tensor form operation for operation.
//!
//! tch wraps the C++ optimizer, which rounds differently and keeps its state out of reach.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tch::{COptimizer, Kind, TchError, Tensor, nn};
use tokenloom_data::{Result, ensure};

use super::weights::by_name;
use crate::error::Doing;

/// AdamW over the variables of a `VarStore`. One that has no gradient is left alone.
#[derive(Debug)]
pub struct AdamW {
    settings: AdamWBuilder,
    pub(super) variables: Arc<Mutex<nn::Variables>>,
    /// By variable, from its first gradient on.
    pub(super) moments: BTreeMap<String, Moments>,
    /// Kept from step to step, since fresh memory costs more than the arithmetic that fills it.
    scratch: [Scratch; 2],
}

/// The settings of an [`AdamW`]. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamWBuilder {
    learning_rate: f64,
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
    decays: fn(&str, &Tensor) -> bool,
}

#[derive(Debug)]
pub(super) struct Moments {
    pub steps: u64,
    pub exp_avg: Tensor,
    pub exp_avg_sq: Tensor,
}

impl AdamW {
    /// Starts on the settings.
    pub fn builder() -> AdamWBuilder {
        AdamWBuilder {
            learning_rate: 1e-3,
            betas: (0.9, 0.999),
            eps: 1e-8,
            weight_decay: 0.01,
            decays: |_, _| true,
        }
    }

    /// Sets the learning rate of the steps to come.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        self.settings = self.settings.learning_rate(learning_rate).checked()?;
        Ok(())
    }

    /// Drops the gradients, as PyTorch's `zero_grad()` does. It does not fill them with zeros.
    pub fn zero_grad(&mut self) -> Result<()> {
        // In tch, only an optimizer of libtorch's own can do that.
        let drop_all = || {
            let mut holder = COptimizer::sgd(0.0, 0.0, 0.0, 0.0, false)?;
            by_name(&self.variables).values().try_for_each(|variable| holder.add_parameters(variable, 0))?;
            holder.zero_grad()
        };
        drop_all().doing("drop the gradients")
    }

    /// Updates each variable that has a gradient.
    pub fn step(&mut self) -> Result<()> {
        let _untracked = tch::no_grad_guard();
        for (name, mut variable) in by_name(&self.variables) {
            self.update(&name, &mut variable).doing(&format!("update `{name}`"))?;
        }
        Ok(())
    }

    // tch returns the tensor from each operation in place, and marks it as one that must be used.
    #[allow(unused_must_use)]
    fn update(&mut self, name: &str, variable: &mut Tensor) -> Result<(), TchError> {
        let gradient = variable.f_grad()?;
        if !gradient.defined() {
            return Ok(());
        }
        if !self.moments.contains_key(name) {
            let (exp_avg, exp_avg_sq) = (variable.f_zeros_like()?, variable.f_zeros_like()?);
            self.moments.insert(name.to_owned(), Moments { steps: 0, exp_avg, exp_avg_sq });
        }
        let Moments { steps, exp_avg, exp_avg_sq } = self.moments.get_mut(name).expect("it was just added");
        let AdamWBuilder { learning_rate, betas: (beta1, beta2), eps, weight_decay, decays } = self.settings;
        let [product, root] = &mut self.scratch;

        *steps += 1;
        if weight_decay != 0.0 && decays(name, variable) {
            // Factors are tensors, as `mul_scalar_` would first round them to a 16-bit variable's type.
            variable.f_mul_(&(1.0 - learning_rate * weight_decay).into())?;
        }
        exp_avg.f_lerp_(&gradient, 1.0 - beta1)?;
        exp_avg_sq.f_mul_(&beta2.into())?.f_addcmul_(&product.scaled(&gradient, 1.0 - beta2)?, &gradient)?;

        let step_size = learning_rate / (1.0 - beta1.powf(*steps as f64));
        let correction = (1.0 - beta2.powf(*steps as f64)).powf(0.5);
        let mut denominator = exp_avg_sq.f_sqrt_out(&root.like(exp_avg_sq)?)?;
        denominator.f_div_scalar_(correction)?.f_add_scalar_(eps)?;
        variable.f_addcdiv_(&product.scaled(exp_avg, -step_size)?, &denominator)?;
        Ok(())
    }
}

#[derive(Debug, Default)]
struct Scratch(Option<Tensor>);

impl Scratch {
    fn like(&mut self, model: &Tensor) -> Result<Tensor, TchError> {
        let options = (model.f_kind()?, model.device());
        match &mut self.0 {
            Some(held) if (held.f_kind()?, held.device()) == options => held.f_resize_(model.size()),
            _ => Ok(self.0.insert(Tensor::f_empty(model.size(), options)?).shallow_clone()),
        }
    }

    /// tch's `addcmul_` and `addcdiv_` lack the `value` argument. Their CPU kernels multiply the first
    /// operand by it before anything else, in at least f32, so doing that here gives the same bits.
    fn scaled(&mut self, operand: &Tensor, value: f64) -> Result<Tensor, TchError> {
        match operand.f_kind()? {
            Kind::Half | Kind::BFloat16 => operand.f_to_kind(Kind::Float)?.f_mul_scalar_(value),
            _ => operand.f_mul_out(&self.like(operand)?, &Tensor::from(value)),
        }
    }
}

impl AdamWBuilder {
    /// `lr`, by default 0.001.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// How slowly the means of the gradient and of its square move, by default 0.9 and 0.999.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: (beta1, beta2), ..self }
    }

    /// What is added to the denominator, by default 1e-8.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The decoupled weight decay, by default 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Decays only the variables for whose name and tensor this is true, such as
    /// `|_, weight| weight.dim() >= 2`. In PyTorch, the rest would be a group with no decay.
    pub fn decay_only(self, decays: fn(&str, &Tensor) -> bool) -> Self {
        Self { decays, ..self }
    }

    /// The optimizer of `variables`, those that are added later included.
    pub fn build(self, variables: &nn::VarStore) -> Result<AdamW> {
        Ok(AdamW {
            settings: self.checked()?,
            variables: Arc::clone(&variables.variables_),
            moments: BTreeMap::new(),
            scratch: Default::default(),
        })
    }

    fn checked(self) -> Result<Self> {
        let Self { learning_rate, betas, eps, weight_decay, .. } = self;
        for (name, value) in [("learning_rate", learning_rate), ("eps", eps), ("weight_decay", weight_decay)]
        {
            ensure!(
                value.is_finite() && value >= 0.0,
                Settings,
                "{name} is {value}, and must be a finite number from 0"
            );
        }
        let in_range = [betas.0, betas.1].iter().all(|beta| (0.0..1.0).contains(beta));
        ensure!(in_range, Settings, "betas are {betas:?}, and each must be at least 0 and below 1");
        Ok(self)
    }
}
