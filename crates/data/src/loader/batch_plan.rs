//! A batch whose rows are chosen, and the one routine that writes every tensor from them.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use std::sync::Arc;

use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::Tokenizer;
use tokenloom_tokenizer::prefetch;

use super::pieces::PlannedStep;
use super::step::{LoaderSpec, Run};
use super::{Batch, BatchInfo, Fill, IGNORE_INDEX, Row};
use crate::rows::{Piece, PositionIds, Rows};
use crate::store::{Bits, Column, Cursor, Ids, Store, in_own_width};

/// How much of the next row is asked for while one is written.
const PREFETCH_TOKENS: u64 = 1024;

/// A batch that is not written yet, so that a worker can write it straight into tensors.
pub struct BatchPlan<'a> {
    pub(super) run: &'a Arc<Run>,
    /// Which of the run's steps it is.
    pub(super) index: usize,
    pub(super) spec: &'a LoaderSpec,
    /// The slots in a row.
    pub(super) length: u64,
    pub(super) rows: Rows,
    /// One for each row.
    pub(super) sources: Vec<RowSource<'a>>,
    /// The slots that were an excluded document's.
    pub(super) excluded: u64,
    /// What transforms have made of the rows.
    pub(super) transformed: Option<Vec<Row>>,
}

#[derive(Clone, Copy)]
pub(super) struct RowSource<'a> {
    pub store: &'a Store,
    /// Its place among the job's. None for a row of padding.
    pub source: Option<usize>,
    /// The key of its source's epoch, its position there and its first slot, from which its generator follows.
    pub key: [u64; 3],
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

    fn copy(&mut self, values: &[i64]) {
        self.take(values.len()).write_copy_of_slice(values);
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
    for piece in row.iter().filter(|piece| !piece.is_padding()) {
        let length = piece.length.min(left);
        cursor.read(piece.start, length, |ids| {
            ids.bytes().chunks(64).for_each(|line| prefetch(line.as_ptr()))
        })?;
        left -= length;
    }
    Ok(())
}

/// Writes a piece's inputs and targets, and returns how many of those count.
#[inline(always)]
fn write_piece(
    piece: Piece,
    cursor: &mut Cursor,
    is_marked: bool,
    [inputs, targets]: [&mut Slots; 2],
) -> Result<u64> {
    let Piece { start, length, trained, last_target } = piece;
    cursor.read(
        start,
        length,
        #[inline(always)]
        |ids| inputs.widen(ids),
    )?;
    let (elsewhere, mut counted) = (u64::from(last_target != start + length), 0);
    if is_marked {
        for (start, length) in [(start + 1, trained - elsewhere), (last_target, elsewhere)] {
            cursor.read_marked(start, length, |ids, bits| counted += targets.widen_marked(ids, bits))?;
        }
    } else {
        cursor.read(
            start + 1,
            trained - elsewhere,
            #[inline(always)]
            |ids| targets.widen(ids),
        )?;
        cursor.read(last_target, elsewhere, |ids| targets.widen(ids))?;
        counted = trained;
    }
    targets.repeat(IGNORE_INDEX, length - trained);
    Ok(counted)
}

