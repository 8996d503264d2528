//! Stages that users write.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use tokenloom_base::error::catch_panic;
use tokenloom_base::{Result, ensure, error};
use xxhash_rust::xxh3::xxh3_64;

use crate::stage::{Notes, Verdict, is_plain_name};
use crate::{Document, Rejection, Stage};

/// A stage of your own, which [`CurateConfig::add_stage`](crate::CurateConfig::add_stage) takes.
///
/// Workers call it at the same time, and in no set order. An error or a panic stops the job.
///
/// ```
/// # use tokenloom_base::Result;
/// # use tokenloom_curate::*;
/// struct NoShouting;
///
/// impl CustomStage for NoShouting {
///     fn name(&self) -> &str {
///         "no-shouting"
///     }
///
///     fn judge(&self, document: &mut Document) -> Result<Decision> {
///         let is_calm = document.text().contains(char::is_lowercase);
///         Ok(if is_calm { Decision::Keep } else { Decision::drop("capitals") })
///     }
/// }
///
/// let mut config = CurateConfig::new([Stage::Normalize]);
/// config.add_stage(NoShouting);
/// let rejection = Curator::new(&config)?.try_judge(&mut Document::new("BUY NOW"))?;
/// assert_eq!(rejection.unwrap().reason, "capitals");
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
pub trait CustomStage: Send + Sync + 'static {
    /// What reports call it: letters, digits, `-` and `_`.
    fn name(&self) -> &str;

    /// Keeps or drops a document, which it may edit.
    fn judge(&self, document: &mut Document) -> Result<Decision>;

    /// Any text that changes whenever the stage's decisions or edits would. Only with one does a stopped job go on
    /// from its finished tasks, or run in shares, since nothing else shows that they met the same stage.
    fn version(&self) -> Option<String> {
        None
    }

    /// The most documents that [`judge_batch`](Self::judge_batch) is given.
    fn batch_size(&self) -> usize {
        1
    }

    /// One decision for each document, in their order. A stage that is quicker on many at once has its own.
    fn judge_batch(&self, documents: &mut [&mut Document]) -> Result<Vec<Decision>> {
        documents.iter_mut().map(|document| self.judge(document)).collect()
    }
}

/// What a [`CustomStage`] makes of a document.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// It goes on to the next stage.
    Keep,
    /// It goes to `rejected/`.
    Drop {
        /// The rule's name, which reports count by.
        reason: &'static str,
        /// What was measured or matched.
        detail: String,
    },
}

impl Decision {
    /// Drops a document, with no detail.
    pub fn drop(reason: &'static str) -> Self {
        Self::Drop { reason, detail: String::new() }
    }
}

/// A user's stage, with what it said of itself when it was added.
#[derive(Clone)]
pub(crate) struct Custom {
    pub name: String,
    pub version: Option<String>,
    pub batch_size: usize,
    /// A config is unwind-safe, and a job that has caught a panic stops.
    stage: Arc<AssertUnwindSafe<Box<dyn CustomStage>>>,
}

impl Custom {
    pub fn new(stage: impl CustomStage) -> Self {
        let (name, version, batch_size) = (stage.name().into(), stage.version(), stage.batch_size());
        Self { name, version, batch_size, stage: Arc::new(AssertUnwindSafe(Box::new(stage))) }
    }

    pub fn checked(&self) -> Result<Self> {
        let name = &self.name;
        ensure!(
            is_plain_name(name),
            Settings,
            "`{name}` cannot name a stage; use up to 64 letters, digits, - and _"
        );
        ensure!(
            Stage::of_name(name) == Stage::Custom,
            Settings,
            "`{name}` is the name of a built-in stage; give yours another"
        );
        ensure!(
            self.batch_size > 0,
            Settings,
            "the batch size of the stage `{name}` is 0, and should be at least 1"
        );
        Ok(self.clone())
    }

    pub fn judge(&self, documents: &mut [&mut Document], notes: &mut Notes) -> Result<Vec<Verdict>> {
        let hashes = |documents: &[&mut Document]| -> Vec<_> {
            documents.iter().map(|document| xxh3_64(document.text.as_bytes())).collect()
        };
        let before = hashes(documents);
        let decisions = catch_panic(|| self.stage.judge_batch(documents))
            .map_err(|message| error!(Worker, "it panicked: {message}"))??;
        let (given, made) = (documents.len(), decisions.len());
        ensure!(made == given, Worker, "it made {made} decisions for {given} documents");
        notes.add("edited", before.iter().zip(hashes(documents)).filter(|(old, new)| *old != new).count());
        let verdict = |decision| match decision {
            Decision::Keep => Ok(()),
            Decision::Drop { reason, detail } => Err(Rejection::new(Stage::Custom, reason, detail)),
        };
        Ok(decisions.into_iter().map(verdict).collect())
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.stage, &other.stage)
    }
}

impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Custom").field("name", &self.name).field("version", &self.version).finish()
    }
}
