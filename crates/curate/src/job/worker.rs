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
use crate::{Rejection, Stage};

pub enum Batch {
    Raw(Raw),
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
    sampled: HashMap<(Stage, &'static str), usize>,
}

impl Worker {
    pub fn new(plan: &Arc<Plan>, pass: usize) -> Self {
        let (earlier, band_rows) =
            (Spools::new(plan, pass.saturating_sub(1)), plan.config.fuzzy_dedup.band_rows());
        Self { plan: Arc::clone(plan), pass, band_rows, earlier, sampled: HashMap::new() }
    }

    pub fn work(&mut self, batch: Batch) -> Result<Done> {
        let (plan, mut done) = (Arc::clone(&self.plan), Done::default());
        match batch {
            Batch::Raw(raw) => {
                let (label, mut visitor) = (Arc::clone(&raw.label), plan.corpus.visitor());
                done.progress_bytes = raw.raw_bytes;
                let (name, count) =
                    raw.visit_all(&mut visitor, &plan.config, |source, document, verdict| {
                        done.stats.read(&document.text);
                        let item = Item { document, source, group: label.group.clone() };
                        self.go_on(item, Stage::Reading, verdict, Notes::default(), &mut done);
                    })?;
                done.stats.note(Stage::Reading, name, count);
            }
            Batch::Spooled(items, bytes) => {
                let stage =
                    plan.passes[self.pass - 1].ends_in.expect("a pass that is followed ends in a stage");
                done.progress_bytes = bytes;
                for (mut item, verdicts) in items {
                    let mut notes = Notes::default();
                    let verdict = self.apply(stage, &mut item, &verdicts, &mut notes)?;
                    self.go_on(item, stage, verdict, notes, &mut done);
                }
            }
        }
        (done.stats.alive_bytes, done.stats.rejected_bytes) =
            (done.alive.len() as u64, done.rejected.len() as u64);
        Ok(done)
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

    /// Takes a document on from the `first` stage of the pass, which has given its verdict.
    fn go_on(&mut self, mut item: Item, first: Stage, verdict: Verdict, mut notes: Notes, done: &mut Done) {
        let (plan, stats) = (&*self.plan, &mut done.stats);
        let pass = &plan.passes[self.pass];
        stats.stage(first, &mut notes, verdict.is_ok().then_some(&item.document));
        let verdict = verdict.and_then(|()| {
            pass.steps.iter().try_for_each(|step| {
                let verdict = (step.judge)(&mut item.document, &mut notes);
                stats.stage(step.stage, &mut notes, verdict.is_ok().then_some(&item.document));
                verdict
            })
        });
        let (text, offset) = (&item.document.text, done.alive.len() as u64);
        match (verdict, pass.ends_in) {
            (Err(rejection), _) => {
                let count = self.sampled.entry((rejection.stage, rejection.reason)).or_default();
                *count += 1;
                if *count <= SAMPLES_A_RULE {
                    let text = plan.scrubber.text_of(&item.document);
                    stats.samples.push(plan.scrubber.sample(&rejection, &item.name(), &text));
                }
                stats.end(item.group, &item.document, Some(&rejection));
                let mut account = json!(rejection);
                account["source"] = item.source.into();
                item.document.set("curation", &account);
                item.document.write(&mut done.rejected);
            }
            (Ok(()), None) => {
                stats.end(item.group, &item.document, None);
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