impl Fill for BatchPlan<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn width(&self) -> usize {
        let longest = match &self.transformed {
            _ if !self.spec.layout.is_trimmed() => return self.length as usize,
            Some(rows) => rows.iter().map(|row| row.inputs.len() as u64).fold(1, u64::max),
            None => self.rows.iter().map(used).fold(1, u64::max),
        };
        longest.next_multiple_of(self.spec.layout.pad_multiple.unwrap_or(1)).min(self.length) as usize
    }

    fn has_segments(&self) -> bool {
        self.spec.layout.has_segments()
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
        let (LoaderSpec { layout, tokenizer, .. }, step) = (self.spec, &self.run.steps[self.index]);
        let pad_id = layout.pad_id.or_else(|| tokenizer.as_ref()?.eos_id()).unwrap_or(0).into();
        let mut info = BatchInfo {
            rows: self.rows(),
            width,
            cu_seqlens: self.has_segments().then(|| vec![0]),
            max_seqlen: width as u64,
            loss_tokens: 0,
            padding: 0,
            vocab_size: tokenizer.as_ref().map(Tokenizer::vocab_size),
            epoch: step.epoch,
            state: self.spec.state(step.after),
            pairs: self.pairs(),
            labels: self.labels()?,
            step: step.number,
            excluded: self.excluded,
            planned: PlannedStep::new(self.run, self.index),
        };
        let pad = |Buffers { inputs, targets, .. }: &mut Buffers, count, info: &mut BatchInfo| {
            inputs.repeat(pad_id, count);
            targets.repeat(IGNORE_INDEX, count);
            info.padding += count;
        };
        for Row { inputs, targets, ends, .. } in self.transformed.iter().flatten() {
            buffers.inputs.copy(inputs);
            buffers.targets.copy(targets);
            info.loss_tokens += targets.iter().filter(|&&target| target != IGNORE_INDEX).count() as u64;
            let (padding, whole) = ((width - inputs.len()) as u64, [inputs.len()]);
            pad(buffers, padding, &mut info);
            let ends = if self.has_segments() { ends } else { &whole[..] };
            let lengths = [0].iter().chain(ends).zip(ends).map(|(start, end)| (true, (end - start) as u64));
            self.mark_segments(lengths, padding, buffers.segments.as_mut(), info.cu_seqlens.as_mut());
        }
        let mut rows = self.rows.iter().zip(&self.sources).filter(|_| self.transformed.is_none()).peekable();
        while let Some((row, RowSource { store, .. })) = rows.next() {
            if let Some((next, from)) = rows.peek() {
                prefetch_row(next, from.store)?;
            }
            let (mut cursor, padding, is_marked) =
                (store.cursor(), width as u64 - used(row), store.has_column(Column::Loss));
            for &piece in row {
                if piece.is_padding() {
                    pad(buffers, piece.length, &mut info);
                } else {
                    info.loss_tokens += write_piece(
                        piece,
                        &mut cursor,
                        is_marked,
                        [&mut buffers.inputs, &mut buffers.targets],
                    )?;
                }
            }
            pad(buffers, padding, &mut info);
            if buffers.segments.is_some() || info.cu_seqlens.is_some() {
                let lengths = row.iter().map(|piece| (!piece.is_padding(), piece.length));
                self.mark_segments(lengths, padding, buffers.segments.as_mut(), info.cu_seqlens.as_mut());
            }
        }
        match (&mut info.cu_seqlens, layout.max_segments) {
            (Some(bounds), Some(most)) => {
                bounds.resize(info.rows * (most as usize + 1) + 1, (info.rows * width) as i32)
            }
            (Some(bounds), None) => {
                info.max_seqlen = bounds.windows(2).map(|pair| (pair[1] - pair[0]) as u64).max().unwrap_or(0)
            }
            (None, _) => {}
        }
        assert!(buffers.all_have(0), "a row's pieces and padding fill it");
        Ok(info)
    }

    /// The ids of a row, for a transform. Excluded documents are left out of it.
    pub(super) fn read_row(pieces: &[Piece], store: &Store) -> Result<Row> {
        let pieces = || pieces.iter().filter(|piece| !piece.is_padding());
        let count = pieces().map(|piece| piece.length as usize).sum();
        let (mut inputs, mut targets) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let mut slots =
            [&mut inputs, &mut targets].map(|values| Slots(&mut values.spare_capacity_mut()[..count]));
        let (mut cursor, mut ends) = (store.cursor(), Vec::new());
        for &piece in pieces() {
            write_piece(piece, &mut cursor, store.has_column(Column::Loss), slots.each_mut())?;
            // A window may cross documents.
            let mut done = 0;
            while done < piece.length {
                let length = cursor.locate(piece.start + done)?.remaining.min(piece.length - done);
                ends.push(ends.last().unwrap_or(&0) + length as usize);
                done += length;
            }
        }
        assert!(slots.iter().all(|slots| slots.0.is_empty()), "a row's pieces fill it");
        // SAFETY: `slots` were the first `count` of each, and none of them is left unwritten.
        [&mut inputs, &mut targets].into_iter().for_each(|values| unsafe { values.set_len(count) });
        Ok(Row { inputs, targets, ends, ..Row::default() })
    }

    /// Each of `pieces` is whether it has tokens, and its length.
    #[inline(always)]
    fn mark_segments(
        &self,
        pieces: impl Iterator<Item = (bool, u64)>,
        padding: u64,
        mut slots: Option<&mut [Slots; 2]>,
        mut bounds: Option<&mut Vec<i32>>,
    ) {
        let layout = &self.spec.layout;
        let one_segment = layout.attend_across || !self.has_segments();
        let restarts = layout.position_ids == PositionIds::Restart && self.has_segments();
        let (mut offset, mut padded, mut last_segment, mut number) = (0, 0, -1, 0);
        for (has_tokens, length) in pieces.chain((padding > 0).then_some((false, padding))) {
            number += i64::from(has_tokens && (!one_segment || last_segment <= 0));
            let segment = if has_tokens { number } else { 0 };
            if let Some([position_ids, segment_ids]) = &mut slots {
                // Padding that follows an excluded document is of one segment with it.
                let since = if segment == 0 && last_segment == 0 { padded } else { 0 };
                position_ids.count_from(if restarts { since } else { offset }, length);
                padded = since + length;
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
