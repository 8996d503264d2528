//! How a layer's output reaches the recorders that watch its model.
//!
//! tch has no hooks, and a layer cannot tell which `VarStore` it is in. So a layer shows its weight, and the name is
//! looked up in each watched store. With no recorder about, that costs a look at an empty list.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};

use tch::{Tensor, nn};
use tokenloom_base::pipeline::lock;

use super::State;

thread_local! {
    static RECORDERS: RefCell<Vec<Weak<Mutex<State>>>> = const { RefCell::new(Vec::new()) };
}

/// A watched `VarStore`.
pub(super) struct Watch {
    variables: Arc<Mutex<nn::Variables>>,
}

impl Watch {
    pub fn start(variables: &nn::VarStore, state: &Arc<Mutex<State>>) -> Self {
        let state = Arc::downgrade(state);
        RECORDERS.with_borrow_mut(|recorders| {
            recorders.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&state));
            recorders.push(state);
        });
        Self { variables: Arc::clone(&variables.variables_) }
    }

    /// With their names, in the order that they were made.
    pub fn trainable_variables(&self) -> Vec<(String, Tensor)> {
        let variables = lock(&self.variables);
        let tensors = variables.trainable_variables.iter().map(|variable| &variable.tensor);
        tensors.filter_map(|tensor| Some((name_of(&variables, tensor)?, tensor.shallow_clone()))).collect()
    }
}

fn name_of(variables: &nn::Variables, tensor: &Tensor) -> Option<String> {
    let address_of = |tensor: &Tensor| (tensor.defined() && !tensor.is_sparse()).then(|| tensor.data_ptr());
    let address = address_of(tensor).filter(|address| !address.is_null())?;
    let names = variables.named_variables.iter().filter(|(_, other)| address_of(other) == Some(address));
    names.map(|(name, _)| name).min().cloned()
}

/// `a.b` for `a.b.c`, and the root's empty path for `a`.
pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// What [`record_output`] knows a layer by. It is made by `into`, from either.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum LayerName<'a> {
    /// One of its own variables: `blocks.0.gate.weight` names the layer `blocks.0.gate`.
    Variable(&'a Tensor),
    /// Its path, such as `path.path("activation")` gives.
    Path(&'a str),
}

impl<'a> From<&'a Tensor> for LayerName<'a> {
    fn from(variable: &'a Tensor) -> Self {
        Self::Variable(variable)
    }
}

impl<'a> From<&'a str> for LayerName<'a> {
    fn from(path: &'a str) -> Self {
        Self::Path(path)
    }
}

impl<'a> From<&'a String> for LayerName<'a> {
    fn from(path: &'a String) -> Self {
        Self::Path(path)
    }
}

/// Hands a layer's output to any [`Recorder`](super::Recorder) that watches on this thread, and returns it.
///
/// The layer is known by one of its variables, or by its path. If the output cannot be kept, the recorder's next `step`
/// or `save` gives the error.
///
/// ```
/// # use tokenloom::{tch::Tensor, train::record_output};
/// struct Gate {
///     weight: Tensor,
/// }
///
/// impl Gate {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         record_output(&self.weight, x * self.weight.sigmoid())
///     }
/// }
/// ```
pub fn record_output<'a, T: Borrow<Tensor>>(layer: impl Into<LayerName<'a>>, output: T) -> T {
    let layer = layer.into();
    record(output.borrow(), false, |variables| match layer {
        LayerName::Variable(variable) => Some(parent(&name_of(variables, variable)?).into()),
        LayerName::Path(path) => Some(path.into()),
    });
    output
}

/// For a layer that holds the owner of `variable`, as `a` does for `a.b.weight`. The other side need not record it. At
/// the root it has no path of its own.
pub(crate) fn record_container_output(variable: &Tensor, output: &Tensor) {
    record(output, true, |variables| {
        Some(parent(parent(&name_of(variables, variable)?)).to_owned()).filter(|path| !path.is_empty())
    });
}

fn record(output: &Tensor, is_optional: bool, path_in: impl Fn(&nn::Variables) -> Option<String>) {
    RECORDERS.with_borrow(|recorders| {
        for state in recorders.iter().filter_map(Weak::upgrade) {
            let mut state = lock(&state);
            let watch = state.watch.as_ref().filter(|_| state.failure.is_none() && state.is_chosen());
            if let Some(path) = watch.and_then(|watch| path_in(&lock(&watch.variables))) {
                state.failure = state.add_output(&path, output, is_optional).err();
            }
        }
    });
}
