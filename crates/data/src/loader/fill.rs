//! Writing a batch into memory that a front provides: its own tensors, or one block for a single copy to a GPU.

use std::mem::MaybeUninit;

use tokenloom_base::{Result, ensure};

use super::pool::LINE_SLOTS;
use super::{Batch, BatchInfo, Buffers, IGNORE_INDEX};

/// A batch that can be written into [`Buffers`].
pub trait Fill {
    /// The number of rows.
    fn rows(&self) -> usize;
    /// The slots in a row.
    fn width(&self) -> usize;
    /// Whether it has positions and segments.
    fn has_segments(&self) -> bool;
    /// Writes the batch. If it succeeds, it has written every slot of each buffer.
    fn fill(&self, buffers: Buffers) -> Result<BatchInfo>;
}

/// A batch that a user's function has returned. Its parts fit each other, and its counts are true.
pub(super) struct Mapped(Batch);

impl Mapped {
    pub fn new(mut batch: Batch) -> Result<Self> {
        let Batch { inputs, targets, position_ids, segment_ids, info } = &mut batch;
        let (rows, width) = (info.rows, info.width);
        let slots = rows.saturating_mul(width);
        ensure!(slots > 0, Input, "the mapped batch has {rows} × {width} slots, and needs at least one");
        for (name, values) in [
            ("inputs", Some(&*inputs)),
            ("targets", Some(&*targets)),
            ("position_ids", position_ids.as_ref()),
            ("segment_ids", segment_ids.as_ref()),
        ] {
            let count = values.map_or(slots, Vec::len);
            ensure!(
                count == slots,
                Input,
                "the mapped batch has {count} {name}, and its info says {rows} × {width}; set `info.rows` and `info.width` too"
            );
        }
        ensure!(
            [position_ids.is_some(), segment_ids.is_some()] == [info.cu_seqlens.is_some(); 2],
            Input,
            "the mapped batch must have all of position_ids, segment_ids and `info.cu_seqlens`, or none"
        );
        info.max_seqlen = width as u64;
        if let Some(bounds) = &info.cu_seqlens {
            // An attention kernel would read wherever they point.
            let spans_it = bounds.first() == Some(&0) && bounds.last() == i32::try_from(slots).ok().as_ref();
            ensure!(
                spans_it
                    && bounds.len() <= slots + 1
                    && bounds
                        .is_sorted_by(|start, end| start < end || *start as usize == slots && start == end),
                Input,
                "the mapped batch's `info.cu_seqlens` must rise from 0 to its {slots} slots"
            );
            // With `max_segments`, the end repeats and `max_seqlen` is the width.
            if !bounds.ends_with(&[slots as i32; 2]) {
                info.max_seqlen = bounds.windows(2).map(|pair| (pair[1] - pair[0]) as u64).max().unwrap_or(0);
            }
        }
        let pairs = info.pairs.iter().flatten().flat_map(|pair| [pair.chosen, pair.rejected]);
        let mut named = pairs.chain(info.labels.iter().flatten().map(|&(segment, _)| segment));
        ensure!(
            named.all(|segment| segment.row < rows && segment_ids.is_some()),
            Input,
            "the mapped batch's `info.pairs` or `info.labels` names a segment that it does not have"
        );
        info.loss_tokens = targets.iter().filter(|&&target| target != IGNORE_INDEX).count() as u64;
        Ok(Self(batch))
    }
}

impl Fill for Mapped {
    fn rows(&self) -> usize {
        self.0.info.rows
    }

    fn width(&self) -> usize {
        self.0.info.width
    }

    fn has_segments(&self) -> bool {
        self.0.segment_ids.is_some()
    }

    fn fill(&self, buffers: Buffers) -> Result<BatchInfo> {
        let Batch { inputs, targets, position_ids, segment_ids, info } = &self.0;
        let arrays = [Some(inputs), Some(targets), position_ids.as_ref(), segment_ids.as_ref()];
        for (buffer, values) in buffers.into_slices().zip(arrays) {
            buffer.write_copy_of_slice(values.map_or(&[], Vec::as_slice));
        }
        Ok(info.clone())
    }
}

/// A batch in one block of int64 slots: the inputs and the targets, then any positions and segments, and last
/// `cu_seqlens` as int32.
pub struct BatchInBlock {
    /// The batch's.
    pub info: BatchInfo,
    /// The slots from the start of one array to that of the next.
    pub pitch: usize,
    /// The slots from the block's start to the end of the last array.
    pub used_slots: usize,
}

impl BatchInBlock {
    /// A size of block that is enough for any batch of up to `batch_slots`.
    pub fn slots_for(batch_slots: usize, has_segments: bool) -> usize {
        let pitch = batch_slots.next_multiple_of(LINE_SLOTS);
        if has_segments { 4 * pitch + (batch_slots + 1).div_ceil(2) } else { 2 * pitch }
    }

    /// Writes `batch` at the start of `block`.
    pub fn write(batch: &dyn Fill, block: &mut [MaybeUninit<i64>]) -> Result<Self> {
        let (count, has_segments) = (batch.rows() * batch.width(), batch.has_segments());
        let (pitch, needed) = (count.next_multiple_of(LINE_SLOTS), Self::slots_for(count, has_segments));
        ensure!(
            block.len() >= needed,
            Limit,
            "a batch needs {needed} slots, and its block has {}",
            block.len()
        );
        let arrays_end = pitch * if has_segments { 4 } else { 2 };
        let (arrays, rest) = block.split_at_mut(arrays_end);
        let mut arrays = arrays.chunks_exact_mut(pitch);
        let mut array = || &mut arrays.next().expect("the block has room for every array")[..count];
        let buffers = Buffers::new(array(), array());
        let info =
            batch.fill(if has_segments { buffers.with_segments(array(), array()) } else { buffers })?;

        let pairs = info.cu_seqlens.as_deref().unwrap_or_default().chunks(2);
        let used_slots = arrays_end + pairs.len();
        for (slot, pair) in rest.iter_mut().zip(pairs) {
            slot.write(bytemuck::cast([pair[0], pair[pair.len() - 1]]));
        }
        Ok(Self { info, pitch, used_slots })
    }
}
