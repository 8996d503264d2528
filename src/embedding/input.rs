//! A model's input: token vectors plus position vectors.
//!
//! The positions are added in place on the looked-up tokens. That gives the bits and the gradients of
//! PyTorch's `token(x) + position(p)`, and saves allocating and writing a second tensor of that size.

use std::borrow::Borrow;

use tch::{Tensor, nn};
use tokenloom_data::{Config, Result, Tokenizer, error};

use super::table::Table;
use super::{PositionEmbedding, TokenEmbedding};
use crate::TensorBatch;
use crate::error::Doing;

/// A [`TokenEmbedding`] and a [`PositionEmbedding`], summed. The [crate]'s first example uses it.
#[derive(Debug)]
pub struct InputEmbedding {
    token: TokenEmbedding,
    position: PositionEmbedding,
}

/// The sizes of an [`InputEmbedding`]. All three must be set.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InputEmbeddingBuilder {
    vocab_size: Option<u64>,
    max_length: Option<u64>,
    dim: Option<u64>,
}

impl InputEmbedding {
    /// Starts on the sizes.
    pub fn builder() -> InputEmbeddingBuilder {
        InputEmbeddingBuilder::default()
    }

    /// The embedding of a job, as `tokenloom run` makes it. This seeds libtorch's global generator.
    ///
    /// `tokenizer` is the loader's, and gives the table its size unless the job has a `vocab_size`.
    pub fn for_job<'a>(
        job: &Config,
        tokenizer: Option<&Tokenizer>,
        path: impl Borrow<nn::Path<'a>>,
    ) -> Result<Self> {
        let vocab_size = job.vocab_size.or(tokenizer.map(Tokenizer::vocab_size)).ok_or_else(|| {
            error!(
                Settings,
                "the input does not say which tokenizer made it; pass --tokenizer or --vocab-size"
            )
        })?;
        tch::manual_seed(job.seed() as i64);
        Self::builder().vocab_size(vocab_size).max_length(job.max_length()).dim(job.dim()).build(path)
    }

    /// The token half.
    pub fn token(&self) -> &TokenEmbedding {
        &self.token
    }

    /// The position half.
    pub fn position(&self) -> &PositionEmbedding {
        &self.position
    }

    /// `[rows, length, dim]` for a batch, at its own positions if it has any. It never waits for a GPU.
    pub fn forward(&self, batch: &TensorBatch) -> Result<Tensor> {
        add(self.token.forward(batch)?, &self.position.forward(batch)?)
    }

    /// `[…, length, dim]` for ids of `[…, length]`, at positions from 0.
    pub fn forward_ids(&self, ids: &Tensor) -> Result<Tensor> {
        let tokens = self.token.forward_ids(ids)?;
        let length =
            ids.size().pop().ok_or_else(|| error!(Input, "ids must be […, length], but are a scalar"))?;
        add(tokens, &self.position.first(length as u64)?)
    }
}

fn add(mut tokens: Tensor, positions: &Tensor) -> Result<Tensor> {
    tokens.f_add_(positions).doing("add positions to tokens")
}

impl InputEmbeddingBuilder {
    /// The rows of the token table: the tokenizer's `vocab_size()`, or more.
    pub fn vocab_size(self, vocab_size: u64) -> Self {
        Self { vocab_size: Some(vocab_size), ..self }
    }

    /// The rows of the position table: the longest row that will be embedded.
    pub fn max_length(self, max_length: u64) -> Self {
        Self { max_length: Some(max_length), ..self }
    }

    /// The length of each vector.
    pub fn dim(self, dim: u64) -> Self {
        Self { dim: Some(dim), ..self }
    }

    /// Draws `token_embedding.weight`, then `position_embedding.weight`, from libtorch's global
    /// generator, and adds them to `path`.
    pub fn build<'a>(self, path: impl Borrow<nn::Path<'a>>) -> Result<InputEmbedding> {
        let unset = |name| error!(Settings, "an InputEmbedding needs its `{name}`; set it before `build`");
        let vocab_size = self.vocab_size.ok_or_else(|| unset("vocab_size"))?;
        let max_length = self.max_length.ok_or_else(|| unset("max_length"))?;
        let dim = self.dim.ok_or_else(|| unset("dim"))?;
        // A refusal of the second table should not leave the first in the store.
        Table::check_size("token", vocab_size, dim)?;
        Table::check_size("position", max_length, dim)?;
        let path = path.borrow();
        Ok(InputEmbedding {
            token: TokenEmbedding::new(path / "token_embedding", vocab_size, dim)?,
            position: PositionEmbedding::new(path / "position_embedding", max_length, dim)?,
        })
    }
}
