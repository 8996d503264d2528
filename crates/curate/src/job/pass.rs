//! One task of a pass: documents come from the inputs or from the last pass's spool, go through the workers,
//! and are written in order.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_base::files::{PendingFile, read_text, remove, write_atomically};
use tokenloom_base::pipeline::Pipeline;
use tokenloom_corpus::InputRange;

use super::matching::gather;
use super::plan::{Plan, Task};
use super::spool::{self, Item};
use super::worker::{Batch, Worker};
use crate::dedup::sort;
use crate::read::{self, Raws};
use crate::report::Stats;

const BATCH_BYTES: u64 = 256 << 10;
/// A batch grows up to this size, so that it may fill one of a custom stage.
const CUSTOM_BATCH_BYTES: u64 = 1 << 20;

type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

pub fn run(plan: &Arc<Plan>, task: Task, pass: usize, advance: &dyn Fn(u64)) -> Result<Stats> {
    // Every task of the last pass has finished, so nothing will read the one before it again.
    if let Some(old) = pass.checked_sub(2) {
        remove(&plan.path(Task { phase: plan.passes[old].phase, ..task }, "spool"))?;
    }
    let batches = if pass == 0 { from_inputs(plan, task) } else { from_spool(plan, task, pass - 1)? };
    let results = Pipeline::start(plan.worker_options(), batches, || {
        let mut worker = Worker::new(plan, pass);
        move |batch| worker.work(batch)
    })?;
    let is_last = plan.passes[pass].ends_in.is_none();
    let mut alive = PendingFile::create(&plan.path(task, if is_last { "kept" } else { "spool" }))?;
    let mut rejected = PendingFile::create(&plan.path(task, "rejected"))?;
    let (mut stats, mut keys) = (Stats::default(), plan.sorter());
    for done in results {
        let done = done?;
        let start = spool::id_of(task.index, stats.alive_bytes);
        done.keys.iter().try_for_each(|&[hash, more, offset]| keys.push([hash, more, start + offset]))?;
        alive.write(&done.alive)?;
        rejected.write(&done.rejected)?;
        stats.add(done.stats);
        advance(done.progress_bytes);
    }
    if !is_last {
        sort::write(&plan.path(task, "entries"), keys.finish()?)?;
    }
    alive.commit()?;
    if stats.rejected_bytes > 0 {
        rejected.commit()?;
    }
    Ok(stats)
}

fn from_inputs(plan: &Arc<Plan>, task: Task) -> Batches {
    // Pages and small files come one by one, which would leave a custom stage with batches of one.
    let wanted = plan.custom_batch_size(0).unwrap_or(1);
    let (plan, input_ranges) = (Arc::clone(plan), plan.input_ranges[task.index].clone());
    let open = move |input_range: InputRange| -> Raws {
        let file = plan.file_names[&input_range.input.name].clone();
        read::open(&plan.corpus, &plan.config, input_range.clone(), file, || {
            lines_before(&plan, task, &input_range)
        })
        .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    };
    let mut raws = input_ranges.into_iter().flat_map(open).peekable();
    Box::new(std::iter::from_fn(move || {
        let mut batch = match raws.next()? {
            Ok(first) => vec![first],
            Err(error) => return Some(Err(error)),
        };
        let mut bytes = batch[0].raw_bytes;
        while batch.len() < wanted && bytes < CUSTOM_BATCH_BYTES {
            let Some(Ok(raw)) = raws.next_if(Result::is_ok) else { break };
            bytes += raw.raw_bytes;
            batch.push(raw);
        }
        Some(Ok(Batch::Raw(batch)))
    }))
}

/// The lines of a divided file that come before a task's first. Each task leaves its count for the next, so
/// that a large file is not read from its start for each.
fn lines_before(plan: &Plan, task: Task, input_range: &InputRange) -> Result<u64> {
    let start_of = |index: usize| plan.input_ranges[index][0].range.as_ref().map_or(0, |range| range.start);
    if start_of(task.index) == 0 {
        return Ok(0);
    }
    let note = |index| plan.path(Task { index, ..task }, "lines");
    let known = (0..task.index).rev().find_map(|index| match start_of(index) {
        0 => Some((0, 0)),
        start => Some((start - 1, read_text(&note(index)).ok()?.parse().ok()?)),
    });
    let (from, before) = known.unwrap_or_default();
    let more = input_range.input.count_line_breaks(from..start_of(task.index) - 1)?;
    write_atomically(&note(task.index), (before + more).to_string().as_bytes())?;
    // The line that holds the byte before the start belongs to the task before.
    Ok(before + more + 1)
}

/// The documents that the `earlier` pass left, each with the verdicts on it.
fn from_spool(plan: &Arc<Plan>, task: Task, earlier: usize) -> Result<Batches> {
    let writer = Task { phase: plan.passes[earlier].phase, ..task };
    let (path, size) = (plan.path(writer, "spool"), plan.receipt(writer)?.alive_bytes);
    let mut verdicts = gather(plan, task.phase - 1, spool::ids_of(task.index), &|_| {})?.peekable();
    let file = File::open(&path).map_err(|cause| plan.damaged(&path, &cause))?;
    let (plan, mut reader, mut offset) = (Arc::clone(plan), BufReader::with_capacity(64 << 10, file), 0);
    let wanted = plan.custom_batch_size(earlier + 1).unwrap_or(1);
    let mut next_batch = move || {
        let (mut items, start) = (Vec::new(), offset);
        while offset < size.min(start + if items.len() < wanted { CUSTOM_BATCH_BYTES } else { BATCH_BYTES }) {
            let id = spool::id_of(task.index, offset);
            let (item, length) = Item::read(&mut reader).map_err(|cause| plan.damaged(&path, &cause))?;
            let its_own = std::iter::from_fn(|| {
                verdicts.next_if(|verdict| !matches!(verdict, Ok([other, ..]) if *other != id))
            });
            items.push((item, its_own.collect::<Result<_>>()?));
            offset += length;
        }
        Ok((offset > start).then(|| Batch::Spooled(items, offset - start)))
    };
    Ok(Box::new(std::iter::from_fn(move || next_batch().transpose())))
}
