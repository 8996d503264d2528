//! Our side's tensors, stage by stage, in the order in which `reference.py` sends its own.

use tch::nn::{self, OptimizerConfig};
use tch::{Kind, Tensor};
use tokenloom_base::{Error, Result};
use tokenloom_data::{Positions, Store};

use super::compare::next_mismatch;
use super::job::{ALIBI_HEADS, EMBEDDED_BATCHES, LEARNING_RATE, ROTARY_BASE};
use super::python::Python;
use super::report::{ParityDifference, ParityStage, STAGES};
use crate::error::Doing;
use crate::{Alibi, InputEmbedding, Rotary, TensorBatch};

/// Why a comparison ended early.
pub(super) enum Stop {
    Differs(ParityDifference),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Comparison<'a> {
    python: &'a mut Python,
    pub equal: Vec<ParityStage>,
    /// The place in [`STAGES`] of the current stage.
    stage: usize,
    /// How many have been compared in it.
    values: u64,
}

impl<'a> Comparison<'a> {
    pub fn new(python: &'a mut Python) -> Self {
        Self { python, equal: Vec::new(), stage: 0, values: 0 }
    }

    pub fn skip_stage(&mut self) {
        self.stage += 1;
    }

    pub fn tokens(&mut self, store: &Store) -> Result<(), Stop> {
        let ids: Vec<i64> = store.tokens(0..store.token_count())?.into_iter().map(i64::from).collect();
        self.expect("tokens", None, &Tensor::f_from_slice(&ids).doing("hold the tokens")?)?;
        self.passed(format!("the ids of {} document(s)", store.document_count()));
        Ok(())
    }

    /// Returns the first batches.
    pub fn batches(
        &mut self,
        batches: impl Iterator<Item = Result<TensorBatch>>,
    ) -> Result<Vec<TensorBatch>, Stop> {
        let (mut kept, mut steps, mut epochs) = (Vec::new(), 0, 0);
        for batch in batches {
            let batch = batch?;
            batch.named_tensors().try_for_each(|(name, tensor)| self.expect(name, Some(steps), tensor))?;
            (steps, epochs) = (steps + 1, batch.info().epoch + 1);
            kept.extend((kept.len() < EMBEDDED_BATCHES).then_some(batch));
        }
        self.expect("steps", None, &Tensor::from(steps as i64))?;
        self.values -= 1;
        self.passed(format!("every tensor of {steps} batch(es) in {epochs} epoch(s)"));
        Ok(kept)
    }

    pub fn forward(
        &mut self,
        embedding: &InputEmbedding,
        positions: Positions,
        batches: &[TensorBatch],
    ) -> Result<(), Stop> {
        let (tokens, first) = (embedding.token().weight(), &batches[0]);
        self.expect("token_embedding.weight", None, tokens)?;
        self.passed(format!("the table, {:?}", tokens.size()));

        if let Some(position) = embedding.position() {
            self.expect("position_embedding.weight", None, position.weight())?;
            self.passed(format!("the {positions} table, {:?}", position.weight().size()));
        } else if positions == Positions::Rotary {
            let one_head = embedding.forward(first)?.f_unsqueeze(1).doing("add an axis")?;
            let rotated = Rotary::new(tokens.size()[1] as u64, ROTARY_BASE)?.at(first)?.apply(&one_head)?;
            self.expect("rotated", None, &rotated.f_squeeze_dim(1).doing("drop an axis")?)?;
            self.passed("the first batch's embeddings, rotated as one head".into());
        } else {
            self.expect("bias", None, &Alibi::new(ALIBI_HEADS)?.bias(first, Kind::Float)?)?;
            self.passed(format!("the first batch's ALiBi bias, with its mask, for {ALIBI_HEADS} heads"));
        }

        for (step, batch) in batches.iter().enumerate() {
            self.expect("embeddings", Some(step), &embedding.forward(batch)?)?;
        }
        self.passed(format!("those of the first {} batch(es)", batches.len()));
        Ok(())
    }

    pub fn training(
        &mut self,
        embedding: &InputEmbedding,
        variables: &nn::VarStore,
        batch: &TensorBatch,
    ) -> Result<(), Stop> {
        let mut all = variables.variables();
        let names = ["token_embedding.weight", "position_embedding.weight"];
        let trained: Vec<_> = names.iter().filter_map(|&name| all.remove_entry(name)).collect();
        let mut optimizer = nn::Sgd::default().build(variables, LEARNING_RATE).doing("make an optimizer")?;
        let loss = embedding.forward(batch)?.f_square().and_then(|squares| squares.f_mean(Kind::Float));
        loss.and_then(|loss| loss.f_backward()).doing("find gradients")?;
        for (name, weight) in &trained {
            self.expect(&format!("{name}.grad"), None, &weight.f_grad().doing("read gradients")?)?;
        }
        self.passed("of the first batch's mean square".into());

        optimizer.step();
        trained.iter().try_for_each(|(name, weight)| self.expect(name, None, weight))?;
        self.passed(format!("the weights after SGD with lr {LEARNING_RATE}"));
        Ok(())
    }

    fn expect(&mut self, name: &str, step: Option<usize>, ours: &Tensor) -> Result<(), Stop> {
        self.values += ours.numel() as u64;
        let Some(mismatch) = next_mismatch(self.python, name, ours)? else { return Ok(()) };
        Err(Stop::Differs(ParityDifference {
            stage: STAGES[self.stage],
            tensor: step.map_or_else(|| name.to_owned(), |step| format!("{name}.{step}")),
            index: mismatch.index,
            tokenloom: mismatch.ours,
            pytorch: mismatch.theirs,
        }))
    }

    fn passed(&mut self, compared: String) {
        self.equal.push(ParityStage {
            stage: STAGES[self.stage],
            values: std::mem::take(&mut self.values),
            compared,
        });
        self.stage += 1;
    }
}
