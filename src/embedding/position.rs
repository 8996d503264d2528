//! One vector for each place in a row: learned as in GPT-2, or fixed as in the first Transformer.

use std::borrow::Borrow;

use tch::{Kind, Tensor, kind::DOUBLE_CPU, nn};
use tokenloom_base::{Result, ensure, error};

use super::table::{Spec, Table};
use crate::TensorBatch;
use crate::bounds::Bounds;
use crate::error::Doing;
use crate::train::record_output;

/// A vector for each position, which is checked on the host: PyTorch's `nn.Embedding(max_length, dim)`,
/// or the fixed waves of [`Positions::Sinusoidal`](crate::Positions::Sinusoidal).
#[derive(Debug)]
pub struct PositionEmbedding {
    pub(super) table: Table,
    pub(super) learned: bool,
}

impl PositionEmbedding {
    /// Draws the table from libtorch's global generator, and adds it to `path` as `weight`.
    /// [`InputEmbedding::builder`](crate::InputEmbedding::builder) has more settings.
    pub fn new<'a>(path: impl Borrow<nn::Path<'a>>, max_length: u64, dim: u64) -> Result<Self> {
        Table::variable(path.borrow(), Spec::new("position", max_length, dim), Spec::draw).map(Self::learned)
    }

    pub(super) fn learned(table: Table) -> Self {
        Self { table, learned: true }
    }

    /// Columns 2i and 2i + 1 are the sine and the cosine of position / 10000^(2i / dim). They are found in
    /// f64, since an f32 angle loses a digit for each digit of the position.
    pub(super) fn sinusoidal(path: &nn::Path, spec: Spec) -> Result<Self> {
        let waves = |&Spec { rows, dim, .. }: &Spec| {
            let exponents =
                Tensor::f_arange_start_step(0, dim as i64, 2, DOUBLE_CPU)?.f_div_scalar(dim as f64)?;
            let positions = Tensor::f_arange(rows as i64, DOUBLE_CPU)?.f_unsqueeze(1)?;
            let angles = positions.f_div(&Tensor::f_pow_scalar(10_000.0, &exponents)?)?;
            let pair = [angles.f_sin()?.f_to_kind(Kind::Float)?, angles.f_cos()?.f_to_kind(Kind::Float)?];
            Tensor::f_stack(&pair, 2)?.f_flatten(1, 2)?.f_narrow(1, 0, dim as i64)?.f_contiguous()
        };
        Ok(Self { table: Table::fixed(path, spec, waves)?, learned: false })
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

    /// What [`forward`](Self::forward) gives, but as a view of the table where the positions count from 0.
    ///
    /// Summed over a batch's rows, the view's gradient has the bits of a look-up's.
    pub(super) fn to_add(&self, batch: &TensorBatch) -> Result<Tensor> {
        if batch.position_ids().is_some() {
            return self.forward(batch);
        }
        let width = batch.info().width as i64;
        self.check(Bounds::below(width))?;
        Ok(record_output(self.weight(), self.weight().f_narrow(0, 0, width).doing("look up positions")?))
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

    /// Draws a learned table again, as `nn.init.normal_(weight, std=std)` does.
    pub fn redraw(&self, std: f64) -> Result<()> {
        ensure!(self.learned, Settings, "sinusoidal positions are fixed, and cannot be drawn");
        self.table.redraw(std)
    }

    /// Freezes a learned table, or thaws it. A sinusoidal one stays fixed.
    pub fn set_trainable(&self, trainable: bool) {
        self.table.set_trainable(trainable && self.learned);
    }

    fn check(&self, bounds: Bounds) -> Result<()> {
        let rows = self.table.rows();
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
