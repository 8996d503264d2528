//! A GPT with pre-norm blocks. `twin.py` has the same layers, made in the same order.

use tokenloom::tch::{Kind, Reduction, Tensor, nn};
use tokenloom::train::{LayerNorm, Linear};
use tokenloom::{IGNORE_INDEX, InputEmbedding, TensorBatch};

use crate::{Result, settings};

pub struct Gpt {
    embedding: InputEmbedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
    dropout: f64,
}

impl Gpt {
    pub fn new(root: &nn::Path, embedding: InputEmbedding, settings: &settings::Model) -> Result<Self> {
        let (vocab_size, dim) = embedding.token().weight().size2()?;
        let (vocab_size, dim) = (vocab_size as u64, dim as u64);
        let block = |index| Block::new(&(root / "blocks" / index), dim, settings.heads.into());
        Ok(Self {
            embedding,
            blocks: (0..settings.layers).map(block).collect::<Result<_>>()?,
            norm: LayerNorm::new(root / "norm", dim)?,
            head: Linear::without_bias(root / "head", dim, vocab_size)?,
            dropout: settings.dropout,
        })
    }

    /// The mean loss of a batch's targets, or 0 if it has none.
    pub fn loss(&self, batch: &TensorBatch, training: bool) -> Result<Tensor> {
        // Where a row is one segment, `is_causal` says the same as a mask, and allows faster kernels.
        let mask = batch.segment_ids().map(|_| batch.attention_mask()).transpose()?;
        let hidden = self.hidden(self.embedding.forward(batch)?, mask.as_ref(), training)?;
        let (logits, targets) = (self.head.forward(&hidden)?.flatten(0, 1), batch.targets().flatten(0, 1));
        let sum = logits.f_cross_entropy_loss::<Tensor>(&targets, None, Reduction::Sum, IGNORE_INDEX, 0.0)?;
        Ok(sum / batch.info().loss_tokens.max(1) as f64)
    }

    /// The logits of the token after `ids`.
    pub fn next_logits(&self, ids: &[i64]) -> Result<Tensor> {
        let ids = Tensor::from_slice(ids).to_device(self.head.weight().device()).unsqueeze(0);
        let hidden = self.hidden(self.embedding.forward_ids(&ids)?, None, false)?;
        Ok(self.head.forward(&hidden.get(0).get(-1))?.to_kind(Kind::Float))
    }

    fn hidden(&self, embedded: Tensor, mask: Option<&Tensor>, training: bool) -> Result<Tensor> {
        let dropout = if training { self.dropout } else { 0.0 };
        let mut x = embedded.dropout(dropout, true);
        for block in &self.blocks {
            x = block.forward(&x, mask, dropout)?;
        }
        Ok(self.norm.forward(&x)?)
    }
}

struct Block {
    attention_norm: LayerNorm,
    qkv: Linear,
    mix: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
    heads: i64,
}

impl Block {
    fn new(path: &nn::Path, dim: u64, heads: i64) -> Result<Self> {
        Ok(Self {
            attention_norm: LayerNorm::new(path / "attention_norm", dim)?,
            qkv: Linear::new(path / "qkv", dim, 3 * dim)?,
            mix: Linear::new(path / "mix", dim, dim)?,
            mlp_norm: LayerNorm::new(path / "mlp_norm", dim)?,
            up: Linear::new(path / "up", dim, 4 * dim)?,
            down: Linear::new(path / "down", 4 * dim, dim)?,
            heads,
        })
    }

    fn forward(&self, x: &Tensor, mask: Option<&Tensor>, dropout: f64) -> Result<Tensor> {
        let x = x + self.attend(&self.attention_norm.forward(x)?, mask, dropout)?.dropout(dropout, true);
        let wide = self.up.forward(&self.mlp_norm.forward(&x)?)?.gelu("tanh");
        Ok(x + self.down.forward(&wide)?.dropout(dropout, true))
    }

    fn attend(&self, x: &Tensor, mask: Option<&Tensor>, dropout: f64) -> Result<Tensor> {
        let (rows, length, dim) = x.size3()?;
        let qkv =
            self.qkv.forward(x)?.view([rows, length, 3, self.heads, -1]).permute([2, 0, 3, 1, 4]).unbind(0);
        let (causal, scale) = (mask.is_none(), None);
        let attended = Tensor::f_scaled_dot_product_attention(
            &qkv[0], &qkv[1], &qkv[2], mask, dropout, causal, scale, false,
        )?;
        Ok(self.mix.forward(&attended.transpose(1, 2).reshape([rows, length, dim]))?)
    }
}
