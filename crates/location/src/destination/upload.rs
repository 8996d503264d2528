//! The job runner for a bucket, which has neither locks nor renames.
//!
//! A task uploads its parts, and then its receipt. They go straight to their names, which mean nothing without a
//! manifest. If there is a result to replace, they go among the work instead, and the commit has the server copy them:
//! so the old result stays whole until the new one is complete. Each step of a commit can be repeated.
//!
//! The claim is taken before the first upload, and read again around each.

use std::collections::HashSet;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};

use tokenloom_base::error::OnFile;
use tokenloom_base::job::{Call, Runner, Task, already_holds, concurrently, in_the_way, not_empty};
use tokenloom_base::{ErrorKind, Result, TaskReport, ensure};

use super::prefix::Prefix;
use super::staging::Staging;
use super::{Existing, Uploadable};
use crate::Location;

const FILES_AT_ONCE: usize = 4;
const REQUESTS_AT_ONCE: usize = 16;
/// Among the work: the parts that wait for an old result to go.
const PARTS_FOLDER: &str = "parts/";
/// Among the work: the old result is gone, so what is there now is the new one's.
const CLEARED_FILE: &str = "cleared";

pub fn run<J: Uploadable>(
    runner: &Runner<J>,
    call: Call,
    prefix: Prefix,
    staging: &Staging,
) -> Result<TaskReport> {
    let (tasks, planned) = runner.tasks_of(call)?;
    if call != Call::Run {
        staging.check_shared()?;
    }
    let mut upload = Upload { runner, job: &runner.job, call, prefix, staging, existing: None };
    let ran = match upload.enter()? {
        false => 0,
        // Python's Ctrl-C unwinds out of a progress report.
        true if staging.is_temporary() => catch_unwind(AssertUnwindSafe(|| upload.by_task(&tasks)))
            .unwrap_or_else(|interruption| {
                upload.drop_work_if(!upload.is_resumable());
                resume_unwind(interruption)
            })?,
        true => upload.at_the_end()?,
    };
    Ok(TaskReport::new(planned, tasks.len(), ran))
}

struct Upload<'a, J> {
    runner: &'a Runner<J>,
    job: &'a J,
    call: Call,
    prefix: Prefix<'a>,
    staging: &'a Staging,
    existing: Option<Existing>,
}

