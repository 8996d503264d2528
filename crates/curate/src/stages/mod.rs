//! The stages that judge each document alone.

mod decontaminate;
mod language;
mod length;
mod licence;
mod mojibake;
mod normalize;
mod pii;
mod quality;
mod safety;
mod secrets;

pub use decontaminate::DecontaminateConfig;
pub use language::LanguageConfig;
pub use length::LengthConfig;
pub use licence::LicenceConfig;
pub(crate) use licence::licence_of_link;
pub use normalize::NormalizeConfig;
pub(crate) use pii::Pii;
pub use pii::PiiConfig;
pub use quality::QualityConfig;
pub use safety::SafetyConfig;
use tokenloom_base::{Result, error};

use crate::stage::{Notes, Verdict};
use crate::{CurateConfig, Document, Rejection, Stage};

type Judge = Box<dyn Fn(&mut Document, &mut Notes) -> Verdict + Send + Sync>;

/// One stage, ready to run.
pub(crate) struct Step {
    pub stage: Stage,
    pub judge: Judge,
    /// What the user should know about its settings.
    pub warning: Option<String>,
}

impl Step {
    pub fn new(stage: Stage, config: &CurateConfig) -> Result<Self> {
        fn bound<T: Send + Sync + 'static>(
            rules: T,
            judge: fn(&T, &mut Document, &mut Notes) -> Verdict,
        ) -> Judge {
            Box::new(move |document, notes| judge(&rules, document, notes))
        }
        let mut warning = None;
        let judge = match stage {
            Stage::Licence => bound(config.licence.checked()?, LicenceConfig::judge),
            Stage::Normalize => {
                bound(normalize::Normalize::new(&config.normalize)?, normalize::Normalize::judge)
            }
            Stage::Language => bound(config.language.checked()?, LanguageConfig::judge),
            Stage::Length => bound(config.length.checked()?, LengthConfig::judge),
            Stage::Quality => bound(quality::Quality::new(&config.quality)?, quality::Quality::judge),
            Stage::Pii => bound(Pii::new(&config.pii)?, Pii::judge),
            Stage::Safety => bound(safety::Safety::new(&config.safety)?, safety::Safety::judge),
            Stage::Decontaminate => {
                let benchmarks = decontaminate::Benchmarks::new(&config.decontaminate)?;
                warning = benchmarks.warning();
                bound(benchmarks, decontaminate::Benchmarks::judge)
            }
            _ => {
                return Err(error!(
                    Settings,
                    "`{stage}` compares documents across inputs; run it with `Curate`"
                ));
            }
        };
        Ok(Self { stage, judge, warning })
    }
}

/// Runs stages on one document at a time, from any number of threads. Deduplication needs every
/// document, and so a [`Curate`](crate::Curate) job.
pub struct Curator {
    steps: Vec<Step>,
}

impl Curator {
    /// Checks the settings of `config`'s stages, and reads the lists and benchmarks that they name.
    pub fn new(config: &CurateConfig) -> Result<Self> {
        let steps = config.checked_stages()?.into_iter().map(|stage| Step::new(stage, config));
        Ok(Self { steps: steps.collect::<Result<_>>()? })
    }

    /// Edits `document` as the stages do, and says why it is to be dropped, if it is.
    pub fn judge(&self, document: &mut Document) -> Option<Rejection> {
        self.steps.iter().find_map(|step| (step.judge)(document, &mut Notes::default()).err())
    }
}

impl std::fmt::Debug for Curator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.steps.iter().map(|step| step.stage)).finish()
    }
}
