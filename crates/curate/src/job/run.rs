//! A plan as the job runner sees it: what runs each task, and which files make the result.

use std::cell::Cell;
use std::path::Path;

use tokenloom_base::files::{names_in, write_atomically};
use tokenloom_base::job::{Job, Output, Stamps, Task};
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::curated::{KEPT_FOLDER, PAGE_FILE, REJECTED_FOLDER, REPORT_FILE};
use tokenloom_location::{Existing, Part, Uploadable};

use super::plan::{Plan, Work};
use super::{Curate, matching, pass};
use crate::report::Stats;
use crate::{ClassifyConfig, Report};

pub struct Run<'a> {
    curate: &'a Curate,
    plan: &'a Plan,
    /// A phase, and how much it has to read.
    total: Cell<Option<(usize, Option<u64>)>>,
}

impl<'a> Run<'a> {
    pub fn new(curate: &'a Curate) -> Self {
        Self { curate, plan: &curate.plan, total: Cell::new(None) }
    }

    fn total_bytes(&self, phase: usize) -> Option<u64> {
        let known = self.total.get().filter(|known| known.0 == phase);
        self.total.set(known.or_else(|| Some((phase, self.plan.bytes_of(phase)))));
        self.total.get()?.1
    }

    /// The files of the result that a task with this receipt has written.
    fn parts_in(&self, task: Task, receipt: &Stats) -> Vec<Part> {
        let Work::Pass(pass) = self.plan.phases[task.phase].1 else { return Vec::new() };
        let part =
            |kind, name, size| Part { work_name: format!("{task}.{kind}"), name, size_bytes: Some(size) };
        let is_last = self.plan.passes[pass].ends_in.is_none();
        let kept = is_last.then(|| part("kept", kept_name(task.index), receipt.alive_bytes));
        let rejected = part("rejected", rejected_name(task.index, pass), receipt.rejected_bytes);
        kept.into_iter().chain((receipt.rejected_bytes > 0).then_some(rejected)).collect()
    }

    fn advance(&self, phase: usize, bytes: u64) {
        if let Some(progress) = &self.curate.progress {
            progress(&self.plan.phases[phase].0, bytes, self.total_bytes(phase));
        }
    }
}

