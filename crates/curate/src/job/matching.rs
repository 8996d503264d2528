//! The tasks between two passes. Each reads a range of the sorted entries of the phase before, and writes its own.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_base::pipeline::Pipeline;

use super::plan::{Plan, Task};
use super::spool::{self, Spools};
use crate::Stage;
use crate::dedup::sort::{self, ENTRY_BYTES, Sorted};
use crate::dedup::{Entry, Largest, exact, fuzzy};
use crate::report::Stats;

/// Entries between two calls for progress.
const PROGRESS_ENTRIES: usize = 1 << 14;
/// Candidates that a worker takes at once.
const BATCH_ENTRIES: usize = 64;

/// The entries of all the tasks of `phase` whose first word lies in `range`, in order.
pub fn gather(
    plan: &Plan,
    phase: usize,
    range: RangeInclusive<u64>,
    advance: &dyn Fn(u64),
) -> Result<Sorted> {
    let mut files = plan.tasks(phase).map(|task| sort::read_range(&plan.path(task, "entries"), &range));
    if plan.phases[phase].0.tasks == 1 {
        return files.next().expect("there is one task");
    }
    let mut sorter = plan.sorter();
    for entries in files {
        advance(0);
        entries?.try_for_each(|entry| sorter.push(entry?))?;
    }
    sorter.finish()
}

fn watched<'a>(
    entries: impl Iterator<Item = Result<Entry>> + 'a,
    advance: &'a dyn Fn(u64),
) -> impl Iterator<Item = Result<Entry>> + 'a {
    (1..).zip(entries).map(move |(count, entry)| {
        if count % PROGRESS_ENTRIES == 0 {
            advance((PROGRESS_ENTRIES * ENTRY_BYTES) as u64);
        }
        entry
    })
}

/// Keys in one range of hashes to verdicts, or for fuzzy deduplication to candidates.
pub fn match_keys(plan: &Arc<Plan>, task: Task, pass: usize, advance: &dyn Fn(u64)) -> Result<Stats> {
    let bound = |index: usize| ((index as u128) << 64) / u128::from(plan.phases[task.phase].0.tasks);
    let range = bound(task.index) as u64..=(bound(task.index + 1) - 1) as u64;
    let (keys, mut found) = (watched(gather(plan, task.phase - 1, range, advance)?, advance), plan.sorter());
    let largest = match plan.passes[pass].ends_in {
        Some(Stage::FuzzyDedup) => fuzzy::find_candidates(keys, &mut found).map(|()| Largest::default())?,
        _ => exact::find_copies(keys, &mut found)?,
    };
    // Near copies share many bands, and each proposes them.
    let mut last = None;
    let distinct =
        found.finish()?.filter(|entry| !matches!(entry, Ok(entry) if last.replace(*entry) == Some(*entry)));
    sort::write(&plan.path(task, "entries"), distinct)?;
    describe(plan, pass, largest)
}

/// The candidates for one task's documents to matches.
pub fn verify(plan: &Arc<Plan>, task: Task, pass: usize, advance: &dyn Fn(u64)) -> Result<Stats> {
    let mut candidates = gather(plan, task.phase - 1, spool::ids_of(task.index), advance)?.peekable();
    let mut next_batch = move || {
        let mut batch: Vec<Entry> = candidates.by_ref().take(BATCH_ENTRIES).collect::<Result<_>>()?;
        let Some(&[last, ..]) = batch.last() else { return Ok(None) };
        while let Some(entry) = candidates.next_if(|entry| !matches!(entry, Ok([id, ..]) if *id != last)) {
            batch.push(entry?);
        }
        Ok(Some(batch))
    };
    let results =
        Pipeline::start(plan.worker_options(), std::iter::from_fn(move || next_batch().transpose()), || {
            let (config, mut spools) = (plan.config.fuzzy_dedup.clone(), Spools::new(plan, pass));
            move |mut batch: Vec<Entry>| {
                let (bytes, mut matches) = (batch.len() * ENTRY_BYTES, Vec::new());
                batch.dedup();
                batch
                    .chunk_by(|a, b| a[0] == b[0])
                    .try_for_each(|its_own| config.verify(its_own, &mut spools, &mut matches))?;
                Ok((matches, bytes as u64))
            }
        })?;
    let matches = results.flat_map(|result| {
        let (found, error) =
            result.map_or_else(|error| ((Vec::new(), 0), Some(error)), |found| (found, None));
        advance(found.1);
        found.0.into_iter().map(Ok).chain(error.map(Err))
    });
    sort::write(&plan.path(task, "entries"), matches)?;
    Ok(Stats::default())
}

/// All matches to verdicts. It is one task, since each verdict rests on those before it, and it reads no text.
pub fn resolve(plan: &Arc<Plan>, task: Task, pass: usize, advance: &dyn Fn(u64)) -> Result<Stats> {
    let (mut starts, mut total) = (Vec::new(), 0);
    for writer in plan.tasks(plan.passes[pass].phase) {
        starts.push(total);
        total += plan.receipt(writer)?.alive_bytes;
    }
    let rank = |id| {
        let (index, offset) = spool::place_of(id);
        (starts[index] + offset) / size_of::<fuzzy::Signature>() as u64
    };
    let files =
        plan.tasks(task.phase - 1).map(|task| sort::read_range(&plan.path(task, "entries"), &(0..=u64::MAX)));
    let matches = files.flat_map(|file| file.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))));
    let mut firsts = plan.sorter();
    let verdicts = fuzzy::resolve(watched(matches, advance), rank, plan.output.work())?;
    let counted =
        verdicts.map(|verdict| verdict.and_then(|verdict| firsts.push([verdict[2], 0, 0]).map(|()| verdict)));
    sort::write(&plan.path(task, "entries"), counted)?;
    describe(plan, pass, fuzzy::largest_clusters(firsts.finish()?)?)
}

fn describe(plan: &Arc<Plan>, pass: usize, largest: Largest) -> Result<Stats> {
    let (mut spools, mut stats) = (Spools::new(plan, pass), Stats::default());
    let stage = plan.passes[pass].ends_in.expect("keys are made for a stage");
    for (size, first, hash) in largest.0 {
        let item = spools.item(first)?;
        let whole = plan.scrubber.text_of(&item.document);
        let (name, mut text) = (item.name(), &whole[..]);
        if stage == Stage::ParagraphDedup {
            let mut paragraphs = plan.config.paragraph_dedup.paragraphs(text, first);
            text = paragraphs
                .find(|(_, key)| key.is_some_and(|key| key[0] == hash))
                .map_or(text, |found| found.0.trim());
        }
        stats.clusters.push(((first, hash), plan.scrubber.cluster(stage, size, &name, text, &whole)));
    }
    Ok(stats)
}
