//! The least and greatest of a tensor of indices, so that a bad one is an error on the host.
//!
//! On a GPU, an index outside its table is a device-side assert that names nothing and ends the process's
//! use of CUDA.

use tch::{Kind, Tensor};
use tokenloom_base::{Result, ensure};

use crate::error::Doing;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    least: i64,
    greatest: i64,
}

impl Bounds {
    /// Reads `indices`. If they are on a GPU, this waits for it.
    pub fn of(indices: &Tensor) -> Result<Self> {
        let kind = indices.f_kind().doing("read indices")?;
        ensure!(
            matches!(kind, Kind::Int64 | Kind::Int),
            Input,
            "indices must be Int64 or Int, but are {kind:?}"
        );
        if indices.numel() == 0 {
            return Ok(Self::below(0));
        }
        let read = || {
            let (least, greatest) = indices.f_aminmax(None, false)?;
            Ok(Self { least: least.f_int64_value(&[])?, greatest: greatest.f_int64_value(&[])? })
        };
        read().doing("read indices")
    }

    /// Of indices on the host, of which there is at least one.
    pub fn of_slice(indices: &[i64]) -> Self {
        let widen = |Self { least, greatest }, &index: &i64| Self {
            least: least.min(index),
            greatest: greatest.max(index),
        };
        indices.iter().fold(Self { least: i64::MAX, greatest: i64::MIN }, widen)
    }

    /// The bounds of `0..count`.
    pub fn below(count: i64) -> Self {
        Self { least: 0, greatest: count - 1 }
    }

    /// An index that a table of `rows` does not have, if there is one.
    pub fn outside(self, rows: i64) -> Option<i64> {
        (self.least < 0).then_some(self.least).or((self.greatest >= rows).then_some(self.greatest))
    }
}