/// Deduplication ties every task to every input, so a change to one makes all the work stale.
impl Job for Run<'_> {
    const RESULT: &'static str = "curated documents";
    const MANIFEST: &'static str = REPORT_FILE;
    const FOLDERS: &'static [&'static str] = &[KEPT_FOLDER, REJECTED_FOLDER];
    const OVERWRITE_LASTS: bool = true;

    fn output(&self) -> &Output {
        &self.plan.output
    }

    fn inputs(&self) -> &Stamps {
        &self.plan.inputs
    }

    fn holds_a_result(&self) -> bool {
        self.existing(&self.output().path(REPORT_FILE)).is_some()
    }

    fn is_committed(&self) -> bool {
        self.existing(&self.output().path(REPORT_FILE)).is_some_and(|result| result.is_same_plan)
    }

    /// A report names no files, but each task keeps one, so they are numbered from 0 without a gap.
    fn listed(&self) -> Result<Option<Vec<String>>> {
        let (output, is_whole) = (self.output(), self.holds_a_result());
        let tasks = (0..).take_while(|&task| output.path(&kept_name(task)).exists()).count();
        let mut listed = vec![PAGE_FILE.to_owned()];
        for folder in [REJECTED_FOLDER, KEPT_FOLDER] {
            for name in names_in(&output.path(folder))? {
                let ours = format!("{folder}/{name}");
                let Some(task) = task_of(&ours).filter(|&task| task < tasks.max(100_000)) else { continue };
                ensure!(
                    task < tasks || !is_whole,
                    Settings,
                    "{} may or may not be part of the result, since {} is missing; move it or remove it",
                    output.path(&ours).display(),
                    kept_name(tasks)
                );
                listed.push(ours);
            }
        }
        Ok(Some(listed))
    }

    fn phases(&self) -> Vec<usize> {
        self.plan.phases.iter().map(|(phase, _)| phase.tasks as usize).collect()
    }

    fn is_finished(&self, task: Task) -> bool {
        self.plan.path(task, "receipt").exists()
    }

    fn is_resumable(&self) -> bool {
        !self.inputs().has_pipe() && self.inputs().check().is_ok()
    }

    fn passed(&self, task: Option<Task>) {
        let share = |phase: usize| self.total_bytes(phase).unwrap_or(0) / self.plan.phases[phase].0.tasks;
        let (phase, bytes) = task.map_or((0, 0), |task| (task.phase, share(task.phase)));
        self.advance(phase, bytes);
    }

    fn run_task(&self, task: Task) -> Result<()> {
        let (plan, advance) = (&self.curate.plan, |bytes| self.advance(task.phase, bytes));
        let stats = match plan.phases[task.phase].1 {
            Work::Pass(pass) => pass::run(plan, task, pass, &advance)?,
            Work::Match(pass) => matching::match_keys(plan, task, pass, &advance)?,
            Work::Verify(pass) => matching::verify(plan, task, pass, &advance)?,
            Work::Resolve(pass) => matching::resolve(plan, task, pass, &advance)?,
        };
        if task.phase == 0 {
            plan.inputs
                .check_only(plan.input_ranges[task.index].iter().filter_map(|range| range.input.path()))?;
        }
        write_atomically(&plan.path(task, "receipt"), serde_json::json!(stats).to_string().as_bytes())
    }

    fn stage(&self) -> Result<Vec<(String, String)>> {
        let (plan, mut stats, mut files) = (self.plan, Stats::default(), Vec::new());
        for task in (0..plan.phases.len()).flat_map(|phase| plan.tasks(phase)) {
            let receipt = plan.receipt(task)?;
            files.extend(self.parts_in(task, &receipt));
            stats.add(receipt);
        }
        let warnings =
            plan.passes.iter().flat_map(|pass| &pass.steps).filter_map(|step| step.warning.clone());
        let models = plan.config.classify.iter().filter(|classifier| classifier.language);
        let by_language: Vec<_> = models.map(ClassifyConfig::stage_name).chain(["language".into()]).collect();
        let report = Report::new(
            stats,
            &plan.hash,
            (&plan.stage_names(), &by_language),
            &plan.scrubber,
            warnings.collect(),
        );
        ensure!(report.input > 0, Input, "there are no documents in the inputs");
        write_atomically(&plan.output.work().join(PAGE_FILE), report.to_html().as_bytes())?;
        let json = format!("{:#}\n", serde_json::json!(report));
        write_atomically(&plan.output.work().join(REPORT_FILE), json.as_bytes())?;

        // Kept files come first, since a reader knows a stopped commit by them.
        files.sort_by_key(|file| !file.name.starts_with(KEPT_FOLDER));
        let moves = files.into_iter().map(|Part { work_name, name, size_bytes }| {
            // A commit without a journal, which is 0.1.0's, may have moved the file up already.
            let from = plan.output.work().join(&work_name);
            let found = from
                .metadata()
                .or_else(|_| plan.output.path(&name).metadata())
                .map_or(0, |found| found.len());
            match size_bytes.filter(|&size| size != found && !plan.destination.uploads_by_task()) {
                Some(size) => {
                    Err(plan.damaged(&from, &format!("it should have {size} bytes, and has {found}")))
                }
                None => Ok((work_name, name)),
            }
        });
        moves.chain([Ok((PAGE_FILE.into(), PAGE_FILE.into()))]).collect()
    }
}

impl Uploadable for Run<'_> {
    fn existing(&self, report: &Path) -> Option<Existing> {
        let is_same_plan = Report::load(report).ok()?.plan == self.plan.hash;
        Some(Existing { is_same_plan, files: vec![PAGE_FILE.into()] })
    }

    fn is_part(name: &str) -> bool {
        task_of(name).is_some()
    }

    fn parts(&self, task: Task) -> Result<Vec<Part>> {
        Ok(self.parts_in(task, &self.plan.receipt(task)?))
    }
}

/// The task that would write a file of this name.
fn task_of(name: &str) -> Option<usize> {
    let numbers =
        name.split_once('/')?.1.trim_end_matches(".jsonl").split('-').map_while(|part| part.parse().ok());
    let (task, ours) = match numbers.collect::<Vec<_>>()[..] {
        [task] => (task, kept_name(task)),
        [task, pass @ 0..=3] => (task, rejected_name(task, pass)),
        _ => return None,
    };
    (ours == name).then_some(task)
}

fn kept_name(task: usize) -> String {
    format!("{KEPT_FOLDER}/{task:05}.jsonl")
}

fn rejected_name(task: usize, pass: usize) -> String {
    format!("{REJECTED_FOLDER}/{task:05}-{pass}.jsonl")
}
