//! A batch whose rows are chosen, and the one routine that writes every tensor from them.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::Tokenizer;
use tokenloom_tokenizer::prefetch;

use super::{Batch, BatchInfo, Fill, IGNORE_INDEX, State};
use crate::rows::{Layout, Piece, PositionIds, Rows};
use crate::store::{Bits, Column, Ids, Store, in_own_width};

/// How much of the next row is asked for while one is written.
const PREFETCH_TOKENS: u64 = 1024;

/// A batch that is not written yet, so that a worker can write it straight into tensors.
pub struct BatchPlan<'a> {
    pub(super) layout: &'a Layout,
    pub(super) rows: Rows,
    /// The store of each row.
    pub(super) stores: Vec<&'a Store>,
    pub(super) tokenizer: Option<&'a Tokenizer>,
    pub(super) epoch: u64,
    pub(super) state: &'a State,
}

/// Memory for [`Fill::fill`] to write, each part `rows × width` long.
#[non_exhaustive]
pub struct Buffers<'a> {
    inputs: Slots<'a>,
    targets: Slots<'a>,
    segments: Option<[Slots<'a>; 2]>,
}

impl<'a> Buffers<'a> {
    /// Memory for the inputs and the targets.
    pub fn new(inputs: &'a mut [MaybeUninit<i64>], targets: &'a mut [MaybeUninit<i64>]) -> Self {
        Self { inputs: Slots(inputs), targets: Slots(targets), segments: None }
    }

    /// Adds memory for the positions and the segments.
    #[must_use]
    pub fn with_segments(
        self,
        position_ids: &'a mut [MaybeUninit<i64>],
        segment_ids: &'a mut [MaybeUninit<i64>],
    ) -> Self {
        Self { segments: Some([Slots(position_ids), Slots(segment_ids)]), ..self }
    }

    pub(super) fn into_slices(self) -> impl Iterator<Item = &'a mut [MaybeUninit<i64>]> {
        [self.inputs, self.targets]
            .into_iter()
            .chain(self.segments.into_iter().flatten())
            .map(|slots| slots.0)
    }

    fn all_have(&self, count: usize) -> bool {
        [&self.inputs, &self.targets]
            .into_iter()
            .chain(self.segments.iter().flatten())
            .all(|slots| slots.0.len() == count)
    }
}

/// The part of a buffer that is not written yet.
struct Slots<'a>(&'a mut [MaybeUninit<i64>]);

impl Slots<'_> {
    #[inline(always)]
    fn take(&mut self, count: usize) -> &mut [MaybeUninit<i64>] {
        let (taken, rest) = std::mem::take(&mut self.0).split_at_mut(count);
        self.0 = rest;
        taken
    }

    #[inline(always)]
    fn widen(&mut self, ids: Ids) {
        let slots = self.take(ids.len());
        in_own_width!(Ids, ids, ids => slots.iter_mut().zip(ids).for_each(|(slot, &id)| _ = slot.write(id.into())));
    }

    /// Writes the ids that count in the loss, and [`IGNORE_INDEX`] for the rest. Returns how many count.
    #[inline(always)]
    fn widen_marked(&mut self, ids: Ids, bits: Bits) -> u64 {
        let slots = self.take(ids.len()).iter_mut().zip(bits.iter());
        in_own_width!(Ids, ids, ids => slots.zip(ids).for_each(|((slot, counts), &id)| {
            slot.write(if counts { id.into() } else { IGNORE_INDEX });
        }));
        bits.count()
    }

    #[inline(always)]
    fn repeat(&mut self, value: i64, count: u64) {
        self.take(count as usize).fill(MaybeUninit::new(value));
    }

    #[inline(always)]
    fn count_from(&mut self, first: u64, count: u64) {
        self.take(count as usize)
            .iter_mut()
            .enumerate()
            .for_each(|(index, slot)| _ = slot.write(first as i64 + index as i64));
    }
}

fn used(row: &[Piece]) -> u64 {
    row.iter().map(|piece| piece.length).sum()
}

/// Shuffled rows lie far apart, and the CPU's own prefetcher needs a while to follow each jump.
#[inline(always)]
fn prefetch_row(row: &[Piece], store: &Store) -> Result<()> {
    let (mut cursor, mut left) = (store.cursor(), PREFETCH_TOKENS);
    for piece in row {
        let length = piece.length.min(left);
        cursor.read(piece.start, length, |ids| {
            ids.bytes().chunks(64).for_each(|line| prefetch(line.as_ptr()))
        })?;
        left -= length;
    }
    Ok(())
}

impl Fill for BatchPlan<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn width(&self) -> usize {
        let longest = || self.rows.iter().map(used).fold(1, u64::max);
        self.layout.max_tokens.map_or(self.layout.length, |_| longest()) as usize
    }

    fn has_segments(&self) -> bool {
        self.layout.has_segments()
    }

    fn fill(&self, mut buffers: Buffers) -> Result<BatchInfo> {
        let (rows, width) = (self.rows(), self.width());
        ensure!(buffers.all_have(rows * width), Settings, "each buffer must have {rows} × {width} slots");
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has the one feature that `fill_avx2` enables.
            return unsafe { self.fill_avx2(&mut buffers, width) };
        }
        self.fill_rows(&mut buffers, width)
    }
}