impl<J: Uploadable> Upload<'_, J> {
    /// Looks at the folder, and refuses one that may not be written. Returns whether there is anything left to do.
    fn enter(&mut self) -> Result<bool> {
        let (url, overwrite) = (self.prefix.url, self.runner.overwrite);
        self.prefix.list()?;
        self.existing = None;
        if self.prefix.has(J::MANIFEST) {
            let copy = tempfile::NamedTempFile::new().on("write", &std::env::temp_dir())?;
            self.prefix.download(J::MANIFEST, copy.path())?;
            self.existing = Some(self.job.existing(copy.path()).ok_or_else(|| not_empty(url, J::MANIFEST))?);
        }
        if self.existing.is_some() && self.prefix.has(&self.prefix.work(CLEARED_FILE)) {
            // Only the clearing up was left.
            self.finish()?;
            if !overwrite && !self.job.inputs().has_pipe() {
                return Ok(false);
            }
        }
        let is_ours =
            self.prefix.is_claimed() || !self.staging.is_temporary() && self.staging.folder().exists();
        if let Some(existing) = &self.existing {
            match self.call {
                Call::Share { .. } if existing.is_same_plan && !overwrite => return Ok(false),
                Call::Commit if existing.is_same_plan && !is_ours => return Ok(false),
                _ if overwrite || J::OVERWRITE_LASTS && is_ours => {}
                _ => return Err(already_holds(url, J::RESULT)),
            }
        } else if !self.prefix.is_under_way()
            && let Some(name) = self.prefix.sizes.keys().find(|name| !name.starts_with('.'))
        {
            return Err(not_empty(url, name));
        }
        if self.prefix.is_under_way() && !self.prefix.is_claimed() {
            self.runner.check_takeover(self.call, url)?;
        }
        Ok(true)
    }

    /// Makes sure of the claim. Returns false if another process has done all that this call was to do.
    fn hold_claim(&mut self) -> Result<bool> {
        let was_claimed = self.prefix.is_claimed();
        self.prefix.read_claim()?;
        if !self.prefix.is_claimed() {
            if !self.enter()? {
                return Ok(false);
            } else if !was_claimed && !self.prefix.is_claimed() {
                self.prefix.claim()?;
            }
        }
        ensure!(
            self.prefix.is_claimed(),
            Store,
            "another job has taken over {}; let that one finish",
            self.prefix.url
        );
        Ok(true)
    }

    /// Runs `tasks`, and uploads each. Returns how many had to be run.
    fn by_task(&mut self, tasks: &[Task]) -> Result<u64> {
        self.staging.create(self.job.output().work())?;
        let wanted = if self.call == Call::Commit { self.runner.tasks(0).collect() } else { tasks.to_vec() };
        let mut receipts: Vec<_> = wanted.iter().map(|&task| self.receipt(task)).collect();
        receipts.retain(|(_, name)| self.prefix.has(name));
        let prefix = &self.prefix;
        concurrently(&receipts, REQUESTS_AT_ONCE, |(path, name)| prefix.download(name, path))?;
        self.runner.check_in_turn(self.call, |task| self.is_finished(task))?;

        let mut ran = 0;
        for &task in tasks {
            if self.is_finished(task) {
                self.job.passed(Some(task));
                continue;
            }
            // An input that is cut often shows first as a bad record.
            let outcome = self.job.run_task(task).or_else(|error| self.job.inputs().check().and(Err(error)));
            outcome.inspect_err(|_| self.drop_work_if(!self.is_resumable()))?;
            ran += 1;
            if !self.upload_task(task)? {
                return Ok(ran);
            }
        }
        if matches!(self.call, Call::Share { .. }) {
            return Ok(ran);
        }
        let files = self.job.inputs().guard(|| self.job.stage()).inspect_err(|error| {
            let is_empty = error.kind() == ErrorKind::Input && self.job.inputs().check().is_ok();
            self.drop_work_if(is_empty || !self.is_resumable());
        })?;
        let work = self.job.output().work();
        let files: Vec<_> = files.into_iter().map(|(from, name)| (work.join(from), name)).collect();
        self.commit(&files, &work.join(J::MANIFEST)).map(|()| ran)
    }

    /// Runs the job as for a local folder, and uploads its result. Returns how many tasks had to be run.
    fn at_the_end(&mut self) -> Result<u64> {
        let (folder, mut ran) = (self.staging.folder(), 0);
        if !folder.exists() {
            // Keys that cannot write should not show only after hours of work.
            let probe = self.prefix.work("probe");
            self.prefix.put(&probe, "probe")?;
            self.prefix.remove(&[probe])?;
        }
        if !self.job.is_committed() {
            ran = self.runner.call(self.call)?.ran;
        }
        if !matches!(self.call, Call::Share { .. }) {
            let (root, found) = Location::local(folder).find(|_| true)?;
            let names = found.iter().map(|file| file.relative_to(&root)).filter(|name| name != J::MANIFEST);
            let files: Vec<_> = names.map(|name| (folder.join(&name), name)).collect();
            self.commit(&files, &folder.join(J::MANIFEST))?;
        }
        Ok(ran)
    }

    /// A task's receipt, here and in the bucket.
    fn receipt(&self, task: Task) -> (PathBuf, String) {
        let name = format!("{}.receipt", self.job.task_name(task));
        (self.job.output().work().join(&name), self.prefix.work(&name))
    }

    /// What the names of the parts start with until the commit.
    fn parts_prefix(&self) -> String {
        let folder = self.prefix.work(PARTS_FOLDER);
        let first = self.prefix.sizes.range(folder.clone()..).next();
        let is_used = first.is_some_and(|(name, _)| name.starts_with(&folder));
        if is_used || self.existing.is_some() { folder } else { String::new() }
    }

    fn is_finished(&self, task: Task) -> bool {
        let (start, sizes) = (self.parts_prefix(), &self.prefix.sizes);
        self.prefix.has(&self.receipt(task).1)
            && self.job.has_current_receipt(task)
            && self.job.parts(task).is_ok_and(|parts| {
                parts.iter().all(|part| {
                    let size = sizes.get(&format!("{start}{}", part.name));
                    size.is_some_and(|&size| part.size_bytes.is_none_or(|own| own == size))
                })
            })
    }

    fn is_resumable(&self) -> bool {
        !self.job.inputs().has_pipe() && self.job.is_resumable()
    }

    /// Returns false if the job turns out to be committed.
    fn upload_task(&mut self, task: Task) -> Result<bool> {
        if !self.hold_claim()? {
            return Ok(false);
        }
        let (start, work, (receipt, receipt_name)) =
            (self.parts_prefix(), self.job.output().work(), self.receipt(task));
        if self.prefix.has(&receipt_name) {
            self.prefix.remove(std::slice::from_ref(&receipt_name))?;
        }
        let prefix = &self.prefix;
        let uploaded = concurrently(&self.job.parts(task)?, FILES_AT_ONCE, |part| {
            let path = work.join(&part.work_name);
            let uploaded = prefix.upload(&path, &format!("{start}{}", part.name))?;
            fs::remove_file(&path).on("remove", &path).map(|()| uploaded)
        })?;
        self.prefix.sizes.extend(uploaded);
        if !self.hold_claim()? {
            return Ok(false);
        }
        let uploaded = self.prefix.upload(&receipt, &receipt_name)?;
        self.prefix.sizes.extend([uploaded]);
        Ok(true)
    }

    /// Work that cannot be resumed, or that came to no document, would only keep a mended job out.
    fn drop_work_if(&mut self, is_useless: bool) {
        if is_useless && self.prefix.read_claim().is_ok() && self.prefix.is_claimed() {
            let keeps_parts = self.existing.is_some();
            let _ = self
                .prefix
                .remove_where(|name| !keeps_parts && J::is_part(name))
                .and_then(|()| self.finish());
        }
    }

    /// Each of `files` is at its path on this machine, unless a task has uploaded it.
    fn commit(&mut self, files: &[(PathBuf, String)], manifest: &Path) -> Result<()> {
        if !self.hold_claim()? {
            return Ok(());
        }
        let (start, cleared) = (self.parts_prefix(), self.prefix.work(CLEARED_FILE));
        let listed: HashSet<_> = self.existing.iter().flat_map(|existing| existing.files.clone()).collect();
        let is_old = |name: &str| listed.contains(name) || J::is_part(name);
        let new: HashSet<_> = files.iter().map(|(_, name)| &name[..]).collect();
        if self.existing.is_some() {
            if let Some(name) = new.iter().find(|name| self.prefix.has(name) && !is_old(name)) {
                return Err(in_the_way(self.prefix.location(name)));
            }
            self.prefix.remove(&[J::MANIFEST.into()])?;
        }
        let may_be_new = self.prefix.has(&cleared) || self.staging.is_temporary() && start.is_empty();
        self.prefix.remove_where(|name| is_old(name) && !(may_be_new && new.contains(name)))?;
        self.prefix.put(&cleared, CLEARED_FILE)?;

        let (prefix, is_by_task) = (&self.prefix, self.staging.is_temporary());
        let is_uploaded = |path: &Path, name: &str| {
            path.metadata().is_ok_and(|found| prefix.sizes.get(name) == Some(&found.len()))
        };
        let at_once = if is_by_task { REQUESTS_AT_ONCE } else { FILES_AT_ONCE };
        concurrently(files, at_once, |(path, name)| match J::is_part(name) {
            true if is_by_task && start.is_empty() || !is_by_task && is_uploaded(path, name) => Ok(()),
            true if is_by_task => prefix.copy(&format!("{start}{name}"), name),
            _ => prefix.upload(path, name).map(drop),
        })?;
        self.prefix.upload(manifest, J::MANIFEST)?;
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        self.staging.remove();
        self.prefix.release(&self.prefix.work(CLEARED_FILE))
    }
}
