//! Per-token values summed by sequence, which is what DPO and KTO take their losses from.

use tch::{Kind, TchError, Tensor};
use tokenloom_base::{Result, ensure, error};
use tokenloom_data::{IGNORE_INDEX, Segment};

use crate::TensorBatch;
use crate::error::Doing;

impl TensorBatch {
    /// Sums `values` of `[rows, width]` over the loss tokens of each side of each pair: `(chosen, rejected)`.
    pub fn sum_pairs(&self, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let missing = || error!(Settings, "the batch has no preference pairs; read the records with --pairs");
        let pairs = self.info().pairs.as_ref().ok_or_else(missing)?;
        let chosen = self.sum_segments(values, pairs.iter().map(|pair| pair.chosen))?;
        Ok((chosen, self.sum_segments(values, pairs.iter().map(|pair| pair.rejected))?))
    }

    /// The same over each sequence that has KTO's `label`: `(sums, labels)`, the second as booleans.
    pub fn sum_labelled(&self, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let missing =
            || error!(Settings, "the batch has a sequence with no `label`, or does not keep them apart");
        let labelled = self.info().labels.as_ref().ok_or_else(missing)?;
        let labels = self.column(labelled.iter().map(|&(_, label)| label.into()));
        let labels = labels.and_then(|labels| labels.f_to_kind(Kind::Bool)).doing("copy the labels")?;
        Ok((self.sum_segments(values, labelled.iter().map(|&(segment, _)| segment))?, labels))
    }

    fn sum_segments(
        &self,
        values: &Tensor,
        segments: impl Iterator<Item = Segment> + Clone,
    ) -> Result<Tensor> {
        let (found, wanted) = (values.size(), self.targets().size());
        ensure!(found == wanted, Input, "the values have the shape {found:?}, and the batch has {wanted:?}");
        let segment_ids = self.segment_ids().ok_or_else(|| error!(Input, "the batch has no segments"))?;
        let sum = || {
            let rows = self.column(segments.clone().map(|own| own.row as i64))?;
            let ids = self.column(segments.map(|own| own.segment as i64))?.f_unsqueeze(1)?;
            let trained = segment_ids.f_masked_fill(&self.targets().f_eq(IGNORE_INDEX)?, 0)?;
            let is_outside = trained.f_index_select(0, &rows)?.f_ne_tensor(&ids)?;
            values.f_index_select(0, &rows)?.f_masked_fill(&is_outside, 0)?.f_sum_dim_intlist(1, false, None)
        };
        sum().doing("sum over sequences")
    }

    /// `values` on the batch's device, by a copy that does not block.
    fn column(&self, values: impl Iterator<Item = i64>) -> Result<Tensor, TchError> {
        Tensor::f_from_slice(&values.collect::<Vec<_>>())?.f_to_device_(
            self.device(),
            Kind::Int64,
            true,
            false,
        )
    }
}