impl BatchPlan<'_> {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn fill_avx2(&self, buffers: &mut Buffers, width: usize) -> Result<BatchInfo> {
        self.fill_rows(buffers, width)
    }

    #[inline(always)]
    fn fill_rows(&self, buffers: &mut Buffers, width: usize) -> Result<BatchInfo> {
        let pad_id = self.layout.pad_id.or_else(|| self.tokenizer?.eos_id()).unwrap_or(0);
        let mut info = BatchInfo {
            rows: self.rows(),
            width,
            cu_seqlens: self.has_segments().then(|| vec![0]),
            max_seqlen: width as u64,
            loss_tokens: 0,
            padding: 0,
            vocab_size: self.tokenizer.map(Tokenizer::vocab_size),
            epoch: self.epoch,
            state: self.state.clone(),
            pairs: self.pairs(),
            labels: self.labels()?,
        };
        let mut rows = self.rows.iter().zip(&self.stores).peekable();
        while let Some((row, store)) = rows.next() {
            if let Some((next, store)) = rows.peek() {
                prefetch_row(next, store)?;
            }
            let (mut cursor, padding) = (store.cursor(), width as u64 - used(row));
            let Buffers { inputs, targets, .. } = buffers;
            for &Piece { start, length, trained, last_target } in row {
                cursor.read(
                    start,
                    length,
                    #[inline(always)]
                    |ids| inputs.widen(ids),
                )?;
                let elsewhere = u64::from(last_target != start + length);
                if store.has_column(Column::Loss) {
                    for (start, length) in [(start + 1, trained - elsewhere), (last_target, elsewhere)] {
                        cursor.read_marked(start, length, |ids, bits| {
                            info.loss_tokens += targets.widen_marked(ids, bits)
                        })?;
                    }
                } else {
                    cursor.read(
                        start + 1,
                        trained - elsewhere,
                        #[inline(always)]
                        |ids| targets.widen(ids),
                    )?;
                    cursor.read(last_target, elsewhere, |ids| targets.widen(ids))?;
                    info.loss_tokens += trained;
                }
                targets.repeat(IGNORE_INDEX, length - trained);
            }
            inputs.repeat(pad_id.into(), padding);
            targets.repeat(IGNORE_INDEX, padding);
            info.padding += padding;
            if buffers.segments.is_some() || info.cu_seqlens.is_some() {
                self.mark_segments(row, padding, buffers.segments.as_mut(), info.cu_seqlens.as_mut());
            }
        }
        if let Some(bounds) = &info.cu_seqlens {
            info.max_seqlen = bounds.windows(2).map(|pair| (pair[1] - pair[0]) as u64).max().unwrap_or(0);
        }
        assert!(buffers.all_have(0), "a row's pieces and padding fill it");
        Ok(info)
    }

    #[inline(always)]
    fn mark_segments(
        &self,
        row: &[Piece],
        padding: u64,
        mut slots: Option<&mut [Slots; 2]>,
        mut bounds: Option<&mut Vec<i32>>,
    ) {
        let one_segment = self.layout.attend_across || !self.has_segments();
        let restarts = self.layout.position_ids == PositionIds::Restart && self.has_segments();
        let pieces =
            (1..).zip(row).map(|(number, piece)| (if one_segment { 1 } else { number }, piece.length));
        let (mut offset, mut last_segment) = (0, -1);
        for (segment, length) in pieces.chain((padding > 0).then_some((0, padding))) {
            if let Some([position_ids, segment_ids]) = &mut slots {
                position_ids.count_from(if restarts { 0 } else { offset }, length);
                segment_ids.repeat(segment, length);
            }
            if let Some(bounds) = &mut bounds {
                let end = bounds[bounds.len() - 1] + length as i32;
                bounds.truncate(bounds.len() - usize::from(segment == last_segment));
                bounds.push(end);
            }
            (offset, last_segment) = (offset + length, segment);
        }
    }

    /// Writes the batch into vectors of its own.
    pub fn to_batch(&self) -> Result<Batch> {
        let (count, segments) = (self.rows() * self.width(), self.has_segments());
        let lengths = [true, true, segments, segments].map(|wanted| if wanted { count } else { 0 });
        let mut vectors = lengths.map(Vec::<i64>::with_capacity);
        let [inputs, targets, position_ids, segment_ids] = vectors.each_mut().map(Vec::spare_capacity_mut);
        let mut buffers = Buffers::new(&mut inputs[..count], &mut targets[..count]);
        if segments {
            buffers = buffers.with_segments(&mut position_ids[..count], &mut segment_ids[..count]);
        }
        let info = self.fill(buffers)?;
        for (vector, length) in vectors.iter_mut().zip(lengths) {
            // SAFETY: `fill` succeeded, so it wrote the first `length` slots.
            unsafe { vector.set_len(length) };
        }
        let [inputs, targets, position_ids, segment_ids] = vectors;
        Ok(Batch {
            inputs,
            targets,
            position_ids: segments.then_some(position_ids),
            segment_ids: segments.then_some(segment_ids),
            info,
        })
    }
}
