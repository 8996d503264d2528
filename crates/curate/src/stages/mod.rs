//! The stages that judge each document alone.

mod classify;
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
mod width;

pub use classify::ClassifyConfig;
pub(crate) use classify::lay_classifiers;
pub use decontaminate::DecontaminateConfig;
pub use language::LanguageConfig;
pub use length::LengthConfig;
pub use licence::LicenceConfig;
pub(crate) use licence::licence_of_link;
pub use normalize::NormalizeConfig;
pub(crate) use pii::Pii;
pub use pii::PiiConfig;
pub use quality::QualityConfig;
pub(crate) use quality::preset_files;
pub use safety::SafetyConfig;
use tokenloom_base::{Error, Result, ensure, error};

use crate::custom::Custom;
use crate::stage::{Name, Notes, Verdict};
use crate::{CurateConfig, Document, Rejection, Stage};

type BuiltIn = dyn Fn(&mut Document, &mut Notes) -> Verdict + Send + Sync;

pub(crate) enum Judge {
    BuiltIn(Box<BuiltIn>),
    Custom(Custom),
}

/// One stage, ready to run.
pub(crate) struct Step {
    pub stage: Stage,
    /// What reports call it.
    pub name: Name,
    pub judge: Judge,
    /// What the user should know about its settings.
    pub warning: Option<String>,
}

fn bound<T: Send + Sync + 'static>(rules: T, judge: fn(&T, &mut Document, &mut Notes) -> Verdict) -> Judge {
    Judge::BuiltIn(Box::new(move |document, notes| judge(&rules, document, notes)))
}

impl Step {
    /// The steps of `config`: those before each stage that deduplicates, with that stage, and then the rest.
    pub fn all(config: &CurateConfig) -> Result<Vec<(Vec<Self>, Option<Stage>)>> {
        let (mut passes, mut steps) = (Vec::new(), Vec::new());
        let (mut custom, mut classifiers) = (config.custom.iter(), config.classify.iter());
        let (mut classify_places, mut has_language_model) = (config.places_of(Stage::Classify), false);
        for stage in config.checked_stages()? {
            let named = |name: String, judge| Self { stage, name: name.into(), judge, warning: None };
            match stage {
                Stage::Custom => {
                    let custom = custom.next().expect("each place has a stage").checked()?;
                    steps.push(named(custom.name.clone(), Judge::Custom(custom)));
                }
                Stage::Classify => {
                    classify_places -= 1;
                    for config in classifiers.by_ref().take(if classify_places == 0 { usize::MAX } else { 1 })
                    {
                        let judge = bound(classify::Classifier::new(config)?, classify::Classifier::judge);
                        steps.push(named(config.stage_name(), judge));
                        has_language_model |= config.language;
                    }
                }
                _ if stage.is_global() => passes.push((std::mem::take(&mut steps), Some(stage))),
                _ => steps.push(Self::new(stage, config, has_language_model)?),
            }
        }
        passes.push((steps, None));
        let mut names = std::collections::HashSet::new();
        for Self { name, .. } in passes.iter().flat_map(|pass| &pass.0) {
            let is_new = names.insert(name.replace('-', "_"));
            ensure!(is_new, Settings, "two stages are called `{name}`; give each a name of its own");
        }
        Ok(passes)
    }

    fn new(stage: Stage, config: &CurateConfig, has_language_model: bool) -> Result<Self> {
        let mut warning = None;
        let judge = match stage {
            Stage::Licence => bound(config.licence.checked()?, LicenceConfig::judge),
            Stage::Normalize => {
                bound(normalize::Normalize::new(&config.normalize)?, normalize::Normalize::judge)
            }
            Stage::Language => bound(config.language.checked()?, LanguageConfig::judge),
            Stage::Length => bound(config.length.checked()?, LengthConfig::judge),
            Stage::Quality => {
                let quality = quality::Quality::new(&config.quality, has_language_model)?;
                warning = quality.warning();
                bound(quality, quality::Quality::judge)
            }
            Stage::Pii => bound(Pii::new(&config.pii)?, Pii::judge),
            Stage::Safety => bound(safety::Safety::new(&config.safety)?, safety::Safety::judge),
            Stage::Decontaminate => {
                let benchmarks = decontaminate::Benchmarks::new(&config.decontaminate)?;
                warning = benchmarks.warning();
                bound(benchmarks, decontaminate::Benchmarks::judge)
            }
            _ => unreachable!("`all` makes the other steps"),
        };
        Ok(Self { stage, name: stage.name().into(), judge, warning })
    }

    /// The most documents that it takes at once.
    pub fn batch_size(&self) -> usize {
        match &self.judge {
            Judge::BuiltIn(_) => usize::MAX,
            Judge::Custom(custom) => custom.batch_size,
        }
    }

    /// A verdict on each document. Only a custom stage can fail.
    pub fn judge(&self, documents: &mut [&mut Document], notes: &mut Notes) -> Result<Vec<Verdict>> {
        let mut verdicts = match &self.judge {
            Judge::BuiltIn(judge) => documents.iter_mut().map(|document| judge(document, notes)).collect(),
            Judge::Custom(custom) => custom.judge(documents, notes)?,
        };
        for rejection in verdicts.iter_mut().filter_map(|verdict| verdict.as_mut().err()) {
            (*self.name).clone_into(&mut rejection.stage_name);
        }
        Ok(verdicts)
    }
}

/// Runs stages on one document at a time, from any number of threads. Deduplication needs every
/// document, and so a [`Curate`](crate::Curate) job.
pub struct Curator {
    steps: Vec<Step>,
}

impl Curator {
    /// Checks the settings of `config`'s stages, and reads the lists, benchmarks, presets and models that they name.
    pub fn new(config: &CurateConfig) -> Result<Self> {
        match Step::all(config)?.swap_remove(0) {
            (steps, None) => Ok(Self { steps }),
            (_, Some(stage)) => {
                Err(error!(Settings, "`{stage}` compares documents across inputs; run it with `Curate`"))
            }
        }
    }

    /// Edits `document` as the stages do, and says why it is to be dropped, if it is. Where a custom stage fails, the
    /// reason is `failed`.
    pub fn judge(&self, document: &mut Document) -> Option<Rejection> {
        self.run(document).unwrap_or_else(|(step, error)| {
            let rejection = Rejection::new(step.stage, "failed", error.to_string());
            Some(Rejection { stage_name: step.name.to_string(), ..rejection })
        })
    }

    /// The same, with a custom stage's error or panic as an error.
    pub fn try_judge(&self, document: &mut Document) -> Result<Option<Rejection>> {
        self.run(document).map_err(|(step, error)| error.at(format_args!("in the stage `{}`", step.name)))
    }

    fn run(&self, document: &mut Document) -> Result<Option<Rejection>, (&Step, Error)> {
        for step in &self.steps {
            let verdicts = step.judge(&mut [&mut *document], &mut Notes::default());
            if let Some(Err(rejection)) = verdicts.map_err(|error| (step, error))?.pop() {
                return Ok(Some(rejection));
            }
        }
        Ok(None)
    }
}

impl std::fmt::Debug for Curator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.steps.iter().map(|step| step.stage)).finish()
    }
}
