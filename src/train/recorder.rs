//! Named tensors in the order that they were computed, for `tokenloom diff`.
//!
//! `python/tokenloom_recorder.py` is the same for PyTorch. Both hold their copies in host memory.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use tch::Tensor;
use tokenloom_base::Result;
use tokenloom_data::{TensorFile, TensorSpec};

use super::weights::{bytes_of, spec_of};

/// Copies of tensors, to be saved as one safetensors file.
///
/// ```
/// # use tokenloom::{tch::Tensor, train::Recorder};
/// # let folder = tempfile::tempdir().unwrap();
/// let mut recorder = Recorder::new();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0]);
/// recorder.record("x", &x)?;
/// recorder.record("softmax", &x.softmax(0, None))?;
/// recorder.save(folder.path().join("rust.safetensors"))?;
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Default)]
pub struct Recorder {
    specs: Vec<TensorSpec>,
    values: Vec<Vec<u8>>,
    uses: HashMap<String, u64>,
}

impl Recorder {
    /// An empty recorder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Copies `tensor` as it is now, from any device. A name that is used again becomes `name#2`,
    /// `name#3`, …, so this can stand in a loop.
    pub fn record(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let (mut spec, bytes) = (spec_of(name, tensor)?, bytes_of(name, tensor)?);
        while let Some(uses) = self.uses.get_mut(&spec.name) {
            *uses += 1;
            spec.name = format!("{}#{uses}", spec.name);
        }
        self.uses.insert(spec.name.clone(), 1);
        self.specs.push(spec);
        self.values.push(bytes);
        Ok(())
    }

    /// Writes all that has been recorded, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        TensorFile::write(path, &self.specs, &[], |index| Ok(self.values[index].clone()))
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("tensors", &self.specs).finish_non_exhaustive()
    }
}
