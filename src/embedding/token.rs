//! One learned vector for each token id.

use std::borrow::Borrow;

use tch::{Tensor, nn};
use tokenloom_base::{Result, ensure, error};

use super::table::{Spec, Table};
use crate::TensorBatch;
use crate::bounds::Bounds;
use crate::error::Doing;

/// PyTorch's `nn.Embedding(vocab_size, dim)`, with ids checked on the host.
///
/// ```
/// # use tokenloom::{TokenEmbedding, tch::{Device, Tensor, nn}};
/// let variables = nn::VarStore::new(Device::Cpu);
/// let embedding = TokenEmbedding::new(variables.root(), 6, 3)?;
/// assert_eq!(embedding.forward_ids(&Tensor::from_slice(&[5_i64, 1]))?.size(), [2, 3]);
/// assert!(embedding.forward_ids(&Tensor::from_slice(&[6_i64])).is_err());
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct TokenEmbedding {
    pub(super) table: Table,
}

impl TokenEmbedding {
    /// Draws the table from libtorch's global generator, and adds it to `path` as `weight`.
    /// [`InputEmbedding::builder`](crate::InputEmbedding::builder) has more settings.
    pub fn new<'a>(path: impl Borrow<nn::Path<'a>>, vocab_size: u64, dim: u64) -> Result<Self> {
        Ok(Self { table: Table::variable(path.borrow(), Spec::new("token", vocab_size, dim), Spec::draw)? })
    }

    /// The table, `[vocab_size, dim]`.
    pub fn weight(&self) -> &Tensor {
        &self.table.layer.ws
    }

    /// The tch layer, for code that takes an `nn::Module`. It panics on a bad id.
    pub fn layer(&self) -> &nn::Embedding {
        &self.table.layer
    }

    /// The vectors of a batch's inputs, `[rows, length, dim]`. It never waits for a GPU.
    ///
    /// A table that is smaller than the batch's vocabulary is refused at once, and not hours later
    /// when a rare id turns up.
    pub fn forward(&self, batch: &TensorBatch) -> Result<Tensor> {
        let (rows, needed) = (self.table.rows(), batch.info().vocab_size.unwrap_or(0));
        ensure!(
            needed <= rows as u64,
            OutOfRange,
            "the token table has {rows} rows, but the batch's tokenizer has {needed} ids; \
             make the table with a vocab_size of at least {needed}"
        );
        self.look_up(batch.inputs(), batch.input_bounds()?)
    }

    /// The vectors of `ids`, with a last axis of `dim` added. Ids on a GPU are checked by waiting for it.
    pub fn forward_ids(&self, ids: &Tensor) -> Result<Tensor> {
        self.look_up(ids, Bounds::of(ids)?)
    }

    /// The table as the output layer, tied to the input: `[…, vocab_size]` from `[…, dim]`.
    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        hidden.f_linear(self.weight(), None::<&Tensor>).doing("multiply by the token table")
    }

    /// Draws the table again, as `nn.init.normal_(weight, std=std)` does. The padding row stays zero.
    pub fn redraw(&self, std: f64) -> Result<()> {
        self.table.redraw(std)
    }

    /// Freezes the table, or thaws it.
    pub fn set_trainable(&self, trainable: bool) {
        self.table.set_trainable(trainable);
    }

    /// Adds rows for new tokens, before training starts. Each is the mean of the old ones, so that a
    /// tied output layer does not favour it. The `VarStore` sees the larger table.
    pub fn grow(&mut self, vocab_size: u64) -> Result<()> {
        self.table.grow(vocab_size)
    }

    fn look_up(&self, ids: &Tensor, bounds: Bounds) -> Result<Tensor> {
        let rows = self.table.rows();
        let Some(id) = bounds.outside(rows) else { return self.table.look_up(ids) };
        let hint = match id {
            -100 => "-100 marks a target with no loss, so pass the inputs and not the targets",
            _ => "the table and the ids must come from one tokenizer",
        };
        Err(error!(
            OutOfRange,
            "token id {id} is outside the table of {rows} rows (0 to {}); {hint}",
            rows - 1
        ))
    }
}
