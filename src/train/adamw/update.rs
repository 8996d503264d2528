//! AdamW's step in PyTorch's three forms, each following `torch/optim/adam.py` operation for operation.

// tch returns the tensor from each operation in place, and marks it as one that must be used.
#![allow(unused_must_use)]

use tch::{Kind, TchError, Tensor};

use super::AdamWBuilder;
use crate::ffi::operators::Argument::{self, Bool, Float, Floats, Tensors};
use crate::ffi::operators::call;

/// A variable's state, from its first gradient on.
#[derive(Debug)]
pub(in crate::train) struct Moments {
    pub steps: Steps,
    pub exp_avg: Tensor,
    pub exp_avg_sq: Tensor,
}

/// The fused form counts on the device, so that it can skip a step without the host's knowing.
#[derive(Debug)]
pub(in crate::train) enum Steps {
    Host(u64),
    Device(Tensor),
}

impl Steps {
    pub fn count(&self) -> Result<u64, TchError> {
        match self {
            Self::Host(count) => Ok(*count),
            Self::Device(count) => Ok(count.f_int64_value(&[])? as u64),
        }
    }
}

/// Variables of one device and type, that have gradients and the same settings.
#[derive(Default)]
pub(super) struct Lists {
    variables: Vec<Tensor>,
    gradients: Vec<Tensor>,
    exp_avgs: Vec<Tensor>,
    exp_avg_sqs: Vec<Tensor>,
    /// Each with this step counted, unless they are fused.
    steps: Vec<f64>,
    device_steps: Vec<Tensor>,
}

/// What a `GradScaler` leaves to the fused form: the scale to take out, and whether to skip the step.
#[derive(Clone, Copy, Default)]
pub(in crate::train) struct Scaling<'a> {
    pub grad_scale: Option<&'a Tensor>,
    pub found_inf: Option<&'a Tensor>,
}

impl Lists {
    pub fn push(&mut self, variable: Tensor, moments: &mut Moments, is_fused: bool) -> Result<(), TchError> {
        if let (Steps::Host(count), true) = (&moments.steps, is_fused) {
            moments.steps =
                Steps::Device(Tensor::f_full([0; 0], *count as f64, (Kind::Float, variable.device()))?);
        }
        match &moments.steps {
            Steps::Device(count) if is_fused => self.device_steps.push(count.shallow_clone()),
            steps => {
                let count = steps.count()? + 1;
                self.steps.push(count as f64);
                moments.steps = Steps::Host(count);
            }
        }
        self.gradients.push(variable.f_grad()?);
        self.variables.push(variable);
        self.exp_avgs.push(moments.exp_avg.shallow_clone());
        self.exp_avg_sqs.push(moments.exp_avg_sq.shallow_clone());
        Ok(())
    }

    /// `scratch` is kept from step to step, since on the CPU fresh memory costs more than the arithmetic that fills it.
    pub fn single_tensor(
        &mut self,
        settings: &AdamWBuilder,
        scratch: &mut Option<Tensor>,
    ) -> Result<(), TchError> {
        let AdamWBuilder { learning_rate, betas: (beta1, beta2), eps, weight_decay, .. } = *settings;
        for (index, variable) in self.variables.iter_mut().enumerate() {
            let (exp_avg, exp_avg_sq) = (&mut self.exp_avgs[index], &mut self.exp_avg_sqs[index]);
            if weight_decay != 0.0 {
                multiply(variable, 1.0 - learning_rate * weight_decay)?;
            }
            exp_avg.f_lerp_(&self.gradients[index], 1.0 - beta1)?;
            multiply(exp_avg_sq, beta2)?;
            let [squares, gradient] = [exp_avg_sq, &self.gradients[index]].map(Argument::Tensor);
            call(c"aten::addcmul_", c"", &[squares, gradient, gradient, Float(1.0 - beta2)])?;

            let (step_size, correction) = corrected(settings, self.steps[index]);
            let mut denominator = exp_avg_sq.f_sqrt_out(&like(scratch, exp_avg_sq)?)?;
            denominator.f_div_scalar_(correction)?.f_add_scalar_(eps)?;
            let [variable, exp_avg, denominator] = [variable, exp_avg, &denominator].map(Argument::Tensor);
            call(c"aten::addcdiv_", c"", &[variable, exp_avg, denominator, Float(step_size)])?;
        }
        Ok(())
    }

