//! The gradients that the optimizer, the scaler and clipping work on.

use std::collections::HashSet;
use std::ffi::c_void;

use tch::{TchError, Tensor};

/// Gives each gradient once, though a tied variable has several names, as `Module.parameters()` does.
#[derive(Default)]
pub(super) struct Gradients {
    /// Where each variable and its gradient lie. tch gives no other identity.
    seen: HashSet<[*mut c_void; 2]>,
}

impl Gradients {
    /// The variable's gradient, unless it has none or has been met before.
    pub fn of(&mut self, variable: &Tensor) -> Result<Option<Tensor>, TchError> {
        let gradient = Some(variable.f_grad()?).filter(Tensor::defined);
        let address =
            |tensor: &Tensor| if tensor.is_sparse() { std::ptr::null_mut() } else { tensor.data_ptr() };
        Ok(gradient.filter(|gradient| self.seen.insert([variable, gradient].map(address))))
    }
}

/// The gradients that there are, in a list for each device and type, as the foreach kernels need them.
pub(super) fn gradient_lists<'a>(
    variables: impl IntoIterator<Item = &'a Tensor>,
) -> Result<Vec<Vec<Tensor>>, TchError> {
    let (mut gradients, mut lists) = (Gradients::default(), Vec::<Vec<Tensor>>::new());
    for variable in variables {
        let Some(gradient) = gradients.of(variable)? else { continue };
        let sort = |tensor: &Tensor| (tensor.device(), tensor.f_kind().ok());
        match lists.iter_mut().find(|list| sort(&list[0]) == sort(&gradient)) {
            Some(list) => list.push(gradient),
            None => lists.push(vec![gradient]),
        }
    }
    Ok(lists)
}
