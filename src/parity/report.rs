//! What a comparison found, as values and as a table.

use std::fmt;

use serde::Serialize;

/// The stages, in the order in which they are compared.
pub(super) const STAGES: [&str; 7] =
    ["tokens", "batches", "token weights", "positions", "embeddings", "gradients", "optimizer step"];

/// The result of [`Parity::compare`](super::Parity::compare). It prints as a table, and serializes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ParityReport {
    /// The version of PyTorch that ran the reference program.
    pub torch: String,
    /// The version of its tiktoken.
    pub tiktoken: String,
    /// The device of both sides.
    pub device: String,
    /// The stages that were found equal. The comparison stops at the first that is not.
    pub equal: Vec<ParityStage>,
    /// The first difference, if there is one.
    pub difference: Option<ParityDifference>,
    /// What limits the comparison, such as a stage that PyTorch could not do on its own.
    pub notes: Vec<String>,
}

/// A stage in which every bit was equal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ParityStage {
    /// `tokens`, `batches`, `token weights`, `positions`, `embeddings`, `gradients` or `optimizer step`.
    pub stage: &'static str,
    /// How many numbers were compared.
    pub values: u64,
    /// What they were.
    pub compared: String,
}

/// The first place where tokenloom and PyTorch disagree.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ParityDifference {
    /// The stage, named as in [`ParityStage`].
    pub stage: &'static str,
    /// The tensor, named as in a dump: `inputs.3` is the inputs of step 3.
    pub tensor: String,
    /// The place in it. It is empty if the tensors differ in shape, or one side has no such tensor.
    pub index: Vec<i64>,
    /// Our value.
    pub tokenloom: String,
    /// PyTorch's.
    pub pytorch: String,
}

impl fmt::Display for ParityDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stage, tensor, index, tokenloom, pytorch } = self;
        let index = if index.is_empty() { String::new() } else { format!("{index:?}") };
        write!(f, "{stage}, at {tensor}{index}: tokenloom has {tokenloom}, PyTorch has {pytorch}")
    }
}

impl fmt::Display for ParityReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "tokenloom against PyTorch {} and tiktoken {}, on {}\n",
            self.torch, self.tiktoken, self.device
        )?;
        writeln!(f, "{:<18}{:<13}{:>12}  compared", "stage", "result", "values")?;
        for stage in STAGES {
            match self.equal.iter().find(|equal| equal.stage == stage) {
                Some(equal) => {
                    writeln!(f, "{stage:<18}{:<13}{:>12}  {}", "equal", equal.values, equal.compared)?
                }
                None if self.difference.as_ref().is_some_and(|first| first.stage == stage) => {
                    writeln!(f, "{stage:<18}DIFFERENT")?;
                }
                None => writeln!(f, "{stage:<18}not compared")?,
            }
        }
        writeln!(f)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;
        match &self.difference {
            Some(difference) => write!(f, "The first difference is in {difference}"),
            None => write!(f, "Every bit is equal."),
        }
    }
}
