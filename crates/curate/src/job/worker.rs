//! What one thread of a pass does with a batch: each document ends up alive or rejected, and is counted.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;
use tokenloom_base::Result;

use super::plan::Plan;
use super::spool::{Item, Spools};
use crate::dedup::{Entry, exact, fuzzy};
use crate::read::Raw;
use crate::report::{SAMPLES_A_RULE, Stats};
use crate::stage::{Notes, Verdict};
use crate::stages::Step;
use crate::{Rejection, Stage};

pub enum Batch {
    Raw(Vec<Raw>),
    /// Documents with the verdicts on each, and their size in the spool.
    Spooled(Vec<(Item, Vec<Entry>)>, u64),
}

#[derive(Default)]
pub struct Done {
    /// Records for the spool, or in the last pass lines of JSON.
    pub alive: Vec<u8>,
    pub rejected: Vec<u8>,
    /// These name a document by its offset in `alive`.
    pub keys: Vec<Entry>,
    pub stats: Stats,
    pub progress_bytes: u64,
}

pub struct Worker {
    plan: Arc<Plan>,
    pass: usize,
    band_rows: usize,
    earlier: Spools,
    /// A task's first samples are among each worker's first, so no more need be made.
    sampled: HashMap<(String, &'static str), usize>,
}

impl Worker {
    pub fn new(plan: &Arc<Plan>, pass: usize) -> Self {
        let (earlier, band_rows) =
            (Spools::new(plan, pass.saturating_sub(1)), plan.config.fuzzy_dedup.band_rows());
        Self { plan: Arc::clone(plan), pass, band_rows, earlier, sampled: HashMap::new() }
    }

    pub fn work(&mut self, batch: Batch) -> Result<Done> {
        let (plan, mut done) = (Arc::clone(&self.plan), Done::default());
        let (mut items, mut notes, stats) = (Vec::new(), Notes::default(), &mut done.stats);
        match batch {
            Batch::Raw(raws) => {
                let mut visitor = plan.corpus.visitor();
                for raw in raws {
                    let label = Arc::clone(&raw.label);
                    done.progress_bytes += raw.raw_bytes;
                    let (name, count) =
                        raw.visit_all(&mut visitor, &plan.config, |source, document, verdict| {
                            stats.read(&document.text);
                            let (group, read_bytes) = (label.group.clone(), Some(document.text.len() as u64));
                            items.push((Item { document, source, group, read_bytes }, verdict));
                        })?;
                    notes.add(name, count as usize);
                }
            }
            Batch::Spooled(spooled, bytes) => {
                done.progress_bytes = bytes;
                for (mut item, verdicts) in spooled {
                    let verdict = self.apply(self.first_stage(), &mut item, &verdicts, &mut notes)?;
                    items.push((item, verdict));
                }
            }
        }
        stats.stage(&self.first_stage().name().into(), notes, alive_bytes(&items));
        for step in &plan.passes[self.pass].steps {
            let notes = run(step, &mut items)?;
            stats.stage(&step.name, notes, alive_bytes(&items));
        }
        items.into_iter().for_each(|(item, verdict)| self.finish(item, verdict, &mut done));
        (done.stats.alive_bytes, done.stats.rejected_bytes) =
            (done.alive.len() as u64, done.rejected.len() as u64);
        Ok(done)
    }

    /// Reading, or the stage whose verdicts the pass starts with.
    fn first_stage(&self) -> Stage {
        self.pass.checked_sub(1).and_then(|last| self.plan.passes[last].ends_in).unwrap_or(Stage::Reading)
    }

