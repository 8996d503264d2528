//! The folder that a job writes to.
//!
//! Everything is made in a hidden folder inside it. The commit moves the files up and writes `report.json`
//! last. Each of its steps can be repeated, so a commit that was killed is finished by the next.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use tokenloom_base::files::{read_text, sync_folder, write_atomically};
use tokenloom_base::work::{CLAIM_FILE, claim, names_in, remove};
use tokenloom_base::{Error, Result, ensure, error};

use super::plan::{Plan, Work};
use crate::Report;
use crate::report::Stats;

const REPORT_FILE: &str = "report.json";
const PAGE_FILE: &str = "report.html";
const FOLDERS: [&str; 2] = ["kept", "rejected"];

impl Plan {
    fn claimant(&self) -> Option<String> {
        read_text(&self.work.join(CLAIM_FILE)).ok()
    }

    fn any_report(&self) -> Option<Report> {
        Report::load(self.out.join(REPORT_FILE)).ok()
    }

    /// The report, if the folder holds the finished result of this very plan.
    pub fn committed(&self) -> Option<Report> {
        self.any_report().filter(|report| report.plan == self.hash)
    }

    /// Where the work folder goes once it is spent, so that a half-removed one is never taken for work.
    fn spent(&self) -> PathBuf {
        self.work.with_extension("spent")
    }

    /// Finishes the last step of a commit that was cut short there, and returns its report if that will do.
    pub fn finish_tidying(&self, overwrite: bool) -> Result<Option<Report>> {
        if !self.spent().exists() {
            return Ok(None);
        }
        fs::remove_dir_all(self.spent()).map_err(|cause| Error::io("remove", &self.spent(), &cause))?;
        Ok(self.committed().filter(|_| !overwrite))
    }

    /// Claims the folder, unless it holds anything but this job's work or a result that may be replaced.
    pub fn begin(&self, overwrite: bool) -> Result<()> {
        let out = self.out.display();
        ensure!(
            self.out.is_dir() || !self.out.exists(),
            Settings,
            "{out} is a file, and curation needs a folder"
        );
        if self.any_report().is_some() {
            let is_under_way = self.claimant().is_some_and(|claimant| claimant == self.claim);
            ensure!(
                overwrite || is_under_way,
                Settings,
                "{out} already holds curated documents; choose another folder, or pass --overwrite"
            );
        } else {
            let is_ours = |name: &str| self.work.exists() && (FOLDERS.contains(&name) || name == PAGE_FILE);
            let names = names_in(&self.out)?;
            if let Some(name) =
                names.iter().find(|name| !name.starts_with('.') && *name != "lost+found" && !is_ours(name))
            {
                return Err(error!(
                    Settings,
                    "{out} is not empty (it holds {name}); choose an empty or a new folder"
                ));
            }
        }
        claim(&self.out, &self.work, &self.claim, overwrite, || self.claimant())
    }

    pub fn check_finished(&self, phase: usize) -> Result<()> {
        ensure!(
            self.claimant().is_none_or(|claimant| claimant == self.claim),
            Settings,
            "{} holds unfinished work from other inputs or settings; give every share and the commit the same ones",
            self.out.display()
        );
        let missing: Vec<_> =
            self.tasks(phase).filter(|&task| !self.is_finished(task)).map(|task| task.index).collect();
        ensure!(
            missing.is_empty(),
            Store,
            "{} of {} tasks of phase {phase} are not finished, first {:?}; task t belongs to share t mod N, so run those shares first",
            missing.len(),
            self.phases[phase].0.tasks,
            &missing[..missing.len().min(10)]
        );
        Ok(())
    }

    /// Takes back the claim on the folder if no work can be resumed, so that a mended job can have it.
    pub fn release_if_unused(&self) {
        if self.corpus.size_bytes().is_none() || !self.tasks(0).any(|task| self.is_finished(task)) {
            self.discard();
        }
    }

    /// Files that a commit has moved up keep the work folder, as the sign of whose they are.
    fn discard(&self) {
        if !self.out.join(FOLDERS[0]).exists() || self.any_report().is_some() {
            let _ = fs::remove_dir_all(&self.work);
            let _ = fs::remove_dir(&self.out);
        }
    }

    pub fn commit(&self) -> Result<Report> {
        let (mut stats, mut files) = (Stats::default(), BTreeMap::new());
        for (phase, (_, work)) in self.phases.iter().enumerate() {
            for task in self.tasks(phase) {
                let receipt = self.receipt(task)?;
                let mut publish = |kind, name: String, size| {
                    files.insert(self.out.join(kind).join(name), (self.path(task, kind), size))
                };
                if let Work::Pass(pass) = *work {
                    if self.passes[pass].ends_in.is_none() {
                        publish("kept", format!("{:05}.jsonl", task.index), receipt.alive_bytes);
                    }
                    if receipt.rejected_bytes > 0 {
                        publish(
                            "rejected",
                            format!("{:05}-{pass}.jsonl", task.index),
                            receipt.rejected_bytes,
                        );
                    }
                }
                stats.add(receipt);
            }
        }
        let warnings =
            self.passes.iter().flat_map(|pass| &pass.steps).filter_map(|step| step.warning.clone());
        let report = Report::new(
            stats,
            &self.hash,
            &self.config.checked_stages()?,
            &self.scrubber,
            warnings.collect(),
        );
        if report.input == 0 {
            self.discard();
            return Err(error!(Input, "there are no documents in the inputs"));
        }
        self.move_up(&files)?;
        let json = format!("{:#}\n", serde_json::json!(report));
        for (name, contents) in [(PAGE_FILE, report.to_html()), (REPORT_FILE, json)] {
            // By way of the work folder, so that a kill leaves no temporary file among the results.
            let (from, to) = (self.work.join(name), self.out.join(name));
            write_atomically(&from, contents.as_bytes())?;
            fs::rename(from, &to).map_err(|cause| Error::io("write", &to, &cause))?;
            sync_folder(&self.out);
        }
        fs::rename(&self.work, self.spent()).map_err(|cause| Error::io("remove", &self.work, &cause))?;
        self.finish_tidying(false)?;
        Ok(report)
    }

    /// `files` has each file's final path, with the path that its task wrote and its size.
    fn move_up(&self, files: &BTreeMap<PathBuf, (PathBuf, u64)>) -> Result<()> {
        for (to, (from, size)) in files {
            let found = from.metadata().or_else(|_| to.metadata()).map_or(0, |found| found.len());
            if found != *size {
                return Err(self.damaged(from, &format!("it should have {size} bytes, and has {found}")));
            }
        }
        remove(&self.out.join(REPORT_FILE))?;
        sync_folder(&self.out);
        let folders = FOLDERS.map(|name| self.out.join(name));
        for folder in &folders {
            fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, &cause))?;
            let is_numbered = |name: &String| {
                name.strip_suffix(".jsonl")
                    .is_some_and(|stem| stem.chars().all(|c| c.is_ascii_digit() || c == '-'))
            };
            let earlier = names_in(folder)?.into_iter().filter(is_numbered).map(|name| folder.join(name));
            earlier.filter(|path| !files.contains_key(path)).try_for_each(|path| remove(&path))?;
        }
        for (to, (from, _)) in files.iter().filter(|(_, (from, _))| from.exists()) {
            fs::rename(from, to).map_err(|cause| Error::io("write", to, &cause))?;
        }
        folders.iter().for_each(|folder| sync_folder(folder));
        Ok(())
    }
}
