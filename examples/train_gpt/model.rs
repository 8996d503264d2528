//! A GPT with pre-norm blocks. `twin.py` has the same layers, made in the same order.

use std::collections::BTreeMap;
use std::f64::consts::PI;

use tokenloom::tch::{Kind, Tensor, nn};
use tokenloom::train::{LayerNorm, Linear, RMSNorm, normal_};
use tokenloom::{InputEmbedding, TensorBatch};

use crate::Result;
use crate::settings::{Activation, Model, NormKind};

pub struct Gpt {
    embedding: InputEmbedding,
    blocks: Vec<Block>,
    norm: Norm,
    head: Linear,
    dropout: f64,
}

impl Gpt {
    pub fn new(root: &nn::Path, embedding: InputEmbedding, settings: &Model) -> Result<Self> {
        let (vocab_size, dim) = embedding.token().weight().size2()?;
        let (vocab_size, dim) = (vocab_size as u64, dim as u64);
        let block = |index| Block::new(&(root / "blocks" / index), dim, settings);
        Ok(Self {
            blocks: (0..settings.layers).map(block).collect::<Result<_>>()?,
            norm: Norm::new(root / "norm", dim, settings)?,
            head: match settings.tie_weights {
                true => Linear::tied(embedding.token().weight())?,
                false => Linear::without_bias(root / "head", dim, vocab_size)?,
            },
            embedding,
            dropout: settings.dropout,
        })
    }

    /// `[rows, width, vocab_size]`.
    pub fn logits(&self, batch: &TensorBatch, training: bool) -> Result<Tensor> {
        let dropout = if training { self.dropout } else { 0.0 };
        let attend = |q: &Tensor, k: &Tensor, v: &Tensor| Ok(batch.attention(q, k, v, dropout)?);
        Ok(self.head.forward(&self.hidden(self.embedding.forward(batch)?, &attend, dropout)?)?)
    }

    /// The logits of the token after each of `ids`, from the one at `first` on.
    pub fn logits_after(&self, ids: &[i64], first: usize) -> Result<Tensor> {
        let ids = Tensor::from_slice(ids).to_device(self.head.weight().device()).unsqueeze(0);
        let attend = |q: &Tensor, k: &Tensor, v: &Tensor| {
            Ok(Tensor::f_scaled_dot_product_attention(q, k, v, None::<Tensor>, 0.0, true, None, false)?)
        };
        let hidden = self.hidden(self.embedding.forward_ids(&ids)?, &attend, 0.0)?;
        Ok(self.head.forward(&hidden.get(0).slice(0, first as i64, None, 1))?.to_kind(Kind::Float))
    }

    fn hidden(&self, embedded: Tensor, attend: &Attend, dropout: f64) -> Result<Tensor> {
        let mut x = embedded.f_dropout(dropout, true)?;
        for block in &self.blocks {
            x = block.forward(&x, attend, dropout)?;
        }
        self.norm.forward(&x)
    }
}

/// GPT-2's start: normal matrices, narrower where they add to the residual stream, and no bias.
pub fn initialize(variables: &nn::VarStore, Model { init_std, layers, .. }: &Model) -> Result<()> {
    for (name, variable) in BTreeMap::from_iter(variables.variables()) {
        if name.ends_with("mix.weight") || name.ends_with("down.weight") {
            normal_(&variable, 0.0, init_std / (2.0 * f64::from(*layers)).sqrt())?;
        } else if variable.dim() >= 2 {
            normal_(&variable, 0.0, *init_std)?;
        } else if name.ends_with("bias") {
            drop(variable.detach().f_zero_()?);
        }
    }
    Ok(())
}

/// From queries, keys and values to what each slot attends to.
type Attend<'a> = dyn Fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor> + 'a;

struct Block {
    attention_norm: Norm,
    qkv: Linear,
    mix: Linear,
    mlp_norm: Norm,
    up: Linear,
    down: Linear,
    heads: i64,
    activation: Activation,
}

impl Block {
    fn new(path: &nn::Path, dim: u64, settings: &Model) -> Result<Self> {
        let linear = if settings.bias { Linear::new } else { Linear::without_bias };
        Ok(Self {
            attention_norm: Norm::new(path / "attention_norm", dim, settings)?,
            qkv: linear(path / "qkv", dim, 3 * dim)?,
            mix: linear(path / "mix", dim, dim)?,
            mlp_norm: Norm::new(path / "mlp_norm", dim, settings)?,
            up: linear(path / "up", dim, 4 * dim)?,
            down: linear(path / "down", 4 * dim, dim)?,
            heads: settings.heads.into(),
            activation: settings.activation,
        })
    }

    fn forward(&self, x: &Tensor, attend: &Attend, dropout: f64) -> Result<Tensor> {
        let (rows, length, dim) = x.size3()?;
        let qkv = self.qkv.forward(&self.attention_norm.forward(x)?)?;
        let qkv = qkv.view([rows, length, 3, self.heads, -1]).permute([2, 0, 3, 1, 4]).unbind(0);
        let attended = attend(&qkv[0], &qkv[1], &qkv[2])?.transpose(1, 2).f_reshape([rows, length, dim])?;
        let x = x.f_add(&self.mix.forward(&attended)?.f_dropout(dropout, true)?)?;
        let wide = self.activate(&self.up.forward(&self.mlp_norm.forward(&x)?)?)?;
        Ok(x.f_add(&self.down.forward(&wide)?.f_dropout(dropout, true)?)?)
    }

    fn activate(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match self.activation {
            Activation::GeluPytorchTanh => x.f_gelu("tanh")?,
            Activation::GeluNew => {
                let half = x.f_mul_scalar(0.5)?;
                let cubic = x.f_add(&x.f_pow_tensor_scalar(3.0)?.f_mul_scalar(0.044715)?)?;
                half.f_mul(&cubic.f_mul_scalar((2.0 / PI).sqrt())?.f_tanh()?.f_add_scalar(1.0)?)?
            }
        })
    }
}

enum Norm {
    Layer(LayerNorm),
    Rms(RMSNorm),
}

impl Norm {
    fn new(path: nn::Path, dim: u64, settings: &Model) -> Result<Self> {
        Ok(match settings.norm {
            NormKind::Layer if settings.bias => Self::Layer(LayerNorm::new(path, dim)?),
            NormKind::Layer => Self::Layer(LayerNorm::without_bias(path, dim)?),
            NormKind::Rms => Self::Rms(RMSNorm::new(path, dim)?),
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Layer(norm) => Ok(norm.forward(x)?),
            Self::Rms(norm) => Ok(norm.forward(x)?),
        }
    }
}