    /// Carries out what deduplication found.
    fn apply(
        &mut self,
        stage: Stage,
        item: &mut Item,
        verdicts: &[Entry],
        notes: &mut Notes,
    ) -> Result<Verdict> {
        let (reason, detail) = match (stage, verdicts) {
            (Stage::ParagraphDedup, _) => {
                let config = &self.plan.config.paragraph_dedup;
                let (text, removed) = config.without_repeats(&item.document.text, verdicts);
                notes.add("paragraphs-removed", removed);
                if verdicts.is_empty() || text.trim().len() >= config.min_bytes.max(1) {
                    item.document.edit(text, notes);
                    return Ok(Ok(()));
                }
                ("only-copied-paragraphs", format!("{removed} paragraphs were seen before"))
            }
            (_, []) => return Ok(Ok(())),
            (Stage::ExactDedup, _) => ("duplicate", "the same text".into()),
            (_, [[_, parts, _], ..]) => {
                ("near-duplicate", format!("similarity {}", *parts as f64 / fuzzy::SIMILARITY_PARTS))
            }
        };
        let first = verdicts.iter().map(|verdict| verdict[2]).min().unwrap_or_default();
        let duplicate_of = Some(self.earlier.item(first)?.name());
        Ok(Err(Rejection { duplicate_of, ..Rejection::new(stage, reason, detail) }))
    }

    /// Writes a document that every stage of the pass has seen, or that one has dropped.
    fn finish(&mut self, mut item: Item, verdict: Verdict, done: &mut Done) {
        let (plan, stats) = (&*self.plan, &mut done.stats);
        let pass = &plan.passes[self.pass];
        let (text, offset) = (&item.document.text, done.alive.len() as u64);
        match (verdict, pass.ends_in) {
            (Err(rejection), _) => {
                let count = self.sampled.entry((rejection.stage_name.clone(), rejection.reason)).or_default();
                *count += 1;
                if *count <= SAMPLES_A_RULE {
                    let text = plan.scrubber.text_of(&item.document);
                    stats.samples.push(plan.scrubber.sample(&rejection, &item.name(), &text));
                }
                stats.end(item.group, item.read_bytes, &item.document, Some(&rejection));
                let mut account = json!(rejection);
                account["source"] = item.source.into();
                item.document.set("curation", &account);
                item.document.write(&mut done.rejected);
            }
            (Ok(()), None) => {
                stats.end(item.group, item.read_bytes, &item.document, None);
                item.document.write(&mut done.alive);
            }
            (Ok(()), Some(stage)) => {
                let signature =
                    (stage == Stage::FuzzyDedup).then(|| fuzzy::signature(&item.document)).flatten();
                match stage {
                    Stage::ExactDedup => done.keys.push(exact::document_key(&item.document, offset)),
                    Stage::ParagraphDedup => done.keys.extend(plan.config.paragraph_dedup.keys(text, offset)),
                    _ => done
                        .keys
                        .extend(signature.iter().flat_map(|bins| fuzzy::keys(bins, self.band_rows, offset))),
                }
                item.encode(signature.as_ref(), &mut done.alive);
            }
        }
    }
}

fn alive_bytes(items: &[(Item, Verdict)]) -> u64 {
    items.iter().filter(|(_, verdict)| verdict.is_ok()).map(|(item, _)| item.document.text.len() as u64).sum()
}

/// Has `step` judge the documents that are still alive.
fn run(step: &Step, items: &mut [(Item, Verdict)]) -> Result<Notes> {
    let mut alive: Vec<_> = items.iter_mut().filter(|(_, verdict)| verdict.is_ok()).collect();
    let mut notes = Notes::default();
    for batch in alive.chunks_mut(step.batch_size()) {
        let mut documents: Vec<_> = batch.iter_mut().map(|(item, _)| &mut item.document).collect();
        let verdicts = step.judge(&mut documents, &mut notes).map_err(|error| {
            let place = match &*batch {
                [first, .., last] => format!("{} to {}", first.0.source, last.0.source),
                _ => batch[0].0.source.clone(),
            };
            error.at(format_args!("in the stage `{}`, at {place}", step.name))
        })?;
        batch.iter_mut().zip(verdicts).for_each(|(item, verdict)| item.1 = verdict);
    }
    Ok(notes)
}
