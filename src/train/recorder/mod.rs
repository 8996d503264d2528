//! Named tensors in the order that they were computed, for `tokenloom diff`.
//!
//! `python/tokenloom_recorder.py` is the same for PyTorch. Past 64 MiB, both keep their copies in a temporary file.

mod recording;
mod watch;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tch::{Tensor, nn};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Error, Result};

use recording::Recording;
use watch::Watch;
pub(crate) use watch::record_container_output;
pub use watch::{LayerName, record_output};

/// Copies of tensors, to be saved as one safetensors file.
///
/// ```
/// # use tokenloom::{tch::{Device, Tensor, nn}, train::{Linear, Recorder}};
/// # let folder = tempfile::tempdir().unwrap();
/// let variables = nn::VarStore::new(Device::Cpu);
/// let layer = Linear::new(variables.root() / "layer", 2, 3)?;
/// let mut recorder = Recorder::new().gradients(true);
/// recorder.watch(&variables);
/// let loss = layer.forward(&Tensor::from_slice(&[1.0_f32, 2.0]))?.sum(None);
/// recorder.record("loss", &loss)?;
/// loss.backward();
/// // It has `layer`, `loss`, `layer.bias.grad` and `layer.weight.grad`.
/// recorder.save(folder.path().join("rust.safetensors"))?;
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Default)]
pub struct Recorder {
    /// Layers reach it through their thread's list of those that watch.
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    recording: Recording,
    steps: Option<Box<dyn Fn(u64) -> bool + Send>>,
    gradients: bool,
    weights: bool,
    watch: Option<Watch>,
    /// The layers that have run in this step, in order.
    ran: Vec<String>,
    /// The first error in a layer's `forward`, which has no way to return it.
    failure: Option<Error>,
}

impl Recorder {
    /// An empty recorder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records only the steps that `is_chosen` picks. They count from 0, and [`step`](Self::step) ends each.
    #[must_use]
    pub fn steps(self, is_chosen: impl Fn(u64) -> bool + Send + 'static) -> Self {
        lock(&self.state).steps = Some(Box::new(is_chosen));
        self
    }

    /// Ends each step with the gradients of the watched model's trainable variables, as `NAME.grad`.
    #[must_use]
    pub fn gradients(self, gradients: bool) -> Self {
        lock(&self.state).gradients = gradients;
        self
    }

    /// Begins each step with the watched model's trainable variables.
    #[must_use]
    pub fn weights(self, weights: bool) -> Self {
        lock(&self.state).weights = weights;
        self
    }

    /// Copies `tensor` as it is now, from any device. One that is not `defined()` is recorded as a missing gradient.
    ///
    /// A name that is used again in a step becomes `name#2`, `name#3`, …, and from step 1 on it ends in `@step`.
    pub fn record(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let mut state = lock(&self.state);
        if state.is_chosen() { state.recording.add(name, tensor, false) } else { Ok(()) }
    }

    /// Records the output of each layer of `variables` that runs on this thread, under the layer's path. tokenloom's
    /// layers record themselves, and others call [`record_output`].
    ///
    /// This lasts until [`unwatch`](Self::unwatch), another `watch`, or the recorder's end.
    pub fn watch(&mut self, variables: &nn::VarStore) {
        let mut state = lock(&self.state);
        state.watch = Some(Watch::start(variables, &self.state));
        state.recording.mark_as_watched();
    }

    /// Stops watching. What has been recorded stays, but the step in progress gets no gradients.
    pub fn unwatch(&mut self) {
        lock(&self.state).watch = None;
    }

    /// Ends a step, and records any [`gradients`](Self::gradients). Call it before they are zeroed.
    pub fn step(&mut self) -> Result<()> {
        let mut state = lock(&self.state);
        state.failure.clone().map_or_else(|| state.add_variables(true), Err)?;
        state.recording.next_step();
        state.ran.clear();
        Ok(())
    }

    /// Writes all that has been recorded, whole or not at all, with the step in progress as if it ended now.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut state = lock(&self.state);
        let (before, has_begun) =
            (state.recording.contents(), !state.ran.is_empty() || state.recording.step() == 0);
        let added = state.failure.clone().map_or_else(|| state.add_variables(has_begun), Err);
        let written = added.and_then(|()| state.recording.write(path.as_ref()));
        state.recording.restore(before);
        written
    }
}

impl State {
    fn is_chosen(&self) -> bool {
        self.steps.as_ref().is_none_or(|is_chosen| is_chosen(self.recording.step()))
    }

    fn add_output(&mut self, layer: &str, output: &Tensor, is_optional: bool) -> Result<()> {
        self.add_variables(false)?;
        self.ran.push(layer.into());
        self.recording.add(if layer.is_empty() { "output" } else { layer }, output, is_optional)
    }

    /// The weights, unless a layer has run and so recorded them, and then perhaps the gradients.
    fn add_variables(&mut self, with_gradients: bool) -> Result<()> {
        let (weights, gradients) = (self.weights && self.ran.is_empty(), self.gradients && with_gradients);
        let Some(watch) = self.watch.as_ref().filter(|_| (weights || gradients) && self.is_chosen()) else {
            return Ok(());
        };
        let mut variables = watch.trainable_variables();
        if weights {
            variables.iter().try_for_each(|(name, weight)| self.recording.add(name, weight, false))?;
        }
        if gradients {
            // The last layer comes first, as in `backward`, so that the first to differ is the nearest to the cause.
            variables
                .sort_by_cached_key(|(name, _)| self.ran.iter().position(|ran| ran == watch::parent(name)));
            for (name, weight) in variables.iter().rev() {
                self.recording.add(&format!("{name}.grad"), &weight.grad(), false)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder")
            .field("tensors", &lock(&self.state).recording.specs())
            .finish_non_exhaustive()
    }
}
