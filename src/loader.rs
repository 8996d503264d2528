//! The data crate's loader, with the methods that need libtorch.
//!
//! Rust lets only a type's own crate give it methods, short of a trait that every user would have to
//! import. So this is a wrapper, and it dereferences to the loader inside.

use std::ops::Deref;
use std::sync::Arc;

use tch::{Device, Tensor, kind::INT64_CPU};
use tokenloom_base::Result;
use tokenloom_data::fill::GlobalRng;
use tokenloom_data::{Batch, Batches, Layout, RowTransform, State};

use crate::TensorBatch;
use crate::device::check_exists;
use crate::error::Doing;
use crate::feed::{Feed, Staged, Taken, pin};
use crate::fill::fill;

const GLOBAL_RNG: GlobalRng = GlobalRng {
    random: || {
        let drawn = Tensor::f_empty([0_i64; 0], INT64_CPU).and_then(|mut scalar| scalar.f_random_());
        drawn.and_then(|scalar| scalar.f_int64_value(&[])).doing("draw a seed")
    },
    randint: |high, count| {
        Tensor::f_randint(high as i64, [count as i64], INT64_CPU)
            .and_then(Vec::try_from)
            .doing("draw windows")
    },
};

/// The settings of a [`Loader`].
pub type LoaderBuilder = tokenloom_data::LoaderBuilder<Loader>;

/// A source of batches of type `T`. It is cheap to clone, and starts threads only while it is iterated.
///
/// It has all the methods of [`tokenloom_data::Loader`], such as `epoch` and `initial_state`. A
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
        Loader(self.0.fill_with(move |batch| fill(batch, &pool)))
    }

    /// The same loader, whose batches arrive on `device`.
    ///
    /// For a GPU, a worker writes each batch into one pinned block. That is copied on a side stream, two batches
    /// ahead, and the stream of the thread that takes the batch waits for the copy. The thread itself waits for the
    /// GPU only once it is 32 batches ahead of it, which bounds the memory.
    ///
    /// ```
    /// # use tokenloom::{Layout, Loader, Store, tch::Device};
    /// # let store = Store::from_documents([[1, 2, 3, 4, 5, 6, 7]]);
    /// let device = Device::cuda_if_available();
    /// for batch in Loader::builder(Layout::packed(4)).build(store)?.tensors_on(device).epoch(0) {
    ///     assert_eq!(batch?.inputs().device(), device);
    /// }
    /// # Ok::<(), tokenloom::Error>(())
    /// ```
    pub fn tensors_on(&self, device: Device) -> Loader<TensorBatch> {
        match device {
            Device::Cpu => self.tensors(),
            Device::Cuda(_) => {
                let taken = Taken::default();
                let feed =
                    move |pinned, may_prefetch| Feed::new(pinned, may_prefetch, Arc::clone(&taken), device);
                Loader(self.pinned_for(device).adapt(feed))
            }
            _ => Loader(
                self.tensors().adapt(move |batches, _| batches.map(move |batch| batch?.to_device(device))),
            ),
        }
    }

    /// The same as [`tensors`](Self::tensors), but if `device` is a GPU the batches are pinned, so that
    /// [`TensorBatch::to_device`] does not block. It is for a batch that is changed on the host before it is moved.
    pub fn tensors_for(&self, device: Device) -> Loader<TensorBatch> {
        if device.is_cuda() {
            Loader(self.pinned_for(device).map(Staged::into_batch))
        } else {
            self.tensors()
        }
    }

    fn pinned_for(&self, device: Device) -> tokenloom_data::Loader<Staged<Tensor>> {
        let (exists, slots) = (check_exists(device), self.block_slots());
        self.batch_by_batch().fill_with(move |batch| exists.clone().and_then(|()| pin(batch, slots, device)))
    }
}

impl<T: Send + 'static> Loader<T> {
    /// The same loader, whose workers also pass each batch through `step`.
    ///
    /// After [`tensors_on`](Self::tensors_on) a GPU, `step` runs on the thread that takes the batch. Before
    /// [`tensors`](Self::tensors) and its like, the batch is copied, and its `loss_tokens` are counted again.
    pub fn map<U>(&self, step: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Loader<U> {
        Loader(self.0.map(step))
    }

    /// The same loader, whose workers pass each row through `transform`. See [`RowTransform`].
    pub fn transform(&self, transform: impl RowTransform + 'static) -> Self {
        Self(self.0.transform(transform))
    }

    /// Each source's name, with a loader of its held-out rows. See [`tokenloom_data::Loader::validation_loaders`].
    pub fn validation_loaders(&self) -> Result<Vec<(String, Loader)>> {
        Ok(self.0.validation_loaders()?.into_iter().map(|(name, loader)| (name, Loader(loader))).collect())
    }

    /// One epoch that draws from libtorch's global generator when and what `for batch in loader` does
    /// in PyTorch with `num_workers=0`, whatever the workers here.
    ///
    /// It is for porting a script whose dropout or second loader draws too. The loader's own seed plays no part.
    /// In the `random` layout each batch is full, and is drawn when it is asked for, as nanoGPT draws it:
    /// `torch.randint(tokens - max_length, (batch_size,))`.
    pub fn epoch_from_global_rng(&self) -> Batches<T> {
        self.0.epoch_from(GLOBAL_RNG)
    }

    /// The rest of the epoch that `state` stands in. None of the tokens before it are read.
    ///
    /// A state from [`epoch_from_global_rng`](Self::epoch_from_global_rng) goes on drawing as that does, so restore
    /// the generator first, as [`Checkpoint::restore`](crate::train::Checkpoint::restore) does.
    pub fn resume(&self, state: &State) -> Result<Batches<T>> {
        self.resume_until(state, state.epoch().saturating_add(1))
    }

    /// The batches from `state` up to the start of epoch `end_epoch`. Epochs from the global generator have no
    /// numbers, so for those the one that `state` came from counts as epoch 0.
    pub fn resume_until(&self, state: &State, end_epoch: u64) -> Result<Batches<T>> {
        match state.follows_global_rng() {
            true => self.0.resume_from(state, end_epoch, GLOBAL_RNG),
            false => self.0.resume_until(state, end_epoch),
        }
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
