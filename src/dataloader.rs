//! From a string to a loader of tensors in one call, with the arguments that the course's function has.

use tokenloom_base::Result;
use tokenloom_data::{
    Corpus, DEFAULT_SEED, Layout, Order, ReadOptions, Special, Store, TokenizeOptions, Tokenizer,
};

use crate::{Loader, TensorBatch};

/// Sliding windows over the GPT-2 tokens of `text`. What is not set keeps its default.
///
/// ```
/// let loader = tokenloom::create_dataloader("One ring of the bell, and then another.")
///     .batch_size(2)
///     .max_length(4)
///     .stride(1)
///     .build()?;
/// for batch in loader.epoch(0) {
///     let (inputs, targets) = batch?.into_pair();
///     assert_eq!(inputs.narrow(1, 1, 3), targets.narrow(1, 0, 3));
/// }
/// # Ok::<(), tokenloom::Error>(())
/// ```
pub fn create_dataloader(text: &str) -> CreateDataloader<'_> {
    CreateDataloader {
        text,
        batch_size: 4,
        max_length: 256,
        stride: 128,
        shuffle: true,
        drop_last: false,
        num_workers: 0,
        order: Order::Torch,
        seed: DEFAULT_SEED,
        special: Special::Parse,
    }
}

/// The course's function of that name. It differs from [`create_dataloader`] only in that it leaves out a last batch
/// that is not full.
pub fn create_dataloader_v1(txt: &str) -> CreateDataloader<'_> {
    create_dataloader(txt).drop_last(true)
}

/// The arguments of [`create_dataloader`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CreateDataloader<'a> {
    text: &'a str,
    batch_size: u64,
    max_length: u64,
    stride: u64,
    shuffle: bool,
    drop_last: bool,
    num_workers: usize,
    order: Order,
    seed: u64,
    special: Special,
}

impl CreateDataloader<'_> {
    /// The windows in a batch, by default 4.
    pub fn batch_size(self, batch_size: u64) -> Self {
        Self { batch_size, ..self }
    }

    /// The tokens in a window, by default 256.
    pub fn max_length(self, max_length: u64) -> Self {
        Self { max_length, ..self }
    }

    /// The distance from one window's start to the next, by default 128 whatever the length.
    pub fn stride(self, stride: u64) -> Self {
        Self { stride, ..self }
    }

    /// Whether the windows come in a new order each epoch. By default they do.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Whether a last batch that is not full is left out. By default [`create_dataloader`] keeps it.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// The threads that tokenize and make batches. By default there are none, and the caller's does.
    pub fn num_workers(self, num_workers: usize) -> Self {
        Self { num_workers, ..self }
    }

    /// What `torch.manual_seed` would be given just before the first epoch, by default 123.
    pub fn seed(self, seed: u64) -> Self {
        Self { order: Order::Torch, seed, ..self }
    }

    /// In place of [`seed`](Self::seed): the order of `generator=torch.Generator().manual_seed(seed)`.
    pub fn generator(self, seed: u64) -> Self {
        Self { order: Order::TorchGenerator, seed, ..self }
    }

    /// What becomes of `<|endoftext|>` in the text. By default it is that token, 50256, as in the course.
    pub fn special(self, special: Special) -> Self {
        Self { special, ..self }
    }

    /// Tokenizes the text. Too few tokens for one window is an error.
    pub fn build(self) -> Result<Loader<TensorBatch>> {
        let settings = Loader::builder(Layout::windows(self.max_length, self.stride))
            .batch_size(self.batch_size)
            .shuffle(self.shuffle)
            .drop_last(self.drop_last)
            .workers(self.num_workers)
            .order(self.order)
            .seed(self.seed);
        settings.check()?;
        let corpus = Corpus::from_text(self.text, &ReadOptions::default())?;
        let options =
            TokenizeOptions::new(&Tokenizer::gpt2()).special(self.special).workers(self.num_workers);
        Ok(settings.build(Store::from_corpus(&corpus, &options)?)?.tensors())
    }
}
