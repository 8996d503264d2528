//! Gradient accumulation in which every target weighs the same.
//!
//! Averaging each micro-batch's mean loss would give more weight to the targets of a batch that has few, as padded
//! rows and conversations do. So each summed loss is divided by the `loss_tokens` of the whole step.

use tch::{Kind, Reduction, TchError, Tensor};
use tokenloom_base::{Result, ensure};
use tokenloom_data::{IGNORE_INDEX, State};

use crate::TensorBatch;
use crate::error::Doing;

/// The batches of one optimizer step. Their gradients add up to those of one batch that has all their rows.
///
/// ```
/// # use tokenloom::{TokenEmbedding, tch::{Device, nn}, train::{AdamW, MicroBatches}};
/// # let loader = tokenloom::create_dataloader(tokenloom::SAMPLE_TEXT).max_length(4).build()?;
/// # let variables = nn::VarStore::new(Device::Cpu);
/// # let table = TokenEmbedding::new(variables.root(), 50_257, 2)?;
/// # let (mut optimizer, model) = (AdamW::builder().build(&variables)?, |batch: &_| table.logits(&table.forward(batch)?));
/// let mut batches = loader.epoch(0);
/// while let Some(step) = MicroBatches::take(&mut batches, 2)? {
///     for batch in step.batches() {
///         step.cross_entropy(&model(batch)?, batch)?.backward();
///     }
///     optimizer.step()?;
///     optimizer.zero_grad()?;
/// }
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct MicroBatches(Vec<TensorBatch>);

impl MicroBatches {
    /// The next `count` batches, or as many as are left, if any are.
    pub fn take(
        batches: &mut impl Iterator<Item = Result<TensorBatch>>,
        count: usize,
    ) -> Result<Option<Self>> {
        ensure!(count > 0, Settings, "a step needs at least 1 micro-batch");
        let taken = batches.take(count).collect::<Result<Vec<_>>>()?;
        Ok((!taken.is_empty()).then_some(Self(taken)))
    }

    /// At least one.
    pub fn batches(&self) -> &[TensorBatch] {
        &self.0
    }

    /// The targets that count, in all of them. transformers calls it `num_items_in_batch`.
    pub fn loss_tokens(&self) -> u64 {
        self.0.iter().map(|batch| batch.info().loss_tokens).sum()
    }

    /// The state to resume from, to get the step after this one.
    pub fn state(&self) -> &State {
        self.0[self.0.len() - 1].state()
    }

    /// A batch's part of the step's mean loss, from its logits of `[rows, width, vocab_size]`. With no target it is 0.
    /// Logits in 16 bits are first made f32, as transformers makes them.
    pub fn cross_entropy(&self, logits: &Tensor, batch: &TensorBatch) -> Result<Tensor> {
        let part = || {
            let (logits, targets) = (upcast(logits)?.f_flatten(0, -2)?, batch.targets().f_flatten(0, -1)?);
            let sum =
                logits.f_cross_entropy_loss::<Tensor>(&targets, None, Reduction::Sum, IGNORE_INDEX, 0.0)?;
            sum.f_div_scalar(self.loss_tokens().max(1) as f64)
        };
        part().doing("find the loss")
    }
}

/// Logits in at least f32. A sum over some thousand of them would overflow fp16, and keep only 8 bits in bf16.
pub(super) fn upcast(logits: &Tensor) -> Result<Tensor, TchError> {
    match logits.f_kind()? {
        Kind::Half | Kind::BFloat16 => logits.f_to_kind(Kind::Float),
        _ => Ok(logits.shallow_clone()),
    }
}
