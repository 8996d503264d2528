//! The settings of the embeddings.

use std::borrow::Borrow;

use tch::{Kind, nn};
use tokenloom_base::{Result, error};
use tokenloom_data::Positions;

use super::table::{Spec, Table};
use super::{InputEmbedding, PositionEmbedding, TokenEmbedding};

/// The settings of an [`InputEmbedding`], or of one of its halves. The sizes have no defaults.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct InputEmbeddingBuilder {
    vocab_size: Option<u64>,
    max_length: Option<u64>,
    dim: Option<u64>,
    positions: Positions,
    init_std: Option<f64>,
    padding_idx: Option<u64>,
    kind: Option<Kind>,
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

    /// The kind of position, by default learned. Rotary and ALiBi add nothing to the input, and are
    /// applied in attention by [`Rotary`](crate::Rotary) and [`Alibi`](crate::Alibi).
    pub fn positions(self, positions: Positions) -> Self {
        Self { positions, ..self }
    }

    /// The standard deviation of the initial weights, by default 1. Each table is drawn once, as by
    /// `torch.empty(rows, dim).normal_(0, std)`.
    pub fn init_std(self, std: f64) -> Self {
        Self { init_std: Some(std), ..self }
    }

    /// A token whose vector starts at zero, and gets no gradient from being looked up.
    pub fn padding_idx(self, id: u64) -> Self {
        Self { padding_idx: Some(id), ..self }
    }

    /// The weights' type, by default the `VarStore`'s. They are drawn as f32 and converted, as by
    /// `nn.Embedding(…).to(dtype)`.
    pub fn kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Draws `token_embedding.weight`, and then for learned positions `position_embedding.weight`, from
    /// libtorch's global generator, and adds them to `path`.
    pub fn build<'a>(self, path: impl Borrow<nn::Path<'a>>) -> Result<InputEmbedding> {
        let (path, has_table) =
            (path.borrow(), matches!(self.positions, Positions::Learned | Positions::Sinusoidal));
        // A refusal of the second table should not leave the first in the store.
        self.token_spec()?.check()?;
        has_table.then(|| self.position_spec()?.check()).transpose()?;
        Ok(InputEmbedding {
            token: self.build_token(path / "token_embedding")?,
            position: has_table.then(|| self.build_position(path / "position_embedding")).transpose()?,
        })
    }

    /// The token half alone, as `weight` in `path`.
    pub fn build_token<'a>(self, path: impl Borrow<nn::Path<'a>>) -> Result<TokenEmbedding> {
        Ok(TokenEmbedding { table: Table::variable(path.borrow(), self.token_spec()?, Spec::draw)? })
    }

    /// The position half alone, as `weight` in `path`. A sinusoidal table is no variable, and is not added.
    pub fn build_position<'a>(self, path: impl Borrow<nn::Path<'a>>) -> Result<PositionEmbedding> {
        let (path, spec) = (path.borrow(), self.position_spec()?);
        match self.positions {
            Positions::Learned => Ok(PositionEmbedding::learned(Table::variable(path, spec, Spec::draw)?)),
            Positions::Sinusoidal => PositionEmbedding::sinusoidal(path, spec),
            other => Err(error!(Settings, "{other} positions have no table, and are applied in attention")),
        }
    }

    fn token_spec(&self) -> Result<Spec> {
        Ok(Spec {
            padding_idx: self.padding_idx,
            ..self.spec("token", needed("vocab_size", self.vocab_size)?)?
        })
    }

    fn position_spec(&self) -> Result<Spec> {
        self.spec("position", needed("max_length", self.max_length)?)
    }

    fn spec(&self, what: &'static str, rows: u64) -> Result<Spec> {
        let defaults = Spec::new(what, rows, needed("dim", self.dim)?);
        Ok(Spec { std: self.init_std.unwrap_or(defaults.std), kind: self.kind, ..defaults })
    }
}

fn needed(name: &str, size: Option<u64>) -> Result<u64> {
    size.ok_or_else(|| error!(Settings, "an embedding needs its `{name}`; set it before `build`"))
}