    pub fn foreach(&self, settings: &AdamWBuilder) -> Result<(), TchError> {
        let AdamWBuilder { learning_rate, betas: (beta1, beta2), eps, weight_decay, .. } = *settings;
        let [variables, gradients, exp_avgs, exp_avg_sqs] = self.arguments();
        if weight_decay != 0.0 {
            call(c"aten::_foreach_mul_", c"Scalar", &[variables, Float(1.0 - learning_rate * weight_decay)])?;
        }
        call(c"aten::_foreach_lerp_", c"Scalar", &[exp_avgs, gradients, Float(1.0 - beta1)])?;
        call(c"aten::_foreach_mul_", c"Scalar", &[exp_avg_sqs, Float(beta2)])?;
        call(
            c"aten::_foreach_addcmul_",
            c"Scalar",
            &[exp_avg_sqs, gradients, gradients, Float(1.0 - beta2)],
        )?;

        let (step_sizes, corrections): (Vec<_>, Vec<_>) =
            self.steps.iter().map(|&step| corrected(settings, step)).unzip();
        let denominators = call(c"aten::_foreach_sqrt", c"", &[exp_avg_sqs])?;
        let denominators = Tensors(&denominators);
        call(c"aten::_foreach_div_", c"ScalarList", &[denominators, Floats(&corrections)])?;
        call(c"aten::_foreach_add_", c"Scalar", &[denominators, Float(eps)])?;
        call(
            c"aten::_foreach_addcdiv_",
            c"ScalarList",
            &[variables, exp_avgs, denominators, Floats(&step_sizes)],
        )?;
        Ok(())
    }

    pub fn fused(&self, settings: &AdamWBuilder, scaling: Scaling) -> Result<(), TchError> {
        let AdamWBuilder { learning_rate, betas: (beta1, beta2), eps, weight_decay, .. } = *settings;
        let steps = Tensors(&self.device_steps);
        call(c"aten::_foreach_add_", c"Scalar", &[steps, Argument::Int(1)])?;
        let (max_exp_avg_sqs, amsgrad, maximize) = (Tensors(&[]), Bool(false), Bool(false));
        let arguments = [
            &self.arguments()[..],
            &[max_exp_avg_sqs, steps],
            &[learning_rate, beta1, beta2, weight_decay, eps].map(Float),
            &[amsgrad, maximize],
            &[scaling.grad_scale, scaling.found_inf]
                .map(|tensor| tensor.map_or(Argument::None, Argument::Tensor)),
        ];
        call(c"aten::_fused_adamw_", c"", &arguments.concat())?;
        if let Some(found_inf) = scaling.found_inf {
            let skipped: Vec<_> = self.device_steps.iter().map(|_| found_inf.shallow_clone()).collect();
            call(c"aten::_foreach_sub_", c"List", &[steps, Tensors(&skipped)])?;
        }
        Ok(())
    }

    fn arguments(&self) -> [Argument<'_>; 4] {
        [&self.variables, &self.gradients, &self.exp_avgs, &self.exp_avg_sqs].map(|list| Tensors(list))
    }
}

/// Python's `tensor.mul_(factor)`. `mul_scalar_` would first round the factor to a 16-bit tensor's type, and a factor
/// that is a tensor would make the product f64 if the other had no dimension either.
fn multiply(tensor: &Tensor, factor: f64) -> Result<(), TchError> {
    tensor.f_atleast_1d()?.f_mul_(&factor.into()).map(drop)
}

/// The step's size, which is negative, and the root of the second moment's bias correction.
fn corrected(AdamWBuilder { learning_rate, betas, .. }: &AdamWBuilder, step: f64) -> (f64, f64) {
    (-(learning_rate / (1.0 - betas.0.powf(step))), (1.0 - betas.1.powf(step)).powf(0.5))
}

fn like(scratch: &mut Option<Tensor>, model: &Tensor) -> Result<Tensor, TchError> {
    let options = (model.f_kind()?, model.device());
    match scratch {
        Some(held) if (held.f_kind()?, held.device()) == options => held.f_resize_(model.size()),
        _ => Ok(scratch.insert(Tensor::f_empty(model.size(), options)?).shallow_clone()),
    }
}
