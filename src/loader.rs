//! The data crate's loader, with the methods that need libtorch.
//!
//! Rust lets only a type's own crate give it methods, short of a trait that every user would have to
//! import. So this is a wrapper, and it dereferences to the loader inside.

use std::ops::Deref;
use std::sync::Arc;

use tch::{Device, Tensor, kind::INT64_CPU};
use tokenloom_data::{Batch, Batches, Layout, Result};

use crate::error::Doing;
use crate::fill::fill;
use crate::{TensorBatch, cuda_devices};

/// The settings of a [`Loader`].
pub type LoaderBuilder = tokenloom_data::LoaderBuilder<Loader>;

/// A source of batches of type `T`. It is cheap to clone, and starts threads only while it is iterated.
///
/// It has all the methods of [`tokenloom_data::Loader`], such as `epoch` and `resume`. A
/// [`Config`](crate::Config) builds that inner loader, and `From` wraps it:
///
/// ```
/// # use tokenloom::{Config, Loader};
/// let job = Config::from_toml("max_length = 16")?;
/// let loader = Loader::from(job.loader()?).tensors();
/// for batch in job.batches(&loader)? {
///     assert_eq!(batch?.inputs().size()[1], 16);
/// }
/// # Ok::<(), tokenloom::Error>(())
/// ```
pub struct Loader<T = Batch>(tokenloom_data::Loader<T>);

impl Loader {
    /// The settings of a loader with this layout.
    pub fn builder(layout: Layout) -> LoaderBuilder {
        LoaderBuilder::new(layout)
    }

    /// The same loader, whose workers write each batch into tensors on the CPU.
    pub fn tensors(&self) -> Loader<TensorBatch> {
        let pool = Arc::default();
        Loader(self.0.map_drafts(move |draft| fill(draft, &pool)))
    }

    /// The same as [`tensors`](Self::tensors), but if `device` is a GPU the workers also pin each
    /// batch, so that [`TensorBatch::to_device`] overlaps with the GPU's work.
    pub fn tensors_for(&self, device: Device) -> Loader<TensorBatch> {
        if !device.is_cuda() {
            return self.tensors();
        }
        let (usable, pool) = (cuda_devices(), Arc::default());
        Loader(
            self.0
                .map_drafts(move |draft| usable.clone().and_then(|_| fill(draft, &pool)?.pinned_for(device))),
        )
    }
}

impl<T: Send + 'static> Loader<T> {
    /// The same loader, whose workers also pass each batch through `step`.
    pub fn map<U>(&self, step: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Loader<U> {
        Loader(self.0.map(step))
    }

    /// One epoch that draws from libtorch's global generator when and what `for batch in loader` does
    /// in PyTorch with `num_workers=0`, whatever the workers here.
    ///
    /// It is for porting a script whose dropout or second loader draws too. The loader's own seed
    /// plays no part, so the batches' states cannot be resumed.
    pub fn epoch_from_global_rng(&self) -> Batches<T> {
        self.0.epoch_from_draws(|| {
            let drawn = Tensor::f_empty([0_i64; 0], INT64_CPU).and_then(|mut scalar| scalar.f_random_());
            drawn.and_then(|scalar| scalar.f_int64_value(&[])).doing("draw a seed")
        })
    }
}

impl<T> Deref for Loader<T> {
    type Target = tokenloom_data::Loader<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> From<tokenloom_data::Loader<T>> for Loader<T> {
    fn from(loader: tokenloom_data::Loader<T>) -> Self {
        Self(loader)
    }
}

impl<T> Clone for Loader<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::fmt::Debug for Loader<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
