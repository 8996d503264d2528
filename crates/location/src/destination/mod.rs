//! Where a job's result goes. For a bucket, the job writes a folder on this machine, which is uploaded, manifest last.

#[cfg(feature = "remote")]
mod prefix;
mod staging;
#[cfg(feature = "remote")]
mod upload;

use std::path::{Path, PathBuf};

use tokenloom_base::job::{Call, Job, Runner, Task};
use tokenloom_base::{Result, TaskReport, error};

use self::staging::Staging;
use crate::Location;
use crate::location::Place;
use crate::url::{Host, Url};

/// In a bucket's folder, the sign that a job is writing it.
pub const CLAIM_FILE: &str = ".unfinished/plan";

/// What has to be known of a job to upload its result. A task's receipt is `NAME.receipt` in the work folder.
pub trait Uploadable: Job {
    /// The result that has this manifest, if it is of the job's kind.
    fn existing(&self, manifest: &Path) -> Option<Existing>;
    /// Whether some job of this kind would give a [`Part`] this name. Such a file may be removed.
    fn is_part(name: &str) -> bool;
    /// Whether the task's receipt is for the inputs as they are now.
    fn has_current_receipt(&self, _: Task) -> bool {
        true
    }
    /// What the task has written, by its receipt.
    fn parts(&self, _: Task) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }
}

/// A result that a job finds in its place.
pub struct Existing {
    /// The job's own plan made it.
    pub is_same_plan: bool,
    /// Its files besides the manifest. Parts may be left out.
    pub files: Vec<String>,
}

/// A file of the result that one task writes.
pub struct Part {
    /// In the work folder.
    pub work_name: String,
    /// In the result.
    pub name: String,
    /// If the receipt has it.
    pub size_bytes: Option<u64>,
}

/// A folder on this machine, or in a bucket.
pub struct Destination {
    location: Location,
    target: Target,
}

enum Target {
    Folder(PathBuf),
    Bucket { url: Url, claim: String, staging: Staging },
}

impl Destination {
    /// For a job of one phase. A task's files leave the disk as it finishes, so shares need share only the bucket.
    /// Equal claims share work.
    pub fn by_task(out: &Path, claim: &str) -> Result<Self> {
        Self::new(out, claim, |_| Staging::temporary())
    }

    /// For any job. All of its work stays on a disk until the result is uploaded.
    pub fn at_the_end(out: &Path, claim: &str) -> Result<Self> {
        Self::new(out, claim, |url| Staging::lasting(url, claim))
    }

    fn new(out: &Path, claim: &str, staging: impl FnOnce(&Url) -> Staging) -> Result<Self> {
        let location = Location::parse(out)?;
        let target = match &location.0 {
            Place::Local(path) => Target::Folder(path.clone()),
            Place::Remote(object) if matches!(object.url.host, Host::Bucket { .. }) => Target::Bucket {
                url: (*object.url).clone(),
                claim: claim.into(),
                staging: staging(&object.url),
            },
            Place::Remote(_) => {
                return Err(error!(
                    Settings,
                    "{location} can only be read; give --out a folder, or a URL with s3://, gs:// or az://"
                ));
            }
        };
        Ok(Self { location, target })
    }

    /// Where the result ends up.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The folder on this machine that the job has to write.
    pub fn folder(&self) -> &Path {
        match &self.target {
            Target::Folder(folder) => folder,
            Target::Bucket { staging, .. } => staging.folder(),
        }
    }

    /// Whether a finished task's files are no longer in that folder.
    pub fn uploads_by_task(&self) -> bool {
        matches!(&self.target, Target::Bucket { staging, .. } if staging.is_temporary())
    }

    /// Does what [`Runner::call`] does, wherever the result goes.
    pub fn run<J: Uploadable>(&self, runner: &Runner<J>, call: Call) -> Result<TaskReport> {
        match &self.target {
            Target::Folder(_) => runner.call(call),
            #[cfg(feature = "remote")]
            Target::Bucket { url, claim, staging } => {
                upload::run(runner, call, prefix::Prefix::new(url, claim), staging)
            }
            #[cfg(not(feature = "remote"))]
            Target::Bucket { .. } => Err(self.location.failed("write", &crate::object::no_clients().into())),
        }
    }
}
