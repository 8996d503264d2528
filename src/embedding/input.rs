//! A model's input: token vectors plus position vectors.
//!
//! The positions are added in place on the looked-up tokens. That gives the bits and the gradients of
//! PyTorch's `token(x) + position(p)`, and saves allocating and writing a second tensor of that size.

use std::borrow::Borrow;

use tch::{Tensor, nn};
use tokenloom_base::{Result, error};
use tokenloom_data::{Config, Tokenizer};

use super::{InputEmbeddingBuilder, PositionEmbedding, TokenEmbedding};
use crate::TensorBatch;
use crate::error::Doing;
use crate::train::recorder::record_container_output;

/// A [`TokenEmbedding`] and a [`PositionEmbedding`], summed. The [crate]'s first example uses it.
#[derive(Debug)]
pub struct InputEmbedding {
    pub(super) token: TokenEmbedding,
    pub(super) position: Option<PositionEmbedding>,
}

impl InputEmbedding {
    /// Starts on the settings.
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
        let sizes = Self::builder().vocab_size(vocab_size).max_length(job.max_length()).dim(job.dim());
        tch::manual_seed(job.seed() as i64);
        sizes.positions(job.positions.unwrap_or_default()).build(path)
    }

    /// The token half.
    pub fn token(&self) -> &TokenEmbedding {
        &self.token
    }

    /// The token half, to [grow](TokenEmbedding::grow) it.
    pub fn token_mut(&mut self) -> &mut TokenEmbedding {
        &mut self.token
    }

    /// The position half. Rotary and ALiBi positions have none.
    pub fn position(&self) -> Option<&PositionEmbedding> {
        self.position.as_ref()
    }

    /// `[rows, length, dim]` for a batch, at its own positions if it has any. It never waits for a GPU.
    pub fn forward(&self, batch: &TensorBatch) -> Result<Tensor> {
        self.with_positions(self.token.forward(batch)?, |position| position.to_add(batch))
    }

    /// `[…, length, dim]` for ids of `[…, length]`, at positions from 0.
    pub fn forward_ids(&self, ids: &Tensor) -> Result<Tensor> {
        let tokens = self.token.forward_ids(ids)?;
        let length =
            ids.size().pop().ok_or_else(|| error!(Input, "ids must be […, length], but are a scalar"))?;
        self.with_positions(tokens, |position| position.first(length as u64))
    }

    fn with_positions(
        &self,
        mut tokens: Tensor,
        vectors: impl FnOnce(&PositionEmbedding) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if let Some(position) = &self.position {
            tokens = tokens.f_add_(&vectors(position)?).doing("add positions to tokens")?;
        }
        record_container_output(self.token.weight(), &tokens);
        Ok(tokens)
    }
}
