//! One learned vector for each place in a row, as in GPT-2.

use std::borrow::Borrow;

use tch::{Kind, Tensor, nn};
use tokenloom_data::{Result, error};

use super::table::Table;
use crate::TensorBatch;
use crate::bounds::Bounds;
use crate::error::Doing;

/// PyTorch's `nn.Embedding(max_length, dim)` over positions, which are checked on the host.
#[derive(Debug)]
pub struct PositionEmbedding {
    table: Table,
}

impl PositionEmbedding {
    /// Draws the table from libtorch's global generator, and adds it to `path` as `weight`.
    pub fn new<'a>(path: impl Borrow<nn::Path<'a>>, max_length: u64, dim: u64) -> Result<Self> {
        Ok(Self { table: Table::new(path.borrow(), "position", max_length, dim)? })
    }

    /// The table, `[max_length, dim]`.
    pub fn weight(&self) -> &Tensor {
        &self.table.layer.ws
    }

    /// The tch layer, for code that takes an `nn::Module`. It panics on a bad position.
    pub fn layer(&self) -> &nn::Embedding {
        &self.table.layer
    }

    /// The vectors to add to a batch's tokens: `[rows, length, dim]` if the batch has positions of
    /// its own, and otherwise `[length, dim]`, which broadcasts. It never waits for a GPU.
    pub fn forward(&self, batch: &TensorBatch) -> Result<Tensor> {
        match batch.positions_and_bounds()? {
            Some((positions, bounds)) => self.check(bounds).and_then(|()| self.table.look_up(positions)),
            None => self.first(batch.info().width as u64),
        }
    }

    /// The vectors of `positions`, with a last axis of `dim` added.
    pub fn forward_positions(&self, positions: &Tensor) -> Result<Tensor> {
        self.check(Bounds::of(positions)?)?;
        self.table.look_up(positions)
    }

    /// The vectors of the positions from 0 to `length - 1`, `[length, dim]`.
    pub fn first(&self, length: u64) -> Result<Tensor> {
        let length = i64::try_from(length).unwrap_or(i64::MAX);
        self.check(Bounds::below(length))?;
        let positions =
            Tensor::f_arange(length, (Kind::Int64, self.weight().device())).doing("count positions")?;
        self.table.look_up(&positions)
    }

    fn check(&self, bounds: Bounds) -> Result<()> {
        let rows = self.table.rows;
        bounds.outside(rows).map_or(Ok(()), |position| {
            Err(error!(
                OutOfRange,
                "position {position} is outside the table of {rows} rows (0 to {}); \
                 the embedding's max_length must be at least the loader's",
                rows - 1
            ))
        })
    }
}
