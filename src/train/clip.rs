//! `torch.nn.utils.clip_grad_norm_`, in its foreach form.

use tch::Tensor;
use tokenloom_base::{Result, ensure};

use super::gradients::gradient_lists;
use crate::error::Doing;
use crate::ffi::operators::{Argument, call};

/// Scales the gradients so that their joint Euclidean norm is at most `max_norm`, and returns the norm that they had.
/// It never waits for a GPU. With a [`GradScaler`](super::GradScaler), call its `unscale_` first.
///
/// `variables` are usually a `VarStore`'s `trainable_variables()`. The norm's last bit depends on their order.
pub fn clip_grad_norm_(variables: &[Tensor], max_norm: f64) -> Result<Tensor> {
    ensure!(max_norm >= 0.0, Settings, "max_norm is {max_norm}, and must be a number from 0");
    let _untracked = tch::no_grad_guard();
    let clip = || {
        let lists = gradient_lists(variables)?;
        let Some(device) = lists.first().map(|list| list[0].device()) else { return Ok(Tensor::from(0_f32)) };
        let mut norms = Vec::new();
        for list in &lists {
            for norm in
                call(c"aten::_foreach_norm", c"Scalar", &[Argument::Tensors(list), Argument::Float(2.0)])?
            {
                norms.push(norm.f_to_device(device)?);
            }
        }
        let norms = Tensor::f_stack(&norms, 0)?;
        let total =
            call(c"aten::linalg_vector_norm", c"", &[Argument::Tensor(&norms), Argument::Float(2.0)])?
                .remove(0);
        // Python divides a number by a tensor in this way.
        let factor = total.f_add_scalar(1e-6)?.f_reciprocal()?.f_mul_scalar(max_norm)?.f_clamp_max(1.0)?;
        for list in &lists {
            let factor = factor.f_to_device(list[0].device())?;
            call(c"aten::_foreach_mul_", c"Tensor", &[Argument::Tensors(list), Argument::Tensor(&factor)])?;
        }
        Ok(total)
    };
    clip().doing("clip the gradients")
}
